"""Decoding of a file to mono samples: link by link, with the decoder that suits each."""

import os
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import numpy as np
import soxr
from numpy.typing import NDArray

from speechlab.audio.decoding import libsndfile
from speechlab.audio.decoding.common import (
    TRUNCATION_MESSAGE,
    AudioError,
    Blocks,
    DecodeError,
    DecodeReport,
    check_limits,
)
from speechlab.audio.decoding.framing import find_links
from speechlab.audio.decoding.links import Link, LinkReader
from speechlab.audio.downmix import downmix

Samples = NDArray[np.float32]

_WRONG_SIZE_MESSAGE = "the size in the header is wrong, so the audio is read to the end of the file"
_DEFECT_WARNINGS = {
    "oversized": _WRONG_SIZE_MESSAGE,
    "undersized": _WRONG_SIZE_MESSAGE,
    "unterminated": "the stream has no end marker, so some audio may be missing",
}


class Recording(NamedTuple):
    """Mono samples, with the sample rate and length of their source."""

    samples: Samples  # at the requested sample rate
    source_rate: int  # in Hz, before resampling; the highest, if it changes
    source_length: int  # in samples at `source_rate`


def decode_file(path: Path, sample_rate: int) -> tuple[Recording, DecodeReport]:
    """Return all the audio that can be decoded from a file, and the file's defects.

    The format is detected from the content, and not from the suffix.
    """
    if not path.is_file():
        raise AudioError(f"{path}: {'is a directory' if path.is_dir() else 'no such file'}")
    report = DecodeReport()
    parts: list[Recording] = []
    errors: list[str] = []
    try:
        with path.open("rb") as file:
            if not (file_size := file.seek(0, os.SEEK_END)):
                raise AudioError(f"{path}: the file is empty")
            links, duration_s = find_links(file, file_size), 0.0
            for link in links:
                is_whole_file = len(links) == 1 and not link.size_field_offset
                link_file = file if is_whole_file else cast(BinaryIO, LinkReader(file, link))
                try:
                    link_parts = _decode_link(link_file, link, path, sample_rate, report)
                except DecodeError as error:
                    errors.append(str(error))
                    continue
                for part in link_parts:
                    parts.append(part)
                    duration_s += part.source_length / part.source_rate
                    check_limits(path, part.source_rate, duration_s=duration_s)
    except OSError as error:
        raise AudioError(f"{path}: {error.strerror}") from error
    if errors and not parts:
        raise AudioError(errors[0])
    if errors:
        report.losses.append(
            f"the file is damaged or truncated: {len(errors)} of its {len(links)} joined streams "
            "cannot be decoded"
        )
    return _join_parts(parts, sample_rate, path), report


def convert_frames(frames: np.ndarray, source_rate: int, sample_rate: int) -> Recording:
    """Return floating-point (samples, channels) `frames`, downmixed and resampled."""
    parts = _resample_blocks([(frames, source_rate)], sample_rate, "the array")
    return _join_parts(parts, sample_rate, "the array")


def _decode_link(
    file: BinaryIO, link: Link, path: Path, sample_rate: int, report: DecodeReport
) -> list[Recording]:
    if link.defect == "truncated":
        report.losses.append(TRUNCATION_MESSAGE)
    elif link.defect:
        report.warnings.append(_DEFECT_WARNINGS[link.defect])
    sound_file = None
    if not link.is_mpeg_audio and link.defect != "undersized":
        sound_file = libsndfile.open_sound_file(file if isinstance(file, LinkReader) else path)
    if sound_file is not None:
        try:
            with sound_file:
                blocks = libsndfile.read_blocks(sound_file, file, path, report)
                return _resample_blocks(blocks, sample_rate, path)
        except DecodeError:
            pass  # FFmpeg resumes after the damage
    from speechlab.audio.decoding import ffmpeg

    blocks = ffmpeg.decode_link(file, link, path, report, is_damaged=sound_file is not None)
    return _resample_blocks(blocks, sample_rate, path)


def _resample_blocks(blocks: Blocks, sample_rate: int, source_name: object) -> list[Recording]:
    """Return one mono recording for each run of blocks that have the same sample rate.

    Each block is resampled as it arrives, so a long file is never in memory at its source rate.
    """
    parts, duration_s, resampler = [], 0.0, None
    try:
        for rate, run in groupby(blocks, lambda block: block[1]):
            check_limits(source_name, rate)
            resampler = soxr.ResampleStream(rate, sample_rate, 1) if rate != sample_rate else None
            chunks, length = [], 0
            for frames, _ in run:
                duration_s += len(frames) / rate
                check_limits(source_name, rate, frames.shape[1], duration_s)
                chunk = np.require(downmix(frames, rate), np.float32, ["C", "W"])
                if not np.isfinite(chunk).all():
                    raise AudioError(f"{source_name}: contains samples that are NaN or infinite")
                chunks.append(resampler.resample_chunk(chunk) if resampler else chunk)
                length += len(chunk)
            if resampler:
                chunks.append(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
            if length:
                samples = np.concatenate(chunks) if len(chunks) > 1 else chunks[0]
                parts.append(Recording(samples, rate, length))
    finally:
        # A stored error's traceback keeps this frame until exit, when soxr would report a leak.
        resampler = None
    return parts


def _join_parts(parts: list[Recording], sample_rate: int, source_name: object) -> Recording:
    if not parts:
        raise AudioError(f"{source_name}: contains no samples")
    if len(parts) == 1:
        return parts[0]
    samples = np.concatenate([part.samples for part in parts])
    source_rate = max(part.source_rate for part in parts)
    return Recording(samples, source_rate, round(len(samples) * source_rate / sample_rate))
