"""Reading lexicons, and dividing text into their words."""

import pytest

from speechlab import SpeechlabError
from speechlab.corpora.lexicon import read_lexicon
from speechlab.diagnostics import Diagnostics
from speechlab.pipelines.g2p import phonemise_text
from speechlab.text.orthography import Orthography
from speechlab.text.tts_normaliser import Normaliser


@pytest.fixture
def parse_lexicon(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "lexicon").write_text(text, encoding="utf-8")
        lexicon = read_lexicon(tmp_path / "lexicon", **options)
        return {word: " ".join(phones) for word, phones in lexicon.items()}

    return write_and_read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("了\t0.01\t0.1\t1.0\t1.0\tl j aw˥˩\n了\t0.99\t0.1\t1.0\t1.0\tl ə", "l ə"),
        ("is\tz\nis\tɪ z", "ɪ z"),
        ("of\tf\nof\tə v", "ə v"),
        ("them\tə m\nthem\tð ə m", "ð ə m"),
        ("les\tl e\nles\tl e z", "l e"),
        ("l'\tl\nl'\tɛ l", "l"),
        ("is\t0.9\tz\nis\t0.1\tɪ z", "z"),
        ("no 1e-05 N AA1\nno 1 N OW1", "N OW1"),
        ("no;0,2;N AA1\nno;0,8;N OW1", "N OW1"),
        ("no\t1\tN AA1\nno\t120\tN OW1", "N OW1"),
        ("no\tN AA1\t3\nno\tN OW1\t120", "N OW1"),
        ("no N AA1 0.2\nno N OW1 0.8", "N OW1"),
        ("no [no] 0.2 N AA1\nno [no] 0.8 N OW1", "N OW1"),
        ("NO(2)  N AA1\nNO  N OW1", "N OW1"),
        ("US\tY UW1 EH1 S\nus\tAH1 S", "AH1 S"),
        ("oeuf\t9 f", "9 f"),
    ],
)
def test_read_lexicon_selects_likeliest_variant(parse_lexicon, text, expected):
    assert list(parse_lexicon(text).values()) == [expected]


@pytest.mark.parametrize(
    ("text", "unread_column"),
    [
        ("ami\ta m i\tNOUN\na\ta\tVERB", "NOUN"),
        ("ami\tN\ta m i\na\tV\ta", "'N'"),
        ("ami,a m i,my friend\na,a,has", "my friend"),
        ("ami\tmy friend\ta m i\na\thas\ta", "my friend"),
        ("ami a m i\tNOUN\na a\tVERB", "NOUN"),
        ("# a comment\nami\ta m i\tchecked\na\ta", "checked"),
        ("My lexicon\nNotes;Word;Phones\nx y z w;ami;a m i\n;a;a", "Notes"),
        ("ami\ta\tm\ti\na\ta", None),
        ("ami\t/a . m i/\na\t/a/", None),
    ],
)
def test_read_lexicon_names_extra_columns_and_does_not_read_them(
    parse_lexicon, text, unread_column
):
    diagnostics = Diagnostics()
    assert parse_lexicon(text, diagnostics=diagnostics) == {"ami": "a m i", "a": "a"}
    assert [unread_column in note for note in diagnostics.notes] == (
        [True] if unread_column else []
    )


def test_read_lexicon_rejects_unseparated_phones(parse_lexicon):
    with pytest.raises(SpeechlabError, match="expected spaces between phones, got 'ami'"):
        parse_lexicon("ami\t/ami/\nanne\t/an/")


@pytest.mark.parametrize(
    ("text", "other_entries", "expected"),
    [
        ("L’ami d'Anne arrive.", "l d", "l' ami d' anne arrive"),
        (
            "Aujourd'hui, jusqu'à l'arc-en-ciel",
            "arc en ciel",
            "aujourd'hui jusqu' à l' arc-en-ciel",
        ),
        ("C'est-à-dire, c'est à dire", "", "c'est-à-dire c' est à dire"),
        ("Peut-être peut être", "", "peut-être peut être"),
        ("Arrive-t-il, dit-elle", "", "arrive -t-il dit elle"),
        ("John's vingt deux", "s", "john 's vingt-deux"),
        ("我们去银行。", "我 们 银 行", "我们 去 银行"),
    ],
)
def test_phonemise_text_divides_words_as_lexicon_does(text, other_entries, expected):
    lexicon = {word: ["a"] for word in f"{expected} {other_entries}".split()}
    words = phonemise_text(Normaliser()(text), lexicon, text)
    assert [word.text for word in words] == expected.split()
    assert words[-1].next_break == "."


def test_phonemise_text_keeps_non_alphabetic_letters():
    text = Normaliser(None, None, Orthography.from_texts(["Ka:nu t!a"]))("Ka:nu t!a")
    assert [word[:2] for word in phonemise_text(text, None)] == [
        ("ka:nu", ["k", "a:", "n", "u"]),
        ("t!a", ["t", "!", "a"]),
    ]
    words = phonemise_text(text, {"ka:nu": ["a"], "t!a": ["a"]})
    assert [word.text for word in words] == ["ka:nu", "t!a"]


def test_read_lexicon_folds_case_by_language(parse_lexicon):
    to_lower = Orthography(language="tr").fold_case
    assert list(parse_lexicon("ILIK\tɯ l ɯ k\nİki\ti k i", to_lower=to_lower)) == ["ılık", "iki"]


def test_phonemise_text_names_whole_oov_word():
    with pytest.raises(SpeechlabError, match=r"lacks: l'eau o'brien\.$"):
        phonemise_text("l'ami,l'eau o'brien.", {"l'": ["l"], "ami": ["a"], "o": ["o"]})
