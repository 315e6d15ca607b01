"""Greedy CTC decoding, with no lexicon or language model."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from speechlab.asr.decoding.hypothesis import DecodedWord, Hypothesis, Spike, split_at_spaces
from speechlab.asr.models.vocabulary import BLANK, Vocabulary


class GreedySearch:
    """Incremental argmax decoding, with the interface of the beam search."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.spikes: list[Spike] = []
        self.frame_count = 0
        self.last_index = BLANK

    def decode_frames(self, log_probs: np.ndarray) -> None:
        """Decode the next (frames, vocabulary size) log-probabilities."""
        if not len(log_probs):
            return
        symbols = self.vocabulary.symbols
        self.spikes += extract_greedy_spikes(log_probs, symbols, self.frame_count, self.last_index)
        self.frame_count += len(log_probs)
        self.last_index = log_probs[-1].argmax()

    def get_hypotheses(self, is_final: bool = True, start_frame: int = 0) -> list[Hypothesis]:
        """Return the single hypothesis of the spikes from `start_frame` on.

        Characters are grouped into words at space tokens. Any other unit is a word by itself.
        """
        start = bisect_left(self.spikes, start_frame, key=lambda spike: spike.frame)
        spikes = self.spikes[start:]
        if self.vocabulary.units == "chars":
            runs = split_at_spaces(spikes)
        else:
            runs = [[spike] for spike in spikes]
        words = [DecodedWord("".join(spike.unit for spike in run), run) for run in runs]
        return [Hypothesis(0, words)]


def extract_greedy_spikes(
    log_probs: np.ndarray,
    symbols: Sequence[str],
    first_frame: int = 0,
    previous_index: int = BLANK,
) -> list[Spike]:
    """Return the spikes of the CTC argmax path.

    Repeats are merged before blanks are removed, so `天 _ 天` remains two tokens.

    Args:
        log_probs: (frames, 1 + len(symbols)), with the blank at index 0.
        symbols: the vocabulary's symbols.
        first_frame: the frame index of `log_probs[0]`, when decoding in chunks.
        previous_index: the argmax of the frame before `log_probs[0]`.
    """
    path = log_probs.argmax(1)
    frames = np.flatnonzero((np.diff(path, prepend=previous_index) != 0) & (path != BLANK))
    indices = path[frames]
    scores = log_probs[frames, indices]
    return [
        Spike(symbols[index - 1], first_frame + frame, score)
        for index, frame, score in zip(
            indices.tolist(), frames.tolist(), scores.tolist(), strict=True
        )
    ]
