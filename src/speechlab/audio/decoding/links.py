"""Links: the complete streams that were chained or concatenated in one file.

Decoders stop after the first link or misread the rest, so each link is decoded as its own file.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal

SCAN_BYTES = 1 << 20
MATCH_BYTES = 64  # more than any signature's length

# `oversized` and `undersized` describe a size field of a link that is complete. An `unterminated`
# link ends at a page boundary without the end-of-stream flag, as live recorders leave it.
Defect = Literal["truncated", "oversized", "undersized", "unterminated"]


@dataclass(frozen=True)
class Link:
    """The byte range of one stream, and what its framing shows."""

    start: int
    end: int
    defect: Defect | None = None
    is_mpeg_audio: bool = False  # MP3 or ADTS, or anything behind an ID3 tag
    mp3_frame_count: int = 0  # from the length header, if there is one
    size_field_offset: int = 0  # of an undersized AIFF field, for `LinkReader` to correct


class LinkReader(io.RawIOBase):
    """A read-only view of one link of `file`."""

    def __init__(self, file: BinaryIO, link: Link) -> None:
        self._file, self._link, self._position = file, link, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = (0, self._position, self._link.end - self._link.start)[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        start = self._link.start + self._position
        data = read_at(self._file, start, max(min(len(buffer), self._link.end - start), 0))
        buffer[: len(data)] = data
        if field_offset := self._link.size_field_offset:
            size = min(self._link.end - field_offset - 4, 2**32 - 1)
            for index, byte in enumerate(size.to_bytes(4), field_offset - start):
                if 0 <= index < len(data):
                    buffer[index] = byte
        self._position += len(data)
        return len(data)


def read_at(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    """Return up to `byte_count` bytes of `file` from `offset`."""
    file.seek(offset)
    return file.read(byte_count)


def find_offsets(file: BinaryIO, *signatures: re.Pattern[bytes], start: int = 0) -> Iterator[int]:
    """Yield the offset of each match of `signatures` in ascending order."""
    while data := read_at(file, start, SCAN_BYTES + MATCH_BYTES):
        offsets = [match.start() for pattern in signatures for match in pattern.finditer(data)]
        yield from (start + offset for offset in sorted(offsets) if offset < SCAN_BYTES)
        start += SCAN_BYTES


def has_zero_tail(file: BinaryIO, start: int, end: int) -> bool:
    """Return whether the bytes from `start` to `end`, the end of a link, are all zero."""
    offsets = range(start, end, SCAN_BYTES)
    blocks = (read_at(file, offset, min(end - offset, SCAN_BYTES)) for offset in offsets)
    return not any(block.strip(b"\0") for block in blocks)
