"""The learning-rate schedule of every task that is trained by gradient descent."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler


class WarmupStableDecayLR(LRScheduler):
    """Linear warm-up, a constant rate, then linear decay, as a function of progress in [0, 1].

    It reads progress instead of counting steps because a budget may be a duration. So it has no
    state, and a resumed run follows its current budget and peak rate.

    Args:
        optimizer: its learning rate at construction is the peak rate.
        get_progress: returns the consumed fraction of the budget.
        warmup_fraction: the progress over which the factor rises by 1; 0 disables warm-up.
        decay_fraction: the progress over which the factor falls by 1; 0 disables decay.
        start_factor: the factor at progress 0.
        end_factor: the factor at progress 1.
        min_factor: the lower bound of the factor.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        get_progress: Callable[[], float],
        warmup_fraction: float,
        decay_fraction: float,
        start_factor: float = 0.0,
        end_factor: float = 0.0,
        min_factor: float = 0.0,
    ) -> None:
        self.get_progress = get_progress
        self.warmup_fraction, self.decay_fraction = warmup_fraction, decay_fraction
        self.start_factor, self.end_factor, self.min_factor = start_factor, end_factor, min_factor
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        """Return the learning rate of each parameter group at the current progress."""
        progress, factor = self.get_progress(), 1.0
        if self.warmup_fraction:
            factor = min(factor, self.start_factor + progress / self.warmup_fraction)
        if self.decay_fraction:
            factor = min(factor, self.end_factor + (1 - progress) / self.decay_fraction)
        return [peak_lr * max(factor, self.min_factor) for peak_lr in self.base_lrs]

    def step(self, epoch: int | None = None) -> None:
        """Set the optimiser's learning rate for the current progress. It is idempotent."""
        self._last_lr = self.get_lr()
        for group, lr in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = lr

    def state_dict(self) -> dict[str, Any]:
        return {}
