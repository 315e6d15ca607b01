"""The base classes of every task's LightningModule."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from pydantic import NonNegativeFloat
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from speechlab.core.predictor import Predictor
from speechlab.errors import require
from speechlab.nn.scheduler import WarmupStableDecayLR
from speechlab.training import optimisation
from speechlab.training.config import UnitInterval
from speechlab.training.datamodule import TaskData
from speechlab.training.exhibits import Exhibits
from speechlab.training.reporting.formatting import MetricLabel
from speechlab.training.statistics.bootstrap import compute_interval_metrics
from speechlab.training.statistics.item_scores import ItemScores
from speechlab.training.targets import Target

_MIN_LR_FACTOR = 0.005


class TaskModule(LightningModule):
    """Defines a task's loss, metrics and monitored metric. Only `predictor` is saved as the model.

    Attributes:
        mode: "min" or "max", the direction in which the monitored metric improves.
        rates: the metrics that are displayed as percentages.
        outputs: glob patterns of the files that `write_outputs` creates.
        can_validate_untrained: whether Lightning's sanity check can run before the first step.
        time_progress: the consumed fraction of a time limit. `Budget` sets it.
        completed: the fraction of training that is done, for a task with a stopping criterion.
        monitor_noise: the sampling error of the latest value of the monitored metric.
        max_validation_s: the time allowed for one validation, if the run has a time limit.
        item_scores: the argument of the latest `log_item_scores`, by full metric key.
        needs_finalising: whether `finish` and `tune` have yet to be applied to the weights.
        build_callbacks: returns the callbacks that the module adds to a Trainer.
    """

    mode: ClassVar[str] = "min"
    rates: ClassVar[tuple[str, ...]] = ()
    outputs: ClassVar[tuple[str, ...]] = ()
    can_validate_untrained: ClassVar[bool] = True

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor
        self.time_progress = 0.0
        self.completed = 0.0
        self.monitor_noise = 0.0
        self.max_validation_s: float | None = None
        self.item_scores: dict[str, ItemScores] = {}
        self.needs_finalising = False
        self.build_callbacks: Callable[[], list[Callback]] = list

    @property
    def monitor(self) -> str:
        """The key of the validation metric for model selection, which is also a sweep objective."""
        raise NotImplementedError

    @property
    def data(self) -> Any:
        """The Trainer's `TaskData`."""
        data = getattr(self.trainer, "datamodule", None)
        require(
            isinstance(data, TaskData),
            "Pass the DataModule from speechlab.build_task to the Trainer, as datamodule=.",
        )
        return data

    @property
    def progress(self) -> float:
        """The largest consumed fraction of the Trainer's step, epoch and time limits."""
        if self._trainer is None:
            return 0.0
        trainer, fractions = self.trainer, [self.time_progress]
        if trainer.max_steps > 0:
            fractions.append(trainer.global_step / trainer.max_steps)
        if trainer.max_epochs and trainer.max_epochs > 0:
            batch_count = trainer.fit_loop.epoch_loop.batch_progress.total.processed  # type: ignore[attr-defined]
            fractions.append(batch_count / (trainer.num_training_batches * trainer.max_epochs))
        return min(max(fractions), 1.0)

    @property
    def is_fitting(self) -> bool:
        """Whether `Trainer.fit` is running, which includes its validations."""
        return self.trainer.state.fn == TrainerFn.FITTING

    def configure_callbacks(self) -> list[Callback]:
        """Return those of `build_callbacks` whose class the Trainer lacks."""
        present_classes = set(map(type, self.trainer.callbacks))  # type: ignore[attr-defined]
        return [item for item in self.build_callbacks() if type(item) not in present_classes]

    def log_scores(self, stage: str, scores: Mapping[str, float]) -> None:
        """Log `scores` under the keys `stage/NAME`, where `stage` is "val" or "test"."""
        for name, value in scores.items():
            key = f"{stage}/{name}"
            self.log(key, float(value), prog_bar=key == self.monitor, batch_size=1)

    def log_item_scores(self, item_scores: Mapping[str, ItemScores]) -> None:
        """Log the 95% interval of each test metric, and keep the scores for `speechlab compare`.

        The keys are metric names without the `test/` prefix, as in `log_scores`.
        """
        self.item_scores = {f"test/{name}": scores for name, scores in item_scores.items()}
        self.log_scores("test", compute_interval_metrics(item_scores))

    def fit_auxiliary_models(self, data: Any) -> None:
        """Fit the parts of `predictor` that precede training, such as a language model.

        It is called once for each training process, also on resuming, after `data.prepare`.
        """

    def finish(self, weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Return the state dict to save after validation. Override it to calibrate `weights`."""
        return weights

    def tune(self, data: Any) -> dict[str, float]:
        """Tune `predictor` in place once after training, for work that is too slow for `finish`.

        Returns:
            The validation metrics that have changed.
        """
        return {}

    def select_summary_metrics(self, scores: Collection[str]) -> list[str]:
        """Return the keys of the test metrics that head the report and that sweeps compare."""
        return [name for name in scores if name.removeprefix("test/") in self.rates]

    def get_metric_label(self, key: str) -> MetricLabel | None:
        """Return the display name and unit of the metric `key`, or None to display the key."""
        return None

    def diagnose_failure(self, metrics: Mapping[str, float]) -> str | None:
        """Return a sentence for the top of the report, if the model has learnt nothing."""
        return None

    def suggest_next_step(self, data: Any) -> str | None:
        """Return advice that becomes the last note of the run, if there is any."""
        return None

    def exhibits(self, data: Any) -> Exhibits:
        """Return the tables, audio and figures of the latest test, for the report and W&B."""
        return Exhibits()

    def write_outputs(self, directory: Path, /) -> None:
        """Write the task-specific files of the latest test into the run directory."""

    def get_example_command(self, checkpoint: Path, data: Any) -> list[str]:
        """Return `speechlab` arguments that run `checkpoint`, or [] if the task has no command."""
        return []


class AdamModule(TaskModule):
    """A `TaskModule` that is trained by gradient descent: by default, AdamW with warm-up and decay.

    Args:
        predictor: the model.
        lr: the peak learning rate.
        weight_decay: AdamW's decoupled weight decay.
        warmup_share: the fraction of the budget over which the learning rate rises.
        decay_share: the fraction of the budget over which it decays.

    Attributes:
        custom_optimizer: replaces `build_optimizer`.
        custom_scheduler: replaces the warm-up and decay.
        scheduler_interval: "step" or "epoch", for `custom_scheduler`.
        default_gradient_clip: applies if the Trainer's `gradient_clip_val` is None.
    """

    def __init__(
        self,
        predictor: Predictor,
        lr: NonNegativeFloat = 1e-3,
        weight_decay: NonNegativeFloat = 0.0,
        warmup_share: UnitInterval = 0.05,
        decay_share: UnitInterval = 0.7,
    ) -> None:
        super().__init__(predictor)
        self.lr, self.weight_decay = lr, weight_decay
        self.warmup_fraction, self.decay_fraction = warmup_share, decay_share
        self.custom_optimizer: Target[Optimizer] | None = None
        self.custom_scheduler: Target[LRScheduler] | None = None
        self.scheduler_interval = "step"
        self.default_gradient_clip: float | None = None

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        """Return the parameter groups of AdamW, or of `custom_optimizer`."""
        return [{"params": list(self.parameters())}]

    def build_optimizer(self) -> Optimizer:
        """Return the task's default optimiser."""
        return optimisation.build_adamw(
            self.get_parameter_groups(), self.lr, self.weight_decay, self.trainer.precision
        )

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Return the optimiser and its scheduler."""
        if self.custom_optimizer:
            optimizer = self.custom_optimizer.build_instance(self.get_parameter_groups())
        else:
            optimizer = self.build_optimizer()
        if self.custom_scheduler:
            defaults = {}
            if issubclass(self.custom_scheduler.target_class, ReduceLROnPlateau):
                defaults["mode"] = self.mode
            scheduler = self.custom_scheduler.build_instance(optimizer, **defaults)
        else:
            scheduler = WarmupStableDecayLR(
                optimizer,
                lambda: self.progress,
                self.warmup_fraction,
                self.decay_fraction,
                min_factor=_MIN_LR_FACTOR,
            )
        optimisation.keep_hyperparameters_on_resume(optimizer, bool(self.custom_scheduler))
        config = optimisation.build_scheduler_config(
            scheduler, self.scheduler_interval, self.monitor
        )
        return {"optimizer": optimizer, "lr_scheduler": config}

    def on_validation_end(self) -> None:
        """Step a plateau scheduler with the monitored metric of rank 0."""
        if self.is_fitting and not self.trainer.sanity_checking:
            for config in self.trainer.lr_scheduler_configs:
                if isinstance(config.scheduler, ReduceLROnPlateau):
                    value = float(self.trainer.callback_metrics[self.monitor])
                    config.scheduler.step(self.trainer.strategy.broadcast(value))

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip the gradients by value or by norm, with foreach kernels.

        Lightning's implementation rejects fused optimisers, and loops over tensors on a CPU.
        """
        threshold = self.default_gradient_clip if gradient_clip_val is None else gradient_clip_val
        if threshold and gradient_clip_algorithm == "value":
            torch.nn.utils.clip_grad_value_(self.parameters(), threshold, foreach=True)
        elif threshold:
            torch.nn.utils.clip_grad_norm_(self.parameters(), threshold, foreach=True)
