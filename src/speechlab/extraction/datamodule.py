"""The extractor's DataModule: mixtures simulated from speakers, or trials read from lists."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt
from torch.utils.data import DataLoader, Dataset

from speechlab.corpora.identity import SpanIndex
from speechlab.corpora.overlap import DataHashes, is_original_test_set, was_trained_on
from speechlab.corpora.record import SPLITS, Corpus, ListedTrial, Split, Utterance
from speechlab.corpora.splits import Splits, hash_to_fraction
from speechlab.errors import build_choice_error, require
from speechlab.extraction.data.dataset import (
    BatchShape,
    DynamicMixingDataset,
    ListedTrialDataset,
    MixingConfig,
)
from speechlab.extraction.data.mixing import UnmixedBatch, mix_batch
from speechlab.extraction.data.simulation import (
    ABSENT_FRACTIONS,
    MIN_SPEAKER_COUNT,
    Composition,
    LengthMode,
    Mixer,
    NoiseAndReverb,
    group_by_speaker,
    require_min_speakers,
    sample_trial_specs,
)
from speechlab.extraction.data.speech_index import SpeechIndex
from speechlab.extraction.data.splits import (
    segment_utterances,
    split_for_extraction,
    subsample_before_scan,
)
from speechlab.extraction.data.trial_lists import get_list_name
from speechlab.extraction.data.trials import Trial, TrialFiles, locate_trial_files
from speechlab.extraction.predictor import Extractor
from speechlab.training.cache import FeatureCache
from speechlab.training.datamodule import TRIAL_SEED
from speechlab.training.task import TaskData

_TRIALS_PER_MIXTURE = 8
_ROWS_PER_ENROLMENT = 2  # the verifier converges much sooner than the separator


class ExtractionData(TaskData):
    """Serves training batches, and validation and test trials one at a time.

    The arguments after `seed` are the keys of `data`, which conf/task/speaker_extraction.yaml
    documents.

    Attributes:
        trials: the validation and test trials, after `prepare`.
        listed_trials: the trials of each split if the corpus consists of lists, or else empty.
        speakers: the names of the training speakers, in class order.
    """

    def __init__(
        self,
        corpus: Corpus,
        seen: DataHashes | None,
        seed: int,
        limit: PositiveInt | None,
        sample_rate: Annotated[int, Field(ge=8000, le=48000)],
        cache_dir: Path,
        batch_size: PositiveInt,
        crop_s: Annotated[float, Field(ge=0.5)],
        num_workers: NonNegativeInt | None,
        composition: Composition,
        mode: LengthMode,
        val_mixtures: PositiveInt,
        test_mixtures: PositiveInt,
        noise_dir: Path | None,
        rir_dir: Path | None,
        snr_db: list[float],
        mixing: MixingConfig,
        lists: list[str] | str | None,
    ) -> None:
        super().__init__(corpus, seed)
        self.sample_rate, self.cache_dir, self.limit = sample_rate, cache_dir, limit
        self.batch_size, self.crop_s, self.num_workers = batch_size, crop_s, num_workers
        self.composition, self.mixing = composition, mixing
        self.mixture_counts: dict[Split, int] = {"val": val_mixtures, "test": test_mixtures}
        self.noise_and_reverb = NoiseAndReverb(
            sample_rate, noise_dir, rir_dir, snr_db, self.diagnostics
        )
        self.mixer = Mixer(sample_rate, mode, self.noise_and_reverb, TRIAL_SEED)
        self.trials: dict[Split, list[Trial]] = {}
        self.listed_trials: dict[Split, list[TrialFiles]] = {}
        if corpus.trials:
            require(
                seen or not (noise_dir or rir_dir),
                "data.noise_dir and data.rir_dir must be null for data=extraction_lists, "
                f"got {noise_dir} and {rir_dir}.",
            )
            # Lists fix their trials, and mixtures with a source in common would look like copies.
            self.span_index = SpanIndex(lambda _: {})
            list_names = [lists] if isinstance(lists, str) else lists or []
            self._split_listed_trials(corpus.trials, list_names, corpus.path_root, seen)
        else:
            self._split_corpus(corpus.utterances, seen)
        if limit:
            self.diagnostics.notes.append(f"data.limit={limit} limits the test trials.")
        self.speakers = list(
            group_by_speaker([u for u in self.splits.get("train", []) if u.speaker])
        )

    def _split_corpus(self, utterances: list[Utterance], seen: DataHashes | None) -> None:
        """Scan the audio and set `splits`, skipping the files that no split can use."""
        test = [u for u in utterances if u.split == "test"]
        self._uses_corpus_test_split = bool(
            seen
            and len(group_by_speaker(test)) >= MIN_SPEAKER_COUNT
            and not was_trained_on(test, seen, self.span_index)
        )
        if self._uses_corpus_test_split:
            utterances = self.subsample_split(test, self.limit)
        elif self.limit and not seen:
            utterances = subsample_before_scan(
                utterances,
                lambda _, group: self.subsample_split(group, self.limit),
                self.diagnostics,
            )
        self.speech_index = SpeechIndex(
            utterances, self.cache_dir, self.sample_rate, self.diagnostics
        )
        self.assign_splits(self.speech_index.utterances, self._split_utterances, seen, self.limit)

    def _split_utterances(self, utterances: Sequence[Utterance]) -> tuple[Splits, list[str]]:
        return split_for_extraction(utterances, self.speech_index.get_duration_s)

    def select_test_split(
        self, utterances: Sequence[Utterance], seen: DataHashes
    ) -> list[Utterance]:
        """Return the corpus's test split, or else the run's original one, or else all unseen data.

        The original test split may consist of segments, so it is reproduced by splitting again.
        """
        if self._uses_corpus_test_split:
            return list(utterances)
        splits, _ = self._split_utterances(utterances)
        if is_original_test_set(
            self.subsample_split(splits["test"], self.limit), seen, self.span_index
        ):
            return splits["test"]
        return super().select_test_split([replace(u, split=None) for u in utterances], seen)

    def _split_listed_trials(
        self,
        trials: list[ListedTrial],
        list_names: list[str],
        path_root: Path | None,
        seen: DataHashes | None,
    ) -> None:
        """Set `listed_trials` and `splits`. `list_names` restricts training and validation."""
        representatives = {trial.directory: trial for trial in trials}
        names = {directory: get_list_name(trial) for directory, trial in representatives.items()}
        for name in list_names:
            if not seen and name not in names.values():
                raise build_choice_error("data.lists entry", name, set(names.values()))
        for split in SPLITS[-1:] if seen else SPLITS:
            candidates = [trial for trial in trials if trial.split == split]
            if list_names and split != "test":
                candidates = [t for t in candidates if names[t.directory] in list_names]
            selected = self._subsample_listed_trials(candidates, split)
            self._set_listed_split(split, locate_trial_files(selected, path_root, self.diagnostics))

    def _subsample_listed_trials(
        self, trials: list[ListedTrial], split: Split
    ) -> list[ListedTrial]:
        """Return the distinct `trials` in order, within `limit` and `val_mixtures`."""
        # Compositions overlap, and test keys repeat across conditions.
        distinct = {(trial.condition, trial.key, trial.mixture): trial for trial in trials}
        max_count = self.limit or len(distinct)
        if split == "val":
            max_count = min(max_count, _TRIALS_PER_MIXTURE * self.mixture_counts["val"])
        kept = set(sorted(distinct, key=lambda key: hash_to_fraction(str(key[:2])))[:max_count])
        return [trial for key, trial in distinct.items() if key in kept]

    def _set_listed_split(self, split: Split, trials: list[TrialFiles]) -> None:
        self.listed_trials[split] = trials
        inputs = (u for trial in trials for u in (trial.mixture, trial.enrolment))
        self.splits[split] = list(dict.fromkeys(inputs))

    @property
    def epoch_audio_s(self) -> float:
        """The total duration of an epoch's mixtures."""
        return self._epoch_row_count * self.crop_s

    def model_settings(self) -> dict[str, Any]:
        """Return the sample rate, the speaker class count, and whether training adds noise."""
        speed_count = 1 if self.listed_trials else self.mixing.speeds
        return {
            "sample_rate": self.sample_rate,
            "voices": max(len(self.speakers), 1) * speed_count,
            "denoises": self.noise_and_reverb.noises is not None,
        }

    def prepare(self, predictor: Extractor) -> None:
        """Build the validation and test trials, and the training dataset."""
        enrolment_count = self.batch_size
        if not predictor.is_speaker_conditioned:
            enrolment_count = math.ceil(self.batch_size / _ROWS_PER_ENROLMENT)
        # The FFT is fastest for a length with small prime factors.
        sample_count = 256 * round(self.crop_s * self.sample_rate / 256)
        shape = BatchShape(self.batch_size, sample_count, enrolment_count)
        if self.listed_trials:
            self._prepare_listed_trials(shape)
        elif all(self.splits.values()):
            self._prepare_simulated_trials(shape)
        if conditions := {trial.condition for trial in self.trials.get("val", [])}:
            require(
                "2T-PT" in conditions,
                f"Validation needs 2T-PT trials for val/si_sdri, got only {sorted(conditions)}.",
            )

    def _prepare_simulated_trials(self, shape: BatchShape) -> None:
        index = self.speech_index
        segments = {
            split: segment_utterances(utterances, index.get_duration_s)
            for split, utterances in self.splits.items()
        }
        for split, mixture_count in self.mixture_counts.items():
            if split in segments:
                count = min(mixture_count, self.limit or mixture_count)
                specs = sample_trial_specs(segments[split], count, "full", TRIAL_SEED, split)
                self.mixer.cached_segments |= index.cache_long_recordings(specs)
                self.trials[split] = [Trial.from_spec(spec, self.mixer) for spec in specs]
        if "train" not in segments:
            return
        speakers = group_by_speaker(segments["train"])
        require_min_speakers(list(speakers), "The train split")
        duration_s = sum(map(index.get_duration_s, segments["train"]))
        self._epoch_row_count = round(duration_s / self.crop_s) + 1
        self.train_dataset: Dataset[Any] = DynamicMixingDataset(
            [list(map(index.locate_segment, group)) for group in speakers.values()],
            self.sample_rate,
            shape,
            self.mixing,
            ABSENT_FRACTIONS[self.composition],
            self.noise_and_reverb,
        )

    def _prepare_listed_trials(self, shape: BatchShape) -> None:
        # Validation and test decode their files as inference does, and report errors then.
        for split in self.listed_trials.keys() & self.mixture_counts.keys():
            self.trials[split] = [t.to_trial(self.sample_rate) for t in self.listed_trials[split]]
        if not (trials := self.listed_trials.get("train")):
            return
        cache = FeatureCache.for_waveforms(self.cache_dir, self.sample_rate)
        utterances = list(dict.fromkeys(u for trial in trials for u in trial.utterances))
        entries = cache.fill_usable(utterances, self.diagnostics)
        usable = [trial for trial in trials if all(u in entries for u in trial.utterances)]
        self._set_listed_split("train", usable)
        require(
            len(self.speakers) >= MIN_SPEAKER_COUNT or not usable,
            f"The lists' enrolments need at least {MIN_SPEAKER_COUNT} speakers, got "
            f"{self.speakers}. Use one directory for each speaker, or WSJ0 or LibriSpeech "
            "file names.",
        )
        speaker_classes = {name: index for index, name in enumerate(self.speakers)}
        self.train_dataset = ListedTrialDataset(usable, entries, speaker_classes, shape)
        self._epoch_row_count = len(usable)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int = 0) -> Any:
        return mix_batch(batch) if isinstance(batch, UnmixedBatch) else batch

    def train_dataloader(self) -> DataLoader[Any]:
        lengths = [1] * self._epoch_row_count  # so that the batch length is a row count
        return self.training_loader(self.train_dataset, lengths, self.batch_size, self.num_workers)

    def val_dataloader(self) -> DataLoader[Trial]:
        return self._build_trial_loader(self.trials["val"])

    def test_dataloader(self) -> DataLoader[Trial]:
        return self._build_trial_loader(self.trials["test"])

    def _build_trial_loader(self, trials: Sequence[Trial]) -> DataLoader[Trial]:
        dataset: Any = trials
        return self.loader(dataset, range(len(trials)), workers=0)
