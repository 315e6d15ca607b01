from types import SimpleNamespace

import jiwer
import numpy as np
import pytest
import soundfile
import torch

import speechlab
from speechlab.audio.io import read_audio
from speechlab.corpora.readers.festvox import read_prompts
from speechlab.corpora.record import Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.text.asr_normaliser import normalise_transcript
from speechlab.tts.data.analysis import FeatureExtractor
from speechlab.tts.data.batches import BatchDataset
from speechlab.tts.data.sample_rate import select_sample_rate
from speechlab.tts.data.sentences import Sentence
from speechlab.tts.filter_training import WaveformLoss
from speechlab.tts.judges import predict_opinion_score
from speechlab.tts.models.acoustic_features import PITCH


def test_learnt_filter_lowers_waveform_loss_on_unseen_sentences(forest_run, swahili):
    voice, loss_function, losses = speechlab.load(forest_run[0]), WaveformLoss(16000), []
    for utterance in swahili[100:103]:
        analysis = FeatureExtractor(16000).extract_with_waveform(utterance.read(16000))
        recorded, waveform = np.hsplit(analysis, [32])
        tokens = voice.alphabet.encode_text(voice.normalise_text(utterance.text))
        aligned = voice.aligner.align_sentences([Sentence(tokens, recorded)])[0]
        features = torch.from_numpy(voice.predict_features(tokens, aligned.durations))
        corrections = voice.predict_corrections(features)
        features[:, PITCH] = torch.from_numpy(recorded[:, PITCH])
        noise, reference = torch.randn(waveform.size), torch.from_numpy(waveform.flatten())
        outputs = (voice.vocoder(features, noise, c) for c in (None, corrections))
        losses.append([float(loss_function(samples, reference)) for samples in outputs])
    without_filter, with_filter = np.mean(losses, 0)
    assert with_filter < 0.97 * without_filter


@pytest.mark.integration
def test_waveform_loss_alone_trains_acoustic_model_and_filter():
    sizes = ["data.limit=14", "model.channels=16", "model.frame_channels=16", "data.batch_s=4"]
    module, data = speechlab.build_task("task=tts_neural", "optimizer.waveform_weight=1", *sizes)
    data.prepare_data()
    module.fit_auxiliary_models(data)
    module.trainer = SimpleNamespace(datamodule=data)
    batch = BatchDataset(data.get_sentences("train"))[SimpleNamespace(indices=[3])]
    network, durations = module.predictor.network, module.targets.gather_batch(batch)[0]
    optimizer, losses = torch.optim.Adam(module.parameters(), 1e-2), []
    for _ in range(40):
        predicted = network.decode_states(network.encode_tokens(batch.tokens)[0], durations)
        losses.append(module._compute_waveform_loss(batch, predicted))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.6 * losses[0]
    assert network.symbols.grad.any()
    assert module.predictor.filter.to_corrections.weight.any()


@pytest.mark.parametrize(("noise_db", "expected"), [(-90, 0.17), (-45, 0)])
def test_level_compression_does_not_amplify_noisy_corpus(forest_run, swahili, noise_db, expected):
    voice, speech = speechlab.load(forest_run[0]), swahili[0].read(16000)
    noise = np.random.default_rng(0).normal(0, 10 ** (noise_db / 20), len(speech))
    voice.fit_normalisation([FeatureExtractor(16000)(np.float32(speech + noise))])
    assert float(voice.compression) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("source_rates", "expected"),
    [
        ([8000], 16000),
        ([16000], 16000),
        ([22050], 22050),
        ([32000], 24000),
        ([44100], 22050),
        ([48000], 24000),
        ([16000, 48000], 16000),
        ([16000, *[44100] * 9], 22050),
    ],
)
def test_sample_rate_follows_recordings(tmp_path, source_rates, expected):
    utterances = [Utterance("missing", tmp_path / "missing.wav")]
    for index, rate in enumerate(source_rates):
        utterances.append(Utterance(str(index), tmp_path / f"{index}.wav"))
        soundfile.write(utterances[-1].audio, np.zeros(rate), rate)
    assert select_sample_rate(utterances) == expected


def test_opus_corpus_has_its_recorded_rate(swahili):
    assert select_sample_rate(swahili) == 16000


@pytest.mark.integration
def test_full_band_corpus_gives_full_band_voice_on_festvox_scale(
    train_voice, create_corpus, swahili
):
    root, rng = create_corpus([u.text for u in swahili[:20]]), np.random.default_rng(0)
    for utterance in swahili[:20]:
        (root / "wav" / utterance.audio.name).unlink()
        speech = utterance.read(44100)
        hiss = rng.normal(0, 0.3, len(speech)) * np.abs(speech)  # fills the band above 8 kHz
        soundfile.write(root / "wav" / f"{utterance.id}.wav", (speech + hiss) / 2, 44100)
    settings = ["task=tts_forest", "data=festvox", f"data.root={root}", "model.trees=6"]
    directory, metrics = train_voice(*settings)
    narrowband_metrics = train_voice(*settings, "data.sample_rate=16000")[1]
    assert metrics["test/mcd"] == pytest.approx(narrowband_metrics["test/mcd"], abs=0.3)
    speech = speechlab.load(directory).speak("mwalimu alipata")
    assert speech.sample_rate == 22050
    power = np.abs(np.fft.rfft(speech.samples)) ** 2
    assert power[np.fft.rfftfreq(len(speech.samples), 1 / 22050) > 8500].sum() > 1e-3 * power.sum()


def test_opinion_score_falls_with_noise(shared_data_directory):
    pytest.importorskip("distillmos")
    speech = read_audio(min((shared_data_directory / "arctic_slt/wav").iterdir()), 16000)
    noise = np.random.default_rng(0).normal(0, speech.std(), len(speech)).astype(np.float32)
    assert (
        1 < predict_opinion_score(speech + noise, 16000) < predict_opinion_score(speech, 16000) < 5
    )


@pytest.mark.integration
def test_evaluation_reports_judges_for_voice_and_recordings(forest_run, small_overrides, tmp_path):
    pytest.importorskip("distillmos")
    settings = [
        "data.language=swahili",
        "logger.mode=disabled",
        f"hydra.run.dir={tmp_path / 'asr'}",
    ]
    recogniser_path = speechlab.train(*small_overrides("asr_wavenet"), *settings).checkpoint_path
    result = speechlab.evaluate(
        f"ckpt={forest_run[0]}",
        f"data.recogniser={recogniser_path}",
        "data.judged_sentences=2",
        "logger.mode=disabled",
        f"hydra.run.dir={tmp_path / 'voice'}",
    )
    recogniser = speechlab.load(recogniser_path)
    references = [
        p.text
        for p in read_prompts(Diagnostics(), result.directory / "txt.done.data.test", "utf-8")
    ]
    waveforms = [speechlab.load(forest_run[0]).speak(text).samples for text in references[:2]]
    expected = jiwer.cer(
        [normalise_transcript(text) for text in references[:2]],
        [recogniser.transcribe(samples, 16000).text for samples in waveforms],
    )
    assert result.metrics["test/cer"] == pytest.approx(expected)
    assert result.metrics["test/cer_recordings"] >= 0
    assert 1 < result.metrics["test/predicted_mos_recordings"] < 5
    assert "may not hold for your language" in (result.directory / "report.html").read_text(
        encoding="utf-8"
    )


def test_recogniser_key_rejects_other_task_before_training(forest_run):
    with pytest.raises(speechlab.SpeechlabError, match="got task=tts_forest"):
        speechlab.build_task("task=tts_forest", f"data.recogniser={forest_run[0]}")
