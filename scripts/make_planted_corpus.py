"""Write TextGrids and PitchTiers whose pitch is a sum of known (planted) contours, plus noise.

python scripts/make_planted_corpus.py DIRECTORY [UTTERANCE_COUNT]
"""

import sys
from pathlib import Path

import numpy as np

from speechlab.corpora.praat import Label, Tier, write_points, write_textgrid

ATTITUDES = ("DC", "QS", "EX")
POINTS = np.array([0.1, 0.5, 0.9])
SCOPES = {"DG": (3, 3), "DD": (3, 3), "EM": (2, 0)}  # the sizes at which shapes are compared
NOISE_ST = 0.7


def compute_planted_contour(function, left, right, attitude):
    """Return the (left + right, points) ground-truth contour in semitones."""
    positions = np.arange(left + right)[:, None] + POINTS
    fractions, offsets = positions / (left + right), positions - left
    gain = 1 + 0.3 * ATTITUDES.index(attitude)
    return {
        "DC": lambda: 2 - 5 * fractions,
        "QS": lambda: -1 + 6 * fractions**3,
        "EX": lambda: 4 * np.sin(np.pi * fractions) - 1,
        "DG": lambda: gain * 3 * np.exp(-((offsets + 0.3) ** 2)),
        "DD": lambda: gain * -2 * np.tanh(offsets) * np.exp(-np.abs(offsets) / 3),
        "EM": lambda: gain * 4 * np.sin(np.pi * fractions) ** 2,
    }[function]()


def build_point_tier(name, marks, unit_boundaries_s):
    """Return a point tier from (unit boundary index, label) pairs."""
    labels = [Label(unit_boundaries_s[i], unit_boundaries_s[i], text) for i, text in marks]
    return Tier(name, True, labels)


def write_utterance(path, attitude, rng):
    """Write a random utterance of CV syllables as `path`.TextGrid and `path`.PitchTier."""
    unit_count = int(rng.integers(8, 16))
    pitch_st = compute_planted_contour(attitude, unit_count, 0, attitude)
    pitch_st += rng.normal(0, NOISE_ST, pitch_st.shape)
    boundaries_s = 0.2 + np.r_[0, np.cumsum(rng.uniform(0.05, 0.13, 2 * unit_count))]
    consonants, vowels = rng.choice([*"ptkmnls"], unit_count), rng.choice([*"aeiou"], unit_count)
    phones = np.c_[consonants, vowels].ravel()
    tiers = [
        Tier("phones", False, [*map(Label, boundaries_s, boundaries_s[1:], phones)]),
        build_point_tier("PHRASE", [(0, "FF"), (unit_count, attitude)], boundaries_s[::2]),
    ]
    for level, function in enumerate((rng.choice(["DG", "DD"]), "EM"), start=1):
        left, right = rng.integers(1, 5, 2)
        right = 0 if function == "EM" else right
        start = rng.integers(unit_count - left - right + 1)
        end = start + left + right
        pitch_st[start:end] += compute_planted_contour(function, left, right, attitude)
        marks = [(start, "FF"), (start + left, function)]
        if right:
            marks.append((end, "FF"))
        tiers.append(build_point_tier(f"NIV{level}", marks, boundaries_s[::2]))
    # Three frames at each pitch point, so that the value survives the median filter.
    fractions = (POINTS[:, None] + [-0.04, 0, 0.04]).ravel()
    times_s = (boundaries_s[1::2, None] + np.diff(boundaries_s)[1::2, None] * fractions).ravel()
    f0_hz, end_s = 150 * np.exp2(pitch_st.repeat(3) / 12), boundaries_s[-1] + 0.2
    write_textgrid(path.with_suffix(".TextGrid"), tiers, end_s)
    write_points(path.with_suffix(".PitchTier"), "PitchTier", end_s, times_s, f0_hz)


def write_corpus(directory, utterance_count, seed=0):
    """Write `utterance_count` utterances, cycling through `ATTITUDES`."""
    rng = np.random.default_rng(seed)
    for index in range(utterance_count):
        path = Path(directory, f"planted_{index:05}")
        write_utterance(path, ATTITUDES[index % len(ATTITUDES)], rng)


def compute_correlations(model):
    """Return the correlation of each recovered contour with its ground truth."""
    cases = [(attitude, 11, 0, attitude) for attitude in ATTITUDES]
    cases += [(name, *scope, attitude) for name, scope in SCOPES.items() for attitude in ATTITUDES]
    correlations = {}
    for function, left, right, attitude in cases:
        actual = model.contour(function, left, right, attitude)[0, :, :-1]
        expected = compute_planted_contour(function, left, right, attitude)
        correlations[f"{function}/{attitude}"] = np.corrcoef(actual.ravel(), expected.ravel())[0, 1]
    return correlations


if __name__ == "__main__":
    write_corpus(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 600)
