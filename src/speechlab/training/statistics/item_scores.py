"""The score of each test item, from which a metric is resampled, and the file that stores them."""

import json
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from speechlab.errors import SpeechlabError, require
from speechlab.files import write_text
from speechlab.training.statistics.items import Item

if TYPE_CHECKING:
    from speechlab.corpora.record import Utterance

ITEM_SCORES_FILE = "item_scores.json"

Statistic = Literal["mean", "distance", "rms", "proportion", "error_rate"]

_RANGES: dict[Statistic, tuple[float, float]] = {
    "mean": (-math.inf, math.inf),
    "distance": (0, math.inf),
    "rms": (0, math.inf),
    "proportion": (0, 1),
    "error_rate": (0, math.inf),  # insertions can exceed the length of the reference
}
_FILE_HEADER = '{"format": "speechlab item scores 1", '


@dataclass(frozen=True, eq=False)
class ItemScores:
    """The contribution of each test item to a metric, which is `sum(totals) / sum(weights)`.

    Attributes:
        items: the test items, in any order.
        totals: each item's term of the numerator, such as its error count.
        weights: each item's term of the denominator, such as its reference length.
        statistic: "mean" is unbounded, and "distance" is a non-negative mean. "rms" is the square
            root of the ratio. "proportion" and "error_rate" count events, and only the latter may
            exceed 1.
        token_unit: what `weights` counts, if that depends on the model. Two runs are compared on
            the metric only if they agree on it.
    """

    items: Sequence[Item]
    totals: np.ndarray
    weights: np.ndarray
    statistic: Statistic = "mean"
    token_unit: str = ""

    def __post_init__(self) -> None:
        require(
            self.statistic in _RANGES,
            f"statistic must be one of {', '.join(_RANGES)}, got {self.statistic!r}.",
        )
        require(
            self.items and self.totals.shape == self.weights.shape == (len(self.items),),
            f"ItemScores needs at least one item, and one score for each: got {len(self.items)} "
            f"items, scores of shape {self.totals.shape} and weights of {self.weights.shape}.",
        )

    @classmethod
    def from_values(
        cls, items: Sequence[Item], values: ArrayLike, statistic: Statistic = "mean"
    ) -> Self:
        """Return the scores of the unweighted mean of `values`. Booleans give a proportion."""
        array = np.asarray(values)
        statistic = "proportion" if array.dtype == bool else statistic
        return cls(items, array.astype(float), np.ones(array.shape), statistic)

    @classmethod
    def from_ratios(
        cls,
        items: Sequence[Item],
        ratios: Sequence[tuple[float, float]],
        statistic: Statistic = "mean",
        token_unit: str = "",
    ) -> Self:
        """Return the scores of a pooled metric, from each item's `(total, weight)`."""
        totals, weights = np.array(ratios, float).reshape(-1, 2).T
        return cls(items, totals, weights, statistic, token_unit)

    @classmethod
    def from_utterances(
        cls,
        utterances: Sequence["Utterance"],
        values: ArrayLike,
        references: Sequence[object] | None = None,
    ) -> Self:
        """Return `from_values` for one value of each utterance.

        `references` has each utterance's expected output, so that `speechlab compare` can reject
        a relabelled corpus.
        """
        references = [None] * len(utterances) if references is None else references
        pairs = zip(utterances, references, strict=True)
        return cls.from_values([Item.from_utterance(*pair) for pair in pairs], values)

    @property
    def total_weight(self) -> float:
        """The denominator of the metric, or 1 in place of 0."""
        return math.fsum(self.weights) or 1

    @property
    def ratio(self) -> float:
        """The metric, before the square root of an RMS."""
        return math.fsum(self.totals) / self.total_weight

    @property
    def value(self) -> float:
        """The metric."""
        return math.sqrt(self.ratio) if self.statistic == "rms" else self.ratio

    @property
    def value_range(self) -> tuple[float, float]:
        """The minimum and maximum of the metric."""
        return _RANGES[self.statistic]

    @property
    def is_rate(self) -> bool:
        """Whether `totals` counts events."""
        return self.statistic in ("proportion", "error_rate")

    @property
    def is_finite(self) -> bool:
        """Whether no score is NaN or infinite."""
        return bool(np.isfinite([self.totals, self.weights]).all())

    def sort_items(self) -> Self:
        """Return a copy whose order depends on the items' contents, and not on the test's order."""
        keys = [(item.digest, item.id) for item in self.items]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        items = [self.items[index] for index in order]
        return replace(self, items=items, totals=self.totals[order], weights=self.weights[order])


def write_item_scores(run_directory: Path, item_scores: Mapping[str, ItemScores]) -> None:
    """Save the finite item scores of each metric key, for `speechlab compare`.

    An existing file is replaced only if this function wrote it.
    """
    path = run_directory / ITEM_SCORES_FILE
    if path.exists() and not _is_item_scores_file(path):
        warnings.warn(f"{path} is not a run's file, so no item scores are saved.", stacklevel=1)
        return
    metrics = {
        key: {
            "statistic": scores.statistic,
            "token_unit": scores.token_unit,
            "items": list(map(vars, scores.items)),
            "totals": scores.totals.tolist(),
            "weights": scores.weights.tolist(),
        }
        for key, scores in item_scores.items()
        if scores.is_finite
    }
    write_text(path, f'{_FILE_HEADER}"metrics": {json.dumps(metrics, ensure_ascii=False)}}}\n')


def read_item_scores(run_directory: Path) -> dict[str, ItemScores] | None:
    """Return what `write_item_scores` saved, or None if the directory has no such file."""
    path = run_directory / ITEM_SCORES_FILE
    if not _is_item_scores_file(path):
        return None
    try:
        return {
            key: ItemScores(
                [Item(**item) for item in fields["items"]],
                np.array(fields["totals"], float),
                np.array(fields["weights"], float),
                fields["statistic"],
                fields["token_unit"],
            )
            for key, fields in json.loads(path.read_bytes())["metrics"].items()
        }
    except (ValueError, KeyError, TypeError) as error:
        raise SpeechlabError(f"{path} is damaged ({error}). Evaluate the run again.") from error


def _is_item_scores_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_FILE_HEADER)) == _FILE_HEADER.encode()
