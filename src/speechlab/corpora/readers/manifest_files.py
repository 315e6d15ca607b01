"""Finding the manifests below a directory, and the split that each one's path gives."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from speechlab.corpora.readers import common
from speechlab.corpora.record import Split
from speechlab.errors import require

_TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
_SUFFIXES = (*_TEXT_SUFFIXES, ".xlsx", ".parquet")
_IGNORED_STEMS = (
    *("invalidated", "other", "reported", "clip_durations"),  # Common Voice
    *("validated_sentences", "unvalidated_sentences"),
    *("dataset_info", "dataset_infos", "dataset_dict"),  # Hugging Face
    "respellings",
)
_SHARD_SUFFIX = re.compile(r"-\d+-of-\d+.*")


class ManifestFile(NamedTuple):
    """A manifest, with the split that its path gives."""

    path: Path
    split: Split | None
    name: str  # of its set, such as `test-clean`; the shards of a set share it
    corpus_directory: Path  # its nearest ancestor that is not named after a split


def find_manifests(root: Path) -> list[ManifestFile]:
    """Return `root` if it is a file, or else the shallowest manifests below it.

    Raises:
        SpeechlabError: if there are none, or they are not the splits or shards of one corpus.
    """
    if root.is_file():
        return [ManifestFile(root, None, root.stem, root.parent)]
    paths_by_depth = (_list_tables(root, pattern) for pattern in ("*", "*/*", "*/*/*"))
    paths = next(filter(None, paths_by_depth), [])
    require(paths, f"data.root '{root}' has no table named *{', *'.join(_SUFFIXES)}.")
    manifests = [_describe_manifest(root, path) for path in paths]
    if any(manifest.split for manifest in manifests):
        # Common Voice's `validated` table repeats its splits, but may be all that a language has.
        split_directories = {m.corpus_directory for m in manifests if m.split}
        manifests = [
            m
            for m in manifests
            if m.name != "validated" or m.corpus_directory not in split_directories
        ]
    elif defaults := [m for m in manifests if m.path.stem.lower() in ("manifest", "metadata")]:
        manifests = defaults
    directories_by_split = Counter(
        split for split, _ in {(m.split, m.corpus_directory) for m in manifests}
    )
    directories = dict.fromkeys(str(manifest.corpus_directory) for manifest in manifests)
    require(
        max(directories_by_split.values()) == 1,
        f"data.root '{root}' contains several corpora or languages. "
        f"Choose one of: {', '.join(directories)}.",
    )
    require(
        len({manifest.name for manifest in manifests}) == 1 or all(m.split for m in manifests),
        f"data.root '{root}' has several tables. Set it to one of them, or name each after its "
        f"split (train, dev, test): {', '.join(str(manifest.path) for manifest in manifests)}.",
    )
    return manifests


def _list_tables(root: Path, pattern: str) -> list[Path]:
    """Return the tables that match `pattern`. A text table supersedes its workbook or Parquet."""
    paths = [
        path
        for path in common.glob_visible_paths(root, pattern)
        if path.suffix.lower() in _SUFFIXES
        and _SHARD_SUFFIX.sub("", path.stem) not in _IGNORED_STEMS
        and not any(part.startswith((".", "~$")) for part in path.relative_to(root).parts)
    ]
    exported = {path.with_suffix("") for path in paths if path.suffix.lower() in _TEXT_SUFFIXES}
    return [
        p for p in paths if p.suffix.lower() in _TEXT_SUFFIXES or p.with_suffix("") not in exported
    ]


def _describe_manifest(root: Path, path: Path) -> ManifestFile:
    name = _SHARD_SUFFIX.sub("", path.stem)
    if path.suffix.lower() == ".parquet" and re.fullmatch(r"(part[-._]?)?\d+", name):
        name = "part"
    split = common.parse_split_name(name)
    directory = path.parent
    if directory != root and (directory_split := common.parse_split_name(directory.name)):
        name = f"{directory.name}_{name}" if split else directory.name
        split, directory = split or directory_split, directory.parent
    return ManifestFile(path, split, name, directory)
