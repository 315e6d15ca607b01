"""The search path plugin, the resolver and the callback that are registered with Hydra."""

import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.config_search_path import ConfigSearchPath
from hydra.experimental.callback import Callback
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from speechlab.cli.error_handling import exit_on_error
from speechlab.cli.launch.config_files import PLUGIN_PROVIDER, USER_PROVIDER
from speechlab.cli.launch.key_validation import validate_job_keys, validate_key_names
from speechlab.cli.launch.multirun import configure_sweep
from speechlab.core.tasks import find_plugin_config_directories
from speechlab.errors import require
from speechlab.training import distributed
from speechlab.training.run_directory import (
    CONFIG_FILE,
    LOCK_FILE,
    RESULT_FILES,
    SWEEP_RESULT_FILES,
    lock_run_directory,
    require_no_output_conflicts,
)


def generate_run_name() -> str:
    """Return a timestamp with a random suffix, unique among runs that start in the same second."""
    return f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(3)}"


def resolve_unless_set(key: str, value: Any, *, _root_: DictConfig) -> Any:
    """Resolve `${unless_set:KEY,VALUE}`: None if the configuration sets `key`, else `value`."""
    return value if OmegaConf.select(_root_, key) is None else None


class ConfigDirectoryPlugin(SearchPathPlugin):
    """Adds the config directories of other packages' tasks and of the user to the search path.

    Attributes:
        user_directories: those of `--config-dir`. It is None outside a launch, because Hydra
            cannot unregister a plugin, and the caller's own search path must stay unchanged.
    """

    user_directories: ClassVar[Sequence[Path] | None] = None

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.user_directories is None:
            return
        for directory in find_plugin_config_directories():
            search_path.append(PLUGIN_PROVIDER, f"file://{directory}")
        for directory in self.user_directories:
            search_path.append(USER_PROVIDER, f"file://{directory}")


class RunDirectoryGuard(Callback):
    """Validates the keys and locks the output directory, before Hydra writes to it.

    The hooks exit on an error, because Hydra converts a callback's exception to a warning.

    Attributes:
        sweep_directory: the directory of the sweep that has started, if any.
        locks: holds the directory's lock. The caller of Hydra closes it.
    """

    sweep_directory: ClassVar[Path | None] = None
    locks: ClassVar[ExitStack] = ExitStack()

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        with exit_on_error(OmegaConfBaseException):
            validate_job_keys(config, config.hydra)
            claim_run_directory(config, self.locks)

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        with exit_on_error(OmegaConfBaseException):
            validate_key_names(config, config.hydra)  # each job validates its own values
            directory = Path(config.hydra.sweep.dir).absolute()
            job_patterns = [f"*/{name}" for name in RESULT_FILES]
            configure_sweep(config)
            _lock_unused_directory(
                directory, (*RESULT_FILES, *SWEEP_RESULT_FILES, *job_patterns), self.locks
            )
        RunDirectoryGuard.sweep_directory = directory


def claim_run_directory(config: DictConfig, locks: ExitStack) -> None:
    """Add the lock of `hydra.run.dir` to `locks`, on rank 0. A new run needs an unused one."""
    if distributed.is_nonzero_rank():
        return
    directory = Path(config.hydra.run.dir)
    if config.get("resume") or distributed.is_restart():
        locks.enter_context(lock_run_directory(directory))
    else:
        _lock_unused_directory(directory, RESULT_FILES, locks)


def _lock_unused_directory(
    directory: Path, result_patterns: tuple[str, ...], locks: ExitStack
) -> None:
    if not (directory / LOCK_FILE).exists():  # a rejected directory must not gain the file
        _require_no_results(directory, result_patterns)
        _require_no_foreign_files(directory)
    locks.enter_context(lock_run_directory(directory))
    _require_no_results(directory, result_patterns)


def _require_no_foreign_files(directory: Path) -> None:
    """Reject the names that a run writes at its start, unless an unfinished run wrote them."""
    hydra_paths = [*directory.glob("multirun.yaml"), *directory.glob(".hydra/hydra.yaml")]
    for path in hydra_paths:
        require(
            RunDirectoryGuard.__name__.encode() in path.read_bytes(),
            f"{path} belongs to another Hydra application. Choose another directory.",
        )
    if not hydra_paths and not (directory / CONFIG_FILE).exists():
        require_no_output_conflicts(directory, ("problems.txt", "optimization_results.yaml"))


def _require_no_results(directory: Path, patterns: tuple[str, ...]) -> None:
    require(
        not any(any(directory.glob(pattern)) for pattern in patterns),
        f"{directory} holds an earlier run. Choose another directory, or continue that run with "
        "resume=.",
    )
