"""An extractor with a pretrained embedding, and the tracks that it writes with the diarizer."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from typer.testing import CliRunner

import speechlab
from speechlab.cli.app import app
from speechlab.extraction.export import export_extractor
from speechlab.extraction.models import losses
from speechlab.extraction.module import ExtractionModule
from speechlab.extraction.tracks import SpeakerTurn, split_tracks
from speechlab.training.exhibits import Exhibits

RATE = 8000
SMALL_DATA = ["data.limit=40", "data.test_mixtures=1", "logger.mode=disabled"]


def measure_si_sdr_db(output, reference):
    return float(losses.compute_si_sdr(torch.tensor(output), torch.tensor(reference)))


@pytest.fixture(scope="module")
def recalibrated_run(checkpoint_path, embedding_model_path, tmp_path_factory):
    """The format 1 checkpoint with an embedding added, whose file no longer exists."""
    directory = tmp_path_factory.mktemp("recalibrated")
    model_path = shutil.copy(embedding_model_path, directory / "speakers.onnx")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ExtractionModule, "exhibits", lambda *_: Exhibits())
        run = speechlab.train(
            *("task=speaker_extraction", f"init_from={checkpoint_path}", "trainer.max_steps=0"),
            *(f"embedding.model_path={model_path}", f"hydra.run.dir={directory / 'run'}"),
            *(*SMALL_DATA, "data.val_mixtures=8"),
        )
    model_path.unlink()
    return run


def build_dialogue(speaker_pair, rate):
    """Return two sources of 14 s, which overlap from 5 to 9 s."""
    sources = np.zeros((2, 14 * rate), np.float32)
    sources[0, : 9 * rate] = speaker_pair[0][: 9 * rate]
    sources[1, 5 * rate :] = speaker_pair[1][: 9 * rate]
    return sources


@pytest.mark.integration
def test_recalibration_adds_embedding_and_keeps_networks(recalibrated_run, extractor):
    model = speechlab.load(recalibrated_run.checkpoint_path)
    torch.testing.assert_close(model.network.state_dict(), extractor.network.state_dict())
    torch.testing.assert_close(
        model.verifier.layers.state_dict(), extractor.verifier.layers.state_dict()
    )
    assert extractor.judge.slopes[1] == 0 < model.judge.slopes[1]
    assert recalibrated_run.metrics["train/steps"] == 0
    assert 0 < recalibrated_run.metrics["test/2T-PT/stoi"] < 1


@pytest.mark.integration
def test_embedding_selects_stream_and_follows_turns(recalibrated_run, speaker_pair):
    model, (target, other) = speechlab.load(recalibrated_run.checkpoint_path), speaker_pair
    enrolment, head = target[-8 * RATE :], slice(4 * RATE)
    turns = np.concatenate([target[head], other[: 5 * RATE], target[4 * RATE : 8 * RATE]])
    result = model.extract(turns, enrolment, RATE)
    spans_s = [(turn.start_s, turn.end_s) for turn in result.turns]
    np.testing.assert_allclose(spans_s, [(0, 4), (9, 13)], atol=0.5)
    model.judge.slopes[:] = torch.tensor([0, 14, -5, 0])  # ignores the verifier's score
    output = model.extract(target[head] + other[head], enrolment, RATE).samples
    assert measure_si_sdr_db(output, target[head]) > 4


@pytest.mark.integration
def test_fine_tuning_inherits_embedding_without_its_file(recalibrated_run):
    run = speechlab.train(
        *("task=speaker_extraction", f"init_from={recalibrated_run.checkpoint_path}"),
        *(*SMALL_DATA, "trainer.max_steps=2", "task.validations=1", "data.val_mixtures=2"),
    )
    assert speechlab.load(run.checkpoint_path).embedding.source == "speakers.onnx"


@pytest.mark.integration
def test_export_with_embedding_matches_checkpoint(recalibrated_run, speaker_pair, tmp_path):
    model = speechlab.load(recalibrated_run.checkpoint_path)
    waveforms = [speech[: 4 * RATE] for speech in speaker_pair]
    assert export_extractor(model, tmp_path, waveforms).startswith("audio")  # or else it raises
    assert (tmp_path / "pretrained.onnx").exists()


def test_tracks_separate_overlap_and_sum_to_recording(extractor, speaker_pair):
    dialogue = build_dialogue(speaker_pair, RATE)
    turns = [SpeakerTurn(0.2, 6.8, "low"), SpeakerTurn(7.2, 13.8, "high")]
    tracks = dict(split_tracks(extractor, dialogue.sum(0), turns, RATE))
    outputs = [tracks[speaker].samples for speaker in ("low", "high")]
    np.testing.assert_allclose(sum(outputs), dialogue.sum(0), atol=1e-5)
    overlap = slice(5 * RATE, 9 * RATE)
    for output, source in zip(outputs, dialogue, strict=True):
        assert measure_si_sdr_db(output[overlap], source[overlap]) > 4
    assert not outputs[1][: 4 * RATE].any()


@pytest.mark.integration
def test_diarize_command_writes_tracks_with_extractor_embedding(
    recalibrated_run, demo_utterances, write_audio, tmp_path
):
    speakers = [
        np.concatenate([u.read(16000) for u in demo_utterances if u.speaker == speaker])
        for speaker in ("ma01", "ma08")
    ]
    dialogue = build_dialogue([0.05 * speech / speech.std() for speech in speakers], 16000)
    path = write_audio(tmp_path / "talk.wav", dialogue.sum(0), 16000)
    arguments = ["diarize", path, "--extractor", recalibrated_run.checkpoint_path, "--json"]
    arguments += ["--num-speakers", 2, "-o", tmp_path / "tracks"]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert json.loads(result.stdout)["segments"][0]["speaker"] == "speaker_1"
    for number, source in enumerate(dialogue, 1):
        track, _ = soundfile.read(tmp_path / f"tracks/talk/speaker_{number}.wav", dtype="float32")
        assert measure_si_sdr_db(track, source) > 7
