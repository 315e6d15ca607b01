import json
import runpy
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from speechlab import SpeechlabError
from speechlab.corpora.record import Utterance
from speechlab.training.statistics.bootstrap import (
    compute_difference,
    compute_interval,
    compute_interval_metrics,
    describe_intervals,
)
from speechlab.training.statistics.item_scores import ItemScores
from speechlab.training.statistics.items import Clusters, Item

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "interval_coverage.py"))


def build_scores(values, speaker_count, statistic="mean"):
    items = SIMULATION["build_items"](np.arange(len(values)) % speaker_count)
    return ItemScores.from_values(items, values, statistic)


@pytest.mark.parametrize(
    ("scenario", "speaker_count"),
    [
        ("accuracy 80%, correlation 0.2", 5),
        ("accuracy 99%, correlation 0.05", 5),
        ("rate 2%, correlation 0.05", 5),
        ("error rate 10%, skewed", 5),
        ("mean over two-speaker mixtures", 5),
        *(pytest.param(name, 10, marks=pytest.mark.slow) for name in SIMULATION["SCENARIOS"]),
    ],
)
def test_coverage_and_false_positive_rate_are_near_nominal(scenario, speaker_count):
    # The limits are three standard errors of 200 repetitions from the nominal rates.
    coverage, false_positive_rate = SIMULATION["measure_rates"](scenario, speaker_count, 200)
    assert coverage >= 0.9
    assert false_positive_rate <= 0.1


def test_interval_of_many_independent_items_equals_student_interval():
    values = np.random.default_rng(0).normal(size=400)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert compute_interval(build_scores(values, 1)) == pytest.approx(expected, abs=0.01)


def test_interval_resamples_speakers_when_there_are_enough():
    values = np.tile(np.arange(10.0), 50)
    low, high = compute_interval(build_scores(values, 10))
    assert high - low == pytest.approx(2 * stats.t.ppf(0.975, 9) * stats.sem(range(10)), rel=0.15)
    assert "resample 10 test speakers" in describe_intervals({"a": build_scores(values, 10)})[0]
    assert "not other speakers" in describe_intervals({"a": build_scores(values, 4)})[0]


def test_few_speakers_fall_back_to_recordings_of_segments():
    utterances = [
        Utterance(str(index), Path(f"{index % 6}.wav"), speaker="a", start_s=index, end_s=index + 1)
        for index in range(30)
    ]
    clusters = Clusters.from_items(list(map(Item.from_utterance, utterances)))
    assert (clusters.unit, clusters.count) == ("recordings", 6)


@pytest.mark.parametrize("outcome", [False, True])
def test_interval_of_constant_outcomes_has_width_within_range(outcome):
    low, high = compute_interval(build_scores([outcome] * 100, 10))
    assert 0 <= low <= outcome <= high <= 1
    assert 0.03 < high - low < 0.1


def test_error_rate_interval_may_exceed_one():
    low, high = compute_interval(build_scores([1.0, 2.0, 3.0] * 10, 7, "error_rate"))
    assert 1 < low < 2 < high


def test_interval_is_independent_of_item_order_and_global_seed():
    scores = build_scores(np.random.default_rng(0).lognormal(size=60), 7)
    reversed_scores = replace(scores, items=scores.items[::-1], totals=scores.totals[::-1])
    expected = compute_interval(scores)
    np.random.seed(5)  # noqa: NPY002
    assert compute_interval(reversed_scores) == expected


def test_one_item_or_nan_gives_valid_json():
    scores = {
        "mean": build_scores([2.5], 1),
        "rate": build_scores([True], 1),
        "nan": build_scores([1, np.nan, 2], 1),
    }
    metrics = json.loads(json.dumps(compute_interval_metrics(scores), allow_nan=False))
    assert metrics == {"rate_ci_low": 0, "rate_ci_high": 1}
    assert "one test item" in describe_intervals(scores)[0]
    assert compute_difference(scores["mean"], build_scores([3.5], 1)) == (1, None, 1)


@pytest.mark.slow
def test_interval_of_100_000_items_needs_bounded_memory():
    scores = build_scores(np.random.default_rng(0).normal(size=100_000), 1)
    tracemalloc.start()
    low, high = compute_interval(scores)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100e6
    assert high - low == pytest.approx(2 * 1.96 / 100_000**0.5, rel=0.15)


def test_item_scores_reject_mismatched_lengths():
    with pytest.raises(SpeechlabError, match="got 2 items"):
        ItemScores.from_values(build_scores([1, 2], 1).items, [1, 2, 3])


@pytest.mark.parametrize("statistic", ["mean", "rms", "error_rate"])
def test_p_value_agrees_with_interval_and_is_symmetric(statistic):
    rng = np.random.default_rng(0)
    decisions = set()
    for shift in np.linspace(0, 2, 40):
        first = build_scores(rng.exponential(size=48), 8, statistic)
        second = build_scores(rng.exponential(size=48) + shift, 8, statistic)
        difference, (low, high), p_value = compute_difference(first, second)
        assert difference == second.value - first.value
        assert (p_value <= 0.05) == (low > 0 or high < 0)
        assert compute_difference(second, first) == (-difference, (-high, -low), p_value)
        decisions.add(p_value <= 0.05)
    assert decisions == {False, True}


def test_pairing_detects_difference_far_below_spread_between_speakers():
    rng = np.random.default_rng(0)
    values = np.tile(10 * rng.normal(size=8), 10)
    first, second = build_scores(values, 8), build_scores(values + rng.normal(0.1, 0.1, 80), 8)
    assert compute_difference(first, second).p_value < 0.01


def test_three_changed_outcomes_are_not_significant():
    first, second = build_scores([False] * 3, 1), build_scores([True] * 3, 1)
    assert compute_difference(first, second).p_value > 0.2
