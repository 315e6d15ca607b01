"""The comment tag that identifies an audio file as speechlab's unmodified output.

Editors and converters keep tags, so the tag holds a checksum of all the bytes that follow it.
"""

import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import soundfile

# It is too long for ID3v1, so an MP3 file gets an ID3v2 tag, which precedes the audio.
_PREFIX = "Made by speechlab. CRC-32 of the rest of this file: "
_CHECKSUM_LENGTH = 8
PLACEHOLDER_COMMENT = _PREFIX + "0" * _CHECKSUM_LENGTH
_COMMENT_WITHOUT_CHECKSUM = "Made by speechlab"  # as version 0.1 wrote it

_HEADER_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 20
_OGG_CAPTURE_PATTERN = b"OggS"
_OGG_CRC_OFFSET = 22
_OGG_SEGMENT_COUNT_OFFSET = 26
_OGG_CRC_POLYNOMIAL = 0x104C11DB7


def write_checksum(path: Path) -> None:
    """Fill in the checksum of a complete file whose comment is `PLACEHOLDER_COMMENT`."""
    with path.open("r+b") as file:
        header = bytearray(file.read(_HEADER_BYTES))
        offset = _find_checksum_offset(header)
        if offset is None:  # libsndfile writes no header to some formats if there are no samples
            return
        header[offset : offset + _CHECKSUM_LENGTH] = _compute_checksum(file, offset)
        if header.startswith(_OGG_CAPTURE_PATTERN):
            _update_ogg_page_crc(header, header.rindex(_OGG_CAPTURE_PATTERN, 0, offset))
        file.seek(0)
        file.write(header)


def is_unmodified_output(path: Path) -> bool:
    """Return whether the file has the tag, and its checksum is valid."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
        if (offset := _find_checksum_offset(header)) is not None:
            return header[offset : offset + _CHECKSUM_LENGTH] == _compute_checksum(file, offset)
        file.seek(0)
        with suppress(soundfile.LibsndfileError), soundfile.SoundFile(file) as audio_file:
            return audio_file.comment == _COMMENT_WITHOUT_CHECKSUM
    return False


def _find_checksum_offset(header: bytes | bytearray) -> int | None:
    index = header.find(_PREFIX.encode())
    return index + len(_PREFIX) if index >= 0 else None


def _compute_checksum(file: BinaryIO, checksum_offset: int) -> bytes:
    file.seek(checksum_offset + _CHECKSUM_LENGTH)
    crc = 0
    while block := file.read(_BLOCK_BYTES):
        crc = zlib.crc32(block, crc)
    return b"%08x" % crc


def _update_ogg_page_crc(data: bytearray, page_start: int) -> None:
    """Recompute the CRC field of the page at `page_start`. Ogg's CRC-32 is not zlib's."""
    table_start = page_start + _OGG_SEGMENT_COUNT_OFFSET + 1
    table_end = table_start + data[table_start - 1]
    crc_field = slice(page_start + _OGG_CRC_OFFSET, table_start - 1)
    data[crc_field] = bytes(4)
    crc = 0
    for byte in data[page_start : table_end + sum(data[table_start:table_end])]:
        crc ^= byte << 24
        for _ in range(8):
            crc = (crc << 1) ^ (_OGG_CRC_POLYNOMIAL if crc >> 31 else 0)
    data[crc_field] = crc.to_bytes(4, "little")
