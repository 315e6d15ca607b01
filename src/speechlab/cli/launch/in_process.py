"""The implementation of `speechlab.train`, `speechlab.evaluate` and `speechlab.build_task`."""

import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from speechlab.cli.error_handling import SIGINT_EXIT_STATUS
from speechlab.cli.launch.composition import compose_config, configure_hydra
from speechlab.cli.launch.hydra_errors import convert_hydra_errors
from speechlab.cli.launch.hydra_hooks import claim_run_directory
from speechlab.cli.launch.job import Job
from speechlab.cli.launch.key_validation import find_user_keys, validate_job_keys
from speechlab.cli.launch.overrides import (
    MULTIRUN_FLAGS,
    extract_config_directories,
    is_within,
    parse_overrides,
)
from speechlab.cli.launch.plan import plan_launch
from speechlab.cli.launch.process_state import preserve_process_state
from speechlab.errors import require
from speechlab.training import distributed
from speechlab.training.result import RunResult
from speechlab.training.run_directory import BUDGET_KEYS

if TYPE_CHECKING:
    from speechlab.training.task import TaskData, TaskModule

# The other keys of `hydra` configure its launchers, callbacks, logging and working directory.
_SUPPORTED_HYDRA_KEYS = ("hydra.run.dir", "hydra.output_subdir", "hydra.searchpath")
_TRAINER_GROUPS = ("trainer", "logger", "callbacks", "debug", "hydra")
_BUILD_TASK_KEYS = (
    *(f"trainer.{key}" for key in (*BUDGET_KEYS, "gradient_clip_val")),
    "hydra.searchpath",
)
# Hydra's state, the environment and the random number generators belong to the whole process.
_PROCESS_LOCK = threading.RLock()


def run_command(command: str, overrides: Sequence[str]) -> RunResult:
    """Run `command`, which is "train" or "evaluate", and return its result."""
    require(
        command == "train" or not distributed.is_nonzero_rank(),
        "speechlab.evaluate runs in one process. Call it on rank 0 only.",
    )
    arguments = _validate_arguments(overrides)
    with _PROCESS_LOCK, preserve_process_state(), ExitStack() as locks:
        with _compose_job(command, arguments) as (job, config):
            for key in find_user_keys(config.hydra):
                require(
                    not is_within(key, "hydra") or key in _SUPPORTED_HYDRA_KEYS,
                    f"{key} has no effect in Python. Run the command `speechlab {command}`.",
                )
            if command == "train":
                _require_single_process(job.config["trainer"])
            job.require_corpus()
            claim_run_directory(config, locks)
            _write_hydra_files(config, job.directory)
        # Lightning and W&B create their loggers on import, and the run then modifies them.
        import_module("speechlab.training.loop")
        with preserve_process_state():
            return _run_interruptible_job(job)


def build_task(overrides: Sequence[str]) -> tuple["TaskModule", "TaskData"]:
    """Return the module and the DataModule of the training configuration."""
    arguments = _validate_arguments(overrides)
    require(
        "resume" not in parse_overrides(arguments),
        "build_task does not take resume=. To continue from a checkpoint of your own Trainer, "
        "pass it to Trainer.fit(ckpt_path=). To start from a model's weights, set init_from=.",
    )
    with _PROCESS_LOCK, preserve_process_state():
        with _compose_job("train", arguments) as (job, config):
            ignored_keys = _find_trainer_keys(config, job)
        job.require_corpus()
    if ignored_keys:
        warnings.warn(
            f"build_task does not use {', '.join(ignored_keys)}. These settings belong to your own "
            "Trainer: pass them to its constructor.",
            stacklevel=3,
        )
    with _PROCESS_LOCK, preserve_process_state():
        from speechlab.training import assembly

        with preserve_process_state():
            return assembly.build_task(job.config)


def _validate_arguments(overrides: Sequence[Any]) -> list[str]:
    """Return `overrides` as strings, and reject the flags that only the commands support."""
    for override in overrides:
        require(
            isinstance(override, str | os.PathLike),
            f"Each override must be a 'key=value' string, got {override!r}. Unpack a list with *.",
        )
    arguments = list(map(os.fspath, overrides))
    for argument in extract_config_directories(arguments)[1]:
        require(
            argument not in MULTIRUN_FLAGS,
            f"{argument} starts a sweep, which needs the command. In Python, call the function "
            "once for each setting.",
        )
        require(
            not argument.startswith("-"),
            f"{argument} is an option of the command. The only option in Python is --config-dir.",
        )
    return arguments


@contextmanager
def _compose_job(command: str, arguments: list[str]) -> Iterator[tuple[Job, DictConfig]]:
    """Yield the validated job and its composed config, which resolves only inside the block."""
    plan = plan_launch(command, arguments)
    with configure_hydra(plan), convert_hydra_errors(plan):
        config = compose_config(command, plan.arguments)
        config.hydra.mode = RunMode.RUN
        HydraConfig.instance().set_config(config)  # for `${hydra:...}`
        validate_job_keys(config, config.hydra)
        OmegaConf.set_readonly(config.hydra, False)
        config.hydra.runtime.output_dir = os.path.abspath(config.hydra.run.dir)  # noqa: PTH100
        HydraConfig.instance().set_config(config)
        yield Job.from_hydra(_exclude_hydra_node(config), config.hydra), config


def _exclude_hydra_node(config: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def _write_hydra_files(config: DictConfig, run_directory: Path) -> None:
    """Write the three files that Hydra saves in the run directory of a command."""
    if config.hydra.output_subdir is None:
        return
    directory = run_directory / config.hydra.output_subdir
    directory.mkdir(parents=True, exist_ok=True)
    OmegaConf.save(_exclude_hydra_node(config), directory / "config.yaml")
    OmegaConf.save(OmegaConf.masked_copy(config, "hydra"), directory / "hydra.yaml")
    OmegaConf.save(config.hydra.overrides.task, directory / "overrides.yaml")


def _require_single_process(trainer_config: dict[str, Any]) -> None:
    """Reject several devices, for which Lightning would run the caller's program again."""
    if distributed.is_distributed_launch():  # torchrun or srun has started every process
        return
    devices, node_count = trainer_config["devices"], trainer_config["num_nodes"]
    device_count = len(devices) if isinstance(devices, list) else devices
    if devices in ("auto", -1):
        import torch

        is_cpu = trainer_config["accelerator"] == "cpu"
        device_count = 1 if is_cpu else max(torch.cuda.device_count(), 1)
    require(
        str(device_count) == "1" and node_count == 1,
        f"speechlab.train runs in one process, got trainer.devices={devices} and "
        f"trainer.num_nodes={node_count}. Run the command `speechlab train`, or start this script "
        "with torchrun or srun.",
    )


def _run_interruptible_job(job: Job) -> RunResult:
    """Run `job`, and raise `KeyboardInterrupt` where Lightning converts Ctrl-C to an exit."""
    try:
        return job.run()
    except (KeyboardInterrupt, SystemExit) as interruption:
        if getattr(interruption, "code", 1) not in (1, SIGINT_EXIT_STATUS):
            raise  # SIGTERM asks the process to end
        raise KeyboardInterrupt(*([job.resume_hint] if job.command == "train" else [])) from None


def _find_trainer_keys(config: DictConfig, job: Job) -> list[str]:
    """Return the user's keys that configure a Trainer, which `build_task` does not create."""
    honoured_keys = list(_BUILD_TASK_KEYS)
    if job.config["logger"].get("mode") == "disabled":
        honoured_keys.append("logger.mode")
    if distributed.is_nonzero_rank():  # `plan_launch` adds these
        honoured_keys += _SUPPORTED_HYDRA_KEYS
    return [
        key
        for key in find_user_keys(config.hydra)
        if is_within(key, *_TRAINER_GROUPS) and key not in honoured_keys
    ]
