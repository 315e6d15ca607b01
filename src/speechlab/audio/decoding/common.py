"""The types, errors and size limits that the decoders share."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from speechlab.errors import SpeechlabError

Blocks = Iterable[tuple[np.ndarray, int]]  # (samples, channels) arrays, each with its sample rate

BLOCK_FRAMES = 1 << 18
TRUNCATION_MESSAGE = "the file is truncated: it ends before its audio stream does"
_SAMPLE_RATE_RANGE = range(1000, 768_001)
_MAX_CHANNELS = 64
_MAX_DURATION_H = 12


class AudioError(SpeechlabError):
    """An audio input that is missing, undecodable or outside the supported limits."""


class DecodeError(AudioError):
    """A decoder's failure on one link of a file. Another decoder or link may still succeed."""


@dataclass
class DecodeReport:
    """The defects found in a file, as messages without its path."""

    warnings: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)  # missing audio, which rules out training


def check_limits(
    source_name: object, rate: float, channel_count: int = 1, duration_s: float = 0
) -> None:
    """Enforce the size limits, before decoding if possible: compression ratios are unbounded."""
    if round(rate) not in _SAMPLE_RATE_RANGE:
        raise AudioError(
            f"{source_name}: the sample rate is {rate:,} Hz, outside 1,000 to 768,000 Hz"
        )
    if channel_count > _MAX_CHANNELS:
        raise AudioError(
            f"{source_name}: has {channel_count} channels, and the limit is {_MAX_CHANNELS}"
        )
    if duration_s > _MAX_DURATION_H * 3600:
        raise AudioError(
            f"{source_name}: is longer than the limit of {_MAX_DURATION_H} hours. Split it"
        )
