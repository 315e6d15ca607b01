"""Atomic, blockwise writing of audio files, without level normalisation."""

import io
import os
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from speechlab.audio.io import Samples
from speechlab.audio.output_tag import PLACEHOLDER_COMMENT, is_unmodified_output, write_checksum
from speechlab.errors import SpeechlabError, build_choice_error
from speechlab.files import StrPath, require_replaceable, write_atomically

# The container and default encoding by suffix. Float WAV keeps very low levels exactly.
_FORMATS = {
    ".wav": ("WAV", "FLOAT"),
    ".flac": ("FLAC", "PCM_24"),
    ".ogg": ("OGG", "VORBIS"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
}
_BLOCK_SAMPLES = 1 << 16


def resample_blocks(samples: Samples, rate: int, new_rate: int, length: int) -> Iterator[Samples]:
    """Yield `samples` resampled to `new_rate`, in blocks that total exactly `length` samples."""
    resampler = soxr.ResampleStream(rate, new_rate, 1) if rate != new_rate else None
    for start in range(0, len(samples), _BLOCK_SAMPLES):
        block = samples[start : start + _BLOCK_SAMPLES]
        if resampler:
            block = resampler.resample_chunk(block, last=start + _BLOCK_SAMPLES >= len(samples))
        yield block[:length]
        length -= len(block[:length])
    yield np.zeros(length, np.float32)


def _get_output_format(path: StrPath) -> tuple[str, str]:
    suffix = Path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise build_choice_error("audio file suffix", suffix or path, _FORMATS)
    return _FORMATS[suffix]


def check_output_path(path: StrPath) -> None:
    """Raise SpeechlabError if `path` has an unsupported suffix, or is a file of the user's.

    Only unmodified output of `write_audio` may be overwritten.
    """
    _get_output_format(path)
    require_replaceable(
        Path(os.path.expanduser(path)),  # noqa: PTH111
        is_unmodified_output,
        "a recording that this command did not make, or that was edited since",
    )


class _ErrorCapturingFile(io.FileIO):
    """A file that stores a write error, because exceptions cannot propagate through libsndfile."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data)
        try:
            while remaining:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.error = error
        return len(data)


def write_audio(
    path: StrPath,
    blocks: Iterable[Samples],
    sample_rate: int,
    encoding: str | None = None,
    is_recording: bool = False,
) -> None:
    """Write mono audio atomically, unless `check_output_path` rejects the path.

    Args:
        path: the output file. Its suffix selects the container.
        blocks: consecutive (samples,) arrays.
        sample_rate: the sample rate in Hz.
        encoding: a libsndfile subtype, or None for the container's default.
        is_recording: omit the comment tag, so that `check_output_path` protects the file.
    """
    check_output_path(path)
    container, default_encoding = _get_output_format(path)
    with write_atomically(Path(os.path.expanduser(path))) as partial_path:  # noqa: PTH111
        try:
            with (
                _ErrorCapturingFile(partial_path, "w+") as sink,
                soundfile.SoundFile(
                    sink, "w", sample_rate, 1, encoding or default_encoding, None, container
                ) as file,
            ):
                if not is_recording:
                    file.comment = PLACEHOLDER_COMMENT
                for block in takewhile(lambda _: sink.error is None, blocks):
                    file.write(block)
        except soundfile.LibsndfileError as error:
            raise SpeechlabError(
                f"{path}: {error.error_string} Use the .wav suffix instead."
            ) from error
        if sink.error:
            raise sink.error
        if not is_recording:
            write_checksum(partial_path)
