"""The trial lists of Borsdorf et al. (2021): `<composition>/<tr|cv|tt>/{mix,aux_,ref}.txt`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import batched
from pathlib import Path

from speechlab.corpora.readers import common
from speechlab.corpora.readers.rebasing import rebase_paths
from speechlab.corpora.readers.speaker_paths import parse_speaker
from speechlab.corpora.record import CONDITIONS, Condition, Corpus, ListedTrial, Split
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require

SPLIT_DIRECTORIES: dict[Split, str] = {"train": "tr", "val": "cv", "test": "tt"}
KEY_PREFIXES: dict[Condition, str] = {
    "2T-PT": "s0c1r0n0",
    "1T-PT": "s1c1r0n0",
    "2T-AT": "s0c1r0n0ne",
    "1T-AT": "s1c1r0n0ne",
}

SPLITS_BY_DIRECTORY = {name: split for split, name in SPLIT_DIRECTORIES.items()}
_SPLITS_BY_NAME = SPLITS_BY_DIRECTORY | common.SPLIT_NAMES
_LIST_SUFFIXES = (".txt", ".scp")
ROOT_PLACEHOLDER = "/PATH/"  # which the published lists start their paths with


def read_extraction_lists(root: Path, encoding: str, path_root: Path | None = None) -> Corpus:
    """Return a corpus with `trials` and no utterances.

    `root` is a directory of compositions, one composition, or one split of a composition.
    Paths are rebased onto `path_root`, except those that start with `ROOT_PLACEHOLDER`.
    """
    paths = (
        p for depth in range(4) for p in common.glob_visible_paths(root, "*/" * depth + "mix.*")
    )
    directories = dict.fromkeys(path.parent for path in paths if path.suffix in _LIST_SUFFIXES)
    require(directories, f"data.root '{root}' has no lists such as 2T-PT/tt/mix.txt.")
    diagnostics = Diagnostics()
    trials = [
        trial
        for directory in directories
        for trial in _rebase_trials(
            diagnostics, list(_read_trials(diagnostics, directory, encoding)), directory, path_root
        )
    ]
    return Corpus(diagnostics=diagnostics, trials=trials)


def infer_speaker(listed_path: str) -> str:
    """Return the speaker id that a known corpus puts in its paths, else the directory's name."""
    path = Path(listed_path.replace("\\", "/"))
    return parse_speaker(path) or path.parent.name


def _rebase_trials(
    diagnostics: Diagnostics, trials: list[ListedTrial], directory: Path, path_root: Path | None
) -> list[ListedTrial]:
    directories = [directory, *directory.absolute().parents[:3]]

    listed_paths = [p for t in trials for p in (t.mixture, t.enrolment, t.reference or "")]
    movable_paths = [path for path in listed_paths if not path.startswith(ROOT_PLACEHOLDER)]
    rebased = rebase_paths(diagnostics, movable_paths, directories, path_root)
    paths = [rebased.get(path, path) for path in listed_paths]
    return [
        replace(trial, mixture=mixture, enrolment=enrolment, reference=reference or None)
        for trial, (mixture, enrolment, reference) in zip(trials, batched(paths, 3), strict=True)
    ]


def _read_trials(diagnostics: Diagnostics, directory: Path, encoding: str) -> Iterator[ListedTrial]:
    composition, split_name = directory.absolute().parts[-2:]
    composition = composition.upper().replace("_", "-")
    default_condition = next((c for c in CONDITIONS if c in composition), None)
    mixtures, enrolments, references = (
        common.read_table(diagnostics, _find_list_files(directory, *stems), encoding)
        for stems in (["mix"], ["aux_", "aux"], ["ref"])
    )
    split = _SPLITS_BY_NAME.get(split_name.lower())
    if split is None:
        diagnostics.add_problem("Lists in a directory not named tr, cv or tt", directory)
        return
    for key in mixtures | enrolments:
        condition = _parse_condition(key) or default_condition
        if condition is None:
            diagnostics.add_problem(
                "No condition, such as 2T-PT, in the directory or key", f"{directory}: {key}"
            )
            continue
        is_target_present = condition.endswith("PT")
        tables = [mixtures, enrolments, references] if is_target_present else [mixtures, enrolments]
        if not all(table.get(key) for table in tables):
            diagnostics.add_problem(
                "Key that is not in all of mix, aux and ref", f"{directory}: {key}"
            )
            continue
        paths = [table[key].strip().strip('"') for table in tables]
        reference = paths[2] if is_target_present else None
        yield ListedTrial(key, condition, split, directory, paths[0], paths[1], reference)


def _find_list_files(directory: Path, *stems: str) -> list[Path]:
    paths = (directory / f"{stem}{suffix}" for stem in stems for suffix in _LIST_SUFFIXES)
    return [path for path in paths if path.is_file()]


def _parse_condition(key: str) -> Condition | None:
    return next((c for c, prefix in KEY_PREFIXES.items() if key.startswith(f"{prefix}_")), None)
