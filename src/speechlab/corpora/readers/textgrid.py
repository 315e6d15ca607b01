"""Directories of TextGrid or fpro files, with audio and pitch files of the same stem."""

import unicodedata
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from speechlab.audio.io import AUDIO_SUFFIXES, find_files
from speechlab.corpora.readers import columns, common
from speechlab.corpora.record import Corpus, Utterance
from speechlab.corpora.tables import Row, Table, get_cell, read_tables
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require
from speechlab.text.io import read_numbered_lines

METADATA_FILES = ("metadata.csv", "metadata.tsv")
TEST_IDS_FILE = "test_ids.txt"
_PITCH_SUFFIXES = (".pitchtier", ".pointprocess")
_KNOWN_SUFFIXES = (".textgrid", ".fpro", *_PITCH_SUFFIXES, *AUDIO_SUFFIXES)
_ID_COLUMNS = (
    *("id", "file", "file_name", "filename", "textgrid", "path"),
    *columns.AUDIO_COLUMNS,
    *columns.ID_COLUMNS,
)
_FIELD_ALIASES = {
    "id": _ID_COLUMNS,
    "text": columns.TEXT_COLUMNS,
    "speaker": columns.SPEAKER_COLUMNS,
    "attitude": ("attitude", "sentence_type"),
    "split": ("split",),
}
_METADATA_SEARCH_DEPTH = 3  # parent directories of a single annotation file


def read_textgrid_corpus(root: Path, encoding: str) -> Corpus:
    """Return an utterance for each TextGrid below `root`, which may also be one file."""
    return _read_annotated_corpus(root, encoding, ".textgrid")


def read_fpro_corpus(root: Path, encoding: str) -> Corpus:
    """Return an utterance for each fpro file below `root`, which may also be one file."""
    return _read_annotated_corpus(root, encoding, ".fpro")


def read_annotation_entry(path: Path, encoding: str) -> Utterance:
    """Return the utterance of one annotation file.

    Its audio and pitch are sibling files, and its metadata comes from a table in a parent
    directory.
    """
    path = path.absolute()
    table_paths = [
        directory / name
        for directory in path.parents[:_METADATA_SEARCH_DEPTH]
        for name in METADATA_FILES
        if (directory / name).exists()
    ]
    row = _MetadataIndex(Diagnostics(), table_paths, encoding).find_row(path) or {}
    audio_path = _find_sibling_file(path, AUDIO_SUFFIXES)
    pitch_path = _find_sibling_file(path, _PITCH_SUFFIXES)
    return _build_utterance(_normalise_stem(path), path, audio_path, pitch_path, row)


class _MetadataIndex:
    """The rows of `metadata.csv` or `test_ids.txt` files. Each covers its own directory tree."""

    def __init__(self, diagnostics: Diagnostics, paths: list[Path], encoding: str) -> None:
        self.rows: dict[Path, dict[str, Row]] = defaultdict(dict)
        self.used_keys: set[tuple[Path, str]] = set()
        self.unread_columns: list[str] = []
        for path in paths:
            if path.suffix == ".txt":
                rows = [
                    (str(path), {"id": line}) for _, line in read_numbered_lines(path, encoding)
                ]
            else:
                tables = read_tables(diagnostics, path, encoding, _ID_COLUMNS)
                rows = [row for table in tables for row in self._select_fields(table)]
            for location, row in rows:
                key = _strip_known_suffix(row["id"])
                require(
                    self.rows[path.parent].setdefault(key, row) == row,
                    f"{location}: {key} has two different rows.",
                )
        # A row may identify the recording, in a directory tree parallel to the annotations'.
        self.keys_by_subpath = {
            directory: {key.partition("/")[2]: key for key in rows if "/" in key}
            for directory, rows in self.rows.items()
        }

    def _select_fields(self, table: Table) -> list[tuple[str, Row]]:
        """Return each row's location and `_FIELD_ALIASES` fields, and record the other columns."""
        field_columns = {
            field: columns.find_columns(table.columns, aliases)
            for field, aliases in _FIELD_ALIASES.items()
        }
        field_columns["split"] += [
            column
            for column in columns.find_columns(table.columns, ("subset", "set", "partition"))
            if any(map(common.parse_split_name, set(table.get_values(column))))
        ]
        self.unread_columns += [
            name
            for column, name in table.columns.items()
            if table.get_values(column) and not any(column in c for c in field_columns.values())
        ]
        return [
            (location, {field: get_cell(row, *c) or "" for field, c in field_columns.items()})
            for location, row in table.rows
        ]

    def find_row(self, path: Path) -> Row | None:
        """Return the file's row: empty if no table covers it, None if its tables omit it."""
        directories = [directory for directory in path.parents if directory in self.rows]
        for directory in directories:
            relative_id = _strip_known_suffix(path.relative_to(directory).as_posix())
            keys = [relative_id, _normalise_stem(path)]
            by_subpath = self.keys_by_subpath[directory]
            audio_key = by_subpath.get(relative_id) or by_subpath.get(relative_id.partition("/")[2])
            if audio_key and not (directory / (audio_key + path.suffix)).exists():
                keys.append(audio_key)
            for key in keys:
                if key in self.rows[directory]:
                    self.used_keys.add((directory, key))
                    return self.rows[directory][key]
        return None if directories else {}

    def list_unused_ids(self) -> list[str]:
        """Return the id and directory of each row that `find_row` has not returned."""
        return [
            f"{key} (in {directory})"
            for directory, rows in self.rows.items()
            for key in rows
            if (directory, key) not in self.used_keys
        ]


def _read_annotated_corpus(root: Path, encoding: str, suffix: str) -> Corpus:
    directory = root if root.is_dir() else root.parent
    paths = find_files(directory, (*_KNOWN_SUFFIXES, *METADATA_FILES, TEST_IDS_FILE))
    annotation_paths = [p for p in paths if p.suffix.lower() == suffix] if root.is_dir() else [root]
    require(annotation_paths, f"data.root '{root}' has no {suffix} files.")
    stem_counts = Counter(map(_normalise_stem, annotation_paths))
    paths_by_stem = defaultdict(list)
    for path in paths:
        paths_by_stem[_normalise_stem(path)].append(path)

    diagnostics, utterances = Diagnostics(), []
    metadata, test_ids = (
        _MetadataIndex(diagnostics, [p for p in paths if p.name.lower() in names], encoding)
        for names in (METADATA_FILES, (TEST_IDS_FILE,))
    )
    for path in annotation_paths:
        row, is_test = metadata.find_row(path), bool(test_ids.find_row(path))
        if row is None:
            diagnostics.add_problem("No row in the metadata table", path)
            continue
        split = common.parse_split_name(row.get("split", ""))
        if row.get("split") and not split:
            diagnostics.add_problem(
                "Unknown split (expected train, dev or test)", f"{path}: {row['split']}"
            )
            continue
        relative_id = _strip_known_suffix(path.relative_to(directory).as_posix())
        directory_splits = map(common.SPLIT_NAMES.get, relative_id.lower().split("/")[:-1])
        split = split or next(filter(None, directory_splits), None)
        stem = _normalise_stem(path)
        is_stem_unique = stem_counts[stem] == 1
        audio_path, pitch_path = (
            _find_companion_file(path, paths_by_stem[stem], suffixes, is_stem_unique)
            for suffixes in (AUDIO_SUFFIXES, _PITCH_SUFFIXES)
        )
        utterance_id = stem if is_stem_unique else relative_id
        utterance = _build_utterance(utterance_id, path, audio_path, pitch_path, row)
        utterances.append(replace(utterance, split="test" if is_test else split))
    if root.is_dir():
        for utterance_id in test_ids.list_unused_ids():
            diagnostics.add_problem("In test_ids.txt, but not in the corpus", utterance_id)
    corpus = Corpus(utterances, diagnostics, directory=directory)
    columns.report_unread_columns(corpus, metadata.unread_columns)
    return corpus


def _build_utterance(
    utterance_id: str, path: Path, audio_path: Path | None, pitch_path: Path | None, row: Row
) -> Utterance:
    return Utterance(
        utterance_id,
        audio_path or path,
        get_cell(row, "text"),
        get_cell(row, "speaker"),
        attitude=get_cell(row, "attitude"),
        annotation=path,
        pitch=pitch_path,
    )


def _find_sibling_file(path: Path, suffixes: tuple[str, ...]) -> Path | None:
    """Return the sibling with the stem of `path` and the earliest of `suffixes`, in any case."""
    stem = _normalise_stem(path)
    siblings = {p.suffix.lower(): p for p in path.parent.iterdir() if _normalise_stem(p) == stem}
    return next((siblings[suffix] for suffix in suffixes if suffix in siblings), None)


def _find_companion_file(
    path: Path, same_stem_paths: list[Path], suffixes: tuple[str, ...], is_stem_unique: bool
) -> Path | None:
    """Return the file with one of `suffixes` that belongs to the annotation at `path`.

    A sibling is preferred. If other annotations have the same stem, the only alternative is a
    parallel directory, such as `wav/ann/1.wav` for `grids/ann/1.TextGrid`.
    """
    candidates = [p for suffix in suffixes for p in same_stem_paths if p.suffix.lower() == suffix]
    siblings = [p for p in candidates if p.parent == path.parent]
    if not siblings and not is_stem_unique:
        annotation_directories = {p.parent for p in same_stem_paths if p.suffix == path.suffix}
        candidates = [
            p
            for p in candidates
            if p.parent not in annotation_directories
            and _is_parallel_directory(p.parent, path.parent)
        ]
    return next(iter(siblings or candidates), None)


def _is_parallel_directory(directory: Path, reference: Path) -> bool:
    """Return whether both have the same name, and `directory` has one component of its own."""
    differing_parts = set(directory.parts) - set(reference.parts)
    return len(differing_parts) == 1 and directory.name == reference.name


def _normalise_stem(path: Path) -> str:
    return unicodedata.normalize("NFC", path.stem)


def _strip_known_suffix(listed_path: str) -> str:
    name = unicodedata.normalize("NFC", listed_path.replace("\\", "/"))
    return name.rpartition(".")[0] if name.lower().endswith(_KNOWN_SUFFIXES) else name
