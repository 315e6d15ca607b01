"""Weight averaging."""

from collections.abc import Sequence
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor

_UPDATE_INTERVAL_STEPS = 8


class RecentAverage(WeightAveraging):
    """Averages the weights over approximately the latest `window_fraction` of the steps so far."""

    def __init__(self, window_fraction: float) -> None:
        def update_averages(
            averages: Sequence[Tensor], parameters: Sequence[Tensor], update_count: Tensor
        ) -> None:
            weight = min(1 / (window_fraction * (int(update_count) + 1)), 1.0)
            for average, parameter in zip(averages, parameters, strict=True):
                if average.is_floating_point():
                    average.lerp_(parameter, weight)

        super().__init__(multi_avg_fn=update_averages)
        self._is_last_step = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._device = trainer.strategy.root_device  # the module is still on the CPU
        super().setup(trainer, pl_module, stage)

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:  # type: ignore[override]
        self._is_last_step = trainer.should_stop
        super().on_train_batch_end(trainer, *args)

    def should_update(self, step_idx: int | None = None, epoch_idx: int | None = None) -> bool:
        return step_idx is not None and (
            step_idx % _UPDATE_INTERVAL_STEPS == 0 or self._is_last_step
        )

    def on_fit_end(self, *_: Any) -> None:
        self._average_model = None  # the module now holds the average, and is then calibrated

    def on_load_checkpoint(self, *args: Any) -> None:  # type: ignore[override]
        if self._average_model is not None:  # outside fitting, the state dict is the average
            super().on_load_checkpoint(*args)
