"""Division of a TextGrid that has several speakers into turns."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechlab.corpora.praat import Label, Tier
from speechlab.prosody.annotation.marks import TOLERANCE_S
from speechlab.prosody.annotation.phones import parse_phones
from speechlab.prosody.annotation.presets import Preset
from speechlab.prosody.annotation.record import Span
from speechlab.prosody.annotation.syllables import group_phones
from speechlab.prosody.annotation.textgrid import find_tier, split_tier_name

_MIN_TURN_GAP_S = 0.15  # a shorter silence does not end a turn, even if another speaker overlaps it


class Turn(NamedTuple):
    """One speaker's speech, up to a pause in which another speaker is active."""

    speaker: str
    span_s: Span
    tiers: list[Tier]  # the speaker's and the shared ones, with the labels of this turn only
    overlaps_s: tuple[Span, ...]  # the other speakers' phones within `span_s`


def split_turns(path: Path, tiers: Sequence[Tier], preset: Preset) -> list[Turn]:
    """Return the turns in time order, or an empty list if there are fewer than two speakers.

    The speakers are those in the phone tiers' names, or else the labels of the speaker tier.
    """
    tiers_by_speaker = defaultdict(list)
    for tier in tiers:
        speaker, name = split_tier_name(tier.name, preset)
        tiers_by_speaker[speaker].append(replace(tier, name=name))
    shared_tiers = tiers_by_speaker.pop("", [])
    phones_by_speaker = {
        speaker: [label for label in phone_tier.labels if not preset.is_silence(label.text.strip())]
        for speaker, speaker_tiers in tiers_by_speaker.items()
        if (phone_tier := find_tier(path, speaker_tiers, preset, "phones"))
    }
    if not phones_by_speaker:
        phones_by_speaker = _group_by_speaker_tier(path, shared_tiers, preset)
    if len(phones_by_speaker) < 2:
        return []

    speech_by_speaker = {
        speaker: np.array([phone[:2] for phone in phones]).reshape(-1, 2)
        for speaker, phones in phones_by_speaker.items()
    }
    turns = []
    for speaker, speech_s in speech_by_speaker.items():
        other_speech_s = np.concatenate([s for n, s in speech_by_speaker.items() if n != speaker])
        min_gap_s = _MIN_TURN_GAP_S if speaker in tiers_by_speaker else TOLERANCE_S
        for span_s in _find_turn_spans(speech_s, other_speech_s, min_gap_s):
            overlaps_s = tuple(map(tuple, _select_overlapping(other_speech_s, span_s).tolist()))
            turns.append(Turn(speaker, span_s, [], overlaps_s))
    turns.sort(key=lambda turn: turn.span_s)
    _distribute_labels([t for t in shared_tiers if not preset.is_tier("speaker", t.name)], turns)
    for speaker, speaker_tiers in tiers_by_speaker.items():
        _distribute_labels(speaker_tiers, [turn for turn in turns if turn.speaker == speaker])
    return turns


def _group_by_speaker_tier(
    path: Path, tiers: Sequence[Tier], preset: Preset
) -> dict[str, list[Label]]:
    """Return each speaker's phones. A word belongs to the speaker label nearest its midpoint."""
    speaker_tier = find_tier(path, tiers, preset, "speaker", allow_points=True)
    labels = [label for label in speaker_tier.labels if label.text.strip()] if speaker_tier else []
    if len({label.text.strip() for label in labels}) < 2:
        return {}
    if not (phone_tier := find_tier(path, tiers, preset, "phones")):
        return {}
    spans_s = np.array([label[:2] for label in labels])
    if speaker_tier and speaker_tier.has_points:  # a point labels everything up to the next one
        spans_s[:, 1] = [*spans_s[1:, 0], np.inf]
    phones = parse_phones(phone_tier.labels, preset)
    phones_by_speaker: dict[str, list[Label]] = defaultdict(list)
    for span in group_phones(phones, find_tier(path, tiers, preset, "words") or phone_tier):
        midpoint_s = (phones[span.start].label.start_s + phones[span[-1]].label.end_s) / 2
        speaker = labels[_compute_distances_s(spans_s, midpoint_s).argmin()].text.strip()
        phones_by_speaker[speaker] += [phones[index].label for index in span]
    return phones_by_speaker


def _compute_distances_s(spans_s: np.ndarray, time_s: float) -> np.ndarray:
    """Return the distance from `time_s` to each (start, end) row, which is 0 inside it."""
    return np.maximum(spans_s[:, 0] - time_s, time_s - spans_s[:, 1]).clip(0)


def _select_overlapping(spans_s: np.ndarray, span_s: Span) -> np.ndarray:
    start_s, end_s = span_s[0] + TOLERANCE_S, span_s[1] - TOLERANCE_S
    return spans_s[(spans_s[:, 0] < end_s) & (spans_s[:, 1] > start_s)]


def _find_turn_spans(
    speech_s: np.ndarray, other_speech_s: np.ndarray, min_gap_s: float
) -> Iterator[Span]:
    """Yield the span of each turn, given the (phones, 2) times of its speaker and of the others."""
    if not len(speech_s):
        return
    start_s = speech_s[0, 0]
    for index in np.flatnonzero(speech_s[1:, 0] - speech_s[:-1, 1] >= min_gap_s):
        gap_s = speech_s[index, 1], speech_s[index + 1, 0]
        if len(_select_overlapping(other_speech_s, gap_s)):
            yield float(start_s), float(gap_s[0])
            start_s = gap_s[1]
    yield float(start_s), float(speech_s[-1, 1])


def _distribute_labels(tiers: Sequence[Tier], turns: Sequence[Turn]) -> None:
    """Add `tiers` to each turn, with the intervals that overlap it and the points nearest to it."""
    if not turns:
        return
    spans_s = np.array([turn.span_s for turn in turns])
    for tier in tiers:
        if tier.has_points:
            labels_by_turn: list[list[Label]] = [[] for _ in turns]
            for label in tier.labels:
                distances_s = _compute_distances_s(spans_s, label.start_s)
                for index in np.flatnonzero(distances_s <= distances_s.min() + TOLERANCE_S):
                    labels_by_turn[index].append(label)
        else:
            labels_by_turn = [_crop_intervals(tier.labels, turn.span_s) for turn in turns]
        for turn, labels in zip(turns, labels_by_turn, strict=True):
            turn.tiers.append(replace(tier, labels=labels))


def _crop_intervals(labels: list[Label], span_s: Span) -> list[Label]:
    start = bisect_right(labels, span_s[0] + TOLERANCE_S, key=lambda label: label.end_s)
    end = bisect_left(labels, span_s[1] - TOLERANCE_S, key=lambda label: label.start_s)
    return labels[start:end]
