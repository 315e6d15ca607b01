"""Logging and recording of the training and validation curves."""

import math
import time
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from speechlab.errors import build_choice_error, require
from speechlab.training.callbacks.validation import is_validation_due
from speechlab.training.module import TaskModule


class History(Callback):
    """Logs the training metrics, and records them and the validation metrics.

    The loss and the throughput are means since the previous logging step.

    Attributes:
        curves: the `(step, value)` pairs of each metric key.
    """

    def __init__(self) -> None:
        self.curves: dict[str, list[tuple[int, float]]] = {}
        self._losses: list[Tensor] = []
        self._step_metrics: dict[str, float] = {}
        self._batch_audio_s = self._start_time = 0.0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, TaskModule)
        self._batch_audio_s = module.data.epoch_audio_s / len(trainer.train_dataloader or [0])
        self._start_time = time.monotonic()

    def on_before_optimizer_step(
        self, trainer: Trainer, module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        self._step_metrics = {"train/lr": float(optimizer.param_groups[0]["lr"])}
        if (trainer.global_step + 1) % trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            gradients = [p.grad for p in module.parameters() if p.grad is not None]
            norm = float(torch.nn.utils.get_total_norm(gradients))
            if gradients and math.isfinite(norm):  # float16 skips a step that overflows
                self._step_metrics["train/grad_norm"] = norm

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any
    ) -> None:
        if not outputs:
            return
        self._losses.append(outputs["loss"].detach())
        is_log_step = trainer.global_step % trainer.log_every_n_steps == 0  # type: ignore[attr-defined]
        # The loss is also checked before validation, which saves checkpoints.
        if is_log_step or trainer.should_stop or is_validation_due(trainer):
            metrics = self._collect_training_metrics(trainer)
            self._record_metrics(trainer, metrics)
            for key, value in metrics.items():
                module.log(key, value, prog_bar=key == "train/loss")
        elif trainer.fit_loop.total_batch_idx == 0:  # so that other callbacks can monitor it
            module.log("train/loss", self._losses[0], prog_bar=True)

    def _collect_training_metrics(self, trainer: Trainer) -> dict[str, float]:
        losses = torch.stack(self._losses)
        loss = float(trainer.strategy.reduce(losses.mean(), None, "mean"))
        require(
            math.isfinite(loss),
            f"The loss became {loss} by step {trainer.global_step}. Try a lower optimizer.lr.",
        )
        metrics = {"train/loss": loss} | self._step_metrics
        duration_s = time.monotonic() - self._start_time
        if self._batch_audio_s and duration_s:
            metrics["train/audio_s_per_s"] = len(losses) * self._batch_audio_s / duration_s
        self._losses, self._start_time = [], time.monotonic()
        return metrics

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.sanity_checking or not module.is_fitting:
            return
        metrics = get_logged_metrics(trainer, "val/")
        if module.monitor not in metrics:
            raise build_choice_error("monitored metric", module.monitor, metrics)
        self._record_metrics(trainer, metrics)
        if not self._losses:
            self._start_time = time.monotonic()

    def _record_metrics(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            self.curves.setdefault(name, []).append((trainer.global_step, value))

    def state_dict(self) -> dict[str, Any]:
        return {"curves": self.curves}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.curves = state["curves"]


def get_logged_metrics(trainer: Trainer, prefix: str) -> dict[str, float]:
    """Return the latest value of each logged metric whose key starts with `prefix`."""
    metrics = trainer.callback_metrics
    return {name: float(value) for name, value in metrics.items() if name.startswith(prefix)}
