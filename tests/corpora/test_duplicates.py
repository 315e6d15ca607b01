import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from speechlab.cli.launch import hydra_main
from speechlab.core.checkpoint import Checkpoint
from speechlab.corpora import overlap
from speechlab.corpora.duplicates import exclude_duplicates, separate_splits
from speechlab.corpora.identity import SpanIndex
from speechlab.corpora.readers.registry import read_corpus
from speechlab.corpora.record import Corpus, Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.tts.data.splits import split_by_line_number


def copy_utterance(utterance, path, sample_rate=16000, gain=1.0):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = gain * soxr.resample(utterance.read(16000), 16000, sample_rate)
    soundfile.write(path, samples, sample_rate)
    return replace(utterance, id=path.stem, audio=path, start_s=0.0, end_s=None, split=None)


def get_ids(utterances):
    return [utterance.id for utterance in utterances]


@pytest.fixture
def long_recording(demo_utterances, tmp_path):
    path = tmp_path / "long.wav"
    soundfile.write(path, np.concatenate([u.read(16000) for u in demo_utterances[:5]]), 16000)
    return Utterance("long", path)


@pytest.mark.parametrize(
    ("name", "sample_rate", "gain"),
    [("a.wav", 16000, 1), ("a.flac", 44100, 0.2), ("a.mp3", 22050, 1), ("a.ogg", 16000, 1)],
)
def test_copy_of_test_recording_is_excluded_from_training(
    demo_utterances, tmp_path, name, sample_rate, gain
):
    original, other = demo_utterances[:2]
    copy = copy_utterance(original, tmp_path / name, sample_rate, gain)
    diagnostics = Diagnostics()
    splits = separate_splits({"train": [copy, other], "test": [original]}, SpanIndex(), diagnostics)
    assert splits == {"train": [other], "test": [original]}
    (problem,) = diagnostics.problems
    assert name in problem.detail
    assert original.audio.name in problem.detail


def test_similar_sentences_of_one_speaker_are_not_duplicates(demo_utterances):
    utterances = demo_utterances[:120]
    assert len({utterance.speaker for utterance in utterances}) == 1
    assert exclude_duplicates(utterances, SpanIndex(), Diagnostics()) == utterances


def test_training_segment_is_excluded_only_if_it_overlaps_another_split(long_recording):
    train = [long_recording.create_segment(*span) for span in [(0, 2), (1, 3.05), (4, 6), (5.5, 7)]]
    test = [long_recording.create_segment(3, 5)]
    splits = separate_splits({"train": train, "test": test}, SpanIndex(), Diagnostics())
    assert splits == {"train": [train[0], train[1], train[3]], "test": test}


def test_segment_matches_clip_that_was_cut_from_it(long_recording, tmp_path):
    segment = long_recording.create_segment(2, 5)
    clip = copy_utterance(segment, tmp_path / "clip.flac")
    assert exclude_duplicates([segment, clip], SpanIndex(), Diagnostics()) == [segment]


def test_evaluation_finds_test_set_after_conversion_and_renaming(demo_utterances, tmp_path):
    splits = {
        "train": demo_utterances[:4],
        "val": demo_utterances[4:5],
        "test": demo_utterances[5:7],
    }
    hashes = overlap.record_data_hashes(splits, {}, SpanIndex())
    copies = [copy_utterance(u, tmp_path / f"{n}.flac") for n, u in enumerate(demo_utterances[:8])]
    test = overlap.select_test_utterances(copies, hashes, SpanIndex(), Diagnostics())
    assert get_ids(test) == ["5", "6"]
    test = overlap.select_test_utterances(copies, hashes, SpanIndex(), Diagnostics(), all_new=True)
    assert get_ids(test) == ["5", "6", "7"]


def test_evaluation_excludes_segment_that_overlaps_training_segment(long_recording):
    train, val, test, shifted, unused = (
        long_recording.create_segment(*span) for span in [(0, 2), (2, 3), (3, 4), (1, 1.8), (5, 7)]
    )
    splits = {"train": [train], "val": [val], "test": [test]}
    hashes = overlap.record_data_hashes(splits, {}, SpanIndex())
    selected = overlap.select_test_utterances([shifted, unused], hashes, SpanIndex(), Diagnostics())
    assert get_ids(selected) == [unused.id]


def test_other_audio_with_same_name_and_size_is_not_training_data(write_audio, tmp_path):
    rng = np.random.default_rng(0)
    first, second = (
        Utterance(
            "1", write_audio(tmp_path / day / "1.wav", rng.normal(0, 0.1, 16000)), speaker="a"
        )
        for day in ("monday", "tuesday")
    )
    hashes = overlap.add_training_hashes({}, [first], SpanIndex())
    assert overlap.was_trained_on([first], hashes)
    assert not overlap.was_trained_on([second], hashes)


def test_format_1_hashes_identify_training_recordings(
    format_1_directory, demo_utterances, tmp_path
):
    hashes = Checkpoint.read(format_1_directory / "unfinished_asr_run").seen
    splits = overlap.find_original_splits(demo_utterances, hashes, SpanIndex())
    assert [splits.count(split) for split in ("train", "val", "test")] == [24, 24, 24]
    utterances = [demo_utterances[splits.index(split)] for split in ("train", "test")]
    copies = [copy_utterance(u, tmp_path / f"{n}.flac") for n, u in enumerate(utterances)]
    test = overlap.select_test_utterances(copies, hashes, SpanIndex(), Diagnostics())
    assert get_ids(test) == ["1"]


def test_voice_split_comes_from_checkpoint_after_cache_and_line_are_deleted(tmp_path):
    utterances = [
        replace(u, split=None) for u in read_corpus("demo", language="sw").utterances[:20]
    ]
    first, _ = split_by_line_number(utterances, Corpus(), tmp_path / "first_cache")
    corpus = Corpus(initial_hashes=overlap.record_data_hashes(first, {}, SpanIndex()))
    second, _ = split_by_line_number(utterances[1:], corpus, tmp_path / "second_cache")
    assert second == first | {"train": first["train"][1:]}


@pytest.mark.integration
def test_run_reports_copies_and_evaluates_converted_corpus(
    demo_utterances, small_overrides, tmp_path
):
    utterances = [*demo_utterances[:8], *demo_utterances[120:128]]
    for u in utterances:
        for name in (f"wav/{u.speaker}/{u.id}.wav", f"wav/{u.speaker}/copy_{u.id}.wav"):
            copy_utterance(u, tmp_path / name)
        copy_utterance(u, tmp_path / "flac" / u.speaker / f"new_{u.id}.flac")
    common = ["data=folders", "logger.mode=disabled"]
    hydra_main.launch_training(
        [
            *small_overrides("speaker_gmm"),
            *common,
            *("data.limit=null", "trainer.max_steps=2", "task.validations=1"),
            *(f"data.root={tmp_path / 'wav'}", f"hydra.run.dir={tmp_path / 'run'}"),
        ]
    )
    problems = (tmp_path / "run" / "problems.txt").read_text()
    assert "Duplicate recording (one copy is used) (16)" in problems
    hydra_main.launch_evaluation(
        [
            *common,
            f"ckpt={tmp_path / 'run'}",
            *(f"data.root={tmp_path / 'flac'}", f"hydra.run.dir={tmp_path / 'evaluation'}"),
        ]
    )
    trained, evaluated = (
        {
            Path(json.loads(line)["path"]).stem.removeprefix("copy_").removeprefix("new_")
            for line in (tmp_path / name / "decisions.jsonl").read_text().splitlines()
        }
        for name in ("run", "evaluation")
    )
    assert 0 < len(trained) <= 4
    assert evaluated == trained
