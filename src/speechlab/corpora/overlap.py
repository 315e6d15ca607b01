"""Overlap between a test set and a model's training data, from the hashes in its checkpoint.

The hashed strings and the keys of `DataHashes` are stored in checkpoints, and must not change.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import torch

from speechlab.corpora.identity import SpanIndex, match_spans
from speechlab.corpora.record import SPLITS, Corpus, Split, Utterance
from speechlab.corpora.splits import Splits, compute_stable_hash, get_normalised_text
from speechlab.diagnostics import Diagnostics

# int64 tensors:
# - `speakers` and `sentences`: the sorted hashes of the training split's labels.
# - `train_audio`, `validation_audio` and `test_audio`: each split's spans (see `identity`).
# - `recordings`, `validation` and `test`: each split's sorted entry hashes, for the utterances that
#   have no span, such as a TextGrid without audio.
# - `train_entries` and `test_entries`: every entry hash of the latest run, to detect edits.
DataHashes = Mapping[str, torch.Tensor]

_SPAN_KEYS = {"train": "train_audio", "val": "validation_audio", "test": "test_audio"}
_ENTRY_KEYS = {"train": "recordings", "val": "validation", "test": "test"}
_LABEL_FUNCTIONS: dict[str, Callable[[Utterance], str | None]] = {
    "speakers": lambda utterance: utterance.speaker,
    "sentences": get_normalised_text,
}


def _hash_entry(utterance: Utterance) -> int:
    """Return a hash of the file's name and size and of the label, which survives a move."""
    audio = utterance.audio
    # A TextGrid that substitutes for its recording changes size whenever a label is corrected.
    size = audio.stat().st_size if audio.exists() and audio != utterance.annotation else 0
    label = get_normalised_text(utterance) or utterance.speaker
    return compute_stable_hash(f"{audio.stem} {size} {utterance.start_s} {label}")


def _hash_labels(utterances: Sequence[Utterance], category: str) -> set[int]:
    labels = map(_LABEL_FUNCTIONS[category], utterances)
    return {compute_stable_hash(label) for label in labels if label}


def _merge_hashes(data_hashes: DataHashes, key: str, hashes: set[int]) -> torch.Tensor:
    stored_hashes = data_hashes[key].tolist() if key in data_hashes else []
    return torch.tensor(sorted(hashes.union(stored_hashes)), dtype=torch.int64)


def _record_recordings(
    data_hashes: DataHashes, split: Split, utterances: Sequence[Utterance], index: SpanIndex
) -> dict[str, torch.Tensor]:
    """Return the spans and entry hashes of `split` in `data_hashes`, with `utterances` added."""
    rows, owners = index.get_spans(utterances)
    span_key, entry_key = _SPAN_KEYS[split], _ENTRY_KEYS[split]
    if span_key in data_hashes:
        rows = np.concatenate([data_hashes[span_key].numpy(), rows])
    without_spans = set(range(len(utterances))).difference(owners.tolist())
    entry_hashes = {_hash_entry(utterances[position]) for position in without_spans}
    return {
        span_key: torch.from_numpy(np.unique(rows, axis=0)),
        entry_key: _merge_hashes(data_hashes, entry_key, entry_hashes),
    }


def add_training_hashes(
    data_hashes: DataHashes, utterances: Sequence[Utterance], index: SpanIndex
) -> dict[str, torch.Tensor]:
    """Return a copy of `data_hashes` that also counts `utterances` as training data."""
    labels = {
        category: _merge_hashes(data_hashes, category, _hash_labels(utterances, category))
        for category in _LABEL_FUNCTIONS
    }
    return dict(data_hashes) | labels | _record_recordings(data_hashes, "train", utterances, index)


def record_data_hashes(
    splits: Splits, initial_hashes: DataHashes, index: SpanIndex
) -> dict[str, torch.Tensor]:
    """Return the hashes that a run on `splits` stores in its checkpoints.

    The training and validation hashes include `initial_hashes`, those of the checkpoint that the
    run started from. The test hashes are this run's only.
    """
    return {
        **add_training_hashes(initial_hashes, splits["train"], index),
        **_record_recordings(initial_hashes, "val", splits["val"], index),
        **_record_recordings({}, "test", splits["test"], index),
        "train_entries": _merge_hashes({}, "", set(map(_hash_entry, splits["train"]))),
        "test_entries": _merge_hashes({}, "", set(map(_hash_entry, splits["test"]))),
    }


def _find_in_split(
    utterances: Sequence[Utterance], data_hashes: DataHashes, split: Split, index: SpanIndex
) -> np.ndarray:
    """Return a mask of the utterances that the checkpoint's `split` contains.

    A test utterance must have the same bounds. For the other splits, any overlap counts.
    """
    mask = np.zeros(len(utterances), bool)
    if entry_hashes := set(data_hashes[_ENTRY_KEYS[split]].tolist()):
        mask[:] = [_hash_entry(utterance) in entry_hashes for utterance in utterances]
    if len(stored_rows := data_hashes[_SPAN_KEYS[split]].numpy()):
        rows, owners = index.get_spans(utterances)
        matches = match_spans(rows, stored_rows)
        mask[owners[matches.query_indices[matches.is_equal | (split != "test")]]] = True
    return mask


def find_original_splits(
    utterances: Sequence[Utterance], data_hashes: DataHashes, index: SpanIndex
) -> list[Split | None]:
    """Return the split in which the checkpoint used each utterance, or None for a new one."""
    masks = {split: _find_in_split(utterances, data_hashes, split, index) for split in SPLITS}
    return [
        next((split for split in SPLITS if masks[split][position]), None)
        for position in range(len(utterances))
    ]


def is_original_test_set(
    test: Sequence[Utterance], data_hashes: DataHashes, index: SpanIndex
) -> bool:
    """Return whether `test` is a non-empty subset of the training run's test set."""
    return bool(test) and bool(_find_in_split(test, data_hashes, "test", index).all())


def was_trained_on(
    utterances: Sequence[Utterance], data_hashes: DataHashes, index: SpanIndex | None = None
) -> bool:
    """Return whether any audio of `utterances` is in the model's training data."""
    return bool(_find_in_split(utterances, data_hashes, "train", index or SpanIndex()).any())


def choose_test(corpus: Corpus, seen: DataHashes, all_new: bool = False) -> None:
    """If `corpus` defines no test set, reduce it to the result of `select_test_utterances`.

    This is the in-place form that docs/new-task.md offers to external tasks.
    """
    if not any(utterance.split == "test" for utterance in corpus.utterances):
        corpus.utterances = select_test_utterances(
            corpus.utterances, seen, SpanIndex(), corpus.diagnostics, all_new
        )


def select_test_utterances(
    utterances: Sequence[Utterance],
    data_hashes: DataHashes,
    index: SpanIndex,
    diagnostics: Diagnostics,
    all_new: bool = False,
) -> list[Utterance]:
    """Return the utterances on which to evaluate a checkpoint, each with `split="test"`.

    These are the corpus's test split, if it defines one; else the training run's test set, if
    all of it is present; else every utterance that was not used for training or validation.

    Args:
        utterances: the whole corpus.
        data_hashes: the checkpoint's hashes.
        index: identifies the audio of `utterances`.
        diagnostics: receives a note with the number of excluded utterances.
        all_new: score recordings that were added since the run, as well as its test set.
    """
    if test := [utterance for utterance in utterances if utterance.split == "test"]:
        return test
    is_selected = _find_in_split(utterances, data_hashes, "test", index)
    reason = "were not in the test set of the model's own run"
    if all_new or is_selected.sum() < len(data_hashes["test_entries"]):
        is_used = _find_in_split(utterances, data_hashes, "train", index)
        is_used |= _find_in_split(utterances, data_hashes, "val", index)
        reason = "were used to train the model"
        if not (len(data_hashes["train_audio"]) or is_used.any() or is_selected.any()):
            is_used = _match_training_labels(utterances, data_hashes)
            reason = "have a training speaker and sentence, so they may be training recordings"
            diagnostics.notes.append(
                "The checkpoint has no audio fingerprints, so converted or renamed copies of its "
                "training recordings are recognised only by their speaker and sentence."
            )
        is_selected = ~is_used
    test = [replace(u, split="test") for u in compress(utterances, is_selected)]
    if excluded_count := len(utterances) - len(test):
        diagnostics.notes.append(f"{excluded_count:,} utterances {reason}, and are not scored.")
    return test


def _match_training_labels(utterances: Sequence[Utterance], data_hashes: DataHashes) -> np.ndarray:
    """Return a mask of the utterances whose sentence, and speaker if named, occur in training."""
    speakers, sentences = (set(data_hashes[category].tolist()) for category in _LABEL_FUNCTIONS)
    mask = [
        _hash_labels([utterance], "speakers") <= speakers
        and not _hash_labels([utterance], "sentences").isdisjoint(sentences)
        for utterance in utterances
    ]
    return np.array(mask, bool)


def describe_overlap(
    test: Sequence[Utterance], data_hashes: DataHashes, index: SpanIndex
) -> list[str]:
    """Return notes on how many test speakers, sentences and recordings occur in training."""
    notes = []
    for category in _LABEL_FUNCTIONS:
        test_hashes = _hash_labels(test, category)
        overlap_count = len(test_hashes.intersection(data_hashes[category].tolist()))
        if test_hashes and len(data_hashes[category]):
            notes.append(
                f"{overlap_count} of the {len(test_hashes)} test {category} also occur in training."
            )
        else:
            notes.append(f"The {category} are not named, so test may share them with training.")
    if overlap_count := int(_find_in_split(test, data_hashes, "train", index).sum()):
        notes.append(f"{overlap_count} of the {len(test)} test recordings also occur in training.")
    return notes


def has_changed(splits: Splits, data_hashes: DataHashes, is_inherited: bool) -> bool:
    """Return whether the training or test entries differ from those in `data_hashes`.

    `is_inherited` is true for a run that started with `init_from`. Its hashes may include the
    initial checkpoint's training data, so the training split need only be a subset of them.
    """
    train, test = set(map(_hash_entry, splits["train"])), set(map(_hash_entry, splits["test"]))
    stored_train = set(data_hashes["train_entries"].tolist())
    is_same_train = train <= stored_train if is_inherited else train == stored_train
    return not (is_same_train and test == set(data_hashes["test_entries"].tolist()))
