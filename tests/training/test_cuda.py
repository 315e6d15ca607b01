"""Tests that require CUDA. The other training tests also use it if it is available."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import speechlab
from speechlab.cli.launch import hydra_main

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

GPU = "cuda"
TESTS_DIRECTORY = Path(__file__).parents[1]


def read_test_metrics(run_directory):
    metrics = json.loads((run_directory / "metrics.json").read_text())
    return {name: value for name, value in metrics.items() if name.startswith("test/")}


def load_on_cpu_and_cuda(checkpoint):
    return [speechlab.load(checkpoint, device) for device in ("cpu", GPU)]


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_cuda_trained_checkpoint_reproduces_metrics_on_cpu(
    task, precision, small_overrides, tmp_path
):
    overrides = [f"trainer.accelerator={GPU}", f"trainer.precision={precision}"]
    hydra_main.launch_training(
        [
            *small_overrides(task),
            *overrides,
            "logger.mode=disabled",
            f"hydra.run.dir={tmp_path}/gpu",
        ]
    )
    assert all(w.is_cpu for w in torch.load(tmp_path / "gpu" / "best.ckpt")["weights"].values())
    overrides = ["trainer.accelerator=cpu", "logger.mode=disabled", f"hydra.run.dir={tmp_path}/cpu"]
    hydra_main.launch_evaluation([f"ckpt={tmp_path}/gpu", *overrides])
    assert read_test_metrics(tmp_path / "cpu") == pytest.approx(
        read_test_metrics(tmp_path / "gpu"), rel=0.01, abs=0.01
    )


@pytest.mark.parametrize("task", ["asr_wavenet", "speaker_extraction", "tts_neural", "prosody_sfc"])
def test_run_resumes_across_cpu_and_cuda(task, small_overrides, tmp_path):
    initial_overrides = [
        *small_overrides(task),
        "logger.mode=disabled",
        f"hydra.run.dir={tmp_path}",
    ]
    for steps, device in ((4, GPU), (8, "cpu"), (12, GPU)):
        overrides = initial_overrides if steps == 4 else [f"resume={tmp_path}"]
        hydra_main.launch_training(
            [*overrides, f"trainer.max_steps={steps}", f"trainer.accelerator={device}"]
        )
        assert torch.load(tmp_path / "last.ckpt")["global_step"] == steps


def test_transcription_matches_on_cpu_and_cuda(trained_asr_run, demo_utterances):
    paths = [utterance.audio for utterance in demo_utterances[-8:]]
    cpu, gpu = load_on_cpu_and_cuda(trained_asr_run)
    texts = [cpu.transcribe(path).text for path in paths]
    assert [result.text for result in gpu.transcribe_many(paths)] == texts
    assert [(w.text, w.start_s) for w in gpu.align(paths[0], demo_utterances[-8].text).words] == [
        (w.text, w.start_s) for w in cpu.align(paths[0], demo_utterances[-8].text).words
    ]


def test_streaming_transcription_matches_on_cpu_and_cuda(train_tiny_recogniser, demo_utterances):
    run_directory, _ = train_tiny_recogniser("model=wavenet_streaming")
    texts = []
    for model in load_on_cpu_and_cuda(run_directory):
        stream = model.stream()
        for block in np.array_split(demo_utterances[0].read(16000), 9):
            stream.feed(block)
        texts.append((stream.finish().text, model.transcribe(demo_utterances[0].audio).text))
    assert texts[0] == texts[1]


@pytest.mark.parametrize("trainable_layers", [0, 1])
def test_pretrained_frontend_matches_on_cpu_and_cuda(
    trainable_layers, train_tiny_recogniser, whisper_directory, demo_utterances
):
    run_directory, _ = train_tiny_recogniser(
        *("frontend=whisper_base", f"frontend.model_id={whisper_directory}", "model=wavenet"),
        f"frontend.trainable_layers={trainable_layers}",
    )
    log_probs = []
    for model in load_on_cpu_and_cuda(run_directory):
        features = model.compute_features(demo_utterances[0].read(16000)).float()
        log_probs.append(model(features, torch.tensor([len(features)]))[0].detach().cpu())
    torch.testing.assert_close(*log_probs, atol=0.02, rtol=0.01)


def test_extraction_matches_on_cpu_and_cuda(format_1_directory, demo_utterances):
    mixture = demo_utterances[0].read(16000)[:24000] + demo_utterances[-1].read(16000)[:24000]
    cpu, gpu = (
        model.extract((mixture, 16000), demo_utterances[1].audio, threshold=0)
        for model in load_on_cpu_and_cuda(format_1_directory / "extraction.ckpt")
    )
    assert gpu.presence == pytest.approx(cpu.presence, abs=1e-3)
    np.testing.assert_allclose(gpu.samples, cpu.samples, atol=1e-3)


def test_identification_matches_on_cpu_and_cuda(format_1_directory, demo_utterances, tmp_path):
    cpu, gpu = load_on_cpu_and_cuda(format_1_directory / "speaker_id.ckpt")
    audio = demo_utterances[-1].audio
    assert gpu.identify(audio).scores == pytest.approx(cpu.identify(audio).scores, abs=1e-2)
    assert [s.speaker for s in gpu.segments(audio)] == [s.speaker for s in cpu.segments(audio)]
    gpu.enroll("new", [utterance.audio for utterance in demo_utterances[-12:-1]])
    gpu.remove(cpu.speakers[0])
    gpu.save(tmp_path / "enrolled.ckpt")
    scores = speechlab.load(tmp_path / "enrolled.ckpt").identify(audio).scores
    assert max(scores, key=scores.get) == "new"
    assert gpu.verify("new", audio).score == pytest.approx(scores["new"], abs=1e-2)


def test_embedding_identifier_and_diarization_match_on_cpu_and_cuda(
    small_overrides, embedding_model_path, demo_utterances
):
    overrides = [f"embedding.model_path={embedding_model_path}", "logger.mode=disabled"]
    run = speechlab.train(*small_overrides("speaker_gmm"), *overrides)
    samples = np.concatenate([u.read(16000) for u in demo_utterances[:4] + demo_utterances[-4:]])
    cpu, gpu = load_on_cpu_and_cuda(run.checkpoint_path)
    expected_scores = cpu.identify(samples, 16000).scores
    assert gpu.identify(samples, 16000).scores == pytest.approx(expected_scores, abs=1e-2)
    expected, actual = (
        [s.speaker for s in speechlab.diarize(samples, 16000, identifier=m)] for m in (cpu, gpu)
    )
    assert actual == expected


@pytest.mark.parametrize("name", ["forest", "neural"])
def test_synthesis_matches_on_cpu_and_cuda(format_1_directory, name):
    cpu, gpu = (
        m.speak("mama na baba") for m in load_on_cpu_and_cuda(format_1_directory / f"{name}.ckpt")
    )
    assert np.corrcoef(cpu.samples, gpu.samples)[0, 1] > 0.99


def test_prosody_decomposition_matches_on_cpu_and_cuda(format_1_directory):
    cpu, gpu = (
        model.decompose(TESTS_DIRECTORY / "prosody" / "sentence.TextGrid")
        for model in load_on_cpu_and_cuda(format_1_directory / "prosody.ckpt")
    )
    np.testing.assert_allclose(gpu.f0_hz, cpu.f0_hz, rtol=1e-4)
