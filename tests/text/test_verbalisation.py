import pytest
import regex

from speechlab.text.escapes import unescape_text
from speechlab.text.orthography import Orthography
from speechlab.text.tts_normaliser import Normaliser, find_unpronounceable

SPOKEN_FORMS = {
    "en": {
        "–5": "minus five.",
        "$1.5M": "one point five million dollars.",
        "$3.50 or £0.01": "three dollars and fifty cents or one penny.",
        "the 1990s, mid-1990s": "the nineteen nineties,mid nineteen nineties.",
        "10:00": "ten o'clock.",
        "10:05 a.m. today": "ten oh five a m today.",
        "2024-03-15": "march fifteenth twenty twenty four.",
        "March 5, 1984": "march fifth,nineteen eighty four.",
        "1984 people": "one thousand nine hundred eighty four people.",
        "555 123 456": "five five five,one two three,four five six.",
        "in 1066": "in ten sixty six.",
        "10 000": "ten thousand.",
        "1990–1995": "nineteen ninety to nineteen ninety five.",
        "5 km at 20°C": "five kilometers at twenty degrees celsius.",
        "a 5-year-old with COVID-19": "a five year old with covid nineteen.",
        "I met Al. He left.": "i met al.he left.",
        "Plan B. It is Dr. Li's.": "plan b.it is dr li's.",
    },
    "de": {
        "am 7. Oktober": "am siebten oktober.",
        "der 7. Oktober": "der siebte oktober.",
        "in der 3. Klasse": "in der dritten klasse.",
        "Es waren 7. Dann 8.": "es waren sieben.dann acht.",
        "am 15.03.1984": "am fünfzehnten märz neunzehnhundertvierundachtzig.",
        "10:30 Uhr": "zehn uhr dreißig.",
        "1 €": "ein euro.",
    },
    "fr": {
        "1er, 1re, 2e": "premier,première,deuxième.",
        "1 h 05": "une heure cinq.",
        "2024-03-01": "premier mars deux mille vingt quatre.",
    },
    "es": {"2.ª vez": "segunda vez.", "21 €": "veintiún euros."},
    "zh": {
        "2024年": "èr líng èr sì nián.",
        "2个人": "liǎng gè rén.",
        "銀行有2隻狗": "yín háng yǒu liǎng zhī gǒu.",
        "音樂": "yīn yuè.",
        "第2个": "dì èr gè.",
        "2:05": "liǎng diǎn líng wǔ fēn.",
        "100，200": "yì bǎi,èr bǎi.",
        "ni3 hao3 ma5 lu:4": "nǐ hǎo ma lǜ.",
    },
    "ru": {"в 1984 году": "в тысяча девятьсот восемьдесят четвертом году."},
    "sw": {"$5": "dola tano."},
    "tr": {"3. sınıf 4'ü": "üçüncü sınıf dördü."},
}


@pytest.mark.parametrize("language", SPOKEN_FORMS)
def test_normaliser_verbalises_numeric_tokens(language):
    normaliser = Normaliser(language)
    assert {text: normaliser(text) for text in SPOKEN_FORMS[language]} == SPOKEN_FORMS[language]


@pytest.mark.parametrize(
    ("language", "template", "tokens"),
    [
        ("en", "a {} b", ["3:2", "10-20", "1.5M", "1e5", "$5/month", "2024-13-01", "1th", "VIII"]),
        ("en", "a {} b", ["1990 200", "5 - 3", "12345678901", "1.000000001", "ni3", "5²"]),
        ("de", "sein {} Geburtstag", ["7.", "1", "21:19"]),
        ("fr", "a {} femme", ["1", "555 123 456", "1.5"]),
        ("es", "a {} personas", ["200", "1500", "1,000"]),
        ("es", "{} millones", ["$5"]),
        ("pl", "{} maja", ["7.", "7", "1984"]),
        ("ru", "{} книги", ["2", "5-й"]),
        ("sw", "saa {}", ["10:00", "2024-03-15", "1990s", "1er"]),
        ("sw", "watu {} walikuja", ["2", "15"]),
        ("ru", "около {}", ["5", "20"]),
        ("pl", "do {} domów", ["7"]),
        ("zh", "{}年前", ["2000"]),
        ("sv", "den {} maj", ["3:e", "3"]),
        ("ar", "{} سيارات", ["3"]),
        ("hu", "{} alma", ["2"]),
        ("de", "in {} Häusern", ["1984"]),
        ("de", "Ich nehme die {}", ["7."]),
        ("en", "I gave June {} apples", ["5"]),
        ("ko", "{}", ["2개"]),
    ],
)
def test_normaliser_rejects_whole_ambiguous_token(language, template, tokens):
    normaliser = Normaliser(language)
    actual = [find_unpronounceable(normaliser(template.format(token))) for token in tokens]
    assert actual == [[token] for token in tokens]


def test_respellings_apply_to_rejected_tokens_and_attached_units():
    respellings = {"10:00": "saa nne", "1,000": "elfu", "kg": "kilo"}
    assert Normaliser("sw", respellings)("10:00, 1,000 5kg") == "saa nne,elfu tano kilo."


def split_words(normalised):
    return [unescape_text(word) for word in regex.findall("[^ ,.?!]+", normalised)]


def test_normaliser_keeps_letters_that_corpus_uses():
    text = "Ka:nu t!a Nga?a 7a7e. Kweli? 7"
    normalised = Normaliser("sw", None, Orthography.from_texts([text]))(text)
    assert split_words(normalised) == ["ka:nu", "t!a", "nga?a", "7a7e", "kweli", "saba"]
    assert "kweli?" in normalised
    assert not find_unpronounceable(normalised)
    assert Normaliser()("ka:nu t!a") == "ka,nu t!a."


def test_normaliser_keeps_extra_letters_and_case():
    orthography = Orthography.from_texts([], extra_letters="?7", case_sensitive=True)
    normalised = Normaliser("sw", {"ta": "te"}, orthography)("Ta? ta? ta ma7 7 17")
    assert split_words(normalised) == ["Ta?", "ta?", "te", "ma7", "saba", "kumi", "na", "saba"]
