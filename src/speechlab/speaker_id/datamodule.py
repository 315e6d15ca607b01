"""The identifier's data: splits, the training frames of each GMM, and the scored trials."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, FiniteFloat, PositiveInt
from torch.utils.data import DataLoader

from speechlab.audio.augmentation.waveform import load_audio_bank
from speechlab.audio.io import Samples, read_audio
from speechlab.corpora.overlap import DataHashes, is_original_test_set, select_test_utterances
from speechlab.corpora.record import Corpus, Split, Utterance
from speechlab.corpora.speaker_scan import scan_speaker_audio
from speechlab.corpora.splits import Splits, spread_over_speakers
from speechlab.errors import SpeechlabError, require
from speechlab.parallel import map_in_threads
from speechlab.speaker_id.data.augmentation import Augmenter
from speechlab.speaker_id.data.conditions import (
    UNMODIFIED,
    Condition,
    build_test_conditions,
    build_validation_conditions,
)
from speechlab.speaker_id.data.splits import split_for_identification
from speechlab.speaker_id.data.trial_cache import build_trials
from speechlab.speaker_id.data.trials import Trial
from speechlab.speaker_id.models.em import FrameSource
from speechlab.speaker_id.models.gmm_ubm import NOISE_ROW, UBM_ROW
from speechlab.speaker_id.predictor import Identifier
from speechlab.training.cache import CacheEntry, FeatureCache
from speechlab.training.task import TaskData

_SCAN_HOP_S = 0.01
_MAX_BACKGROUND_FRAMES = 16000  # for the UBM, and for the noise model
_MAX_VALIDATION_UTTERANCES = 200  # the cost of scoring is speakers times utterances
_MAX_LISTED_LABELS = 8
_RECORDED_NOISE_SNRS_DB = [20.0, 10.0, 5.0, 0.0]
_SYNTHETIC_NOISE_SNRS_DB = [5.0]


class IdentificationData(TaskData):
    """Splits a corpus within each speaker, and caches its features.

    Attributes:
        trials: the validation and test trials, set by `prepare`.
        sources: the training frames, by row of the predictor's mixtures.
        validation_frames: by speaker index, the validation frames of each of the speaker's rows,
            which are added to the saved model.
        embeddings: for `train` and `val`, each speaker's embeddings by index, if the model has any.
    """

    def __init__(
        self,
        corpus: Corpus,
        seen: DataHashes | None,
        seed: int,
        limit: PositiveInt | None,
        sample_rate: Annotated[int, Field(ge=4000, le=96000)],
        cache_dir: Path,
        noise_dir: Path | None,
        snrs_db: list[FiniteFloat] | FiniteFloat | None,
    ) -> None:
        super().__init__(corpus, seed)
        self.limit, self.sample_rate, self.cache_directory = limit, sample_rate, cache_dir
        self.noise_bank = load_audio_bank(noise_dir, sample_rate, self.diagnostics)
        self.snrs_db = [snrs_db] if isinstance(snrs_db, float) else snrs_db
        self.trials: dict[Split, list[Trial]] = {}
        self.sources: dict[int, FrameSource] = {}
        self.validation_frames: dict[int, list[CacheEntry]] = {}
        self.embeddings: dict[Split, dict[int, CacheEntry]] = {}

        entries = self._scan_audio(corpus.utterances)
        usable = [u for u in corpus.utterances if u in entries]
        self._scan_entries = {(u.audio, u.start_s): entry for u, entry in entries.items()}
        listed_speakers = _get_training_speakers(corpus.utterances)
        self._unusable_speakers = sorted(listed_speakers - _get_training_speakers(usable))
        self.assign_splits(usable, self._split_utterances, seen, limit)
        self.speakers = list(dict.fromkeys(str(u.speaker) for u in self.splits.get("train", [])))

    def _scan_audio(self, utterances: Sequence[Utterance]) -> dict[Utterance, CacheEntry]:
        """Return an entry for each usable utterance, with one value per `_SCAN_HOP_S`."""
        hop_length = round(_SCAN_HOP_S * self.sample_rate)

        def detect_non_constant_frames(samples: Samples) -> np.ndarray:
            starts = np.arange(0, len(samples), hop_length)
            return np.maximum.reduceat(samples, starts) > np.minimum.reduceat(samples, starts)

        cache = FeatureCache(
            self.cache_directory,
            self.sample_rate,
            detect_non_constant_frames,
            {"features": "swings"},
        )
        return scan_speaker_audio(
            utterances, cache.fill_usable, self.diagnostics, keep_silent_test=True
        )

    def _get_duration_s(self, utterance: Utterance) -> float:
        if utterance.end_s is not None:
            return utterance.end_s - utterance.start_s
        return self._scan_entries[utterance.audio, utterance.start_s].length * _SCAN_HOP_S

    def _split_utterances(self, utterances: Sequence[Utterance]) -> tuple[Splits, list[str]]:
        splits, notes = split_for_identification(utterances, self._get_duration_s)
        return splits, [*notes, "Validation uses short, mostly noisy clips, so it scores lower."]

    def select_test_split(
        self, utterances: Sequence[Utterance], seen: DataHashes
    ) -> list[Utterance]:
        """Return the run's test split if splitting reproduces it, else every unseen utterance."""
        test = self._split_utterances(utterances)[0]["test"]
        if is_original_test_set(self.subsample_split(test, self.limit), seen, self.span_index):
            return test
        return select_test_utterances(
            utterances, seen, self.span_index, self.diagnostics, all_new=True
        )

    def subsample_split(
        self, utterances: Sequence[Utterance], limit: int | None
    ) -> list[Utterance]:
        """Return at most `limit` utterances of each test list, in their original order."""
        by_list = defaultdict(list)
        for utterance in utterances:
            by_list[utterance.test_list].append(utterance)
        selected = {u for group in by_list.values() for u in spread_over_speakers(group, limit)}
        return [u for u in utterances if u in selected]

    @property
    def epoch_audio_s(self) -> float:
        """The duration of the training split, before augmentation."""
        return sum(map(self._get_duration_s, self.splits["train"]))

    def model_settings(self) -> dict[str, Any]:
        """Return the training speakers and the sample rate."""
        return {"speakers": self.speakers, "sample_rate": self.sample_rate}

    def prepare(self, predictor: Identifier) -> None:
        """Validate the speaker labels, and fill the cache with training frames and trials."""
        if not all(self.splits.values()):
            return  # the training loop reports an empty split, after the corpus problems
        self._validate_test_labels(predictor.speakers)
        if "train" in self.splits:
            self._validate_training_speakers(predictor.speakers)
            self._prepare_training_frames(predictor)
            self.embeddings["train"] = self._compute_embeddings("train", predictor)
            self.embeddings["val"] = self._compute_embeddings("val", predictor)
            utterances = spread_over_speakers(self.splits["val"], _MAX_VALIDATION_UTTERANCES)
            self.trials["val"] = [
                trial
                for condition in build_validation_conditions(self.sample_rate)
                for trial in self._build_trials(
                    utterances, condition, predictor, is_validation=True
                )
            ]
        self.trials["test"] = self._build_test_trials(predictor)

    def _validate_test_labels(self, speakers: list[str]) -> None:
        """Reject a test label that is a formatting variant of a speaker, and note the impostors."""
        by_canonical_label = {_canonicalise_label(speaker): speaker for speaker in speakers}
        impostors = sorted({str(u.speaker) for u in self.splits["test"]}.difference(speakers))
        for label in impostors:
            if speaker := by_canonical_label.get(_canonicalise_label(label)):
                raise SpeechlabError(
                    f"The test label '{label}' differs from the speaker '{speaker}' only in case "
                    "or number format. Use one label for one speaker, and distinct labels for two."
                )
        if impostors:
            ellipsis = ", ..." if len(impostors) > _MAX_LISTED_LABELS else ""
            labels = ", ".join(impostors[:_MAX_LISTED_LABELS]) + ellipsis
            self.diagnostics.notes.append(f"Unenrolled test labels, scored as impostors: {labels}.")

    def _validate_training_speakers(self, speakers: list[str]) -> None:
        unusable = "', '".join(self._unusable_speakers)
        require(
            not unusable,
            f"No training recording of speaker '{unusable}' is usable. Replace or remove them.",
        )
        require(len(speakers) > 1, f"Training requires at least two speakers, got {speakers}.")
        require(
            any(u.speaker in speakers for u in self.splits["test"]),
            f"No test label occurs in training, which has '{speakers[0]}' where test has "
            f"'{self.splits['test'][0].speaker}'. Use the same labels in both.",
        )

    def _prepare_training_frames(self, predictor: Identifier) -> None:
        training_frames = self._compute_augmented_frames("train", predictor)
        self.validation_frames = {
            speaker_index: entries[:-1]
            for speaker_index, entries in self._compute_augmented_frames("val", predictor).items()
        }
        self.sources[UBM_ROW] = _pool_frames([entries[0] for entries in training_frames.values()])
        if predictor.augment.adds_noise:
            noise_entries = [entries[-1] for entries in training_frames.values()]
            self.sources[NOISE_ROW] = _pool_frames(noise_entries)
        for speaker_index, (*entries, _) in training_frames.items():
            frame_counts = [entry.length for entry in entries]
            predictor.require_enough_frames(self.speakers[speaker_index], frame_counts)
            for row, entry in zip(predictor.voices.get_rows(speaker_index), entries, strict=True):
                self.sources[row] = entry.load_memmap
        require(
            not predictor.augment.adds_noise or len(self.sources[NOISE_ROW]()),
            f"model.augment.snr_db={predictor.augment.snr_db} gives no noise-dominated frames. "
            "Lower it.",
        )

    def _compute_augmented_frames(
        self, split: Split, predictor: Identifier
    ) -> dict[int, list[CacheEntry]]:
        """Return the cached outputs of `Augmenter`, by index of the enrolled speaker."""
        augmenter = Augmenter(predictor.extractor, predictor.augment, self.seed)
        output_count = predictor.voices.rows_per_speaker + 1  # the last is noise
        return self._cache_by_speaker(split, predictor, "frames", output_count, augmenter)

    def _compute_embeddings(self, split: Split, predictor: Identifier) -> dict[int, CacheEntry]:
        """Return the cached embeddings of augmented speech, by index of the enrolled speaker."""
        if not predictor.embedding:
            return {}
        augmenter = Augmenter(predictor.extractor, predictor.augment, self.seed)

        def embed_speaker(recordings: Iterable[Samples], total_s: float) -> list[np.ndarray]:
            waveforms = augmenter.augment_waveforms(recordings, total_s)
            return [predictor.embed_waveforms(waveforms).cpu().numpy()]

        name = predictor.embedding.sha256
        entries = self._cache_by_speaker(split, predictor, name, 1, embed_speaker)
        return {speaker_index: entry for speaker_index, (entry,) in entries.items()}

    def _cache_by_speaker(
        self,
        split: Split,
        predictor: Identifier,
        name: str,
        output_count: int,
        compute: Callable[[Iterable[Samples], float], list[np.ndarray]],
    ) -> dict[int, list[CacheEntry]]:
        """Return the entries of `compute` of each enrolled speaker's waveforms and duration."""
        settings = [name, self.seed, *(predictor.settings[key] for key in ("features", "augment"))]
        cache = FeatureCache(
            self.cache_directory, self.sample_rate, np.asarray, {"voice": settings}
        )
        file_keys = {
            audio: Path(entry.path).name for (audio, _), entry in self._scan_entries.items()
        }
        speaker_indices = {speaker: index for index, speaker in enumerate(self.speakers)}
        by_speaker = defaultdict(list)
        for utterance in sorted(self.splits[split], key=lambda u: (u.audio, u.start_s)):
            if utterance.speaker in speaker_indices:
                by_speaker[speaker_indices[utterance.speaker]].append(utterance)

        def cache_speaker(utterances: list[Utterance]) -> list[CacheEntry]:
            key = [(file_keys[u.audio], u.start_s, u.end_s) for u in utterances]
            total_s = sum(map(self._get_duration_s, utterances))
            return cache.derive_entries(
                key, output_count, lambda: compute(self._read_waveforms(utterances), total_s)
            )

        entries = map_in_threads(cache_speaker, [*by_speaker.values()], "Extracting features")
        return dict(zip(by_speaker, entries, strict=True))

    def _read_waveforms(self, utterances: list[Utterance]) -> Iterator[Samples]:
        read_cached = lru_cache(maxsize=1)(read_audio)  # segments of one recording are adjacent
        return (
            u.slice_recording(read_cached(u.audio, self.sample_rate), self.sample_rate)
            for u in utterances
        )

    def _build_test_trials(self, predictor: Identifier) -> list[Trial]:
        """Return the trials of every test list, then those of the first list in added noise."""
        trials = self._build_trials(self.splits["test"], UNMODIFIED, predictor)
        list_names = list(dict.fromkeys(trial.test_list for trial in trials))
        first_list = [trial.utterance for trial in trials if trial.test_list == list_names[0]]
        if self.snrs_db is not None:
            snrs_db = list(dict.fromkeys(self.snrs_db))
        elif self.noise_bank:
            snrs_db = _RECORDED_NOISE_SNRS_DB
        else:
            snrs_db = _SYNTHETIC_NOISE_SNRS_DB if len(list_names) == 1 else []
        for condition in build_test_conditions(self.sample_rate, snrs_db, self.noise_bank):
            trials += self._build_trials(first_list, condition, predictor)
        if snrs_db and not self.noise_bank:
            self.diagnostics.notes.append(
                f"generated_noise is {list_names[0]} with synthetic noise, of the types that "
                "default training adds. For recorded noise, set data.noise_dir."
            )
        return trials

    def _build_trials(
        self,
        utterances: Sequence[Utterance],
        condition: Condition,
        predictor: Identifier,
        is_validation: bool = False,
    ) -> list[Trial]:
        return build_trials(
            utterances, condition, predictor, self.cache_directory, self.diagnostics, is_validation
        )

    def train_dataloader(self) -> list[int]:
        """Return one placeholder batch: each step reads its frames from `sources`."""
        return [0]

    def val_dataloader(self) -> DataLoader[Trial]:
        """Return a loader of single validation trials."""
        return self._build_trial_loader("val")

    def test_dataloader(self) -> DataLoader[Trial]:
        """Return a loader of single test trials."""
        return self._build_trial_loader("test")

    def _build_trial_loader(self, split: Split) -> DataLoader[Trial]:
        # Impostors come last, so that a limited number of batches still gives an accuracy.
        enrolled = set(self.predictor.speakers)
        trials: Any = self.trials[split]
        if split == "val":
            trials = sorted(trials, key=lambda trial: trial.utterance.speaker not in enrolled)
        return self.loader(trials, range(len(trials)), workers=0)


def _get_training_speakers(utterances: Sequence[Utterance]) -> set[str]:
    return {u.speaker for u in utterances if u.speaker and u.split in (None, "train")}


def _canonicalise_label(label: str) -> str:
    return label.casefold().removesuffix(".0").lstrip("0")


def _pool_frames(entries: list[CacheEntry]) -> FrameSource:
    """Return a strided sample of about `_MAX_BACKGROUND_FRAMES` frames at most, in memory."""
    stride = sum(entry.length for entry in entries) // _MAX_BACKGROUND_FRAMES + 1
    return np.concatenate([entry.load_memmap()[::stride].copy() for entry in entries]).view
