"""Reading and checking the recordings of an extractor's target speaker."""

import os
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch

from speechlab.audio.fft import compute_power
from speechlab.audio.io import Audio, AudioError, Samples, as_samples
from speechlab.audio.vad import detect_speech_frames
from speechlab.corpora.record import END_TOLERANCE_S
from speechlab.errors import require
from speechlab.extraction.models.stft import HOP_S, STFT

_MIN_SPEECH_S = 0.3
_HINT = "Provide a few seconds of the target speaker alone."


class NamedWaveform(NamedTuple):
    """An enrolment at the model's rate, and what messages call it."""

    name: str
    samples: Samples


def read_enrolments(
    inputs: Sequence[Audio], sample_rate: int, source_rate: int | None
) -> list[NamedWaveform]:
    """Return each input at `sample_rate`. `source_rate` is that of bare arrays and tensors."""
    return [
        NamedWaveform(
            os.fspath(audio) if isinstance(audio, str | os.PathLike) else "the array",
            as_samples(audio, sample_rate, source_rate),
        )
        for audio in inputs
    ]


def slice_enrolments(
    mixture: Samples, sample_rate: int, segments_s: Sequence[tuple[float, float]]
) -> list[NamedWaveform]:
    """Return a copy of each (start, end) span of `mixture`, which are in seconds."""
    duration_s, waveforms = len(mixture) / sample_rate, []
    for segment_s in segments_s:
        require(
            isinstance(segment_s, tuple | list) and len(segment_s) == 2,
            f"enrolment_segments must be a list of (start, end) pairs, got {segments_s!r}.",
        )
        start_s, end_s = segment_s
        name = f"The enrolment segment {start_s:g}:{end_s:g}"
        require(
            0 <= start_s < min(end_s, duration_s) and end_s <= duration_s + END_TOLERANCE_S,
            f"{name} must start before it ends, within the mixture's {duration_s:.2f} s.",
        )
        span = slice(round(start_s * sample_rate), round(end_s * sample_rate))
        waveforms.append(NamedWaveform(name, mixture[span].copy()))
    return waveforms


def select_usable_enrolments(waveforms: Sequence[NamedWaveform], sample_rate: int) -> list[Samples]:
    """Return the enrolments with enough speech, and warn about the others.

    A directory may contain a clip of one short word, which does not invalidate the rest.
    """
    require(waveforms, f"enrolment is empty. {_HINT}")
    enrolments, errors = [], []
    for name, samples in waveforms:
        speech_s = _measure_speech_s(samples, sample_rate)
        if speech_s >= _MIN_SPEECH_S:
            enrolments.append(samples)
        else:
            errors.append(
                f"{name}: the enrolment is too short or silent, with {speech_s:.1f} s of "
                f"speech (minimum {_MIN_SPEECH_S} s)."
            )
    if not enrolments:
        raise AudioError(f"{errors[0]} {_HINT}")
    for error in errors:
        warnings.warn(f"{error} It is skipped.", stacklevel=4)
    return enrolments


def _measure_speech_s(samples: Samples, sample_rate: int) -> float:
    power = compute_power(STFT(sample_rate)(torch.from_numpy(samples))).mean(-1)
    return HOP_S * int(detect_speech_frames(10 * (power[None] + 1e-20).log10(), HOP_S).sum())
