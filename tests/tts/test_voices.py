import json
import re
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch

import speechlab
from speechlab import SpeechlabError
from speechlab.cli.launch import hydra_main
from speechlab.files import get_bundled_path
from speechlab.tts.alignment.aligner import Aligner
from speechlab.tts.data.analysis import FeatureExtractor
from speechlab.tts.data.preprocessing import preprocess_waveform
from speechlab.tts.data.sentences import Sentence
from speechlab.tts.models.alphabet import FIRST_LETTER

TEXT = "Mwalimu alipata dhahabu shuleni jana."


def compute_median_f0(speech):
    f0_hz = preprocess_waveform(speech.samples, speech.sample_rate).f0_hz
    return np.median(f0_hz[f0_hz > 0])


def test_forest_outperforms_baseline_and_writes_festvox_files(forest_run):
    directory, metrics = forest_run
    assert metrics["test/mcd"] < metrics["test/mcd_base"] < 4.5
    for name, key in (("rf3", "test/mcd"), ("base", "test/mcd_base")):
        rows = [line.split() for line in (directory / f"mcd-{name}.out").read_text().splitlines()]
        assert [row[0] for row in rows] == ["all", "F0", "noF0", "MCD"]
        assert float(rows[3][2]) == pytest.approx(metrics[key], abs=1e-4)
        assert [int(row[-1]) / metrics["test/frames"] for row in rows] == [25, 1, 24, 1]
    file_names = sorted(path.name for path in (directory / "test").iterdir())
    assert file_names == [f"sw01_{n:03}.wav" for n in range(9, 60, 10)]
    report = (directory / "report.html").read_text(encoding="utf-8")
    assert report.count("<audio") == 3 * 6
    assert "for &lt;teaching&gt;" in report


def test_neural_training_reaches_low_test_errors(neural_run):
    directory, metrics = neural_run
    assert metrics["test/mcd"] < 4.5
    assert metrics["test/voicing_error"] < 0.1
    assert metrics["test/duration_rmse_ms"] < 20
    assert (directory / "mcd-neural.out").exists()


def test_aligner_matches_reference_word_boundaries(forest_run, swahili):
    voice, errors = speechlab.load(forest_run[0]), []
    lines = (
        (get_bundled_path("data/demo") / "swahili" / "alignments.jsonl").read_text().splitlines()
    )
    for utterance, line in list(zip(swahili, lines, strict=True))[100:110]:
        samples, tokens = (
            utterance.read(16000),
            voice.alphabet.encode_text(voice.normalise_text(utterance.text)),
        )
        aligned = voice.aligner.align_sentences(
            [Sentence(tokens, FeatureExtractor(16000)(samples))]
        )[0]
        ends = aligned.durations.sum(1).cumsum()[np.flatnonzero(tokens < FIRST_LETTER)[1:] - 1]
        expected_ends = [end for *_, end in json.loads(line)["words"]]
        errors += list(
            np.abs(preprocess_waveform(samples, 16000).source_frames[ends] * 0.005 - expected_ends)
        )
    assert np.median(errors) < 0.02


@pytest.mark.parametrize("model_name", ["forest", "neural"])
def test_speak_applies_speed_and_pitch_and_ignores_case(model_name, request):
    voice = speechlab.load(request.getfixturevalue(f"{model_name}_run")[0])
    default = voice.speak(TEXT)
    assert 2 < default.duration_s < 4
    assert 0.1 < np.abs(default.samples).max() < 1
    assert voice.speak(TEXT, speed=2).duration_s == pytest.approx(default.duration_s / 2, rel=0.02)
    assert compute_median_f0(voice.speak(TEXT, pitch=12)) == pytest.approx(
        2 * compute_median_f0(default), 0.04
    )
    np.testing.assert_array_equal(voice.speak(TEXT.upper()).samples, default.samples)


@pytest.mark.parametrize("model_name", ["forest", "neural"])
def test_evaluate_reproduces_test_metrics_without_refitting(
    model_name, request, tmp_path, monkeypatch
):
    directory, metrics = request.getfixturevalue(f"{model_name}_run")
    monkeypatch.setattr(Aligner, "fit", lambda *_: pytest.fail("the aligner was refitted"))
    hydra_main.launch_evaluation(
        [f"ckpt={directory}", "logger.mode=disabled", f"hydra.run.dir={tmp_path}"]
    )
    actual = json.loads((tmp_path / "metrics.json").read_text())
    assert actual == pytest.approx({k: v for k, v in metrics.items() if k.startswith("test/")})


def test_speak_raises_or_warns_on_unpronounceable_text(forest_run):
    voice = speechlab.load(forest_run[0])
    for text, pattern in (
        ("안녕", "'안', '녕'"),
        ("jana niño", "'ñ'"),
        ("jana + leo", "plus sign"),
    ):
        with pytest.raises(SpeechlabError, match=pattern):
            voice.speak(text)
    with pytest.raises(SpeechlabError, match="no pronounceable letters"):
        voice.speak(" ... ")
    with pytest.warns(UserWarning, match="'안'"):
        assert voice.speak("jana 안 leo", skip_unknown=True).text == "jana leo."
    assert voice.speak("50%").text == "asilimia hamsini."


@pytest.mark.parametrize("separator", [". ", ", ", " ", ""])
def test_speak_does_not_truncate_long_text(forest_run, separator):
    voice = speechlab.load(forest_run[0])
    word_s = voice.speak(separator.join(["mwalimu"] * 20)).duration_s / 20
    assert voice.speak(separator.join(["mwalimu"] * 75)).duration_s == pytest.approx(
        75 * word_s, 0.15
    )


def test_speak_command_reads_argument_file_and_stdin(forest_run, run_command, tmp_path):
    (tmp_path / "text.txt").write_text(TEXT, encoding="utf-16")
    inputs = [([TEXT], None), (["--file", tmp_path / "text.txt"], None), ([], TEXT)]
    expected = speechlab.load(forest_run[0]).speak(TEXT).samples
    for arguments, stdin in inputs:
        output = tmp_path / "out.wav"
        result = run_command(
            "speak", forest_run[0], *arguments, "-o", output, "--json", input=stdin
        )
        assert json.loads(result.stdout)["licence"] == "CC BY 4.0"
        np.testing.assert_allclose(soundfile.read(output)[0], expected, atol=1e-4)


def test_speak_does_not_import_training_stack(forest_run):
    code = (
        "import sys, speechlab; speechlab.load(sys.argv[1]).speak('jana')\n"
        "print({'lightning', 'hydra', 'wandb', 'sklearn', 'parselmouth'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, forest_run[0]], text=True) == "set()\n"
    )


@pytest.mark.slow
def test_init_from_transfers_network_to_new_alphabet(
    neural_run, train_voice, create_corpus, swahili
):
    root = create_corpus([utterance.text.replace("k", "к") for utterance in swahili[:20]])
    common = ["task=tts_neural", "data=festvox", f"data.root={root}", "trainer.max_steps=3"]
    common += ["optimizer.lr=1e-4", "task.validations=1"]
    directory, tuned = train_voice(*common, f"init_from={neural_run[0]}")
    assert tuned["test/mcd"] < train_voice(*common, "model.channels=48")[1]["test/mcd"] - 2
    assert speechlab.load(directory).speak("кesho").duration_s > 0.3


def test_retraining_reuses_split_and_cached_features(
    train_voice, create_corpus, swahili, monkeypatch
):
    root = create_corpus([u.text + (" 7" if n == 0 else "") for n, u in enumerate(swahili[:22])])
    settings = ["task=tts_forest", "data=festvox", f"data.root={root}", "model.trees=2"]
    first, _ = train_voice(*settings)
    assert re.search(r"line 1 \(sw01_001\): '7'", (first / "problems.txt").read_text())
    lines = (root / "txt.done.data").read_text().splitlines(keepends=True)
    (root / "txt.done.data").write_text("".join(lines[2:]))
    monkeypatch.setattr(
        FeatureExtractor, "extract_with_waveform", lambda *_: pytest.fail("extracted again")
    )
    second, _ = train_voice(*settings)
    assert (second / "txt.done.data.test").read_text() == lines[8] + lines[18]


def test_training_rejects_multi_speaker_corpus_without_speaker(train_voice, capsys):
    with pytest.raises(SystemExit):
        train_voice("task=tts_forest", "data.language=mandarin")
    assert "data.speaker=" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model_name", "seconds", "rms"), [("forest", 1.575, 0.0601), ("neural", 1.225, 0.0533)]
)
def test_format_1_checkpoint_reproduces_duration_and_level(
    format_1_directory, model_name, seconds, rms
):
    path = format_1_directory / f"{model_name}.ckpt"
    assert torch.load(path, weights_only=True)["format_version"] == 1
    speech = speechlab.load(path).speak("mgeni alipata jana")
    assert (speech.duration_s, speech.samples.std()) == pytest.approx((seconds, rms), rel=0.02)
