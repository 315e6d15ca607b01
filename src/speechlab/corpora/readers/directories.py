"""One directory per speaker, optionally under `train`, `dev` and `test`."""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from speechlab.audio.scanning import (
    AUDIO_SUFFIXES,
    find_audio_files,
    find_skipped_files,
    format_skipped_files,
)
from speechlab.corpora.readers import common, speaker_paths, split_assignment
from speechlab.corpora.record import Corpus, Split, Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require

_Parts = tuple[str, ...]  # a path below the root, in NFC and without its suffix

# Directories that group speakers: TIMIT's dialect regions, sexes, and those named after a format.
_GROUP_DIRECTORY = re.compile(
    r"dr[1-8]|(fe)?males?|(wo)?men|(.*[\W_])?(wavs?|wav\d+k?|aac|flac|mp[34]|m4a|audios?|data)",
    re.IGNORECASE,
)


def read_speaker_directories(root: Path, encoding: str) -> Corpus:
    """Return the recordings below `root`. A speaker's subdirectories are sessions or splits.

    `encoding` is unused, since the format has no text files.
    """
    # The preferred format of a recording is sorted last, so that it overwrites the others.
    paths = sorted(
        find_audio_files(root), key=lambda path: -AUDIO_SUFFIXES.index(path.suffix.lower())
    )
    require(paths, f"data.root '{root}' contains no audio. Expected one directory per speaker.")
    paths_by_parts = _strip_enclosing_directories({_to_parts(root, path): path for path in paths})
    diagnostics, utterances = Diagnostics(), []
    if skipped_paths := find_skipped_files(root):
        diagnostics.notes.append(format_skipped_files(skipped_paths))
    mixture_count = 0
    for split_directory, members in _group_by_split_directory(sorted(paths_by_parts)).items():
        speaker_depth = _find_speaker_depth(members, 1 if split_directory else 0)
        for parts in members:
            path = paths_by_parts[parts]
            source_speaker = speaker_paths.parse_source_directory_speaker(path)
            if speaker_paths.is_mixture_or_noise(path):
                mixture_count += 1
            elif len(parts) < speaker_depth + 2 and not source_speaker:
                diagnostics.add_problem("Audio outside any speaker's directory", path)
            else:
                subpath = (source_speaker,) if source_speaker else parts[speaker_depth:-1]
                utterances.append(_build_utterance(parts, path, subpath, split_directory))
    if mixture_count:
        diagnostics.notes.append(f"Skipped {mixture_count:,} mixtures and noise recordings.")
    utterances = split_assignment.use_dev_for_training(diagnostics, utterances)
    return Corpus(split_assignment.finalise_test_lists(utterances), diagnostics)


def _to_parts(root: Path, path: Path) -> _Parts:
    parts = path.relative_to(root).with_suffix("").parts
    return tuple(unicodedata.normalize("NFC", part) for part in parts)


def _strip_enclosing_directories(paths_by_parts: dict[_Parts, Path]) -> dict[_Parts, Path]:
    """Remove the directories that contain everything, such as the one that an archive creates."""
    while len({parts[0] for parts in paths_by_parts}) == 1 and min(map(len, paths_by_parts)) > 2:
        if split_assignment.parse_exact_split_name(next(iter(paths_by_parts))[0]):
            break
        paths_by_parts = {parts[1:]: path for parts, path in paths_by_parts.items()}
    return paths_by_parts


def _group_by_split_directory(
    all_parts: list[_Parts],
) -> dict[tuple[Split, str] | None, list[_Parts]]:
    """Return the paths by the split and name of their top directory, or under None."""
    # A directory that directly contains recordings is a speaker's, unless it has a split's name.
    top_directories = [
        parts[:1]
        if len(parts) > 2 or (len(parts) == 2 and split_assignment.parse_exact_split_name(parts[0]))
        else ()
        for parts in all_parts
    ]
    groups = defaultdict(list)
    matches = split_assignment.find_split_directories(top_directories)
    for parts, match in zip(all_parts, matches, strict=True):
        groups[match].append(parts)
    return groups


def _find_speaker_depth(all_parts: list[_Parts], depth: int) -> int:
    """Return the index of the speaker in `all_parts`: `depth`, plus any levels of groups."""
    while True:
        names = {parts[depth] for parts in all_parts if len(parts) > depth + 1}
        has_subdirectories = any(len(parts) > depth + 2 for parts in all_parts)
        if not (has_subdirectories and all(map(_GROUP_DIRECTORY.fullmatch, names))):
            return depth
        depth += 1


def _build_utterance(
    parts: _Parts, path: Path, subpath: _Parts, split_directory: tuple[Split, str] | None
) -> Utterance:
    """Return the utterance whose directories, from the speaker's down, are `subpath`."""
    speaker, *subdirectories = subpath
    if subdirectories and (split := common.SPLIT_NAMES.get(subdirectories[0].lower())):
        split_directory = (split, split)
        subdirectories = subdirectories[1:]
    session = subdirectories[0] if subdirectories else None
    utterance = Utterance("/".join(parts), path, speaker=speaker, sitting=session)
    return (
        split_assignment.assign_split(utterance, *split_directory) if split_directory else utterance
    )
