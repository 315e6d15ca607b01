"""The jobs of a sweep, their grouping over seeds, and the selection of the best setting."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

from speechlab.training.reporting.summary import RunSummary

SEED_KEY = "seed"


@dataclass(frozen=True)
class Job:
    """One run of a sweep. `summary` is None if it failed."""

    directory: Path
    overrides: dict[str, str]
    summary: RunSummary | None

    def get_score(self, name: str) -> float | None:
        """Return the metric `name`, or None if the job has no finite value of it."""
        score = self.summary.metrics.get(name, math.nan) if self.summary else math.nan
        return score if math.isfinite(score) else None


@dataclass(frozen=True)
class Setting:
    """The jobs that share `overrides`, the values of every swept key but the seed."""

    overrides: dict[str, str]
    jobs: list[Job]

    @property
    def seed_count(self) -> int:
        """The number of seeds whose job finished."""
        return len({job.overrides.get(SEED_KEY) for job in self.jobs if job.summary})

    def compute_mean(self, name: str) -> float | None:
        """Return the mean of the metric `name` over the seeds, or None if no job has it."""
        scores = self._get_seed_scores(name)
        return fmean(scores) if scores else None

    def compute_std(self, name: str) -> float | None:
        """Return the sample standard deviation over the seeds, or None with fewer than two."""
        scores = self._get_seed_scores(name)
        return stdev(scores) if len(scores) > 1 else None

    def _get_seed_scores(self, name: str) -> list[float]:
        """Return one score for each seed, since a sweeper may sample a combination twice."""
        pairs = ((job.overrides.get(SEED_KEY), job.get_score(name)) for job in self.jobs)
        return list({seed: score for seed, score in pairs if score is not None}.values())


class SweepResults:
    """The results of a sweep in which at least one job finished.

    Attributes:
        summaries: those of the finished jobs.
        swept_keys: the overrides whose value varies between jobs.
        setting_keys: `swept_keys` without the seed.
        settings: the jobs grouped over seeds, or one for each job if the seed is not swept.
        metric_names: the monitored and summary metrics for which at least one job has a value.
        best_setting: the one with the best validation mean. It is None if only the seed is swept,
            or if a finished setting lacks the monitored metric, as in CER against PER.
    """

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs = jobs
        self.summaries = [job.summary for job in jobs if job.summary]
        self.monitor = self.summaries[0].monitor
        keys = dict.fromkeys(key for job in jobs for key in job.overrides)
        self.swept_keys = [key for key in keys if len({j.overrides.get(key) for j in jobs}) > 1]
        self.setting_keys = [key for key in self.swept_keys if key != SEED_KEY]
        self.settings = self._group_jobs()
        names = (name for s in self.summaries for name in (s.monitor, *s.summary_metrics))
        self.metric_names = [
            name for name in dict.fromkeys(names) if any(name in s.metrics for s in self.summaries)
        ]
        self.best_setting = self._select_best_setting()

    @property
    def is_seed_swept(self) -> bool:
        """Whether the jobs have several seeds."""
        return SEED_KEY in self.swept_keys

    @property
    def best_jobs(self) -> list[Job]:
        """The finished jobs of `best_setting`."""
        return [job for job in self.best_setting.jobs if job.summary] if self.best_setting else []

    def get_summary(self, name: str) -> RunSummary:
        """Return a summary that can label and format the metric `name`."""
        return next((s for s in self.summaries if name in s.metrics), self.summaries[0])

    def _group_jobs(self) -> list[Setting]:
        groups = defaultdict(list)
        for index, job in enumerate(self.jobs):
            overrides = tuple((key, job.overrides.get(key, "")) for key in self.setting_keys)
            groups[overrides, None if self.is_seed_swept else index].append(job)
        return [Setting(dict(overrides), jobs) for (overrides, _), jobs in groups.items()]

    def _select_best_setting(self) -> Setting | None:
        if self.swept_keys == [SEED_KEY] or any(
            self.monitor not in summary.metrics for summary in self.summaries
        ):
            return None
        means = [setting.compute_mean(self.monitor) for setting in self.settings]
        mean_by_index = {index: mean for index, mean in enumerate(means) if mean is not None}
        select_best = min if self.summaries[0].mode == "min" else max
        best_index = select_best(mean_by_index, key=mean_by_index.__getitem__, default=None)
        return None if best_index is None else self.settings[best_index]
