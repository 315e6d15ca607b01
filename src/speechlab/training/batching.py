"""Length-bucketed batches of approximately equal total length."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

_BUCKET_COUNT = 4  # wide buckets, so that the composition of the batches varies between epochs


@dataclass(frozen=True)
class BatchPlan:
    """The item indices of one batch, and its augmentation seed.

    The seed makes augmentation independent of the worker process that loads the batch.
    """

    indices: list[int]
    seed: tuple[int, ...]


def _partition_by_length(
    order: np.ndarray, lengths: np.ndarray, batch_count: int
) -> list[list[int]]:
    """Split the indices `order` into `batch_count` non-empty batches of near-equal total length."""
    ends = np.cumsum(lengths[order])
    midpoints = ends - lengths[order] / 2
    batch_indices = np.arange(1, batch_count)
    starts = np.searchsorted(midpoints, ends[-1] * batch_indices / batch_count)
    # Make the starts strictly increasing, and leave at least one item for each later batch.
    offsets = np.maximum.accumulate(np.clip(starts - batch_indices, 0, len(order) - batch_count))
    return [batch.tolist() for batch in np.split(order, offsets + batch_indices)]


def _count_batches(lengths: np.ndarray, batch_length: float) -> int:
    return int(np.clip(round(lengths.sum() / batch_length), 1, len(lengths)))


def sorted_batches(lengths: Sequence[int], batch_length: float) -> list[BatchPlan]:
    """Return evaluation batches that contain every item once, in order of length.

    Args:
        lengths: the length of each item, in any unit.
        batch_length: the target total length of a batch, in the same unit.
    """
    length_array = np.asarray(lengths)
    order = np.argsort(length_array, kind="stable")
    batches = _partition_by_length(order, length_array, _count_batches(length_array, batch_length))
    return [BatchPlan(batch, ()) for batch in batches]


class BucketSampler:
    """Yields the `BatchPlan`s of one rank, shuffled as a function of the seed and the epoch.

    The batch count is equal in every epoch and on every rank, so a resumed run continues at
    exactly the batch where it stopped.

    Args:
        lengths: the length of each item, in any unit.
        batch_length: the target total length of a batch, in the same unit.
        seed: the run's seed.
        get_processed_count: returns the number of batches that this rank has trained on.
        rank: the global rank of this process.
        world_size: the number of processes.
    """

    def __init__(
        self,
        lengths: Sequence[int],
        batch_length: float,
        seed: int,
        get_processed_count: Callable[[], int],
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.lengths = np.asarray(lengths)
        sorted_positions = self.lengths.argsort(kind="stable").argsort()
        self.buckets = sorted_positions * _BUCKET_COUNT // len(lengths)
        self.batch_count = max(_count_batches(self.lengths, batch_length) // world_size, 1)
        self.get_processed_count = get_processed_count
        self.seed, self.rank, self.world_size = seed, rank, world_size

    def __len__(self) -> int:
        return self.batch_count

    def __iter__(self) -> Iterator[BatchPlan]:
        # One epoch's length from the current position: the Trainer may end its epochs earlier.
        epoch, start = divmod(self.get_processed_count(), self.batch_count)
        yield from self.plan_epoch(epoch)[start:]
        if start:
            yield from self.plan_epoch(epoch + 1)[:start]

    def plan_epoch(self, epoch: int) -> list[BatchPlan]:
        """Return this rank's batches of `epoch`."""
        rng = np.random.default_rng([self.seed, epoch])
        order = np.argsort(self.buckets + rng.random(len(self.buckets)))
        batches = _partition_by_length(order, self.lengths, self.batch_count * self.world_size)
        indices = rng.permutation(len(batches))[self.rank :: self.world_size]
        return [BatchPlan(batches[index], (self.seed, epoch, int(index))) for index in indices]
