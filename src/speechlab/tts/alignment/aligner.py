"""A grapheme forced aligner that is trained on recordings and their transcripts alone.

After the flat start, Viterbi training estimates three states per letter. A forest then predicts
each state's mean from its context, and the data is realigned. Each training sentence is aligned by
the trees from which it was held out, so that an alignment error cannot reinforce itself. A voice
then refines the alignments with all trees, which segments equal contexts equally.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from speechlab.audio.mel_cepstrum import FESTVOX_ORDER
from speechlab.tts.alignment.flat_start import fit_flat_start, tie_breaks_to_silence
from speechlab.tts.alignment.trellis import Trellis, compute_durations
from speechlab.tts.data.sentences import AlignedSentence, Sentence, compute_state_means
from speechlab.tts.models.alphabet import FIRST_LETTER, SPACE, START, STATES
from speechlab.tts.models.context import build_state_context, build_token_context
from speechlab.tts.models.trees import Forest, TrainingSet

_STATIC_COEFFICIENTS = FESTVOX_ORDER + 1
_LOW_ORDER_COEFFICIENTS = 13
_SPLIT_COEFFICIENTS = 8
_EMBEDDING_SIZE = 6
_VITERBI_ITERATIONS = 3
_TREES_PER_ITERATION = (12, 12, 12, 24)
_TREES_BEFORE_REFINEMENT, _TREES_PER_REFINEMENT = (9, 9, 9), (12, 12, 18)
_FOLD_COUNT = 3
_MIN_LEAF_SAMPLES = 3
_FEATURE_FRACTION = 0.8
_PRIOR_FRAMES = 30


def compute_observations(features: np.ndarray) -> np.ndarray:
    """Return 25 mel-cepstral coefficients and the deltas of the first 13, (frames, 38)."""
    cepstra = features[:, :_STATIC_COEFFICIENTS].astype(np.float32)
    padded = np.pad(cepstra[:, :_LOW_ORDER_COEFFICIENTS], ((2, 2), (0, 0)), mode="edge")
    deltas = 0.3 * (2 * (padded[4:] - padded[:-4]) + padded[3:-1] - padded[1:-3])
    return np.hstack([cepstra, deltas])


class Aligner(nn.Module):
    """An HMM whose state means come from a context-dependent regression forest."""

    traits: Tensor  # grapheme embeddings, (symbols, _EMBEDDING_SIZE); the name is stored
    variances: Tensor  # (symbols * STATES, dimensions)

    def __init__(self, symbol_count: int) -> None:
        super().__init__()
        self.forest = Forest()
        self.register_buffer("traits", torch.zeros(symbol_count, _EMBEDDING_SIZE))
        dimensions = _STATIC_COEFFICIENTS + _LOW_ORDER_COEFFICIENTS
        self.register_buffer("variances", torch.ones(symbol_count * STATES, dimensions))

    def build_context(self, tokens: np.ndarray) -> np.ndarray:
        """Return (tokens, context features), using the trained grapheme embeddings."""
        return build_token_context(tokens, self.traits.cpu().numpy())

    def predict_means(self, tokens: np.ndarray, held_out_index: int | None = None) -> np.ndarray:
        """Return each state's mean observation, (tokens * STATES, dimensions).

        With `held_out_index`, only the trees that were not fitted on that sentence are used.
        """
        trees = slice(None)
        if held_out_index is not None:
            trees = slice(held_out_index % _FOLD_COUNT, None, _FOLD_COUNT)
        return self.forest.predict(build_state_context(self.build_context(tokens)), trees)

    def align_sentences(
        self, sentences: Sequence[Sentence], means: Sequence[np.ndarray] | None = None
    ) -> list[AlignedSentence]:
        """Return the Viterbi alignments. `means` replaces the results of `predict_means`."""
        observations = [compute_observations(sentence.features) for sentence in sentences]
        means = means or [self.predict_means(sentence.tokens) for sentence in sentences]
        return _attach_durations(sentences, self._compute_durations(sentences, observations, means))

    def fit(
        self, sentences: Sequence[Sentence], seed: int, refine: bool = False
    ) -> tuple[list[AlignedSentence], list[np.ndarray]]:
        """Train the aligner, and return each sentence's alignment and its state means.

        The means are held out, unless `refine`, which makes the alignments easier to predict.
        """
        observations = [compute_observations(sentence.features) for sentence in sentences]
        state_ids = [_get_state_ids(sentence.tokens) for sentence in sentences]
        symbol_means, symbol_variances = fit_flat_start(sentences, observations, len(self.traits))
        self.variances.copy_(torch.from_numpy(symbol_variances.repeat(STATES, 0)))
        mean_table = symbol_means.repeat(STATES, 0)
        means = [mean_table[ids] for ids in state_ids]
        for iteration in range(_VITERBI_ITERATIONS):
            durations = self._compute_durations(sentences, observations, means)
            if iteration == 0:  # a letter's states are still identical, so segment it uniformly
                thirds = np.arange(STATES + 1)
                durations = [np.diff(d.sum(1, keepdims=True) * thirds // STATES) for d in durations]
            mean_table = self._average_by_state(state_ids, observations, durations)
            means = [mean_table[ids] for ids in state_ids]
            self._fit_variances(state_ids, observations, durations, means)
        self.traits.copy_(torch.from_numpy(_compute_embeddings(mean_table)))
        contexts = [build_state_context(self.build_context(s.tokens)) for s in sentences]
        held_out_schedule = _TREES_BEFORE_REFINEMENT if refine else _TREES_PER_ITERATION
        schedule = (*held_out_schedule, *(_TREES_PER_REFINEMENT if refine else ()))
        for iteration, tree_count in enumerate(schedule):
            forest_seed = seed + 100 * iteration
            means = self._fit_forest(contexts, observations, durations, tree_count, forest_seed)
            if iteration >= len(held_out_schedule):
                means = list(map(self.forest.predict, contexts))
            self._fit_variances(state_ids, observations, durations, means)
            durations = self._compute_durations(sentences, observations, means)
        return _attach_durations(sentences, durations), means

    def _compute_durations(
        self,
        sentences: Sequence[Sentence],
        observations: list[np.ndarray],
        means: Sequence[np.ndarray],
    ) -> list[np.ndarray]:
        variances = self.variances.cpu().numpy()
        trellises = [
            Trellis(s.tokens, frames, state_means, variances[_get_state_ids(s.tokens)], s.bounds)
            for s, frames, state_means in zip(sentences, observations, means, strict=True)
        ]
        return compute_durations(trellises)

    def _fit_forest(
        self,
        contexts: list[np.ndarray],
        observations: list[np.ndarray],
        durations: list[np.ndarray],
        tree_count: int,
        seed: int,
    ) -> list[np.ndarray]:
        """Fit the forest, and return each sentence's out-of-fold state means."""
        fold_count = min(_FOLD_COUNT, len(observations))
        state_counts = [len(context) for context in contexts]
        sample_folds = np.repeat(np.arange(len(observations)) % fold_count, state_counts)
        held_out_folds = np.arange(tree_count) % fold_count
        frame_counts = np.concatenate(durations).ravel()
        targets = np.concatenate(list(map(compute_state_means, observations, durations)))
        inputs = np.concatenate(contexts)
        data = TrainingSet(inputs, targets[:, :_SPLIT_COEFFICIENTS], targets, np.sqrt(frame_counts))
        masks = [
            (frame_counts > 0) & ((sample_folds != fold) | (fold_count == 1))
            for fold in held_out_folds
        ]
        self.forest.fit(data, masks, _MIN_LEAF_SAMPLES, _FEATURE_FRACTION, seed)
        predicted = np.empty_like(targets)
        for fold in range(fold_count):
            in_fold = sample_folds == fold
            predicted[in_fold] = self.forest.predict(inputs[in_fold], held_out_folds == fold)
        return np.split(predicted, np.cumsum(state_counts)[:-1])

    def _average_by_state(
        self, state_ids: list[np.ndarray], values: Iterable[np.ndarray], durations: list[np.ndarray]
    ) -> np.ndarray:
        """Return the mean of `values` for each state id, smoothed towards the global mean."""
        frame_counts, ids = np.concatenate(durations).ravel(), np.concatenate(state_ids)
        means = np.concatenate(list(map(compute_state_means, values, durations)))
        sums = means * frame_counts[:, None]
        prior = _PRIOR_FRAMES * sums.sum(0) / frame_counts.sum()
        totals = np.tile(prior, (len(self.variances), 1))
        np.add.at(totals, ids, sums)
        counts = np.bincount(ids, frame_counts, len(totals)) + _PRIOR_FRAMES
        return (totals / counts[:, None]).astype(np.float32)

    def _fit_variances(
        self,
        state_ids: list[np.ndarray],
        observations: list[np.ndarray],
        durations: list[np.ndarray],
        means: list[np.ndarray],
    ) -> None:
        squared_errors = (
            np.square(frames - state_means.repeat(frame_counts.ravel(), 0)) + 1e-5
            for frames, state_means, frame_counts in zip(
                observations, means, durations, strict=True
            )
        )
        variances = self._average_by_state(state_ids, squared_errors, durations)
        # The geometric mean with the pooled variance keeps a letter with several pronunciations
        # from absorbing its neighbours' frames.
        self.variances.copy_(torch.from_numpy(np.sqrt(variances * variances.mean(0))))


def _attach_durations(
    sentences: Sequence[Sentence], durations: list[np.ndarray]
) -> list[AlignedSentence]:
    pairs = zip(sentences, durations, strict=True)
    return [AlignedSentence(s.tokens, s.features, frame_counts) for s, frame_counts in pairs]


def _get_state_ids(tokens: np.ndarray) -> np.ndarray:
    return (tie_breaks_to_silence(tokens)[:, None] * STATES + np.arange(STATES)).ravel()


def _compute_embeddings(mean_table: np.ndarray) -> np.ndarray:
    """Return the PCA of each symbol's middle state, which replaces a phone set's features."""
    cepstra = mean_table[1::STATES, :_LOW_ORDER_COEFFICIENTS]
    centred = cepstra - cepstra[FIRST_LETTER:].mean(0)
    _, eigenvectors = np.linalg.eigh(centred[FIRST_LETTER:].T @ centred[FIRST_LETTER:])
    axes = eigenvectors[:, ::-1][:, :_EMBEDDING_SIZE]
    embeddings = centred @ (axes * np.where(axes[0] < 0, -1, 1))
    embeddings[:FIRST_LETTER] = embeddings[START]
    embeddings[SPACE] = (embeddings[START] + embeddings[FIRST_LETTER:].min(0)) / 2
    return embeddings
