import json
import shutil

import pytest
import torch

from speechlab.cli.launch import hydra_main


def evaluate_checkpoint(checkpoint, output_directory, *overrides):
    """Return the metrics of an evaluation."""
    arguments = [f"ckpt={checkpoint}", "logger.mode=disabled", f"hydra.run.dir={output_directory}"]
    hydra_main.launch_evaluation([*arguments, *overrides])
    return json.loads((output_directory / "metrics.json").read_text())


def test_evaluate_reproduces_test_metrics_from_checkpoint_file(trained_asr_run, tmp_path):
    checkpoint = shutil.copy(trained_asr_run / "best.ckpt", tmp_path)
    actual = evaluate_checkpoint(checkpoint, tmp_path / "evaluation", "logger.mode=offline")
    metrics = json.loads((trained_asr_run / "metrics.json").read_text())
    assert actual == {name: value for name, value in metrics.items() if name.startswith("test/")}
    assert (tmp_path / "evaluation" / "report.html").exists()


def test_evaluate_excludes_training_utterances_of_unsplit_corpus(train_tiny_recogniser, tmp_path):
    run_directory, expected = train_tiny_recogniser("data.language=swahili", "data.limit=null")
    actual = evaluate_checkpoint(run_directory, tmp_path / "evaluation")
    assert actual["test/utterances"] == expected["test/utterances"] < 30


def test_evaluate_scores_entire_new_corpus_and_counts_oov_characters_as_errors(
    tiny_run, demo_utterances, tmp_path, capsys
):
    manifest, rows = tmp_path / "m.csv", [f"{u.audio},{u.text}鑫" for u in demo_utterances[-12:]]
    manifest.write_text("\n".join(["audio,text", *rows]), encoding="utf-8")
    capsys.readouterr()
    metrics = evaluate_checkpoint(
        tiny_run, tmp_path / "evaluation", "data=manifest", f"data.root={manifest}"
    )
    assert metrics["test/utterances"] == 12
    assert metrics["test/deletions"] + metrics["test/substitutions"] >= 12
    assert "never occur in training" in capsys.readouterr().out


def test_evaluate_does_not_resolve_interpolations_in_checkpoint(tiny_run, tmp_path, monkeypatch):
    monkeypatch.setenv("A_SECRET", "hunter2")
    contents = torch.load(tiny_run / "best.ckpt", weights_only=True)
    contents["config"]["task"]["note"] = "${oc.env:A_SECRET}"
    torch.save(contents, tmp_path / "m.ckpt")
    evaluate_checkpoint(tmp_path / "m.ckpt", tmp_path / "evaluation")
    assert "hunter2" not in (tmp_path / "evaluation" / "config.yaml").read_text()


def test_evaluate_on_new_root_resets_limit_and_excludes_training_recordings(
    train_tiny_recogniser, demo_utterances, tmp_path
):
    run_directory, _ = train_tiny_recogniser(
        "data.limit=5", "data=manifest", f"data.root={demo_utterances[0].audio.parents[1]}"
    )
    manifest = tmp_path / "m.csv"
    rows = [f"{u.audio},{u.text}" for u in demo_utterances if u.split == "train"]
    manifest.write_text("\n".join(["audio,text", *rows]), encoding="utf-8")
    metrics = evaluate_checkpoint(run_directory, tmp_path / "evaluation", f"data.root={manifest}")
    assert metrics["test/utterances"] == len(rows) - 5


def test_evaluate_rejects_sample_rate_override(tiny_run, capsys):
    with pytest.raises(SystemExit):
        hydra_main.launch_evaluation([f"ckpt={tiny_run}", "data.sample_rate=8000"])
    assert "data.sample_rate=16000" in capsys.readouterr().err
