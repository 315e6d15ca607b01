"""The Lightning plugin that reads and writes `last.ckpt`."""

from pathlib import Path
from typing import Any

from lightning.pytorch.plugins import TorchCheckpointIO

from speechlab.core.checkpoint import load_verified_archive, save_atomically
from speechlab.core.migrations import migrate_to_current_format


class AtomicCheckpointIO(TorchCheckpointIO):
    """Saves checkpoints atomically, and verifies them on loading.

    Lightning's default saves through the system's temporary directory, which may be on another
    file system.
    """

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        """Write `checkpoint` to `path` atomically."""
        save_atomically(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        """Return the contents of `last.ckpt`, migrated to the current format."""
        return migrate_to_current_format(load_verified_archive(Path(path)))
