"""Energy-based voice activity detection with a locally adaptive threshold."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_CONTEXT_RADIUS_S = 1.0
_SMOOTHING_S = 0.05
_MIN_RISE_DB = 1.5
_MIN_RISE_RATIO = 0.3  # of the range from the local minimum to the local maximum
_LOCAL_RANGE_DB = 30
_GLOBAL_RANGE_DB = 50
_SILENCE_DB = -100


def detect_speech_frames(level_db: Tensor, hop_s: float) -> Tensor:
    """Return a (recordings, frames) mask that is true for speech frames.

    Stationary signals, such as a tone or silence, have no speech frames.

    Args:
        level_db: (recordings, frames) frame levels.
        hop_s: the frame shift.
    """
    smoothing_radius, context_radius = (
        int(_SMOOTHING_S / hop_s / 2),
        round(_CONTEXT_RADIUS_S / hop_s),
    )
    smoothed_db = F.avg_pool1d(
        level_db, 2 * smoothing_radius + 1, 1, smoothing_radius, count_include_pad=False
    )
    local_max_db = F.max_pool1d(smoothed_db, 2 * context_radius + 1, 1, context_radius)
    local_min_db = -F.max_pool1d(-smoothed_db, 2 * context_radius + 1, 1, context_radius)
    contrast_db = (local_max_db - local_min_db).clamp(max=_LOCAL_RANGE_DB)
    threshold_db = (
        local_max_db - contrast_db + (_MIN_RISE_RATIO * contrast_db).clamp(min=_MIN_RISE_DB)
    )
    floor_db = (local_max_db.amax(-1, keepdim=True) - _GLOBAL_RANGE_DB).clamp(min=_SILENCE_DB)
    return level_db > torch.maximum(threshold_db, floor_db)


def find_runs(mask: np.ndarray) -> np.ndarray:
    """Return the (runs, 2) start and exclusive end indices of each run of true in `mask`."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
