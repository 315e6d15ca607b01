import numpy as np
import pytest
import soundfile

import speechlab
from speechlab.audio.pitch import track_pitch
from speechlab.corpora.praat import Label, Tier, write_textgrid

SAMPLE_RATE = 16000
OTHER_F0_HZ = 190


def build_phone_tier(speaker, starts_s):
    labels = [
        Label(start_s + 0.2 * index, start_s + 0.2 * (index + 1), phone)
        for start_s in starts_s
        for index, phone in enumerate("mama")
    ]
    return Tier(f"{speaker} - phones", False, labels)


def test_resynthesis_keeps_pitch_and_duration_of_other_speaker(format_1_directory, tmp_path):
    f0_hz = np.repeat([150, OTHER_F0_HZ, 150], [SAMPLE_RATE, 2 * SAMPLE_RATE, SAMPLE_RATE])
    soundfile.write(
        tmp_path / "in.wav", 0.3 * (np.cumsum(f0_hz) / SAMPLE_RATE % 1 - 0.5), SAMPLE_RATE
    )
    tiers = [build_phone_tier("A", [0.1, 3.1]), build_phone_tier("B", [1.1, 1.9])]
    write_textgrid(tmp_path / "in.TextGrid", tiers, 4)
    model = speechlab.load(format_1_directory / "prosody.ckpt")
    result = model.decompose(tmp_path / "in.TextGrid", audio=tmp_path / "in.wav", speaker="A")
    result.scaled(dict.fromkeys(result.by_function, 2)).resynthesise(tmp_path / "out.wav")
    samples, _ = soundfile.read(tmp_path / "out.wav", dtype="float32")
    _, actual_hz = track_pitch(samples, SAMPLE_RATE, 0.01, (60, 400))
    assert 0.01 * (abs(actual_hz - OTHER_F0_HZ) < 2).sum() == pytest.approx(2, abs=0.1)
