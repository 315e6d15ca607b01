"""Decoding of audio files and arrays to mono float32 samples at a requested sample rate."""

import io
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import ArrayLike

from speechlab.audio.decoding.common import AudioError
from speechlab.audio.decoding.pipeline import Recording, Samples, convert_frames, decode_file
from speechlab.audio.scanning import (
    AUDIO_SUFFIXES,
    find_audio_files,
    find_files,
    find_skipped_files,
    format_skipped_files,
)
from speechlab.files import StrPath

__all__ = [
    "AUDIO_SUFFIXES",
    "Audio",
    "AudioError",
    "Recording",
    "Samples",
    "as_samples",
    "encode_mp3",
    "expand_audio_inputs",
    "find_audio_files",
    "find_files",
    "find_skipped_files",
    "read_audio",
    "read_recording",
    "read_sample_rate",
    "to_recording",
]

Audio = StrPath | ArrayLike | tuple[ArrayLike, int]


def expand_audio_inputs(inputs: Any) -> list[Audio]:
    """Return one audio input or several as a list, with directories expanded to their files.

    One warning counts the files in those directories that are neither audio nor video.
    """
    is_pair = isinstance(inputs, tuple) and len(inputs) == 2 and isinstance(inputs[1], int)
    expanded: list[Audio] = []
    skipped_paths: list[Path] = []
    for audio in inputs if isinstance(inputs, list | tuple) and not is_pair else [inputs]:
        directory_files = []
        if isinstance(audio, str | os.PathLike):
            directory = _expand_home(audio)
            directory_files = find_audio_files(directory)
            skipped_paths += find_skipped_files(directory)
        # An empty directory stays in the list, and is reported like any other invalid input.
        expanded += [str(path) for path in directory_files] or [audio]
    if skipped_paths:
        warnings.warn(format_skipped_files(skipped_paths), stacklevel=2)
    return expanded


def read_audio(path: StrPath, sample_rate: int) -> Samples:
    """Return a complete file's mono float32 samples at `sample_rate`. See `read_recording`."""
    return read_recording(path, sample_rate).samples


def read_recording(path: StrPath, sample_rate: int) -> Recording:
    """Return a complete file's audio, downmixed to mono and resampled to `sample_rate`.

    Raises:
        AudioError: also if the file is truncated or has lost over a second of audio, so that it
            is never trained on against its full transcript.
    """
    return _decode_path(path, sample_rate, allow_incomplete=False)


def read_sample_rate(path: StrPath) -> int:
    """Return the rate at which a file was recorded. Opus is decoded at 48 kHz, but stores it."""
    try:
        return int(soundfile.info(os.fsencode(_expand_home(path))).samplerate)
    except (soundfile.LibsndfileError, TypeError):  # a format that only FFmpeg reads
        return read_recording(path, sample_rate=8000).source_rate


def as_samples(audio: Audio, sample_rate: int, source_rate: int | None = None) -> Samples:
    """Return the mono float32 samples of `audio` at `sample_rate`. See `to_recording`."""
    return to_recording(audio, sample_rate, source_rate).samples


def to_recording(audio: Audio, sample_rate: int, source_rate: int | None = None) -> Recording:
    """Return `audio` downmixed to mono and resampled, or raise AudioError.

    A truncated or damaged file gives the audio that it has, with a warning.

    Args:
        audio: a path, an array or tensor, or an `(array, rate)` pair. The shorter axis of a 2-D
            array holds its channels. Integer samples are scaled to [-1, 1].
        sample_rate: the result's sample rate in Hz.
        source_rate: the sample rate in Hz of an array or tensor.
    """
    if isinstance(audio, str | os.PathLike):
        return _decode_path(audio, sample_rate, allow_incomplete=True)
    values: Any = audio
    if isinstance(values, tuple) and len(values) == 2:
        values, source_rate = values
    if not source_rate or source_rate < 0:
        raise AudioError(
            f"An array requires a positive sample rate, got {source_rate}. "
            "Pass sample_rate=, or (array, rate)."
        )
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    samples = np.asarray(values)
    if samples.dtype.kind not in "fiu" or samples.ndim not in (1, 2):
        raise AudioError(
            f"audio must be a numeric 1-D or 2-D array, got dtype {samples.dtype} "
            f"and shape {samples.shape}."
        )
    if samples.dtype.kind != "f":
        # No format stores 64-bit integers: these are 16-bit samples converted from a list.
        bit_depth = 16 if samples.itemsize == 8 else 8 * samples.itemsize
        offset = 1 if samples.dtype.kind == "u" else 0
        samples = samples / 2.0 ** (bit_depth - 1) - offset
    if samples.ndim == 1 or not samples.size:
        samples = samples.reshape(-1, 1)
    elif samples.shape[0] <= samples.shape[1]:
        samples = samples.T
    return convert_frames(samples, source_rate, sample_rate)


def encode_mp3(samples: Samples, sample_rate: int) -> bytes:
    """Return `samples` as a 24 kHz MP3 file, which is small and plays in every browser."""
    buffer = io.BytesIO()
    soundfile.write(buffer, soxr.resample(samples, sample_rate, 24000), 24000, format="MP3")
    return buffer.getvalue()


def _expand_home(path: StrPath) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on `~name.wav`)


def _decode_path(path: StrPath, sample_rate: int, allow_incomplete: bool) -> Recording:
    path = _expand_home(path)
    recording, report = decode_file(path, sample_rate)
    if report.losses and not allow_incomplete:
        raise AudioError(f"{path}: {report.losses[0]}")
    duration_s = recording.source_length / recording.source_rate
    losses = [f"{loss}. The {duration_s:.1f} s that remain are read" for loss in report.losses[:1]]
    for message in dict.fromkeys(losses + report.warnings):
        warnings.warn(f"{path}: {message}.", stacklevel=3)
    return recording
