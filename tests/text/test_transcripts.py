import unicodedata

import pytest

from speechlab.errors import SpeechlabError
from speechlab.text import mandarin
from speechlab.text.asr_normaliser import normalise_transcript
from speechlab.text.io import read_numbered_lines, read_text
from speechlab.text.scripts import is_space_delimited


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_read_numbered_lines_handles_every_bom_and_newline(encoding, newline, tmp_path):
    (tmp_path / "t").write_bytes(f"a 天天{newline}{newline}b niño{newline}".encode(encoding))
    assert list(read_numbered_lines(tmp_path / "t")) == [(1, "a 天天"), (3, "b niño")]


def test_read_text_requires_explicit_gbk_encoding(tmp_path):
    (tmp_path / "old.txt").write_bytes("a\nb 你好".encode("gbk"))
    with pytest.raises(SpeechlabError, match=r"old\.txt, line 2.*data\.encoding=.*gbk"):
        read_text(tmp_path / "old.txt")
    assert read_text(tmp_path / "old.txt", "gbk") == "a\nb 你好"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("今天 天气，很好。", "今天天气很好"),
        ("用 ＡＢＣ　写", "用abc写"),
        ("“Don’t,” she said -- 'twice'.", "don't she said twice"),
        (unicodedata.normalize("NFD", "Đường Ẹ̀kọ́"), "đường ẹ̀kọ́"),
        ("น้ำ tʰ 50%", "น้ำ tʰ 50%"),
        ("padded\0\0", "padded"),
        ("hi <unk> [noise] there", "hi there"),
        ("안녕 하세요", "안녕 하세요"),
    ],
)
def test_normalise_transcript_removes_case_punctuation_and_markers(text, expected):
    assert normalise_transcript(text) == expected


def test_is_space_delimited_is_false_for_chinese():
    assert is_space_delimited("one two")
    assert not is_space_delimited("用abc写很多字")


def test_mandarin_g2p_resolves_polyphones_and_latin_letters():
    assert mandarin.to_pinyin("银行行走的绿") == ["yin2", "hang2", "xing2", "zou3", "de5", "lv4"]
    phones = mandarin.to_phones(["zhong1", "wen2", "qu4", "er2"])
    assert " ".join(phones) == "zh ong1 uen2 q v4 er2"
    assert " ".join(mandarin.to_phones(mandarin.to_pinyin("用a pp吧"))) == "iong4 A P P b a5"
    with pytest.raises(SpeechlabError, match="'3'"):
        mandarin.to_pinyin("3个")


@pytest.mark.parametrize("text", ["Nǐ hǎo, lǜ de", "ni3hao3 lu:4 de0", "ni3 hao3 lü4 de5"])
def test_read_pinyin_accepts_tone_marks_and_tone_numbers(text):
    assert mandarin.read_pinyin(text) == ["ni3", "hao3", "lv4", "de5"]


def test_read_pinyin_rejects_unseparated_syllables():
    with pytest.raises(SpeechlabError, match="nǐhǎo"):
        mandarin.read_pinyin("nǐhǎo")


def test_read_pinyin_preserves_all_thchs30_syllables(shared_data_directory):
    lines = (
        (shared_data_directory / "thchs30/doc/trans/train.syllable.txt").read_text().splitlines()
    )
    syllables = sorted({syllable for line in lines for syllable in line.split()[1:]})
    assert mandarin.read_pinyin(" ".join(syllables)) == syllables
