import itertools

import numpy as np
import pytest
import torch

from speechlab.tts.alignment import hmm


def enumerate_paths(scores, skips, states):
    last = len(skips) * states - 1
    for transitions in itertools.product([0, 1, states + 1], repeat=len(scores) - 1):
        path = np.cumsum([0, *transitions])
        skipped_states = [
            path[index] + 1 for index, transition in enumerate(transitions) if transition > 1
        ]
        if path[-1] == last and all(start % states == 0 for start in skipped_states):
            log_odds = sum(skips[start // states] for start in skipped_states)
            yield path, scores[np.arange(len(path)), path].sum() + log_odds


@pytest.mark.parametrize("states", [1, 2])
def test_viterbi_and_forward_backward_match_brute_force_in_padded_batch(states):
    torch.manual_seed(states)
    frames, tokens = torch.tensor([9, 7, 6]), torch.tensor([4, 4, 3])
    scores, skips = torch.randn(9, 3, 4 * states), torch.full((3, 4), -torch.inf)
    skips[:, 1] = torch.tensor([0.0, 2.0, -1.0])
    durations = hmm.compute_viterbi_durations(scores, skips, frames, tokens)
    posteriors = hmm.compute_state_posteriors(scores, skips, frames, tokens)
    for index in range(3):
        unpadded = scores[: frames[index], index].numpy(), skips[index, : tokens[index]].numpy()
        paths, totals = zip(*enumerate_paths(*unpadded, states), strict=True)
        assert list(durations[index]) == list(
            np.bincount(paths[np.argmax(totals)], None, 4 * states)
        )
        expected = np.zeros((9, 4 * states))
        for path, weight in zip(paths, torch.tensor(totals).softmax(0), strict=True):
            expected[np.arange(len(path)), path] += weight.item()
        np.testing.assert_allclose(posteriors[:, index], expected, atol=1e-5)
