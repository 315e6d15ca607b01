"""Reading tables of any supported format as rows of strings, and writing CSV for spreadsheets."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from speechlab.corpora import binary_tables
from speechlab.diagnostics import Diagnostics
from speechlab.errors import SpeechlabError, require
from speechlab.files import write_atomically
from speechlab.text.io import read_text

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, str]
_Record = tuple[int, list[str]]  # the first line number, and the cells

_BLANK_ROW_CHARACTERS = ' \t,;|"'
_MAX_HEADER_CANDIDATES = 20  # non-blank rows, of which all but the last may be titles
_MAX_RECORD_LINES = 100


@dataclass
class Table:
    """The contents of a table file, or of one worksheet."""

    source: str  # the path and any worksheet, for messages
    rows: list[tuple[str, Row]] = field(default_factory=list)  # each with its location
    columns: dict[str, str] = field(default_factory=dict)  # original names, by normalised name
    delimiter: str | None = None
    sheet: str | None = None

    def get_values(self, column: str) -> list[str]:
        """Return the non-empty cells of `column`."""
        return [row[column] for _, row in self.rows if row.get(column)]


def read_tables(
    diagnostics: Diagnostics,
    path: Path,
    encoding: str,
    key_columns: Collection[str],
    cache_directory: Path | None = None,
) -> list[Table]:
    """Return the table in a file or, for a workbook, that of each worksheet with a header.

    Args:
        diagnostics: receives a problem for each malformed row, which is skipped.
        path: a delimited table with a header, JSON, JSON Lines, `.xlsx` or `.parquet`.
        encoding: a text file's encoding, unless it has a byte-order mark.
        key_columns: the header must contain one of these, which also determines the delimiter.
        cache_directory: receives the audio that is embedded in a Parquet file.
    """
    if path.suffix.lower() == ".xlsx":
        return _read_workbook(diagnostics, path, key_columns)
    if path.suffix.lower() == ".parquet":
        table = _build_object_table(path, binary_tables.read_parquet(path, cache_directory))
    elif re.match(r"\s*(\[\s*)?\{", text := read_text(path, encoding)):
        table = _build_object_table(path, _parse_json_objects(diagnostics, path, text))
    else:
        return [_parse_delimited_table(diagnostics, path, text.split("\n"), key_columns)]
    require(
        not table.rows or _has_key_column(table.columns, key_columns),
        f"{path}: expected one of the fields {', '.join(key_columns)}; "
        f"got {', '.join(islice(table.columns.values(), 20))}.",
    )
    return [table]


def read_rows(
    diagnostics: Diagnostics, path: Path, encoding: str, key_columns: Collection[str]
) -> Iterator[tuple[str, Row]]:
    """Yield each row's location and its cells by normalised column name. See `read_tables`."""
    tables = read_tables(diagnostics, path, encoding, key_columns)
    return chain.from_iterable(table.rows for table in tables)


def get_cell(row: Row, *columns: str) -> str | None:
    """Return the first non-empty cell among `columns`, or None."""
    return next((row[column] for column in columns if row.get(column)), None)


def compact_column_name(name: str) -> str:
    """Return only the letters and digits of `name`, so that `SpeakerID` equals `speaker_id`."""
    return re.sub(r"[\W_]+", "", name.lower())


def read_cells(
    path: Path, encoding: str, default_delimiter: str | None
) -> Iterator[tuple[int, list[str]]]:
    """Yield each line's number and cells, for a headerless file whose lines start with an id.

    A spreadsheet's delimiter is used if it follows every id. Otherwise lines are split at
    `default_delimiter` or, if that is None, at the first whitespace.
    """
    all_lines = [line.strip() for line in read_text(path, encoding).split("\n")]
    # A quoted line break is only possible if a delimiter, not a space, follows the id.
    first_cell = re.match(r"[^\t;,| ]*([\t;,|])", next(filter(None, all_lines), ""))
    records = (
        _join_quoted_lines(all_lines, first_cell[1]) if first_cell else enumerate(all_lines, 1)
    )
    lines = [
        (line_number, line) for line_number, line in records if line.strip(_BLANK_ROW_CHARACTERS)
    ]
    delimiter = _detect_delimiter([line for _, line in lines], bool(default_delimiter))
    for line_number, line in lines:
        if delimiter:
            cells = _split_cells(line.rstrip(delimiter), delimiter)
        elif default_delimiter:
            cells = line.rstrip(default_delimiter).split(default_delimiter)
        else:
            cells = line.split(maxsplit=1)
        yield line_number, [cell.strip() for cell in cells]


def _detect_delimiter(lines: list[str], allow_spaces_in_id: bool) -> str | None:
    """Return the delimiter that follows the id on every line of more than one word, if any."""
    quoted_id = '"[^"]*"'
    unquoted_id = r"[^\t;,|]*" if allow_spaces_in_id else r"[^\t;,| ]*"
    for delimiter in "\t;,|":
        # After an unquoted id, `|` is LJ Speech's format, whose quotes are part of the text.
        id_pattern = quoted_id if delimiter == "|" else f"{quoted_id}|{unquoted_id}"
        first_cell = re.compile(f"(?:{id_pattern})[{delimiter}]")
        is_consistent = all(first_cell.match(line) or line.split() == [line] for line in lines)
        if is_consistent and any(map(first_cell.match, lines)):
            return delimiter
    return None


def _join_quoted_lines(lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, str]]:
    """Yield the first line number and the text of each record, with quoted line breaks as spaces.

    Common Voice and LJ Speech leave quotes unbalanced, so a quoted cell is only continued on the
    following lines if it closes before the next delimiter.
    """
    open_cell = re.compile(f'[{delimiter}] *"(?:[^"]|"")*$')
    cell_end = re.compile(f'(?:[^"{delimiter}]|"")*"(?=[{delimiter}\n]|$)')
    index = 0
    while index < len(lines):
        line_number, record = index + 1, lines[index]
        index += 1
        while record.count('"') % 2 and open_cell.search(record):
            closing = cell_end.match("\n".join(lines[index : index + _MAX_RECORD_LINES]))
            if not closing:
                break
            line_count = closing[0].count("\n") + 1
            record = " ".join([record, *lines[index : index + line_count]])
            index += line_count
        yield line_number, record


def _split_cells(line: str, delimiter: str) -> list[str]:
    """Split a line as CSV or, if its quotes are unbalanced as in Common Voice, as plain text."""
    try:
        return next(csv.reader([line], delimiter=delimiter, strict=True, skipinitialspace=True), [])
    except csv.Error:
        return line.split(delimiter)


def _normalise_column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def _has_key_column(names: Iterable[str], key_columns: Collection[str]) -> bool:
    return not set(map(compact_column_name, names)).isdisjoint(
        map(compact_column_name, key_columns)
    )


def _parse_json_objects(
    diagnostics: Diagnostics, path: Path, text: str
) -> Iterator[tuple[str, dict[str, object]]]:
    """Yield the location and fields of each object in JSON Lines, an array, or a mapping by id."""
    document = _parse_json(text)
    entries: Iterable[tuple[str, object]]
    if isinstance(document, list):
        entries = ((f"item {number}", item) for number, item in enumerate(document, start=1))
    elif isinstance(document, dict) and all(isinstance(item, dict) for item in document.values()):
        entries = ((f"key {key}", {"id": key, **item}) for key, item in document.items())
    else:
        lines = enumerate(text.split("\n"), start=1)
        entries = ((f"line {number}", _parse_json(line)) for number, line in lines if line.strip())
    for position, fields in entries:
        location = f"{path}, {position}"
        if isinstance(fields, dict):
            yield location, fields
        else:
            diagnostics.add_problem("Unreadable line", f"{location}: expected one JSON object")


def _parse_json(text: str) -> object:
    """Return the value of `text` with its numbers as strings, or None if it is not valid JSON."""
    try:
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return None


def _build_object_table(path: Path, objects: Iterable[tuple[str, dict[str, object]]]) -> Table:
    table = Table(str(path))
    for location, fields in objects:
        row = {}
        for name, value in _flatten_audio_fields(fields):
            column = _normalise_column_name(name)
            table.columns.setdefault(column, name)
            if value is not None:
                items = value if isinstance(value, list) else [value]
                row[column] = " ".join(map(str, items)).strip()
        table.rows.append((location, row))
    return table


def _flatten_audio_fields(fields: dict[str, object]) -> Iterator[tuple[str, object]]:
    """Yield the fields, with Hugging Face's and SpeechBrain's audio objects reduced to paths."""
    for name, value in fields.items():
        if isinstance(value, dict) and value.keys() & {"path", "file"}:
            yield name, value.get("path") or value.get("file")
            yield from ((f"{key}_sample", value[key]) for key in ("start", "stop") if key in value)
        else:
            yield name, value


def _read_workbook(
    diagnostics: Diagnostics, path: Path, key_columns: Collection[str]
) -> list[Table]:
    tables = []
    for sheet, rows in binary_tables.read_worksheets(path).items():
        records = [record for record in enumerate(rows, start=1) if any(record[1])]
        candidates = [cells for _, cells in records[:_MAX_HEADER_CANDIDATES]]
        if (header_index := _find_header(candidates, key_columns)) is not None:
            table = Table(f"{path}, sheet '{sheet}'", sheet=sheet)
            _add_records(diagnostics, table, iter(records[header_index:]), header_index)
            tables.append(table)
        elif records:
            diagnostics.notes.append(f"{path}: the sheet '{sheet}' has no header and is not read.")
    require(tables, f"{path}: no sheet has one of the columns {', '.join(key_columns)}.")
    return tables


def _find_header(candidates: Sequence[list[str]], key_columns: Collection[str]) -> int | None:
    """Return the index of the first row with a key column. A single cell may be a title."""
    indices = [i for i, cells in enumerate(candidates) if _has_key_column(cells, key_columns)]
    return min(indices, key=lambda i: sum(map(bool, candidates[i])) < 2, default=None)


def _parse_delimited_table(
    diagnostics: Diagnostics, path: Path, lines: list[str], key_columns: Collection[str]
) -> Table:
    non_blank = (index for index, line in enumerate(lines) if line.strip(_BLANK_ROW_CHARACTERS))
    line_indices = list(islice(non_blank, _MAX_HEADER_CANDIDATES)) or [0]
    layouts = [(index, delimiter) for index in line_indices for delimiter in "\t,;|"]
    candidates = [_split_cells(lines[index], delimiter) for index, delimiter in layouts]
    layout_index = _find_header(candidates, key_columns)
    if layout_index is None:
        first_line = lines[line_indices[0]]
        hint = " For id|text lines, use data=ljspeech." if "|" in first_line else ""
        raise SpeechlabError(
            f"{path}, line {line_indices[0] + 1}: expected a header with one of the columns "
            f"{', '.join(key_columns)}, or one JSON object per line; got '{first_line[:80]}'.{hint}"
        )
    header_index, delimiter = layouts[layout_index]
    table = Table(str(path), delimiter=delimiter)
    records = chain(
        [(header_index + 1, candidates[layout_index])],
        _parse_records(path, lines, header_index + 1, delimiter),
    )
    _add_records(diagnostics, table, records, line_indices.index(header_index))
    return table


def _add_records(
    diagnostics: Diagnostics, table: Table, records: Iterator[_Record], title_count: int
) -> None:
    """Fill `table` from `records`, of which the first is the header."""
    header_number, header_cells = next(records)
    unit = "row" if table.sheet else "line"
    header_location = f"{table.source}, {unit} {header_number}"
    if title_count:
        diagnostics.notes.append(f"{header_location} is the header. What precedes it is not read.")
    header_cells = [cell.strip() for cell in header_cells]
    for number, name in enumerate(header_cells, start=1):
        name = name or f"column {number}"
        column = _normalise_column_name(name)
        require(
            column not in table.columns, f"{header_location}: two columns are named '{column}'."
        )
        table.columns[column] = name
    for line_number, cells in records:
        location = f"{table.source}, {unit} {line_number}"
        cells = [re.sub(r"\s*\n\s*", " ", cell.strip()) for cell in cells]
        if any(cells[len(header_cells) :]):
            diagnostics.add_problem(
                "Unreadable line",
                f"{location}: more cells than columns; "
                f"quote text that contains '{table.delimiter}'",
            )
        elif any(cells) and cells != header_cells:  # concatenated files repeat the header
            padded_cells = cells + [""] * len(header_cells)
            table.rows.append((location, dict(zip(table.columns, padded_cells, strict=False))))


def _parse_records(
    path: Path, lines: list[str], header_line_number: int, delimiter: str
) -> Iterator[_Record]:
    """Yield the first line number and the cells of each record after the header."""
    body_lines, line_number = lines[header_line_number:], header_line_number + 1
    if delimiter in "\t|":
        for body_line_number, record in _join_quoted_lines(body_lines, delimiter):
            yield header_line_number + body_line_number, _split_cells(record, delimiter)
        return
    body = io.StringIO("\n".join(body_lines))
    reader = csv.reader(body, delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        for cells in reader:
            yield line_number, cells
            line_number = header_line_number + reader.line_num + 1
    except csv.Error as error:
        location = f"{path}, line {line_number}"
        require("limit" not in str(error), f"{location}: {error}. Check for an unclosed quote.")
        raise SpeechlabError(
            f"{location}: a quote is not closed where its cell ends. "
            'Put the whole cell in quotes, and write a quote inside it as "".'
        ) from error


def write_csv(table: "pd.DataFrame", path: Path) -> None:
    """Write `table` atomically, as a CSV file that a spreadsheet displays correctly.

    A byte-order mark preserves IPA, and a leading apostrophe stops a label such as `@` or `=n`
    from being evaluated as a formula.
    """
    escaped = table.select_dtypes(exclude="number").replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
    table = table.assign(**escaped)  # type: ignore[arg-type]
    with write_atomically(path) as temporary_path:
        table.to_csv(temporary_path, index=False, float_format="%.4f", encoding="utf-8-sig")
