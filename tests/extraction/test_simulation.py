import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from speechlab.audio.io import read_audio
from speechlab.audio.level import compute_active_level
from speechlab.cli.commands.extraction import simulate_lists
from speechlab.corpora.readers.extraction_lists import infer_speaker
from speechlab.corpora.readers.registry import read_corpus
from speechlab.corpora.record import CONDITIONS, Utterance
from speechlab.errors import SpeechlabError
from speechlab.extraction.data import trial_generation
from speechlab.extraction.data.simulation import sample_trial_specs
from speechlab.extraction.data.speech_index import SpeechIndex
from speechlab.extraction.data.splits import segment_utterances, split_for_extraction
from speechlab.extraction.data.trial_recipes import RecordingIndex, read_published_lists


def build_utterances(speakers, count_per_speaker):
    return [
        Utterance(f"{speaker}-{index}", Path(f"{speaker}-{index}.wav"), speaker=str(speaker))
        for speaker in speakers
        for index in range(count_per_speaker)
    ]


def read_wav_bytes(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*.wav")}


@pytest.mark.parametrize(
    ("composition", "present_count", "absent_count"),
    [("full", 200, 200), ("at50", 200, 100), ("pt85_at15", 170, 30)],
)
def test_compositions_have_published_condition_counts(composition, present_count, absent_count):
    specs = sample_trial_specs(build_utterances(range(9), 3), 100, composition, 1, "train")
    assert Counter(spec.condition for spec in specs) == {
        condition: present_count if "PT" in condition else absent_count for condition in CONDITIONS
    }
    assert specs == sample_trial_specs(build_utterances(range(9), 3), 100, composition, 1, "train")
    for spec in specs:
        sources = spec.mixture.sources
        active_sources = sources if "2T" in spec.condition else [sources[spec.source_index]]
        is_present = spec.enrolment.speaker in [source.speaker for source in active_sources]
        assert is_present == ("PT" in spec.condition)
        assert spec.enrolment not in sources


def test_split_holds_out_disjoint_speakers_with_several_recordings():
    utterances = build_utterances(range(40), 1) + build_utterances(range(40, 50), 3)
    splits, _ = split_for_extraction(utterances, lambda _: 10)
    train, val, test = ({int(u.speaker) for u in group} for group in splits.values())
    assert len(train | val | test) == len(train) + len(val) + len(test) == 50
    assert min(val | test) >= 40


def test_segment_utterances_splits_single_recording_into_disjoint_halves():
    first, second = segment_utterances(build_utterances([1], 1), lambda _: 10)
    assert (first.start_s, first.end_s, second.start_s, second.end_s) == (0, 5, 5, 10)


@pytest.mark.parametrize(("mode", "select_length"), [("min", min), ("max", max)])
def test_simulate_mixes_recipe_as_in_wsj0_2mix(corpus_directory, tmp_path, mode, select_length):
    recipe = tmp_path / "mix_2_spk_cv.txt"
    recipe.write_text(
        "wsj0/si_tr_s/010/010a0100.wv1 2.5 wsj0/si_tr_s/011/011a0101.wv1 -2.5\r\n"
        "wsj0/si_tr_s/012/012a0100.wav 4.6942e-05 wsj0/si_tr_s/010/010a0101.wav -4.6942e-05"
    )
    simulate_lists(corpus_directory, tmp_path / "out", recipe=[recipe], mode=mode)
    name = "010a0100_2.5_011a0101_-2.5"
    mixture, first, second, silent = (
        read_audio(tmp_path / f"out/wav/cv/{directory}/{name}.wav", 8000)
        for directory in ("mix", "s1", "s2", "silent")
    )
    originals = [
        read_audio(next(corpus_directory.glob(f"*/{stem}.*")), 8000)
        for stem in name.split("_")[::2]
    ]
    assert len(mixture) == len(silent) == select_length(map(len, originals))
    assert not silent.any()
    np.testing.assert_allclose(mixture, first + second, atol=1e-4)
    assert np.abs([mixture, first, second]).max() == pytest.approx(0.9, abs=1e-3)
    if mode == "max":
        level_ratio = compute_active_level(first, 8000) / compute_active_level(second, 8000)
        assert level_ratio == pytest.approx(10**0.25, rel=0.01)
    assert f"s0c1r0n0_{name}_010a0101 " in (tmp_path / "out/2T-PT/cv/mix.txt").read_text()


def test_simulate_reproduces_audio_from_its_lists(corpus_directory, tmp_path):
    original, rebuilt = tmp_path / "original", tmp_path / "rebuilt"
    recipe = tmp_path / "tt.txt"
    recipe.write_text("010a0100 1 011a0100 -1\n012a0100 2 013a0101 -2\n")
    simulate_lists(corpus_directory, original, recipe=[recipe], composition="at50")
    trials = read_corpus("extraction_lists", original).trials
    assert len(trials) == 16
    assert all(len(set(trial.key.split("_")[::2])) == 3 for trial in trials)
    simulate_lists(corpus_directory, rebuilt, lists=original)
    assert read_wav_bytes(original) == read_wav_bytes(rebuilt) != {}
    with pytest.raises(SpeechlabError, match="not empty"):
        simulate_lists(corpus_directory, original)


def test_simulate_scans_only_subset_of_large_corpus(demo_utterances, tmp_path, monkeypatch):
    for speaker, index in np.ndindex(60, 6):
        path = tmp_path / "corpus" / f"p{speaker}" / f"p{speaker}t{index}.opus"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(demo_utterances[index].audio.read_bytes())
    scanned = []

    def build_recorded_index(utterances, *arguments):
        scanned.extend(utterances)
        return SpeechIndex(utterances, *arguments)

    monkeypatch.setattr(trial_generation, "SpeechIndex", build_recorded_index)
    simulate_lists(tmp_path / "corpus", tmp_path / "lists", mixtures=(2, 1, 1), sample_rate=8000)
    assert 0 < len(scanned) < 100
    speakers = {split: set() for split in ("train", "val", "test")}
    for trial in read_corpus("extraction_lists", tmp_path / "lists").trials:
        assert len(set(trial.key.split("_")[::2])) == 3
        speakers[trial.split] |= set(re.findall(r"p\d+", trial.key))
    assert all(speakers.values())
    assert sum(map(len, speakers.values())) == len(set.union(*speakers.values()))


def test_published_list_keys_identify_their_sources(shared_data_directory, monkeypatch):
    root = shared_data_directory / "use-lists"
    corpus = read_corpus("extraction_lists", root)
    assert not corpus.diagnostics.problems
    assert len(corpus.trials) == 40 * len(list(root.glob("*/*/mix.*")))
    recordings = RecordingIndex(root)
    monkeypatch.setattr(
        recordings,
        "find_utterance",
        lambda name, _: Utterance(name, Path(name), speaker=infer_speaker(name)),
    )
    entries = read_published_lists(root, recordings, "utf-8")
    for trial, (_, _, spec) in zip(corpus.trials, entries, strict=True):
        assert trial.key.endswith(spec.key)
        assert trial.condition in trial.directory.parent.name
        if trial.condition != "2T-AT":
            assert f"/s{spec.source_index + 1}/" in (trial.reference or trial.mixture)


def test_folders_reader_infers_wsj0_speakers_and_splits(write_audio, tmp_path):
    for name in ("si_tr_s/011/011a0101", "si_dt_05/050/050a0501", "si_et_05/440/440c0201"):
        write_audio(tmp_path / "wsj0" / f"{name}.wav")
    splits = {u.speaker: u.split for u in read_corpus("folders", tmp_path).utterances}
    assert splits == {"011": "train", "050": "val", "440": "test"}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("aux/010a0100_1_01bo030c_-1_01bc020x.wav", "01b"),
        ("a/19-198-0001.flac", "19"),
        ("ana/17-05-2024.wav", "ana"),
    ],
)
def test_infer_speaker_parses_enrolment_path(path, expected):
    assert infer_speaker(path) == expected
