import numpy as np
import pytest

from speechlab.audio.segmentation import split_at_pauses

RATE = 16000


@pytest.fixture(scope="module")
def sentences(demo_utterances):
    return [utterance.read(RATE) for utterance in demo_utterances[:3]]


@pytest.mark.parametrize("attenuation_db", [20, 30])
@pytest.mark.parametrize("quiet_index", [0, 1, 2])
def test_split_at_pauses_isolates_quiet_speaker(attenuation_db, quiet_index, sentences):
    gains = np.where(np.arange(3) == quiet_index, 10 ** (-attenuation_db / 20), 1)
    samples = np.concatenate([gain * part for gain, part in zip(gains, sentences, strict=True)])
    samples += np.random.default_rng(0).normal(0, 1e-4, len(samples))
    segments = split_at_pauses(np.float32(samples), RATE)
    sentence_ends = np.cumsum([len(sentence) for sentence in sentences])
    expected_ends = sentence_ends[[[0, 2], [0, 1, 2], [1, 2]][quiet_index]]
    assert [segment.stop for segment in segments] == pytest.approx(expected_ends, abs=0.3 * RATE)
    assert sum(len(samples[segment]) for segment in segments) == len(samples)


@pytest.mark.parametrize("ending", ["speech", "breath", "hum", "reverberation"])
def test_split_at_pauses_keeps_short_recording_whole_without_quiet_speaker(ending, sentences):
    time_s, level = np.arange(2 * RATE) / RATE, sentences[0].std()
    tone = np.sin(2 * np.pi * 120 * time_s)
    noise = np.random.default_rng(0).normal(size=len(time_s))
    tail = {
        "speech": sentences[1] / 2,
        "breath": np.pad(level / 10 * noise * np.hanning(len(noise)), RATE // 2),
        "hum": np.zeros(3 * RATE),
        "reverberation": level * tone * 10 ** (-1.5 * time_s),
    }[ending]
    samples = np.float32(np.r_[sentences[0], tail])
    if ending == "hum":
        samples += level / 8 * np.resize(tone, len(samples))
    assert split_at_pauses(samples, RATE) == [slice(0, len(samples))]
