import numpy as np
import pytest
import soundfile

from speechlab.audio.io import as_samples, read_audio

RATE = 16000


@pytest.fixture(scope="module")
def speech(demo_utterances):
    return np.concatenate([utterance.read(RATE) for utterance in demo_utterances[:3]])


def measure_gain(mix, source):
    return abs(mix @ source / (source @ source))


def test_inverted_channel_gives_original_samples(speech, tmp_path):
    stereo = np.stack([speech, -speech], 1)
    soundfile.write(tmp_path / "a.wav", stereo, RATE, "FLOAT")
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav", RATE), speech, atol=1e-6)
    for array in (stereo, stereo.T):
        np.testing.assert_allclose(as_samples(array, RATE, RATE), speech, atol=1e-6)


@pytest.mark.parametrize("gains", [(1, -0.6), (-0.8, 1), (1, -1, 1, -1), (0, 1, -1), (2, -1, -1)])
def test_downmix_retains_speech_with_opposite_gains(gains, speech):
    mix = as_samples(np.outer(gains, speech), RATE, RATE)
    assert measure_gain(mix, speech) > 0.6


@pytest.mark.parametrize("interference", ["hum", "noise", "offset"])
def test_downmix_retains_inverted_speech_under_interference(interference, speech):
    addition = {
        "hum": 3 * speech.std() * np.sin(np.arange(len(speech)) * 2 * np.pi * 50 / RATE),
        "noise": np.random.default_rng(0).normal(0, speech.std(), (2, len(speech))),
        "offset": 0.3,
    }[interference]
    mix = as_samples(np.stack([speech, -speech]) + addition, RATE, RATE)
    assert measure_gain(mix, speech) > 0.9


@pytest.mark.parametrize("inverted_gain", [0.3, 3])
def test_downmix_retains_both_speakers_when_one_is_inverted(inverted_gain, speech):
    first, second = np.r_[speech, 0 * speech], np.r_[0 * speech, inverted_gain * speech]
    mix = as_samples(np.stack([first + second, first - second]), RATE, RATE)
    assert min(measure_gain(mix, first), measure_gain(mix, second)) > 0.45


@pytest.mark.parametrize("delay", [0, 3, 12, 24, 32, 48, 20000])
def test_downmix_averages_ordinary_stereo(delay, speech):
    left, right = speech, np.roll(speech, delay) * np.float32(0.9)
    mix = as_samples(np.stack([left, right], 1), RATE, RATE)
    np.testing.assert_array_equal(mix, (left + right) / 2)
