import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from typer.testing import CliRunner

import speechlab
from speechlab.asr.decoding.greedy import extract_greedy_spikes
from speechlab.cli.app import app
from speechlab.core.onnx_export import compute_snr_db


def export_and_load(checkpoint, output_directory):
    result = CliRunner().invoke(
        app, ["export", str(checkpoint), "-o", str(output_directory)], catch_exceptions=False
    )
    assert "Checked" in result.stdout
    assert not any(
        b"site-packages" in path.read_bytes() for path in output_directory.glob("*.onnx")
    )
    return speechlab.load(checkpoint)


def test_exported_recogniser_matches_greedy_transcript(trained_asr_run, demo_utterances, tmp_path):
    model = export_and_load(trained_asr_run, tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    units = (tmp_path / "units.txt").read_text("utf-8").split("\n")
    for samples in (demo_utterances[5].read(16000), np.zeros(10, np.float32)):
        spikes = extract_greedy_spikes(session.run(None, {"samples": samples})[0], units[1:])
        assert (
            " ".join(s.unit for s in spikes) == model.transcribe(samples, 16000, greedy=True).text
        )


def test_exported_identifier_matches_checkpoint_speaker(
    format_1_directory, demo_utterances, tmp_path
):
    model = export_and_load(format_1_directory / "speaker_id.ckpt", tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    names = [*(tmp_path / "speakers.txt").read_text("utf-8").split("\n"), None]
    for samples in [
        *(u.read(16000) for u in demo_utterances[100:200:25]),
        np.zeros(4000, np.float32),
    ]:
        speaker_index = session.run(None, {"samples": samples})[0][0]
        assert names[speaker_index] == model.identify(samples, 16000).speaker


@pytest.mark.slow
def test_exported_extractor_matches_checkpoint_without_torch(
    format_1_directory, demo_utterances, tmp_path
):
    model = export_and_load(format_1_directory / "extraction.ckpt", tmp_path)
    rate = model.sample_rate
    target, interferer = (
        np.concatenate([u.read(rate) for u in demo_utterances[n : n + 8]])[: 14 * rate]
        for n in (0, 300)
    )
    np.savez(
        tmp_path / "in.npz", mixture=target + interferer, enrolment=demo_utterances[20].read(rate)
    )
    code = (
        "import sys, numpy, extractor\n"
        "numpy.save('out', extractor.Extractor('.')(**numpy.load('in.npz'), threshold=0.1))\n"
        "assert not {'torch', 'scipy', 'speechlab'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    expected = model.extract(
        target + interferer, demo_utterances[20].read(rate), rate, threshold=0.1
    ).samples
    assert expected.any()
    assert compute_snr_db(expected, np.load(tmp_path / "out.npy")) > 40


def test_exported_voice_matches_checkpoint_in_sherpa_onnx(format_1_directory, tmp_path):
    sherpa = pytest.importorskip("sherpa_onnx")
    voice = speechlab.load(format_1_directory / "neural.ckpt")
    # The same network, with Cyrillic and an accent substituted for two graphemes.
    voice.settings["letters"] = voice.settings["letters"].replace("m", "ж").replace("z", "\u0301")
    voice.save(tmp_path / "voice.ckpt")
    voice = export_and_load(tmp_path / "voice.ckpt", tmp_path / "out")
    files = {"model": str(tmp_path / "out/model.onnx"), "tokens": str(tmp_path / "out/tokens.txt")}
    model = sherpa.OfflineTtsModelConfig(sherpa.OfflineTtsVitsModelConfig(**files, noise_scale=0))
    tts = sherpa.OfflineTts(sherpa.OfflineTtsConfig(model, silence_scale=1))
    text = "Жgeni alipáta, JANA É?"
    actual = np.array(tts.generate(text).samples, np.float32)
    expected = voice.speak(text).samples
    assert len(actual) == len(expected)
    assert np.corrcoef(actual, expected)[0, 1] > 0.8
    assert "sw01" in (tmp_path / "out" / "CREDIT.txt").read_text()


def test_export_rejects_unsupported_task(format_1_directory, tmp_path):
    with pytest.raises(speechlab.SpeechlabError, match="not supported for task=tts_forest"):
        export_and_load(format_1_directory / "forest.ckpt", tmp_path)
