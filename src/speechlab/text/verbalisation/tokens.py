"""The patterns of numeric tokens, and access to the words around a match."""

from collections.abc import Callable
from functools import cache

import regex

from speechlab.text.escapes import ESCAPED_LETTER
from speechlab.text.tts_normaliser import UNSPACED

type Match = regex.Match[str]
# A pattern, and a function that returns the words for its match, or None to reject it.
type Rule = tuple[str, Callable[[Match], str | None]]

LETTER = rf"(?:(?![{UNSPACED}])[\p{{L}}\p{{M}}{ESCAPED_LETTER}])"
SPACE = r"\p{Zs}"
DASH = r"[-‐‑‒–−﹣]"

_SIGN_CONTEXT = rf"(?<=^|[\s\p{{Ps}}\p{{Pi}}\p{{Sm}}\"'—{UNSPACED}]|\D[,:;])"
MINUS = rf"{_SIGN_CONTEXT}{DASH}"
UNSIGNED = rf"(?>(?:\d+|{_SIGN_CONTEXT}(?=\.\d)|(?<={DASH}|\p{{Sc}})(?=\.\d))"
UNSIGNED += rf"(?:[.,'٫]\d+|{SPACE}\d{{3}}(?!\d))*)"
NUMBER = rf"(?:{MINUS})?{UNSIGNED}"

_CHARACTER = rf"(?:{LETTER}|[\p{{N}}\p{{Sc}}%‰‱°′″])"
# Punctuation that joins the characters on both sides into one token.
_CONNECTOR = (
    rf"(?:(?:{DASH}|['/⁄])(?={_CHARACTER})"
    rf"|(?<=\d)(?:[.,:;_^*×·∶٫—~]|{SPACE}{DASH}{SPACE}?|{DASH}{SPACE}|{SPACE}[:/]{SPACE})(?=\d)"
    rf"|(?<=\p{{Sc}})(?:\.|(?<!\d{SPACE}?\p{{Sc}}){SPACE})(?=\d)"
    # Spanish `1.º`, Swedish `3:e`, and pinyin `lu:4`.
    rf"|(?<=\d)(?:\.(?=[ºª])|:(?={LETTER}))|(?<=[ln]u):(?=e?\d))"
)
TOKEN = regex.compile(
    rf"(?:{MINUS}(?=\p{{Sc}}?\.?\d))?(?:(?:{_SIGN_CONTEXT}|(?<={DASH}))(?:\.(?=\d)|'(?=\d0s)))?"
    rf"{_CHARACTER}(?:{_CONNECTOR}?{_CHARACTER})*+"
)
_TOKEN_END = rf"(?:(?<=\.)|(?!{_CONNECTOR}?{_CHARACTER}))"

_PREVIOUS_WORD = regex.compile(r"(?r)([\p{L}\p{M}]+)[^\S\n]*\n?[^\S\n]*")
_NEXT_WORD = regex.compile(r"[^\S\n]*\n?[^\S\n]*(\p{L}[\p{L}\p{M}]*)")

_compile_pattern = cache(regex.compile)  # several times faster than the `regex` module's cache


@cache
def compile_rule(pattern: str) -> regex.Pattern[str]:
    """Return `pattern`, restricted to matches that end where a token ends."""
    return regex.compile(f"(?:{pattern}){_TOKEN_END}")


def get_previous_word(match: Match, distance: int = 1) -> str:
    """Return the word `distance` words before `match`, or "" if punctuation intervenes."""
    word, end = "", match.start()
    for _ in range(distance):
        previous = _PREVIOUS_WORD.match(match.string, 0, end)
        if not previous:
            return ""
        word, end = previous[1], previous.start()
    return word


def get_next_word(match: Match) -> str:
    """Return the word after `match`, or "" if punctuation or a blank line intervenes."""
    following = _NEXT_WORD.match(match.string, match.end())
    return following[1] if following else ""


def is_preceded_by(match: Match, pattern: str) -> bool:
    """Return whether `pattern` matches the text that ends where `match` starts."""
    return bool(_compile_pattern(f"(?<={pattern})").match(match.string, match.start()))


def is_followed_by(match: Match, pattern: str) -> bool:
    """Return whether `pattern` matches the text that starts where `match` ends."""
    return bool(_compile_pattern(pattern).match(match.string, match.end()))


def join_words(*parts: str | None, separator: str = " ") -> str | None:
    """Return the non-empty `parts` joined, or None if any part is None."""
    return None if None in parts else separator.join(filter(None, parts))
