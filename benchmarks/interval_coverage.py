"""Measure the intervals' coverage and the false-positive rate of `speechlab compare`.

Usage: python benchmarks/interval_coverage.py [REPETITIONS]
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from speechlab.training.statistics.bootstrap import compute_difference, compute_interval
from speechlab.training.statistics.item_scores import ItemScores
from speechlab.training.statistics.items import Item

# Returns the scores of two equally good models on one random test set of that many speakers.
Simulator = Callable[[np.random.Generator, int], list[ItemScores]]

SPEAKER_COUNTS = (5, 10, 40)


def build_items(speakers: np.ndarray) -> list[Item]:
    """Return an item for each row of speaker indices."""
    return [
        Item(str(index), f"{index:06}", {"speakers": list(map(str, row)), "clips": [str(index)]})
        for index, row in enumerate(speakers.reshape(len(speakers), -1).tolist())
    ]


def sample_speakers(rng: np.random.Generator, speaker_count: int) -> np.ndarray:
    """Return the speaker index of each utterance, with 5 to 35 utterances for a speaker."""
    return np.arange(speaker_count).repeat(rng.integers(5, 36, speaker_count))


def simulate_accuracy(
    rng: np.random.Generator, speaker_count: int, rate: float, correlation: float
) -> list[ItemScores]:
    """Simulate beta-binomial outcomes, with the given correlation within a speaker."""
    speakers = sample_speakers(rng, speaker_count)
    items, concentration = build_items(speakers), 1 / correlation - 1
    rates = rng.beta(rate * concentration, (1 - rate) * concentration, (2, speaker_count))
    outcomes = rng.random((2, len(items))) < rates[:, speakers]
    return [ItemScores.from_values(items, row) for row in outcomes]


def simulate_error_rate(rng: np.random.Generator, speaker_count: int) -> list[ItemScores]:
    """Simulate an error rate of 10% that is log-normal across speakers, with sigma 0.5."""
    speakers = sample_speakers(rng, speaker_count)
    items, lengths = build_items(speakers), rng.integers(5, 40, len(speakers)).astype(float)
    rates = 0.1 * rng.lognormal(-0.125, 0.5, (2, speaker_count))[:, speakers]
    errors = rng.poisson(rates * lengths * rng.exponential(size=rates.shape)).astype(float)
    return [ItemScores(items, row, lengths, "error_rate") for row in errors]


def simulate_mean(rng: np.random.Generator, speaker_count: int) -> list[ItemScores]:
    """Simulate a mean of 0, with equal variance between and within speakers."""
    speakers = sample_speakers(rng, speaker_count)
    items = build_items(speakers)
    values = rng.normal(size=(2, speaker_count))[:, speakers] + rng.normal(size=(2, len(items)))
    return [ItemScores.from_values(items, row) for row in values]


def simulate_rms(rng: np.random.Generator, speaker_count: int) -> list[ItemScores]:
    """Simulate an RMS of 1 whose square is log-normal across speakers, with sigma 0.5."""
    speakers = sample_speakers(rng, speaker_count)
    items, counts = build_items(speakers), rng.integers(5, 40, len(speakers)).astype(float)
    variances = rng.lognormal(-0.125, 0.5, (2, speaker_count))[:, speakers]
    return [ItemScores(items, row * rng.chisquare(counts), counts, "rms") for row in variances]


def simulate_mixtures(rng: np.random.Generator, speaker_count: int) -> list[ItemScores]:
    """Simulate a mean of 0 over two trials of 50 mixtures, which depends on both speakers."""
    pairs = rng.random((50, speaker_count)).argsort()[:, :2]
    items = build_items(pairs.repeat(2, 0))
    means = rng.normal(size=(2, speaker_count))[:, pairs].sum(2) + rng.normal(size=(2, 50))
    return [ItemScores.from_values(items, row.repeat(2) + rng.normal(size=100)) for row in means]


# Each simulator, with the population value of its metric.
SCENARIOS: dict[str, tuple[Simulator, float]] = {
    "accuracy 80%, correlation 0.2": (partial(simulate_accuracy, rate=0.8, correlation=0.2), 0.8),
    "accuracy 99%, correlation 0.05": (
        partial(simulate_accuracy, rate=0.99, correlation=0.05),
        0.99,
    ),
    "rate 2%, correlation 0.05": (partial(simulate_accuracy, rate=0.02, correlation=0.05), 0.02),
    "accuracy 95%, correlation 0.3": (partial(simulate_accuracy, rate=0.95, correlation=0.3), 0.95),
    "accuracy 90%, correlation 0.3": (partial(simulate_accuracy, rate=0.9, correlation=0.3), 0.9),
    "error rate 10%, skewed": (simulate_error_rate, 0.1),
    "mean, correlation 0.5": (simulate_mean, 0),
    "RMS, skewed": (simulate_rms, 1),
    "mean over two-speaker mixtures": (simulate_mixtures, 0),
}


def measure_rates(scenario: str, speaker_count: int, repetitions: int) -> tuple[float, float]:
    """Return the coverage of the 95% interval, and the false-positive rate at p <= 0.05."""
    simulate, expected = SCENARIOS[scenario]
    rng = np.random.default_rng(0)
    covered_count = false_positive_count = 0
    for _ in range(repetitions):
        first, second = simulate(rng, speaker_count)
        low, high = compute_interval(first) or (np.nan, np.nan)
        covered_count += low <= expected <= high
        false_positive_count += compute_difference(first, second).p_value <= 0.05
    return covered_count / repetitions, false_positive_count / repetitions


def main() -> None:
    """Print a Markdown row of `coverage / false positives` for each scenario."""
    repetitions = int(sys.argv[1]) if sys.argv[1:] else 500
    for scenario in SCENARIOS:
        rates = [measure_rates(scenario, count, repetitions) for count in SPEAKER_COUNTS]
        cells = [f"{coverage:.1%} / {false_positives:.1%}" for coverage, false_positives in rates]
        print(f"| {scenario} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
