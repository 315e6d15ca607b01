"""The decomposition of one utterance: its observed prosody and its predicted contours."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from speechlab.audio.output import write_audio
from speechlab.corpora.praat import write_points
from speechlab.errors import SpeechlabError, build_choice_error, require
from speechlab.files import StrPath
from speechlab.output_log import guard_output
from speechlab.prosody.annotation.record import Annotation, Contour
from speechlab.prosody.data.pitch import compute_point_times
from speechlab.prosody.data.targets import get_unit_durations

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_TRANSITION_S = 0.001  # a DurationTier interpolates linearly, so a step is a steep ramp
_MAX_SCALE_FACTOR = 10
_LABEL_COLUMNS = (
    *("id", "speaker", "attitude", "function", "contour", "side"),
    *("unit", "n_unit", "start_s", "end_s"),
)


@dataclass(frozen=True)
class Decomposition:
    """An utterance's prosody as a sum of contours.

    The last axis of `observed`, `values`, `predicted` and `by_function` has the pitch points in
    semitones from `reference_hz`, then the lengthening coefficient.
    """

    id: str
    speaker: str
    annotation: Annotation
    points: list[float]  # as fractions of a vowel's duration
    reference_hz: float
    observed: np.ndarray  # (units, points + 1), with NaN at unvoiced points
    expected_s: np.ndarray  # (units,): the durations at a lengthening of 0
    values: np.ndarray  # (rows, points + 1), with a row for each unit of each contour
    ramps: np.ndarray  # (rows, 4)
    audio: Path | None = None

    def iterate_contours(self) -> Iterator[tuple[Contour, np.ndarray]]:
        """Yield each contour with its rows of `values`."""
        start = 0
        for contour in self.annotation.contours:
            end = start + contour.end - contour.start
            yield contour, self.values[start:end]
            start = end

    @property
    def by_function(self) -> dict[str, np.ndarray]:
        """The (units, points + 1) contribution of each function."""
        sums: dict[str, np.ndarray] = {}
        for (function, start, _, end, _), values in self.iterate_contours():
            if function not in sums:
                sums[function] = np.zeros(self.observed.shape)
            sums[function][start:end] += values
        return sums

    @property
    def predicted(self) -> np.ndarray:
        """The (units, points + 1) sum of all contours."""
        return np.sum([*self.by_function.values()], 0)

    @property
    def f0_hz(self) -> np.ndarray:
        """The (units, points) predicted F0."""
        return self.reference_hz * np.exp2(self.predicted[:, :-1] / 12)

    @property
    def durations_s(self) -> np.ndarray:
        """The predicted duration of each unit."""
        return self.expected_s * np.exp(self.predicted[:, -1])

    @property
    def f0_rmse_st(self) -> float | None:
        """The RMS pitch error over the voiced points, or None if no F0 was observed."""
        errors = (self.predicted - self.observed)[:, :-1]
        return None if np.isnan(errors).all() else float(np.sqrt(np.nanmean(errors**2)))

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each unit of each contour."""
        return build_table([self])

    def scaled(self, factors: Mapping[str, float]) -> Self:
        """Return a copy with the contours of each function multiplied by its factor in [-10, 10].

        A factor of 0 removes the function.
        """
        if unknown := factors.keys() - self.by_function.keys():
            raise build_choice_error("function in this utterance", min(unknown), self.by_function)
        for function, factor in factors.items():
            require(
                abs(factor) <= _MAX_SCALE_FACTOR,
                f"The scale factor for {function} must be in "
                f"[-{_MAX_SCALE_FACTOR}, {_MAX_SCALE_FACTOR}], got {factor:g}.",
            )
        parts = [values * factors.get(c.function, 1) for c, values in self.iterate_contours()]
        return replace(self, values=np.concatenate(parts))

    def figure(self, min_width_in: float = 6) -> "Figure":
        """Return a plot of the observed prosody, the prediction and every contour.

        Its width grows with the utterance, from `min_width_in` inches.
        """
        from speechlab.prosody.figures import plot_decomposition  # matplotlib is slow to import

        return plot_decomposition(
            self.id,
            self.annotation.units,
            list(self.iterate_contours()),
            self.observed,
            self.predicted,
            self.points,
            self.reference_hz,
            min_width_in,
        )

    def save_pitch_tier(self, path: StrPath) -> None:
        """Write the predicted F0 as a PitchTier, on the original recording's time axis."""
        self._write_tier(path, "PitchTier", self._compute_pitch_points())

    def save_duration_tier(self, path: StrPath) -> None:
        """Write the DurationTier that gives each unit its predicted duration."""
        self._write_tier(path, "DurationTier", self._compute_duration_points())

    def _write_tier(
        self, path: StrPath, object_class: str, points: tuple[np.ndarray, np.ndarray]
    ) -> None:
        output_path = Path(path).expanduser()
        with guard_output(output_path):
            write_points(output_path, object_class, self.annotation.end_s, *points)

    def _compute_pitch_points(self) -> tuple[np.ndarray, np.ndarray]:
        return compute_point_times(self.annotation.units, self.points).ravel(), self.f0_hz.ravel()

    def _compute_duration_points(self) -> tuple[np.ndarray, np.ndarray]:
        """Return times in seconds and time-stretch factors."""
        spans_s = np.array([(unit.start_s, unit.end_s) for unit in self.annotation.units])
        inner_s = (spans_s + np.array([_TRANSITION_S, -_TRANSITION_S])).ravel()
        factors = (self.durations_s / get_unit_durations(self.annotation)).repeat(2)
        edges_s = self._find_turn_spans().ravel()  # the factor is 1 outside the turns
        times_s = np.r_[inner_s, edges_s]
        order = np.argsort(times_s)
        return times_s[order], np.r_[factors, np.ones(len(edges_s))][order]

    def _find_turn_spans(self) -> np.ndarray:
        """Return the (turns, 2) start and end in seconds of each run of contiguous units."""
        edges_s = np.array([(unit.start_s, unit.end_s) for unit in self.annotation.units])
        is_gap = edges_s[1:, 0] - edges_s[:-1, 1] > _TRANSITION_S
        return np.c_[edges_s[np.r_[True, is_gap], 0], edges_s[np.r_[is_gap, True], 1]]

    def resynthesise(self, path: StrPath) -> None:
        """Write the recording, with the predicted pitch and durations, to the audio file `path`."""
        from speechlab.prosody.models.resynthesis import resynthesise_audio

        if self.audio is None:
            raise SpeechlabError(
                f"{self.annotation.path} has no recording. Pass `audio` to `decompose`."
            )
        output_path = Path(path).expanduser()
        require(
            not (output_path.exists() and output_path.samefile(self.audio)),
            f"The output path {path} is the input audio file.",
        )
        samples, sample_rate = resynthesise_audio(
            self.audio,
            self._compute_pitch_points(),
            self._compute_duration_points(),
            self._find_turn_spans() if self.annotation.has_other_speakers else None,
        )
        subtype = "PCM_16" if output_path.suffix.lower() == ".wav" else None
        write_audio(path, [samples], sample_rate, subtype)


def build_table(decompositions: Sequence[Decomposition]) -> "pd.DataFrame":
    """Return a row for each unit of each contour, as in PySFC's corpus table."""
    import pandas as pd

    labels: list[tuple[Any, ...]] = []
    arrays = []
    for result in decompositions:
        annotation, unit_indices = result.annotation, []
        attitudes = annotation.get_unit_attitudes()
        for contour_index, contour in enumerate(annotation.contours):
            for index in range(contour.start, contour.end):
                unit, side = (
                    annotation.units[index],
                    "left" if index < contour.landmark else "right",
                )
                contour_labels = attitudes[index], contour.function, contour_index, side
                unit_labels = unit.name, index, unit.start_s, unit.end_s
                labels.append((result.id, result.speaker, *contour_labels, *unit_labels))
                unit_indices.append(index)
        observed, predicted = result.observed[unit_indices], result.predicted[unit_indices]
        arrays.append(np.hstack([result.ramps, observed, predicted, result.values]))
    outputs = [*(f"f0_{index}" for index in range(len(decompositions[0].points))), "dur"]
    columns = [f"ramp{number}" for number in range(1, 5)]
    columns += [prefix + output for prefix in ("", "model_", "contour_") for output in outputs]
    label_frame = pd.DataFrame(labels, columns=list(_LABEL_COLUMNS))
    return pd.concat([label_frame, pd.DataFrame(np.concatenate(arrays), columns=columns)], axis=1)
