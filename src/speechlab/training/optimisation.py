"""The optimisers and learning-rate schedulers of `AdamModule`."""

import sys
from typing import Any

import torch
from lightning.pytorch.utilities.types import LRSchedulerConfigType
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from speechlab.nn.muon import Muon

_ADAM_BETAS = (0.9, 0.98)


def build_adamw(
    groups: list[dict[str, Any]], lr: float, weight_decay: float, precision: str
) -> Optimizer:
    """Return AdamW over the parameter `groups`."""
    return torch.optim.AdamW(
        groups,
        lr=lr,
        betas=_ADAM_BETAS,
        weight_decay=weight_decay,
        # In float16, a fused optimiser would unscale the gradients only after clipping.
        fused=precision != "16-mixed",
    )


def build_muon(module: nn.Module, lr: float, weight_decay: float, precision: str) -> Optimizer:
    """Return Muon for the weight matrices of `module`, with AdamW for its other parameters.

    Small networks converge in fewer steps than with AdamW alone.
    """
    matrices, other_parameters = [], []
    for name, parameter in module.named_parameters():
        if "weight" in name and parameter.ndim == 2:
            matrices.append(parameter)
        else:
            other_parameters.append(parameter)
    dtype = torch.bfloat16 if precision == "bf16-mixed" else torch.float32
    return Muon(
        matrices,
        other_parameters,
        dtype,
        lr=lr,
        weight_decay=weight_decay,
        betas=_ADAM_BETAS,
        foreach=True,
    )


def keep_hyperparameters_on_resume(optimizer: Optimizer, has_stateful_scheduler: bool) -> None:
    """Make the current hyperparameters take precedence over those that a checkpoint restores.

    A stateful scheduler owns the learning rate, so with one the restored rate is kept.
    """
    # The restored state's devices and types depend on the implementation flags.
    restored_keys = {"params", "fused", "foreach", "capturable"}
    if has_stateful_scheduler:
        restored_keys.add("lr")
    configured_groups = [
        {key: group[key] for key in group.keys() - restored_keys}
        for group in optimizer.param_groups
    ]

    def restore_hyperparameters(optimizer: Optimizer) -> None:
        for group, configured in zip(optimizer.param_groups, configured_groups, strict=True):
            group.update(configured)

    optimizer.register_load_state_dict_post_hook(restore_hyperparameters)


def build_scheduler_config(
    scheduler: LRScheduler, interval: str = "step", monitor: str | None = None
) -> LRSchedulerConfigType:
    """Return Lightning's description of `scheduler`, which steps once a "step" or "epoch"."""
    config: Any = {"scheduler": scheduler, "interval": interval}
    if isinstance(scheduler, ReduceLROnPlateau):
        # Validations follow neither interval, so the module steps it after each of them.
        config |= {"monitor": monitor, "frequency": sys.maxsize}
    return config
