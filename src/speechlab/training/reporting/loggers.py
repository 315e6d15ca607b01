"""The loggers that the `logger` config group selects."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger

from speechlab.training.exhibits import Exhibits
from speechlab.training.reporting import file_logging, wandb_logging
from speechlab.training.reporting.logger_config import LoggerConfig


def validate_logger_config(config: dict[str, Any]) -> None:
    """Raise `SpeechlabError` if the loggers of `config["logger"]` could not start."""
    settings = LoggerConfig.from_config(config)
    if settings.tensorboard:
        file_logging.require_tensorboard()
    if settings.resolve_wandb_mode() != "disabled":
        wandb_logging.validate_wandb_options(settings)


@contextmanager
def open_loggers(
    run_directory: Path, config: dict[str, Any], job_type: str, resume: bool = False
) -> Iterator[list[Logger]]:
    """Yield the loggers of `config["logger"]`, with `config` logged as the hyperparameters.

    Args:
        run_directory: the output directory.
        config: the resolved configuration.
        job_type: "train" or "evaluate".
        resume: append to the logs of the run in `run_directory`, if it has any.
    """
    settings = LoggerConfig.from_config(config)
    run_directory = run_directory.absolute()
    contexts: list[Any] = []
    if settings.resolve_wandb_mode() != "disabled":
        contexts.append(wandb_logging.open_wandb_logger(run_directory, config, job_type, resume))
    if settings.csv:
        contexts.append(file_logging.open_csv_logger(run_directory, config, resume))
    if settings.tensorboard:
        contexts.append(file_logging.open_tensorboard_logger(run_directory, config, resume))
    with ExitStack() as stack:
        yield [stack.enter_context(context) for context in contexts]


def log_results(
    loggers: Sequence[Logger],
    config: dict[str, Any],
    metrics: dict[str, float],
    exhibits: Exhibits,
    checkpoint_path: Path,
) -> None:
    """Log the final metrics and the report artifacts of a run, whose model is `checkpoint_path`."""
    step = int(metrics.get("train/steps", 0))
    # The validation metrics are those of the best model, and do not belong at the curves' end.
    test_metrics = {name: value for name, value in metrics.items() if name.startswith("test/")}
    for logger in loggers:
        if isinstance(logger, WandbLogger):
            logger.log_metrics(test_metrics | wandb_logging.convert_exhibits(exhibits), step)
            logger.experiment.summary.update(metrics)  # a W&B sweep reads its objective here
            if LoggerConfig.from_config(config).log_model:
                wandb_logging.log_checkpoint(logger, checkpoint_path, metrics)
        elif isinstance(logger, TensorBoardLogger):
            logger.log_hyperparams(config, test_metrics, step)  # also logs them as scalars
            file_logging.log_tensorboard_exhibits(logger, exhibits, step)
        else:
            logger.log_metrics(test_metrics, step)
