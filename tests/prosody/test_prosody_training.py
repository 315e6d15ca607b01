"""Training, evaluation and inference of the prosody model."""

import json
import runpy
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import parselmouth
import pytest
import torch
from parselmouth.praat import call
from typer.testing import CliRunner

import speechlab
from speechlab import plotting
from speechlab.audio.io import read_audio
from speechlab.audio.pitch import track_pitch
from speechlab.cli.app import app
from speechlab.cli.launch import hydra_main
from speechlab.corpora.tables import write_csv
from speechlab.prosody import datamodule, module
from speechlab.prosody.data.measurement import measure_corpus
from speechlab.prosody.figures import plot_expansion

PLANTED = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "make_planted_corpus.py"))
SENTENCE_TEXTGRID = Path(__file__).with_name("sentence.TextGrid")


class TrainedRun(NamedTuple):
    directory: Path
    model: Any
    metrics: dict[str, float]


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())


def train_model(run_directory, *overrides):
    hydra_main.launch_training(
        ["task=prosody_sfc", "logger.mode=disabled", *overrides, f"hydra.run.dir={run_directory}"]
    )
    return TrainedRun(run_directory, speechlab.load(run_directory), read_metrics(run_directory))


@pytest.fixture(scope="module")
def planted_corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("planted")
    PLANTED["write_corpus"](directory, 300, seed=1)
    return directory


def measure_subsampled_corpus(corpus, *arguments):
    """Measure every fourth utterance. `data.limit` would still track the F0 of all of them."""
    return measure_corpus(replace(corpus, utterances=corpus.utterances[::4]), *arguments)


def save_tested_figure(figure, directory, name):
    """Save only the figures that a test reads, since rendering three formats is slow."""
    if name in ("expansion_C3", "losses"):
        plotting.save_figure(figure, directory, name)


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(datamodule, "measure_corpus", measure_subsampled_corpus)
        monkeypatch.setattr(module, "save_figure", save_tested_figure)
        return train_model(tmp_path_factory.mktemp("prosody") / "run", "model.bootstraps=2")


@pytest.fixture
def disabled_figures(monkeypatch):
    """Skip the report's figures, which take most of a short run's time."""
    monkeypatch.setattr(module, "build_exhibits", lambda *_: module.Exhibits())


@pytest.mark.usefixtures("disabled_figures")
@pytest.mark.parametrize(
    "model_name",
    ["sfc", pytest.param("sfc_joint", marks=pytest.mark.slow), "sfc_weighted", "sfc_context"],
)
def test_training_recovers_planted_contours(planted_corpus, tmp_path, model_name):
    data = ["data=textgrid", f"data.root={planted_corpus}"]
    _, model, metrics = train_model(tmp_path, *data, f"model={model_name}")
    assert min(PLANTED["compute_correlations"](model).values()) > 0.95
    assert metrics["test/f0_rmse_st"] < 1.3 * PLANTED["NOISE_ST"]
    expected = pd.read_csv(tmp_path / "corpus.csv").sort_values("id", kind="stable")
    actual = model.table(planted_corpus)
    np.testing.assert_allclose(actual.contour_f0_1, expected.contour_f0_1, atol=1e-4)


def test_training_learns_mandarin_tone_shapes(demo_run):
    directory, model, metrics = demo_run
    tone1, tone2, tone3, tone4 = (model.contour(f"C{n}", 1, 1)[0, 0, :-1] for n in range(1, 5))
    assert tone1.mean() > max(tone2.mean(), tone3.mean())
    assert tone3.mean() < min(tone2.mean(), tone4.mean())
    assert tone2[2] - tone2[0] > 0.5
    assert tone4[0] - tone4[2] > 0.5
    assert metrics["test/f0_rmse_st"] < 0.7 * metrics["test/f0_rmse_mean_st"]
    explained = sum(value for name, value in metrics.items() if name.startswith("test/f0_share/"))
    assert explained == pytest.approx(metrics["test/f0_correlation"] ** 2, abs=0.1)
    suffixes = {path.suffix for path in directory.glob("plots/expansion_C3.*")}
    assert suffixes == {".png", ".svg", ".pdf"}
    assert 0 < np.ptp(model.contour("C4", 1, 1)[:, 0, 0]) < 1


def test_training_report_plots_loss_history(demo_run):
    assert "Training error by generator" in (demo_run.directory / "plots/losses.svg").read_text()


def test_corpus_table_contours_sum_to_prediction_and_are_centred(demo_run):
    table = pd.read_csv(demo_run.directory / "corpus.csv")
    units = table.groupby(["id", "n_unit"])
    np.testing.assert_allclose(units.contour_f0_1.sum(), units.model_f0_1.first(), atol=1e-3)
    words = table[(table.split == "train") & (table.function == "WB")]
    assert words.filter(like="contour_").mean().abs().max() < 0.01


def test_evaluate_reproduces_test_metrics(demo_run, tmp_path, monkeypatch):
    monkeypatch.setattr(datamodule, "measure_corpus", measure_subsampled_corpus)
    monkeypatch.setattr(module, "save_figure", lambda *_: None)
    hydra_main.launch_evaluation(
        [f"ckpt={demo_run.directory}", "logger.mode=disabled", f"hydra.run.dir={tmp_path}"]
    )
    expected = {key: value for key, value in demo_run.metrics.items() if key.startswith("test/")}
    assert read_metrics(tmp_path) == pytest.approx(expected)


def test_decompose_command_writes_praat_tiers_and_audio(demo_run, demo_utterances, tmp_path):
    textgrid = next(demo_run.directory.glob("*.TextGrid"))
    audio = next(utterance.audio for utterance in demo_utterances if utterance.id == textgrid.stem)
    input_duration_s = len(read_audio(audio, 16000)) / 16000
    command = ["decompose", demo_run.directory, textgrid, "--audio", audio, "-o", tmp_path]
    functions = demo_run.model.decompose(textgrid).by_function
    deviations_st = []
    for options in ([], [f"--remove={function}" for function in functions]):
        fields = json.loads(
            CliRunner().invoke(app, [*map(str, command), *options, "--json"]).stdout
        )
        pitch_tier = parselmouth.read(fields["output"] + ".PitchTier")
        assert call(pitch_tier, "Get value at index", 2) == pytest.approx(fields["f0_hz"][0][1])
        samples = read_audio(fields["output"] + ".wav", 16000)
        duration_tier = parselmouth.read(fields["output"] + ".DurationTier")
        expected_s = call(duration_tier, "Get target duration", 0, input_duration_s)
        assert len(samples) / 16000 == pytest.approx(expected_s, abs=0.02)
        f0_hz = track_pitch(samples, 16000, 0.01, (50, 400))[1]
        pitch_st = 12 * np.log2(f0_hz[f0_hz > 0] / fields["reference_hz"])
        deviations_st.append(np.median(np.abs(pitch_st)))
    full_deviation_st, flat_deviation_st = deviations_st
    assert full_deviation_st > 0.4
    assert flat_deviation_st < 0.1


def test_decompose_predicts_prosody_without_audio(demo_run):
    directory, model, _ = demo_run
    textgrid = next(directory.glob("*.TextGrid"))
    statement, question = (model.decompose(textgrid, attitude=name) for name in ("DC", "question"))
    assert statement.f0_rmse_st is None
    assert np.isfinite(statement.f0_hz).all()
    assert not np.allclose(statement.f0_hz, question.f0_hz, rtol=0.01)
    with pytest.raises(speechlab.SpeechlabError, match="no recording"):
        statement.resynthesise("x.wav")
    with pytest.raises(speechlab.SpeechlabError, match="Choose from: DC, QS"):
        model.decompose(textgrid, attitude="EX")


def test_evaluate_reports_corpus_with_no_usable_utterance(format_1_directory, tmp_path, capsys):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus" / "1.TextGrid").write_bytes(SENTENCE_TEXTGRID.read_bytes())
    overrides = [f"ckpt={format_1_directory / 'prosody.ckpt'}", "logger.mode=disabled"]
    overrides += ["data=textgrid", f"data.root={tmp_path / 'corpus'}"]
    with pytest.raises(SystemExit):
        hydra_main.launch_evaluation([*overrides, f"hydra.run.dir={tmp_path / 'run'}"])
    assert "too few usable utterances" in capsys.readouterr().err
    assert "No pitch" in (tmp_path / "run" / "problems.txt").read_text()


def test_narrow_expansion_plot_has_one_x_label():
    shapes = {("DC", 1, 1): np.ones((1, 2, 4))}
    figure = plot_expansion(
        "C3", shapes, Counter(shapes.keys()), [1], [1], [0.1, 0.5, 0.9], {"DC": "k"}
    )
    assert figure.get_supxlabel().startswith("columns")
    assert not any(axis.get_xlabel() for axis in figure.axes)


def test_write_csv_escapes_formula_prefixes(tmp_path):
    write_csv(pd.DataFrame({"unit": ["@", "=n", "ʃə"], "value": [-1.0, 0, 1]}), tmp_path / "t.csv")
    rows = (tmp_path / "t.csv").read_text("utf-8-sig").split()[1:]
    assert rows == ["'@,-1.0000", "'=n,0.0000", "ʃə,1.0000"]


def test_get_text_properties_falls_back_to_pinyin(monkeypatch):
    monkeypatch.setattr(plotting, "find_font", lambda c: None if c > "\u3000" else "DejaVu Sans")
    assert plotting.get_text_properties("$ʃ˥中$")["s"] == "$ʃ˥zhōng$"


def test_format_1_checkpoint_reproduces_decomposition(format_1_directory):
    path = format_1_directory / "prosody.ckpt"
    assert torch.load(path, weights_only=True)["format_version"] == 1
    result = speechlab.load(path).decompose(SENTENCE_TEXTGRID)
    assert [*result.f0_hz[1], result.durations_s[1]] == pytest.approx(
        [103.7353, 103.8574, 102.7136, 0.193], rel=0.002
    )


def test_by_function_arrays_match_table_columns(format_1_directory):
    result = speechlab.load(format_1_directory / "prosody.ckpt").decompose(SENTENCE_TEXTGRID)
    (attitude,) = set(result.table["attitude"])
    expected = result.table[result.table["function"] == attitude][["contour_f0_0", "contour_dur"]]
    np.testing.assert_allclose(result.by_function[attitude][:, [0, -1]], expected, atol=1e-6)
