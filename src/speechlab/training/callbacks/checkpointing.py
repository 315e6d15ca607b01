"""Writing of `best.ckpt` and `last.ckpt` during training."""

import math
import sys
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint as CheckpointCallback
from torch import Tensor

from speechlab.errors import require
from speechlab.training.callbacks.budget import is_sync_step
from speechlab.training.callbacks.history import get_logged_metrics
from speechlab.training.callbacks.validation import is_validation_due
from speechlab.training.module import TaskModule
from speechlab.training.signals import DeferredSignals

_SAVE_INTERVAL_S = 120  # a long run validates too rarely to save only then


class Checkpoints(CheckpointCallback):
    """Writes `best.ckpt`, which is the model, and `last.ckpt`, which adds the trainer's state.

    On SIGINT or SIGTERM it finishes the step, writes `last.ckpt` and exits.

    Args:
        run_directory: the directory of both files.

    Attributes:
        best_value: the best monitored value so far, negated if the module's `mode` is "max".
        best_metrics: the validation metrics of `best.ckpt`.
    """

    def __init__(self, run_directory: Path) -> None:
        self.run_directory = run_directory
        self.best_value = math.inf
        self.best_metrics: dict[str, float] = {}
        self._validated_weights: dict[str, Tensor] = {}
        self._last_save_time = time.monotonic()
        self._signals = DeferredSignals()

    def on_train_start(self, *_: Any) -> None:
        self._signals.install_handlers()

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, TaskModule)
        if not trainer.enable_validation:  # the final weights are then the model
            _require_no_nan_weights(trainer)
            self._validated_weights = module.predictor.copy_weights()
            self._save_best_checkpoint(trainer, module, {})
        self._signals.restore_handlers()

    def on_exception(self, *_: Any) -> None:
        self._signals.restore_handlers()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if (is_sync_step(trainer) or trainer.should_stop) and not is_validation_due(trainer):
            is_due = time.monotonic() - self._last_save_time > _SAVE_INTERVAL_S
            is_last_unvalidated_step = trainer.should_stop and not trainer.enable_validation
            self._save_last_checkpoint(trainer, is_due or is_last_unvalidated_step)

    def _save_last_checkpoint(self, trainer: Trainer, is_due: bool) -> None:
        """Save if any rank is due or has received a signal, and exit after a signal."""
        flags = torch.tensor([is_due, self._signals.received_signal])
        if trainer.world_size > 1:  # the ranks may receive a signal at different steps
            flags = trainer.strategy.all_gather(flags.to(trainer.strategy.root_device)).amax(0)
        is_due, signal_number = flags.tolist()
        if is_due or signal_number:
            _require_no_nan_weights(trainer)
            trainer.save_checkpoint(self.run_directory / "last.ckpt", weights_only=False)
            self._last_save_time = time.monotonic()
        if signal_number:
            sys.exit(128 + signal_number)

    def on_validation_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        # The module holds the averaged weights only during the validation epoch.
        assert isinstance(module, TaskModule)
        _require_no_nan_weights(trainer)
        self._validated_weights = module.predictor.copy_weights()

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, TaskModule)
        metrics = get_logged_metrics(trainer, "val/")
        value = metrics[module.monitor] if module.mode == "min" else -metrics[module.monitor]
        require(
            not math.isnan(value),
            f"{module.monitor} became nan by step {trainer.global_step}. Try a lower optimizer.lr.",
        )
        self.best_value = min(self.best_value, value)
        # On a small validation set, an early model can score best through sampling error. Within
        # that error, the later model is preferred.
        if value <= self.best_value + module.monitor_noise:
            self._save_best_checkpoint(trainer, module, metrics)
        self._save_last_checkpoint(trainer, is_due=True)

    def _save_best_checkpoint(
        self, trainer: Trainer, module: TaskModule, metrics: dict[str, float]
    ) -> None:
        self.best_metrics = metrics | {"train/best_step": trainer.global_step}
        if trainer.is_global_zero:
            with torch.no_grad():
                weights = module.finish(self._validated_weights)
            module.predictor.to_checkpoint(weights).write(self.run_directory / "best.ckpt")

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        assert isinstance(module, TaskModule)
        weights = {
            name.removeprefix("predictor."): tensor
            for name, tensor in checkpoint["state_dict"].items()
            if name.startswith("predictor.")
        }
        checkpoint.update(module.predictor.to_checkpoint(weights).to_dict())
        checkpoint["completed"] = module.completed

    def on_load_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        module.completed = checkpoint["completed"]

    def state_dict(self) -> dict[str, Any]:
        return {"record": self.best_value, "best_metrics": self.best_metrics}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # If best.ckpt is missing, the state is reset, so that the next validation writes it.
        if (self.run_directory / "best.ckpt").exists():
            self.best_value, self.best_metrics = state["record"], state["best_metrics"]


def _require_no_nan_weights(trainer: Trainer) -> None:
    """Raise `SpeechlabError` before diverged weights can replace a valid checkpoint."""
    require(
        not any(parameter.isnan().any() for parameter in trainer.lightning_module.parameters()),
        f"The weights became nan by step {trainer.global_step}. Try a lower optimizer.lr.",
    )
