import json
import math

import numpy as np
import pytest

import speechlab
from speechlab.cli.launch import hydra_main
from speechlab.text.asr_normaliser import normalise_transcript


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())


def test_training_reports_and_excludes_invalid_utterances(
    train_tiny_recogniser, demo_utterances, tmp_path, write_audio, capsys
):
    (tmp_path / "empty.wav").touch()
    invalid_texts = {
        write_audio(tmp_path / "short.wav", demo_utterances[0].read(16000)[8000:9600]): "天" * 9,
        write_audio(tmp_path / "untranscribed.wav"): "。",
        write_audio(tmp_path / "silent.wav", np.zeros(16000)): "好",
        tmp_path / "empty.wav": "好",
        tmp_path / "missing.wav": "好",
    }
    rows = [f"{path},{text},train" for path, text in invalid_texts.items()]
    for utterance in demo_utterances[::40] + demo_utterances[520:522]:
        rows.append(f"{utterance.audio},{utterance.text},{utterance.split}")
    rows.append(f"{write_audio(tmp_path / 'short_test.wav')},{'天' * 99},test")
    manifest = tmp_path / "manifest.csv"
    manifest.write_text("\n".join(["audio,text,split", *rows]), encoding="utf-8")
    run_directory, metrics = train_tiny_recogniser(
        "data=manifest", f"data.root={manifest}", "data.limit=null"
    )
    output_before_training = capsys.readouterr().err.split("Training")[0]
    for path in invalid_texts:
        assert path.name in output_before_training
        assert path.name in (run_directory / "problems.txt").read_text(encoding="utf-8")
    assert math.isfinite(metrics["test/loss"])
    assert metrics["test/reference_tokens"] > 99  # short_test.wav is still scored


def test_language_model_excludes_held_out_transcripts(
    train_tiny_recogniser, demo_utterances, tmp_path, capsys
):
    test_utterance = next(utterance for utterance in demo_utterances if utterance.split == "test")
    text_path = tmp_path / "extra.txt"
    text_path.write_text(f"{test_utterance.text}\n", encoding="utf-16")
    run_directory, metrics = train_tiny_recogniser(
        "data.lm_order=6", f"data.lm_text={text_path}", "data.limit=60"
    )
    model = speechlab.load(run_directory).decoder.get_graph().model
    ngrams = {
        "".join(model.words[index] for index in gram)
        for gram in model.higher_order_log_probs
        if len(gram) == 6
    }
    allowed_texts = [
        f"<s>{normalise_transcript(utterance.text)}</s>"
        for utterance in demo_utterances
        if utterance.split == "train" or utterance is test_utterance
    ]
    assert all(any(ngram in text for text in allowed_texts) for ngram in ngrams)
    assert normalise_transcript(test_utterance.text)[:6] in ngrams
    output, note = capsys.readouterr(), "1 of the 60 test sentences also occur in data.lm_text"
    assert note in output.out
    assert note in output.err.split("Training")[0]
    assert "test/greedy_cer" in metrics


@pytest.mark.parametrize(("units", "symbol"), [("pinyin", "tian1"), ("phones", "ian1")])
def test_phonetic_units_are_scored_by_token_error_rate(units, symbol, train_tiny_recogniser):
    run_directory, metrics = train_tiny_recogniser(f"data.units={units}")
    assert symbol in speechlab.load(run_directory).vocabulary.symbols
    edits = sum(metrics[f"test/{name}"] for name in ("substitutions", "deletions", "insertions"))
    assert metrics["test/token_error"] == pytest.approx(edits / metrics["test/reference_tokens"])
    assert "test/cer" not in metrics


def test_noise_and_reverberation_affect_training_but_not_evaluation(
    train_tiny_recogniser, tmp_path, write_audio
):
    rng = np.random.default_rng(0)
    noise_path = write_audio(tmp_path / "noises" / "hiss.wav", rng.uniform(-0.5, 0.5, 9000))
    impulse_response = rng.uniform(-1, 1, 4000) * 0.998 ** np.arange(4000)
    rir_path = write_audio(tmp_path / "rirs" / "hall.wav", impulse_response)
    conditions = {
        "clean": [],
        "noisy": [f"data.augment.noise_dir={noise_path.parent}"],
        "reverberant": [f"data.augment.rir_dir={rir_path.parent}"],
    }
    losses = {
        train_tiny_recogniser(*overrides, name=name)[1]["test/loss"]
        for name, overrides in conditions.items()
    }
    assert len(losses) == 3
    noise_path.unlink()
    output_directory = tmp_path / "evaluation"
    hydra_main.launch_evaluation(
        [f"ckpt={tmp_path / 'noisy'}", "logger.mode=disabled", f"hydra.run.dir={output_directory}"]
    )
    assert read_metrics(output_directory)["test/loss"] in losses


def test_classic_model_matches_published_architecture(tmp_path):
    overrides = ["data.limit=2", "trainer.max_steps=2", "logger.mode=disabled"]
    overrides += ["data.units=chars", "data.lm_order=0", "task.validations=1"]
    hydra_main.launch_training(
        ["task=asr_wavenet", "model=wavenet_classic", *overrides, f"hydra.run.dir={tmp_path}"]
    )
    network = speechlab.load(tmp_path).network
    assert network.dilations == [1, 2, 4, 8, 16] * 3
    assert network.front.dct_matrix.shape == (80, 60)
    assert {block.dilated.weight.shape for block in network.blocks} == {(2 * 128, 7 * 128)}
    assert network.subsampling == 1


@pytest.mark.slow
def test_thchs30_experiment_trains_large_model(shared_data_directory, tmp_path):
    overrides = [f"data.root={shared_data_directory / 'thchs30'}", "trainer.max_steps=1"]
    hydra_main.launch_training(
        ["experiment=thchs30", *overrides, "logger.mode=disabled", f"hydra.run.dir={tmp_path}"]
    )
    assert read_metrics(tmp_path)["test/utterances"] == 13
    assert speechlab.load(tmp_path).settings["channels"] == 256


@pytest.mark.slow
def test_an4_training_reaches_cer_and_wer_targets(shared_data_directory, tmp_path):
    overrides = ["data=an4", f"data.root={shared_data_directory / 'an4'}", "trainer.max_steps=3000"]
    hydra_main.launch_training(["task=asr_wavenet", *overrides, f"hydra.run.dir={tmp_path}"])
    metrics = read_metrics(tmp_path)
    assert metrics["test/cer"] < 0.1
    assert metrics["test/wer"] < 0.2


@pytest.mark.slow
def test_large_vocabulary_training_converges_with_long_warmup(shared_data_directory, tmp_path):
    data = ["data=aishell", f"data.root={shared_data_directory / 'aishell1'}", "data.units=chars"]
    schedule = ["trainer.max_steps=900", "optimizer.warmup_share=0.8", "optimizer.decay_share=0"]
    hydra_main.launch_training(
        ["task=asr_wavenet", *data, *schedule, "data.lm_order=0", f"hydra.run.dir={tmp_path}"]
    )
    assert read_metrics(tmp_path)["val/cer"] < 0.85
