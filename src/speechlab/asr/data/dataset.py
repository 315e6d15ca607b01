"""Packed batches of cached features."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset

from speechlab.asr.data.augmentation import AugmentationPlan, Augmenter
from speechlab.corpora.record import Utterance
from speechlab.training.batching import BatchPlan
from speechlab.training.cache import CacheEntry


def count_min_ctc_frames(tokens: Sequence[object]) -> int:
    """Return the shortest CTC path's length: a frame a token, and a blank between repeats."""
    return len(tokens) + sum(left == right for left, right in pairwise(tokens))


class Example:
    """An utterance with its tokens, their vocabulary indices (`target`) and its cached features.

    It is not a dataclass, which Lightning would traverse for tensors at every step.
    """

    __slots__ = ("features", "target", "tokens", "utterance")

    def __init__(
        self, utterance: Utterance, tokens: list[str], target: list[int], features: CacheEntry
    ) -> None:
        self.utterance = utterance
        self.tokens = tokens
        self.target = target
        self.features = features


class Batch(NamedTuple):
    """Utterances packed end to end, with no padding."""

    features: torch.Tensor  # (frames of all utterances, size)
    lengths: list[int]  # after augmentation
    targets: torch.Tensor  # (tokens of all utterances,)
    target_lengths: list[int]
    examples: list[Example]  # for scoring; empty in training
    augmentation: AugmentationPlan | None  # in training; applied to `features` on the device


@dataclass
class BatchDataset(Dataset[Batch]):
    """Loads the batch of a `BatchPlan`, and samples its augmentation if there is an `augmenter`.

    A training batch may also get one of the `nonspeech` clips, with an empty target.
    """

    examples: list[Example]
    augmenter: Augmenter | None = None
    nonspeech: Sequence[CacheEntry] = ()

    def __getitem__(self, plan: BatchPlan) -> Batch:
        examples = [self.examples[index] for index in plan.indices]
        targets, augmentation = [example.target for example in examples], None
        if self.augmenter:
            rng = np.random.default_rng(plan.seed)
            features = [
                self.augmenter.load_features(example.utterance, example.features, rng)
                for example in examples
            ]
            if self.nonspeech and rng.random() < self.augmenter.settings.nonspeech_share:
                features.append(self.nonspeech[int(rng.integers(len(self.nonspeech)))].load())
                targets.append([])
            min_lengths = list(map(count_min_ctc_frames, targets))
            features, lengths, augmentation = self.augmenter.sample_plan(features, min_lengths, rng)
        else:
            features = [example.features.load() for example in examples]
            lengths = [len(frames) for frames in features]
        return Batch(
            torch.from_numpy(np.concatenate(features)),
            lengths,
            torch.tensor([index for target in targets for index in target], dtype=torch.long),
            list(map(len, targets)),
            [] if augmentation else examples,
            augmentation,
        )
