"""The figure style, fonts and figure files that all plots share."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, findSystemFonts, fontManager, get_font
from matplotlib.textpath import text_to_path

from speechlab.files import write_atomically

FORMATS = ("png", "svg", "pdf")
MIN_HISTOGRAM_VALUES = 5  # a histogram of fewer values shows no distribution

_POINTS_PER_INCH = 72
_BASE_FONT = "DejaVu Sans"  # bundled with matplotlib; covers IPA
_FALLBACK_FONTS = re.compile("Noto Sans|Source Han|PingFang|YaHei|SimHei|WenQuanYi|Unicode|Nirmala")


def create_figure(panel_count: int = 1, row_count: int = 1) -> tuple[Figure, list[Any]]:
    """Return a figure in the shared style, and its `panel_count` axes, in `row_count` rows."""
    column_count = math.ceil(panel_count / row_count)
    figure = Figure(figsize=(max(4.2 * column_count, 6), 3.2 * row_count), layout="constrained")
    grid = figure.add_gridspec(row_count, column_count)
    axes = [figure.add_subplot(grid[index]) for index in range(panel_count)]
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(alpha=0.25)
        axis.set_axisbelow(True)
    return figure, axes


def save_figure(
    figure: Figure, directory: Path, name: str, formats: Sequence[str] = FORMATS
) -> None:
    """Write `directory/name.FORMAT` atomically for each of `formats`."""
    for suffix in formats:
        with write_atomically(directory / f"{name}.{suffix}") as partial_path:
            figure.savefig(partial_path, format=suffix, dpi=200)
        figure.set_layout_engine(None)  # repeating the layout would double the time


def get_text_properties(text: str, fallback: str | None = None) -> dict[str, Any]:
    """Return the arguments of `Axes.text` that draw a user's label literally.

    If no installed font has all of its characters, `fallback` is drawn, or else its pinyin.
    """
    text = " ".join(text.split())
    if not all(map(find_font, text)):
        from pypinyin import Style, lazy_pinyin

        text = "".join(lazy_pinyin(text, style=Style.TONE)) if fallback is None else fallback
    fonts = dict.fromkeys([_BASE_FONT, *filter(None, map(find_font, text))])
    return {"s": text, "fontfamily": [*fonts], "parse_math": False}


def measure_text_width_in(text: str, size_pt: float) -> float:
    """Return the width in inches of `text`, as drawn with `get_text_properties`."""
    properties = get_text_properties(text)
    font = FontProperties(family=properties["fontfamily"], size=size_pt)
    width_pt, _, _ = text_to_path.get_text_width_height_descent(properties["s"], font, ismath=False)
    return width_pt / _POINTS_PER_INCH


@cache
def _get_code_points(family: str) -> frozenset[int]:
    return frozenset(get_font(findfont(family)).get_charmap())


@cache
def _find_fallback_fonts() -> list[str]:
    # matplotlib caches its font list on first use, so it lacks fonts that were installed later.
    for path in set(findSystemFonts()).difference(font.fname for font in fontManager.ttflist):
        with suppress(RuntimeError, OSError):
            fontManager.addfont(path)
    names = filter(_FALLBACK_FONTS.search, fontManager.get_font_names())
    return sorted(names, key=lambda name: (not name.endswith("Sans CJK SC"), name))


@cache
def find_font(character: str) -> str | None:
    """Return the name of an installed font family that has `character`, or None."""
    if ord(character) in _get_code_points(_BASE_FONT):
        return _BASE_FONT
    return next(
        (name for name in _find_fallback_fonts() if ord(character) in _get_code_points(name)), None
    )
