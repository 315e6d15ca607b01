"""The training and evaluation runs of every task. The configuration is a plain dictionary."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from matplotlib.figure import Figure
from pydantic import PositiveInt

from speechlab.console import console
from speechlab.core.checkpoint import Checkpoint, resolve_checkpoint_path
from speechlab.core.tasks import find_task
from speechlab.corpora import overlap
from speechlab.errors import SpeechlabError, require
from speechlab.files import PARTIAL_SUFFIX, write_json
from speechlab.training import distributed
from speechlab.training.assembly import build_evaluation_task, build_training_task
from speechlab.training.callbacks import factory
from speechlab.training.callbacks.budget import Budget
from speechlab.training.callbacks.checkpointing import Checkpoints
from speechlab.training.callbacks.history import History, get_logged_metrics
from speechlab.training.callbacks.progress import RunProgress
from speechlab.training.callbacks.validation import ValidationSchedule
from speechlab.training.config import validate_value
from speechlab.training.datamodule import TaskData
from speechlab.training.lightning_messages import suppress_lightning_messages
from speechlab.training.module import TaskModule
from speechlab.training.predictor_factory import load_predictor
from speechlab.training.reporting.figures import plot_curves
from speechlab.training.reporting.loggers import log_results, open_loggers, validate_logger_config
from speechlab.training.reporting.summary import publish_results
from speechlab.training.result import RunResult
from speechlab.training.run_directory import require_no_output_conflicts, write_config
from speechlab.training.statistics.bootstrap import describe_intervals
from speechlab.training.statistics.item_scores import write_item_scores
from speechlab.training.trainer import (
    VALIDATION_INTERVAL_KEYS,
    build_fit_trainer,
    build_test_trainer,
    describe_hardware,
)

Config = dict[str, Any]


def run_training(config: Config, run_directory: Path, resume: bool = False) -> RunResult:
    """Train and test a model, and write its checkpoints and report.

    Args:
        config: the resolved configuration. The values that depend on the corpus are added to it.
        run_directory: the output directory.
        resume: continue from `last.ckpt` in `run_directory`, if it exists.
    """
    with _configure_output(config):
        run = _TrainingRun(config, run_directory, resume)
        with _start_logging(config, run_directory, "train", resume) as loggers:
            metrics = run.adopt_initial_model() if run.skips_training else run.fit_model(loggers)
            if run.trainer.is_global_zero:
                metrics |= run.tune_best_model()
                metrics = run.test_best_model(metrics, loggers)
    return RunResult(
        metrics, run_directory, run.best_path, metrics.get(run.module.monitor, math.nan)
    )


def run_evaluation(config: Config, run_directory: Path) -> RunResult:
    """Score `config["ckpt"]` on the test split of `config["data"]`, and write the report."""
    with _configure_output(config):
        checkpoint_path = resolve_checkpoint_path(config["ckpt"])
        checkpoint = Checkpoint.read(checkpoint_path)
        trainer = build_test_trainer(config["trainer"], run_directory, is_evaluation=True)
        require(trainer.limit_test_batches, "trainer.limit_test_batches must be positive, got 0.")
        _prepare_run_directory(checkpoint.task, run_directory, resume=False)
        module, data = build_evaluation_task(config, checkpoint)
        _prepare_data(data, run_directory, trainer)
        with _start_logging(config, run_directory, "evaluate", resume=False) as loggers:
            metrics = _test_model(module, data, trainer)
            description = f"{checkpoint.model}, from {config['ckpt']}"
            _publish_run(config, checkpoint_path, module, metrics, description, loggers)
    objective = metrics.get(module.monitor.replace("val/", "test/"), math.nan)
    return RunResult(metrics, run_directory, checkpoint_path, objective)


class _TrainingRun:
    """The stages of one training. The constructor does all that precedes the first step."""

    def __init__(self, config: Config, run_directory: Path, resume: bool) -> None:
        self.config, self.run_directory = config, run_directory
        self.best_path, last_path = run_directory / "best.ckpt", run_directory / "last.ckpt"
        self.resume_path = last_path if resume and last_path.exists() else None
        _prepare_run_directory(config["task"]["name"], run_directory, bool(self.resume_path))
        self.skips_training = bool(
            config["trainer"]["max_steps"] == 0
            and config["init_from"]
            and find_task(config["task"]["name"]).can_recalibrate
        )
        self.trainer = self._build_trainer()
        custom_targets = factory.import_custom_callbacks(config)
        source_path = self.resume_path or config["init_from"]
        source = Checkpoint.read(source_path) if source_path else None
        self.module, self.data = build_training_task(config, source, bool(self.resume_path))
        self.trainer.callbacks += [  # type: ignore[attr-defined]
            *factory.build_custom_callbacks(custom_targets, self.module, run_directory),
            self.checkpoints,
        ]
        _prepare_data(self.data, run_directory, self.trainer)
        self.has_corpus_changed = bool(
            self.resume_path
            and source
            and overlap.has_changed(self.data.splits, source.seen, config["init_from"])
        )
        if self.has_corpus_changed:
            self._add_note(
                "The corpus changed during this run. The model was trained on both versions."
            )
        self.data.record_hashes()
        self.module.fit_auxiliary_models(self.data)

    def _build_trainer(self) -> Trainer:
        config, task_name = self.config, self.config["task"]["name"]
        if self.skips_training:  # `Budget` takes only positive limits
            config = config | {"trainer": config["trainer"] | {"max_steps": None}}
        validation_count = validate_value(
            "task.validations", config["task"]["validations"], PositiveInt
        )
        if any(config["trainer"].get(key) is not None for key in VALIDATION_INTERVAL_KEYS):
            validation_count = None
        self.budget, self.history = Budget.from_config(config), History()
        self.schedule = ValidationSchedule(self.budget, validation_count)
        self.checkpoints = Checkpoints(self.run_directory)
        callbacks = [self.budget, self.schedule, self.history]
        callbacks += [RunProgress(self.budget, self.history), *factory.build_step_callbacks(config)]
        limits = {"max_steps": self.budget.max_steps, "max_epochs": self.budget.max_epochs}
        trainer = build_fit_trainer(config["trainer"] | limits, self.run_directory, callbacks)
        require(
            trainer.world_size == 1 or not find_task(task_name).one_process,
            f"task={task_name} runs in one process, but {trainer.world_size} are configured. "
            "Set trainer.devices and trainer.num_nodes to 1.",
        )
        return trainer

    def fit_model(self, loggers: list[Logger]) -> dict[str, float]:
        """Train, and return the training statistics and the best model's validation metrics."""
        trainer, budget = self.trainer, self.budget
        parameter_count = sum(parameter.numel() for parameter in self.module.predictor.parameters())
        size = f", {parameter_count:,} parameters," if parameter_count else ""
        hardware = f"{describe_hardware(trainer)} in {trainer.precision}"
        self.description = f"{self.config['model']['name']}{size} on {hardware}"
        console.print(f"Training {self.description}.\nDirectory: {self.run_directory}")
        trainer.loggers = loggers
        try:
            trainer.fit(self.module, self.data, ckpt_path=self.resume_path, weights_only=True)
        except MisconfigurationException as error:
            raise SpeechlabError(f"Lightning rejects the configuration: {error}") from error
        require(
            budget.has_stepped or not self.has_corpus_changed,
            "This run had finished before its corpus changed. Start a new run, with another "
            "hydra.run.dir.",
        )
        require(
            self.checkpoints.best_metrics,
            f"The run ended at step {trainer.global_step} without saving a model.",
        )
        self.description += f", to step {trainer.global_step:,} in {budget.elapsed_s:,.0f} s"
        if budget.has_stepped and budget.progress < 1:
            self._add_note(f"A callback stopped training at {budget.progress:.0%} of its budget.")
        if self.schedule.batch_limit:
            self._add_note(
                f"Validation during training scored its first {self.schedule.batch_limit:,} "
                "batches, to stay within a tenth of trainer.max_time."
            )
        return self.checkpoints.best_metrics | {
            "train/steps": trainer.global_step,
            "train/seconds": round(budget.elapsed_s, 1),
            "train/waiting_s": round(budget.waiting_s, 1),
            "train/audio_s": round(budget.epochs * self.data.epoch_audio_s),
            "train/parameters": parameter_count,
        }

    def adopt_initial_model(self) -> dict[str, float]:
        """Save the weights of `init_from` as `best.ckpt`, and return the training statistics."""
        self.description = f"{self.config['model']['name']}, from {self.config['init_from']}"
        self.module.predictor.save(self.best_path)
        return {"train/steps": 0}

    def tune_best_model(self) -> dict[str, float]:
        """Apply `TaskModule.tune` to `best.ckpt` in place, and return its validation metrics."""
        if type(self.module).tune is TaskModule.tune or self.trainer.fast_dev_run:  # type: ignore[attr-defined]
            return {}
        self._load_best_model(str(self.data.device))
        metrics = self.module.tune(self.data)
        self.module.predictor.save(self.best_path)
        return metrics

    def test_best_model(
        self, metrics: dict[str, float], loggers: Sequence[Logger]
    ) -> dict[str, float]:
        """Test `best.ckpt`, publish the run, and return `metrics` with the test metrics."""
        module = self.module
        trainer = build_test_trainer(self.config["trainer"], self.run_directory)
        if not trainer.limit_test_batches:
            write_json(self.run_directory / "metrics.json", metrics)
            console.print(f"trainer.limit_test_batches=0 skips the test.\nModel: {self.best_path}")
            return metrics
        self._load_best_model("cpu")
        metrics = metrics | _test_model(module, self.data, trainer)
        curves = plot_curves(self.history.curves, module.monitor, module.rates)
        _publish_run(
            self.config, self.best_path, module, metrics, self.description, loggers, curves
        )
        return metrics

    def _load_best_model(self, device: str) -> None:
        """Replace the module's predictor with `best.ckpt`, as `speechlab.load` builds it."""
        self.module.predictor = load_predictor(Checkpoint.read(self.best_path), self.config, device)

    def _add_note(self, note: str) -> None:
        self.data.diagnostics.notes.append(note)


@contextmanager
def _configure_output(config: Config) -> Iterator[None]:
    """Check the loggers, and silence the other ranks and Lightning's redundant messages."""
    validate_logger_config(config)
    console.quiet = distributed.is_nonzero_rank()
    with suppress_lightning_messages():
        yield


def _prepare_run_directory(task_name: str, run_directory: Path, resume: bool) -> None:
    """Check for files that a new run would overwrite, and delete a killed run's temporary files."""
    if distributed.is_nonzero_rank():
        return
    if not resume:
        module_class = find_task(task_name).import_component("module")
        require_no_output_conflicts(run_directory, module_class.outputs)
    for temporary_path in run_directory.glob(f".*{PARTIAL_SUFFIX}"):
        temporary_path.unlink()


def _prepare_data(data: TaskData, run_directory: Path, trainer: Trainer) -> None:
    """Read the audio before Lightning starts other ranks, which then find the cache filled."""
    data.trainer = trainer
    if not distributed.is_nonzero_rank():
        data.problems_path = run_directory / "problems.txt"
    data.prepare_data()


def _start_logging(
    config: Config, run_directory: Path, job_type: str, resume: bool
) -> AbstractContextManager[list[Logger]]:
    """Write the resolved configuration and return the loggers' context, on rank 0 only."""
    if distributed.is_nonzero_rank():
        return nullcontext([])
    write_config(run_directory, config)
    return open_loggers(run_directory, config, job_type, resume=resume)


def _test_model(module: TaskModule, data: TaskData, trainer: Trainer) -> dict[str, float]:
    """Return the test metrics, and add the notes that qualify them."""
    trainer.test(module, datamodule=data, verbose=False)
    notes = data.diagnostics.notes
    tested_count, total_count = trainer.num_test_batches[0], len(trainer.test_dataloaders or ())
    if tested_count < total_count:
        notes.append(f"The scores cover only {tested_count:,} of {total_count:,} test batches.")
    notes += overlap.describe_overlap(data.splits["test"], module.predictor.seen, data.span_index)
    notes += describe_intervals(module.item_scores)
    if suggestion := module.suggest_next_step(data):
        notes.append(suggestion)
    return get_logged_metrics(trainer, "test/")


def _publish_run(
    config: Config,
    checkpoint_path: Path,
    module: TaskModule,
    metrics: dict[str, float],
    description: str,
    loggers: Sequence[Logger],
    curves: Figure | None = None,
) -> None:
    """Write the results of the module's latest test, log them, and print the summary."""
    data, run_directory = module.data, Path(module.trainer.default_root_dir)
    exhibits = module.exhibits(data)
    write_item_scores(run_directory, module.item_scores)
    summary = publish_results(
        run_directory, checkpoint_path, config, module, data, metrics, description, exhibits, curves
    )
    log_results(loggers, config, metrics, exhibits, checkpoint_path)
    summary.print_results(run_directory)
