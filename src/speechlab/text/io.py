"""Reading and decoding the user's text files."""

import re
from collections.abc import Iterator
from pathlib import Path

import webencodings

from speechlab.errors import SpeechlabError, require

MAX_TEXT_BYTES = 2**30
_ZIP_AND_OLE_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """Return the text of a file of at most 1 GiB, decoded by `decode_text`."""
    check_size(path, path.stat().st_size)
    return decode_text(path.read_bytes(), str(path), encoding)


def check_size(source_name: object, size_bytes: int) -> None:
    """Raise SpeechlabError if `size_bytes` exceeds `MAX_TEXT_BYTES`."""
    require(
        size_bytes <= MAX_TEXT_BYTES,
        f"{source_name} exceeds the size limit for text, which is 1 GiB.",
    )


def decode_text(data: bytes, path: str, encoding: str = "utf-8") -> str:
    """Return `data` decoded, with LF line endings and without byte-order marks.

    A byte-order mark overrides `encoding`. Legacy encodings are never detected automatically.
    `path` identifies the source in error messages.
    """
    require(
        webencodings.lookup(encoding),
        f"Unknown data.encoding '{encoding}'. Use a name such as utf-8, gbk, big5 or latin1.",
    )
    require(
        not data.startswith(_ZIP_AND_OLE_SIGNATURES),
        f"{path} is a workbook, a document or an archive. Save it as CSV UTF-8, or as plain text.",
    )
    try:
        text, _ = webencodings.decode(data, encoding, errors="strict")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise SpeechlabError(
            f"{path}, line {line_number}: not {error.encoding} text. Save it as UTF-8, or set "
            "data.encoding= (or --encoding) to its encoding, such as gbk for older Chinese files, "
            "big5 or latin1."
        ) from error
    require(
        "\0" not in text,
        f"{path}: not text, or UTF-16 without a byte-order mark (data.encoding=utf-16le).",
    )
    # Concatenated files contain byte-order marks after the start.
    return re.sub("\r\n?", "\n", text).replace("\ufeff", "")


def read_numbered_lines(path: Path, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """Yield the 1-based line number and the stripped text of each non-blank line."""
    for line_number, line in enumerate(read_text(path, encoding).split("\n"), start=1):
        if line.strip():
            yield line_number, line.strip()
