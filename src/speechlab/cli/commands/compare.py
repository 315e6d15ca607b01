"""The `compare` command."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from speechlab.cli.options import print_json

if TYPE_CHECKING:
    from speechlab.training.statistics.comparison import MetricComparison

app = typer.Typer()

_COLUMNS = ("metric", "A", "B", "B - A", "95% interval", "p")
_MIN_PRINTED_P_VALUE = 0.001


@app.command("compare")
def print_comparison(
    run_a: Annotated[str, typer.Argument(help="The baseline's training or evaluation directory.")],
    run_b: Annotated[str, typer.Argument(help="Another, which was tested on the same items.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object for each metric.")
    ] = False,
) -> None:
    """Compare two runs: B minus A for each headline metric, with a 95% interval and a p-value."""
    from speechlab.console import print_table
    from speechlab.training.statistics.comparison import compare_runs

    comparison = compare_runs(run_a, run_b)
    if as_json:
        for metric in comparison.metrics:
            print_json(asdict(metric))
    else:
        print_table(_COLUMNS, map(_format_row, comparison.metrics))
    print(*comparison.notes, sep="\n", file=sys.stderr)


def _format_row(result: "MetricComparison") -> list[str]:
    precision = ".2%" if result.is_rate else ".4g"
    interval = "none"
    if result.ci_low is not None:
        interval = f"[{result.ci_low:+{precision}}, {result.ci_high:+{precision}}]"
    is_small = result.p_value < _MIN_PRINTED_P_VALUE
    return [
        result.metric,
        f"{result.a:{precision}}",
        f"{result.b:{precision}}",
        f"{result.difference:+{precision}}",
        interval,
        f"<{_MIN_PRINTED_P_VALUE}" if is_small else f"{result.p_value:.3f}",
    ]
