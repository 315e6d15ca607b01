import pytest

from speechlab.text import mandarin
from speechlab.text.asr_normaliser import describe_normalisation, normalise_transcript
from speechlab.text.chinese_scripts import select_traditional_converter
from speechlab.text.languages import is_mandarin
from speechlab.text.orthography import Orthography
from speechlab.text.pronunciations import get_pronunciations
from speechlab.text.scripts import join_tokens, split_tokens
from speechlab.text.word_segmentation import segment_mandarin


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("Ilık suyu İzmir", {"language": "Turkish"}, "ılık suyu izmir"),
        ("IŞIQ", {"language": "az-AZ"}, "ışıq"),
        ("It Is", {"language": "English"}, "it is"),
        ("Te ka:nu. Ro:sa", {}, "te ka:nu ro:sa"),
        ("ka: te ka:nu ro:", {}, "ka: te ka:nu ro:"),
        ("ג׳ירפה צה״ל col·lecció", {}, "ג׳ירפה צה״ל col·lecció"),
        ("T!a !Xóõ Nga?a te? Te!", {}, "t!a !xóõ nga?a te te"),
        ("Nga?a ta? te ma?", {}, "nga?a ta? te ma?"),
        ("/Xam //au", {}, "/xam //au"),
        ("Who?Me! And/or well-known,too", {}, "who me and or well known too"),
        ("ma? ta: ! te", {"extra_letters": ":!?"}, "ma? ta: te"),
        ("'a'a ko' te", {"extra_letters": "'"}, "'a'a ko' te"),
        ("ʼaʼ 'said'", {}, "'a' said"),
        ("tlhIngan Hol", {"case_sensitive": True}, "tlhIngan Hol"),
        ("3.5, -5, 1,000 or 10:30 - .5.", {}, "3.5 -5 1,000 or 10:30 .5"),
        ("a [background noise] b (laughs) {cough} <long pause> c（笑）", {}, "a b c"),
        ("the press (as it is called)", {}, "the press as it is called"),
        ("བོད་སྐད།", {}, "བོད་སྐད"),
    ],
)
def test_normalise_transcript_follows_inferred_orthography(text, settings, expected):
    orthography = Orthography.from_texts([text], **settings)
    assert normalise_transcript(text, orthography) == expected
    assert Orthography(**orthography.to_dict()) == orthography


def test_default_orthography_splits_at_all_punctuation():
    assert normalise_transcript("Ilık ka:nu 3.5 [a b] (laughs)") == "ilık ka nu 3 5 a b laughs"


def test_from_texts_ignores_rare_missing_space():
    orthography = Orthography.from_texts([f"Is it {n}?" for n in range(50)] + ["what?no"])
    assert normalise_transcript("what?no", orthography) == "what no"


def test_from_texts_infers_apostrophe_from_unpaired_uses():
    orthography = Orthography.from_texts(["'ana te", "te ko'", "'ili ma", "'a te ko'"])
    assert normalise_transcript("'a te ko'", orthography) == "'a te ko'"


def test_letter_mask_includes_digit_only_within_word():
    text = "wú7mesh 7 1975"
    mask = Orthography(extra_letters="7").get_letter_mask(text)
    assert mask == [True] * 7 + [False] * 7


def test_describe_normalisation_counts_changes():
    texts = ["A well-known [door slam] one, 3.5", "b, (sic) [door slam]"]
    notes = "\n".join(describe_normalisation(texts, Orthography.from_texts(texts)))
    for expected in ("'[door slam]' (2)", "',' (2)", "'well-known' (1)", "'3.5' (1)", "(sic)"):
        assert expected in notes
    assert "lower-cased 1 " in notes
    assert describe_normalisation(["ONE TWO", "今天 天气"], Orthography()) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("銀行", "yin2 hang2"),
        ("音樂", "yin1 yue4"),
        ("長度a b", "chang2 du4 A B"),
        ("隻", "zhi1"),
        ("曬乾", "shai4 gan1"),
        ("他們看著", "ta1 men5 kan4 zhe5"),
        ("乾隆显著", "qian2 long2 xian3 zhu4"),
    ],
)
def test_to_pinyin_reads_traditional_phrases(text, expected):
    assert " ".join(mandarin.to_pinyin(text)) == expected


def test_traditional_words_are_segmented_and_pronounced():
    assert segment_mandarin("我去銀行聽音樂") == ["我", "去", "銀行", "聽", "音樂"]
    assert list(get_pronunciations("銀行")) == [("yin2", "hang2")]
    assert mandarin.to_pinyin("銀行", script=None) == ["yin2", "xing2"]


@pytest.mark.parametrize("sample", ["家裡", "家裏"])
def test_traditional_converter_matches_corpus_variants(sample):
    assert select_traditional_converter(sample)("这里") == f"這{sample[1]}"


def test_is_mandarin_excludes_other_chinese_languages():
    assert not any(map(is_mandarin, ["zh-HK", "zh_Hant_HK", "zh-MO", "zh-yue", "zh-min-nan"]))
    assert all(map(is_mandarin, ["zh-TW", "zh-Hant", "cmn", "Mandarin Chinese"]))


def test_split_tokens_keeps_marks_with_their_base_character():
    tokens = split_tokens("สวัสดี ok 用app")
    assert tokens == ["ส", "วั", "ส", "ดี", "ok", "用", "app"]
    assert join_tokens(tokens) == "สวัสดี ok用app"
