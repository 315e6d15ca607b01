import unicodedata

import pytest

from speechlab.text.languages import get_language_code
from speechlab.text.tts_normaliser import Normaliser, find_unpronounceable, to_graphemes


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        (None, "Zebra Quick Red", "zebra quick red."),
        (None, "El niño — Đường! ɓarawo?", "el niño,đường!ɓarawo?"),
        (None, "Ẹ kú àárọ̀", "ẹ kú àárọ̀."),
        (None, 'ng’ombe na ng\'ambo, ‘sema’ "hivi"', "ng'ombe na ng'ambo,sema hivi."),
        (None, "'Ya'yansa ne", "'ya'yansa ne."),
        (None, "ශ්\u200dරී می\u200cروم", "ශ්\u200dරී می\u200cروم."),
        (None, "एक। दो\n\nतीन", "एक.दो.तीन."),
        (None, "soft\u00adly\nwell-known", "softly well known."),
        (None, "'Ya zo. Wang' ma", "'ya zo.wang' ma."),
        (None, "Mr. J. Smith and/or I. Then", "mr j smith and or i.then."),
        (None, "Ինչպե՞ս ես։ col·legi ג׳ירפה τι; ሰላም፡ነው", "ինչպես ես?col·legi ג'ירפה τι?ሰላም ነው."),
        ("en", ".5 (-5) -$5 million", "zero point five,minus five,minus five million dollars."),
        ("th", "50", "ห้า สิบ."),
        ("ar", "٣٫٥", "ثلاثة فاصل خمسة."),
        ("tr", "Işık İz", "ışık iz."),
        ("English", "$200, 50%", "two hundred dollars,fifty percent."),
        ("en-GB", "£1 on the 3rd in 1908", "one pound on the third in nineteen oh eight."),
        (
            "eng",
            "1,200 or -2.5 or 007",
            "one thousand two hundred or minus two point five or zero zero seven.",
        ),
        ("German", "3,5 €", "drei komma fünf euro."),
        ("Russian", "21 % вол+ос", "двадцать один процент вол+ос."),
        ("Swahili", "50%", "asilimia hamsini."),
        ("Hindi", "२१", "इक्कीस."),
        ("Mandarin", "50%的人？", "bǎi fēn zhī wǔ shí de rén?"),
    ],
)
def test_normaliser_returns_spoken_form_idempotently(language, text, expected):
    for form in ("NFC", "NFD"):
        assert Normaliser(language)(unicodedata.normalize(form, text)) == expected
    assert not find_unpronounceable(expected)
    assert Normaliser(language)(expected) == expected


def test_normaliser_unifies_bengali_nukta_forms():
    assert Normaliser()("হ\u09df") == Normaliser()("হ\u09af\u09bc") == "হ\u09af\u09bc."


def test_normaliser_keeps_modifier_letter_apostrophe():
    assert Normaliser()("ʼya ce ngʼ") == "'ya ce ng'."


def test_to_graphemes_decomposes_hangul_into_jamo():
    assert len(to_graphemes(Normaliser()("한글"))) == 7


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        (None, "pay $200 or 5%", ["$200", "5%"]),
        ("en", "1/2 of 5′ and R$7", ["1/2", "5′", "R$7"]),
        ("sl", "3000", ["3000"]),
        ("ar", "50%", ["50%"]),
        ("Yoruba", "ọdún 12", ["12"]),
        ("en", "a + b & ½ 😀", ["+", "&", "½", "😀"]),
        ("en", "¥5 on 1.2.2020", ["¥5", "1.2.2020"]),
    ],
)
def test_find_unpronounceable_returns_unverbalised_tokens(language, text, expected):
    assert find_unpronounceable(Normaliser(language)(text)) == expected


def test_respellings_override_number_rules():
    respellings = {
        "200": "igba",
        "$#": "dọ́là #",
        "US": "yu es",
        "café": "kafe",
        "&": "àti",
        "%": "nínú",
    }
    normalised = Normaliser("Yoruba", respellings)("US$200 us & Café, cafés 200%")
    assert normalised == "yu es dọ́là igba us àti kafe,cafés igba nínú."
    assert Normaliser("en", {"2": "a pair", "MP3": "em pee three"})("2 MP3 22") == (
        "a pair em pee three twenty two."
    )


def test_respellings_match_whole_words_and_numbers():
    normaliser = Normaliser("en", {"t": "tee", "B2": "bee two", "/": "slash", "1/2": "a half"})
    assert (
        normaliser("don't t B2 B25 a/b 1/2") == "don't tee bee two b twenty five a slash b a half."
    )


def test_get_language_code_resolves_names_and_codes():
    names = ["Swahili", "sw", "swh", "pt-pt", "Bengali", "Luo", "Notalanguage", None]
    expected = ["sw", "sw", "sw", "pt_PT", "bn", "luo", None, None]
    assert list(map(get_language_code, names)) == expected
