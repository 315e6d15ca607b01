"""The schedule and the time limit of a run's validations."""

import sys
import time
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from speechlab.training.callbacks.budget import Budget
from speechlab.training.module import TaskModule

_MAX_TIME_FRACTION = 0.1
_SAFETY_FACTOR = 0.8  # a validation's duration is only predicted


def is_validation_due(trainer: Trainer) -> bool:
    """Return whether `ValidationSchedule` has scheduled validation after this step."""
    return trainer.val_check_batch == 1 and trainer.enable_validation


class ValidationSchedule(Callback):
    """Spaces the validations evenly over the budget, and always validates the final weights.

    Under a time limit they take at most a tenth of it. The first validation stops when its part
    is used, the later ones score the same batches, and those that would not fit are skipped.

    Args:
        budget: the run's budget, which must precede this callback.
        validation_count: the number of validations, or None to keep the Trainer's schedule.

    Attributes:
        batch_limit: the number of batches that fitted in the first validation, if not all did.
    """

    def __init__(self, budget: Budget, validation_count: int | None) -> None:
        self.budget, self.validation_count = budget, validation_count
        self.batch_limit: int | None = None
        self._durations_s: list[float] = []
        self._interval_index = 0
        self._start_time = self._batch_start_time = 0.0

    @property
    def _allowance_s(self) -> float:
        """The time for all validations of the run."""
        return (self.budget.max_time_s or float("inf")) * _MAX_TIME_FRACTION * _SAFETY_FACTOR

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._interval_index = int(self.budget.progress * (self.validation_count or 0))

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self.budget.progress >= 1:
            trainer.check_val_every_n_epoch, trainer.val_check_batch = None, 1
        elif self.validation_count:
            previous_index = self._interval_index
            self._interval_index = int(self.budget.progress * self.validation_count)
            is_due = self._interval_index > previous_index and self._has_time_to_validate()
            trainer.val_check_batch = 1 if is_due else sys.maxsize

    def _has_time_to_validate(self) -> bool:
        """Return whether one more validation leaves time for the final one."""
        spent_s, latest_s = sum(self._durations_s), sum(self._durations_s[-1:])
        return (
            spent_s <= self._allowance_s * self.budget.progress
            and spent_s + 2 * latest_s <= self._allowance_s
        )

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, TaskModule)
        self._start_time = time.monotonic()
        if self.budget.max_time_s:
            is_only_validation = self.budget.progress >= 1 and not self._durations_s
            module.max_validation_s = self._allowance_s / (1 if is_only_validation else 2)

    def on_validation_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int, *_: Any
    ) -> None:
        assert isinstance(module, TaskModule)
        now = time.monotonic()
        predicted_s = now - self._start_time + (now - self._batch_start_time)
        self._batch_start_time = now
        is_first_timed = module.max_validation_s and not self._durations_s
        if batch_idx and is_first_timed and predicted_s > (module.max_validation_s or 0):
            self.batch_limit = batch_idx
        if batch_idx == self.batch_limit:
            raise StopIteration  # Lightning ends the validation epoch normally

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        duration_s = time.monotonic() - self._start_time
        # All ranks must skip the same validations.
        duration_s, self.batch_limit = trainer.strategy.broadcast((duration_s, self.batch_limit))
        self._durations_s.append(duration_s)

    def state_dict(self) -> dict[str, Any]:
        return {"durations_s": self._durations_s, "batch_limit": self.batch_limit}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._durations_s, self.batch_limit = state["durations_s"], state["batch_limit"]
