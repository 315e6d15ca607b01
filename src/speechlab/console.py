"""The stderr console for progress and warnings, printed tables and quoted commands."""

import shlex
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console

# User text is never interpreted as markup.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns to stdout, with one line for each row whatever the terminal's width."""
    from rich.table import Table

    table = Table(*columns, box=None)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)


def format_command(arguments: Iterable[object]) -> str:
    """Return `arguments` as a line to paste into cmd.exe on Windows, or else into a POSIX shell."""
    if sys.platform == "win32":
        import mslex

        return " ".join(mslex.quote(str(argument)) for argument in arguments)
    return shlex.join(map(str, arguments))
