"""The records that every reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from speechlab.audio.io import AudioError, Samples, read_audio
from speechlab.diagnostics import Diagnostics, Problem

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
# One or two speakers (1T, 2T), with the target present (PT) or absent (AT).
Condition = Literal["2T-PT", "1T-PT", "2T-AT", "1T-AT"]
CONDITIONS: tuple[Condition, ...] = ("2T-PT", "1T-PT", "2T-AT", "1T-AT")

END_TOLERANCE_S = 0.5  # by which a segment may overrun its recording, as in Kaldi


@dataclass(frozen=True, slots=True)
class Utterance:
    """A recording, or a segment of one. A field that the corpus does not supply is None."""

    id: str
    audio: Path
    text: str | None = None
    speaker: str | None = None
    split: Split | None = None
    start_s: float = 0.0
    end_s: float | None = None
    pinyin: str | None = None
    phones: str | None = None
    sitting: str | None = None  # the recording session
    test_list: str | None = None  # the test set's name, if the corpus has several
    sex: str | None = None  # "f" or "m"
    attitude: str | None = None  # the sentence type, such as a question
    annotation: Path | None = None  # such as a TextGrid; `audio` equals it if there is no audio
    pitch: Path | None = None  # a PitchTier or a PointProcess
    place: str | None = field(default=None, compare=False)  # the file and line of its text
    position: int | None = field(default=None, compare=False)  # the 1-based prompt index

    @property
    def location(self) -> str:
        """The utterance's identification in messages: its text's file and line, or its audio."""
        return f"{self.place} ({self.id})" if self.place else self.audio_location

    @property
    def audio_location(self) -> str:
        """The audio path, followed by the id unless that ends with the file's stem."""
        return str(self.audio) if self.id.endswith(self.audio.stem) else f"{self.audio} ({self.id})"

    def read(self, sample_rate: int) -> Samples:
        """Return the utterance's mono samples at `sample_rate` Hz."""
        return self.slice_recording(read_audio(self.audio, sample_rate), sample_rate)

    def create_segment(self, start_s: float, end_s: float) -> "Utterance":
        """Return a segment of this utterance. Both times are relative to the utterance's start."""
        start_s, end_s = round(self.start_s + start_s, 3), round(self.start_s + end_s, 3)
        return replace(self, id=f"{self.id}@{start_s:g}", start_s=start_s, end_s=end_s)

    def slice_recording(self, recording: Samples, sample_rate: int) -> Samples:
        """Return this utterance's segment of `recording`, the samples of its whole audio file.

        Raises:
            AudioError: if the segment lies outside the recording.
        """
        duration_s = len(recording) / sample_rate
        end_s = duration_s if self.end_s is None else self.end_s
        if self.start_s >= duration_s or end_s > duration_s + END_TOLERANCE_S:
            raise AudioError(
                f"{self.audio}: lasts {duration_s:.2f} s, but {self.id} "
                f"runs from {self.start_s:g} to {end_s:g} s"
            )
        return recording[round(self.start_s * sample_rate) : round(end_s * sample_rate)]


@dataclass(frozen=True, slots=True)
class Prompt:
    """A line of a prompt file, which may have no recording yet."""

    id: str
    text: str
    location: str  # the file and line
    position: int  # the 1-based index in the file


@dataclass(frozen=True, slots=True)
class ListedTrial:
    """A speaker extraction trial, with its paths as written in the lists in `directory`."""

    key: str
    condition: Condition
    split: Split
    directory: Path
    mixture: str
    enrolment: str
    reference: str | None  # None where the target is absent


@dataclass
class Corpus:
    """The result of a reader: the utterances, their metadata and the reader's diagnostics."""

    utterances: list[Utterance] = field(default_factory=list)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    language: str | None = None
    trials: list[ListedTrial] = field(default_factory=list)
    encoding: str = "utf-8"  # of its text files
    directory: Path | None = None  # its root, if the reader has determined one
    prompts: list[Prompt] = field(default_factory=list)
    path_root: Path | None = None  # the directory onto which listed audio paths are rebased
    unread_columns: list[str] = field(default_factory=list)  # of its tables
    # The corpora that this one combines, by name. Their speaker labels are the original ones.
    parts: dict[str, "Corpus"] = field(default_factory=dict)
    # Set by a run, for its DataModule.
    cache_directory: Path | None = None
    initial_hashes: Mapping[str, Any] | None = None  # of the checkpoint that it continues from

    @property
    def directories(self) -> list[Path]:
        """The `directory` of each corpus that this one combines, or else its own."""
        return [part.directory for part in self.parts.values() or [self] if part.directory]

    # The interface of docs/new-task.md, where a task extends these lists with `+=`.
    @property
    def problems(self) -> list[Problem]:
        """The excluded items in `diagnostics`."""
        return self.diagnostics.problems

    @problems.setter
    def problems(self, problems: list[Problem]) -> None:
        self.diagnostics.problems = problems

    @property
    def notes(self) -> list[str]:
        """The notes in `diagnostics`."""
        return self.diagnostics.notes

    @notes.setter
    def notes(self, notes: list[str]) -> None:
        self.diagnostics.notes = notes
