"""Private-use code points for characters that normalised TTS text must not read as breaks.

Plane 15 holds the punctuation, digits and symbols that an orthography uses as letters. Plane 16
holds the characters of a rejected numeric token, so that an error can quote the whole token.
"""

import regex

ESCAPED_LETTER = r"\U000f0000-\U000ffffd"
ESCAPED_REJECTED = r"\U00100000-\U0010fffd"

_LETTER_OFFSET = 0xF0000
_REJECTED_OFFSET = 0x100000
_MAX_CODE_POINT = 0xFFFD  # higher code points are not escaped
_ESCAPED = regex.compile(f"[{ESCAPED_LETTER}{ESCAPED_REJECTED}]")


def escape_letter(character: str) -> str:
    """Return the code point that represents a non-alphabetic `character` used as a letter."""
    return _shift_code_point(character, _LETTER_OFFSET)


def escape_rejected_token(token: str) -> str:
    """Return `token` with every character except its digits escaped."""
    return "".join(c if c.isdecimal() else _shift_code_point(c, _REJECTED_OFFSET) for c in token)


def unescape_text(text: str) -> str:
    """Return `text` with each escaped character restored, for display."""
    return _ESCAPED.sub(lambda match: chr(ord(match[0]) & 0xFFFF), text)


def _shift_code_point(character: str, offset: int) -> str:
    return chr(offset + ord(character)) if ord(character) <= _MAX_CODE_POINT else character
