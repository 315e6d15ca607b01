"""The base class of every task's DataModule."""

import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from speechlab.console import console
from speechlab.corpora.checks import format_problems
from speechlab.corpora.duplicates import exclude_duplicates, separate_splits
from speechlab.corpora.overlap import DataHashes, record_data_hashes, select_test_utterances
from speechlab.corpora.record import Corpus, Utterance
from speechlab.corpora.splits import Splits, spread_over_speakers
from speechlab.errors import require
from speechlab.files import write_text
from speechlab.training.batching import BucketSampler
from speechlab.training.span_cache import build_span_index

# Seeds simulated validation and test trials, so that runs of any seed are scored on the same ones.
TRIAL_SEED = 1

SplitFunction = Callable[[Sequence[Utterance]], tuple[Splits, list[str]]]

_START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_MAX_DEFAULT_WORKERS = 8
_MAX_PRINTED_PROBLEMS = 10


class TaskData(LightningDataModule):
    """Splits a corpus and serves batches.

    A subclass's constructor receives the corpus, `seen`, `seed`, and the `data.*` keys that the
    corpus reader does not take. `seen` is None for training. For evaluation it holds the
    checkpoint's data hashes, and only the test split is required.

    Attributes:
        diagnostics: the excluded items and the notes of this run.
        span_index: identifies recordings by their content.
        splits: the utterances of `train`, `val` and `test`.
        resolved_config: the `data.*` values that depend on the corpus, for the saved configuration.
        predictor: the model for which `prepare` is called.
        problems_path: the file in which to list the excluded items, if any.
    """

    def __init__(self, corpus: Corpus, seed: int) -> None:
        super().__init__()
        self.corpus = corpus
        self.diagnostics = corpus.diagnostics
        self.span_index = build_span_index(corpus.cache_directory)
        self.seed = seed
        self.splits: Splits = {}
        self.resolved_config: dict[str, Any] = {}
        self.predictor: Any = None
        self.problems_path: Path | None = None
        self._is_prepared = False

    @property
    def device(self) -> torch.device:
        """The Trainer's device, which `prepare` may also use."""
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    @property
    def epoch_audio_s(self) -> float:
        """The duration of the training split in seconds, or 0 if the task does not report it."""
        return 0

    def assign_splits(
        self,
        utterances: Sequence[Utterance],
        split: SplitFunction,
        seen: DataHashes | None,
        limit: int | None,
    ) -> None:
        """Set `splits`: all three for training, or only the test split for evaluation.

        No audio is in two splits, or twice in one.

        Args:
            utterances: the usable utterances of the corpus.
            split: the task's function from utterances to splits and notes on how they were made.
            seen: the data hashes of the evaluated checkpoint, or None for training.
            limit: the maximum number of utterances in a split.
        """
        # This decodes every recording, so it is skipped where most of them will not be used.
        if limit is None and not (seen and any(u.split == "test" for u in utterances)):
            utterances = exclude_duplicates(utterances, self.span_index, self.diagnostics)
        splits: Splits
        if seen:
            splits = {"test": self.select_test_split(utterances, seen)}
        else:
            splits, notes = split(utterances)
            self.diagnostics.notes += notes
        self.splits = {name: self.subsample_split(part, limit) for name, part in splits.items()}
        kept_count, total_count = len(self.splits["test"]), len(splits["test"])
        if kept_count < total_count:
            self.diagnostics.notes.append(
                f"data.limit keeps {kept_count:,} of {total_count:,} test utterances."
            )
        self.exclude_shared_audio()

    def exclude_shared_audio(self) -> None:
        """Remove from `splits` the duplicates, and the audio that a later split also contains."""
        self.splits = separate_splits(self.splits, self.span_index, self.diagnostics)

    def select_test_split(
        self, utterances: Sequence[Utterance], seen: DataHashes
    ) -> list[Utterance]:
        """Return the utterances on which to evaluate a checkpoint with the data hashes `seen`."""
        return select_test_utterances(utterances, seen, self.span_index, self.diagnostics)

    def subsample_split(
        self, utterances: Sequence[Utterance], limit: int | None
    ) -> list[Utterance]:
        """Return at most `limit` utterances of one split, balanced over its speakers."""
        return spread_over_speakers(utterances, limit)

    def model_settings(self) -> dict[str, Any]:
        """Return the predictor's data-dependent constructor arguments, such as a vocabulary."""
        raise NotImplementedError

    def prepare(self, predictor: Any) -> None:
        """Read the audio of `splits`, and exclude the utterances that `predictor` cannot use."""
        raise NotImplementedError

    def prepare_data(self) -> None:
        """Fill the feature cache and report the corpus problems. Later calls do nothing."""
        if self._is_prepared:
            return
        self.prepare(self.predictor)
        problems, notes = self.diagnostics.problems, self.diagnostics.notes
        if problems:
            location = ""
            if self.problems_path:
                write_text(self.problems_path, format_problems(problems) + "\n")
                location = f" (all are listed in {self.problems_path})"
                notes.append(f"Corpus problems: {len(problems):,}. See {self.problems_path.name}.")
            console.print(f"Excluded from the corpus{location}:")
            console.print(format_problems(problems, _MAX_PRINTED_PROBLEMS))
        counts = ", ".join(f"{len(split):,} {name}" for name, split in self.splits.items())
        require(
            all(self.splits.values()),
            f"The corpus has too few usable utterances ({counts}). Each split needs at least one.",
        )
        console.print(f"Utterances: {counts}.", *notes, sep="\n")
        self._is_prepared = True

    def setup(self, stage: str | None = None) -> None:
        """Prepare the splits on a rank that `prepare_data` did not run on, from the cache."""
        self.prepare_data()

    def record_hashes(self) -> None:
        """Add the prepared splits to the predictor's data hashes, which its checkpoints store."""
        self.predictor.seen = record_data_hashes(self.splits, self.predictor.seen, self.span_index)

    def predict_dataloader(self) -> Any:
        """Return the test loader."""
        return self.test_dataloader()

    def training_loader(
        self,
        batches: Dataset[Any],
        lengths: Sequence[int],
        batch_length: float,
        workers: int | None,
    ) -> DataLoader[Any]:
        """Return a resumable loader of length-bucketed batches, sharded across ranks.

        Args:
            batches: a dataset that maps a `BatchPlan` to a collated batch.
            lengths: the length of each training item, in any unit.
            batch_length: the target total length of a batch, in the same unit.
            workers: as in `loader`.
        """
        trainer: Any = self.trainer
        sampler = BucketSampler(
            lengths,
            batch_length,
            self.seed,
            lambda: trainer.fit_loop.epoch_loop.batch_progress.total.processed,
            trainer.global_rank,
            trainer.world_size,
        )
        plans = sampler.plan_epoch(0) if trainer.overfit_batches else sampler
        return self.loader(batches, plans, workers)

    def build_full_batch_loader(self, split: str) -> DataLoader[Any]:
        """Return a loader whose only batch is the name `split`, for full-batch computation."""
        return DataLoader([split], batch_size=None)  # type: ignore[arg-type]

    def loader(
        self, batches: Dataset[Any], plans: Iterable[Any], workers: int | None
    ) -> DataLoader[Any]:
        """Return a loader that yields `batches[plan]` for each of `plans`.

        `workers` is the number of worker processes. None means 0 on a CPU and up to 8 on a GPU.
        """
        is_cuda = self.device.type == "cuda"
        if workers is None:
            # On a CPU, workers would compete with the network for cores.
            workers = min(torch.get_num_threads() - 1, _MAX_DEFAULT_WORKERS) if is_cuda else 0
        sampler = plans if isinstance(plans, BucketSampler) else None
        return DataLoader(
            batches if sampler else _PlannedBatches(batches, list(plans)),
            sampler=sampler,
            batch_size=None,
            collate_fn=_skip_collation,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=is_cuda,
            worker_init_fn=_ignore_sigint,
            # joblib changes the default start method to one that torch's workers do not support.
            multiprocessing_context=_START_METHOD if workers else None,
        )


class _PlannedBatches(Dataset[Any]):
    """A fixed sequence of batches. With `overfit_batches`, Lightning replaces any other sampler."""

    def __init__(self, batches: Dataset[Any], plans: Sequence[Any]) -> None:
        self.batches, self.plans = batches, plans

    def __len__(self) -> int:
        return len(self.plans)

    def __getitem__(self, index: int) -> Any:
        return self.batches[self.plans[index]]


def _skip_collation(batch: Any) -> Any:
    """Return `batch` unchanged: NumPy arrays stay on the host, and need no GPU synchronisation."""
    return batch


def _ignore_sigint(_worker_id: int) -> None:
    """Keep a worker alive until the checkpoint is saved: a terminal signals the process group."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
