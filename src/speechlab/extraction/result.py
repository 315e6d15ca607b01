"""The result of an extraction: audio at the input's rate and length, and the target's turns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from speechlab.audio.io import Recording, Samples
from speechlab.audio.output import resample_blocks, write_audio
from speechlab.audio.vad import find_runs
from speechlab.extraction.runtime.presence import Decision
from speechlab.files import StrPath

_CERTAIN_PRESENCE = 0.9
_MAX_SAFE_PEAK = 0.4  # resampling can't raise a lower peak to full scale


@dataclass(frozen=True)
class Turn:
    """A time span in which the target was kept, with its maximum presence probability."""

    start_s: float
    end_s: float
    presence: float


@dataclass(frozen=True)
class Extraction:
    """The result of `Extractor.extract`.

    Attributes:
        presence: the probability that the target speaks anywhere in the mixture.
        turns: the time spans that were kept. The audio is zero outside them.
        uncertain_turns: the parts of `turns` that were kept on weak evidence, and so may be of
            another speaker.
    """

    presence: float
    turns: list[Turn]
    uncertain_turns: list[Turn]
    _estimate: Recording = field(repr=False)
    _model_rate: int = field(repr=False)

    @classmethod
    def from_decision(
        cls,
        estimate: Recording,
        model_rate: int,
        block_s: float,
        decision: Decision,
        threshold: float,
    ) -> Self:
        """Return the result whose turns are the segments of `decision` that reach `threshold`."""
        duration_s, presence = estimate.source_length / estimate.source_rate, decision.presence
        times_s = np.minimum(decision.boundaries * block_s, duration_s).round(3).tolist()
        is_kept = presence >= threshold
        turns, uncertain_turns = (
            [
                Turn(times_s[start], times_s[end], float(presence[start:end].max()))
                for start, end in find_runs(mask)
            ]
            for mask in (is_kept, is_kept & (presence < _CERTAIN_PRESENCE))
        )
        return cls(float(presence.max()), turns, uncertain_turns, estimate, model_rate)

    @property
    def present(self) -> bool:
        """Whether any segment reached the presence threshold."""
        return bool(self.turns)

    @property
    def sample_rate(self) -> int:
        """The rate of the input and of `samples`, in Hz."""
        return self._estimate.source_rate

    @property
    def band_hz(self) -> float:
        """The output's bandwidth: half of the input's or the model's rate, whichever is lower."""
        return min(self.sample_rate, self._model_rate) / 2

    @property
    def samples(self) -> Samples:
        """The target's mono waveform, with the input's rate and length."""
        return np.concatenate(list(self._generate_output_blocks()))

    def save(self, path: StrPath) -> None:
        """Write `samples` to a .wav, .flac, .ogg or .mp3 file."""
        write_audio(path, self._generate_output_blocks(), self.sample_rate)

    def _generate_output_blocks(self) -> Iterator[Samples]:
        """Return blocks at the input's rate, attenuated only if they would clip."""
        samples, source_rate, length = self._estimate
        peak = float(max(samples.max(initial=0), -samples.min(initial=0)))
        # Resampling changes the peak, but takes seconds for an hour of audio.
        if peak > _MAX_SAFE_PEAK:
            blocks = resample_blocks(samples, self._model_rate, source_rate, length)
            peak = max(float(np.abs(block).max(initial=0)) for block in blocks)
        blocks = resample_blocks(samples, self._model_rate, source_rate, length)
        return (block / max(peak, 1) for block in blocks)
