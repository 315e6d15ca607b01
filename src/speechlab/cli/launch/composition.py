"""Hydra's global state during a launch, and composition without its command-line parser."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.basecontainer import BaseContainer

from speechlab.cli.launch.hydra_hooks import (
    ConfigDirectoryPlugin,
    generate_run_name,
    resolve_unless_set,
)
from speechlab.cli.launch.plan import LaunchPlan
from speechlab.cli.launch.process_state import replace_attribute
from speechlab.files import get_bundled_path

HYDRA_VERSION_BASE = "1.3"

_HYDRA_STORE_ENTRIES = ("hydra", "_dummy_empty_config_.yaml")


@contextmanager
def configure_hydra(plan: LaunchPlan) -> Iterator[None]:
    """Give Hydra the plan's base config, its directories and speechlab's resolvers in the block.

    Hydra keeps these in singletons. The caller's own state is hidden, and restored afterwards.
    """
    Plugins.instance().register(ConfigDirectoryPlugin)
    store, global_hydra = ConfigStore.instance(), GlobalHydra.instance()
    hydra_entries = {key: entry for key, entry in store.repo.items() if key in _HYDRA_STORE_ENTRIES}
    replacements: list[tuple[Any, str, Any]] = [
        (global_hydra, "hydra", None),
        (HydraConfig.instance(), "cfg", None),
        (JobRuntime(), "conf", OmegaConf.create()),
        (VersionBase.instance(), "version_base", VersionBase.instance().getbase()),
        (store, "repo", hydra_entries),
        (BaseContainer, "_resolvers", dict(BaseContainer._resolvers)),
        (ConfigDirectoryPlugin, "user_directories", plan.config_directories),
    ]
    with ExitStack() as stack:
        stack.callback(GlobalHydra.set_instance, global_hydra)  # initialisation installs a copy
        for replacement in replacements:
            stack.enter_context(replace_attribute(*replacement))
        store.store("from_checkpoint", plan.base_config, package="_global_")
        OmegaConf.register_new_resolver("run_name", generate_run_name, use_cache=True, replace=True)
        OmegaConf.register_new_resolver("unless_set", resolve_unless_set, replace=True)
        yield


def compose_config(command: str, overrides: Sequence[str]) -> DictConfig:
    """Return `conf/COMMAND.yaml` with `overrides` and the `hydra` node. Needs `configure_hydra`."""
    with initialize_config_dir(str(get_bundled_path("conf")), version_base=HYDRA_VERSION_BASE):
        return compose(command, list(overrides), return_hydra_config=True)
