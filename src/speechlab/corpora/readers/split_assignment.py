"""Splits that only directory names give, and the names of a corpus's several test sets."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from speechlab.corpora.readers import common
from speechlab.corpora.record import Split, Utterance
from speechlab.diagnostics import Diagnostics

_WSJ_SPLITS: dict[str, Split] = {"tr": "train", "dt": "val", "et": "test"}


def find_split_directories(
    directory_paths: Sequence[Sequence[str]],
) -> list[tuple[Split, str] | None]:
    """Return the split and the name of the split directory in each path, or None.

    `Val` or `test_speaker` may be a speaker. Directories therefore denote splits only if one is
    named exactly `train` or `test`, or if every path has one of several names like `dev-clean`.
    """
    names = {name for path in directory_paths for name in path}
    splits = {
        name: split
        for name in names
        if (split := parse_exact_split_name(name) or common.parse_split_name(name))
    }
    exact_names = {name for name in splits if parse_exact_split_name(name) in ("train", "test")}
    selected_names = (
        min(filter(splits.get, path), key=lambda name: name not in exact_names, default=None)
        for path in directory_paths
    )
    matches = [(splits[name], name) if name else None for name in selected_names]
    has_qualified_names = not all(map(parse_exact_split_name, splits))
    is_partition = all(matches) and len(set(matches)) > 1 and has_qualified_names
    return matches if is_partition or exact_names else [None] * len(matches)


def parse_exact_split_name(name: str) -> Split | None:
    """Return the split of a directory named like `train`, or like WSJ0's `si_tr_s`."""
    wsj_match = re.fullmatch(r"s[id]_(tr|dt|et)_\w+", name.lower())
    return _WSJ_SPLITS[wsj_match[1]] if wsj_match else common.SPLIT_NAMES.get(name.lower())


def assign_directory_splits(
    diagnostics: Diagnostics, utterances: list[Utterance]
) -> list[Utterance]:
    """Return the utterances with the splits of their audio's directories, if none has a split.

    The directories that all recordings share are ignored, since they are the corpus's location.
    """
    if any(utterance.split for utterance in utterances):
        return utterances
    paths = [utterance.audio.absolute().parts[:-1] for utterance in utterances]
    shared_depth = len(os.path.commonprefix(paths))  # noqa: RUF071 (it compares whole parts)
    matches = find_split_directories([path[shared_depth:] for path in paths])
    if len({match[0] if match else "train" for match in matches}) < 2:
        return utterances
    names = sorted({match[1] for match in matches if match})
    diagnostics.notes.append(f"The splits are those of the directories {', '.join(names)}.")
    assigned = [
        assign_split(utterance, *match) if match else utterance
        for utterance, match in zip(utterances, matches, strict=True)
    ]
    return use_dev_for_training(diagnostics, assigned)


def assign_split(utterance: Utterance, split: Split | None, set_name: str) -> Utterance:
    """Return `utterance` in `split`. For the test split, `set_name` becomes its test list."""
    return replace(utterance, split=split, test_list=set_name if split == "test" else None)


def use_dev_for_training(diagnostics: Diagnostics, utterances: list[Utterance]) -> list[Utterance]:
    """Return the utterances with `val` as `train` if there is no training split, as in VoxCeleb."""
    splits = {utterance.split or "train" for utterance in utterances}
    if "train" in splits or "val" not in splits:
        return utterances
    diagnostics.notes.append("The corpus has no train directory, so dev is the training set.")
    return [replace(u, split="train") if u.split == "val" else u for u in utterances]


def finalise_test_lists(utterances: list[Utterance]) -> list[Utterance]:
    """Return the utterances with test lists only if there are several, and ids unique among them.

    An id that occurs in several lists is prefixed with its list's name.
    """
    if len({utterance.test_list for utterance in utterances} - {None}) < 2:
        return [replace(u, test_list=None) if u.test_list else u for u in utterances]
    listed_ids = {(u.id, u.test_list) for u in utterances if u.test_list}
    list_counts = Counter(utterance_id for utterance_id, _ in listed_ids)
    return [
        replace(u, id=f"{u.test_list}/{u.id}") if u.test_list and list_counts[u.id] > 1 else u
        for u in utterances
    ]
