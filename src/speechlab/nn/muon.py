"""Muon (Jordan et al., 2024): orthogonalised momentum for matrices, and AdamW for the rest."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 4
_MAX_BLOCK_ROWS = 128  # splitting larger matrices into blocks is cheaper and trains as well
_ADAM_RMS = 0.2  # of a typical AdamW update, so that one learning rate serves both


class Muon(torch.optim.AdamW):
    """One optimiser for all parameters.

    Unlike `torch.optim.Muon`, it accepts non-matrix parameters and does not require bfloat16,
    which many CPUs emulate.

    Args:
        matrices: the parameters that Muon updates. Axes after the first are flattened.
        other_parameters: the parameters that AdamW updates.
        dtype: the precision of the Newton-Schulz iterations.
        adamw_options: AdamW's arguments. `lr` and `weight_decay` apply to both groups.
    """

    def __init__(
        self,
        matrices: Iterable[Tensor],
        other_parameters: Iterable[Tensor],
        dtype: torch.dtype,
        **adamw_options: Any,
    ) -> None:
        super().__init__(
            [{"params": list(matrices)}, {"params": list(other_parameters)}], **adamw_options
        )
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update all parameters, and return the loss of `closure` if there is one."""
        with torch.enable_grad():
            loss = closure() if closure else None
        group, matrices_by_shape = self.param_groups[0], defaultdict(list)
        for matrix in (matrix for matrix in group["params"] if matrix.grad is not None):
            matrices_by_shape[matrix.shape].append(matrix)
        for shape, matrices in matrices_by_shape.items():
            gradients = torch.stack([matrix.grad for matrix in matrices]).flatten(2)
            state = self.state[matrices[0]]
            if not state:
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(gradients))
            momentum = state["momentum"].lerp_(gradients, 1 - _MOMENTUM)
            nesterov_updates = gradients.lerp_(momentum, _MOMENTUM)
            step_size = group["lr"] * _ADAM_RMS * max(nesterov_updates.shape[1:]) ** 0.5
            updates = orthogonalise_matrices(nesterov_updates.to(self.dtype))
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.add_(update.reshape(shape), alpha=-step_size)
                matrix.grad = None  # so that AdamW skips it
        super().step()
        return loss


def orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Return (count, rows, columns) `matrices` with singular values near 1, by Newton-Schulz."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise_matrices(matrices.mT).mT
    if matrices.shape[1] > _MAX_BLOCK_ROWS and matrices.shape[1] % 2 == 0:
        halves = matrices.reshape(2 * len(matrices), -1, matrices.shape[2])
        return orthogonalise_matrices(halves).reshape(matrices.shape)
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    values = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = values @ values.mT
        values = values.baddbmm(
            gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), values, beta=linear
        )
    return values
