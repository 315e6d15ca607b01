"""Exclusion of utterances whose audio is repeated within a corpus, or shared between its splits."""

from collections import defaultdict
from collections.abc import Sequence

from speechlab.corpora.identity import SpanIndex, match_spans
from speechlab.corpora.record import SPLITS, Split, Utterance
from speechlab.corpora.splits import Splits, get_normalised_text
from speechlab.diagnostics import Diagnostics


def exclude_duplicates(
    utterances: Sequence[Utterance], index: SpanIndex, diagnostics: Diagnostics
) -> list[Utterance]:
    """Return `utterances` with one copy of each recording, before splits are assigned.

    The copy that the corpus holds out is kept, or else the first.
    """
    splits = [utterance.split or "train" for utterance in utterances]
    excluded = _find_redundant_indices(utterances, splits, index, diagnostics)
    return [u for position, u in enumerate(utterances) if position not in excluded]


def separate_splits(splits: Splits, index: SpanIndex, diagnostics: Diagnostics) -> Splits:
    """Return `splits` without duplicates, and with no audio in more than one split.

    Audio that two splits share stays in the later of train, validation and test.
    """
    names = [name for name, part in splits.items() for _ in part]
    utterances = [utterance for part in splits.values() for utterance in part]
    excluded = _find_redundant_indices(utterances, names, index, diagnostics)
    separated: Splits = {name: [] for name in splits}
    for position, (name, utterance) in enumerate(zip(names, utterances, strict=True)):
        if position not in excluded:
            separated[name].append(utterance)
    return separated


def _find_redundant_indices(
    utterances: Sequence[Utterance],
    splits: Sequence[Split],
    index: SpanIndex,
    diagnostics: Diagnostics,
) -> set[int]:
    """Return the indices of the utterances to exclude, and add a problem for each."""
    rows, owners = index.get_spans(utterances)
    matches = match_spans(rows, rows)
    neighbours: dict[int, dict[int, bool]] = defaultdict(dict)
    for first, second, is_equal in zip(
        owners[matches.query_indices].tolist(),
        owners[matches.reference_indices].tolist(),
        matches.is_equal.tolist(),
        strict=True,
    ):
        if first != second:
            neighbours[first][second] = is_equal or neighbours[first].get(second, False)

    kept, excluded = set[int](), set[int]()
    for position in sorted(neighbours, key=lambda n: (-SPLITS.index(splits[n]), n)):
        utterance = utterances[position]
        for other_position, is_equal in neighbours[position].items():
            other = utterances[other_position]
            is_same_split = splits[position] == splits[other_position]
            # Segments of one split may overlap, and test lists may share a recording.
            is_allowed = is_same_split and not (is_equal and utterance.test_list == other.test_list)
            if other_position in kept and not is_allowed:
                diagnostics.add_problem(
                    _classify_duplicate(utterance, other, is_equal),
                    f"{utterance.audio_location}: kept {other.audio_location}",
                )
                excluded.add(position)
                break
        else:
            kept.add(position)
    return excluded


def _classify_duplicate(utterance: Utterance, kept: Utterance, is_equal: bool) -> str:
    if not is_equal:
        return "Overlaps a held-out segment"
    if get_normalised_text(utterance) != get_normalised_text(kept):
        return "Duplicate recording with another transcript (one copy is used)"
    if utterance.speaker != kept.speaker:
        return "Duplicate recording with another speaker (one copy is used)"
    return "Duplicate recording (one copy is used)"
