"""The validation and test trials, simulated or read from lists."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from speechlab.audio.io import AudioError, Samples, read_audio
from speechlab.corpora.readers import common
from speechlab.corpora.readers.extraction_lists import infer_speaker
from speechlab.corpora.record import Condition, ListedTrial, Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.extraction.data.simulation import Mixer, TrialSpec

_ROOT_PLACEHOLDER = "/PATH/"
_LENGTH_TOLERANCE_S = 0.01


class Signals(NamedTuple):
    """A trial's waveforms. The reference has the mixture's length, and is zero if absent."""

    mixture: Samples
    enrolment: Samples
    reference: Samples


class TrialInputs(NamedTuple):
    """Everything that determines a trial's waveforms, which identifies it across runs."""

    mixture_name: str  # shared by the trials of one mixture
    sources: tuple[Utterance, ...]  # of a simulated mixture, or a listed mixture and its reference
    enrolment: Utterance
    settings: tuple[object, ...]
    noise_and_reverb_paths: tuple[Path, ...] = ()


class Trial:
    """A trial whose audio is loaded on demand.

    It is not a dataclass, because Lightning would search one recursively for tensors.
    """

    __slots__ = ("condition", "inputs", "key", "load_signals", "same_sex")

    def __init__(
        self,
        key: str,
        condition: Condition,
        same_sex: bool | None,
        load_signals: Callable[[], Signals],
        inputs: TrialInputs,
    ) -> None:
        self.key, self.condition, self.same_sex = key, condition, same_sex
        self.load_signals, self.inputs = load_signals, inputs

    @property
    def is_cross_session(self) -> bool:
        """Whether the enrolment is known to be from another session than the target's speech."""
        enrolment = self.inputs.enrolment
        return any(
            source.speaker == enrolment.speaker and source.sitting != enrolment.sitting
            for source in self.inputs.sources
            if source.sitting and enrolment.sitting
        )

    @classmethod
    def from_spec(cls, spec: TrialSpec, mixer: Mixer) -> Self:
        """Return a trial whose audio `mixer` simulates."""

        def render_signals() -> Signals:
            mixture = mixer.render_mixture(spec)
            enrolment = mixer.read_utterance(spec.enrolment)
            return Signals(mixture, enrolment, mixer.render_reference(spec))

        mixture, environment = spec.mixture, mixer.noise_and_reverb
        settings = (mixer.sample_rate, mixer.mode, spec.source_index, mixture.gains_db)
        inputs = TrialInputs(mixture.name, mixture.sources, spec.enrolment, settings)
        if environment.paths:
            inputs = inputs._replace(
                settings=(*settings, mixer.seed, *map(float, environment.snr_db)),
                noise_and_reverb_paths=environment.paths,
            )
        return cls(spec.key, spec.condition, mixture.same_sex, render_signals, inputs)


class TrialFiles(NamedTuple):
    """A listed trial with resolved audio paths."""

    key: str
    condition: Condition
    mixture: Utterance  # its speaker is the target, if present
    enrolment: Utterance
    reference: Utterance | None

    @property
    def utterances(self) -> list[Utterance]:
        """The mixture, the enrolment and any reference."""
        return [u for u in (self.mixture, self.enrolment, self.reference) if u]

    def to_trial(self, sample_rate: int) -> Trial:
        """Return a trial that reads these files at `sample_rate`."""
        sources = tuple(u for u in (self.mixture, self.reference) if u)
        inputs = TrialInputs(self.mixture.id, sources, self.enrolment, (sample_rate,))
        load_signals = partial(self.read_signals, sample_rate)
        return Trial(self.key, self.condition, None, load_signals, inputs)

    def read_signals(self, sample_rate: int) -> Signals:
        """Return the waveforms. The mixture and the reference may differ in length by 10 ms."""
        mixture = read_audio(self.mixture.audio, sample_rate)
        reference = self.reference.read(sample_rate) if self.reference else np.zeros_like(mixture)
        if abs(len(reference) - len(mixture)) > _LENGTH_TOLERANCE_S * sample_rate:
            raise AudioError(
                f"{self.mixture.audio}: the mixture has {len(mixture)} samples, "
                f"but its reference has {len(reference)}"
            )
        length = min(len(reference), len(mixture))
        return Signals(mixture[:length], self.enrolment.read(sample_rate), reference[:length])


def locate_trial_files(
    trials: Sequence[ListedTrial], path_root: Path | None, diagnostics: Diagnostics
) -> list[TrialFiles]:
    """Return the trials whose audio files all exist, and add missing files to `diagnostics`.

    `path_root` replaces the prefix `/PATH/`. Without it, paths are resolved against the list's
    directory, its three nearest ancestors and the working directory.
    """

    @cache
    def resolve_path(listed_path: str, list_directory: Path) -> Utterance | None:
        has_placeholder = listed_path.startswith(_ROOT_PLACEHOLDER)
        if path_root and has_placeholder:
            roots = [path_root]
        else:
            roots = [list_directory, *list_directory.absolute().parents[:3], Path()]
        path = common.locate_audio(listed_path.removeprefix(_ROOT_PLACEHOLDER), roots)
        if path is None:
            hint = " (data.path_root replaces /PATH/)" if has_placeholder else ""
            diagnostics.add_problem(f"Missing audio{hint}", listed_path)
            return None
        return Utterance(str(path), path, speaker=infer_speaker(listed_path))

    located = []
    for trial in trials:
        mixture = resolve_path(trial.mixture, trial.directory)
        enrolment = resolve_path(trial.enrolment, trial.directory)
        reference = resolve_path(trial.reference, trial.directory) if trial.reference else None
        if mixture and enrolment and bool(reference) == bool(trial.reference):
            mixture = replace(mixture, speaker=enrolment.speaker if reference else None)
            located.append(TrialFiles(trial.key, trial.condition, mixture, enrolment, reference))
    return located
