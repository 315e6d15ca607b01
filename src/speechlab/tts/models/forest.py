"""The forest voice: trees that predict each state's spectrum, F0 and duration from its context."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt
from scipy.linalg import solveh_banded
from torch import nn

from speechlab.core.predictor import arguments
from speechlab.errors import SpeechlabError
from speechlab.tts.data.sentences import AlignedSentence, compute_state_means, to_duration_targets
from speechlab.tts.models.acoustic_features import PITCH
from speechlab.tts.models.context import build_state_context
from speechlab.tts.models.trees import Forest, TrainingSet
from speechlab.tts.predictor import Voice

_SPLIT_COEFFICIENTS = 16
_BASE_MIN_LEAF_SAMPLES = 12  # about Festvox's 50 frames
_PITCH_LEAF_FACTOR = 2
# The precision of the delta features, relative to that of the static features.
_SPECTRUM_DELTA_WEIGHT = 4.0
_PITCH_DELTA_WEIGHT = 40.0


def generate_trajectory(means: np.ndarray, delta_weight: float) -> np.ndarray:
    """Return the maximum-likelihood trajectory (MLPG; Tokuda et al., 2000), (frames, columns).

    `means` is (frames, 2 * columns): the static features, then their deltas.
    """
    statics, deltas = np.hsplit(means, 2)
    weighted_deltas = np.pad(delta_weight * (deltas[1:] + deltas[:-1]) / 2, ((1, 1), (0, 0)))
    weights = np.pad(np.full(len(statics) - 1, delta_weight), 1)
    banded_matrix = np.stack([1 + weights[:-1] + weights[1:], -weights[1:]])
    right_side = statics - np.diff(weighted_deltas, axis=0)
    return solveh_banded(banded_matrix, right_side, lower=True).astype(np.float32)


def _compute_state_targets(sentences: Sequence[AlignedSentence], columns: slice) -> np.ndarray:
    """Return each state's means of the feature `columns` and of their deltas."""
    targets = []
    for sentence in sentences:
        statics = sentence.features[:, columns].astype(np.float32)
        with_deltas = np.hstack([statics, np.gradient(statics, axis=0)])
        targets.append(compute_state_means(with_deltas, sentence.durations))
    return np.concatenate(targets)


class StreamForests(nn.Module):
    """One forest for each stream: spectrum, pitch and duration (stored as `timing`)."""

    def __init__(self) -> None:
        super().__init__()
        self.spectrum, self.pitch, self.timing = Forest(), Forest(), Forest()

    def fit(
        self,
        streams: Sequence[TrainingSet],
        tree_count: int,
        min_leaf_samples: int,
        feature_fraction: float,
        seed: int,
    ) -> None:
        """Fit the forests on the spectrum, pitch and duration `streams`, in that order."""
        forests = (self.spectrum, self.pitch, self.timing)
        leaf_sizes = (min_leaf_samples, min_leaf_samples * _PITCH_LEAF_FACTOR, min_leaf_samples)
        for forest, data, leaf_size in zip(forests, streams, leaf_sizes, strict=True):
            forest.fit(data, [data.weights > 0] * tree_count, leaf_size, feature_fraction, seed)

    def predict_features(self, token_context: np.ndarray, durations: np.ndarray) -> np.ndarray:
        """Return the (frames, features) for (tokens, STATES) `durations`."""
        context, frame_counts = build_state_context(token_context), durations.ravel()
        streams = ((self.spectrum, _SPECTRUM_DELTA_WEIGHT), (self.pitch, _PITCH_DELTA_WEIGHT))
        trajectories = [
            generate_trajectory(forest.predict(context).repeat(frame_counts, 0), delta_weight)
            for forest, delta_weight in streams
        ]
        return np.hstack(trajectories)


class ForestVoice(Voice):
    """An extra-trees voice, with a single-tree baseline. conf/model/forest.yaml has its keys."""

    def __init__(
        self,
        letters: str,
        sample_rate: int,
        cepstral_order: int,
        language: str | None,
        respellings: dict[str, str],
        credit: dict[str, str | None],
        sharpness: Annotated[float, Field(ge=1, le=2)],
        compression: Annotated[float, Field(ge=0, le=0.5)],
        filter_steps: NonNegativeInt,
        filter_channels: PositiveInt,
        trees: PositiveInt,
        leaf_states: PositiveInt,
        question_share: Annotated[float, Field(gt=0, le=1)],
        orthography: dict[str, Any] | None = None,
        lexicon: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(arguments(locals()))
        self.base, self.forests = StreamForests(), StreamForests()

    def fit(self, sentences: Sequence[AlignedSentence], seed: int) -> None:
        """Fit the baseline and the forests. The aligner must have been fitted."""
        token_context = np.concatenate([self.aligner.build_context(s.tokens) for s in sentences])
        durations = np.concatenate([sentence.durations for sentence in sentences])
        spectrum = _compute_state_targets(sentences, slice(PITCH))
        pitch = _compute_state_targets(sentences, slice(PITCH, None))
        state_context, weights = build_state_context(token_context), np.sqrt(durations.ravel())
        duration_targets = to_duration_targets(durations)
        streams = (
            TrainingSet(state_context, spectrum[:, :_SPLIT_COEFFICIENTS], spectrum, weights),
            TrainingSet(state_context, pitch[:, :1], pitch, weights),
            TrainingSet(token_context, duration_targets, duration_targets, np.ones(len(durations))),
        )
        self.base.fit(streams, 1, _BASE_MIN_LEAF_SAMPLES, 1.0, seed)
        settings = self.settings
        self.forests.fit(
            streams, settings["trees"], settings["leaf_states"], settings["question_share"], seed
        )

    def predict_duration_targets(self, tokens: np.ndarray) -> np.ndarray:
        """Return the duration forest's prediction, (tokens, STATES + 1)."""
        return self.forests.timing.predict(self.aligner.build_context(tokens))

    def predict_features(self, tokens: np.ndarray, durations: np.ndarray) -> np.ndarray:
        """Return the forests' features, (frames, columns)."""
        return self.forests.predict_features(self.aligner.build_context(tokens), durations)

    def predict_base_features(self, tokens: np.ndarray, durations: np.ndarray) -> np.ndarray:
        """Return the single-tree baseline's features, (frames, columns)."""
        return self.base.predict_features(self.aligner.build_context(tokens), durations)

    def transferable_weights(self, source: Any) -> Any:
        """Raise an error, because trees cannot be fine-tuned."""
        raise SpeechlabError("init_from is not supported for task=tts_forest. Use task=tts_neural.")
