"""Detection error trade-off between target and impostor trials."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class DetectionCurve:
    """Miss and false alarm rates, as the threshold rises from accepting all trials to none."""

    misses: np.ndarray
    false_alarms: np.ndarray

    @classmethod
    def from_scores(cls, targets: ArrayLike, impostors: ArrayLike) -> Self:
        """Return the curve of 1-D trial scores. A score at or above the threshold is accepted."""
        target_scores, impostor_scores = np.sort(targets), np.sort(impostors)
        thresholds = np.append(np.union1d(target_scores, impostor_scores), np.inf)
        return cls(
            np.searchsorted(target_scores, thresholds) / len(target_scores),
            1 - np.searchsorted(impostor_scores, thresholds) / len(impostor_scores),
        )

    @property
    def eer(self) -> float:
        """The equal error rate, interpolated where the two rates cross."""
        return float(np.interp(0, self.misses - self.false_alarms, self.misses))

    def compute_min_dcf(self, target_prior: float = 0.01) -> float:
        """Return NIST's minimum detection cost with equal error costs.

        It is normalised by the cost of the better of rejecting and accepting all trials.
        """
        costs = target_prior * self.misses + (1 - target_prior) * self.false_alarms
        return float(costs.min() / min(target_prior, 1 - target_prior))
