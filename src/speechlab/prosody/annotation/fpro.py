"""Reader of the original SFC tools' fpro tables: one row per phone, with precomputed targets."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from speechlab.corpora.praat import Label, Tier
from speechlab.errors import SpeechlabError, require
from speechlab.prosody.annotation.presets import Preset
from speechlab.prosody.annotation.record import Annotation
from speechlab.prosody.annotation.textgrid import parse_tiers
from speechlab.text.io import read_numbered_lines

PITCH_POINTS = [0.1, 0.5, 0.9]

_EMPTY_CELL = "*"
_PITCH_COLUMNS = ("F1", "F2", "F3")
_NUMERIC_COLUMNS = (*_PITCH_COLUMNS, "COEFF", "TPS", "DUREE")  # the last two: onset, duration in ms
_STEPS_PER_OCTAVE = 240


def read_fpro(path: Path, preset: Preset, encoding: str, attitude: str | None) -> Annotation:
    """Return the annotation of an fpro file, with its `f0_hz` and `lengthening` targets.

    `attitude` is used if no column has one.
    """
    lines = list(read_numbered_lines(path, encoding))
    reference = re.search(r"F0_Ref=\s*(\d+(?:\.\d+)?)", lines[0][1]) if len(lines) > 2 else None
    if reference is None:
        raise SpeechlabError(
            f"{path}: expected a line with `F0_Ref=`, a line of column names and at least one row."
        )
    header_line_number, header = lines[1]
    columns = header.upper().split()
    missing = [name for name in (*_NUMERIC_COLUMNS, "UNIT", "PHON") if name not in columns]
    require(
        not missing, f"{path}, line {header_line_number}: missing columns: {', '.join(missing)}."
    )
    rows, values = _parse_rows(path, lines[2:], columns)
    boundaries_s = (np.append(values[:, -2], values[-1, -2:].sum()) / 1000).tolist()
    tiers = [
        _build_tier(name, cells, boundaries_s, preset)
        for name, cells in zip(columns, zip(*rows, strict=True), strict=True)
    ]

    units, phones = ([row[columns.index(name)] for row in rows] for name in ("UNIT", "PHON"))
    line_numbers = [line_number for line_number, _ in lines[2:]]
    unit_boundaries = _find_unit_boundaries(path, units, phones, line_numbers)
    annotation = parse_tiers(path, tiers, preset, attitude, unit_boundaries)
    vowel_rows = np.searchsorted(boundaries_s, [unit.vowel_s[0] for unit in annotation.units])
    octaves = values[vowel_rows, : len(_PITCH_COLUMNS)] / _STEPS_PER_OCTAVE
    return replace(
        annotation,
        f0_hz=float(reference[1]) * np.exp2(octaves),
        lengthening=values[vowel_rows, len(_PITCH_COLUMNS)],
    )


def _parse_rows(
    path: Path, lines: Sequence[tuple[int, str]], columns: list[str]
) -> tuple[list[list[str]], np.ndarray]:
    """Return the cells of each row, and the (rows, `_NUMERIC_COLUMNS`) array of their values."""
    rows, values = [], np.full((len(lines), len(_NUMERIC_COLUMNS)), np.nan)
    for index, (line_number, line) in enumerate(lines):
        cells, location = line.split(), f"{path}, line {line_number}"
        require(
            len(cells) == len(columns),
            f"{location}: expected {len(columns)} cells, got {len(cells)}.",
        )
        rows.append(cells)
        try:
            values[index] = [
                cells[columns.index(name)].replace(_EMPTY_CELL, "nan") for name in _NUMERIC_COLUMNS
            ]
        except ValueError as error:
            raise SpeechlabError(f"{location}: {error}.") from error
        require(
            np.isfinite(values[index, -2:]).all(),
            f"{location}: TPS and DUREE must be finite numbers, got {values[index, -2:]}.",
        )
    return rows, values


def _build_tier(name: str, cells: Sequence[str], boundaries_s: list[float], preset: Preset) -> Tier:
    """Convert a column to a tier. An interval extends to the next non-empty cell."""
    has_points = preset.is_tier("functions", name) or preset.is_tier("attitude", name)
    starts = [index for index, cell in enumerate(cells) if cell != _EMPTY_CELL]
    ends = starts if has_points else [*starts[1:], len(cells)]
    labels = [
        Label(boundaries_s[start], boundaries_s[end], cells[start])
        for start, end in zip(starts, ends, strict=False)
    ]
    return Tier(name, has_points, labels)


def _find_unit_boundaries(
    path: Path, units: list[str], phones: list[str], line_numbers: list[int]
) -> list[int]:
    """Return the first row of each unit, followed by the end of the last unit.

    A unit's name is the concatenation of its phones, which separates adjacent units of equal name.
    """
    starts, remainder, end = [], "", 0
    for index, (unit, phone) in enumerate(zip(units, phones, strict=True)):
        if not remainder and unit == _EMPTY_CELL:
            continue
        if not remainder:
            starts.append(index)
            remainder = unit
        require(
            remainder.startswith(phone),
            f"{path}, line {line_numbers[index]}: expected the next phone of the unit '{unit}', "
            f"got '{phone}'.",
        )
        remainder, end = remainder.removeprefix(phone), index + 1
    return [*starts, end]
