"""Report artifacts: the tables, audio and figures of a test."""

from dataclasses import dataclass, field
from functools import cached_property

from markupsafe import Markup
from matplotlib.figure import Figure

from speechlab.audio.io import Samples, encode_mp3


@dataclass(frozen=True)
class Clip:
    """Mono audio in a table cell, which is rendered as a player."""

    samples: Samples
    sample_rate: int

    @cached_property
    def mp3(self) -> bytes:
        """The audio encoded as MP3."""
        return encode_mp3(self.samples, self.sample_rate)


@dataclass(frozen=True)
class DiffText:
    """Text with highlighted edits.

    Each span is `(text, edit)`, where `edit` is "", "substituted", "deleted" or "inserted".
    """

    spans: list[tuple[str, str]]

    def __str__(self) -> str:
        return "".join(text for text, _ in self.spans)


@dataclass(frozen=True)
class Table:
    """A report table. Each row has one cell for each of `columns`."""

    title: str
    columns: list[str]
    rows: list[list[str | int | float | DiffText | Clip | None]]
    caption: str = ""


@dataclass(frozen=True)
class Caption:
    """The heading of a figure in the report, and the text below that heading."""

    title: str
    text: str = ""


@dataclass(frozen=True)
class Exhibits:
    """The artifacts of a test, for report.html and W&B. The dictionary keys are the W&B keys.

    Attributes:
        tables: the tables.
        figures: the figures.
        sections: HTML, for report.html only. It directly follows the summary metrics.
        featured: the keys of the tables and figures that follow `sections`, in that order. The
            others follow the table of all scores.
        captions: by figure key. A figure without one continues the previous figure's section.
    """

    tables: dict[str, Table] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    sections: list[Markup] = field(default_factory=list)
    featured: list[str] = field(default_factory=list)
    captions: dict[str, Caption] = field(default_factory=dict)
