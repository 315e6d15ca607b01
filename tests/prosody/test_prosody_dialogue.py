"""TextGrids with several speakers."""

import numpy as np
import pytest
from scipy import signal

import speechlab
from speechlab.corpora.praat import Label, Tier, write_points, write_textgrid
from speechlab.corpora.readers.registry import read_corpora, read_corpus
from speechlab.prosody.annotation.presets import load_preset
from speechlab.prosody.data.measurement import measure_corpus

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# The speaker, start time and phones of each word. Each phone lasts 0.1 s.
WORDS = [("A", 0.1, "m a1 m a4"), ("B", 0.7, "n i3"), ("A", 1.1, "t a1"), ("A", 1.6, "l u4")]
F0_HZ = {"A": 100, "B": 220}
END_S = 2


def build_tiers(words, name_format):
    labels = {}
    for speaker, start_s, pronunciation in words:
        times_s = np.round(start_s + np.arange(len(pronunciation.split()) + 1) / 10, 3).tolist()
        phones = list(map(Label, times_s, times_s[1:], pronunciation.split()))
        word = Label(start_s, times_s[-1], pronunciation.replace(" ", ""))
        labels.setdefault(name_format.format(speaker=speaker, tier="words"), []).append(word)
        labels.setdefault(name_format.format(speaker=speaker, tier="phones"), []).extend(phones)
        if name_format == "{tier}":
            labels.setdefault("speaker", []).append(word._replace(text=speaker))
    return [Tier(name, False, tier_labels) for name, tier_labels in labels.items()]


def compute_f0_hz(times_s):
    return np.where((times_s > 0.6) & (times_s < 1), F0_HZ["B"], F0_HZ["A"])


def write_dialogue(directory, words=WORDS, name_format="{speaker} - {tier}", extra_tiers=()):
    path = directory / "dialogue.TextGrid"
    write_textgrid(path, [*build_tiers(words, name_format), *extra_tiers], END_S)
    times_s = np.arange(0.005, END_S, 0.01)
    write_points(
        path.with_suffix(".PitchTier"), "PitchTier", END_S, times_s, compute_f0_hz(times_s)
    )
    return path


def measure_directory(directory):
    corpus = read_corpus("textgrid", directory)
    measurements = measure_corpus(corpus, load_preset(), [0.5], "robust", corpus.diagnostics)
    return measurements, corpus.problems


@pytest.mark.parametrize("name_format", ["{speaker} - {tier}", "{tier}@{speaker}", "{tier}"])
@pytest.mark.parametrize("has_audio", [False, True])
def test_measure_corpus_gives_an_utterance_per_turn(tmp_path, write_audio, name_format, has_audio):
    path = write_dialogue(tmp_path, name_format=name_format)
    if has_audio:
        path.with_suffix(".PitchTier").unlink()
        phase = 2 * np.pi * np.cumsum(compute_f0_hz(np.arange(16000 * END_S) / 16000)) / 16000
        write_audio(path.with_suffix(".wav"), 0.3 * signal.sawtooth(phase))
    measurements, problems = measure_directory(tmp_path)
    assert not problems
    assert [
        (u.id, u.start_s, u.end_s, m.speaker, [unit.name for unit in m.annotation.units])
        for u, m in measurements.items()
    ] == [
        ("dialogue.A@0.1", 0.1, 0.5, "A", ["ma1", "ma4"]),
        ("dialogue.B@0.7", 0.7, 0.9, "B", ["ni3"]),
        ("dialogue.A@1.1", 1.1, 1.8, "A", ["ta1_", "lu4"]),
    ]
    for measurement in measurements.values():
        np.testing.assert_allclose(measurement.f0_hz, F0_HZ[measurement.speaker], rtol=0.02)


def test_measure_corpus_masks_overlap_and_excludes_only_invalid_turn(tmp_path):
    write_dialogue(tmp_path, [WORDS[0], ("B", 0.4, "spn"), *WORDS[2:3]])
    measurements, problems = measure_directory(tmp_path)
    (measurement,) = measurements.values()
    np.testing.assert_allclose(measurement.f0_hz[:, 0], [100, np.nan, 100])
    assert ["turn of speaker B at 0.40 s" in problem.detail for problem in problems] == [True]


def test_measure_corpus_distributes_shared_marks_over_turns(tmp_path):
    marks = [(0, "FF"), (0.5, "QS"), (0.7, "FF"), (0.9, "EX"), (1.1, "FF"), (2, "DC")]
    tier = Tier("attitude", True, [Label(time_s, time_s, text) for time_s, text in marks])
    write_dialogue(tmp_path, extra_tiers=[tier])
    measurements, _ = measure_directory(tmp_path)
    attitudes = [m.annotation.get_unit_attitudes() for m in measurements.values()]
    assert attitudes == [["QS", "QS"], ["EX"], ["DC", "DC"]]


def test_decompose_selects_speaker_or_lists_speakers(tmp_path, format_1_directory):
    model, path = speechlab.load(format_1_directory / "prosody.ckpt"), write_dialogue(tmp_path)
    result = model.decompose(path, speaker="A")
    assert [unit.name for unit in result.annotation.units] == ["ma1", "ma4", "ta1_", "lu4"]
    assert [c[1:4] for c in result.annotation.contours if c.is_attitude] == [(0, 2, 2), (2, 4, 4)]
    np.testing.assert_allclose(result.reference_hz * np.exp2(result.observed[:, 1] / 12), 100)
    assert set(result.table.speaker) == {"A"}
    assert len(model.decompose(path, speaker="B").f0_hz) == 1
    with pytest.raises(speechlab.SpeechlabError, match="has 2 speakers: A, B"):
        model.decompose(path)
    with pytest.raises(speechlab.SpeechlabError, match="Choose from: A, B"):
        model.decompose(path, speaker="C")


def test_speakers_with_one_label_in_two_corpora_are_measured_apart(tmp_path):
    roots = [tmp_path / "north", tmp_path / "south"]
    for root in roots:
        root.mkdir()
        write_dialogue(root)
    corpus = read_corpora("textgrid", roots)
    measurements = measure_corpus(corpus, load_preset(), [0.5], "robust", corpus.diagnostics)
    speakers = {measurement.speaker for measurement in measurements.values()}
    assert speakers == {"north/A", "north/B", "south/A", "south/B"}
    assert len({measurement.id for measurement in measurements.values()}) == 6
