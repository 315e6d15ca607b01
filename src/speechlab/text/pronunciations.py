"""Pronunciation variants of Mandarin words, from pypinyin's dictionaries."""

from collections import defaultdict
from functools import cache

from pypinyin.constants import PHRASES_DICT, PINYIN_DICT
from pypinyin.contrib.tone_convert import to_tone3

from speechlab.text.chinese_scripts import ChineseScript, to_simplified

_MAX_PHRASE_LENGTH = 4
_ALTERNATIVE_LOG_ODDS, _RARE_LOG_ODDS = -2.5, -6.0  # relative to the default pronunciation
_SANDHI_VARIANTS = {"一": ("yi1", "yi2", "yi4"), "不": ("bu4", "bu2")}


@cache
def _to_numbered_pinyin(accented: str) -> str:
    return to_tone3(accented, neutral_tone_with_five=True)


@cache
def _collect_phrase_syllables() -> dict[str, set[str]]:
    """Return the syllables that each character has in any phrase of the dictionary."""
    syllables_by_character = defaultdict(set)
    for phrase, syllables in PHRASES_DICT.items():
        for character, (accented, *_) in zip(phrase, syllables, strict=False):
            syllables_by_character[character].add(_to_numbered_pinyin(accented))
    return syllables_by_character


@cache
def _get_character_syllables(character: str) -> tuple[str, ...]:
    """Return a character's syllables, the default first. A Latin letter gives its capital."""
    if "a" <= character <= "z":
        return (character.upper(),)
    return tuple(
        map(_to_numbered_pinyin, filter(None, PINYIN_DICT.get(ord(character), "").split(",")))
    )


def restore_traditional_syllable(syllable: str, character: str, simplified_character: str) -> str:
    """Return `syllable`, or the closest reading of `character` if it lacks that one.

    Simplification merged characters: 只 is `zhi3` by default, but 隻 is always `zhi1`.
    """
    if character == simplified_character or syllable.endswith("5"):
        return syllable
    syllables = _get_character_syllables(character)
    if not syllables or syllable in syllables:
        return syllable
    return next((other for other in syllables if other[:-1] == syllable[:-1]), syllables[0])


def get_pronunciations(
    word: str, script: ChineseScript | None = "Hans"
) -> dict[tuple[str, ...], float]:
    """Return each pronunciation's syllables, with its log-odds against the default one.

    The result is empty if a character is not in the dictionary. `script` is as in `to_simplified`.
    """
    original, word = word, to_simplified(word, script)
    if not all(map(_get_character_syllables, word)):
        return {}
    default_syllables: list[str] = []
    unmatched_indices = []
    while (index := len(default_syllables)) < len(word):
        ends = range(min(index + _MAX_PHRASE_LENGTH, len(word)), index + 1, -1)
        phrase = next((word[index:end] for end in ends if word[index:end] in PHRASES_DICT), None)
        if phrase:
            default_syllables += (
                _to_numbered_pinyin(accented) for accented, *_ in PHRASES_DICT[phrase]
            )
        else:
            default_syllables.append(_get_character_syllables(word[index])[0])
            unmatched_indices.append(index)
    if word != original:
        default_syllables = [*map(restore_traditional_syllable, default_syllables, original, word)]
    pronunciations = {tuple(default_syllables): 0.0}
    for index, character in enumerate(word):
        rare_syllables = _get_character_syllables(character) if len(word) == 1 else ()
        alternatives = dict.fromkeys(rare_syllables, _RARE_LOG_ODDS)
        if index in unmatched_indices:
            phrase_syllables = sorted(_collect_phrase_syllables().get(character, ()))
            alternatives |= dict.fromkeys(phrase_syllables, _ALTERNATIVE_LOG_ODDS)
        alternatives |= dict.fromkeys(_SANDHI_VARIANTS.get(character, ()), 0.0)
        for syllable, log_odds in alternatives.items():
            variant = (*default_syllables[:index], syllable, *default_syllables[index + 1 :])
            pronunciations.setdefault(variant, log_odds)
    return pronunciations
