"""The neural voice's training batches, and the targets that depend on an alignment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from speechlab.nn.packing import move_to_device
from speechlab.training.batching import BatchPlan
from speechlab.tts.data.sentences import (
    AlignedSentence,
    Sentence,
    compute_state_means,
    to_duration_targets,
)


class Batch(NamedTuple):
    """Packed sentences. The NumPy arrays stay on the CPU."""

    tokens: Tensor  # (tokens,)
    features: Tensor  # (frames, features)
    lengths: np.ndarray  # token counts and frame counts, (2, sentences)
    indices: np.ndarray  # into the training split, (sentences,)


class BatchDataset(Dataset[Batch]):
    """Maps a `BatchPlan` to its packed sentences."""

    def __init__(self, sentences: Sequence[Sentence]) -> None:
        self.sentences = sentences

    def __getitem__(self, plan: BatchPlan) -> Batch:
        sentences = [self.sentences[index] for index in plan.indices]
        return Batch(
            torch.from_numpy(np.concatenate([s.tokens for s in sentences])),
            torch.from_numpy(np.concatenate([s.features for s in sentences])).float(),
            np.array([(len(s.tokens), len(s.features)) for s in sentences]).T,
            np.array(plan.indices),
        )


class AlignmentTargets:
    """The training split's alignment-dependent targets, precomputed for each sentence."""

    def __init__(self, sentences: Sequence[AlignedSentence]) -> None:
        self.durations = [sentence.durations for sentence in sentences]
        self.duration_targets = list(map(to_duration_targets, self.durations))
        self.state_means = [
            compute_state_means(s.features, s.durations).astype(np.float16) for s in sentences
        ]

    def gather_batch(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the targets of `batch`, packed in its order.

        Returns:
            The state durations, (tokens, STATES), on the CPU; and on the batch's device, the
            duration targets, (tokens, STATES + 1), and state means, (states, features).
        """
        durations, duration_targets, state_means = (
            torch.from_numpy(np.concatenate([arrays[index] for index in batch.indices]))
            for arrays in (self.durations, self.duration_targets, self.state_means)
        )
        device = batch.tokens.device
        return (
            durations,
            move_to_device(duration_targets, device),
            move_to_device(state_means, device).float(),
        )
