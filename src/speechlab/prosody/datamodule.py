"""The prosody DataModule: measures and splits a corpus, and derives the model's settings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt
from torch.utils.data import DataLoader

from speechlab.corpora.checks import format_problems
from speechlab.corpora.overlap import DataHashes
from speechlab.corpora.record import Corpus, Split, Utterance
from speechlab.corpora.splits import Splits, as_given, get_normalised_text, hold_out_groups
from speechlab.errors import require
from speechlab.prosody.annotation.presets import Preset, load_preset
from speechlab.prosody.annotation.record import PAUSE, Annotation
from speechlab.prosody.data.measurement import (
    UNNAMED_SPEAKER,
    Measurement,
    compute_speaker_references,
    measure_corpus,
)
from speechlab.prosody.data.pitch import PitchMethod
from speechlab.prosody.data.summary import summarise_corpus
from speechlab.prosody.data.targets import DURATION_SCALE, DurationModel
from speechlab.prosody.models.context import ContextMode, add_segmental_contours, extract_features
from speechlab.prosody.models.contour_batch import get_generator_key
from speechlab.prosody.predictor import ProsodyModel
from speechlab.training.config import UnitInterval
from speechlab.training.memoisation import memoise_to_disk
from speechlab.training.task import TaskData

_HELD_OUT_FRACTIONS: dict[Split, float] = {"test": 0.15, "val": 0.08}
_MIN_SENTENCE_COUNT = 10  # with fewer distinct sentences, single utterances are held out


class ProsodyData(TaskData):
    """Holds the measurements of each split. A batch is only the name of a split.

    The arguments after `seed` are the `data` keys. For an evaluation (`seen` is set), the
    checkpoint's preset, pitch method and pitch points replace those arguments.
    """

    def __init__(
        self,
        corpus: Corpus,
        seen: DataHashes | None,
        seed: int,
        limit: PositiveInt | None,
        sample_rate: int,
        cache_dir: Path,
        preset: Path | Preset | None,
        pitch: PitchMethod,
        pitch_points: Annotated[list[UnitInterval], Field(min_length=1)],
    ) -> None:
        super().__init__(corpus, seed)
        require(
            pitch_points == sorted(set(pitch_points)),
            f"data.pitch_points must be strictly increasing, got {pitch_points}.",
        )
        self.seen, self.limit, self.cache_dir = seen, limit, cache_dir
        self.pitch_method, self.points = pitch, pitch_points
        if not seen:
            self.preset = (
                preset if isinstance(preset, Preset) else load_preset(preset, corpus.language)
            )
            self._load_splits(self.preset)

    def _load_splits(self, preset: Preset) -> None:
        memoise = partial(memoise_to_disk, self.cache_dir)
        measurements = measure_corpus(
            self.corpus, preset, self.points, self.pitch_method, self.diagnostics, memoise
        )
        self.measurements = {_label_utterance(u, m): m for u, m in measurements.items()}
        self.assign_splits(list(self.measurements), _split_by_sentence, self.seen, self.limit)
        if self.seen:  # `select_test_split` returns copies with split="test"
            self.measurements = {replace(u, split="test"): m for u, m in self.measurements.items()}

    def get_measurements(self, split: Split) -> list[Measurement]:
        """Return the measurement of each utterance of `split`."""
        return [self.measurements[utterance] for utterance in self.splits[split]]

    @property
    def epoch_audio_s(self) -> float:
        """The total duration of the training annotations."""
        return sum(m.annotation.duration_s for m in self.get_measurements("train"))

    def model_settings(self) -> dict[str, Any]:
        """Return the arguments of `ProsodyModel` that are estimated from the training split."""
        measurements = self.get_measurements("train")
        problems = format_problems(self.diagnostics.problems, 5)
        require(measurements, f"The corpus has no usable utterance.\n{problems}")
        annotations = [measurement.annotation for measurement in measurements]
        references_hz = compute_speaker_references(measurements, self.preset, self.pitch_method)
        duration_model = DurationModel.from_annotations(
            annotations, self.preset.clock_s, as_pysfc=self.pitch_method == "pysfc"
        )
        pitch_st = np.concatenate(
            [12 * np.log2(m.f0_hz / references_hz[m.speaker]) for m in measurements]
        )
        lengthening = np.concatenate(list(map(duration_model.compute_lengthening, annotations)))
        segmental_annotations = list(map(add_segmental_contours, annotations))
        return {
            "preset": self.preset.model_dump(),
            "points": self.points,
            "pitch": self.pitch_method,
            "references_hz": references_hz,
            "phones_s": duration_model.phones_s,
            "clock_s": duration_model.clock_s,
            "means": [
                *np.nanmean(pitch_st, 0).tolist(),
                DURATION_SCALE * float(np.nanmean(lengthening)),
            ],
            "scopes": _count_scopes(annotations),
            "cues": {
                "shapes": _build_vocabulary(segmental_annotations, self.preset, "shapes"),
                "weights": _build_vocabulary(annotations, self.preset, "weights"),
            },
        }

    def prepare(self, model: ProsodyModel) -> None:
        """Exclude utterances with attitudes unknown to `model`, and set `references_hz`."""
        if self.seen:  # a test must be measured as the training data was
            self.points, self.pitch_method = model.points, model.settings["pitch"]
            self._load_splits(model.preset)
        self.splits = {
            split: self._filter_by_attitude(utterances, model.attitudes)
            for split, utterances in self.splits.items()
        }
        measurements = [
            measurement for split in self.splits for measurement in self.get_measurements(split)
        ]
        self.references_hz = model.resolve_references(measurements)
        if not measurements:  # the caller lists the problems, and rejects the empty splits
            return

        notes = summarise_corpus(measurements, self.references_hz)
        if new_speaker_count := sum(
            reference_hz != model.references_hz.get(speaker)
            for speaker, reference_hz in self.references_hz.items()
        ):
            notes.append(
                f"New speakers ({new_speaker_count}) use their own median F0 as reference."
            )
        notes += model.describe_mismatches([m.annotation for m in self.get_measurements("test")])
        self.diagnostics.notes += notes

    def _filter_by_attitude(
        self, utterances: Sequence[Utterance], attitudes: Sequence[str]
    ) -> list[Utterance]:
        usable = []
        for utterance in utterances:
            annotation = self.measurements[utterance].annotation
            if unknown := set(annotation.get_unit_attitudes()).difference(attitudes):
                self.diagnostics.add_problem(
                    "Attitude not in the training set", f"{annotation.path}: {min(unknown)}"
                )
            else:
                usable.append(utterance)
        return usable

    def train_dataloader(self) -> DataLoader[Any]:
        """Return a loader whose only batch is "train"."""
        return self.build_full_batch_loader("train")

    def val_dataloader(self) -> DataLoader[Any]:
        """Return a loader whose only batch is "val"."""
        return self.build_full_batch_loader("val")

    def test_dataloader(self) -> DataLoader[Any]:
        """Return a loader whose only batch is "test"."""
        return self.build_full_batch_loader("test")


def _label_utterance(utterance: Utterance, measurement: Measurement) -> Utterance:
    """Return `utterance` with the speaker and the text of its annotation.

    Words are preferred to phones, so that two pronunciations of a sentence are in the same split.
    """
    units = measurement.annotation.units
    words = " ".join(unit.word for unit in units if unit.is_word_initial).strip()
    phones = (phone.text for unit in units for phone in unit.phones if phone.text != PAUSE)
    speaker = None if measurement.speaker == UNNAMED_SPEAKER else measurement.speaker
    return replace(utterance, text=words or " ".join(phones), speaker=speaker)


def _split_by_sentence(utterances: Sequence[Utterance]) -> tuple[Splits, list[str]]:
    """Return the corpus's splits, with sentences held out for each empty one, and no notes."""
    splits = as_given(utterances)
    for split, fraction in _HELD_OUT_FRACTIONS.items():
        if not splits[split]:
            sentence_count = len(set(map(get_normalised_text, splits["train"])))
            key = get_normalised_text if sentence_count >= _MIN_SENTENCE_COUNT else lambda u: u.id
            splits["train"], splits[split] = hold_out_groups(splits["train"], key, fraction, split)
    return splits, []


def _count_scopes(annotations: Sequence[Annotation]) -> list[tuple[str, str, int, int, int]]:
    """Return sorted (function, attitude, left size, right size, count) tuples."""
    counts = Counter[tuple[str, str, int, int]]()
    for annotation in annotations:
        attitudes = annotation.get_unit_attitudes()
        for contour in annotation.contours:
            sizes = contour.landmark - contour.start, contour.end - contour.landmark
            counts[*get_generator_key(contour, attitudes), *sizes] += 1
    return [(*scope, count) for scope, count in sorted(counts.items())]


def _build_vocabulary(
    annotations: Sequence[Annotation], preset: Preset, mode: ContextMode
) -> list[str]:
    return sorted(set(chain.from_iterable(extract_features(annotations, preset, mode))))
