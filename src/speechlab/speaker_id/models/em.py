"""Out-of-core k-means initialisation and EM for rows of `Mixtures`, each on separate frames."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from speechlab.speaker_id.models.gmm import Mixtures, compute_shifted_exp, get_max_batch_elements

# Returns the training frames of one row, (frames, streams, dims), possibly memory-mapped.
FrameSource = Callable[[], np.ndarray]

_BLOCK_FRAMES = 256
_MAX_CACHED_BYTES = 1 << 29  # batches beyond this are reloaded in each iteration
_K_MEANS_FRAMES_PER_COMPONENT = 24
_K_MEANS_MIN_FRAMES = 2048
_K_MEANS_BATCH_ELEMENTS = 1 << 22
_K_MEANS_CANDIDATES = 6
_K_MEANS_ITERATIONS = 5


def sample_frames(source: FrameSource, count: int) -> Tensor:
    """Return `count` random frames, sampled without replacement until `source` is exhausted."""
    frames = source()
    indices = torch.randperm(len(frames))[torch.arange(count) % len(frames)]
    return torch.from_numpy(frames[indices.numpy()])


@torch.no_grad()
def initialise_with_k_means(mixtures: Mixtures, sources: Mapping[int, FrameSource]) -> None:
    """Initialise the rows that are keys of `sources` by k-means on a sample of their frames.

    Seeding is greedy k-means++ (Arthur and Vassilvitskii, 2007). Rows are processed in batches.
    """
    if not sources:
        return
    cluster_count = mixtures.component_count
    frame_count = max(_K_MEANS_FRAMES_PER_COMPONENT * cluster_count, _K_MEANS_MIN_FRAMES)
    row_elements = mixtures.stream_count * frame_count * mixtures.moment_count
    for rows in torch.tensor(list(sources)).split(max(_K_MEANS_BATCH_ELEMENTS // row_elements, 1)):
        frames = torch.stack([sample_frames(sources[row], frame_count) for row in rows.tolist()])
        values = mixtures.standardise_frames(frames).flatten(0, 1)
        centroids = _sample_initial_centroids(values, cluster_count)
        for _ in range(_K_MEANS_ITERATIONS):
            half_norms = centroids.square().sum(-1)[:, None] / 2
            labels = torch.baddbmm(half_norms, values.mT, centroids.mT, beta=-1).max(-1).indices
            totals = _sum_by_cluster(labels, F.pad(values, (0, 0, 0, 1), value=1), cluster_count)
            sums, sizes = totals[..., :-1], totals[..., -1:]
            centroids = (sums / sizes).where(sizes > 0, centroids)
        statistics = _sum_by_cluster(labels, mixtures.compute_moments(values), cluster_count)
        mixtures.update_parameters(rows, statistics.unflatten(0, (len(rows), -1)))


def _sample_initial_centroids(values: Tensor, count: int) -> Tensor:
    """Return (sets, count, dims) centroids, sampled from `values` of shape (sets, dims, frames).

    Each step samples candidates in proportion to their squared distance from the nearest
    centroid, and keeps the one that minimises the sum of those distances.
    """
    sets = torch.arange(len(values), device=values.device)
    norms, ones = values.square().sum(1, keepdim=True), torch.ones_like(values[:, :1])
    # `queries @ keys` is the matrix of squared distances.
    queries = torch.cat([-2 * values, ones, norms], 1).mT
    keys = torch.cat([values, norms, ones], 1)
    distances, selected = (queries[:, :1] @ keys)[:, 0], [torch.zeros_like(sets)]
    for quantiles in torch.rand(count - 1, len(sets), _K_MEANS_CANDIDATES).to(values):
        cumulative = distances.clamp_(min=0).cumsum(1)
        candidates = torch.searchsorted(cumulative, quantiles * cumulative[:, -1:])
        new_distances = (queries[sets[:, None], candidates] @ keys).clamp_(max=distances[:, None])
        best = new_distances.sum(-1).argmin(1)
        distances = new_distances[sets, best]
        selected.append(candidates[sets, best])
    return values.mT[sets[:, None], torch.stack(selected, 1)]


def _sum_by_cluster(labels: Tensor, values: Tensor, cluster_count: int) -> Tensor:
    """Return the sums (sets, clusters, width) of (sets, width, frames) by each frame's label."""
    sums = values.new_zeros(*values.shape[:2], cluster_count)
    return sums.scatter_add_(2, labels[:, None].expand_as(values), values).mT


class _Block(NamedTuple):
    source_index: int
    start_frame: int


class _Batch(NamedTuple):
    source_indices: Tensor  # (blocks,)
    moments: Tensor  # (blocks, streams, moments, frames); padding is all zeros


class EM:
    """Expectation-maximisation of several rows of `mixtures`, which is updated in place.

    Args:
        mixtures: the initialised GMMs.
        sources: the frames of each row to fit, by row index.
        tolerance: a row has converged, and is no longer updated, once its mean log-likelihood per
            frame and stream changes by less than this many nats.
        prior: sufficient statistics that are added to each row's, for MAP estimation.
    """

    def __init__(
        self,
        mixtures: Mixtures,
        sources: Mapping[int, FrameSource],
        tolerance: float,
        prior: Tensor | None = None,
    ) -> None:
        self.mixtures, self.tolerance, self.prior = mixtures, tolerance, prior
        self.sources = list(sources.values())
        device = mixtures.centre.device
        self.rows = torch.tensor(list(sources), device=device)
        self.log_likelihoods = torch.full((len(sources),), -torch.inf, device=device)
        self.is_active = torch.ones(len(sources), dtype=torch.bool, device=device)
        blocks = [
            _Block(index, start)
            for index, source in enumerate(self.sources)
            for start in range(0, len(source()), _BLOCK_FRAMES)
        ]
        width = max(mixtures.moment_count, mixtures.component_count)
        block_elements = mixtures.stream_count * width * _BLOCK_FRAMES
        batch_size = max(get_max_batch_elements(device) // block_elements, 1)
        self._batch_blocks = [
            blocks[start : start + batch_size] for start in range(0, len(blocks), batch_size)
        ]
        self._cached_batches: dict[int, _Batch] = {}
        self._free_cache_bytes = _MAX_CACHED_BYTES

    @property
    def has_converged(self) -> bool:
        """Whether every row has converged."""
        return not self.is_active.any()

    def fit(self, max_iterations: int) -> None:
        """Iterate until every row has converged, at most `max_iterations` times."""
        for _ in range(max_iterations):
            if self.has_converged:
                return
            self.run_iteration()

    @torch.no_grad()
    def run_iteration(self) -> Tensor:
        """Run one E-step and M-step, and return the mean log-likelihood before the update."""
        with torch.autocast(self.rows.device.type, enabled=False):
            coefficients = self.mixtures.compute_coefficients(self.rows)
            statistics = torch.zeros_like(coefficients)
            totals = coefficients.new_zeros(len(self.rows))
            for source_indices, moments in self._iterate_batches():
                terms, maximum = compute_shifted_exp(coefficients[source_indices] @ moments, -2)
                sums = terms.sum(-2, keepdim=True)
                statistics.index_add_(0, source_indices, terms.div_(sums) @ moments.mT)
                log_likelihoods = sums.log_().add_(maximum).mul_(moments[..., -1:, :])
                totals.index_add_(0, source_indices, log_likelihoods.sum((1, 2, 3)))
            means = totals / statistics[..., -1].sum((1, 2))
            if self.prior is not None:
                statistics += self.prior
            self.mixtures.update_parameters(self.rows[self.is_active], statistics[self.is_active])
        means = means.where(self.is_active, self.log_likelihoods)
        self.is_active &= (means - self.log_likelihoods).abs() >= self.tolerance
        self.log_likelihoods = means
        return means.mean()

    def _iterate_batches(self) -> Iterator[_Batch]:
        """Yield the batches that contain frames of a row that has not converged."""
        is_active = self.is_active.tolist()
        for index, blocks in enumerate(self._batch_blocks):
            if not any(is_active[blocks[0].source_index : blocks[-1].source_index + 1]):
                continue
            batch = self._cached_batches.get(index)
            if batch is None:
                batch = self._load_batch(blocks)
                if batch.moments.nbytes <= self._free_cache_bytes:
                    self._cached_batches[index] = batch
                    self._free_cache_bytes -= batch.moments.nbytes
            yield batch

    def _load_batch(self, blocks: list[_Block]) -> _Batch:
        source_indices = [block.source_index for block in blocks]
        arrays = {index: self.sources[index]() for index in dict.fromkeys(source_indices)}
        chunks = [arrays[index][start : start + _BLOCK_FRAMES] for index, start in blocks]
        frames = np.zeros((len(blocks), _BLOCK_FRAMES, *chunks[0].shape[1:]), chunks[0].dtype)
        for padded, chunk in zip(frames, chunks, strict=True):
            padded[: len(chunk)] = chunk
        values = self.mixtures.standardise_frames(torch.from_numpy(frames))
        moments = self.mixtures.compute_moments(values)
        for padded, chunk in zip(moments, chunks, strict=True):
            if len(chunk) < _BLOCK_FRAMES:
                padded[..., len(chunk) :] = 0
        return _Batch(torch.tensor(source_indices, device=moments.device), moments)
