"""The tables, files and report of a sweep."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from speechlab.console import print_table
from speechlab.corpora.tables import write_csv
from speechlab.plotting import save_figure
from speechlab.training.reporting.formatting import format_metric
from speechlab.training.reporting.html import write_report
from speechlab.training.reporting.sweep_figure import plot_sweep
from speechlab.training.reporting.sweep_results import Job, Setting, SweepResults


class _Row(NamedTuple):
    """The formatted cells of a job or a setting."""

    names: list[str]
    scores: list[str]
    status: str  # "best", "failed" or ""
    intervals: Sequence[str] = ()  # of a job's scores
    link: str = ""  # a finished job's report, relative to the sweep's directory


class _Table(NamedTuple):
    name_columns: list[str]
    rows: list[_Row]


def summarise_sweep(sweep_directory: Path, jobs: Sequence[Job]) -> None:
    """Print the table of `jobs`, and write it as `scores.*` and `report.html`.

    A sweep over the seed also gets a table of settings, and `scores_by_setting.csv`. Nothing is
    printed or written if every job failed.
    """
    if not any(job.summary for job in jobs):
        return
    results = SweepResults(jobs)
    _write_job_csv(sweep_directory / "scores.csv", results)
    job_rows = [_format_job_row(results, job, sweep_directory) for job in jobs]
    job_table, setting_table = _Table(["job", *results.swept_keys], job_rows), None
    if results.is_seed_swept:
        _write_setting_csv(sweep_directory / "scores_by_setting.csv", results)
        setting_rows = [_format_setting_row(results, setting) for setting in results.settings]
        setting_table = _Table([*results.setting_keys, "seeds"], setting_rows)
    if figure := plot_sweep(results):
        save_figure(figure, sweep_directory, "scores", ("png", "pdf"))
    write_report(
        sweep_directory,
        "sweep.html",
        title=f"Sweep of {', '.join(results.swept_keys) or 'one setting'}",
        results=results,
        job_table=job_table,
        setting_table=setting_table,
        figure=figure,
        notes=list(dict.fromkeys(note for s in results.summaries for note in s.notes)),
    )
    _print_scores(results, job_table)
    if setting_table:
        print("Mean ± standard deviation over seeds:")
        _print_scores(results, setting_table)
    _print_best_setting(results)
    print(f"Sweep report: {sweep_directory / 'report.html'}")


def _write_job_csv(path: Path, results: SweepResults) -> None:
    best_jobs = results.best_jobs
    rows = [
        {"job": job.directory.name}
        | {key: job.overrides.get(key, "") for key in results.swept_keys}
        | {name: job.get_score(name) for name in results.metric_names}
        | {"best": job in best_jobs}
        for job in results.jobs
    ]
    write_csv(pd.DataFrame(rows), path)


def _write_setting_csv(path: Path, results: SweepResults) -> None:
    rows = []
    for setting in results.settings:
        row: dict[str, object] = {**setting.overrides, "seeds": setting.seed_count}
        for name in results.metric_names:
            row[f"{name}_mean"] = setting.compute_mean(name)
            row[f"{name}_std"] = setting.compute_std(name)
        rows.append(row | {"best": setting is results.best_setting})
    write_csv(pd.DataFrame(rows), path)


def _format_job_row(results: SweepResults, job: Job, sweep_directory: Path) -> _Row:
    names = [job.directory.name, *(job.overrides.get(key, "") for key in results.swept_keys)]
    summary, metric_names = job.summary, results.metric_names
    if summary is None:
        return _Row(names, [""] * len(metric_names), "failed")
    return _Row(
        names,
        [summary.format_value(name) if name in summary.metrics else "" for name in metric_names],
        "best" if job in results.best_jobs and not results.is_seed_swept else "",
        list(map(summary.format_interval, metric_names)),
        Path(os.path.relpath(job.directory / "report.html", sweep_directory)).as_posix(),
    )


def _format_setting_row(results: SweepResults, setting: Setting) -> _Row:
    scores = []
    for name in results.metric_names:
        values = setting.compute_mean(name), setting.compute_std(name)
        rates = results.get_summary(name).rates
        scores.append(" ± ".join(format_metric(name, v, rates) for v in values if v is not None))
    seeds = str(setting.seed_count)
    if failed_count := sum(job.summary is None for job in setting.jobs):
        seeds += f" of {setting.seed_count + failed_count}"
    status = "best" if setting is results.best_setting else "" if setting.seed_count else "failed"
    return _Row([*setting.overrides.values(), seeds], scores, status)


def _print_scores(results: SweepResults, table: _Table) -> None:
    rows = ([*row.names, *row.scores, row.status] for row in table.rows)
    print_table([*table.name_columns, *results.metric_names, ""], rows)


def _print_best_setting(results: SweepResults) -> None:
    if not results.best_setting:
        return
    job = results.best_jobs[0]
    if results.is_seed_swept:
        overrides = " ".join(map("=".join, results.best_setting.overrides.items()))
        print(f"Best on validation, by the mean over seeds: {overrides}")
    else:
        print(f"Best on validation: {job.directory}")
    if job.summary:
        print(f"Try it: {job.summary.command}")
