"""One training or evaluation, as both the commands and the Python functions run it."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from speechlab.cli.launch.overrides import find_candidate_tasks, is_path_key, resolve_path
from speechlab.cli.launch.trust import build_trust_overrides, normalise_trust
from speechlab.console import format_command
from speechlab.core.tasks import Task
from speechlab.errors import SpeechlabError
from speechlab.files import require_existing_path
from speechlab.training import distributed
from speechlab.training.reporting.logger_config import set_default_group
from speechlab.training.result import RunResult
from speechlab.training.run_directory import CONFIG_FILE, LOCK_FILE, write_config

_UNNAMED_MODEL = "default"  # `model.name` in conf/train.yaml


@dataclass(frozen=True)
class Job:
    """A resolved configuration with its run directory, whose lock the caller holds.

    Attributes:
        command: "train" or "evaluate".
        config: plain data with absolute paths, without the keys `hydra` and `resume`.
        directory: the absolute run directory.
        resume: whether to continue from `last.ckpt`, if it exists.
    """

    command: str
    config: dict[str, Any]
    directory: Path
    resume: bool

    @classmethod
    def from_hydra(cls, composed_config: DictConfig, hydra_config: DictConfig) -> Self:
        """Return the job of a configuration that has no `hydra` node, and of that node."""
        config: Any = OmegaConf.to_container(composed_config, resolve=True)
        tasks = find_candidate_tasks(config["task"]["name"])
        _make_paths_absolute(config, Path(hydra_config.runtime.cwd), tasks)
        config["trust"] = normalise_trust(config["trust"])
        if config.get("model", {}).get("name") == _UNNAMED_MODEL:
            config["model"]["name"] = hydra_config.runtime.choices.get("model") or _UNNAMED_MODEL
        is_sweep = hydra_config.mode == RunMode.MULTIRUN
        if is_sweep:
            set_default_group(config["logger"], Path(hydra_config.sweep.dir).name)
        # A sweep's directories are new, so a checkpoint in one means that the job was requeued.
        resume = config.pop("resume", None) is not None or is_sweep or distributed.is_restart()
        directory = Path(hydra_config.runtime.output_dir)
        return cls(hydra_config.job.config_name, config, directory, resume)

    @property
    def resume_overrides(self) -> list[str]:
        """The arguments that continue this training."""
        return [f"resume={self.directory}", *build_trust_overrides(self.config)]

    @property
    def resume_hint(self) -> str:
        """`resume_overrides` as a sentence for the user."""
        return f"Continue with: {format_command(self.resume_overrides)}"

    def require_corpus(self) -> None:
        """Raise `SpeechlabError` if a path in `data.root` does not exist."""
        root = self.config["data"]["root"]
        for path in filter(None, root if isinstance(root, list) else [root]):
            require_existing_path(path, "data.root")

    def run(self) -> RunResult:
        """Train or evaluate. After an error, a new directory that holds no result is removed."""
        is_rank_zero = not distributed.is_nonzero_rank()
        startup_files = {".hydra"}
        try:
            if self.command == "train" and is_rank_zero and not self.has_checkpoint():
                write_config(self.directory, self.config)  # this makes the run resumable
                startup_files.add(CONFIG_FILE)
            self.require_corpus()
            from speechlab.training import loop  # takes seconds, so it follows the fast checks

            if self.command == "evaluate":
                return loop.run_evaluation(self.config, self.directory)
            return loop.run_training(self.config, self.directory, self.resume)
        except (SpeechlabError, OSError):
            if is_rank_zero and not self.resume:
                self._remove_unused_directory(startup_files)
            raise

    def has_checkpoint(self) -> bool:
        """Return whether the run directory holds `last.ckpt`."""
        return (self.directory / "last.ckpt").exists()

    def _remove_unused_directory(self, startup_files: set[str]) -> None:
        names = {path.name for path in self.directory.iterdir()} - {LOCK_FILE}
        if names == startup_files and self.directory != Path.cwd():
            shutil.rmtree(self.directory, ignore_errors=True)  # Windows keeps the open lock file


def _make_paths_absolute(
    config: dict[str, Any], base_directory: Path, tasks: Sequence[Task], key_prefix: str = ""
) -> None:
    """Update the paths in `config`, so that resuming and evaluation work from any directory."""
    for key, value in config.items():
        if isinstance(value, dict):
            _make_paths_absolute(value, base_directory, tasks, f"{key_prefix}{key}.")
        elif value is not None and is_path_key(f"{key_prefix}{key}", tasks):
            if isinstance(value, list):
                config[key] = [str(resolve_path(item, base_directory)) for item in value]
            else:
                config[key] = str(resolve_path(value, base_directory))
