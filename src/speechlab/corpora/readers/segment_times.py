"""The start, end and duration columns of a manifest: their names, units and number formats."""

import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

from speechlab.corpora.readers.common import parse_seconds
from speechlab.corpora.readers.recordings import read_audio_header
from speechlab.corpora.tables import Row, Table, compact_column_name, get_cell
from speechlab.errors import SpeechlabError, require

_NAMES = {
    "start": ("start", "begin", "beginning", "onset", "offset", "tmin", "xmin", "from"),
    "end": ("end", "stop", "finish", "tmax", "xmax", "to"),
    "duration": ("duration", "dur", "length"),
}
_AMBIGUOUS_NAMES = ("from", "to", "length")  # which are times only if their values are
_UNITS = {
    "s": "|s|secs?|seconds?|ssmsec|(?:h?h)?mmss(?:ms|s+)?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "min": "mins?|minutes?",
    "samples": "samples?",
    "frames": "frames?",
}
_UNITS_PER_SECOND = {"s": 1.0, "ms": 1000.0, "min": 1 / 60}
_COLUMN_NAME = re.compile(
    "(?:segment|seg|utterance|utt|clip|audio|time|t)?"
    f"(?P<name>{'|'.join(name for names in _NAMES.values() for name in names)})"
    f"(?:time|timestamp)?(?:in)?(?:{'|'.join(f'(?P<{u}>{p})' for u, p in _UNITS.items())})"
)
_TIME_VALUE = re.compile(r"\d[\d:.,]*")
_CLOCK_TIME = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_DURATION_ROUNDING_S = 1.0


def is_time_column(table: Table, column: str) -> bool:
    """Return whether `column` has values, and all of them are numbers or clock times."""
    values = table.get_values(column)
    return bool(values) and all(map(_TIME_VALUE.fullmatch, values))


class SegmentParser:
    """Converts the time cells of a table's rows to segments in seconds.

    Args:
        table: the manifest.
        audio_paths: the recording of each row of `table`, or None if it is missing.
    """

    def __init__(self, table: Table, audio_paths: list[Path | None]) -> None:
        self._table = table
        self._read_header = cache(read_audio_header)
        self._rows_by_audio = defaultdict(list)
        for (_, row), path in zip(table.rows, audio_paths, strict=True):
            self._rows_by_audio[path].append(row)
        self._units: dict[str, str] = {}
        self._columns = self._find_time_columns()
        values = [value for column in self._units for value in table.get_values(column)]
        self._has_decimal_commas = any(
            re.fullmatch(r"0,\d+|\d+,(\d\d?|\d{4,})", value) for value in values
        )
        self._has_decimal_points = any(re.fullmatch(r"[\d,]+\.\d+", value) for value in values)
        if self._is_speechbrain_sample_range():
            self._units |= {"start": "samples", "stop": "samples"}
        self._get_starts_s = cache(self._parse_starts_s)

    @property
    def columns(self) -> list[str]:
        """The columns that are read as times."""
        return list(self._units)

    def validate_columns(self, unread_columns: list[str]) -> None:
        """Raise SpeechlabError if the segments may depend on a column that is missing or unread."""
        table, names = self._table, self._table.columns
        starts, ends, durations = (self._columns[role] for role in _NAMES)
        unread = ", ".join(repr(names[column]) for column in unread_columns)
        hint = f" These columns are not read: {unread}." if unread else ""
        for column in (*starts, *ends):
            require(
                self._units[column] != "frames",
                f"{table.source}: the frame rate of '{names[column]}' is unknown. "
                "Give start and end in seconds.",
            )
        has_offsets = any(v.strip("0:.,") for column in starts for v in table.get_values(column))
        unread_time_count = sum(is_time_column(table, column) for column in unread_columns)
        shared_row_count = sum(
            len(rows) for path, rows in self._rows_by_audio.items() if path and len(rows) > 1
        )
        shares_audio = 2 * shared_row_count > len(table.rows)  # more than accidental duplicates
        if starts and not (ends or durations) and (has_offsets or unread_time_count):
            raise SpeechlabError(
                f"{table.source} has the start column '{names[starts[0]]}', but no column named "
                f"end or duration.{hint}"
            )
        if ends and not starts and (shares_audio or unread_time_count):
            raise SpeechlabError(
                f"{table.source} has the end column '{names[ends[0]]}', but no column named "
                f"start.{hint}"
            )
        if not starts and shares_audio and unread_time_count > 1:
            raise SpeechlabError(
                f"{table.source} lists a recording in several rows, but has no columns named "
                f"start and end.{hint}"
            )

    def parse_segment(self, row: Row, audio_path: Path) -> tuple[float, float | None]:
        """Return a row's start and end in seconds. The end of the recording is None.

        Raises:
            SpeechlabError: if a time is malformed, or is empty where that would make the segment
                include another.
        """
        start_s = self._parse_cell(row, "start", audio_path)
        if re.fullmatch(r"-1([.,]0*)?", get_cell(row, *self._columns["end"]) or ""):
            return start_s or 0.0, None
        if (end_s := self._parse_cell(row, "end", audio_path)) is not None:
            require(
                start_s is not None or not self._has_start_before(audio_path, end_s),
                "the start is empty, but another segment of the recording starts earlier",
            )
            return start_s or 0.0, end_s
        # NeMo's `offset` defaults to 0. Elsewhere a duration alone only describes the file.
        if not (self._columns["start"] or "audio_filepath" in row):
            return 0.0, None
        duration_s = self._parse_cell(row, "duration", audio_path)
        if duration_s is None:
            require(
                (start_s or 0.0) >= max(self._get_starts_s(audio_path), default=0.0),
                "the end is empty, but another segment of the recording starts later",
            )
            return start_s or 0.0, None
        if start_s is None and self._is_whole_recording(audio_path, duration_s):
            return 0.0, None
        return start_s or 0.0, (start_s or 0.0) + duration_s

    def _find_time_columns(self) -> dict[str, list[str]]:
        """Return the columns of each key of `_NAMES` in order of precedence, and set `_units`."""
        columns_by_name = defaultdict(list)
        for column in self._table.columns:
            match = _COLUMN_NAME.fullmatch(compact_column_name(column))
            if not match or not self._table.get_values(column):
                continue
            if match["name"] not in _AMBIGUOUS_NAMES or is_time_column(self._table, column):
                columns_by_name[match["name"]].append(column)
                self._units[column] = str(match.lastgroup)
        if "onset" in columns_by_name:  # phoneticians' offset is the end
            columns_by_name["end"] += columns_by_name.pop("offset", [])
        return {
            role: sorted(
                (column for name in names for column in columns_by_name[name]),
                key=lambda column: self._units[column] in ("samples", "frames"),
            )
            for role, names in _NAMES.items()
        }

    def _is_speechbrain_sample_range(self) -> bool:
        """Return whether `start` and `stop` are integers that far exceed `duration` in seconds."""
        if not self._table.columns.keys() >= {"wav", "start", "stop", "duration"}:
            return False
        try:
            return all(
                int(row["stop"]) - int(row["start"]) > 2 * float(row["duration"]) + 1
                for _, row in self._table.rows
                if row.get("stop")
            )
        except (KeyError, ValueError):
            return False

    def _parse_starts_s(self, audio_path: Path) -> list[float]:
        """Return the valid, non-empty starts in the rows of a recording."""
        starts_s = []
        for row in self._rows_by_audio[audio_path]:
            with suppress(SpeechlabError):  # it is reported for its own row
                starts_s.append(self._parse_cell(row, "start", audio_path))
        return [start_s for start_s in starts_s if start_s is not None]

    def _has_start_before(self, audio_path: Path, time_s: float) -> bool:
        return any(start_s < time_s for start_s in self._get_starts_s(audio_path))

    def _is_whole_recording(self, audio_path: Path, duration_s: float) -> bool:
        if any(self._get_starts_s(audio_path)):
            return False
        header = self._read_header(audio_path)
        return header is None or header.duration_s < duration_s + _DURATION_ROUNDING_S

    def _parse_cell(self, row: Row, role: str, audio_path: Path) -> float | None:
        column = next((column for column in self._columns[role] if row.get(column)), None)
        if column is None:
            return None
        value, unit = unicodedata.normalize("NFKC", row[column]), self._units[column]
        if clock := _CLOCK_TIME.fullmatch(value):
            hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
            return 3600 * hours + 60 * minutes + seconds
        if suffixed := re.fullmatch(r"(.*\d)\s*(s|ms)", value):
            value, unit = suffixed.groups()
        number = parse_seconds(self._normalise_number(value))
        if unit in _UNITS_PER_SECOND:
            return number / _UNITS_PER_SECOND[unit]
        header = self._read_header(audio_path)
        if header is None or unit == "frames":
            raise SpeechlabError(f"'{column}' is in {unit} of an unknown rate; give it in seconds")
        return number / header.sample_rate

    def _normalise_number(self, value: str) -> str:
        """Return `value` with a decimal point and no digit grouping."""
        value = re.sub(r"(?<=\d)[\s'’](?=\d{3})", "", value)
        if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", value):  # a fraction, or grouped thousands
            is_comma_decimal = self._has_decimal_commas or self._table.delimiter == ";"
            if "," in value and self._has_decimal_points and not is_comma_decimal:
                return value.replace(",", "")
            require(
                is_comma_decimal if "," in value else not self._has_decimal_commas,
                f"the separator in the time '{value}' may be decimal or group thousands; "
                "write every time with a decimal point and no grouping",
            )
        if re.fullmatch(r"(\d+|\d{1,3}(\.\d{3})+),\d+", value):
            return value.replace(".", "").replace(",", ".")
        if re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d+)?", value):
            return value.replace(",", "")
        return value
