"""Speaker-disjoint splits, and segmentation that gives each speaker a separate enrolment."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from speechlab.corpora.record import Split, Utterance
from speechlab.corpora.splits import Splits, as_given, hash_to_fraction, spread_over_speakers
from speechlab.diagnostics import Diagnostics
from speechlab.extraction.data.simulation import MIN_SPEAKER_COUNT, group_by_speaker

DurationFunction = Callable[[Utterance], float]

_HELD_OUT_FRACTIONS: dict[Split, float] = {"test": 0.1, "val": 0.04}
_MAX_HELD_OUT_SPEAKERS = 40
_MAX_SEGMENT_S = 20


def subsample_before_scan(
    utterances: Sequence[Utterance],
    subsample: Callable[[Split, list[Utterance]], list[Utterance]],
    diagnostics: Diagnostics,
) -> list[Utterance]:
    """Return a subsample of each split, labelled with its split, without reading any audio.

    That is possible only if there are enough speakers to hold some out, since splitting then needs
    no durations. Otherwise all of `utterances` are returned.
    """
    if len({u.speaker for u in as_given(utterances)["train"]}) < 4 * MIN_SPEAKER_COUNT:
        return list(utterances)
    splits, notes = split_for_extraction(utterances, lambda _: 0)
    diagnostics.notes += notes
    return [replace(u, split=split) for split in splits for u in subsample(split, splits[split])]


def subsample_for_mixtures(utterances: Sequence[Utterance], mixture_count: int) -> list[Utterance]:
    """Return about four utterances each of one speaker for each source, plus a few speakers."""
    speakers = group_by_speaker(utterances)
    speaker_count = 2 * (mixture_count + MIN_SPEAKER_COUNT)
    selected = sorted(speakers, key=hash_to_fraction)[:speaker_count]
    return spread_over_speakers([u for name in selected for u in speakers[name]], 4 * speaker_count)


def split_for_extraction(
    utterances: Sequence[Utterance], get_duration_s: DurationFunction
) -> tuple[Splits, list[str]]:
    """Return the corpus's splits with any missing one held out, and notes on what was held out.

    Speakers are held out if there are enough, and otherwise segments of each training speaker.
    """
    splits = as_given(utterances)
    if not splits["train"]:  # such as LibriSpeech's test-clean alone
        splits = {"train": list(utterances), "val": [], "test": []}
    notes = []
    for split, fraction in _HELD_OUT_FRACTIONS.items():
        speakers, existing_count = (
            group_by_speaker(splits["train"]),
            len(group_by_speaker(splits[split])),
        )
        if existing_count >= MIN_SPEAKER_COUNT:
            continue
        size = np.clip(round(fraction * len(speakers)), MIN_SPEAKER_COUNT, _MAX_HELD_OUT_SPEAKERS)
        missing_count = int(size) - existing_count
        if len(speakers) - missing_count >= max(2 * missing_count, MIN_SPEAKER_COUNT):
            held_out = _select_held_out_speakers(speakers, missing_count, split)
            splits[split] += [u for name in held_out for u in speakers.pop(name)]
            splits["train"] = [u for group in speakers.values() for u in group]
            notes.append(f"Speakers held out for {split}: {', '.join(sorted(held_out))}.")
        else:
            splits["train"] = []
            for group in speakers.values():
                segments = segment_utterances(group, get_duration_s, min_segment_count=6)
                segments.sort(key=lambda u: hash_to_fraction(u.id))
                held_out_count = max(round(fraction * len(segments)), 2)
                splits[split] += segments[:held_out_count]
                splits["train"] += segments[held_out_count:]
            notes.append(
                f"There are too few speakers to hold any out for {split}, so it has other speech "
                "of the training speakers. Expect worse scores on unseen speakers."
            )
    return splits, notes


def segment_utterances(
    utterances: Sequence[Utterance], get_duration_s: DurationFunction, min_segment_count: int = 2
) -> list[Utterance]:
    """Return disjoint segments of at most 20 s, at least `min_segment_count` for each speaker."""
    segments = []
    for group in group_by_speaker(utterances).values():
        min_count = math.ceil(min_segment_count / len(group))
        for utterance in group:
            duration_s = get_duration_s(utterance)
            count = max(math.ceil(duration_s / _MAX_SEGMENT_S), min_count)
            if count > 1:
                boundaries_s = np.linspace(0, duration_s, count + 1).tolist()
                segments += [utterance.create_segment(*span_s) for span_s in pairwise(boundaries_s)]
            else:
                segments.append(utterance)
    return segments


def _select_held_out_speakers(
    speakers: dict[str, list[Utterance]], count: int, salt: str
) -> list[str]:
    """Prefer speakers with several recordings: enrolling from the same one is too easy."""
    ranked = sorted(speakers, key=lambda s: (len(speakers[s]) < 2, hash_to_fraction(f"{salt}/{s}")))
    return ranked[:count]
