"""Lists of `path label` lines: one for training, and any number for testing."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from speechlab.audio.io import AUDIO_SUFFIXES
from speechlab.corpora.readers import columns, common
from speechlab.corpora.readers.rebasing import rebase_paths
from speechlab.corpora.record import Corpus, Split, Utterance
from speechlab.errors import SpeechlabError
from speechlab.text.io import read_numbered_lines

_LIST_PATTERN = "*[lL][iI][sS][tT]*.[tT][xX][tT]"
_AUDIO_SUFFIX = "|".join(map(re.escape, AUDIO_SUFFIXES))
# Both fields may contain spaces, so a line is split after the audio suffix. Without a suffix, it
# is split at the first delimiter or, failing that, the last whitespace.
_LINE_FORMATS = [
    re.compile(rf'"?(.*?(?:{_AUDIO_SUFFIX}))"?([\s,;|]+)(.*)', re.IGNORECASE),
    re.compile(r'"([^"]*)"(\s*[\t,;|]\s*)(.+)'),
    re.compile(r"(.*?)(\s*[\t,;|]\s*)(.+)"),
    re.compile(r'"?(.*?)"?(\s+)(\S+)'),
]
_LABEL_COLUMNS = ("label", *columns.SPEAKER_COLUMNS)


class _Entry(NamedTuple):
    location: str
    listed_path: str
    cells: list[str]  # those after the path
    is_space_delimited: bool


def read_speaker_lists(root: Path, encoding: str, path_root: Path | None = None) -> Corpus:
    """Return the corpus of a directory of lists, with each list's split taken from its name.

    `root` may also be a single list, whose split defaults to test. The listed paths are rebased
    onto `path_root`, if it is given.
    """
    paths = [root]
    if not root.is_file():
        directory = common.find_corpus_directory(root, _LIST_PATTERN)
        paths = common.glob_visible_paths(directory, _LIST_PATTERN)
    corpus, unread_columns = Corpus(), list[str]()
    for path in sorted(paths, key=_build_natural_sort_key):
        if split := common.parse_split_name(path.stem) or ("test" if root.is_file() else None):
            unread_columns += _add_list(corpus, path, split, encoding, path_root)
        else:
            corpus.diagnostics.add_problem("List whose name contains neither train nor test", path)
    columns.report_unread_columns(corpus, unread_columns)
    return corpus


def _add_list(
    corpus: Corpus, path: Path, split: Split, encoding: str, path_root: Path | None
) -> list[str]:
    """Add the utterances of a list to `corpus`, and return the names of its unread columns."""
    diagnostics = corpus.diagnostics
    header, entries = _parse_lines(path, encoding)
    labelled = [entry for entry in entries if entry.cells]
    if len(header) > 1 or _has_space_delimited_columns(labelled):
        entries = [_split_at_spaces(entry) for entry in entries]
    label_columns = columns.find_columns(header, _LABEL_COLUMNS)
    label_index = header.index(label_columns[0]) if header else 0
    directories = [path.parent, path.absolute().parent.parent]
    rebased = rebase_paths(diagnostics, (e.listed_path for e in labelled), directories, path_root)
    test_list = path.stem if split == "test" else None
    for location, listed_path, cells, _ in entries:
        if not (speaker := "".join(cells[label_index : label_index + 1])):
            diagnostics.add_problem("Unreadable line", f"{location}: expected a path, then a label")
        elif audio_path := _locate_listed_audio(rebased.get(listed_path, listed_path), path.parent):
            name = listed_path.replace("\\", "/")
            utterance_id = f"{test_list}/{name}" if test_list else name
            corpus.utterances.append(
                Utterance(utterance_id, audio_path, None, speaker, split, test_list=test_list)
            )
        else:
            diagnostics.add_problem("Missing audio", f"{location}: '{listed_path}'")
    indices = {index for entry in entries for index, cell in enumerate(entry.cells) if cell}
    return [
        header[index] if index < len(header) else f"column {index + 2}"
        for index in sorted(indices - {label_index})
    ]


def _parse_lines(path: Path, encoding: str) -> tuple[list[str], list[_Entry]]:
    """Return any header's names after that of the path, and an entry for each other line."""
    header, entries = list[str](), []
    for line_number, line in read_numbered_lines(path, encoding):
        line, location = line.strip(",; \t"), f"{path}, line {line_number}"
        separator = r"\s*[\t,;|]\s*" if re.search(r"[\t,;|]", line) else r"\s+"
        first_name, *names = (name.strip('"# ') for name in re.split(separator, line.lstrip("# ")))
        if columns.find_columns([first_name], columns.AUDIO_COLUMNS) and columns.find_columns(
            names, _LABEL_COLUMNS
        ):
            header = names
        elif line:
            entries.append(_parse_entry(location, line))
    return header, entries


def _parse_entry(location: str, line: str) -> _Entry:
    match = next(filter(None, (pattern.fullmatch(line) for pattern in _LINE_FORMATS)), None)
    if not match or line.lower().endswith(AUDIO_SUFFIXES):
        return _Entry(location, line, [], False)
    listed_path, separator, remainder = match.groups()
    delimiter = next((character for character in separator if character in "\t,;|"), None)
    if delimiter is None and not ("\t" in remainder or remainder.startswith('"')):
        return _Entry(location, listed_path, [remainder], True)
    delimiter = delimiter or ("\t" if "\t" in remainder else " ")
    cells = next(csv.reader([remainder], delimiter=delimiter, skipinitialspace=True), [])
    return _Entry(location, listed_path, [cell.strip() for cell in cells], False)


def _split_at_spaces(entry: _Entry) -> _Entry:
    return entry._replace(cells=entry.cells[0].split()) if entry.is_space_delimited else entry


def _has_space_delimited_columns(entries: list[_Entry]) -> bool:
    """Return whether the words after each label are further columns, and not part of the label.

    Raises:
        SpeechlabError: if both are plausible, and they would give different speakers.
    """
    rows = [entry.cells[0].split() if entry.is_space_delimited else [] for entry in entries]
    if not rows or min(map(len, rows)) < 2:
        return False
    if all(re.fullmatch(r"\d+[.,]\d+", row[1]) or common.parse_sex(row[1]) for row in rows):
        return True
    first_words, labels = {row[0] for row in rows}, set(map(tuple, rows))
    is_numbered_label = len(first_words) == 1  # Speaker 1, Speaker 2
    is_full_name = all(row[0].istitle() and row[-1].istitle() and row[-1].isalpha() for row in rows)
    if len(first_words) == len(labels) or is_numbered_label or is_full_name:
        return False
    raise SpeechlabError(
        f"{entries[0].location}: '{entries[0].cells[0]}' may be one label, or a label and further "
        "columns. Separate the columns with tabs or commas, or add a header that names them."
    )


def _locate_listed_audio(listed_path: str, directory: Path) -> Path | None:
    if path := common.locate_audio(listed_path, [directory]):
        return path
    # Lists are often moved up from a subdirectory without removing the leading `..\`.
    return common.locate_audio(re.sub(r"^(\.\.[\\/])+", "", listed_path), [directory])


def _build_natural_sort_key(path: Path) -> list[str]:
    return [
        part.zfill(9) if part.isdigit() else part for part in re.split(r"(\d+)", path.stem.lower())
    ]
