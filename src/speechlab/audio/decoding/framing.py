"""Parsing of containers' framing, which shows where a file's links start.

It also shows truncation and wrong size fields that the decoders do not report.
"""

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import BinaryIO, Literal

from speechlab.audio.decoding.links import (
    MATCH_BYTES,
    SCAN_BYTES,
    Defect,
    Link,
    find_offsets,
    has_zero_tail,
    read_at,
)

_ByteOrder = Literal["big", "little"]

_MAX_CHUNK_COUNT = 1000  # before the chunk that holds the samples

_ID3_TAG = re.compile(rb"ID3[\x02-\x04]\0.[\0-\x7f]{4}(?:[A-Z0-9]{3}|\0\0\0)", re.DOTALL)
_MPEG_SYNC = re.compile(rb"\xff[\xe0-\xff]")
_ADTS_SYNC = re.compile(rb"\xff[\xf0\xf1\xf8\xf9]")
# A frame that holds the stream's frame count, after empty side information, instead of audio.
_MP3_LENGTH_HEADER = re.compile(
    rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb].{4}(?:\0{7}|\0{15}|\0{30})"
    rb"(?:(?:Xing|Info)\0\0\0[\x01\x03\x05\x07\x09\x0b\x0d\x0f]|VBRI.{10})(.{4})",
    re.DOTALL,
)
_MP3_LENGTH_MARKERS = tuple(map(re.compile, (rb"Xing\0\0\0", rb"Info\0\0\0", rb"VBRI\0\x01")))
_MP3_MARKER_OFFSETS = (13, 21, 36)
_FLAC_HEADER = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_MATROSKA_HEADER = re.compile(rb"\x1aE\xdf\xa3.{1,40}?B\x82.{1,8}?(?:webm|matroska)", re.DOTALL)
_MATROSKA_CLUSTER = re.compile(rb"\x1fC\xb6u.{1,8}?[\xe7\xbf]", re.DOTALL)
_OGG_FIRST_PAGE = re.compile(rb"OggS\0\x02\0{8}")
_OGG_MAX_PAGE_BYTES = 65307
_OGG_LAST_PAGE_FLAG = 4
_IFF_HEADER = re.compile(rb"RIFF.{4}WAVE|RF64.{4}WAVEds64|FORM.{4}AIF[FC]", re.DOTALL)
_CHUNK_ID = re.compile(rb"[\w ]{4}")
_IFF_TRAILER = re.compile(rb"\0?(?:LIST|id3 |ID3|TAG|APETAGEX|RIFF|FORM)")
_MAX_IFF_PADDING_BYTES = 512  # after the data chunk, and ignored whatever it contains
_MAX_SIZE_ERROR_BYTES = 64
_MAX_SIZE_ERROR_FACTOR = 4  # of a size computed with the wrong channel count or sample width
_ASF_PROPERTIES_ID = re.compile(re.escape(bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")))
_ASF_HEADER = re.compile(re.escape(bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")))
_AVI_HEADER = re.compile(rb"RIFF.{4}AVI LIST", re.DOTALL)
_AU_HEADER = re.compile(rb"\.snd\0\0.{6}\0\0\0", re.DOTALL)
_CAF_HEADER = re.compile(rb"caff\0\x01\0\0desc")
_WAVE64_HEADER = re.compile(rb"riff\x2e\x91\xcf\x11\xa5\xd6")
_FLV_HEADER = re.compile(rb"FLV\x01.\0\0\0\x09", re.DOTALL)
_AMR_HEADER = re.compile(rb"#!AMR(?:-WB)?\n")
# The formats whose links are found by a search for their header.
_LINK_HEADERS = (
    *(_FLAC_HEADER, _MATROSKA_HEADER, _ASF_HEADER, _AVI_HEADER, _AU_HEADER, _CAF_HEADER),
    *(_WAVE64_HEADER, _FLV_HEADER, _AMR_HEADER),
)
_TRANSPORT_PACKET_BYTES = 188
# Placeholder data sizes that encoders put in the header when they write to a pipe.
_PLACEHOLDER_SIZES = (
    range(0x7F000000, 0x7F000100),
    range(0x7FFFE000, 0x80000100),
    range(0xFFFFE000, 2**32),
)


def find_links(file: BinaryIO, file_size: int) -> list[Link]:
    """Return the links of `file` in order, detecting its format from its content."""
    header = read_at(file, 0, MATCH_BYTES)
    if _IFF_HEADER.match(header):
        return list(_find_iff_links(file, file_size))
    if header.startswith(b"ID3") or _MPEG_SYNC.match(header):
        return _find_mpeg_links(file, file_size)
    if header.startswith(b"OggS"):
        return _find_ogg_links(file, file_size)
    if header[4:8] == b"ftyp":
        return _find_mp4_links(file, file_size)
    for signature in _LINK_HEADERS:
        if signature.match(header):
            bounds = pairwise([*find_offsets(file, signature), file_size])
            return [Link(start, end, _find_size_defect(file, start, end)) for start, end in bounds]
    packet_starts = read_at(file, 0, 4 * _TRANSPORT_PACKET_BYTES)[::_TRANSPORT_PACKET_BYTES]
    has_partial_packet = packet_starts == b"GGGG" and file_size % _TRANSPORT_PACKET_BYTES
    return [Link(0, file_size, "truncated" if has_partial_packet else None)]


def _classify_excess_size(declared_bytes: int, actual_bytes: int) -> Defect | None:
    """Return the defect of a size field that may declare more bytes than the link has."""
    excess_bytes = declared_bytes - actual_bytes
    if excess_bytes <= 1 or any(declared_bytes in sizes for sizes in _PLACEHOLDER_SIZES):
        return None
    return "oversized" if excess_bytes <= _MAX_SIZE_ERROR_BYTES else "truncated"


def _find_size_defect(file: BinaryIO, start: int, end: int) -> Defect | None:
    """Compare a link's size with the one that it declares, in the formats of `_LINK_HEADERS`."""
    header = read_at(file, start, MATCH_BYTES)
    size = 0  # counted from `start`
    if _MATROSKA_HEADER.match(header):
        return "truncated" if _has_partial_matroska_element(file, start, end) else None
    if _AVI_HEADER.match(header):
        size, start = int.from_bytes(header[4:8], "little"), start + 8
    elif _WAVE64_HEADER.match(header):
        size = int.from_bytes(header[16:24], "little", signed=True)
    elif _AU_HEADER.match(header):
        size, start = int.from_bytes(header[8:12]), start + int.from_bytes(header[4:8])
    elif _ASF_HEADER.match(header):
        offset = next(find_offsets(file, _ASF_PROPERTIES_ID, start=start), end)
        size = int.from_bytes(read_at(file, offset + 40, 8), "little")
    elif _CAF_HEADER.match(header):
        start += 8
        for _ in range(_MAX_CHUNK_COUNT):
            chunk_header = read_at(file, start, 12)
            size, start = int.from_bytes(chunk_header[4:], signed=True), start + 12
            if chunk_header.startswith(b"data") or not 0 < size < end - start:
                break
            start += size
    return _classify_excess_size(size, end - start)


def _has_partial_matroska_element(file: BinaryIO, start: int, end: int) -> bool:
    """Return whether a link ends within its last cluster. A live recording has no duration."""
    offsets = find_offsets(file, _MATROSKA_CLUSTER, start=max(end - SCAN_BYTES, start))
    offset = max(takewhile(lambda offset: offset < end, offsets), default=end)
    while offset < end:
        # An element is an id and a size. The leading zeros of each give its length in bytes.
        header = read_at(file, offset, 12).ljust(12, b"\0")
        id_length = 9 - header[0].bit_length()
        if id_length > 4 or (size_length := 9 - header[id_length].bit_length()) > 8:
            return False
        unknown_size = (1 << 7 * size_length) - 1
        size = int.from_bytes(header[id_length : id_length + size_length]) & unknown_size
        offset += id_length + size_length + (0 if size == unknown_size else size)
        if offset > end:  # data that is appended to the file is no cluster or block
            return header.startswith((b"\x1fC\xb6u", b"\xa3", b"\xa0"))
    return False


def _find_iff_links(file: BinaryIO, file_size: int) -> Iterator[Link]:
    """Yield the WAV or AIFF files that follow each other in `file`."""
    start = 0
    while start < file_size:
        header = read_at(file, start, 8)
        byte_order: _ByteOrder = "big" if header.startswith(b"FORM") else "little"
        declared_end = start + 8 + int.from_bytes(header[4:], byte_order)
        following = _IFF_HEADER.search(read_at(file, declared_end, MATCH_BYTES))
        end = declared_end + following.start() if following else file_size
        yield _inspect_iff_link(file, start, end, declared_end, byte_order)
        start = end


def _inspect_iff_link(
    file: BinaryIO, start: int, end: int, declared_end: int, byte_order: _ByteOrder
) -> Link:
    """Compare the size of a link's data chunk with the bytes that follow the chunk's header."""
    is_aiff = byte_order == "big"
    data_id, data_start = b"SSND" if is_aiff else b"data", start + 12
    for _ in range(_MAX_CHUNK_COUNT):
        chunk_header = read_at(file, data_start, 8)
        size, data_start = int.from_bytes(chunk_header[4:], byte_order), data_start + 8
        if chunk_header.startswith(data_id) or data_start > end:
            break
        data_start += size + size % 2
    if not chunk_header.startswith(data_id):
        return Link(start, end)
    if (header := read_at(file, start, 36)).startswith(b"RF64"):
        size = int.from_bytes(header[28:], "little", signed=True)
    available_bytes = end - data_start
    if 0 <= size < available_bytes:
        if _is_iff_trailer(file, data_start + size, end, size > 8, byte_order):
            return Link(start, end)
        return Link(start, end, "undersized", size_field_offset=data_start - 4 if is_aiff else 0)
    defect = _classify_excess_size(size, available_bytes)
    includes_header = end - start in (size, size + 8)
    is_complete = declared_end == end and size <= _MAX_SIZE_ERROR_FACTOR * available_bytes
    return Link(start, end, "oversized" if defect and (includes_header or is_complete) else defect)


def _is_iff_trailer(
    file: BinaryIO, start: int, end: int, has_samples: bool, byte_order: _ByteOrder
) -> bool:
    """Return whether the bytes after a data chunk are metadata or padding, and not samples."""
    data = read_at(file, start, MATCH_BYTES)
    if _IFF_TRAILER.match(data) or (has_samples and end - start <= _MAX_IFF_PADDING_BYTES):
        return True
    for offset in (0, 1):  # not every writer pads an odd size
        chunk_size = int.from_bytes(data[offset + 4 : offset + 8], byte_order)
        if _CHUNK_ID.match(data, offset) and start + offset + 8 + chunk_size <= end:
            return True
    return has_samples and has_zero_tail(file, start, end)


def _skip_id3_tags(file: BinaryIO, offset: int) -> int:
    """Return the offset after any ID3v2 tags at `offset`. They may hold large pictures."""
    while (header := read_at(file, offset, 10)).startswith(b"ID3"):
        offset += 10 + sum(byte << 7 * index for index, byte in enumerate(reversed(header[6:])))
    return offset


def _find_mpeg_links(file: BinaryIO, file_size: int) -> list[Link]:
    """Return the links of an MP3 file. Each starts with an ID3v2 tag or a length header."""
    audio_start = _skip_id3_tags(file, 0)
    header = read_at(file, audio_start, MATCH_BYTES)
    if _ADTS_SYNC.match(header) or _FLAC_HEADER.match(header):
        return [Link(0, file_size, is_mpeg_audio=True)]
    frame_counts, link_start = {0: 0}, 0  # by the start of the link
    for offset in find_offsets(file, _ID3_TAG, *_MP3_LENGTH_MARKERS, start=audio_start):
        if offset < audio_start:
            continue
        if (tag_end := _skip_id3_tags(file, offset)) > offset:
            link_start, audio_start = offset, tag_end
            if audio_start < file_size:  # otherwise the tag is appended to the last link
                frame_counts[link_start] = 0
            continue
        for frame_start in (offset - size for size in _MP3_MARKER_OFFSETS if size <= offset):
            if match := _MP3_LENGTH_HEADER.match(read_at(file, frame_start, MATCH_BYTES)):
                preceding_size = min(max(frame_start - audio_start, 0), SCAN_BYTES)
                if _MPEG_SYNC.search(read_at(file, audio_start, preceding_size)):
                    link_start = audio_start = frame_start
                frame_counts[link_start] = int.from_bytes(match[1])
    return [
        Link(start, end, is_mpeg_audio=True, mp3_frame_count=frame_counts[start])
        for start, end in pairwise([*frame_counts, file_size])
    ]


def _read_ogg_page(file: BinaryIO, offset: int) -> tuple[int, bool]:
    """Return the end offset of the page at `offset`, and whether it is its stream's last page."""
    header = read_at(file, offset, 27 + 255).ljust(27, b"\0")
    segment_count = header[26]
    end = offset + 27 + segment_count + sum(header[27 : 27 + segment_count])
    return end, bool(header[5] & _OGG_LAST_PAGE_FLAG)


def _find_ogg_links(file: BinaryIO, file_size: int) -> list[Link]:
    starts, page_end = [0], 0
    for offset in find_offsets(file, _OGG_FIRST_PAGE):
        if offset != page_end:  # the first pages of multiplexed streams are adjacent
            starts.append(offset)
        page_end, _ = _read_ogg_page(file, offset)
    return [
        Link(start, end, _find_ogg_defect(file, start, end))
        for start, end in pairwise([*starts, file_size])
    ]


def _find_ogg_defect(file: BinaryIO, start: int, end: int) -> Defect | None:
    """Check the last page of an Ogg link, which tags or padding may follow."""
    for tail_end in range(end, start, -_OGG_MAX_PAGE_BYTES):
        tail_start = max(tail_end - _OGG_MAX_PAGE_BYTES - MATCH_BYTES, start)
        if (index := read_at(file, tail_start, tail_end - tail_start).rfind(b"OggS\0")) >= 0:
            page_end, is_last_page = _read_ogg_page(file, tail_start + index)
            if is_last_page and page_end <= end:
                return None
            return "unterminated" if page_end == end else "truncated"
    return None


def _find_mp4_links(file: BinaryIO, file_size: int) -> list[Link]:
    """Return the links of an MP4 file, each of which starts with a top-level `ftyp` box."""
    starts, offset = [], 0
    while offset < file_size:
        header = read_at(file, offset, 16)
        if header[4:8] == b"ftyp":
            starts.append(offset)
        box_size = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
        if box_size < 8:  # 0 extends the box to the end of the file
            break
        offset += box_size
    return [Link(start, end) for start, end in pairwise([*starts, file_size])]
