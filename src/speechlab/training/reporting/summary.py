"""The results of a run: its metric files, report, W&B summary and console output."""

import json
import shutil
import sys
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from matplotlib.figure import Figure

from speechlab.console import format_command
from speechlab.core.custom_network import find_required_modules
from speechlab.corpora.checks import format_problems
from speechlab.files import write_json
from speechlab.training.datamodule import TaskData
from speechlab.training.exhibits import Exhibits
from speechlab.training.module import TaskModule
from speechlab.training.reporting.formatting import (
    MetricLabel,
    format_metric,
    get_interval,
    is_interval_bound,
)
from speechlab.training.reporting.html import write_report

_SUMMARY_FILE = ".outcome.json"
_SUMMARY_METRICS_KEY = "headline"  # the key of `RunSummary.summary_metrics` in that file
_MAX_REPORTED_PROBLEMS = 100


@dataclass(frozen=True)
class RunSummary:
    """The results of a run. They are saved, because a sweep's jobs may run in other processes.

    Attributes:
        metrics: the contents of `metrics.json`.
        monitor, mode, rates: as in `TaskModule`.
        summary_metrics: the keys that `TaskModule.select_summary_metrics` returned.
        notes: the sentences that qualify the metrics.
        command: an example command, or Python expression, that uses the model.
        labels: the label of each metric key for which the task has one.
        failure: the result of `TaskModule.diagnose_failure`.
    """

    metrics: dict[str, float]
    monitor: str
    mode: str
    rates: list[str]
    summary_metrics: list[str]
    notes: list[str]
    command: str
    labels: dict[str, MetricLabel] = field(default_factory=dict)
    failure: str | None = None

    @classmethod
    def from_directory(cls, run_directory: Path) -> Self | None:
        """Return the saved summary, or None if the run did not finish."""
        path = run_directory / _SUMMARY_FILE
        if not path.exists():
            return None
        fields = json.loads(path.read_text(encoding="utf-8"))
        fields["summary_metrics"] = fields.pop(_SUMMARY_METRICS_KEY)
        labels = {key: MetricLabel(**label) for key, label in fields.pop("labels", {}).items()}
        return cls(**fields, labels=labels)

    def write_file(self, run_directory: Path) -> None:
        """Save the summary for `from_directory`."""
        fields = asdict(self)
        fields[_SUMMARY_METRICS_KEY] = fields.pop("summary_metrics")
        write_json(run_directory / _SUMMARY_FILE, fields)

    @property
    def test_metric(self) -> str:
        """The key of the monitored metric on the test split."""
        return self.monitor.replace("val/", "test/")

    def format_value(self, name: str) -> str:
        """Return the value of the metric `name`, formatted for display."""
        return format_metric(name, self.metrics[name], self.rates, self.get_label(name).unit)

    def format_interval(self, name: str) -> str:
        """Return the 95% interval of the metric `name` as "LOW to HIGH", or "" if it has none."""
        bounds, unit = get_interval(name, self.metrics) or (), self.get_label(name).unit
        return " to ".join(format_metric(name, bound, self.rates, unit) for bound in bounds)

    def get_label(self, name: str) -> MetricLabel:
        """Return the label of the metric `name`. The default is its key without the stage."""
        if name in self.labels:
            return self.labels[name]
        label = MetricLabel(name.partition("/")[2] or name)
        if name in (self.monitor, self.test_metric):
            return replace(label, mode="max" if self.mode == "max" else "min")
        return label

    def get_stage_metrics(self, stage: str) -> list[str]:
        """Return the keys `stage/NAME`, without those of subsets and of interval bounds."""
        return [
            name
            for name in self.metrics
            if name.rpartition("/")[0] == stage and not is_interval_bound(name)
        ]

    def print_results(self, run_directory: Path) -> None:
        """Print any failure, the main metrics, the notes, the output paths and the command."""
        if self.failure:
            print(f"Warning: {self.failure}")
        for line in (*self._format_metric_lines(), *self.notes):
            print(line)
        print(f"Directory: {run_directory}\nReport: {run_directory / 'report.html'}")
        print(f"Try it: {self.command}", flush=True)

    def _format_metric_lines(self) -> list[str]:
        """Return aligned lines. Scripts rely on the first two fields: the key and the value."""
        # A metric of a test subset, such as `test/list/eer`, is printed only as a summary metric.
        names = dict.fromkeys(
            [self.monitor, *self.summary_metrics, *self.get_stage_metrics("test")]
        )
        rows = []
        for name in filter(self.metrics.__contains__, names):
            label, interval = self.get_label(name), self.format_interval(name)
            title = label.name if name in self.labels else ""
            direction = label.direction if name in (self.monitor, *self.summary_metrics) else ""
            rows.append(
                (
                    name,
                    f"{self.format_value(name):>8} {label.unit}",
                    f"95% CI {interval}" if interval else "",
                    "; ".join(filter(None, (title, direction))),
                )
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def publish_results(
    run_directory: Path,
    checkpoint_path: Path,
    config: dict[str, Any],
    module: TaskModule,
    data: TaskData,
    metrics: dict[str, float],
    description: str,
    exhibits: Exhibits,
    curves: Figure | None = None,
) -> RunSummary:
    """Write the output files and the report, and return the summary.

    Args:
        run_directory: the output directory.
        checkpoint_path: the tested checkpoint, for the example command.
        config: the resolved configuration.
        module: the module that ran the test.
        data: the DataModule of that test.
        metrics: all metrics of the run.
        description: the report's subtitle.
        exhibits: the report artifacts of that test.
        curves: the figure of the training curves, or None if there are none.
    """
    module.write_outputs(run_directory)
    summary = RunSummary(
        metrics=metrics,
        monitor=module.monitor,
        mode=module.mode,
        rates=list(module.rates),
        summary_metrics=[
            name
            for name in module.select_summary_metrics(metrics)
            if name in metrics and not is_interval_bound(name)
        ],
        notes=data.diagnostics.notes,
        command=_format_example_command(module, checkpoint_path, data),
        labels={name: label for name in metrics if (label := module.get_metric_label(name))},
        failure=module.diagnose_failure(metrics),
    )
    write_json(run_directory / "metrics.json", metrics)
    summary.write_file(run_directory)

    columns = {column for table in exhibits.tables.values() for column in table.columns}
    score_keys = [*summary.get_stage_metrics("test"), *summary.get_stage_metrics("val")]
    write_report(
        run_directory,
        "run.html",
        summary=summary,
        rates=summary.rates,
        title=f"{config['task']['name']} on {config['data']['name']}",
        description=description,
        curves=curves,
        score_names=list(dict.fromkeys(key.partition("/")[2] for key in score_keys)),
        exhibits=exhibits,
        column_labels={column: module.get_metric_label(f"test/{column}") for column in columns},
        problems=format_problems(data.diagnostics.problems, _MAX_REPORTED_PROBLEMS),
        config=json.dumps(config, indent=2, ensure_ascii=False),
    )
    return summary


def _format_example_command(module: TaskModule, checkpoint_path: Path, data: TaskData) -> str:
    modules = find_required_modules(module.predictor.settings)
    if arguments := module.get_example_command(checkpoint_path, data):
        trust_options = [argument for name in modules for argument in ("--trust", name)]
        return format_command([*_find_executable(), *arguments, *trust_options])
    trust_argument = f", trust={modules!r}" if modules else ""
    return f"speechlab.load({str(checkpoint_path)!r}{trust_argument})"


def _find_executable() -> list[str]:
    """Return the arguments that start `speechlab`, even if its environment is not activated."""
    script = shutil.which("speechlab", path=Path(sys.executable).parent)
    if script is None:
        return [sys.executable, "-m", "speechlab"]
    return ["speechlab" if script == shutil.which("speechlab") else script]
