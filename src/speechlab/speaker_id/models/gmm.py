"""Batched Gaussian mixture models.

A Gaussian's log-density is linear in a frame's moments (its values, their products, and 1), and
EM's sufficient statistics are weighted sums of the same moments. Scoring is therefore one matrix
product, and an EM iteration is two, for either covariance type.
"""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

Covariance = Literal["diag", "full"]
Rows = Tensor | slice

_ALL_ROWS = slice(None)
_CPU_BATCH_ELEMENTS = 1 << 19  # small enough that an intermediate tensor stays in the CPU cache
_GPU_BATCH_ELEMENTS = 1 << 26
_MIN_EXPONENT = -40.0  # lower exponents lead to denormal numbers, which are many times slower
_MIN_OCCUPANCY = 1e-6  # in frames; keeps the parameters of an empty component finite


def get_max_batch_elements(device: torch.device) -> int:
    """Return the target element count of an intermediate tensor on `device`."""
    return _CPU_BATCH_ELEMENTS if device.type == "cpu" else _GPU_BATCH_ELEMENTS


def compute_shifted_exp(scores: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Return `exp(scores - maximum)` and the maximum along `dim`. Overwrites `scores`."""
    maximum = scores.detach().amax(dim, keepdim=True)
    return scores.sub_(maximum).clamp_(min=_MIN_EXPONENT).exp_(), maximum


def compute_log_sum_exp(scores: Tensor, dim: int) -> Tensor:
    """Return `torch.logsumexp(scores, dim)`, several times faster. Overwrites `scores`."""
    terms, maximum = compute_shifted_exp(scores, dim)
    return terms.sum(dim).log() + maximum.squeeze(dim)


class Mixtures(nn.Module):
    """A table of GMMs, with a row for each class and a column for each feature stream.

    Parameters have the shape (rows, streams, components, ...) and model standardised features.
    That keeps float32 accurate, and makes `variance_floor` a fraction of each global variance.
    """

    centre: Tensor  # (streams, dims): the global feature mean
    spread: Tensor  # (streams, dims): the global standard deviation
    counts: Tensor  # each component's occupancy in frames; zero until it is estimated

    def __init__(
        self,
        row_count: int,
        stream_count: int,
        component_count: int,
        feature_dim: int,
        variance_floor: float,
    ) -> None:
        super().__init__()
        self.stream_count, self.component_count = stream_count, component_count
        self.feature_dim, self.variance_floor = feature_dim, variance_floor
        shape = (row_count, stream_count, component_count)
        self.logits = nn.Parameter(torch.zeros(shape))
        self.means = nn.Parameter(torch.zeros(*shape, feature_dim))
        # The log of the diagonal of the precision matrix's triangular factor.
        self.log_scales = nn.Parameter(torch.zeros(*shape, feature_dim))
        self.register_buffer("counts", torch.zeros(shape))
        self.register_buffer("centre", torch.zeros(stream_count, feature_dim))
        self.register_buffer("spread", torch.ones(stream_count, feature_dim))

    def __len__(self) -> int:
        return len(self.logits)

    @property
    def moment_count(self) -> int:
        """The number of moments of one frame in one stream."""
        return self.compute_coefficients(slice(0)).shape[-1]

    def fit_normalisation(self, frames: Tensor) -> None:
        """Estimate the global mean and standard deviation from (frames, streams, dims)."""
        frames = frames.float()
        std = frames.std(0, correction=0)
        self.centre.copy_(frames.mean(0))
        self.spread.copy_(std.where(std > 1e-6, 1))

    def standardise_frames(self, frames: Tensor) -> Tensor:
        """Return (..., frames, streams, dims) standardised, as (..., streams, dims, frames)."""
        values = frames.to(self.centre.device).movedim(-3, -1)
        values = values.to(self.centre.dtype, memory_format=torch.contiguous_format, copy=True)
        return values.sub_(self.centre[..., None]).div_(self.spread[..., None])

    def compute_moments(self, values: Tensor) -> Tensor:
        """Return (..., moments, frames) for standardised (..., dims, frames). The last is 1."""
        ones = torch.ones_like(values[..., :1, :])
        return torch.cat([values, self._compute_products(values), ones], -2)

    def compute_coefficients(self, rows: Rows = _ALL_ROWS) -> Tensor:
        """Return the linear map from a frame's moments to each log(weight * density).

        Its shape is (rows, streams, components, moments).
        """
        linear, quadratic = self._compute_natural_parameters(rows)
        constant = (
            self.logits[rows].log_softmax(-1)
            + (self.log_scales[rows] - linear * self.means[rows] / 2).sum(-1)
            - (self.spread.log() + math.log(2 * math.pi) / 2).sum(-1, keepdim=True)
        )
        return torch.cat([linear, quadratic, constant[..., None]], -1)

    def build_scorer(
        self, rows: Rows = _ALL_ROWS, chunked: bool = True
    ) -> Callable[[Tensor], Tensor]:
        """Return a function from (frames, streams, dims) to (streams, rows, frames) in nats.

        The function computes log-likelihoods under the current parameters. With `chunked` it
        bounds the size of intermediate tensors, by a loop that cannot be exported.
        """
        coefficients = self.compute_coefficients(rows).permute(1, 2, 0, 3)
        coefficients = coefficients.flatten(1, 2).contiguous()
        frame_elements = self.stream_count * max(coefficients.shape[1:])
        chunk_frames = max(get_max_batch_elements(coefficients.device) // frame_elements, 64)

        def score_frames(frames: Tensor) -> Tensor:
            with torch.autocast(coefficients.device.type, enabled=False):
                log_joint = coefficients @ self.compute_moments(self.standardise_frames(frames))
            return compute_log_sum_exp(log_joint.unflatten(1, (self.component_count, -1)), 1)

        def score_chunks(frames: Tensor) -> Tensor:
            return torch.cat([score_frames(chunk) for chunk in frames.split(chunk_frames)], -1)

        return score_chunks if chunked else score_frames

    def forward(self, frames: Tensor, rows: Rows = _ALL_ROWS) -> Tensor:
        """Return the log-likelihoods (streams, rows, frames) of (frames, streams, dims)."""
        return self.build_scorer(rows)(frames)

    def score_paired_frames(self, frames: Tensor, rows: Rows) -> Tensor:
        """Return the log-likelihoods (rows, streams, frames) of `frames[i]` under `rows[i]`.

        `frames` has the shape (rows, frames, streams, dims).
        """
        moments = self.compute_moments(self.standardise_frames(frames))
        return compute_log_sum_exp(self.compute_coefficients(rows) @ moments, -2)

    @torch.no_grad()
    def update_parameters(self, rows: Rows, statistics: Tensor) -> None:
        """Run the M-step on sufficient statistics of shape (rows, streams, components, moments)."""
        counts = statistics[..., -1].clamp(min=_MIN_OCCUPANCY)
        averages = statistics[..., :-1] / counts[..., None]
        means, products = averages[..., : self.feature_dim], averages[..., self.feature_dim :]
        self.counts[rows] = counts
        self.logits[rows] = counts.log()
        self.means[rows] = means
        self._set_covariances(rows, means, products)

    @torch.no_grad()
    def compute_expected_moments(self, rows: Rows) -> Tensor:
        """Return the statistics, at unit occupancy, whose M-step gives the current Gaussians."""
        means = self.means[rows]
        mean_products = self._compute_products(means[..., None])[..., 0]
        products = mean_products + self._compute_covariances(rows)
        return torch.cat([means, products, torch.ones_like(means[..., :1])], -1)

    @torch.no_grad()
    def apply_variance_floor(self) -> None:
        """Clamp `log_scales` so that no variance is below `variance_floor`, after an SGD step."""
        self.log_scales.clamp_(max=-math.log(self.variance_floor) / 2)

    def get_row_state(self) -> dict[str, Tensor]:
        """Return the entries of the state dict whose first axis is the row."""
        state = self.state_dict().items()
        return {name: values for name, values in state if name not in ("centre", "spread")}

    def select_rows(self, rows: Tensor) -> None:
        """Keep only the indices in `rows`, in that order. An index may be repeated."""
        for name, values in self.get_row_state().items():
            setattr(self, name, values[rows] if name == "counts" else nn.Parameter(values[rows]))

    def _compute_products(self, values: Tensor) -> Tensor:
        """Return the second-order moments of (..., dims, frames)."""
        raise NotImplementedError

    def _compute_natural_parameters(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Return the coefficients of the first-order and of the second-order moments."""
        raise NotImplementedError

    def _compute_covariances(self, rows: Rows) -> Tensor:
        """Return the covariances minus the floor, in the layout of `_compute_products`."""
        raise NotImplementedError

    def _set_covariances(self, rows: Rows, means: Tensor, products: Tensor) -> None:
        raise NotImplementedError


class DiagonalMixtures(Mixtures):
    """GMMs with diagonal covariance matrices."""

    def _compute_products(self, values: Tensor) -> Tensor:
        return values * values

    def _compute_natural_parameters(self, rows: Rows) -> tuple[Tensor, Tensor]:
        precisions = (2 * self.log_scales[rows]).exp()
        return self.means[rows] * precisions, precisions / -2

    def _compute_covariances(self, rows: Rows) -> Tensor:
        return (-2 * self.log_scales[rows]).exp() - self.variance_floor

    def _set_covariances(self, rows: Rows, means: Tensor, products: Tensor) -> None:
        variances = (products - means * means).clamp(min=0) + self.variance_floor
        self.log_scales[rows] = variances.log() / -2


class FullMixtures(Mixtures):
    """GMMs with full covariance matrices. A precision is `L.T @ L`, with `L` lower triangular."""

    tril_indices: Tensor

    def __init__(
        self,
        row_count: int,
        stream_count: int,
        component_count: int,
        feature_dim: int,
        variance_floor: float,
    ) -> None:
        super().__init__(row_count, stream_count, component_count, feature_dim, variance_floor)
        self.below_diagonal = nn.Parameter(torch.zeros(*self.means.shape, feature_dim))
        indices = torch.tril_indices(feature_dim, feature_dim)
        self.register_buffer("tril_indices", indices, persistent=False)

    def _compute_products(self, values: Tensor) -> Tensor:
        i, j = self.tril_indices[0], self.tril_indices[1]
        return values.index_select(-2, i) * values.index_select(-2, j)

    def _build_precision_factor(self, rows: Rows) -> Tensor:
        return self.below_diagonal[rows].tril(-1) + self.log_scales[rows].exp().diag_embed()

    def _compute_natural_parameters(self, rows: Rows) -> tuple[Tensor, Tensor]:
        i, j = self.tril_indices
        factor = self._build_precision_factor(rows)
        precisions = factor.mT @ factor
        linear = (precisions * self.means[rows][..., None, :]).sum(-1)
        return linear, -precisions[..., i, j] / (1 + (i == j))

    def _compute_covariances(self, rows: Rows) -> Tensor:
        i, j = self.tril_indices
        factor = _invert_lower_triangular(self._build_precision_factor(rows))
        return (factor @ factor.mT)[..., i, j] - self.variance_floor * (i == j)

    def _set_covariances(self, rows: Rows, means: Tensor, products: Tensor) -> None:
        i, j = self.tril_indices
        covariances = means.new_zeros(*means.shape, self.feature_dim)
        covariances[..., i, j] = covariances[..., j, i] = products - means[..., i] * means[..., j]
        variances = covariances.diagonal(dim1=-2, dim2=-1)
        variances.clamp_(min=0).add_(self.variance_floor)
        cholesky, error_codes = torch.linalg.cholesky_ex(covariances)
        # Rounding can make the covariance of a few outliers indefinite; use its diagonal then.
        cholesky = cholesky.where(error_codes[..., None, None] == 0, variances.sqrt().diag_embed())
        precision_factor = _invert_lower_triangular(cholesky)
        self.below_diagonal[rows] = precision_factor.tril(-1)
        self.log_scales[rows] = precision_factor.diagonal(dim1=-2, dim2=-1).log()


def _invert_lower_triangular(matrices: Tensor) -> Tensor:
    identity = torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)
    return torch.linalg.solve_triangular(matrices, identity, upper=False)


MIXTURE_CLASSES: dict[Covariance, type[Mixtures]] = {"diag": DiagonalMixtures, "full": FullMixtures}
