"""Mandarin G2P: characters to pinyin and phones, by pypinyin's dictionary, without tone sandhi."""

import re
from functools import cache
from typing import Any

from pypinyin import Style, lazy_pinyin
from pypinyin.contrib.tone_convert import to_finals_tone3, to_initials, to_normal, to_tone3

from speechlab.errors import SpeechlabError
from speechlab.text.asr_normaliser import normalise_transcript
from speechlab.text.chinese_scripts import ChineseScript, to_simplified
from speechlab.text.pronunciations import restore_traditional_syllable

_SYLLABLE = re.compile("(?:[zcs]h|[b-df-hj-np-tw-z])?(?:[aeiouvê]{1,3}(?:ng|n)?r?|ng|[mnr])")


def to_pinyin(text: str, script: ChineseScript | None = "Hans") -> list[str]:
    """Return tone-numbered syllables: `绿的` gives `lv4 de5`. Latin letters become capitals.

    The phrase dictionary is Simplified, so `text` is converted by `to_simplified` with `script`.
    """
    if text.isascii() and text:
        raise SpeechlabError(f"'{text}' is not Mandarin: it contains no Chinese characters")
    simplified = to_simplified(text, script)
    syllables = lazy_pinyin(
        simplified, style=Style.TONE3, neutral_tone_with_five=True, errors=_spell_latin_letters
    )
    if simplified == text:
        return syllables
    pairs = (pair for pair in zip(text, simplified, strict=True) if pair[0].isalnum())
    return [
        restore_traditional_syllable(syllable, *pair)
        for syllable, pair in zip(syllables, pairs, strict=True)
    ]


def read_pinyin(pinyin: str) -> list[str]:
    """Return the syllables of `Nǐ hǎo`, `ni3hao3` or `lu:4 de` in the format of `to_pinyin`."""
    text = normalise_transcript(re.sub("(?i)u:", "v", pinyin)).replace("'", " ")
    return list(map(_to_numbered_pinyin, re.sub(r"(\d)", r"\1 ", text).replace("0", "5").split()))


def to_phones(syllables: list[str]) -> list[str]:
    """Return the initials and tonal finals: `zhong1 wen2` gives `zh ong1 uen2`."""
    return [phone for syllable in syllables for phone in _split_syllable(syllable)]


@cache
def _to_numbered_pinyin(syllable: str) -> str:
    if not _SYLLABLE.fullmatch(to_normal(syllable)):
        raise SpeechlabError(f"'{syllable}' is not one pinyin syllable")
    return to_tone3(syllable, neutral_tone_with_five=True)


@cache
def _split_syllable(syllable: str) -> tuple[str, ...]:
    final = syllable.islower() and to_finals_tone3(syllable, neutral_tone_with_five=True)
    # A Latin letter, or a syllabic nasal such as `n2`, has no final and is one phone.
    return tuple(filter(None, [to_initials(syllable), final] if final else [syllable]))


def _spell_latin_letters(characters: str) -> Any:
    if not re.fullmatch("[a-zA-Z' .:_·!?;]+", characters):
        raise SpeechlabError(f"'{characters}' has no Mandarin pronunciation")
    return re.findall("[A-Z]", characters.upper())
