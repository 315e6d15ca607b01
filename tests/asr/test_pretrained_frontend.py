"""Pretrained front ends, as tiny models with random weights."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import speechlab
from speechlab import SpeechlabError
from speechlab.asr.encoders.frontend import PretrainedFrontend
from speechlab.asr.encoders.loading import resolve_frontend
from speechlab.asr.encoders.whisper import WhisperEncoder
from speechlab.audio.augmentation.synthetic import SyntheticNoise

WAV2VEC2_SIZES = {
    **{"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2},
    **{"intermediate_size": 32, "conv_dim": (8,) * 7, "num_conv_pos_embedding_groups": 2},
}
LARGE_LAYOUT = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
ARCHITECTURES = {
    "wav2vec2": ("Wav2Vec2", "ForCTC", WAV2VEC2_SIZES),
    "xls_r": ("Wav2Vec2", "ForPreTraining", WAV2VEC2_SIZES | LARGE_LAYOUT),
    "mms": ("Wav2Vec2", "ForCTC", WAV2VEC2_SIZES | LARGE_LAYOUT | {"adapter_attn_dim": 4}),
    "hubert": ("Hubert", "Model", WAV2VEC2_SIZES),
    "wavlm": ("WavLM", "Model", WAV2VEC2_SIZES),
    "wavlm_large": ("WavLM", "Model", WAV2VEC2_SIZES | LARGE_LAYOUT),
}


def save_model(name, directory):
    prefix, suffix, sizes = ARCHITECTURES[name]
    torch.manual_seed(0)
    model = getattr(transformers, prefix + suffix)(
        getattr(transformers, f"{prefix}Config")(**sizes)
    )
    model.save_pretrained(directory)
    return model.eval()


def load_frontend(directory, pooling=1, **options):
    options = {"layers": None, "trainable_layers": 0, "dropout": 0} | options
    settings, weights = resolve_frontend(None, False, "wav2vec2", str(directory), **options)
    frontend = PretrainedFrontend(**settings, pooling=pooling)
    frontend.load_state_dict(weights, strict=False)
    return frontend.eval()


@pytest.fixture(scope="module")
def run_overrides(whisper_directory):
    return [
        *("task=asr_wavenet", "frontend=whisper_base", f"frontend.model_id={whisper_directory}"),
        *("data.limit=12", "data.units=chars", "data.batch_s=8", "model.channels=16"),
        *("task.validations=1", "logger.mode=disabled"),
    ]


@pytest.fixture(scope="module")
def frozen_run(run_overrides, tmp_path_factory):
    directory = tmp_path_factory.mktemp("frozen")
    return speechlab.train(*run_overrides, "trainer.max_steps=4", f"hydra.run.dir={directory}")


@pytest.fixture(scope="module")
def speech(demo_utterances):
    return torch.from_numpy(demo_utterances[0].read(16000))


def test_whisper_encoder_matches_transformers_on_padded_input(speech, whisper_directory):
    reference = transformers.WhisperModel.from_pretrained(whisper_directory).encoder
    encoder = load_frontend(whisper_directory).encoder
    extractor = transformers.WhisperFeatureExtractor()
    log_mel = extractor(speech.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    hidden = encoder.embed_log_mel(log_mel[0].T)
    for index in range(3):
        hidden = encoder.run_layer(index, hidden)
    expected = reference(log_mel).last_hidden_state[0]
    torch.testing.assert_close(reference.layer_norm(hidden), expected, atol=1e-4, rtol=1e-4)
    actual = encoder.compute_log_mel(speech)[2:-2]  # the edges are padded differently
    expected = log_mel[0].T[2 : len(actual) + 2]
    torch.testing.assert_close(actual - actual.max(), expected - expected.max(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_wav2vec2_family_matches_transformers(name, speech, tmp_path):
    reference = save_model(name, tmp_path).base_model
    encoder, samples = load_frontend(tmp_path, layers=[3]).encoder, speech[:16000]
    hidden = encoder.embed_waveform(samples)
    for index in range(3):
        hidden = encoder.run_layer(index, hidden)
    normalised = (samples - samples.mean()) / samples.std(correction=0)
    padded = torch.nn.functional.pad(normalised, (40, 40))
    expected = reference(padded[None], output_hidden_states=True).hidden_states[3][0]
    assert len(hidden) == 50
    torch.testing.assert_close(hidden, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["hubert", "wavlm"])
@pytest.mark.parametrize("trainable_layers", [1, 3])
def test_trainable_layers_start_from_frozen_output(name, trainable_layers, speech, tmp_path):
    save_model(name, tmp_path)
    outputs = []
    for count in (0, trainable_layers):
        frontend = load_frontend(tmp_path, pooling=2, trainable_layers=count)
        features = frontend.compute_features(speech).float()
        outputs.append(frontend(features, torch.tensor([len(features)])))
    torch.testing.assert_close(outputs[1], outputs[0], atol=0.02, rtol=0.01)


def test_whisper_padding_frames_approximate_full_padding(whisper_directory, speech):
    encoder, samples = load_frontend(whisper_directory).encoder, speech[:16000]
    padded = torch.nn.functional.pad(samples, (0, 29 * 16000))
    expected = encoder.encode_waveform(padded, 1)[1][:48]
    approximated = encoder.encode_waveform(samples, 1)[1][:48]
    unpadded = encoder.run_layer(0, encoder.embed_waveform(samples))[:48]
    assert (approximated - expected).norm() < 0.3 * (unpadded - expected).norm()


def test_features_ignore_gain_and_cover_long_audio(whisper_directory, speech):
    frontend = load_frontend(whisper_directory)
    features = frontend.compute_features(speech)
    torch.testing.assert_close(
        frontend.compute_features(speech / 50), features, atol=0.01, rtol=0.01
    )
    long_speech = speech.repeat(30)[: 65 * 16000]
    assert len(frontend.compute_features(long_speech)) == (65 + frontend.tail_s) * 50
    assert not frontend.compute_features(torch.zeros(16000)).any()


@pytest.mark.integration
def test_checkpoint_loads_without_source_or_transformers(frozen_run, whisper_directory, tmp_path):
    script = (
        "import speechlab, sys, numpy; model = speechlab.load(sys.argv[1]);"
        "model.transcribe(numpy.ones(1600).cumsum() % 1, 16000);"
        "print(model.frontend.source, model.frontend.licence, 'transformers' in sys.modules)"
    )
    moved_directory = whisper_directory.rename(tmp_path / "moved")
    try:
        output = subprocess.check_output(
            [sys.executable, "-c", script, frozen_run.directory], text=True
        )
    finally:
        moved_directory.rename(whisper_directory)
    assert output.split() == [str(whisper_directory), "mit", "False"]


def test_alignment_works_and_streaming_is_rejected(frozen_run, demo_utterances):
    model = speechlab.load(frozen_run.directory)
    text = "".join(model.vocabulary.symbols[:5])
    transcript = model.align(demo_utterances[0].audio, text)
    assert "".join(word.text for word in transcript.words) == text
    assert transcript.words[-1].end_s <= round(transcript.duration_s, 2)
    assert model.frame_s == pytest.approx(0.04)
    with pytest.raises(SpeechlabError, match="needs frontend=log_mel"):
        model.stream()


@pytest.mark.integration
def test_fine_tuning_changes_only_top_layer_and_reuses_checkpoint(
    frozen_run, tmp_path, monkeypatch
):
    monkeypatch.delattr(transformers.PreTrainedModel, "from_pretrained")
    run = speechlab.train(
        *("task=asr_wavenet", f"init_from={frozen_run.directory}", "frontend.trainable_layers=1"),
        *("optimizer.frontend_lr=1e-3", "data.limit=12", "data.batch_s=8", "trainer.max_steps=3"),
        *("task.validations=1", "logger.mode=disabled", f"hydra.run.dir={tmp_path}"),
    )
    speechlab.train(f"resume={tmp_path}", "trainer.max_steps=5")
    before, after = (speechlab.load(r.directory).frontend.encoder for r in (frozen_run, run))
    changed_names = {
        name
        for name, weight in after.state_dict().items()
        if not torch.equal(weight, before.state_dict()[name])
    }
    assert changed_names == {name for name in after.state_dict() if name.startswith("layers.2.")}
    groups = torch.load(tmp_path / "last.ckpt")["optimizer_states"][0]["param_groups"]
    assert [group["initial_lr"] for group in groups] == [5e-3, 1e-3]


def test_trainable_layer_alone_reduces_loss(run_overrides, tmp_path):
    speechlab.train(
        *run_overrides,
        *("frontend.trainable_layers=1", "optimizer.frontend_lr=0.02", "optimizer.lr=0"),
        *("+trainer.overfit_batches=1", "trainer.max_steps=30", "trainer.log_every_n_steps=5"),
        *("frontend.dropout=0", "data.augment.copies_s=0", "+trainer.limit_test_batches=0"),
        f"hydra.run.dir={tmp_path}",
    )
    losses = torch.load(tmp_path / "last.ckpt")["callbacks"]["History"]["curves"]["train/loss"]
    assert losses[-1][1] < 0.9 * losses[0][1]


def test_second_run_reuses_cached_features(frozen_run, run_overrides, monkeypatch):
    monkeypatch.delattr(WhisperEncoder, "embed_waveform")
    _, datamodule = speechlab.build_task(*run_overrides, "model.channels=8", "seed=2")
    datamodule.prepare_data()
    assert datamodule.examples["train"][0].features.shape[1] == 64


def test_resumed_run_reuses_features_of_pretrained_weights(frozen_run, tmp_path, monkeypatch):
    monkeypatch.delattr(WhisperEncoder, "embed_waveform")  # other weights would miss the cache
    run_directory = shutil.copytree(frozen_run.directory, tmp_path / "run")
    steps = frozen_run.metrics["train/steps"] + 1
    run = speechlab.train(f"resume={run_directory}", f"trainer.max_steps={steps}")
    assert run.metrics["train/steps"] == steps


def test_full_disk_is_reported_before_encoding(run_overrides, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, 1000))
    _, datamodule = speechlab.build_task(*run_overrides, f"data.cache_dir={tmp_path}/cache")
    with pytest.raises(SpeechlabError, match=r"GB an hour.*data\.cache_dir"):
        datamodule.prepare_data()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model=wavenet_streaming", "Streaming needs frontend=log_mel"),
        ("data.sample_rate=8000", "data.sample_rate=16000"),
        ("frontend.layers=[4]", "at most 3"),
        ("frontend.trainable_layers=4", "at most 3"),
        ("optimizer.frontend_lr=0.1", "requires frontend.trainable_layers"),
    ],
)
def test_incompatible_setting_is_rejected(override, message, run_overrides):
    overrides = [item for item in run_overrides if not item.startswith("model.")]
    with pytest.raises(SpeechlabError, match=message):
        speechlab.build_task(*overrides, override)


def test_remote_code_is_never_run(tmp_path):
    save_model("wav2vec2", tmp_path)
    (tmp_path / "code.py").write_text("raise SystemExit('imported')")
    config = json.loads((tmp_path / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "code.Config", "AutoModel": "code.Model"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "auto_map" not in load_frontend(tmp_path).architecture
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "other"}))
    with pytest.raises(SpeechlabError, match="model_type=other"):
        load_frontend(tmp_path)


def test_offline_download_names_model_to_fetch(tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(SpeechlabError, match="hf download openai/whisper-base") as error:
        load_frontend("openai/whisper-base")
    assert "\n" not in str(error.value)


def test_log_mel_run_suggests_pretrained_frontend(train_tiny_recogniser, capsys):
    train_tiny_recogniser()
    assert "frontend=whisper_base" in capsys.readouterr().out


def test_trained_recogniser_outputs_no_text_for_unseen_noise(trained_asr_run):
    rng, noise = np.random.default_rng(0), SyntheticNoise(16000, family=7)
    clips = [(noise.sample_waveform(rng) / 10, 16000) for _ in range(20)]
    texts = [result.text for result in speechlab.load(trained_asr_run).transcribe_many(clips)]
    assert sum(map(bool, texts)) <= 2
