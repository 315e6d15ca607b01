"""Construction of Lightning's Trainer from the `trainer.*` keys, the hardware and the launcher."""

import os
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from pydantic import NonNegativeFloat, PositiveInt

from speechlab.errors import SpeechlabError, build_choice_error, require
from speechlab.training import distributed
from speechlab.training.callbacks.memory import HeapTrimmer
from speechlab.training.checkpoint_io import AtomicCheckpointIO
from speechlab.training.config import validate_keys, validate_value

VALIDATION_INTERVAL_KEYS = ("val_check_interval", "check_val_every_n_epoch")

_TEST_KEYS = ("accelerator", "limit_test_batches", "fast_dev_run")
_CALLBACK_HINT = "Add a callback with +callbacks.NAME._target_=lightning.pytorch.callbacks.{}."
# The arguments that a run sets itself, each with the alternative.
_FIXED_KEY_HINTS = {
    "callbacks": _CALLBACK_HINT.format("CLASS"),
    "default_root_dir": "Set hydra.run.dir.",
    "enable_checkpointing": "A run always saves. " + _CALLBACK_HINT.format("ModelCheckpoint"),
    "enable_model_summary": _CALLBACK_HINT.format("ModelSummary"),
    "enable_progress_bar": "A run shows its own progress.",
    "limit_predict_batches": "A run does not call Trainer.predict.",
    "logger": "Select loggers with logger=NAME.",
    "num_sanity_val_steps": "To check validation before a long run, use debug=fast_dev_run.",
    "plugins": "Use speechlab.build_task with your own Trainer.",
    "use_distributed_sampler": "The DataModule shards the batches.",
}
_ACCELERATORS = ("auto", "cpu", "cuda", "gpu")
_PRECISIONS = ("auto", "32", "32-true", "bf16-mixed", "16-mixed")
# The arguments whose ranges Lightning does not validate.
_ARGUMENT_ANNOTATIONS = {
    "accumulate_grad_batches": PositiveInt,
    "gradient_clip_val": NonNegativeFloat | None,
    "log_every_n_steps": PositiveInt,
}


def build_fit_trainer(
    settings: dict[str, Any], run_directory: Path, callbacks: list[Callback]
) -> Trainer:
    """Return the Trainer for training. `settings` holds the `trainer.*` keys."""
    limits = {key: settings[key] or -1 for key in ("max_steps", "max_epochs")}
    # `Budget` keeps the time, because Lightning's Timer synchronises the ranks at every step.
    settings = {"check_val_every_n_epoch": None} | settings | limits | {"max_time": None}
    if isinstance(settings.get("val_check_interval"), float):  # a fraction of an epoch
        settings["check_val_every_n_epoch"] = settings["check_val_every_n_epoch"] or 1
    trainer = _build_trainer(settings, run_directory, callbacks, _select_cluster_plugins(settings))
    require(
        trainer.world_size > 1 or not distributed.is_distributed_launch(),
        "Several processes were launched, but trainer.devices is 1. Set it to the number of "
        "processes per node, and trainer.num_nodes to the number of nodes.",
    )
    return trainer


def build_test_trainer(
    settings: dict[str, Any], run_directory: Path, is_evaluation: bool = False
) -> Trainer:
    """Return a single-process float32 Trainer for testing, and destroy any process group.

    A distributed test would count items more than once. Only an evaluation profiles its test.
    """
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    keys = {*_TEST_KEYS, "profiler"} if is_evaluation else set(_TEST_KEYS)
    test_settings = {key: settings[key] for key in keys & settings.keys()}
    devices = settings["devices"][:1] if isinstance(settings["devices"], list) else 1
    test_settings |= {"precision": 32, "devices": devices}
    return _build_trainer(test_settings, run_directory, [HeapTrimmer()], [LightningEnvironment()])


def describe_hardware(trainer: Trainer) -> str:
    """Return the GPU count and model, or the CPU thread count, over all ranks."""
    if trainer.strategy.root_device.type == "cuda":
        return f"{trainer.world_size} x {torch.cuda.get_device_name()}"
    thread_count = trainer.world_size * torch.get_num_threads()
    return "1 CPU thread" if thread_count == 1 else f"{thread_count} CPU threads"


def _select_cluster_plugins(settings: dict[str, Any]) -> list[Any]:
    """Return the cluster environment of a SLURM job. Lightning detects the other launchers."""
    if not SLURMEnvironment.detect() or "TORCHELASTIC_RUN_ID" in os.environ:
        return []
    if not distributed.is_srun_launch():
        # A batch script's one process starts the other ranks, whatever SLURM_NTASKS is.
        require(
            settings["num_nodes"] == 1 or "NODE_RANK" in os.environ,
            f"trainer.num_nodes={settings['num_nodes']} requires starting the command with srun.",
        )
        return [LightningEnvironment()]
    try:
        # Lightning's requeueing writes separate checkpoints; a run resumes from last.ckpt.
        return [SLURMEnvironment(auto_requeue=False)]
    except RuntimeError as error:
        raise SpeechlabError(f"Invalid SLURM settings: {error}") from error


def _build_trainer(
    settings: dict[str, Any], run_directory: Path, callbacks: list[Callback], plugins: list[Any]
) -> Trainer:
    for key in settings.keys() & _FIXED_KEY_HINTS:
        raise SpeechlabError(f"trainer.{key} cannot be set. {_FIXED_KEY_HINTS[key]}")
    validate_keys(Trainer, "trainer", settings, _FIXED_KEY_HINTS)
    for key in _ARGUMENT_ANNOTATIONS.keys() & settings.keys():
        validate_value(f"trainer.{key}", settings[key], _ARGUMENT_ANNOTATIONS[key])
    accelerator = _resolve_accelerator(settings["accelerator"])
    precision = _resolve_precision(settings["precision"], accelerator)
    settings = settings | {"accelerator": accelerator, "precision": precision}
    try:
        trainer = Trainer(
            **settings,
            num_sanity_val_steps=0,
            use_distributed_sampler=False,
            default_root_dir=run_directory,
            callbacks=callbacks,
            plugins=[AtomicCheckpointIO(), *plugins],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        if cluster := getattr(trainer.strategy, "cluster_environment", None):
            cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise SpeechlabError(f"Invalid trainer.* settings: {error}") from error
    return trainer


def _resolve_accelerator(requested: str) -> str:
    """Return "cuda" or "cpu". MPS lacks operators that the models use, so macOS uses the CPU."""
    if requested not in _ACCELERATORS:
        raise build_choice_error("trainer.accelerator", requested, _ACCELERATORS)
    has_cuda = requested != "cpu" and torch.cuda.is_available()
    require(
        has_cuda or requested in ("auto", "cpu"),
        f"trainer.accelerator={requested}, but PyTorch finds no CUDA GPU. Choose from: auto, cpu.",
    )
    return "cuda" if has_cuda else "cpu"


def _resolve_precision(requested: str | int, accelerator: str) -> str:
    """Resolve "auto" to bfloat16 only with native support: emulation is slower than float32."""
    if str(requested) not in _PRECISIONS:
        raise build_choice_error("trainer.precision", requested, _PRECISIONS)
    if requested != "auto":
        return str(requested)
    if accelerator == "cuda":
        has_native_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return "bf16-mixed" if has_native_bfloat16 else "16-mixed"
    return "bf16-mixed" if torch.cpu._is_avx512_bf16_supported() else "32-true"
