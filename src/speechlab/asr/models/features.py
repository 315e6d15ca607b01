"""The last step of feature extraction, shared by training, inference, streaming and export."""

from torch import Tensor
from torch.nn import functional as F

TAIL_FRAMES = 12  # padding in which CTC can finish a word that lasts to the end of the audio


def finalise_features(log_mel: Tensor, is_last: bool = True) -> Tensor:
    """Return (frames, n_mels) `log_mel` in float16, as the feature cache stores it.

    `TAIL_FRAMES` of zeros are appended if `is_last`, which marks the end of a recording.
    """
    return F.pad(log_mel, (0, 0, 0, TAIL_FRAMES if is_last else 0)).half()
