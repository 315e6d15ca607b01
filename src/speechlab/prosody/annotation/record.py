"""The parsed annotation of an utterance: rhythmic units and the contour scopes over them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from speechlab.corpora.praat import Label
from speechlab.errors import SpeechlabError

PAUSE = "_"

Span = tuple[float, float]  # a start and an end, in seconds


class Unit(NamedTuple):
    """A rhythmic unit: a syllable or an inter-perceptual-centre group (IPCG)."""

    name: str
    start_s: float
    end_s: float
    vowel_s: tuple[float, float]  # the start and end of the vowel
    phones: tuple[Label, ...]  # without tone or stress; every silence is `PAUSE`
    vowel: str
    phone_before_vowel: str
    phone_after_vowel: str
    word: str  # the word that contains the vowel
    is_word_initial: bool


class Contour(NamedTuple):
    """An instance of a function, with left scope [start, landmark) and right scope [landmark, end).

    The three boundaries are unit indices.
    """

    function: str
    start: int
    landmark: int
    end: int
    is_attitude: bool = False


@dataclass(frozen=True)
class Annotation:
    """The units and contours of one TextGrid or fpro file."""

    path: Path
    units: list[Unit]
    contours: list[Contour]
    end_s: float
    silences: tuple[Label, ...] = ()  # original labels, including leading and trailing silence
    ignored_tiers: tuple[str, ...] = ()
    speaker: str | None = None
    is_attitude_assumed: bool = False
    has_other_speakers: bool = False  # set by `concatenate_annotations`
    # Set only for a turn of a file that has several speakers.
    turn_s: Span | None = None
    overlaps_s: tuple[Span, ...] = ()  # the other speakers' phones within the turn
    # Precomputed targets, which only fpro files have.
    f0_hz: np.ndarray | None = None
    lengthening: np.ndarray | None = None

    @property
    def duration_s(self) -> float:
        """The duration of the turn, or else of the file."""
        return self.turn_s[1] - self.turn_s[0] if self.turn_s else self.end_s

    def with_attitude(self, code: str) -> Self:
        """Return a copy in which every attitude is `code`."""
        contours = [c._replace(function=code) if c.is_attitude else c for c in self.contours]
        return replace(self, contours=contours, is_attitude_assumed=False)

    def get_unit_attitudes(self) -> list[str]:
        """Return the attitude code of each unit."""
        return [
            contour.function
            for contour in self.contours
            if contour.is_attitude
            for _ in range(contour.start, contour.end)
        ]


def concatenate_annotations(annotations: Sequence[Annotation]) -> Annotation:
    """Return the units and contours of consecutive turns of one file as one annotation."""
    units: list[Unit] = []
    contours = []
    for annotation in annotations:
        offset = len(units)
        contours += [
            Contour(function, start + offset, landmark + offset, end + offset, is_attitude)
            for function, start, landmark, end, is_attitude in annotation.contours
        ]
        units += annotation.units
    return replace(
        annotations[0],
        units=units,
        contours=contours,
        turn_s=None,
        overlaps_s=(),
        has_other_speakers=annotations[0].turn_s is not None,
    )


class ErrorCollector:
    """Collects the annotation errors of one file, so that a single exception lists them all."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.messages: list[str] = []

    def add_error(self, tier_name: str, time_s: float, message: str) -> None:
        """Record an error at `time_s` in the tier `tier_name`."""
        self.messages.append(f"tier {tier_name}, {time_s:.3f} s: {message}")

    def raise_errors(self) -> None:
        """Raise a `SpeechlabError` that lists the recorded errors, if there are any."""
        if self.messages:
            raise SpeechlabError(f"{self.path}, {'; '.join(self.messages)}.")
