"""Detection of Simplified and Traditional Chinese, and conversion between them by OpenCC."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Literal

ChineseScript = Literal["Hans", "Hant"]  # the ISO 15924 codes of Simplified and Traditional

_TRADITIONAL_STANDARDS = ("s2tw", "s2hk", "s2t")  # Taiwan's, Hong Kong's and OpenCC's own


def detect_chinese_script(text: str) -> ChineseScript:
    """Return `Hant` if more characters are only Traditional than are only Simplified."""
    return "Hant" if sum(map(_score_traditional, text)) > 0 else "Hans"


def is_simplified(text: str) -> bool:
    """Return whether more characters are only Simplified than are only Traditional."""
    return sum(map(_score_traditional, text)) < 0


def to_simplified(text: str, script: ChineseScript | None = "Hans") -> str:
    """Return `text` in Simplified characters, with its length unchanged.

    `script` is that of the corpus. With `Hans`, only text that is detected as Traditional is
    converted, since both scripts have characters such as 著 and 乾. None disables the conversion.
    """
    if script is None or (script == "Hans" and detect_chinese_script(text) == "Hans"):
        return text
    simplified = _load_converter("tw2s")(text)
    return simplified if len(simplified) == len(text) else text


def select_traditional_converter(sample_text: str) -> Callable[[str], str]:
    """Return the conversion to Traditional whose variants (裡 or 裏) best match `sample_text`."""
    simplified, expected = to_simplified(sample_text, "Hant"), Counter(sample_text)
    return min(
        map(_load_converter, _TRADITIONAL_STANDARDS),
        key=lambda convert: (expected - Counter(convert(simplified))).total(),
    )


@cache
def _load_converter(configuration: str) -> Callable[[str], str]:
    from opencc import OpenCC  # Simplified text does not need it

    return OpenCC(configuration).convert


@cache
def _score_traditional(character: str) -> int:
    """Return 1 for a character that is only Traditional, -1 if only Simplified, and else 0."""
    if not character.isalpha():
        return 0
    if character.encode("gb2312", "ignore"):
        return 0 if character.encode("big5", "ignore") else -1
    return int(character >= "\u3400" and _load_converter("tw2s")(character) != character)
