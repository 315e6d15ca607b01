from collections import Counter
from pathlib import Path

from speechlab.corpora.record import Utterance
from speechlab.corpora.splits import (
    get_normalised_text,
    split_for_recognition,
    spread_over_speakers,
)


def build_utterances(
    speaker_count, per_speaker, get_text=lambda s, n: f"text {s} {n}", get_split=lambda s, n: None
):
    return [
        Utterance(f"{s}_{n}", Path(f"{s}_{n}.wav"), get_text(s, n), str(s), get_split(s, n))
        for s in range(speaker_count)
        for n in range(per_speaker)
    ]


def assign_splits(utterances):
    splits, _ = split_for_recognition(utterances)
    return {u.id: name for name, subset in splits.items() for u in subset}


def test_recognition_splits_are_speaker_disjoint():
    splits, _ = split_for_recognition(build_utterances(30, 5))
    speakers = [{u.speaker for u in subset} for subset in splits.values()]
    assert all(speakers)
    assert sum(map(len, speakers)) == 30


def test_split_assignment_is_stable_after_removing_an_utterance():
    for utterances in (build_utterances(30, 3), build_utterances(1, 90)):
        original = assign_splits(utterances)
        for index in range(90):
            reduced = assign_splits(utterances[:index] + utterances[index + 1 :])
            assert reduced.items() <= original.items()


def test_training_split_contains_every_repeated_command():
    splits, _ = split_for_recognition(
        build_utterances(2, 100, get_text=lambda s, n: f"command {n % 10}")
    )
    assert len({u.text for u in splits["train"]}) == 10
    assert all(splits.values())


def test_thchs30_validation_sentences_are_disjoint_from_training(shared_data_directory):
    utterances = [
        Utterance(name, Path(name), text, name.split("_")[0], split)
        for subset, split in (("train", "train"), ("cv", "val"), ("test", "test"))
        for line in (shared_data_directory / f"thchs30/doc/trans/{subset}.word.txt")
        .read_text()
        .splitlines()
        for name, text in [line.split(maxsplit=1)]
    ]
    splits, notes = split_for_recognition(utterances)
    train_texts = set(map(get_normalised_text, splits["train"]))
    assert train_texts.isdisjoint(map(get_normalised_text, splits["val"]))
    assert 300 < len(splits["val"]) < 900
    assert len(splits["test"]) == 2495
    assert sum(map(len, splits.values())) == 13388
    assert "893 of 893" in notes[0]


def test_validation_split_is_replaced_when_it_repeats_training_sentences():
    def get_split(speaker, _index):
        return {0: "val", 1: "test"}.get(speaker, "train")

    utterances = build_utterances(
        8, 60, lambda s, n: f"new {n}" if s == 1 else f"old {n}", get_split
    )
    splits, _ = split_for_recognition(utterances)
    assert splits["val"]
    assert not {u.text for u in splits["val"]} & {u.text for u in splits["train"]}


def test_subsample_is_speaker_balanced():
    assert set(
        Counter(u.speaker for u in spread_over_speakers(build_utterances(5, 9), 10)).values()
    ) == {2}
