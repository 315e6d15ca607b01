"""Viterbi decoding with a uniform switching cost, for tracking the active speaker."""

import numpy as np


def find_best_path(scores: np.ndarray, switch_cost: float) -> np.ndarray:
    """Return the (frames,) state sequence with the highest total score.

    Args:
        scores: (frames, states) additive scores, such as log-likelihoods.
        switch_cost: the penalty for each change of state.
    """
    is_self_transition = np.empty(scores.shape, dtype=bool)
    best_previous_states = np.empty(len(scores), dtype=int)
    path_scores = np.zeros(scores.shape[1])
    for frame, frame_scores in enumerate(scores):
        best_previous_states[frame] = path_scores.argmax()
        switch_score = path_scores[best_previous_states[frame]] - switch_cost
        is_self_transition[frame] = path_scores >= switch_score
        path_scores = np.maximum(path_scores, switch_score) + frame_scores
    path, state = np.empty(len(scores), dtype=int), int(path_scores.argmax())
    for frame in reversed(range(len(scores))):
        path[frame] = state
        state = state if is_self_transition[frame, state] else best_previous_states[frame]
    return path
