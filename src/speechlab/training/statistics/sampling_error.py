"""The sampling distribution of a ratio of sums, by a studentised cluster bootstrap."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.special import stdtr, stdtrit

from speechlab.training.statistics.items import Clusters

TAIL_PROBABILITY = 0.025  # on each side of a 95% interval

_RESAMPLE_COUNT = 1999
_MAX_CLUSTER_COUNT = 1000  # more are pooled, which bounds the memory and the time
# Resamples of a few similar clusters have almost no variance, and so arbitrarily large t values.
_MAX_MARGIN_FACTOR = 1.5
_EPSILON = 1e-12


@dataclass(frozen=True)
class SamplingError:
    """The distribution of an estimate minus its population value.

    A margin is that of the studentised bootstrap, which follows the skew of the clusters. It is
    clipped to between 1 and `_MAX_MARGIN_FACTOR` times that of Student's t with the jackknife
    standard error, since a few clusters have too few distinct resamples to determine the tails.

    Attributes:
        standard_error: the delete-one-cluster jackknife estimate.
        degrees_of_freedom: the number of clusters minus 1.
        resampled_errors: the sorted bootstrap t values, scaled to the unit of the estimate.
    """

    standard_error: float
    degrees_of_freedom: int
    resampled_errors: np.ndarray

    @classmethod
    def from_residuals(
        cls, residuals: np.ndarray, weights: np.ndarray, clusters: Clusters, min_variance: float = 0
    ) -> Self | None:
        """Return the distribution, or None if fewer than two clusters contribute.

        Args:
            residuals: each item's `(total - estimate * weight) / sum(weights)`.
            weights: each item's fraction of the denominator.
            clusters: the clusters of those items.
            min_variance: a lower bound on the variance of the estimate.
        """
        sums = np.stack([clusters.sum_values(residuals), clusters.sum_values(weights)])
        sums = sums[:, sums.any(0)]
        if sums.shape[1] > _MAX_CLUSTER_COUNT:
            pool_indices = np.arange(sums.shape[1]) % _MAX_CLUSTER_COUNT
            sums = np.stack([np.bincount(pool_indices, row) for row in sums])
        cluster_residuals, cluster_weights = sums
        count = len(cluster_weights)
        if count < 2:
            return None
        remaining_weights = 1 - cluster_weights
        shifts = cluster_residuals / np.where(remaining_weights > _EPSILON, remaining_weights, 1)
        variance = max((count - 1) / count * float(shifts @ shifts), min_variance)
        return cls(math.sqrt(variance), count - 1, _resample_errors(*sums))

    @property
    def critical_value(self) -> float:
        """The 97.5% quantile of Student's t."""
        return float(stdtrit(self.degrees_of_freedom, 1 - TAIL_PROBABILITY))

    def compute_interval(self, estimate: float) -> tuple[float, float]:
        """Return the 95% interval around `estimate`."""
        rank = round(TAIL_PROBABILITY * (_RESAMPLE_COUNT + 1))
        min_margin = self.critical_value * self.standard_error
        margins = self.resampled_errors[-rank], -self.resampled_errors[rank - 1]
        below, above = np.clip(margins, min_margin, _MAX_MARGIN_FACTOR * min_margin).tolist()
        return estimate - below, estimate + above

    def compute_p_value(self, estimate: float) -> float:
        """Return the two-sided p-value of a population value of 0.

        It inverts `compute_interval`: it is at most 0.05 exactly if the interval excludes 0.
        """
        if not estimate or not self.standard_error:
            return 0.0 if estimate else 1.0
        t_value = abs(estimate) / self.standard_error
        tail_range = stdtr(self.degrees_of_freedom, [-t_value, -t_value / _MAX_MARGIN_FACTOR])
        extreme_count = np.sum(np.sign(estimate) * self.resampled_errors >= abs(estimate))
        return 2 * float(np.clip((extreme_count + 1) / (_RESAMPLE_COUNT + 1), *tail_range))


def _resample_errors(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each resample's t value times the sample's linearised standard error, sorted."""
    moments = np.stack([residuals, weights, residuals**2, residuals * weights, weights**2], 1)
    residual_sums, weight_sums, squares, products, weight_squares = (
        _sample_multiplicities(len(weights)) @ moments
    ).T
    shifts = residual_sums / np.maximum(weight_sums, _EPSILON)
    variances = squares - 2 * shifts * products + shifts**2 * weight_squares
    sample_variance = float(residuals @ residuals)
    variance_ratios = np.maximum(variances / (sample_variance or 1), _EPSILON)
    return np.sort(residual_sums / np.sqrt(variance_ratios))


@lru_cache(maxsize=1)
def _sample_multiplicities(cluster_count: int) -> np.ndarray:
    """Return the (resamples, clusters) number of times that each resample has each cluster."""
    probabilities = np.full(cluster_count, 1 / cluster_count)
    rng = np.random.default_rng(0)
    return rng.multinomial(cluster_count, probabilities, _RESAMPLE_COUNT).astype(float)
