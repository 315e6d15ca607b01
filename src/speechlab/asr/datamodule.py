"""The recogniser's data: tokens, splits, cached features and loaders."""

import math
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch.utils.data import DataLoader

from speechlab.asr.data.augmentation import AugmentationSettings, Augmenter
from speechlab.asr.data.dataset import Batch, BatchDataset, Example, count_min_ctc_frames
from speechlab.asr.data.feature_cache import (
    build_feature_cache,
    cache_nonspeech_clips,
    cache_perturbed_copies,
)
from speechlab.asr.data.language_model import LanguageModelSource, read_language_model_source
from speechlab.asr.models.features import TAIL_FRAMES
from speechlab.asr.models.vocabulary import Units, tokenise_utterance
from speechlab.asr.predictor import Recogniser
from speechlab.audio.augmentation.waveform import load_audio_bank
from speechlab.corpora.overlap import DataHashes
from speechlab.corpora.record import Corpus, Split, Utterance
from speechlab.corpora.splits import Splits, split_for_recognition
from speechlab.diagnostics import Problem
from speechlab.errors import SpeechlabError, require
from speechlab.files import require_existing_path
from speechlab.text.asr_normaliser import describe_normalisation, normalise_transcript
from speechlab.text.languages import is_mandarin
from speechlab.text.orthography import Orthography
from speechlab.text.scripts import is_mostly_han_or_kana
from speechlab.training.batching import sorted_batches
from speechlab.training.cache import CacheEntry, FeatureCache
from speechlab.training.task import TaskData

_SCORING_BATCH_S = 120


class RecognitionData(TaskData):
    """Tokenises and splits a corpus, and serves packed batches of features.

    The arguments after `seed` are the `data` keys that conf/task/asr_wavenet.yaml describes.

    Attributes:
        orthography: the spelling rules. Evaluation and resuming keep those of the checkpoint.
        examples: the usable utterances of each split, after `prepare`.
        language_model_source: the input of language model training, after `prepare`; None for
            evaluation and for a model without one.
    """

    def __init__(
        self,
        corpus: Corpus,
        seen: DataHashes | None,
        seed: int,
        units: Units | None,
        limit: PositiveInt | None,
        sample_rate: Annotated[int, Field(ge=4000, le=96000)],
        cache_dir: Path,
        batch_s: PositiveFloat,
        max_duration_s: PositiveFloat,
        num_workers: NonNegativeInt | None,
        augment: AugmentationSettings,
        writes: Literal["chars", "units"] | None,
        lm_text: Path | None,
        lm_order: Annotated[int, Field(ge=0, le=6)],
        extra_letters: str | None = None,
        case_sensitive: bool = False,
        orthography: Orthography | None = None,
    ) -> None:
        super().__init__(corpus, seed)
        texts = [utterance.text for utterance in corpus.utterances if utterance.text]
        self.orthography = orthography or Orthography.from_texts(
            texts, corpus.language, extra_letters, case_sensitive
        )
        require(
            case_sensitive == self.orthography.case_sensitive
            and set(self.orthography.extra_letters).issuperset(
                "".join((extra_letters or "").split())
            ),
            f"data.extra_letters={extra_letters} and data.case_sensitive={case_sensitive} differ "
            "from the values with which this run began. Start a new run with init_from=.",
        )
        if units is None:
            units = "phones" if is_mandarin(corpus.language) else "chars"
            writes = writes or "chars"
        if writes == "chars" and not (seen or any(map(is_mostly_han_or_kana, texts))):
            units = "chars"  # for example, when fine-tuning a Mandarin model on another language
        if units == "chars":
            writes = "chars"
        self.units, self.writes = units, writes or ("chars" if lm_text else "units")
        self.resolved_config = {
            "units": units,
            "writes": self.writes,
            "orthography": self.orthography.to_dict(),
        }
        self.lm_text, self.lm_order = lm_text, lm_order
        if lm_text and not seen:
            require(
                lm_order and self.writes == "chars",
                "data.lm_text requires data.lm_order above 0 and data.writes=chars, "
                f"got {lm_order} and {self.writes}.",
            )
            self.lm_text = require_existing_path(lm_text, "data.lm_text")
        self.sample_rate, self.cache_dir = sample_rate, cache_dir
        self.batch_s, self.max_duration_s = batch_s, max_duration_s
        self.num_workers, self.augment = num_workers, augment
        self.tokens: dict[Utterance, list[str]] = {}
        self.examples: dict[Split, list[Example]] = {}
        self.nonspeech: list[CacheEntry] = []
        self.language_model_source: LanguageModelSource | None = None
        self.assign_splits(corpus.utterances, self._split_transcribed_utterances, seen, limit)

    @property
    def epoch_audio_s(self) -> float:
        """The duration of the training split."""
        return sum(self._compute_duration_s(example.features) for example in self.examples["train"])

    def select_test_split(
        self, utterances: Sequence[Utterance], seen: DataHashes
    ) -> list[Utterance]:
        """Return the test utterances that have tokens.

        If the corpus defines a test split, transcript problems are reported for all its splits.
        """
        if not any(utterance.split == "test" for utterance in utterances):
            utterances = super().select_test_split(utterances, seen)
        transcribed = self._tokenise_utterances(utterances)
        return [utterance for utterance in transcribed if utterance.split == "test"]

    def model_settings(self) -> dict[str, Any]:
        """Return the vocabulary of the training split, the orthography and the sample rate."""
        train = self.splits["train"]
        text = "".join(utterance.text or "" for utterance in train)
        is_upper_case = text.isupper() and not self.orthography.case_sensitive
        return {
            "symbols": sorted({token for utterance in train for token in self.tokens[utterance]}),
            "units": self.units,
            # Text is modelled in lower case, and converted back for an upper-case corpus.
            "upper_case": self.units == "chars" and is_upper_case,
            "orthography": self.orthography.to_dict(),
            "sample_rate": self.sample_rate,
        }

    def prepare(self, predictor: Recogniser) -> None:
        """Cache the features, exclude unusable utterances, and read the other training inputs."""
        self.frames_per_s, frontend = predictor.frames_per_s, predictor.frontend
        if frontend:
            self.augment.reject_log_mel_keys()
        self._tail_s = frontend.tail_s if frontend else (TAIL_FRAMES + 1) / self.frames_per_s
        cache = build_feature_cache(predictor, self.cache_dir, self.device, self.span_index)
        entries = cache.fill_usable([*chain(*self.splits.values())], self.diagnostics)
        for split, utterances in self.splits.items():
            examples = []
            for utterance in filter(entries.__contains__, utterances):
                tokens = self.tokens[utterance]
                target = predictor.vocabulary.encode_tokens(tokens)
                example = Example(utterance, tokens, target, entries[utterance])
                # Held-out utterances are scored however difficult they are.
                if split == "train" and (problem := self._find_problem(example, predictor)):
                    self.diagnostics.problems.append(problem)
                else:
                    examples.append(example)
            self.examples[split] = examples
            self.splits[split] = [example.utterance for example in examples]
        self._report_normalisation()
        self._report_unknown_tokens()
        if "train" not in self.splits:
            return
        self.augmenter = self._create_augmenter(predictor, cache)
        if self.augment.nonspeech_share:
            self.nonspeech = cache_nonspeech_clips(cache, len(self.splits["train"]))
        # Pinyin and phones need a lexicon to output characters, even with lm_order=0.
        needs_decoder = self.writes == "chars" and (self.lm_order or self.units != "chars")
        if needs_decoder and self.splits["train"]:
            self.language_model_source = read_language_model_source(
                self.splits,
                self.lm_text,
                self.lm_order,
                self.corpus.encoding,
                self.orthography,
                self.diagnostics,
            )

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int = 0) -> Batch:
        """Return `batch` with float32 features, augmented if it has a plan."""
        features = batch.features.float()
        if batch.augmentation:
            features = self.augmenter.apply_plan(features, batch.lengths, batch.augmentation)
        return batch._replace(features=features)

    def train_dataloader(self) -> DataLoader[Batch]:
        examples = self.examples["train"]
        return self.training_loader(
            BatchDataset(examples, self.augmenter, self.nonspeech),
            [example.features.length for example in examples],
            self.batch_s * self.frames_per_s,
            self.num_workers,
        )

    def val_dataloader(self) -> DataLoader[Batch]:
        return self.create_scoring_loader(self.examples["val"])

    def test_dataloader(self) -> DataLoader[Batch]:
        return self.create_scoring_loader(self.examples["test"])

    def create_scoring_loader(self, examples: list[Example]) -> DataLoader[Batch]:
        """Return a loader of `examples`, sorted by length and not augmented."""
        lengths = [example.features.length for example in examples]
        plans = sorted_batches(lengths, _SCORING_BATCH_S * self.frames_per_s)
        return self.loader(BatchDataset(examples), plans, workers=0)

    def _split_transcribed_utterances(
        self, utterances: Sequence[Utterance]
    ) -> tuple[Splits, list[str]]:
        return split_for_recognition(self._tokenise_utterances(utterances))

    def _tokenise_utterances(self, utterances: Sequence[Utterance]) -> list[Utterance]:
        """Fill `tokens`, and return the utterances that have any."""
        for utterance in utterances:
            try:
                tokens = tokenise_utterance(
                    utterance, self.units, self.orthography, self.writes == "units"
                )
            except SpeechlabError as error:
                kind = f"No {self.units} for the text"
                self.diagnostics.add_problem(kind, f"{utterance.audio}: {error}")
                continue
            text = normalise_transcript(utterance.text or "", self.orthography)
            if tokens and (self.writes == "units" or text):
                self.tokens[utterance] = tokens
            else:
                self.diagnostics.add_problem("No transcript", utterance.audio_location)
        return list(self.tokens)

    def _compute_duration_s(self, features: CacheEntry) -> float:
        return features.length / self.frames_per_s - self._tail_s

    def _find_problem(self, example: Example, predictor: Recogniser) -> Problem | None:
        """Return the reason to exclude `example` from training, if there is one."""
        location = example.utterance.audio_location
        frame_count = math.ceil(example.features.length / predictor.subsampling)
        min_frame_count = count_min_ctc_frames(example.tokens)
        if frame_count < max(min_frame_count, 2):
            return Problem(
                "Too short for its text (if many are, lower model.subsampling)",
                f"{location}: {frame_count} frames, but the text needs {min_frame_count}",
            )
        if self._compute_duration_s(example.features) > self.max_duration_s:
            return Problem(f"Longer than data.max_duration_s={self.max_duration_s:g}", location)
        if example.features.is_all_zeros:
            return Problem("Silent audio", location)
        return None

    def _report_normalisation(self) -> None:
        if self.writes != "chars":
            return
        if letters := self.orthography.extra_letters + self.orthography.non_final_letters:
            self.diagnostics.notes.append(f"These characters are read as letters: {letters}")
        texts = [utterance.text or "" for split in self.splits.values() for utterance in split]
        self.diagnostics.notes += describe_normalisation(texts, self.orthography)

    def _report_unknown_tokens(self) -> None:
        if self.units != "chars" and self.writes == "chars":
            return
        token_count = sum(len(example.tokens) for example in self.examples["test"])
        unknown_count = token_count - sum(len(example.target) for example in self.examples["test"])
        if unknown_count:
            self.diagnostics.notes.append(
                f"{unknown_count:,} of {token_count:,} test tokens never occur in training; "
                "each is an error."
            )

    def _create_augmenter(self, predictor: Recogniser, cache: FeatureCache) -> Augmenter:
        noises = load_audio_bank(self.augment.noise_dir, self.sample_rate, self.diagnostics)
        responses = load_audio_bank(self.augment.rir_dir, self.sample_rate, self.diagnostics)
        waveforms = {}
        if noises or responses:
            waveform_cache = FeatureCache.for_waveforms(self.cache_dir, self.sample_rate)
            waveforms = waveform_cache.fill_usable(self.splits["train"], self.diagnostics)
        durations_s = {
            example.utterance: self._compute_duration_s(example.features)
            for example in self.examples["train"]
        }
        copies = cache_perturbed_copies(cache, durations_s, self.augment.copies_s)
        return Augmenter(self.augment, predictor, noises, responses, waveforms, copies)
