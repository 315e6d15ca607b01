import shutil
import subprocess

import numpy as np
import pytest
import torch
from scipy import signal
from sklearn.tree import DecisionTreeRegressor

from speechlab.audio.mel_cepstrum import (
    MelCepstrum,
    compute_hop_length,
    compute_warped_angles,
    convert_to_festvox,
    select_order,
)
from speechlab.tts.data.analysis import FeatureExtractor
from speechlab.tts.data.preprocessing import preprocess_waveform
from speechlab.tts.models import acoustic_features
from speechlab.tts.models.forest import generate_trajectory
from speechlab.tts.models.trees import Forest, TrainingSet
from speechlab.tts.models.vocoder import Vocoder
from speechlab.tts.scoring import compute_frame_mcd


@pytest.mark.skipif(not shutil.which("sptk"), reason="needs Debian's sptk")
def test_mel_cepstrum_matches_sptk(swahili):
    samples = swahili[0].read(16000)[4000:20000]
    steps = "frame -l 400 -p 80", "window -l 400 -L 2048 -w 1", "mcep -a 0.42 -m 24 -l 2048 -e 0.01"
    data = (samples * 32768).tobytes()
    for step in steps:
        data = subprocess.check_output(["sptk", *step.split()], input=data)
    expected = np.frombuffer(data, np.float32).reshape(-1, 25)
    assert (
        compute_frame_mcd(MelCepstrum(16000)(torch.from_numpy(samples)).numpy(), expected).mean()
        < 0.05
    )


def test_mel_cepstrum_recovers_all_pole_filter_response():
    poles = [1, -1.2, 0.7]
    noise = signal.lfilter([1], poles, np.random.default_rng(0).normal(0, 100, 64000))
    cepstrum = MelCepstrum(16000)(torch.tensor(noise / 32768).float()).mean(0).double()
    expected = np.log(100 * np.abs(signal.freqz([1], poles, 65, include_nyquist=True)[1]))
    np.testing.assert_allclose(
        cepstrum @ compute_warped_angles(16000, np.linspace(0, 8000, 65), 25).cos(),
        expected,
        atol=0.3,
    )


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 48000])
def test_vocoder_resynthesis_preserves_cepstrum_and_f0(swahili, rate):
    features = FeatureExtractor(rate, select_order(rate))(swahili[0].read(rate))
    vocoder = Vocoder(rate, select_order(rate))
    noise = torch.randn(len(features) * vocoder.hop, generator=torch.Generator().manual_seed(0))
    speech = vocoder(torch.from_numpy(features), noise)
    voiced = features[:, acoustic_features.VOICING] > 0
    if rate <= 16000:  # above that, the demo's top band is empty
        assert compute_frame_mcd(MelCepstrum(rate)(speech).numpy(), features)[voiced].mean() < 3.5
    f0_hz = preprocess_waveform(speech.numpy(), rate).f0_hz
    assert np.median(f0_hz[f0_hz > 0]) == pytest.approx(
        np.median(acoustic_features.compute_f0_hz(features)[voiced]), 0.03
    )


@pytest.mark.parametrize(("rate", "order"), [(22050, 30), (24000, 32), (48000, 51)])
def test_full_band_cepstrum_converts_to_that_of_16_khz_analysis(swahili, rate, order):
    assert (select_order(8000), select_order(16000), select_order(rate)) == (24, 24, order)
    speech = swahili[0].read(rate)[: 400 * compute_hop_length(rate)]
    speech = speech + np.random.default_rng(0).normal(0, 1e-3, len(speech)).astype(np.float32)
    narrow = signal.resample(speech, 32000)
    expected = MelCepstrum(16000)(torch.from_numpy(narrow)).numpy()
    actual = convert_to_festvox(MelCepstrum(rate, order)(torch.from_numpy(speech)).numpy(), rate)
    assert compute_frame_mcd(actual, expected).mean() < 1


def test_postfilter_compresses_levels_and_preserves_them_when_sharpening(swahili):
    features = torch.from_numpy(FeatureExtractor(16000)(swahili[0].read(16000)))
    vocoder, cepstra = Vocoder(16000, 24), features[:, acoustic_features.CEPSTRUM]
    levels_db = vocoder.compute_levels_db(cepstra)
    for compression in (0, 0.25):
        filtered = vocoder.apply_postfilter(
            features, cepstra.mean(0), 1.5, torch.tensor(compression)
        )
        torch.testing.assert_close(
            vocoder.compute_levels_db(filtered[:, acoustic_features.CEPSTRUM]),
            torch.minimum((1 - compression) * levels_db, levels_db + 40 * compression),
            atol=1e-3,
            rtol=0,
        )


def test_preprocess_waveform_normalises_level_and_trims_silence(swahili):
    samples, silence = swahili[0].read(16000), np.zeros(32000, np.float32)
    reference = preprocess_waveform(np.concatenate([samples, samples]), 16000).samples
    actual = preprocess_waveform(
        0.05 * np.concatenate([silence, samples, silence, samples, silence]), 16000
    ).samples
    assert len(actual) == pytest.approx(len(reference), abs=0.25 * 16000)
    assert np.abs(actual).max() == pytest.approx(np.abs(reference).max(), rel=0.03)


def test_loaded_forest_matches_scikit_learn_predictions():
    rng = np.random.default_rng(0)
    inputs, test_inputs = rng.normal(size=(2, 300, 5)).astype(np.float32)
    targets = np.sin(inputs[:, :2])
    forest, loaded = Forest(), Forest()
    forest.fit(TrainingSet(inputs, targets, targets, np.ones(300)), [np.ones(300, bool)], 5, 1.0, 0)
    loaded.load_state_dict(forest.state_dict())
    tree = DecisionTreeRegressor(min_samples_leaf=5, max_features=1.0, random_state=0)
    expected = tree.fit(inputs, targets).predict(test_inputs)
    np.testing.assert_allclose(loaded.predict(test_inputs), expected, atol=1e-3)


def test_generate_trajectory_preserves_ramp_and_smooths_step():
    ramp = np.arange(20.0)[:, None]
    np.testing.assert_allclose(
        generate_trajectory(np.hstack([ramp, ramp * 0 + 1]), 4), ramp, atol=1e-5
    )
    step = generate_trajectory(np.hstack([ramp >= 10, ramp * 0]), 4)
    assert np.diff(step, axis=0).max() < 0.3
