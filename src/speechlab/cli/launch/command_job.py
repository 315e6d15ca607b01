"""The task function of the commands, which turns a job's failure into a message and a status."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from speechlab.cli.error_handling import (
    SIGINT_EXIT_STATUS,
    exit_on_error,
    print_error,
    print_warnings,
)
from speechlab.cli.launch.job import Job
from speechlab.cli.launch.key_validation import validate_job_keys
from speechlab.cli.launch.multirun import get_failure_objective
from speechlab.cli.streams import ignore_stream_errors
from speechlab.errors import SpeechlabError
from speechlab.training import distributed
from speechlab.training.run_directory import lock_run_directory

_DDP_VARIABLES = {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK", "LOCAL_RANK", "WORLD_SIZE"}


def run_job(config: DictConfig) -> float:
    """Run Hydra's current job, and return the sweeper's objective.

    On an error, a single run exits. A job of a sweep returns the worst objective instead, so that
    the other jobs continue.
    """
    # A launcher may run the job in a new process, which inherits neither handler.
    with ignore_stream_errors(), print_warnings(), _clear_ddp_variables_on_exit():
        return _run_job(config, HydraConfig.get())  # type: ignore[arg-type]


def _run_job(config: DictConfig, hydra_config: DictConfig) -> float:
    is_sweep = hydra_config.mode == RunMode.MULTIRUN
    with exit_on_error(OmegaConfBaseException):
        job = Job.from_hydra(config, hydra_config)
    try:
        with ExitStack() as locks:
            if is_sweep:  # `RunDirectoryGuard` sees only the sweep's config and directory
                validate_job_keys(config, hydra_config)
                _prepare_sweep_job(job, hydra_config, locks)
            return job.run().objective
    except (KeyboardInterrupt, SystemExit) as interruption:
        if distributed.is_nonzero_rank():
            sys.exit(0)  # on any other status, Lightning kills rank 0 while it saves
        is_training = job.command == "train"
        print(f"Stopped. {job.resume_hint}" if is_training else "Stopped.", file=sys.stderr)
        status = getattr(interruption, "code", 1)  # Lightning converts Ctrl-C to status 1
        sys.exit(SIGINT_EXIT_STATUS if status == 1 else status)
    except (SpeechlabError, OSError) as error:
        print_error(error)
        is_unfinished = isinstance(error, OSError) or not (job.directory / "metrics.json").exists()
        if is_unfinished and job.has_checkpoint():
            print(f"The last valid checkpoint is kept. {job.resume_hint}", file=sys.stderr)
        if not is_sweep:
            sys.exit(1)  # an exception would make Hydra print its own message too
    except Exception:
        if not is_sweep:
            raise
        traceback.print_exc()
    return get_failure_objective(job.config["task"]["name"])


def _prepare_sweep_job(job: Job, hydra_config: DictConfig, locks: ExitStack) -> None:
    # Lightning starts the other ranks with sys.argv. They must join this job, not the sweep.
    program = sys.argv[:2] if sys.argv[1:2] == [job.command] else sys.argv[:1]
    sys.argv = [*program, *job.resume_overrides]
    if not distributed.is_nonzero_rank() and Path(str(hydra_config.sweep.subdir)).parts:
        locks.enter_context(lock_run_directory(job.directory))


@contextmanager
def _clear_ddp_variables_on_exit() -> Iterator[None]:
    """Remove the variables that Lightning sets, which a later job would attribute to a launcher."""
    unset_names = _DDP_VARIABLES - os.environ.keys()
    try:
        yield
    finally:
        for name in unset_names:
            os.environ.pop(name, None)
