"""The steps before and after the jobs of a sweep."""

import math
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from speechlab.cli.launch.overrides import parse_overrides
from speechlab.core.tasks import find_task
from speechlab.errors import require


def configure_sweep(config: DictConfig) -> None:
    """Set the sweeper's `direction` from the task's monitored metric, and check the launcher."""
    if "direction" in config.hydra.sweeper:
        is_minimised = _is_objective_minimised(config.task.name)
        config.hydra.sweeper.direction = "minimize" if is_minimised else "maximize"
    if "joblib" in config.hydra.launcher._target_:
        devices = config.trainer.devices
        require(
            devices == 1,
            f"trainer.devices must be 1 with hydra/launcher=parallel, got {devices}.",
        )


def get_failure_objective(task_name: str) -> float:
    """Return the objective of a failed job: `inf` when minimising, else `-inf`.

    Optuna would stop at a NaN.
    """
    return math.inf if _is_objective_minimised(task_name) else -math.inf


def _is_objective_minimised(task_name: str) -> bool:
    return find_task(task_name).import_component("module").mode == "min"


def report_sweep(sweep_directory: Path) -> list[str]:
    """Print and write the sweep's results, and return the names of the jobs that did not finish."""
    from speechlab.training.reporting.summary import RunSummary
    from speechlab.training.reporting.sweep import summarise_sweep
    from speechlab.training.reporting.sweep_results import Job

    jobs = []
    for overrides_path in sweep_directory.rglob(".hydra/overrides.yaml"):
        job_directory = overrides_path.parents[1]
        overrides = parse_overrides([str(item) for item in OmegaConf.load(overrides_path)])
        jobs.append(Job(job_directory, overrides, RunSummary.from_directory(job_directory)))
    jobs.sort(key=lambda job: (len(job.directory.name), job.directory))  # 2 before 10
    summarise_sweep(sweep_directory, jobs)
    return [job.directory.name for job in jobs if job.summary is None]
