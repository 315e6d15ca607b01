"""Consistency checks that apply to every task, and the formatting of their problems."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from speechlab.corpora.record import SPLITS, Utterance
from speechlab.diagnostics import Diagnostics, Problem


def select_consistent_utterances(
    utterances: Sequence[Utterance], diagnostics: Diagnostics
) -> list[Utterance]:
    """Return the utterances without reversed segments, duplicate audio or duplicate ids.

    An id that recurs in another split is prefixed with that split. `diagnostics` receives a
    problem for each exclusion.
    """
    by_segment: dict[tuple[str, float, float | None], list[Utterance]] = defaultdict(list)
    for utterance in utterances:
        if utterance.end_s is not None and utterance.end_s <= utterance.start_s:
            diagnostics.add_problem("Segment ends before it starts", utterance.id)
        else:
            audio_path = os.path.realpath(utterance.audio)
            by_segment[audio_path, utterance.start_s, utterance.end_s].append(utterance)

    by_id: dict[str, Utterance] = {}
    for duplicates in by_segment.values():
        for utterance in _resolve_duplicates(duplicates, diagnostics):
            if utterance.id in by_id and by_id[utterance.id].split != utterance.split:
                # Each split may number its utterances from 1.
                utterance = replace(utterance, id=f"{utterance.split}/{utterance.id}")
            if by_id.setdefault(utterance.id, utterance) is not utterance:
                diagnostics.add_problem("Duplicate id", f"{utterance.id}: {utterance.audio}")
    # Test lists that share a recording keep their order, since the report starts with the first.
    test_lists = dict.fromkeys(utterance.test_list for utterance in utterances)
    list_indices = {name: index for index, name in enumerate(test_lists)}
    return sorted(by_id.values(), key=lambda utterance: list_indices[utterance.test_list])


def _resolve_duplicates(duplicates: list[Utterance], diagnostics: Diagnostics) -> list[Utterance]:
    """Return one entry per test list for a segment, or none if its entries' labels conflict."""
    audio_path = duplicates[0].audio
    if len({u.text for u in duplicates}) > 1:
        diagnostics.add_problem("Same audio with different transcripts", audio_path)
        return []
    if len({u.speaker for u in duplicates} - {None}) > 1:
        diagnostics.add_problem("Same audio with different speakers", audio_path)
        return []
    # Keep the held-out entry, so that test audio is never trained on. Test lists may overlap.
    split = max(duplicates, key=lambda u: SPLITS.index(u.split or "train")).split
    by_test_list = {u.test_list: u for u in reversed(duplicates) if u.split == split}
    if len(by_test_list) < len(duplicates):
        diagnostics.add_problem("Duplicate recording (one copy is used)", audio_path)
    return list(by_test_list.values())


def format_problems(problems: Iterable[Problem], max_per_kind: int | None = None) -> str:
    """Return the problems as text, grouped by kind, with at most `max_per_kind` of each."""
    details_by_kind = defaultdict(list)
    for problem in problems:
        details_by_kind[problem.kind].append(problem.detail)
    lines = []
    for kind, details in details_by_kind.items():
        lines += [
            f"{kind} ({len(details)}):",
            *(f"  {detail}" for detail in details[:max_per_kind]),
        ]
        if max_per_kind is not None and len(details) > max_per_kind:
            lines.append(f"  and {len(details) - max_per_kind} more")
    return "\n".join(lines)
