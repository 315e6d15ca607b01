"""The environment variables that a launcher (Lightning, torchrun or SLURM) sets in each process."""

import os


def _get_max_environment_value(*names: str) -> int:
    values = (os.environ.get(name, "") for name in names)
    return max((int(value) for value in values if value.isdigit()), default=0)


def is_nonzero_rank() -> bool:
    """Return whether the global rank is above 0. Only rank 0 writes, prints, tests and reports."""
    return _get_max_environment_value("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID") > 0


def is_distributed_launch() -> bool:
    """Return whether the launcher started more than one process."""
    return is_nonzero_rank() or is_srun_launch() or _get_max_environment_value("WORLD_SIZE") > 1


def is_srun_launch() -> bool:
    """Return whether srun started more than one process."""
    # Not SLURM_NTASKS, which is set in a batch script even if it starts a single process.
    task_count = _get_max_environment_value("SLURM_STEP_NUM_TASKS")
    return task_count > 1 or _get_max_environment_value("SLURM_PROCID") > 0


def is_restart() -> bool:
    """Return whether the launcher restarted this command after a failure or a preemption."""
    return _get_max_environment_value("SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT") > 0
