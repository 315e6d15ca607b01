"""Conversions from F0 and durations to the model's targets: semitones and lengthening."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np

from speechlab.prosody.annotation.record import PAUSE, Annotation

DURATION_SCALE = 10  # gives a lengthening coefficient about the loss weight of one pitch point

_CLOCK_WEIGHT = 0.2


@dataclass(frozen=True)
class DurationModel:
    """The expected duration of a unit, relative to which lengthening is defined."""

    phones_s: dict[str, float]  # the mean duration of each phone
    clock_s: float  # the typical duration of a unit

    @classmethod
    def from_annotations(
        cls, annotations: Sequence[Annotation], clock_s: float | None, as_pysfc: bool = False
    ) -> Self:
        """Estimate the mean durations.

        Args:
            clock_s: None selects the mean unit duration.
            as_pysfc: whether to compute the mean pause duration as PySFC does.
        """
        units = [unit for annotation in annotations for unit in annotation.units]
        durations_s = defaultdict(list)
        for start_s, end_s, phone in (phone for unit in units for phone in unit.phones):
            durations_s[phone].append(end_s - start_s)
        if as_pysfc and PAUSE in durations_s:
            durations_s[PAUSE] = _get_pysfc_pause_durations(annotations) or durations_s[PAUSE]
        clock_s = clock_s or fmean(unit.end_s - unit.start_s for unit in units)
        return cls({phone: fmean(values) for phone, values in durations_s.items()}, clock_s)

    def compute_expected_durations(self, annotation: Annotation) -> np.ndarray:
        """Return each unit's duration in seconds at a lengthening coefficient of 0."""
        if annotation.lengthening is not None:
            return get_unit_durations(annotation) / np.exp(np.nan_to_num(annotation.lengthening))
        default_s = fmean(self.phones_s.values())
        sums_s = [
            sum(self.phones_s.get(phone.text, default_s) for phone in unit.phones)
            for unit in annotation.units
        ]
        return (1 - _CLOCK_WEIGHT) * np.array(sums_s) + _CLOCK_WEIGHT * self.clock_s

    def compute_lengthening(self, annotation: Annotation) -> np.ndarray:
        """Return each unit's lengthening coefficient, ln(observed / expected duration)."""
        if annotation.lengthening is not None:
            return annotation.lengthening
        return np.log(get_unit_durations(annotation) / self.compute_expected_durations(annotation))


def _get_pysfc_pause_durations(annotations: Sequence[Annotation]) -> list[float]:
    """PySFC includes leading and trailing silences that have the label of an internal pause."""
    internal_labels = {
        silence.text
        for annotation in annotations
        for silence in annotation.silences
        if annotation.units[0].start_s < silence.start_s < annotation.units[-1].end_s
    }
    return [
        silence.end_s - silence.start_s
        for annotation in annotations
        for silence in annotation.silences
        if silence.text in internal_labels
    ]


def get_unit_durations(annotation: Annotation) -> np.ndarray:
    """Return each unit's observed duration in seconds."""
    return np.array([unit.end_s - unit.start_s for unit in annotation.units])


def compute_median_f0(f0_hz: Sequence[np.ndarray]) -> float:
    """Return the median in Hz of all voiced points of the arrays."""
    return float(np.nanmedian(np.concatenate(f0_hz)))


def unscale_lengthening(values: np.ndarray) -> np.ndarray:
    """Return (..., points + 1) `values` with the last column divided by `DURATION_SCALE`."""
    return values / np.r_[np.ones(values.shape[-1] - 1), DURATION_SCALE].astype(values.dtype)
