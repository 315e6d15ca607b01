"""Stable train, validation and test splits, assigned by a hash of the speaker, sentence or id."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count

from speechlab.corpora.record import SPLITS, Split, Utterance
from speechlab.text.asr_normaliser import normalise_transcript

Splits = dict[Split, list[Utterance]]

_TEST_FRACTION = 0.1
_VAL_FRACTION = 0.05
_MIN_SPEAKERS = 5  # with fewer, one held-out speaker is too large a fraction of the corpus
_MAX_OVERLAP_RATIO = 1.5  # of validation's sentence overlap with training to test's


def compute_stable_hash(key: str) -> int:
    """Return a 48-bit hash of `key` that is the same on every machine and in every run."""
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=6).digest())


def hash_to_fraction(key: str) -> float:
    """Return the stable hash of `key`, scaled to [0, 1)."""
    return compute_stable_hash(key) / 2**48


def get_normalised_text(utterance: Utterance) -> str:
    """Return the normalised text, falling back to the pinyin, the phones or an empty string."""
    return normalise_transcript(utterance.text or utterance.pinyin or utterance.phones or "")


def as_given(utterances: Sequence[Utterance]) -> Splits:
    """Return the splits that the corpus defines. Unassigned utterances go to `train`."""
    return {split: [u for u in utterances if (u.split or "train") == split] for split in SPLITS}


def split_for_recognition(utterances: Sequence[Utterance]) -> tuple[Splits, list[str]]:
    """Return the corpus's splits, with any missing one held out from `train`, and notes on them.

    About 10% is held out for test and 5% for validation. Validation utterances whose sentences
    occur in training are replaced or excluded if the test set has much less of that overlap.
    """
    train, val, test = as_given(utterances).values()
    notes = []
    if not test:
        train, test, unit = _hold_out_split(train, _TEST_FRACTION, "test")
        notes.append(f"The corpus names no test set, so some {unit} were held out for it.")
    if not val:
        train, val, unit = _hold_out_split(train, _VAL_FRACTION, "val")
        notes.append(f"The corpus names no validation set, so some {unit} were held out for it.")

    # Validation must be no easier than test. Where test also repeats training sentences, as in a
    # corpus of commands, validation that repeats them is the better predictor of the test score.
    train_texts = set(map(get_normalised_text, train))
    disjoint_val = [u for u in val if get_normalised_text(u) not in train_texts]
    overlap_count = len(val) - len(disjoint_val)
    test_overlap = sum(get_normalised_text(u) in train_texts for u in test) / max(len(test), 1)
    if overlap_count > _MAX_OVERLAP_RATIO * test_overlap * len(val):
        subject = f"{overlap_count} of {len(val)} validation utterances"
        if len(disjoint_val) >= len(val) / 2:
            val, action = disjoint_val, "they were excluded"
        else:
            train, val = hold_out_groups(train + val, get_normalised_text, _VAL_FRACTION, "val")
            action = "whole sentences were held out instead"
        notes.append(f"{subject} repeat training sentences, so {action}.")
    return {"train": train, "val": val, "test": test}, notes


def spread_over_speakers(utterances: Sequence[Utterance], limit: int | None) -> list[Utterance]:
    """Return a speaker-balanced subsample of at most `limit` utterances, or all if it is None."""
    if limit is None:
        return list(utterances)
    counters = {u.speaker: count() for u in utterances}
    shuffled = sorted(utterances, key=lambda u: hash_to_fraction(u.id))
    # Sorting by the index within each speaker interleaves the speakers round-robin.
    return sorted(shuffled, key=lambda u: next(counters[u.speaker]))[:limit]


def _hold_out_split(
    utterances: list[Utterance], fraction: float, salt: str
) -> tuple[list[Utterance], list[Utterance], str]:
    """Return the remaining utterances, the held-out ones, and the unit that they are grouped by."""
    key_functions: dict[str, Callable[[Utterance], str]] = {
        "speakers": lambda u: u.speaker or "",
        "sentences": get_normalised_text,
        "utterances": lambda u: u.id,
    }
    speaker_labels = [u.speaker for u in utterances if u.speaker]
    if len(set(speaker_labels)) >= _MIN_SPEAKERS and len(speaker_labels) > len(utterances) / 2:
        unit = "speakers"
    else:
        # In a corpus of a few repeated commands, a held-out command could never be learned.
        sentence_count = len(set(map(get_normalised_text, utterances)))
        unit = "utterances" if sentence_count < min(50, len(utterances) / 2) else "sentences"
    return *hold_out_groups(utterances, key_functions[unit], fraction, salt), unit


def hold_out_groups(
    utterances: list[Utterance], key: Callable[[Utterance], str], fraction: float, salt: str
) -> tuple[list[Utterance], list[Utterance]]:
    """Return the remaining utterances and those of the groups whose hash is below `fraction`.

    At most a quarter of the groups are held out, but at least one. A group that contains more
    than half of the utterances is never held out.

    Args:
        utterances: the utterances to partition, whose order both results keep.
        key: returns an utterance's group, such as its speaker.
        fraction: the expected fraction of the groups to hold out.
        salt: is hashed with each group, so that different splits are drawn independently.
    """
    groups = [key(u) for u in utterances]
    group_sizes = Counter(groups)
    hashes = {
        group: hash_to_fraction(f"{salt}/{group}")
        for group, size in group_sizes.items()
        if size <= len(groups) / 2
    }
    ranked = sorted(hashes, key=hashes.__getitem__)
    candidates = ranked[: len(group_sizes) // 4]
    held_out = {group for group in candidates if hashes[group] < fraction} or set(ranked[:1])
    return (
        [u for u, group in zip(utterances, groups, strict=True) if group not in held_out],
        [u for u, group in zip(utterances, groups, strict=True) if group in held_out],
    )
