"""Reading Excel workbooks with openpyxl, and Hugging Face Parquet files with pyarrow."""

import datetime
import hashlib
import io
import json
import math
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import soundfile

from speechlab.audio.io import AUDIO_SUFFIXES
from speechlab.errors import SpeechlabError
from speechlab.files import write_bytes

EMBEDDED_NAME_COLUMN = "embedded_audio_name"  # the stem that embedded audio was stored with
_PARQUET_BATCH_ROWS = 64


def read_worksheets(path: Path) -> dict[str, list[list[str]]]:
    """Return the rows of each visible worksheet as strings, by sheet name.

    A formula gives its saved value, and a vertically merged cell applies to each of its rows.
    """
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about unsupported styles and extensions
            workbook = openpyxl.load_workbook(path, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise SpeechlabError(
            f"{path} is not a readable .xlsx workbook ({error}). Save it as CSV UTF-8."
        ) from error
    worksheets = {}
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible":
            rows = [list(map(_format_cell, row)) for row in sheet.iter_rows(min_row=1, min_col=1)]
            for merged in sheet.merged_cells.ranges:
                for row in rows[merged.min_row : merged.max_row]:
                    row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
            worksheets[sheet.title] = rows
    return worksheets


def _format_cell(cell: Any) -> str:
    value = _convert_scalar(cell.value)
    if isinstance(value, int) and re.fullmatch("0+", cell.number_format):  # displayed as 007
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else str(value).strip()


def _convert_scalar(value: object) -> object:
    """Return None for NaN, an int for an integral float, and a clock time for a duration."""
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes:.0f}:{seconds:09.6f}"
    if isinstance(value, float):
        return None if math.isnan(value) else int(value) if value.is_integer() else value
    return value


def read_parquet(
    path: Path, cache_directory: Path | None
) -> Iterator[tuple[str, dict[str, object]]]:
    """Yield the location and fields of each row, with class labels replaced by their names.

    Embedded audio is written to `cache_directory`, and its path becomes the field `audio`.
    """
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            class_names = _read_class_names(file.schema_arrow.metadata or {})
            batches = file.iter_batches(_PARQUET_BATCH_ROWS)
            rows = (fields for batch in batches for fields in batch.to_pylist())
            for number, fields in enumerate(rows, start=1):
                for column, names in class_names.items():
                    fields[column] = names.get(fields.get(column))
                if cache_directory:
                    _extract_audio(fields, cache_directory)
                converted = {name: _convert_scalar(value) for name, value in fields.items()}
                yield f"{path}, row {number}", converted
    except pyarrow.ArrowException as error:
        raise SpeechlabError(
            f"{path} is not a readable Parquet file ({error}). "
            "It may be an incomplete download or a Git LFS pointer."
        ) from error


def _read_class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """Return the names by index of each `ClassLabel` column in a schema's metadata."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    return {
        column: dict(enumerate(feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and "names" in feature
    }


def _extract_audio(fields: dict[str, Any], cache_directory: Path) -> None:
    """Replace the embedded audio in `fields`, if any, with the path of a content-addressed file."""
    for column in sorted(fields, key=lambda name: name != "audio"):
        value = fields[column]
        audio = {"bytes": value} if isinstance(value, bytes) else value
        if not isinstance(audio, dict) or not (data := _encode_audio(audio)):
            continue
        name = PureWindowsPath(audio.get("path") or "")
        suffix = name.suffix.lower() if name.suffix.lower() in AUDIO_SUFFIXES else ".wav"
        digest = hashlib.blake2b(data, digest_size=16).hexdigest()
        path = cache_directory.absolute() / "embedded_audio" / digest[:2] / f"{digest}{suffix}"
        if not path.exists():
            write_bytes(path, data)
        del fields[column]
        fields |= {"audio": str(path), EMBEDDED_NAME_COLUMN: name.stem or digest}
        return


def _encode_audio(audio: dict[str, Any]) -> bytes | None:
    """Return the file contents of an object with `bytes`, or with `array` and `sampling_rate`."""
    if audio.get("array") and audio.get("sampling_rate"):
        buffer = io.BytesIO()
        soundfile.write(buffer, audio["array"], audio["sampling_rate"], "PCM_24", format="WAV")
        return buffer.getvalue()
    return audio.get("bytes")
