"""Scripts that are written without spaces between words."""

import re
from collections.abc import Iterable, Sequence

import regex

_HAN_AND_KANA = (
    "\u3005\u3007\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
)
_HAN_OR_KANA_CHARACTER = re.compile(f"[{_HAN_AND_KANA}]")
_REDUNDANT_SPACE = re.compile(f"(?<=[{_HAN_AND_KANA}]) | (?=[{_HAN_AND_KANA}])")
# Complex_Context is Thai, Lao, Khmer, Myanmar and the Tai scripts, where a space ends a phrase.
_UNSPACED = rf"{_HAN_AND_KANA}\p{{Line_Break=Complex_Context}}\p{{Tibetan}}\p{{Yi}}"
_UNSPACED_CHARACTER = regex.compile(f"[{_UNSPACED}]")
_SPACE_BETWEEN_UNSPACED = regex.compile(f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")
_TOKEN = regex.compile(rf"(?=[{_UNSPACED}])\X|[^\s{_UNSPACED}]+")
# Thai or Khmer that is segmented into words has about 5 code points a word; phrases have over 15.
_MAX_MEAN_WORD_LENGTH = 8
_MIN_WORDS_PER_TEXT = 3


def is_space_delimited(text: str) -> bool:
    """Return whether fewer than half of the characters are of a script without spaces."""
    return len(_UNSPACED_CHARACTER.findall(text)) < len(text) / 2


def has_word_spaces(texts: Sequence[str]) -> bool:
    """Return whether spaces delimit words: by the script, or because `texts` are segmented."""
    joined = "".join(texts)
    if is_space_delimited(joined):
        return True
    words = " ".join(texts).split()
    return (
        not is_mostly_han_or_kana("".join(words))
        and len(words) >= _MIN_WORDS_PER_TEXT * len(texts)
        and sum(map(len, words)) <= _MAX_MEAN_WORD_LENGTH * len(words)
    )


def is_mostly_han_or_kana(text: str) -> bool:
    """Return whether at least half of the characters are Han or kana."""
    return len(_HAN_OR_KANA_CHARACTER.findall(text)) >= len(text) / 2


def join_words(words: Iterable[str]) -> str:
    """Return words or phrases joined by spaces, except next to Han or kana."""
    return _REDUNDANT_SPACE.sub("", " ".join(words))


def split_tokens(text: str) -> list[str]:
    """Return the words of `text`, and each grapheme cluster of a script without spaces."""
    return _TOKEN.findall(text)


def join_tokens(tokens: Iterable[str]) -> str:
    """Return the result of `split_tokens` joined, with spaces only where the script has them."""
    return _SPACE_BETWEEN_UNSPACED.sub("", join_words(tokens))
