"""Suppression of the Lightning messages that concern deliberate settings. All others are shown."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_LOGGER_NAMES = (
    "lightning.pytorch.utilities.rank_zero",
    "lightning.pytorch.accelerators.cuda",
    "lightning.fabric.utilities.rank_zero",
    "lightning.fabric.utilities.distributed",
)
_SUPPRESSED_MESSAGES = (
    # The run prints its own hardware, precision, progress and resuming.
    r"[GT]PU available",
    r"Using .*Automatic Mixed Precision",
    r"LOCAL_RANK: ",
    r"Initializing distributed",
    r"distributed_backend=",
    r"`Trainer.fit` stopped",
    r"Restor(ing|ed all) states from the checkpoint",
    r"Found current_model_state in the checkpoint",
    r"Detected KeyboardInterrupt",
    r"Tip: ",
    r"Running in `fast_dev_run` mode",  # it says that no checkpoint is saved
    r"You are using a CUDA device .* that has Tensor Cores",
    # Batches come from a cache, and the samplers are resumable.
    r"does not have many workers",
    r"You're resuming from a checkpoint that ended before the epoch ended",
    r"is smaller than the logging interval",
    # Every rank scores the whole validation split.
    r"It is recommended to use .*sync_dist=True",
    # The forest has no loss.
    r"`training_step` returned `None`",
    r"The `srun` command is available",
    r"`ReduceLROnPlateau` .*interval",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
)
_SUPPRESSED_PATTERN = "(?s).*(" + "|".join(_SUPPRESSED_MESSAGES) + ")"


@contextmanager
def suppress_lightning_messages() -> Iterator[None]:
    """Hide the listed log records and warnings while the block runs."""
    loggers = [logging.getLogger(name) for name in _LOGGER_NAMES]
    for logger in loggers:
        logger.addFilter(_is_shown)
    # It has its own handler, so Hydra's root handler would repeat each record.
    parent = logging.getLogger("lightning")
    was_propagating, parent.propagate = parent.propagate, False
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _SUPPRESSED_PATTERN)
            yield
    finally:
        parent.propagate = was_propagating
        for logger in loggers:
            logger.removeFilter(_is_shown)


def _is_shown(record: logging.LogRecord) -> bool:
    return not re.match(_SUPPRESSED_PATTERN, record.getMessage())
