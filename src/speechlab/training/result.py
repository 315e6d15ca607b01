"""The values that `speechlab.train`, `speechlab.evaluate` and `Trainer.predict` return."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RunResult:
    """A finished training or evaluation.

    Attributes:
        metrics: the contents of `metrics.json`.
        directory: the run directory.
        checkpoint_path: the tested checkpoint.
        objective: the monitored metric, on validation for a training and on the test split for
            an evaluation, or NaN if the run has none. Sweepers optimise it.
    """

    metrics: dict[str, float]
    directory: Path
    checkpoint_path: Path
    objective: float


class ItemResult[T]:
    """A test item's id, and the result that the predictor's own method returns for it.

    It is opaque to Lightning, whose search of a step's output for tensors fails on frozen results.
    """

    __slots__ = ("id", "result")

    def __init__(self, item_id: str, result: T) -> None:
        self.id, self.result = item_id, result

    def __repr__(self) -> str:
        return f"ItemResult({self.id!r}, {self.result!r})"
