"""Reconstruction of trials from a wsj0-2mix recipe file, or from the keys of published lists."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from speechlab.corpora.readers import common, extraction_lists
from speechlab.corpora.record import Split, Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.errors import SpeechlabError, require
from speechlab.extraction.data.simulation import (
    Composition,
    Mixture,
    TrialSpec,
    build_trial_specs,
    group_by_speaker,
)
from speechlab.extraction.data.trial_lists import ListEntry, format_list_name, get_list_name
from speechlab.text.io import read_numbered_lines

_GAIN = r"(-?\d*\.?\d+(?:e[-+]?\d+)?)"
_RECIPE_LINE = re.compile(rf"(.+?)\s+{_GAIN}\s+(.+?)\s+{_GAIN}(?:\s+(.+))?", re.IGNORECASE)
_TRIAL_KEY = re.compile(
    rf"(?:s\dc\dr\dn\d(?:ne)?_)?(.+?)_{_GAIN}_(.+?)_{_GAIN}_(.+)", re.IGNORECASE
)


class RecordingIndex:
    """Finds the recordings under `root` by file stem, whatever the directory layout."""

    def __init__(self, root: Path) -> None:
        self.root = root
        paths = common.index_audio(Diagnostics(), root)
        self.paths = {stem.lower(): path for stem, path in paths.items()}

    def find_utterance(self, listed_path: str, location: str) -> Utterance:
        """Return the recording at `listed_path` or with its stem. `location` prefixes errors."""
        stem = Path(listed_path.replace("\\", "/")).stem
        path = common.locate_audio(listed_path, [self.root]) or self.paths.get(stem.lower())
        if path is None:
            raise SpeechlabError(
                f"{location}: expected exactly one recording named '{stem}' in {self.root}."
            )
        speaker = extraction_lists.infer_speaker(str(path.with_stem(stem)))
        return Utterance(stem, path, speaker=speaker)

    def build_mixture(self, fields: tuple[str, ...], location: str) -> Mixture:
        """Return the mixture of `fields`, which start with `path1, gain1, path2, gain2`.

        The name has the gains verbatim, so that trial keys match the published ones.
        """
        first_path, first_gain, second_path, second_gain = fields[:4]
        first = self.find_utterance(first_path, location)
        second = self.find_utterance(second_path, location)
        name = f"{first.id}_{first_gain}_{second.id}_{second_gain}"
        return Mixture(name, (first, second), (float(first_gain), float(second_gain)))


def read_recipe(
    path: Path, recordings: RecordingIndex, composition: Composition, seed: int, encoding: str
) -> Iterator[ListEntry]:
    """Yield the trials of a file with lines of `path1 gain1 path2 gain2 [enrolment]`.

    Missing enrolments are sampled with `seed`. The file name determines the split.
    """
    mixtures, listed_enrolments = {}, {}
    for line_number, line in read_numbered_lines(path, encoding):
        location = f"{path}, line {line_number}"
        if not (match := _RECIPE_LINE.fullmatch(line.strip())):
            raise SpeechlabError(
                f"{location}: expected path1 gain1 path2 gain2 as in wsj0-2mix, "
                f"got '{line.strip()}'."
            )
        mixture = recordings.build_mixture(match.groups(), location)
        mixtures[mixture.name] = mixture
        if match[5]:
            enrolment = recordings.find_utterance(match[5], location)
            listed_enrolments[mixture.name, enrolment.speaker] = enrolment
    require(mixtures, f"{path} lists no mixtures.")
    utterances = {u for mixture in mixtures.values() for u in mixture.sources}
    utterances |= set(listed_enrolments.values())
    # A speaker with one recording in the recipe needs another one as the enrolment.
    single_recording_speakers = {
        speaker for speaker, group in group_by_speaker(list(utterances)).items() if len(group) == 1
    }
    for audio in recordings.paths.values():
        if (speaker := extraction_lists.infer_speaker(str(audio))) in single_recording_speakers:
            utterances.add(Utterance(audio.stem, audio, speaker=speaker))
    split = _infer_split(path)
    specs = build_trial_specs(
        list(mixtures.values()),
        list(utterances),
        "full" if split == "test" else composition,
        np.random.default_rng(seed),
    )
    for spec in specs:
        key = spec.mixture.name, spec.enrolment.speaker
        enrolment = listed_enrolments.get(key, spec.enrolment)
        list_name = format_list_name(spec.condition, composition, split)
        yield ListEntry(list_name, split, replace(spec, enrolment=enrolment))


def _infer_split(recipe_path: Path) -> Split:
    for word in re.findall("[a-z]+", recipe_path.stem.lower()):
        if split := extraction_lists.SPLITS_BY_DIRECTORY.get(word):
            return split
    return common.parse_split_name(recipe_path.stem) or "test"


def read_published_lists(
    directory: Path, recordings: RecordingIndex, encoding: str
) -> Iterator[ListEntry]:
    """Yield the trials of the lists under `directory`, reconstructed from their keys."""
    corpus = extraction_lists.read_extraction_lists(directory, encoding)
    if problems := corpus.diagnostics.problems:
        raise SpeechlabError(f"{problems[0].kind}: {problems[0].detail}")
    for trial in corpus.trials:
        location = f"{trial.directory}, {trial.key}"
        if not (match := _TRIAL_KEY.fullmatch(trial.key)):
            raise SpeechlabError(f"{location}: expected the key utt1_gain1_utt2_gain2_enrolment.")
        mixture = recordings.build_mixture(match.groups(), location)
        enrolment = recordings.find_utterance(match[5], location)
        enrolled_index = int(enrolment.speaker == mixture.sources[1].speaker)
        # The only source of a 1T-AT trial is the speaker who is not enrolled.
        source_index = 1 - enrolled_index if trial.condition == "1T-AT" else enrolled_index
        spec = TrialSpec(mixture, source_index, trial.condition, enrolment)
        yield ListEntry(get_list_name(trial), trial.split, spec)
