"""Problems and notes that are collected while a corpus is read and prepared."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Problem:
    """The reason why an item was excluded. Problems of one `kind` are listed together."""

    kind: str
    detail: str


@dataclass
class Diagnostics:
    """A collector that is passed to functions which exclude items or qualify a score.

    Attributes:
        problems: one entry for each excluded item, written to `problems.txt`.
        notes: sentences that are printed beside the scores and in the report.
    """

    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_problem(self, kind: str, detail: object) -> None:
        """Record an excluded item. `detail` identifies it, for example by its path."""
        self.problems.append(Problem(kind, str(detail)))
