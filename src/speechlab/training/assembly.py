"""Construction of a task's LightningModule and DataModule from a resolved configuration."""

import inspect
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from lightning.pytorch import seed_everything
from pydantic import Field, NonNegativeFloat
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from speechlab.core.checkpoint import Checkpoint
from speechlab.core.predictor import Predictor
from speechlab.core.targets import TARGET_KEY
from speechlab.core.tasks import Task, find_task
from speechlab.corpora.overlap import DataHashes
from speechlab.corpora.readers.registry import read_corpora
from speechlab.errors import require
from speechlab.training.callbacks.factory import build_standalone_callbacks
from speechlab.training.config import build_from_config, validate_value
from speechlab.training.datamodule import TaskData
from speechlab.training.module import AdamModule, TaskModule
from speechlab.training.predictor_factory import build_predictor, load_predictor
from speechlab.training.targets import Target

Config = dict[str, Any]

# The `data.*` keys of `read_corpora`.
_READER_KEYS = ("name", "root", "formats", "encoding", "language", "path_root")
# The `optimizer.*` keys that `optimizer._target_` takes over from the module.
_OPTIMIZER_KEYS = ("lr", "weight_decay")
# The `optimizer.*` keys that each `_target_` makes obsolete. They are then null by default.
_REPLACED_KEYS = {"optimizer": ("muon",), "scheduler": ("warmup_share", "decay_share")}


def build_task(config: Config) -> tuple[TaskModule, TaskData]:
    """Return the module and the DataModule of a new run, for any Lightning Trainer."""
    source = Checkpoint.read(config["init_from"]) if config["init_from"] else None
    module, data = build_training_task(config, source)
    module.build_callbacks = partial(build_standalone_callbacks, config)
    module.build_callbacks()  # validates the budget
    return module, data


def build_training_task(
    config: Config, source: Checkpoint | None, resume: bool = False
) -> tuple[TaskModule, TaskData]:
    """Return the module and the DataModule, and add the corpus-dependent values to `config`.

    Args:
        config: the resolved configuration.
        source: the checkpoint of `init_from`, or `last.ckpt` if `resume`.
        resume: whether the run continues from `source`.
    """
    _seed_generators(config)
    task_name, model_name = config["task"]["name"], config["model"]["name"]
    task = find_task(task_name)
    data = _build_datamodule(task, config, initial_hashes=source.seen if source else None)
    config["data"] |= data.resolved_config
    predictor = data.predictor = build_predictor(task, config, data, source, resume)
    stored_config = {key: value for key, value in config.items() if key != "trust"}
    predictor.origin = Checkpoint(task_name, model_name, predictor.settings, {}, stored_config, {})
    predictor.seen = source.seen if source else {}
    return _build_module(task, config, predictor), data


def build_evaluation_task(config: Config, checkpoint: Checkpoint) -> tuple[TaskModule, TaskData]:
    """Return the module of `checkpoint`, and a DataModule with only a test split."""
    _seed_generators(config)
    task = find_task(checkpoint.task)
    data = _build_datamodule(task, config, checkpoint.seen)
    data.predictor = load_predictor(checkpoint, config)
    return task.import_component("module")(data.predictor), data


def _seed_generators(config: Config) -> None:
    seed = validate_value("seed", config["seed"], Annotated[int, Field(ge=0, lt=2**32)])
    seed_everything(seed, verbose=False)


def _build_datamodule(
    task: Task,
    config: Config,
    data_hashes: DataHashes | None = None,
    initial_hashes: DataHashes | None = None,
) -> TaskData:
    """Return the task's DataModule.

    Args:
        task: the task.
        config: the resolved configuration.
        data_hashes: for an evaluation, those of its checkpoint.
        initial_hashes: for a run that resumes or has `init_from`, those of that checkpoint.
    """
    settings = dict(config["data"])
    reader_settings = {key: settings.pop(key) for key in _READER_KEYS}
    reader_settings["cache_dir"] = settings["cache_dir"]
    corpus = build_from_config(read_corpora, "data", reader_settings)
    corpus.cache_directory = Path(settings["cache_dir"])
    corpus.initial_hashes = initial_hashes
    data = build_from_config(
        task.import_component("datamodule"),
        "data",
        settings,
        corpus,
        data_hashes,
        supplied={"seed": config["seed"]},
    )
    data.exclude_shared_audio()  # a task may set its splits without `assign_splits`
    return data


def _build_module(task: Task, config: Config, predictor: Predictor) -> TaskModule:
    """Return the task's module, with the optimiser and the scheduler of `config`."""
    module_class = task.import_component("module")
    settings, scheduler_settings = dict(config["optimizer"]), dict(config["scheduler"])
    if not issubclass(module_class, AdamModule):
        require(
            TARGET_KEY not in settings and not scheduler_settings,
            f"task={config['task']['name']} has its own fitting procedure, so it takes neither "
            "optimizer._target_ nor scheduler.* keys.",
        )
        return build_from_config(module_class, "optimizer", settings, predictor)

    for group, keys in _REPLACED_KEYS.items():
        for key in keys if TARGET_KEY in config[group] else ():
            require(
                settings.pop(key, None) is None,
                f"optimizer.{key} has no effect with {group}._target_. Set it to null.",
            )
    custom_optimizer = None
    if TARGET_KEY in settings:
        module_keys = inspect.signature(module_class).parameters.keys() - _OPTIMIZER_KEYS
        arguments = {
            key: value
            for key in settings.keys() - module_keys
            if (value := settings.pop(key)) is not None
        }
        custom_optimizer = Target.from_config("optimizer", arguments, Optimizer)
    module = build_from_config(module_class, "optimizer", settings, predictor)
    module.custom_optimizer = custom_optimizer
    if scheduler_settings:
        interval = scheduler_settings.pop("interval", "step")
        module.scheduler_interval = validate_value(
            "scheduler.interval", interval, Literal["step", "epoch"]
        )
        module.custom_scheduler = Target.from_config("scheduler", scheduler_settings, LRScheduler)
    module.default_gradient_clip = validate_value(
        "trainer.gradient_clip_val", config["trainer"]["gradient_clip_val"], NonNegativeFloat | None
    )
    return module
