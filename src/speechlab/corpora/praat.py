"""Reading and writing Praat files. Praat itself parses them, so each of its formats is read."""

import re
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechlab.errors import SpeechlabError, require
from speechlab.files import write_text
from speechlab.text.io import check_size, read_text

# Praat's text formats consist of strings and numbers. Other words, and `!` lines, are comments.
_VALUE = re.compile(r'("(?:[^"]|"")*"|[-+\d]\S*)|!.*|\S+')
_TRIGRAPH = re.compile(r"\\..")
_HEADER_QUOTE_COUNT = 4  # around the file type and the object class


class Label(NamedTuple):
    """A labelled interval of a tier, or a labelled point if `end_s` equals `start_s`."""

    start_s: float
    end_s: float
    text: str


@dataclass(frozen=True)
class Tier:
    """A TextGrid tier: a TextTier if `has_points`, else an IntervalTier."""

    name: str
    has_points: bool
    labels: list[Label]


def read_textgrid(path: Path, encoding: str = "utf-8") -> list[Tier]:
    """Return the tiers of a TextGrid, including empty intervals, with their text in NFC.

    Unlike Praat, this keeps different labels that start at the same time.
    """
    _, body = _convert_to_short_text(path, encoding, "TextGrid")
    values, data = _split_values(body), path.read_bytes()
    # Praat discards a label that starts at the time of another, which leaves fewer quotes. Only
    # other programs write such labels, and they use the long or the short text format.
    has_discarded_labels = data.count(b'"') > body.count('"') + _HEADER_QUOTE_COUNT
    if has_discarded_labels and b"ooTextFile" in data[:80].replace(b"\0", b""):
        values = _split_values(read_text(path, encoding))[2:]
    try:
        return _parse_tiers(values)
    except (ValueError, StopIteration) as error:
        raise SpeechlabError(
            f"{path}: the `size` of a tier, or the number of tiers, does not match the contents."
        ) from error


def _split_values(text: str) -> list[str]:
    return list(filter(None, _VALUE.findall(text)))


def _parse_tiers(values: list[str]) -> list[Tier]:
    tokens = iter(values[3:])  # after the time domain and the tier count
    tiers = []
    for tier_class in tokens:
        name, has_points = _unquote_text(next(tokens)), tier_class == '"TextTier"'
        _tier_start, _tier_end, label_count = next(tokens), next(tokens), int(next(tokens))
        labels = []
        for _ in range(label_count):
            start_s = float(next(tokens)) + 0  # converts -0.0 to 0.0
            end_s = start_s if has_points else float(next(tokens))
            labels.append(Label(start_s, end_s, _unquote_text(next(tokens))))
        tiers.append(Tier(name, has_points, _remove_redundant_labels(labels)))
    return tiers


def _remove_redundant_labels(labels: list[Label]) -> list[Label]:
    """Return the distinct labels in time order, except empty points at another label's time."""
    labels = sorted(dict.fromkeys(labels), key=lambda label: label[:2])
    if len({label.start_s for label in labels}) == len(labels):
        return labels
    distinct_labels = []
    for _, group in groupby(labels, lambda label: label.start_s):
        simultaneous = list(group)
        distinct_labels += [
            label for label in simultaneous if label.text or label.end_s > label.start_s
        ] or simultaneous
    return distinct_labels


@lru_cache(maxsize=1 << 12)
def convert_trigraphs(text: str) -> str:
    r"""Return `text` with Praat's backslash trigraphs, such as `\sw` for `ə`, in Unicode."""
    if not _TRIGRAPH.search(text):
        return text
    from parselmouth.praat import call

    textgrid = call("Create TextGrid", 0, 1, "labels", "")
    call(textgrid, "Set interval text", 1, 1, text)
    call(textgrid, "Convert to Unicode")
    return unicodedata.normalize("NFC", call(textgrid, "Get label of interval", 1, 1))


def read_pitch(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a PitchTier's times (s) and frequencies (Hz), or a PointProcess's times and None."""
    object_class, body = _convert_to_short_text(path, "utf-8", "PitchTier", "PointProcess")
    values = np.array(body.split()[3:], dtype=float)
    return (values, None) if object_class == "PointProcess" else (values[::2], values[1::2])


def write_textgrid(path: Path, tiers: Sequence[Tier], end_s: float) -> None:
    """Write the result of `format_textgrid` to `path`."""
    write_text(path, format_textgrid(tiers, end_s))


def format_textgrid(tiers: Sequence[Tier], end_s: float) -> str:
    """Return a short-format TextGrid from 0 to `end_s`, in which gaps become empty intervals."""
    values: list[object] = [0, end_s, "<exists>", len(tiers)]
    for tier in tiers:
        labels = tier.labels if tier.has_points else list(fill_gaps(tier.labels, end_s))
        tier_class = "TextTier" if tier.has_points else "IntervalTier"
        values += [_quote_text(tier_class), _quote_text(tier.name), 0, end_s, len(labels)]
        for label in labels:
            times_s = [label.end_s] if tier.has_points else [label.start_s, label.end_s]
            values += [*times_s, _quote_text(label.text)]
    return _format_short_text("TextGrid", values)


def write_points(
    path: Path, object_class: str, end_s: float, times_s: np.ndarray, values: np.ndarray
) -> None:
    """Write a `"PitchTier"` or `"DurationTier"` from 0 to `end_s`, with one value per time."""
    points = np.column_stack([times_s, values]).ravel().tolist()
    write_text(path, _format_short_text(object_class, [0, end_s, len(times_s), *points]))


def fill_gaps(labels: Sequence[Label], end_s: float) -> Iterator[Label]:
    """Yield the labels of positive duration, and an empty one for each gap from 0 to `end_s`."""
    previous_end_s = 0.0
    for label in [*labels, Label(end_s, end_s, "")]:
        if label.start_s > previous_end_s + 1e-6:
            yield Label(previous_end_s, label.start_s, "")
        if label.end_s > label.start_s:
            yield label
        previous_end_s = label.end_s


def _convert_to_short_text(path: Path, encoding: str, *expected_classes: str) -> tuple[str, str]:
    """Return the file's object class and its body in Praat's short text format.

    Parsing that text is 30 times faster than querying Praat for each label.
    """
    import parselmouth

    if path.exists():
        check_size(path, size := path.stat().st_size)
        require(size, f"{path} is empty.")  # Praat's message would refer to audio
    with tempfile.TemporaryDirectory() as directory:
        source_path, temporary_path = path, Path(directory, "copy")
        if encoding.lower() not in ("utf-8", "utf8"):  # Praat would decode it as Latin-1
            source_path = temporary_path
            temporary_path.write_text(read_text(path, encoding), encoding="utf-8")
        try:
            praat_object = parselmouth.read(str(source_path))
        except parselmouth.PraatError as error:
            reason = str(error).splitlines()[0].replace(str(source_path), path.name)
            raise SpeechlabError(
                f"{path}: Praat can't read it as a {expected_classes[0]}. {reason}"
            ) from error
        object_class = getattr(praat_object, "class_name", "collection")
        require(
            object_class in expected_classes,
            f"{path} contains a {object_class}, not a {' or '.join(expected_classes)}.",
        )
        praat_object.save_as_short_text_file(str(temporary_path))
        return object_class, read_text(temporary_path).split("\n", 2)[2]


def _unquote_text(token: str) -> str:
    return unicodedata.normalize("NFC", token[1:-1].replace('""', '"'))


def _quote_text(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _format_short_text(object_class: str, values: Sequence[object]) -> str:
    return "\n".join(
        ['File type = "ooTextFile"', f'Object class = "{object_class}"', "", *map(str, values), ""]
    )
