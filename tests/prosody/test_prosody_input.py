"""Annotation parsing, presets and pitch measurement."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import speechlab
from speechlab import SpeechlabError
from speechlab.corpora.praat import Label, Tier, write_points, write_textgrid
from speechlab.corpora.readers.registry import read_corpus
from speechlab.prosody.annotation.presets import load_preset
from speechlab.prosody.annotation.textgrid import parse_tiers
from speechlab.prosody.data.loading import read_annotations
from speechlab.prosody.data.measurement import measure_corpus
from speechlab.prosody.data.pitch import (
    PitchSource,
    estimate_speaker_range,
    read_pitch_source,
    sample_pitch,
)
from speechlab.prosody.data.targets import DurationModel
from speechlab.prosody.models.contour_batch import build_contour_batch, encode_features

POINTS = [0.1, 0.5, 0.9]


def build_aligned_tiers(words):
    """Return word and phone tiers from `word:p h o n e s|word:...`. Each phone lasts 0.1 s."""
    phones, spans = [], []
    for word, pronunciation in (part.split(":", 1) for part in words.split("|")):
        start = len(phones)
        for index, phone in enumerate(pronunciation.split(" "), start):
            phones.append(Label(index / 10, (index + 1) / 10, phone))
        spans.append(Label(start / 10, len(phones) / 10, word))
    return [Tier("words", False, spans), Tier("phones", False, phones)]


def build_point_tier(name, *points):
    return Tier(name, True, [Label(time_s, time_s, text) for time_s, text in points])


def get_scopes(annotation):
    return [contour[:4] for contour in annotation.contours]


def load_measurements(corpus_format, root, preset, method):
    corpus = read_corpus(corpus_format, root)
    return measure_corpus(corpus, preset, POINTS, method, corpus.diagnostics)


@pytest.mark.parametrize(("name", "preset"), [("DC_393", "french"), ("chinese_003", "mandarin")])
def test_units_ramps_and_targets_match_pysfc(shared_data_directory, name, preset):
    directory, preset = shared_data_directory / "sfc" / "examples", load_preset(preset)
    (measurement,) = load_measurements(
        "textgrid", directory / f"{name}.TextGrid", preset, "pysfc"
    ).values()
    expected, annotation = pd.read_csv(directory / f"{name}.expected.csv"), measurement.annotation
    is_dd = expected.contourtype == "DD"  # PySFC starts this scope one unit early
    expected = expected[~is_dd | (expected.n_unit > 2)]
    batch = build_contour_batch([annotation], lambda _: 0, encode_features([], {}))
    unit_indices = batch.unit_index.numpy()
    is_comparable = ((expected.contourtype != "DD") | (expected.n_unit > 8)).values
    functions = [annotation.contours[index].function for index in batch.contour_index]
    assert functions == list(expected.contourtype)
    assert [annotation.units[index].name for index in unit_indices] == list(expected.unit)
    np.testing.assert_allclose(
        batch.ramps.numpy()[is_comparable], expected.filter(like="ramp")[is_comparable], atol=1e-4
    )
    pitch = np.nan_to_num(240 * np.log2(measurement.f0_hz / preset.pysfc_reference_hz))
    np.testing.assert_allclose(pitch[unit_indices], expected.filter(like="f0"), atol=1e-3)
    duration_model = DurationModel.from_annotations([annotation], preset.clock_s, as_pysfc=True)
    lengthening = duration_model.compute_lengthening(annotation)
    np.testing.assert_allclose(lengthening[unit_indices], expected.dur, atol=1e-4)


def test_read_fpro_matches_equivalent_textgrid(shared_data_directory, tmp_path):
    directory, preset = shared_data_directory / "sfc" / "examples", load_preset("french")
    text = (directory / "DC_393.reconstructed.fpro").read_text()
    (tmp_path / "a.fpro").write_text(text.replace("     39      97", "      *      97"))
    (actual,) = load_measurements("fpro", tmp_path, preset, "pysfc").values()
    (expected,) = load_measurements(
        "textgrid", directory / "DC_393.TextGrid", preset, "pysfc"
    ).values()
    assert get_scopes(actual.annotation) == get_scopes(expected.annotation)
    expected.f0_hz[1, 0] = np.nan
    np.testing.assert_allclose(actual.f0_hz, expected.f0_hz, rtol=0.002)
    assert actual.annotation.lengthening[:2].tolist() == [0.037, 0.112]


@pytest.mark.parametrize(
    ("preset", "words", "units", "contours"),
    [
        (
            "english",
            ":|the:DH AH0|actress:AE1 K T R AH0 S|:sp|:|ran:R AE1 N|:sil",
            ["DHAH0", "AE1K", "TRAH0Ssp", "RAE1N"],
            [("AC", 1, 2, 3), ("AC", 3, 4, 4), ("XX", 0, 1, 1), ("WB", 1, 3, 3), ("WB", 3, 4, 4)],
        ),
        (
            "any",
            "女儿:n v3 er2|:|的:d e5",
            ["nv3", "er2_", "de5"],
            [("C3", 0, 1, 2), ("C2", 1, 2, 2), ("C0", 2, 3, 3), ("WB", 0, 2, 2), ("WB", 2, 3, 3)],
        ),
        (
            "mandarin",
            "公司:k u˥˥ ŋ s z̩˥˥|了:l ə",
            ["ku˥˥ŋ", "sz̩˥˥", "lə"],
            [("C1", 0, 1, 2), ("C1", 1, 2, 3), ("C0", 2, 3, 3), ("WB", 0, 2, 2), ("WB", 2, 3, 3)],
        ),
        ("mandarin", "花:h u ā", ["huā"], [("C1", 0, 1, 1), ("WB", 0, 1, 1)]),
        ("any", "mã:m a˧˥", ["ma˧˥"], [("T˧˥", 0, 1, 1), ("WB", 0, 1, 1)]),
        (
            "any",
            "tu:t y|as:a|:sp1|vu:v y",
            ["ty", "asp1", "vy"],
            [("WB", n, n + 1, n + 1) for n in range(3)],
        ),
        (
            "mandarin",
            "电话:t j e˥˩ n x w a˥˩",
            ["tje˥˩n", "xwa˥˩"],
            [("C4", 0, 1, 2), ("C4", 1, 2, 2), ("WB", 0, 2, 2)],
        ),
        ("french", "bagou:b a g u", ["bag", "u"], [("WB", 0, 2, 2)]),
    ],
)
def test_parse_tiers_derives_units_and_contours_from_alignment(preset, words, units, contours):
    annotation = parse_tiers(Path("x"), build_aligned_tiers(words), load_preset(preset))
    assert [unit.name for unit in annotation.units] == units
    assert get_scopes(annotation) == [("DC", 0, len(units), len(units)), *contours]


def test_parse_tiers_keeps_derived_contours_with_manual_mark():
    tiers = [
        *build_aligned_tiers("a:m a1|b:m a4"),
        build_point_tier("focus", (0.2, "FF"), (0.4, "EM")),
    ]
    contours = parse_tiers(Path("x"), tiers, load_preset()).contours
    assert [contour.function for contour in contours] == ["DC", "EM", "C1", "C4", "WB", "WB"]


def test_textgrid_reader_scopes_metadata_to_its_directory(tmp_path):
    for name in ("ann", "bob"):
        for number in "12":
            write_textgrid(
                tmp_path / name / f"{number}.TextGrid", build_aligned_tiers("a:m a"), 0.2
            )
        (tmp_path / name / "metadata.csv").write_text(f"id,speaker_id\n1,{name}\n2,{name}")
        (tmp_path / name / "test_ids.txt").write_text("1" if name == "ann" else "2")
    actual = [(u.speaker, u.split) for u in read_corpus("textgrid", tmp_path).utterances]
    assert actual == [("ann", "test"), ("ann", None), ("bob", None), ("bob", "test")]


def test_sample_pitch_keeps_final_rise_above_typical_range():
    units = parse_tiers(
        Path("x"), build_aligned_tiers("a:m a m a m a m a m a"), load_preset()
    ).units
    times_s = np.arange(0.005, 1, 0.01)
    f0_hz = np.interp(times_s, [0.8, 0.9, 1], [112, 200, 220])
    source = PitchSource(Path(), f0_hz, times_s, f0_hz)
    sampled_hz = sample_pitch(source, units, POINTS, estimate_speaker_range([source]))
    assert sampled_hz[-1, 1] == pytest.approx(210, 0.01)


def test_parse_tiers_accepts_multiple_attitudes():
    tiers = [
        *build_aligned_tiers("a:m a|b:m a|c:m a"),
        build_point_tier("PHRASE", (0, ":FF"), (0.2, ":QS"), (0.6, "DC")),
    ]
    assert parse_tiers(Path("x"), tiers, load_preset()).get_unit_attitudes() == ["QS", "DC", "DC"]


def test_parse_tiers_reports_invalid_marks_and_ambiguous_tiers():
    invalid_tier = build_point_tier("NIV1", (0, "FF"), (0.23, "DG"), (0.4, "ZZ"), (0.6, "FF"))
    with pytest.raises(
        SpeechlabError, match=r"x, tier NIV1, 0.230 s: .*30 ms.*NIV1, 0.400 s: 'ZZ'"
    ):
        parse_tiers(
            Path("x"), [*build_aligned_tiers("a:m a|b:m a|c:m a"), invalid_tier], load_preset()
        )
    with pytest.raises(SpeechlabError, match=r"2 tiers match .*`tiers\.phones`"):
        parse_tiers(
            Path("x"),
            [*build_aligned_tiers("a:m a"), build_aligned_tiers("a:m i")[1]],
            load_preset(),
        )


def test_load_preset_extends_parent_and_validates_keys(tmp_path):
    (tmp_path / "custom.yaml").write_text(
        "extends: french\nfunctions:\n  NO: {left_only: yes}\n  ZZ:"
    )
    preset = load_preset(tmp_path / "custom.yaml")
    tiers = [
        *build_aligned_tiers("a:m a|b:m a"),
        build_point_tier("custom", (0, "FF"), (0.2, "NO"), (0.4, "FF")),
    ]
    assert get_scopes(parse_tiers(Path("x"), tiers, preset))[1] == ("NO", 0, 1, 1)
    assert preset.unit == "ipcg"
    (tmp_path / "custom.yaml").write_text("unit: mora")
    with pytest.raises(SpeechlabError, match="unit is 'mora'"):
        load_preset(tmp_path / "custom.yaml")


def test_measure_corpus_reads_labels_from_directory_metadata_and_tier(tmp_path):
    for name in ("ann/questions/1", "bob/1", "bob/2", "bob/3"):
        tiers = build_aligned_tiers("a:m a")
        if name == "bob/3":
            tiers.append(Tier("Speaker", False, [Label(0, 0.2, "007")]))
        write_textgrid(tmp_path / f"{name}.TextGrid", tiers, 0.2)
        times_s, f0_hz = np.linspace(0.1, 0.2, 9), np.full(9, 200.0 if "ann" in name else 100.0)
        write_points(tmp_path / f"{name}.PitchTier", "PitchTier", 0.2, times_s, f0_hz)
    shutil.copy(tmp_path / "bob/1.TextGrid", tmp_path / "bob/._1.TextGrid")
    (tmp_path / "metadata.csv").write_text(
        "File;Attitude\nann/questions/1;\nbob/1;\n2.wav;exclamation\n3;"
    )
    (tmp_path / "test_ids.txt").write_text("bob/1\r\n")
    measurements = load_measurements("textgrid", tmp_path, load_preset(), "robust")
    assert [
        (u.split, m.speaker, *m.annotation.get_unit_attitudes(), round(m.f0_hz[0, 1]))
        for u, m in measurements.items()
    ] == [
        (None, "ann", "QS", 200),
        ("test", "bob", "DC", 100),
        (None, "bob", "EX", 100),
        (None, "007", "DC", 100),
    ]


def test_sample_pitch_tracks_65_hz_and_masks_unvoiced_vowel(tmp_path, write_audio):
    samples = 0.3 * signal.sawtooth(2 * np.pi * 65 * np.arange(9600) / 16000)
    samples[4500:6700] = np.random.default_rng(0).normal(0, 0.02, 2200)
    units = parse_tiers(Path("x"), build_aligned_tiers("a:m a m a m a"), load_preset()).units
    source = read_pitch_source(write_audio(tmp_path / "a.wav", np.pad(samples, (0, 1600))))
    f0_hz = sample_pitch(source, units, POINTS, estimate_speaker_range([source]))
    np.testing.assert_allclose(f0_hz[:, 1], [65, np.nan, 65], rtol=0.02)


def test_sample_pitch_excludes_octave_jumps_and_frames_in_silence():
    units = parse_tiers(Path("x"), build_aligned_tiers("a:a|:|b:a m a m a"), load_preset()).units
    times_s = np.arange(0.005, 0.7, 0.01)
    f0_hz = np.select(
        [np.abs(times_s - 0.15) < 0.05, np.abs(times_s - 0.45) < 0.05], [170, 240], 120
    )
    actual = sample_pitch(PitchSource(Path(), f0_hz, times_s, f0_hz), units, POINTS, (60, 400))
    np.testing.assert_allclose(actual, np.repeat([[120], [120], [np.nan], [120]], 3, 1))


def test_read_annotation_infers_question_from_audio_transcript(tmp_path, write_audio):
    (tmp_path / "aligned").mkdir()
    tiers = [Tier("phones", False, [Label(0, 0.2, "m"), Label(0.2, 0.5, "a")])]
    write_textgrid(tmp_path / "aligned" / "1.TextGrid", tiers, 0.5)
    write_audio(tmp_path / "audio" / "1.wav").with_suffix(".lab").write_text("Ma?")
    (utterance,) = read_corpus("textgrid", tmp_path).utterances
    (annotation,), _ = read_annotations(utterance, load_preset())
    assert annotation.get_unit_attitudes() == ["QS"]


@pytest.mark.parametrize(
    ("preset", "words", "expected"),
    [
        ("any", "bugün:b u ɟ y n̪|üzüm:y z̪ y m|güzel:ɟ y z̪ e ʎ", "u y y y y e"),
        ("any", "kylä:k y l a", "y a"),
        ("any", "Mühe:m yː ə|Bühne:b y: n @", "yː ə y: @"),
        ("any", "Tür:t yː ɐ̯|Haus:h a ʊ̯ s|Eis:aɪ̯ s", "yː a aɪ̯"),
        ("any", "roses:ɹ oʊ z ᵻ z", "oʊ ᵻ"),
        ("any", "butter:b V t @|hotter:h Q t @", "V @ Q @"),
        ("any", r"author:\ct \te \sw", "ɔ ə"),
        ("any", "yeye:y e y e|nyumba:ny u m b a", "e e u a"),
        ("any", "yɛbɛyɛ:y ɛ b ɛ y ɛ", "ɛ ɛ ɛ"),
        ("any", "чайка:ч а й к а", "а а"),
        ("english", "you:Y UW1|twelve:T W EH1 L V", "UW EH"),
        ("french", "musique:m ʏ z ɪ k|nuit:n ɥ i", "ʏ ɪ i"),
        ("mandarin", "有:y ǒu|鱼:y v2", "ou v"),
    ],
)
def test_parse_tiers_classifies_vowels(preset, words, expected):
    units = parse_tiers(Path("x"), build_aligned_tiers(words), load_preset(preset)).units
    assert [unit.vowel for unit in units] == expected.split()


def test_custom_vowel_pattern_replaces_ipa_chart(tmp_path):
    (tmp_path / "custom.yaml").write_text("vowel: '^a'")
    tiers = build_aligned_tiers("x:m a t ə t y")
    assert len(parse_tiers(Path("x"), tiers, load_preset(tmp_path / "custom.yaml")).units) == 1


def test_stored_preset_reads_vowels_as_in_training(format_1_directory):
    preset = speechlab.load(format_1_directory / "prosody.ckpt").preset
    assert len(parse_tiers(Path("x"), build_aligned_tiers("bugün:b u ɟ y n"), preset).units) == 1


@pytest.mark.parametrize("second_time_s", [0.2, 0.2005])
def test_read_annotations_reports_two_marks_at_one_time(tmp_path, second_time_s):
    marks = build_point_tier("NIV1", (0, "FF"), (0.2, "DG"), (second_time_s, "XX"), (0.4, "FF"))
    write_textgrid(tmp_path / "1.TextGrid", [*build_aligned_tiers("a:m a|b:m a"), marks], 0.4)
    (utterance,) = read_corpus("textgrid", tmp_path).utterances
    with pytest.raises(SpeechlabError, match=r"NIV1, 0.200 s: two marks, 'DG' and 'XX'"):
        read_annotations(utterance, load_preset())


def test_read_annotations_fills_gaps_and_skips_silence_of_no_duration(tmp_path):
    (tmp_path / "1.TextGrid").write_text(
        'File type = "ooTextFile"\nObject class = "TextGrid"\n0 1 <exists> 1\n'
        '"IntervalTier" "phones" 0 1 4 0 0.2 "a" 0.2 0.2 "sp" 0.2 0.4 "i" 0.8 1 "u"\n'
    )
    (utterance,) = read_corpus("textgrid", tmp_path).utterances
    (annotation,), _ = read_annotations(utterance, load_preset())
    assert [unit.name for unit in annotation.units] == ["a", "i_", "u"]


def test_textgrid_reader_reads_column_aliases_and_names_other_columns(tmp_path):
    write_textgrid(tmp_path / "1.TextGrid", build_aligned_tiers("a:m a"), 0.2)
    (tmp_path / "metadata.csv").write_text("audio_file,SpeakerID,subset,Mood\n1.wav,ann,test,sad")
    corpus = read_corpus("textgrid", tmp_path)
    assert [(u.speaker, u.split) for u in corpus.utterances] == [("ann", "test")]
    assert corpus.unread_columns == ["Mood"]
