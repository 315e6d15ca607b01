"""Decoding through libsndfile, which is the faster decoder for intact PCM, FLAC and Vorbis."""

import os
import re
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile

from speechlab.audio.decoding.common import (
    BLOCK_FRAMES,
    TRUNCATION_MESSAGE,
    Blocks,
    DecodeError,
    DecodeReport,
    check_limits,
)
from speechlab.audio.decoding.links import read_at

_NIST_HEADER_BYTES = 8192
_NIST_SAMPLE_COUNT = re.compile(rb"sample_count -i (\d+)")
_UNKNOWN_FRAMES = 2**62  # libsndfile's frame count for an unknown length is at least this


def open_sound_file(source: Path | BinaryIO) -> soundfile.SoundFile | None:
    """Return the opened `source`, or None if FFmpeg should decode it."""
    is_encoded_path = isinstance(source, Path) and os.name != "nt"
    try:
        file = soundfile.SoundFile(os.fsencode(str(source)) if is_encoded_path else source)
    except (soundfile.LibsndfileError, TypeError):  # TypeError: the suffix implies raw PCM
        return None
    # libsndfile stops at an estimated length in MP3 files, and is half as fast on Opus.
    if 0 < file.frames < _UNKNOWN_FRAMES and file.format != "MP3" and file.subtype != "OPUS":
        return file
    file.close()
    return None


def read_blocks(
    file: soundfile.SoundFile, raw_file: BinaryIO, path: Path, report: DecodeReport
) -> Blocks:
    """Yield the samples of `file`, then add its defects to `report`.

    Raises:
        DecodeError: if the stream is damaged or ends early. libsndfile cannot resynchronise.
    """
    check_limits(path, file.samplerate, file.channels, file.frames / file.samplerate)
    length = 0
    try:
        while length < file.frames:
            block = _read_block(file)
            length += len(block)
            if len(block) < BLOCK_FRAMES and length < file.frames:
                raise DecodeError(f"{path}: {TRUNCATION_MESSAGE}")
            yield block, file.samplerate
    except soundfile.LibsndfileError as error:
        raise DecodeError(f"{path}: the file is truncated or damaged ({error})") from error
    if file.format == "OGG" and "reports a hole" in file.extra_info:  # and shifts what follows
        raise DecodeError(f"{path}: the file is damaged")
    if file.format == "NIST":  # libsndfile ignores the header's length
        match = _NIST_SAMPLE_COUNT.search(read_at(raw_file, 0, _NIST_HEADER_BYTES))
        if match and length < int(match[1]):
            report.losses.append(TRUNCATION_MESSAGE)


def _read_block(file: soundfile.SoundFile) -> np.ndarray:
    """Return the next (samples, channels) float32 block of `file`."""
    if file.subtype == "PCM_16" and file.format != "FLAC":  # numpy scales these twice as fast
        return file.read(BLOCK_FRAMES, dtype="int16", always_2d=True) * np.float32(2**-15)
    return file.read(BLOCK_FRAMES, dtype="float32", always_2d=True)
