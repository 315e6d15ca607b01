"""The item that the validation and test loaders serve."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from speechlab.corpora.record import Utterance
from speechlab.speaker_id.data.conditions import Condition
from speechlab.training.cache import CacheEntry

_CLIP_S = 3  # short enough that errors are frequent, and so measurable
_MAX_CLIPS_PER_UTTERANCE = 3


class Trial:
    """An utterance under one condition, with the cache entries of its features.

    It is not a dataclass, which Lightning would traverse in search of tensors.

    Attributes:
        frames: the packed frames.
        embeddings: a row for a whole test utterance, or for each clip of a validation utterance.
            It is None if the model has no embedding.
        has_speech: the neural VAD's decision on a test utterance.
    """

    __slots__ = ("condition", "embeddings", "frames", "has_speech", "test_list", "utterance")

    def __init__(
        self,
        utterance: Utterance,
        frames: CacheEntry,
        condition: Condition,
        embeddings: CacheEntry | None = None,
        has_speech: bool = True,
    ) -> None:
        self.utterance, self.frames, self.condition = utterance, frames, condition
        self.embeddings, self.has_speech = embeddings, has_speech
        self.test_list = condition.name or utterance.test_list or "held_out"

    def load_embeddings(self, device: torch.device) -> Tensor | None:
        """Return the rows of `embeddings`, if there are any."""
        return (
            torch.from_numpy(self.embeddings.load()).to(device).float() if self.embeddings else None
        )


def select_validation_clips(frame_count: int, hop_s: float) -> list[slice]:
    """Return the frame ranges of the first few equal parts of an utterance."""
    indices = np.array_split(np.arange(frame_count), max(round(frame_count * hop_s / _CLIP_S), 1))
    boundaries = np.cumsum([0, *map(len, indices[:_MAX_CLIPS_PER_UTTERANCE])]).tolist()
    return [slice(start, stop) for start, stop in pairwise(boundaries)]
