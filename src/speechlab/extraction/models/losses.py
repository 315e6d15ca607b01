"""Signal-to-distortion measures in dB, computed in float32. Higher is better.

Each maps waveforms of shape (..., samples) to (...).
"""

from typing import Literal

import torch
from torch import Tensor

LossName = Literal["capped_snr", "se_si_sdr"]

_EPS = 1e-8
_MIN_ERROR_RATIO = 10 ** (-25 / 10)


def compute_si_sdr(estimate: Tensor, target: Tensor) -> Tensor:
    """Return the scale-invariant signal-to-distortion ratio (Le Roux et al., 2019)."""
    projection_norm, residual_norm = _compute_projection_norms(estimate, target)
    return 20 * (projection_norm / (residual_norm + _EPS) + _EPS).log10()


def compute_se_si_sdr(estimate: Tensor, target: Tensor) -> Tensor:
    """Return the silence-evaluating SI-SDR (Borsdorf et al., 2021).

    A silent `estimate` scores 0 dB, whether or not `target` is silent.
    """
    projection_norm, residual_norm = _compute_projection_norms(estimate, target)
    return 20 * ((projection_norm + _EPS).log10() - (residual_norm + _EPS).log10())


def compute_capped_snr(estimate: Tensor, target: Tensor, mixture: Tensor) -> Tensor:
    """Return an SNR that saturates at 25 dB, so that easy examples do not dominate the loss.

    It is not scale-invariant: `estimate` must have the level of `target`. For a silent `target`,
    it is the attenuation of `estimate` relative to `mixture`.
    """
    target_energy = target.float().square().sum(-1)
    mixture_energy = mixture.float().square().sum(-1)
    is_active = target_energy > _MIN_ERROR_RATIO * mixture_energy
    reference_energy = target_energy.where(is_active, mixture_energy) + _EPS
    error_energy = (_to_float32(estimate) - target.float()).square().sum(-1)
    return -10 * (error_energy / reference_energy + _MIN_ERROR_RATIO).log10()


def compute_objective(loss: LossName, estimate: Tensor, target: Tensor, mixture: Tensor) -> Tensor:
    """Return the measure that `loss` names. The training loss is its negative."""
    if loss == "se_si_sdr":
        return compute_se_si_sdr(estimate, target)
    return compute_capped_snr(estimate, target, mixture)


def _compute_projection_norms(estimate: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return the norms of the projection of `estimate` on `target`, and of the residual."""
    estimate, target = _to_float32(estimate), target.float()
    scale = (estimate * target).sum(-1, keepdim=True) / (target.square().sum(-1, True) + _EPS)
    return (scale * target).norm(dim=-1), (scale * target - estimate).norm(dim=-1)


def _to_float32(estimate: Tensor) -> Tensor:
    converted = estimate.float()
    if estimate.dtype == torch.float16 and converted.requires_grad:
        # Near silence, the gradient of the logarithm overflows float16.
        limit = torch.finfo(torch.float16).max
        converted.register_hook(lambda gradient: gradient.clamp(-limit, limit))
    return converted
