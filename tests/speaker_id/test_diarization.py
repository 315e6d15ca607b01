import json

import numpy as np
import pytest
from typer.testing import CliRunner

import speechlab
from speechlab.audio.augmentation.synthetic import SyntheticNoise
from speechlab.audio.io import read_audio
from speechlab.cli.app import app
from speechlab.speaker_id.diarization.clustering import (
    find_speaker_centroids,
    select_speaker_clusters,
)

SAMPLE_RATE = 16000


@pytest.fixture
def simulate_meeting(speaker_recordings):
    """A function from each turn's speaker index to the samples and the turns' end times."""

    def join_turns(speaker_indices):
        turns = [
            np.concatenate(
                [read_audio(path, SAMPLE_RATE) for path in speaker_recordings[n][start : start + 4]]
            )
            for position, n in enumerate(speaker_indices)
            for start in [11 + 4 * speaker_indices[:position].count(n)]
        ]
        return np.concatenate(turns), np.cumsum([*map(len, turns)]) / SAMPLE_RATE

    return join_turns


@pytest.fixture
def diarize(embedding_model_path):
    return lambda samples, **options: speechlab.diarize(
        samples, SAMPLE_RATE, embedding_model=embedding_model_path, **options
    )


def compute_label_accuracy(segments, ends_s, expected_labels):
    """Return the fraction of the recording that has the label of its turn."""
    times_s = np.arange(0, ends_s[-1], 0.01)
    expected = np.array(expected_labels)[ends_s.searchsorted(times_s, "right")]
    return sum(
        np.mean((expected == s.speaker) & (times_s >= s.start_s) & (times_s < s.end_s))
        for s in segments
    )


def sample_embeddings(sizes, separation, rng):
    """Return embeddings with unit variance within speakers, and their speakers' indices."""
    means = rng.normal(size=(len(sizes), 192)) * np.sqrt(separation / 2 / 192)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return means[labels] + rng.normal(size=(len(labels), 192)) / np.sqrt(192), labels


@pytest.mark.parametrize("sizes", [[1], [2], [3], [400], [8, 12], [60, 9, 30, 6, 20], [1500, 900]])
@pytest.mark.parametrize("scale", [0.1, 1])
def test_clustering_finds_speaker_count_at_any_scale(sizes, scale):
    embeddings, labels = sample_embeddings(sizes, 1.5, np.random.default_rng(0))
    centroids = find_speaker_centroids(scale * embeddings + 1, None)
    nearest = np.square(scale * embeddings[:, None] + 1 - centroids).sum(2).argmin(1)
    assert len(centroids) == len(set(zip(nearest, labels, strict=True))) == len(sizes)


@pytest.mark.parametrize("speaker_count", [1, 2, 5, 70])
def test_clustering_returns_requested_count(speaker_count):
    embeddings, _ = sample_embeddings([30, 30, 30], 1.5, np.random.default_rng(0))
    assert len(find_speaker_centroids(embeddings, speaker_count)) == speaker_count


def test_cluster_of_windows_between_turns_is_not_a_speaker():
    labels = [0, 0, 2, 1, 1, 2, 0, 0, 3, 3]
    region_indices = np.array([0] * 8 + [1, 2])  # cluster 3 has two replies of one window each
    is_speaker = select_speaker_clusters(np.eye(4)[labels], region_indices)
    assert is_speaker.tolist() == [True, True, False, True]


@pytest.mark.parametrize("gain", [1, 0.02])
def test_diarize_finds_speakers_and_their_turns(gain, diarize, simulate_meeting):
    samples, ends_s = simulate_meeting([1, 4, 1, 7, 4, 7])
    segments = diarize(gain * samples)
    assert {s.speaker for s in segments} == {"speaker_1", "speaker_2", "speaker_3"}
    expected_labels = [f"speaker_{number}" for number in (1, 2, 1, 3, 2, 3)]
    assert compute_label_accuracy(segments, ends_s, expected_labels) > 0.85


def test_diarize_gives_one_speaker_one_label(diarize, simulate_meeting):
    samples, _ = simulate_meeting([2, 2])
    for length in (len(samples), 2 * SAMPLE_RATE, SAMPLE_RATE):
        assert {s.speaker for s in diarize(samples[:length])} == {"speaker_1"}


def test_diarize_gives_no_segment_without_speech(diarize):
    rng, times_s = np.random.default_rng(0), np.arange(10 * SAMPLE_RATE) / SAMPLE_RATE
    pitches_hz = 220 * 2 ** (rng.integers(12, size=20) / 12)[np.int32(2 * times_s)]
    melody = sum(np.sin(2 * np.pi * pitches_hz * k * times_s) / k for k in range(1, 8))
    noise = np.resize(SyntheticNoise(SAMPLE_RATE, 9).sample_waveform(rng), len(times_s))
    for samples in (0 * noise, noise / 10, melody * np.exp(-6 * (times_s % 0.5)) / 5, noise[:1]):
        assert diarize(samples) == []


def test_diarize_names_enrolled_speakers_and_numbers_others(embedding_run, simulate_meeting):
    samples, ends_s = simulate_meeting([1, 8, 4, 8, 1])
    segments = speechlab.diarize(samples, SAMPLE_RATE, identifier=speechlab.load(embedding_run[0]))
    expected_labels = ["2", "speaker_1", "5", "speaker_1", "2"]
    assert compute_label_accuracy(segments, ends_s, expected_labels) > 0.85


def test_diarize_command_writes_text_json_and_rttm(
    embedding_model_path, simulate_meeting, write_audio, tmp_path
):
    path = write_audio(tmp_path / "a call.wav", simulate_meeting([1, 4, 7])[0])
    arguments = ["diarize", path, "--embedding-model", embedding_model_path, "--num-speakers", 2]
    text, json_text, rttm = (
        CliRunner().invoke(app, list(map(str, arguments + options)), catch_exceptions=False).stdout
        for options in ([], ["--json"], ["--format", "rttm"])
    )
    segments = json.loads(json_text)["segments"]
    assert {segment["speaker"] for segment in segments} == {"speaker_1", "speaker_2"}
    for segment, line, record in zip(segments, text.splitlines(), rttm.splitlines(), strict=True):
        start_s, end_s, speaker = segment.values()
        assert line == f"{start_s:.2f}\t{end_s:.2f}\t{speaker}"
        times = f"{start_s:.3f} {end_s - start_s:.3f}"
        assert record == f"SPEAKER a_call 1 {times} <NA> <NA> {speaker} <NA> <NA>"


def test_segments_with_embedding_follow_enrolled_speakers(embedding_run, simulate_meeting):
    samples, ends_s = simulate_meeting([0, 3, 8, 0])
    turns = speechlab.load(embedding_run[0]).segments(samples, SAMPLE_RATE)
    assert compute_label_accuracy(turns, ends_s, ["1", "4", None, "1"]) > 0.85


def test_embedding_identifier_loads_without_source_and_rejects_impostor(embedding_run):
    run_directory, metrics = embedding_run
    assert metrics["test/accuracy"] == metrics["test/strangers_rejected"] == 1
    assert metrics["test/named"] > 0.8
    evaluated = speechlab.evaluate(f"ckpt={run_directory}", "logger.mode=disabled").metrics
    assert evaluated["test/named"] == metrics["test/named"]


def test_embedding_identifier_enrols_and_removes_speaker(
    embedding_run, speaker_recordings, tmp_path
):
    model, path = speechlab.load(embedding_run[0]), speaker_recordings[6][15]
    initial_result = model.identify(path)
    model.enroll("7", speaker_recordings[6][:10])
    model.save(tmp_path / "enrolled.ckpt")
    model = speechlab.load(tmp_path / "enrolled.ckpt")
    assert (initial_result.speaker, model.verify("7", path).accepted) == (None, True)
    model.remove("7")
    assert model.identify(path) == initial_result


@pytest.mark.integration
def test_embedding_run_resumes_and_fine_tunes_without_source(
    embedding_run, train_identifier, tmp_path
):
    run_directory, _ = embedding_run
    tuned, _ = train_identifier(f"init_from={run_directory}", "trainer.max_steps=1")
    resumed = speechlab.train(f"resume={tuned}", "trainer.max_steps=2")
    expected, actual = (speechlab.load(run) for run in (run_directory, resumed.directory))
    assert actual.embedding.model.content == expected.embedding.model.content
    np.testing.assert_allclose(actual.centroids.sums, expected.centroids.sums, atol=1e-3)


@pytest.mark.integration
def test_export_with_embedding_matches_checkpoint_and_rejects_noise(
    embedding_run, speaker_recordings, tmp_path
):
    import onnxruntime

    from speechlab.speaker_id.export import export_identifier

    model = speechlab.load(embedding_run[0])
    export_identifier(model, tmp_path, [])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    speech = np.pad(read_audio(speaker_recordings[1][15], SAMPLE_RATE), 2 * SAMPLE_RATE)
    (speaker,), _, confidences = session.run(None, {"samples": speech})
    expected = model.identify(speech, SAMPLE_RATE)
    assert model.speakers[speaker] == expected.speaker == "2"
    assert confidences[speaker] == pytest.approx(expected.confidence, abs=0.01)
    noise = SyntheticNoise(SAMPLE_RATE, 9).sample_waveform(np.random.default_rng(0)) / 10
    assert not session.run(None, {"samples": noise})[2].any()
