import librosa
import numpy as np
import pytest
import torch

from speechlab.audio.augmentation import spectrogram
from speechlab.audio.augmentation.waveform import add_noise, add_reverb
from speechlab.audio.features import LogMel, build_dct_matrix


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 22050])
def test_mel_power_and_mfccs_match_librosa(rate, demo_utterances):
    speech, log_mel = demo_utterances[0].read(rate), LogMel(rate)
    expected = librosa.feature.melspectrogram(
        y=speech,
        sr=rate,
        n_fft=log_mel.n_fft,
        win_length=round(rate * 0.025),
        hop_length=log_mel.hop,
        n_mels=80,
        fmin=20,
        htk=True,
        norm=None,
    )
    power = log_mel.compute_mel_power(torch.from_numpy(speech))
    np.testing.assert_allclose(power.T, expected, rtol=2e-3, atol=1e-6)
    logs = (power + 1e-6).log()
    mfccs = librosa.feature.mfcc(S=logs.T.numpy(), n_mfcc=60)
    np.testing.assert_allclose((logs @ build_dct_matrix(80, 60)).T, mfccs, atol=2e-3)


def test_log_mel_is_invariant_to_gain_and_leading_silence(demo_utterances):
    speech, log_mel = torch.from_numpy(demo_utterances[0].read(16000)), LogMel(16000)
    speech -= speech.mean()
    expected = log_mel(speech)
    torch.testing.assert_close(log_mel(speech / 30), expected, atol=1e-3, rtol=0)
    padded = log_mel(torch.cat([torch.zeros(32000), speech]))
    torch.testing.assert_close(padded[203:], expected[3:], atol=0.02, rtol=0)


def test_warp_matrix_scales_tone_frequency():
    def compute_tone_mel_power(frequency_hz):
        tone = torch.sin(torch.arange(4000) * 2 * torch.pi * frequency_hz / 16000)
        return LogMel(16000).compute_mel_power(tone)[10]

    warped = compute_tone_mel_power(2000).numpy() @ spectrogram.build_warp_matrix(1.15, 16000, 80)
    assert warped.argmax() == compute_tone_mel_power(2300).argmax()
    assert warped.argmax() != compute_tone_mel_power(2000).argmax()


def test_stretch_indices_interpolate_linearly():
    lower, upper, weights = spectrogram.compute_stretch_indices(5, 9)
    np.testing.assert_allclose(lower + (upper - lower) * weights, np.arange(9) / 2)


def test_specaugment_mask_covers_expected_fraction():
    mask = spectrogram.sample_specaugment_mask(20000, 200, 10, np.random.default_rng(0))
    assert 1 - mask.mean() == pytest.approx(0.05, abs=0.01)


def test_add_noise_reaches_requested_snr(demo_utterances):
    speech, rng = demo_utterances[0].read(16000), np.random.default_rng(0)
    noise = add_noise(speech, rng.normal(size=999).astype(np.float32), 7, rng) - speech
    assert 10 * np.log10(np.square(speech).sum() / np.square(noise).sum()) == pytest.approx(7, 0.01)


def test_add_reverb_compensates_delay_and_gain(demo_utterances):
    speech = demo_utterances[0].read(16000)
    delayed_impulse = np.float32([0] * 500 + [0.1])
    np.testing.assert_allclose(add_reverb(speech, delayed_impulse), speech, atol=1e-5)
