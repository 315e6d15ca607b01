import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from speechlab.asr import scoring as asr_scoring
from speechlab.cli.launch import hydra_main
from speechlab.extraction import scoring as extraction_scoring
from speechlab.extraction.data.simulation import Mixer, NoiseAndReverb, sample_trial_specs
from speechlab.extraction.data.trials import Trial
from speechlab.prosody import scoring as prosody_scoring
from speechlab.speaker_id import scoring as speaker_id_scoring
from speechlab.speaker_id.data.conditions import UNMODIFIED
from speechlab.speaker_id.data.trials import Trial as SpeakerTrial
from speechlab.training.reporting.summary import RunSummary
from speechlab.training.statistics.comparison import compare_runs
from speechlab.training.statistics.item_scores import read_item_scores
from speechlab.training.statistics.items import Clusters

FAST_TASKS = ("asr_wavenet", "tts_forest", "tts_neural")
SLOW_TASKS = ("speaker_extraction", "speaker_gmm", "prosody_sfc")


@pytest.fixture
def train_small_run(task, small_overrides, tmp_path):
    """A function from a seed to the directory of a run of two steps."""

    def train_run(seed):
        directory = tmp_path / f"seed_{seed}"
        overrides = [*small_overrides(task), "task.validations=1", "logger.mode=disabled"]
        overrides += [] if task == "tts_forest" else ["trainer.max_steps=2"]
        hydra_main.launch_training([*overrides, f"seed={seed}", f"hydra.run.dir={directory}"])
        return directory

    return train_run


@pytest.mark.parametrize(
    "task",
    [
        *(pytest.param(task, marks=pytest.mark.integration) for task in FAST_TASKS),
        *(pytest.param(task, marks=pytest.mark.slow) for task in SLOW_TASKS),
    ],
)
def test_item_scores_reproduce_every_headline_metric(train_small_run):
    directory = train_small_run(1)
    metrics = json.loads((directory / "metrics.json").read_text())
    summary, item_scores = RunSummary.from_directory(directory), read_item_scores(directory)
    assert item_scores.keys() == {summary.test_metric, *summary.summary_metrics}
    for key, scores in item_scores.items():
        assert scores.value == pytest.approx(metrics[key], rel=1e-6)  # metrics are float32
        if len(scores.items) > 1:
            assert metrics[f"{key}_ci_low"] <= metrics[key] <= metrics[f"{key}_ci_high"]


@pytest.mark.slow
def test_evaluation_is_comparable_with_run_of_other_seed(train_small_run, tmp_path):
    first, second, evaluation = train_small_run(1), train_small_run(2), tmp_path / "evaluation"
    overrides = [f"ckpt={second}", "logger.mode=disabled", f"hydra.run.dir={evaluation}"]
    hydra_main.launch_evaluation(overrides)
    metrics_a, metrics_b = (RunSummary.from_directory(run).metrics for run in (first, second))
    actual = {
        result.metric: result.difference for result in compare_runs(first, evaluation).metrics
    }
    expected = {key: metrics_b[key] - metrics_a[key] for key in read_item_scores(first)}
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("units", "greedy_names"),
    [("chars", {"greedy_cer", "greedy_wer"}), ("phones", {"token_error"})],
)
def test_asr_item_scores_cover_words_test_lists_and_greedy_decoding(
    units, greedy_names, demo_utterances
):
    texts = [("a cat sat", "a cat"), ("on the mat", "in the hat too"), ("the end", "")]
    results = [
        asr_scoring.UtteranceResult(replace(utterance, test_list=test_list), *map(list, pair))
        for utterance, pair, test_list in zip(demo_utterances, texts, "xxy", strict=False)
    ]
    recogniser = SimpleNamespace(
        vocabulary=SimpleNamespace(units=units), writes_characters=True, decoder=True
    )
    scores = asr_scoring.build_item_scores(results, results, recogniser)
    assert scores.keys() == {"cer", "wer", "x/cer", "x/wer", "y/cer", "y/wer", *greedy_names}
    for prefix, subset in (("", results), ("x/", results[:2]), ("y/", results[2:])):
        for name, expected in asr_scoring.compute_error_rates(subset, True).items():
            assert scores[prefix + name].value == expected


def test_identifier_item_scores_equal_metrics(demo_utterances):
    result = SimpleNamespace(scores={"a": 2.0, "b": 1.0}, speaker="a")
    decisions = [
        speaker_id_scoring.Decision(
            SpeakerTrial(replace(u, speaker=name), None, UNMODIFIED), result
        )
        for u, name in zip(demo_utterances, "aabc", strict=False)
    ]
    metrics = speaker_id_scoring.compute_metrics(decisions)
    scores = speaker_id_scoring.build_item_scores(decisions)
    assert {name: item_scores.value for name, item_scores in scores.items()} == {
        "accuracy": metrics["accuracy"],
        "held_out/accuracy": metrics["accuracy"],
        "strangers_rejected": metrics["strangers_rejected"],
    }


def test_prosody_item_scores_equal_metrics_despite_unvoiced_utterance():
    rng, means, decompositions = np.random.default_rng(0), [0.1, 0.2, 0.3], []
    for unit_count in (2, 5, 9):
        observed, predicted = rng.normal(size=(2, unit_count, 3))
        observed[:2, :2] = np.nan
        fields = {"id": str(unit_count), "speaker": "a", "audio": None, "reference_hz": 100}
        fields |= {"observed": observed, "predicted": predicted, "by_function": {"f": predicted}}
        annotation = SimpleNamespace(units=[], turn_s=None)
        decompositions.append(SimpleNamespace(annotation=annotation, **fields))
    metrics = prosody_scoring.compute_scores(decompositions, means)
    scores = prosody_scoring.build_item_scores(decompositions, means)
    assert len(scores) == 4
    for name, item_scores in scores.items():
        assert item_scores.value == pytest.approx(metrics[name], rel=1e-12)


def build_extraction_scores(utterances, seed=1, noise_directory=None):
    mixer = Mixer(8000, "min", NoiseAndReverb(8000, noise_directory, None, (5, 25)), seed)
    specs = sample_trial_specs(utterances, 6, "full", seed, "test")
    trials = [Trial.from_spec(spec, mixer) for spec in specs]
    rng = np.random.default_rng(0)
    results = [
        extraction_scoring.TrialScores(
            t.key,
            t.condition,
            None,
            *rng.uniform(0, 30, 5).tolist(),
            si_sdri_before_muting=rng.uniform(),
        )
        for t in trials
    ]
    return extraction_scoring.build_item_scores(results, trials), results


@pytest.fixture
def three_speaker_utterances(demo_utterances):
    speakers = sorted({utterance.speaker for utterance in demo_utterances})[:3]
    return [utterance for utterance in demo_utterances if utterance.speaker in speakers]


def test_extraction_resamples_mixtures_of_few_speakers(three_speaker_utterances):
    item_scores, results = build_extraction_scores(three_speaker_utterances)
    metrics = extraction_scoring.summarise_trials(results)
    assert len(item_scores) == 7
    for name, scores in item_scores.items():
        clusters = Clusters.from_items(scores.items)
        assert (clusters.unit, clusters.count, len(scores.items)) == ("mixtures", 6, 12)
        assert scores.value == metrics[name]


def test_simulated_trial_digest_depends_on_specification_but_not_on_paths(
    three_speaker_utterances, tmp_path, write_audio
):
    def compute_digests(*arguments, **options):
        scores, _ = build_extraction_scores(*arguments, **options)
        return {item.digest for item in scores["si_sdri"].items}

    utterances = three_speaker_utterances
    copies = [
        replace(utterance, audio=shutil.copyfile(utterance.audio, tmp_path / str(index)))
        for index, utterance in enumerate(utterances)
    ]
    noise_directory = write_audio(tmp_path / "noise" / "tone.wav").parent
    expected = compute_digests(utterances)
    assert compute_digests(copies) == expected
    assert not compute_digests(utterances, seed=2) & expected
    assert not compute_digests(utterances, noise_directory=noise_directory) & expected
