import json
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr
import torch
from typer.testing import CliRunner

from speechlab.audio.io import AudioError
from speechlab.cli.app import app
from speechlab.extraction.models import losses

RATE = 8000


def measure_si_sdr_db(output, reference):
    return float(losses.compute_si_sdr(torch.tensor(output), torch.tensor(reference)))


def measure_level_db(samples, reference):
    return 20 * np.log10(samples.std() / reference.std() + 1e-12)


def extract_target(extractor, mixture, target_speech, **options):
    """Enrol with the last 8 s of `target_speech`."""
    enrolment = target_speech[-8 * RATE :]
    return extractor.extract(mixture, enrolment=enrolment, sample_rate=RATE, **options)


@pytest.fixture(scope="module")
def mixture(speaker_pair):
    return speaker_pair[0][: 4 * RATE] + speaker_pair[1][: 4 * RATE]


@pytest.mark.parametrize("duration_s", [5, 26])
def test_extract_returns_enrolled_source(extractor, speaker_pair, duration_s):
    sources = [speech[: duration_s * RATE + 5] for speech in speaker_pair]
    for speech, source in zip(speaker_pair, sources, strict=True):
        output = extract_target(extractor, sum(sources), speech).samples
        assert measure_si_sdr_db(output, source) > 4
        assert abs(measure_level_db(output, source)) < 3


def test_extract_preserves_single_target_and_mutes_single_impostor(extractor, speaker_pair):
    samples = speaker_pair[0][: 20 * RATE]
    kept, muted = (extract_target(extractor, samples, speech) for speech in speaker_pair)
    np.testing.assert_allclose(kept.samples, samples, atol=1e-6)
    assert not muted.samples.any()
    assert (kept.present, muted.present) == (True, False)
    assert kept.presence > 0.5 > muted.presence


def test_extract_mutes_impostor_turn_between_target_turns(extractor, speaker_pair):
    target, impostor = speaker_pair
    turns = np.concatenate([target[: 3 * RATE], impostor[: 5 * RATE], target[3 * RATE : 6 * RATE]])
    output = extract_target(extractor, turns, target).samples
    impostor_span = slice(7 * RATE // 2, 15 * RATE // 2)
    assert measure_level_db(output[impostor_span], turns[impostor_span]) < -20
    for target_span in (slice(5 * RATE // 2), slice(17 * RATE // 2, None)):
        assert measure_si_sdr_db(output[target_span], turns[target_span]) > 15


def test_output_level_scales_with_input_without_clipping(extractor, mixture, speaker_pair):
    unscaled, quiet, loud = (
        extract_target(extractor, mixture * gain, speaker_pair[0]).samples for gain in (1, 1e-3, 50)
    )
    np.testing.assert_allclose(quiet * 1e3, unscaled, atol=1e-4)
    assert np.abs(loud).max() == pytest.approx(1)
    assert measure_si_sdr_db(loud, unscaled) > 40


@pytest.mark.parametrize(("rate", "length"), [(8000, 1), (8000, 8005), (44100, 2), (44100, 99991)])
def test_output_has_input_sample_rate_and_length(extractor, speaker_pair, rate, length):
    mono = soxr.resample(speaker_pair[0], RATE, rate)[rate : rate + length]
    samples = np.stack([mono, mono], 1) if length > 2 else mono
    result = extract_target(extractor, (samples, rate), speaker_pair[0], threshold=0)
    assert (result.sample_rate, result.samples.shape) == (rate, (length,))
    assert np.isfinite(result.samples).all()


def test_extract_returns_silence_for_silent_mixture(extractor, speaker_pair):
    result = extract_target(extractor, np.zeros(RATE), speaker_pair[0])
    assert (result.presence, result.turns, result.samples.any()) == (0, [], False)


def test_extract_rejects_short_or_silent_enrolment(extractor, speaker_pair):
    for enrolment in (speaker_pair[0][RATE : RATE + 200], np.zeros(3 * RATE)):
        with pytest.raises(AudioError, match="too short or silent"):
            extract_target(extractor, speaker_pair[0], enrolment)


def test_enrolment_segment_equals_enrolment_with_those_samples(extractor, speaker_pair, mixture):
    enrolment = speaker_pair[1][10 * RATE : 14 * RATE]
    samples = np.concatenate([mixture, enrolment])
    actual = extractor.extract((samples, RATE), enrolment_segments=[(4, 8)])
    np.testing.assert_array_equal(
        actual.samples, extractor.extract(samples, enrolment, RATE).samples
    )
    assert measure_si_sdr_db(actual.samples[: 4 * RATE], speaker_pair[1][: 4 * RATE]) > 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--enrolment or --enrolment-segment is required"),
        (["--enrolment-segment", "0:01:02"], "must be START:END in seconds"),
        (["--enrolment-segment", "3:1"], "3:1 must start before it ends"),
        (["--enrolment-segment", "1:30"], "within the mixture's 4.00 s"),
        (["--enrolment-segment", "nan:2"], "must start before it ends"),
        (["--enrolment-segment", "1:1.1"], "segment 1:1.1: the enrolment is too short"),
    ],
)
def test_extract_command_rejects_invalid_enrolment_segment(
    checkpoint_path, mixture, write_audio, tmp_path, options, message
):
    path = write_audio(tmp_path / "mixture.wav", mixture, RATE)
    arguments = ["extract", str(checkpoint_path), str(path), "-o", str(tmp_path / "me.wav")]
    assert message in str(CliRunner().invoke(app, [*arguments, *options]).exception)


def test_turns_that_are_kept_on_weak_evidence_are_reported(extractor, speaker_pair):
    samples = speaker_pair[0][: 5 * RATE]
    assert extract_target(extractor, samples, speaker_pair[0]).uncertain_turns == []
    result = extract_target(extractor, samples, speaker_pair[1], threshold=0)
    assert [(turn.start_s, turn.end_s) for turn in result.uncertain_turns] == [(0, 5)]


def test_extract_peak_memory_is_below_five_times_input_size(extractor, speaker_pair, tmp_path):
    samples = np.resize(speaker_pair[0], 300 * RATE)
    tracemalloc.start()
    extract_target(extractor, samples, speaker_pair[0]).save(tmp_path / "long.wav")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 5 * samples.nbytes


def test_extract_command_matches_python_api_and_protects_inputs(
    checkpoint_path, extractor, mixture, speaker_pair, write_audio, tmp_path
):
    mixture_path = write_audio(tmp_path / "会议.flac", soxr.resample(mixture, RATE, 16000))
    output_path = tmp_path / "out" / "me.wav"
    enrolment_paths = [
        write_audio(
            tmp_path / f"{start_s}.wav", speaker_pair[1][start_s * RATE :][: 3 * RATE], RATE
        )
        for start_s in (9, 14)
    ]

    def invoke_extract(input_path, output_path):
        arguments = ["extract", checkpoint_path, input_path, "--enrolment", *enrolment_paths]
        return CliRunner().invoke(app, [*map(str, arguments), "--json", "-o", str(output_path)])

    result = invoke_extract(mixture_path, output_path)
    expected = extractor.extract(mixture_path, enrolment=enrolment_paths)
    assert json.loads(result.stdout)["presence"] == pytest.approx(expected.presence)
    assert "nothing above 4000 Hz" in result.stderr
    samples, rate = soundfile.read(output_path, dtype="float32")
    assert (rate, expected.present) == (16000, True)
    np.testing.assert_array_equal(samples, expected.samples)
    error = invoke_extract(mixture_path, mixture_path).exception
    assert "a recording that this command did not make" in str(error)
    assert "is one of the inputs" in str(invoke_extract(output_path, output_path).exception)


# The expected values were measured with the release that wrote format 1.
@pytest.mark.parametrize(
    ("speaker_index", "presence", "si_sdr_db", "rms"),
    [(0, 0.999929, 9.9025, 0.040587), (1, 0.999871, 11.0555, 0.044608)],
)
def test_format_1_checkpoint_reproduces_extraction(
    extractor, mixture, speaker_pair, speaker_index, presence, si_sdr_db, rms
):
    speech = speaker_pair[speaker_index]
    result = extract_target(extractor, mixture, speech)
    assert result.presence == pytest.approx(presence, abs=2e-5)
    assert [(turn.start_s, turn.end_s) for turn in result.turns] == [(0, 4)]
    actual_db = measure_si_sdr_db(result.samples, speech[: len(mixture)])
    assert actual_db == pytest.approx(si_sdr_db, abs=0.05)
    assert result.samples.std() == pytest.approx(rms, rel=0.01)
