"""Dropout with negligible CPU cost."""

from functools import lru_cache

import torch
from torch import Tensor, nn

_POOL_SIZE = 1 << 22


class PooledDropout(nn.Dropout):
    """Dropout that slices each mask from a precomputed pool, because sampling is slow on CPUs."""

    def forward(self, values: Tensor) -> Tensor:
        """Apply dropout. Non-CPU tensors and those above half the pool size use `nn.Dropout`."""
        size = values.numel()
        if not (self.training and self.p and values.is_cpu and size <= _POOL_SIZE // 2):
            return super().forward(values)
        start = int(torch.randint(_POOL_SIZE - size, ()))
        return values * _build_mask_pool(self.p, values.dtype)[start : start + size].view(
            values.shape
        )


@lru_cache(maxsize=4)
def _build_mask_pool(p: float, dtype: torch.dtype) -> Tensor:
    is_kept = torch.rand(_POOL_SIZE, generator=torch.Generator().manual_seed(0)) >= p
    return (is_kept / (1 - p)).to(dtype)
