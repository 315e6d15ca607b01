"""Rebasing the audio paths of a list whose corpus has moved."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from speechlab.corpora.readers.common import locate_audio
from speechlab.diagnostics import Diagnostics

_Parts = tuple[str, ...]

# An absolute path of any platform, or one that starts with SpeechBrain's `{root}` or `$root`.
_ANCHORED_PATH = re.compile(r"[/\\]|[A-Za-z]:[/\\]|(~|\$\w+|\$?\{\w+\})[/\\]")
_PROBE_COUNT = 8
_MAX_PREFIX_COUNT = 8  # the distinct former locations in one list


def rebase_paths(
    diagnostics: Diagnostics,
    listed_paths: Iterable[str],
    directories: Sequence[Path],
    path_root: Path | None,
) -> dict[str, str]:
    """Return the new location of each listed path that has moved.

    A prefix is replaced for all the paths that share it, so that a missing file is never
    substituted with another file of the same name.

    Args:
        diagnostics: receives a note for each replaced prefix.
        listed_paths: the audio paths of one list, as written.
        directories: the corpus's own directories, onto which stale absolute paths are rebased.
        path_root: if given, every path is rebased onto it in preference to its listed location.
    """
    parts_by_path = {path: tuple(re.split(r"[/\\]", path)) for path in listed_paths if path}
    rebased: dict[str, str] = {}
    if path_root and parts_by_path:
        rebased = _replace_prefixes(diagnostics, parts_by_path, list(parts_by_path), [path_root])
        if not rebased:
            _add_note(diagnostics, f"data.path_root={path_root} has none of a list's audio files.")
    anchored = [p for p in parts_by_path if p not in rebased and _ANCHORED_PATH.match(p)]
    if any(locate_audio(path, [Path()]) for path in _select_probes(anchored)):
        anchored = [
            path
            for path in anchored
            if not os.path.isdir(os.path.expanduser("/".join(parts_by_path[path][:-1])))  # noqa: PTH111, PTH112 (pathlib raises on invalid names)
        ]
    return rebased | _replace_prefixes(diagnostics, parts_by_path, anchored, directories)


def _replace_prefixes(
    diagnostics: Diagnostics,
    parts_by_path: dict[str, _Parts],
    pending: list[str],
    directories: Sequence[Path],
) -> dict[str, str]:
    """Return the new locations of those `pending` paths that are found in `directories`."""
    rebased: dict[str, str] = {}
    for _ in range(_MAX_PREFIX_COUNT):
        probes = [parts_by_path[path] for path in _select_probes(pending)]
        replacements = (
            (prefix, directory.absolute(), _strip_prefix(parts_by_path, pending, prefix))
            for prefix, directory in _rank_replacements(probes, directories)
        )
        unambiguous = (r for r in replacements if not _are_tails_ambiguous(r[2], parts_by_path))
        if (replacement := next(unambiguous, None)) is None:
            break
        prefix, directory, tails = replacement
        rebased |= {path: str(directory.joinpath(*tail)) for path, tail in tails.items()}
        pending = [path for path in pending if path not in tails]
        if prefix:
            _add_note(diagnostics, f"Paths under {'/'.join(prefix)}/ are read from {directory}.")
    return rebased


def _strip_prefix(
    parts_by_path: dict[str, _Parts], paths: list[str], prefix: _Parts
) -> dict[str, _Parts]:
    """Return the remaining parts of those `paths` that start with `prefix`."""
    matching = (path for path in paths if parts_by_path[path][: len(prefix)] == prefix)
    return {path: parts_by_path[path][len(prefix) :] for path in matching}


def _rank_replacements(
    probes: list[_Parts], directories: Sequence[Path]
) -> list[tuple[_Parts, Path]]:
    """Return the (prefix, directory) pairs that locate a probe: most matches, then shortest."""
    match_counts = Counter(
        (parts[:length], directory)
        for parts in probes
        for length in range(1 if _ANCHORED_PATH.match("/".join(parts)) else 0, len(parts))
        for directory in dict.fromkeys(directories)
        if parts[length] and locate_audio("/".join(parts[length:]), [directory])
    )
    return sorted(match_counts, key=lambda pair: (-match_counts[pair], len(pair[0])))


def _are_tails_ambiguous(tails: dict[str, _Parts], parts_by_path: dict[str, _Parts]) -> bool:
    """Return whether a listed path with another prefix ends in one of `tails`."""
    distinct_tails = set(tails.values())
    lengths = set(map(len, distinct_tails))
    return any(
        parts[-length:] in distinct_tails
        for path, parts in parts_by_path.items()
        if path not in tails
        for length in lengths
    )


def _select_probes(paths: list[str]) -> list[str]:
    return paths[:: len(paths) // _PROBE_COUNT + 1]


def _add_note(diagnostics: Diagnostics, note: str) -> None:
    if note not in diagnostics.notes:
        diagnostics.notes.append(note)
