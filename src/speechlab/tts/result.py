"""The result of `Voice.speak`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from speechlab.audio.io import Samples
from speechlab.audio.output import write_audio
from speechlab.files import StrPath


@dataclass(frozen=True)
class Speech:
    """A synthesised mono waveform and its normalised text."""

    samples: Samples
    sample_rate: int
    text: str

    @property
    def duration_s(self) -> float:
        return len(self.samples) / self.sample_rate

    def save(self, path: StrPath) -> None:
        """Write the waveform in the format that the suffix of `path` names."""
        write_speech(path, [self.samples], self.sample_rate)


def write_speech(path: StrPath, chunks: Iterable[Samples], sample_rate: int) -> None:
    """Write `chunks` to one audio file as they arrive. Lossless formats get 16-bit PCM."""
    is_lossless = os.fspath(path).lower().endswith((".wav", ".flac"))
    write_audio(path, chunks, sample_rate, "PCM_16" if is_lossless else None)
