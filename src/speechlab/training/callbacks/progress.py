"""The progress display of a training run."""

from datetime import timedelta
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from speechlab.console import console
from speechlab.training.callbacks.budget import Budget
from speechlab.training.callbacks.history import History
from speechlab.training.module import TaskModule
from speechlab.training.reporting.formatting import format_metric


class RunProgress(Callback):
    """Prints a line after each validation. On a terminal, it also shows one bar for the run."""

    def __init__(self, budget: Budget, history: History) -> None:
        self.budget, self.history = budget, history
        self.bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
            console=console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
        )
        self.bar_id = self.bar.add_task("", total=1.0)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if console.is_terminal and trainer.is_global_zero:
            self.bar.start()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.bar.update(
            self.bar_id, completed=self.budget.progress, description=self._format_status(trainer)
        )

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, TaskModule)
        value = float(trainer.callback_metrics[module.monitor])
        score = f"{module.monitor} {format_metric(module.monitor, value, module.rates)}"
        console.print(f"{self.budget.progress:4.0%}  {score:<24}{self._format_status(trainer)}")

    def on_train_end(self, *_: Any) -> None:
        if self.bar.live.is_started:
            self.bar.stop()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()

    def _format_status(self, trainer: Trainer) -> str:
        progress = max(self.budget.progress, 1e-6)
        remaining = timedelta(seconds=round(self.budget.elapsed_s * (1 - progress) / progress))
        losses = self.history.curves.get("train/loss")
        loss = f"  loss {losses[-1][1]:.3f}" if losses else ""
        epoch = trainer.current_epoch + 1
        return f"step {trainer.global_step}  epoch {epoch}{loss}  {remaining} left"
