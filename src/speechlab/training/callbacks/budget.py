"""The training budget in steps, epochs or time."""

import re
import time
from datetime import timedelta
from typing import Any, Self

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Timer
from pydantic import PositiveInt

from speechlab.errors import SpeechlabError
from speechlab.nn.scheduler import WarmupStableDecayLR
from speechlab.training.config import validate_value
from speechlab.training.module import TaskModule

_SYNC_INTERVAL_STEPS = 8
_LIGHTNING_DEFAULT_EPOCHS = 1000


def is_sync_step(trainer: Trainer) -> bool:
    """Return whether the ranks synchronise after this step, which stalls a GPU."""
    return trainer.world_size == 1 or trainer.global_step % _SYNC_INTERVAL_STEPS == 0


def parse_max_time(value: object) -> float | None:
    """Return the seconds of Lightning's `DD:HH:MM:SS`, or of a dictionary like `{minutes: 10}`."""
    if value is None:
        return None
    seconds = 0.0
    if isinstance(value, dict) and value.keys() <= {"days", "hours", "minutes", "seconds"}:
        seconds = timedelta(**value).total_seconds()
    elif re.fullmatch(r"\d+(:\d+){3}", str(value)):
        days, hours, minutes, seconds = map(float, str(value).split(":"))
        seconds += ((days * 24 + hours) * 60 + minutes) * 60
    if seconds <= 0:
        raise SpeechlabError(
            "trainer.max_time must be a positive duration as DD:HH:MM:SS, such as 00:00:10:00, "
            f"got '{value}'."
        )
    return seconds


class Budget(Callback):
    """Measures the training time, and stops the run at its time limit or stopping criterion.

    The Trainer enforces the step and epoch limits. Where it has none, it is given these.

    Args:
        max_steps, max_epochs, max_time_s: the configured limits.
        default_steps: the step limit if neither the configuration nor the Trainer has a limit.

    Attributes:
        progress: the module's `progress` or `completed`, whichever is larger.
        epochs: the fractional number of passes over the training split so far.
        elapsed_s: the training time, including that before resuming.
        waiting_s: the part of `elapsed_s` that was spent waiting for batches.
        has_stepped: whether this process has run a training step.
    """

    def __init__(
        self,
        max_steps: int | None,
        max_epochs: int | None,
        max_time_s: float | None,
        default_steps: int | None,
    ) -> None:
        self.max_steps, self.max_epochs, self.max_time_s = max_steps, max_epochs, max_time_s
        self.default_steps = default_steps
        self.progress = 0.0
        self.epochs = 0.0
        self.elapsed_s = 0.0
        self.waiting_s = 0.0
        self.has_stepped = False
        self._start_time = self._idle_start_time = 0.0

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Return the budget of `trainer.max_*`, else of `task.CORPUS_steps`, else `task.steps`."""

        def read_limit(group: str, key: str) -> int | None:
            value = None if config[group][key] == -1 else config[group][key]
            return validate_value(f"{group}.{key}", value, PositiveInt | None)

        corpus_steps_key = f"{config['data']['name']}_steps"
        max_time = config["trainer"]["max_time"]
        return cls(
            read_limit("trainer", "max_steps"),
            read_limit("trainer", "max_epochs"),
            parse_max_time(None if max_time == -1 else max_time),
            read_limit("task", corpus_steps_key if corpus_steps_key in config["task"] else "steps"),
        )

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        for timer in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(timer, Timer) and (remaining_s := timer.time_remaining()) is not None:
                self.max_time_s = remaining_s + timer.time_elapsed()
        if self.max_epochs and trainer.max_epochs in (-1, _LIGHTNING_DEFAULT_EPOCHS):
            trainer.fit_loop.max_epochs = self.max_epochs
        if trainer.max_steps == -1:
            is_unlimited = trainer.max_epochs == -1 and not self.max_time_s
            max_steps = self.max_steps or (self.default_steps if is_unlimited else None)
            trainer.fit_loop.epoch_loop.max_steps = max_steps or -1

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._idle_start_time = time.monotonic()
        self._start_time = self._idle_start_time - self.elapsed_s
        self._update_progress(trainer, module)
        for config in trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, WarmupStableDecayLR):
                config.scheduler.step()  # a resumed run may have another budget

    def on_train_batch_start(self, *_: Any) -> None:
        self.waiting_s += time.monotonic() - self._idle_start_time

    def on_validation_end(self, *_: Any) -> None:
        self._idle_start_time = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        self._idle_start_time, self.has_stepped = time.monotonic(), True
        local_elapsed_s = self._idle_start_time - self._start_time
        if not self.max_time_s:
            self.elapsed_s = local_elapsed_s
        elif is_sync_step(trainer):  # all ranks must stop at the same step
            self.elapsed_s = trainer.strategy.broadcast(local_elapsed_s)
        self.epochs = (trainer.fit_loop.total_batch_idx + 1) / len(trainer.train_dataloader or [0])
        self._update_progress(trainer, module)

    def _update_progress(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, TaskModule)
        module.time_progress = self.elapsed_s / self.max_time_s if self.max_time_s else 0.0
        self.progress = max(module.progress, module.completed)
        # Also at the step limit, so that Lightning validates the final weights.
        trainer.should_stop |= self.progress >= 1

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "elapsed_s": self.elapsed_s, "waiting_s": self.waiting_s}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epochs, self.elapsed_s = state["epochs"], state["elapsed_s"]
        self.waiting_s = state["waiting_s"]
