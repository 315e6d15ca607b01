import json

import numpy as np
import pytest
import soxr
import torch
from typer.testing import CliRunner

import speechlab
from speechlab.audio.io import read_audio
from speechlab.cli.app import app
from speechlab.speaker_id.tools.enrolment import enroll_and_save, remove_and_save

SAMPLE_RATE = 16000


@pytest.fixture
def model(default_run):
    return speechlab.load(default_run[0])


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return result.stdout.splitlines()


def identify_speakers(model, recordings):
    return [result.speaker for result in model.identify_many(recordings)]


def test_identify_is_invariant_to_sample_rate_dtype_and_gain(model, speaker_recordings):
    for label, paths in enumerate(speaker_recordings[:6], start=1):
        speech = read_audio(paths[15], SAMPLE_RATE)
        variants = [
            paths[15],
            (np.int16(speech * 32767), SAMPLE_RATE),
            (torch.from_numpy(speech / 10), SAMPLE_RATE),
            (np.stack([soxr.resample(speech, SAMPLE_RATE, 44100)] * 2), 44100),
            (soxr.resample(speech, SAMPLE_RATE, 8000), 8000),
            (np.pad(speech, SAMPLE_RATE), SAMPLE_RATE),
        ]
        assert identify_speakers(model, variants) == [str(label)] * len(variants)


def test_identify_rejects_harmonic_tones(model):
    times_s = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE

    def is_accepted(pitch_hz):
        note = sum(np.sin(2 * np.pi * pitch_hz * k * times_s) / k for k in range(1, 10))
        envelope = np.exp(-6 * (times_s % 0.5))
        return model.identify(note * envelope / 10, SAMPLE_RATE).speaker is not None

    assert not any(map(is_accepted, range(80, 800, 10)))


def test_identify_and_segments_reject_non_speech(model, speaker_recordings):
    rng, times_s = np.random.default_rng(0), np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    clip = read_audio(speaker_recordings[0][15], SAMPLE_RATE)[8000:8800]
    tone = np.sin(2 * np.pi * 200 * times_s)
    silence, noise = np.zeros(SAMPLE_RATE), rng.normal(0, 0.1, 2 * SAMPLE_RATE)
    for waveform in (silence, noise, tone, clip, clip[:1]):
        result = model.identify(waveform, SAMPLE_RATE)
        assert result.speaker is None
        assert np.isfinite([result.confidence, *result.scores.values()]).all()
        assert model.segments(waveform, SAMPLE_RATE) == []


def test_enroll_command_adds_speaker_and_remove_restores_scores(
    default_run, speaker_recordings, tmp_path
):
    original = default_run[0] / "best.ckpt"
    enrolled, removed = tmp_path / "enrolled.ckpt", tmp_path / "removed.ckpt"
    enrolled_paths = [paths[15] for paths in speaker_recordings[:6]]
    impostor_paths = speaker_recordings[6][10:16]
    assert identify_speakers(speechlab.load(original), impostor_paths).count(None) >= 5
    run_command("enroll", original, "Zoë N", *speaker_recordings[6][:10], "-o", enrolled)
    speakers = identify_speakers(speechlab.load(enrolled), [*enrolled_paths, *impostor_paths])
    assert speakers == [*"123456", *["Zoë N"] * 6]
    run_command("remove", enrolled, "Zoë N", "-o", removed)
    expected = speechlab.load(original).identify(impostor_paths[0])
    assert speechlab.load(removed).identify(impostor_paths[0]) == expected
    with pytest.raises(speechlab.SpeechlabError, match="exists already"):
        run_command("remove", enrolled, "1", "-o", original)


def test_enroll_updates_or_replaces_existing_speaker(model, speaker_recordings):
    initial_score = model.identify(speaker_recordings[0][16]).scores["1"]
    model.enroll("1", speaker_recordings[0][16:18])
    assert model.identify(speaker_recordings[0][16]).scores["1"] > initial_score
    assert model.identify(speaker_recordings[0][15]).speaker == "1"
    model.enroll("1", speaker_recordings[6][:10], replace=True)
    speakers = identify_speakers(model, [speaker_recordings[0][15], speaker_recordings[6][15]])
    assert speakers == [None, "1"]
    with pytest.raises(speechlab.SpeechlabError, match=r"'mute' contain 0\.0 s"):
        model.enroll("mute", np.zeros(3 * SAMPLE_RATE), SAMPLE_RATE)


def test_enrolment_workflows_report_change_and_never_overwrite(model, speaker_recordings, tmp_path):
    output_path, paths = tmp_path / "updated.ckpt", speaker_recordings[0][16:17]
    assert enroll_and_save(model, "1", paths, output_path) == "updated"
    with pytest.raises(speechlab.SpeechlabError, match="output_path must name a new file"):
        enroll_and_save(model, "1", paths, output_path)
    with pytest.raises(speechlab.SpeechlabError, match="output_path must name a new file"):
        remove_and_save(model, "1", output_path)
    assert model.speakers == speechlab.load(output_path).speakers == [*"123456"]


def test_narrowband_enrolment_does_not_match_other_narrowband_speakers(model, speaker_recordings):
    def read_narrowband(path):
        return read_audio(path, 8000)[2000:-2000], 8000  # truncated during speech

    model.enroll("7", [read_narrowband(path) for path in speaker_recordings[6][:14]])
    results = model.identify_many(read_narrowband(paths[15]) for paths in speaker_recordings[:7])
    assert [next(iter(result.scores)) for result in results] == [*"1234567"]


def test_identify_and_verify_commands_print_decisions(default_run, speaker_recordings):
    run_directory = default_run[0]
    paths = [speaker_recordings[2][15], "missing.wav", speaker_recordings[3][15]]
    rows = list(map(json.loads, run_command("identify", run_directory, *paths, "--json")))
    assert [row.get("speaker") for row in rows] == ["3", None, "4"]
    assert "no such file" in rows[1]["error"]
    assert sorted(rows[0]["scores"]) == [*"123456"]
    assert run_command("identify", run_directory, paths[0])[0].split("\t")[0] == "3"
    lines = run_command("verify", run_directory, "3", paths[0], paths[2])
    assert [line.split("\t")[1] for line in lines] == ["accepted", "rejected"]


def test_identify_rttm_output_matches_reference_turns(
    default_run, speaker_recordings, write_audio, tmp_path
):
    speaker_indices = [0, 3, 6, 0, 4]
    turns = [
        np.concatenate([read_audio(p, SAMPLE_RATE) for p in speaker_recordings[n][14:17]])
        for n in speaker_indices
    ]
    path = write_audio(tmp_path / "a meeting.wav", np.concatenate(turns))
    boundaries_s = np.cumsum([0, *map(len, turns)]) / SAMPLE_RATE
    lines = [
        line.split() for line in run_command("identify", default_run[0], path, "--format", "rttm")
    ]
    assert {(len(line), line[1]) for line in lines} == {(10, "a_meeting")}
    correct_s = sum(
        max(
            min(float(start) + float(length), boundaries_s[n + 1])
            - max(float(start), boundaries_s[n]),
            0,
        )
        for _, _, _, start, length, _, _, name, *_ in lines
        for n, reference in enumerate(["1", "4", "unknown", "1", "5"])
        if name == reference
    )
    assert correct_s > 0.95 * sum(float(line[4]) for line in lines) > 0.7 * boundaries_s[-1]


def test_format_1_checkpoint_reproduces_scores(format_1_directory, speaker_recordings):
    model = speechlab.load(format_1_directory / "speaker_id.ckpt")
    result = model.identify(speaker_recordings[1][15])
    assert (result.speaker, result.scores["2"]) == ("2", pytest.approx(1.018, abs=0.02))
