import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import speechlab
from speechlab.audio.io import read_audio
from speechlab.cli.launch import hydra_main
from speechlab.corpora.record import Utterance
from speechlab.speaker_id.data.splits import split_for_identification

SMALL_MODEL = ["model.n_components=8", "model.augment.copies=4"]


def test_default_gmm_outperforms_baseline_at_5db_snr(default_run, train_identifier):
    run_directory, default_metrics = default_run
    _, baseline_metrics = train_identifier("experiment=speaker_baseline")
    noisy_key = "test/generated_noise_5dB/accuracy"
    assert default_metrics["test/accuracy"] == 1
    assert baseline_metrics["test/accuracy"] > 0.9
    assert default_metrics[noisy_key] > max(0.9, baseline_metrics[noisy_key] + 0.2)
    assert default_metrics["test/strangers_rejected"] >= 0.75
    assert "with synthetic noise" in (run_directory / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "overrides",
    [
        ["optimizer.method=mmi", "optimizer.gradient_steps=40"],
        pytest.param(
            ["optimizer.method=gradient", "optimizer.gradient_steps=40"], marks=pytest.mark.slow
        ),
        pytest.param(["model=gmm_ubm"], marks=pytest.mark.slow),
        pytest.param(["model.covariance=full", "model.n_components=2"], marks=pytest.mark.slow),
    ],
)
def test_training_variant_is_accurate_and_supports_enrolment(
    train_identifier, speaker_recordings, overrides
):
    run_directory, metrics = train_identifier(*SMALL_MODEL, *overrides)
    assert metrics["test/accuracy"] > 0.95
    model = speechlab.load(run_directory)
    model.enroll("7", speaker_recordings[6][:10])
    results = model.identify_many(paths[n] for paths in speaker_recordings[:7] for n in (15, 16))
    assert [next(iter(result.scores)) for result in results] == [*"11223344556677"]


@pytest.mark.slow
def test_resumed_run_matches_uninterrupted_weights(train_identifier):
    settings = [*SMALL_MODEL, "optimizer.tolerance=0.01"]
    uninterrupted, _ = train_identifier(*settings, "trainer.max_steps=6")
    resumed, _ = train_identifier(*settings, "trainer.max_steps=3")
    hydra_main.launch_training([f"resume={resumed}", "trainer.max_steps=6"])
    torch.testing.assert_close(
        *(speechlab.load(run).copy_weights() for run in (uninterrupted, resumed))
    )


@pytest.mark.slow
def test_init_from_trains_on_one_recording_per_speaker(
    default_run, speaker_recordings, write_audio, tmp_path
):
    speaker_indices = {"1": 0, "Ana B": 7, "李": 8}
    for name, index in speaker_indices.items():
        paths = speaker_recordings[index]
        speech = np.concatenate([np.pad(read_audio(path, 16000), 4000) for path in paths[:12]])
        write_audio(tmp_path / "corpus" / name / "recording.flac", speech)
    data = ["data=folders", f"data.root={tmp_path / 'corpus'}", f"hydra.run.dir={tmp_path / 'run'}"]
    hydra_main.launch_training(["task=speaker_gmm", f"init_from={default_run[0]}", *data])
    model = speechlab.load(tmp_path / "run")
    results = [model.identify(speaker_recordings[index][15]) for index in speaker_indices.values()]
    assert [result.speaker for result in results] == ["1", "Ana B", "李"]


def test_evaluate_reproduces_metrics_and_scores_added_noise(default_run, write_audio, tmp_path):
    run_directory, metrics = default_run
    write_audio(tmp_path / "noise" / "hiss.wav", np.random.default_rng(0).normal(0, 0.1, 9000))
    noise_overrides = [f"data.noise_dir={tmp_path / 'noise'}", "data.snrs_db=[30,-25]"]
    hydra_main.launch_evaluation(
        [f"ckpt={run_directory}", *noise_overrides, f"hydra.run.dir={tmp_path / 'run'}"]
    )
    evaluated = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert all(
        evaluated[key] == metrics[key] for key in metrics if key.startswith("test/Test_List1")
    )
    assert evaluated["test/added_noise_30dB/accuracy"] == 1
    assert evaluated["test/added_noise_-25dB/accuracy"] < 0.7


@pytest.mark.slow
def test_sweep_reuses_feature_cache_and_reports_noisy_accuracy(lists_directory, tmp_path, capsys):
    def run_sweep(name, component_counts):
        hydra_main.launch_training(
            [
                *("-m", "task=speaker_gmm", "experiment=speaker_features75"),
                *("data=speaker_lists", f"data.root={lists_directory}", "logger.mode=disabled"),
                *(f"data.cache_dir={tmp_path / 'cache'}", f"hydra.sweep.dir={tmp_path / name}"),
                f"model.n_components={component_counts}",
            ]
        )
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.npy")}

    assert run_sweep("first", "2") == run_sweep("second", "8,170")
    assert speechlab.load(tmp_path / "second" / "1").voices.mixtures.feature_dim == 75
    report = (tmp_path / "second" / "report.html").read_text(encoding="utf-8")
    assert "generated_noise_5dB/accuracy" in report
    assert "val/accuracy" in capsys.readouterr().out


def test_too_few_frames_error_names_speaker_and_n_components(
    train_identifier, lists_directory, speaker_recordings, write_audio, tmp_path, capsys
):
    root = shutil.copytree(lists_directory, tmp_path / "lists")
    write_audio(root / "short.wav", read_audio(speaker_recordings[8][0], 16000)[4000:12000])
    with (root / "Training_List.txt").open("a") as file:
        file.write("short.wav brief\n")
    with pytest.raises(SystemExit):
        train_identifier("experiment=speaker_baseline", "model.n_components=70", root=root)
    assert re.search(r"'brief' has \d+ usable frames.*n_components", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model.n_components", "0"),
        ("model.features.hop_ms", "0.5"),
        ("model.features.delta_frames", "4"),
        ("model.features.n_mfcc", "90"),
        ("model.augment.noise_share", "1.5"),
        ("model.augment.decoys", "[1]"),
    ],
)
def test_invalid_model_setting_error_names_key_and_value(train_identifier, capsys, key, value):
    with pytest.raises(SystemExit):
        train_identifier(f"{key}={value}")
    assert re.search(rf"{re.escape(key)} .*{re.escape(value)}", capsys.readouterr().err)


@pytest.mark.parametrize(("session_count", "shared_with_test"), [(2, True), (3, False)])
def test_split_holds_out_test_session_only_if_two_remain(session_count, shared_with_test):
    corpus = [
        Utterance(f"{name}{n}", Path(), speaker=name, sitting=name + str(n % session_count))
        for name in "ab"
        for n in range(30)
    ]
    splits, _ = split_for_identification(corpus, lambda _: 10.0)
    train, val, test = ({u.sitting for u in part} for part in splits.values())
    assert (len(train | val), train & val) == (4, set())
    assert bool(test & (train | val)) == shared_with_test


def test_evaluate_scores_speaker_enrolled_after_training(speaker_recordings, tmp_path):
    def copy_recordings(name, paths):
        (tmp_path / "corpus" / name).mkdir(parents=True)
        return [shutil.copy(path, tmp_path / "corpus" / name) for path in paths]

    copy_recordings("Val", speaker_recordings[0][:10])
    copy_recordings("Dev", speaker_recordings[1][:10])
    data = ["data=folders", f"data.root={tmp_path / 'corpus'}", "logger.mode=disabled"]
    hydra_main.launch_training(
        ["task=speaker_gmm", *SMALL_MODEL, *data, f"hydra.run.dir={tmp_path / 'run'}"]
    )
    model = speechlab.load(tmp_path / "run")
    model.enroll("new", copy_recordings("new", speaker_recordings[2][:14])[:10])
    model.save(tmp_path / "new.ckpt")
    hydra_main.launch_evaluation(
        [f"ckpt={tmp_path / 'new.ckpt'}", *data, f"hydra.run.dir={tmp_path / 'test'}"]
    )
    rows = map(json.loads, (tmp_path / "test" / "decisions.jsonl").read_text().splitlines())
    references = [row["truth"] for row in rows if row["list"] == "held_out"]
    assert (set(references), references.count("new")) == ({"Val", "Dev", "new"}, 4)


@pytest.mark.slow
def test_default_gmm_is_accurate_on_voxforge_in_recorded_noise(
    train_identifier, shared_data_directory
):
    noise_overrides = [f"data.noise_dir={shared_data_directory / 'noise/train'}", "data.snrs_db=5"]
    _, metrics = train_identifier(*noise_overrides, root=shared_data_directory / "voxforge16")
    assert metrics["test/accuracy"] > 0.98
    assert metrics["test/added_noise_5dB/accuracy"] > 0.9
