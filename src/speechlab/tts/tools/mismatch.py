"""Scores of the mismatch between recordings and their texts, from held-out predictions."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from speechlab.tts.alignment.aligner import Aligner, compute_observations
from speechlab.tts.data.sentences import AlignedSentence, Sentence, compute_state_means
from speechlab.tts.models.alphabet import FIRST_LETTER, STATES

_CODEBOOK_SIZE = 1000
_WORD_FRAMES = 60
_NORMAL_IQR = 1.35  # in standard deviations


class MismatchScorer:
    """Fits an aligner on `sentences`, and scores how well a recording matches a text.

    A frame's residual is its distance from the predicted state mean, minus its distance from the
    nearest of a random codebook of state means. The second term removes distortion that does not
    depend on the text, such as an unusual voice quality.

    Attributes:
        alignments, means: each sentence's alignment and held-out state means.
        scores: each sentence's result of `compute_score`.
    """

    def __init__(self, sentences: Sequence[Sentence], symbol_count: int, seed: int = 1) -> None:
        self.aligner = Aligner(symbol_count)
        self.alignments, self.means = self.aligner.fit(sentences, seed)
        self.inverse_std = self.aligner.variances.mean(0).rsqrt().numpy()
        all_means = np.concatenate(self.means)
        indices = np.random.default_rng(seed).permutation(len(all_means))[:_CODEBOOK_SIZE]
        self.codebook = all_means[indices] * self.inverse_std
        statistics = np.array(list(map(self._compute_statistics, self.alignments, self.means)))
        self.median = np.median(statistics, 0)
        lower, upper = np.quantile(statistics, [0.25, 0.75], 0)
        self.robust_std = np.maximum(upper - lower, 1e-3) / _NORMAL_IQR
        self.scores = ((statistics - self.median) / self.robust_std).mean(1)

    def compute_score(self, sentence: AlignedSentence, means: np.ndarray) -> float:
        """Return the mismatch as a robust z-score within the training sentences."""
        statistics = self._compute_statistics(sentence, means)
        return float(((statistics - self.median) / self.robust_std).mean())

    def compute_reversal_margins(self) -> np.ndarray:
        """Return how much better each text matches than its reversal; about 0 for a wrong text.

        Unlike `scores`, this remains informative when most of the texts are wrong.
        """
        reversals = [
            Sentence(np.r_[s.tokens[0], s.tokens[-2:0:-1], s.tokens[-1]], s.features)
            for s in self.alignments
        ]
        means = [self.aligner.predict_means(s.tokens, index) for index, s in enumerate(reversals)]
        backward = map(
            self._compute_residuals, self.aligner.align_sentences(reversals, means), means
        )
        forward = map(self._compute_residuals, self.alignments, self.means)
        return np.array([b.mean() - f.mean() for b, f in zip(backward, forward, strict=True)])

    def find_worst_token(self, sentence: AlignedSentence, means: np.ndarray) -> int:
        """Return the index of the token at which the smoothed residual is largest."""
        frame = _smooth_residuals(self._compute_residuals(sentence, means)).argmax()
        return int(np.searchsorted(np.cumsum(sentence.durations.sum(1)), frame, "right"))

    def _compute_statistics(self, sentence: AlignedSentence, means: np.ndarray) -> np.ndarray:
        """Return the mean residual of the letters' states, and the peak smoothed residual.

        The first detects letters that were not spoken; the second, speech that has no letters.
        """
        residuals = self._compute_residuals(sentence, means)
        by_token = compute_state_means(residuals[:, None], sentence.durations).reshape(-1, STATES)
        letter_mean = by_token[sentence.tokens >= FIRST_LETTER].mean()
        return np.array([letter_mean, _smooth_residuals(residuals).max()])

    def _compute_residuals(self, sentence: AlignedSentence, means: np.ndarray) -> np.ndarray:
        observations = compute_observations(sentence.features) * self.inverse_std
        predicted = (means * self.inverse_std).repeat(sentence.durations.ravel(), 0)
        nearest = (np.square(self.codebook).sum(1) - 2 * observations @ self.codebook.T).min(1)
        codebook_distances = np.sqrt(np.maximum(nearest + np.square(observations).sum(1), 0))
        return np.linalg.norm(observations - predicted, axis=1) - codebook_distances


def _smooth_residuals(residuals: np.ndarray) -> np.ndarray:
    return ndimage.uniform_filter1d(residuals, _WORD_FRAMES, mode="constant", cval=residuals.mean())
