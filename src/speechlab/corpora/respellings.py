"""The user's table of spoken forms for numbers, symbols, acronyms and foreign words."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from speechlab.corpora.checks import format_problems
from speechlab.corpora.tables import read_rows
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require
from speechlab.files import require_existing_path

_FILE_NAMES = [
    f"{directory}respellings.{suffix}"
    for directory in ("", "etc/")
    for suffix in ("tsv", "csv", "xlsx")
]


def find_respellings(corpus_directory: Path) -> Path | None:
    """Return the path of the corpus's respelling table, or None if it has none."""
    return next(filter(Path.exists, map(corpus_directory.joinpath, _FILE_NAMES)), None)


def read_respellings(
    path: Path | None, encoding: str = "utf-8", corpus_directories: Sequence[Path] = ()
) -> dict[str, str]:
    """Return the mapping from a table's `written` column to its `spoken` column.

    If `path` is None, the tables in `corpus_directories` are read. With no table, the result is
    empty.

    Raises:
        SpeechlabError: if a row is incomplete, or a written form has two spoken forms.
    """
    paths = [path] if path else filter(None, map(find_respellings, corpus_directories))
    diagnostics, respellings = Diagnostics(), dict[str, str]()
    tables = (
        read_rows(
            diagnostics, require_existing_path(table_path, "The table"), encoding, ["written"]
        )
        for table_path in paths
    )
    for location, row in chain.from_iterable(tables):
        written, spoken = row.get("written"), row.get("spoken")
        if not (written and spoken):
            diagnostics.add_problem(
                "Unreadable line", f"{location}: needs both `written` and `spoken`"
            )
        elif respellings.setdefault(written, spoken) != spoken:
            diagnostics.add_problem("Conflicting respellings", f"{location}: {written}")
    require(not diagnostics.problems, format_problems(diagnostics.problems, 5))
    return respellings
