import librosa
import numpy as np
import pytest
import torch

from speechlab.speaker_id.models.features import FeatureExtractor, FeatureSettings

ALL_DISABLED = {
    **{"window_ms": 20, "hop_ms": 10, "n_mels": 40, "bands": [[0, 1]], "delta_frames": 9},
    **dict.fromkeys(["n_mfcc", "deltas", "second_deltas", "centred_bands"], 0),
    **dict.fromkeys(["chroma", "zero_crossings", "pitch", "rolloff"], False),
    **dict.fromkeys(["ignore_gain", "speech_only"], False),
}
FRAMING = {"sr": 16000, "n_fft": 320, "hop_length": 160}


def compute_mfcc(y):
    return librosa.feature.mfcc(y=y, n_mfcc=20, n_mels=40, **FRAMING)


def compute_peak_pitch(y):
    pitches, magnitudes = librosa.piptrack(y=y, **FRAMING)
    return np.take_along_axis(pitches, magnitudes.argmax(0)[None], 0)


@pytest.mark.parametrize(
    ("overrides", "compute_expected", "tolerance"),
    [
        ({"n_mfcc": 20}, compute_mfcc, 0.02),
        ({"deltas": 20}, lambda y: librosa.feature.delta(compute_mfcc(y)), 0.01),
        ({"second_deltas": 20}, lambda y: librosa.feature.delta(compute_mfcc(y), order=2), 0.01),
        ({"chroma": True}, lambda y: librosa.feature.chroma_stft(y=y, tuning=0, **FRAMING), 1e-3),
        (
            {"zero_crossings": True},
            lambda y: librosa.feature.zero_crossing_rate(y, frame_length=320, hop_length=160),
            1e-6,
        ),
        ({"pitch": True}, compute_peak_pitch, 0.1),
        ({"rolloff": True}, lambda y: librosa.feature.spectral_rolloff(y=y, **FRAMING), 0.1),
    ],
)
def test_each_feature_matches_librosa(demo_utterances, overrides, compute_expected, tolerance):
    speech = demo_utterances[0].read(16000)
    speech += np.random.default_rng(0).normal(0, 1e-3, len(speech)).astype(np.float32)
    extractor = FeatureExtractor(16000, FeatureSettings(**ALL_DISABLED | overrides))
    actual = extractor(torch.from_numpy(speech)[None]).values[0, :, 0]
    np.testing.assert_allclose(actual, compute_expected(speech).T, atol=tolerance)
