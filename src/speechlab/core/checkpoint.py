"""The checkpoint format: a complete model as tensors and plain data."""

import io
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, BinaryIO, Self, get_origin

import torch

from speechlab.core.migrations import FORMAT_VERSION, migrate_to_current_format
from speechlab.core.targets import find_targets, require_trusted_targets
from speechlab.core.tasks import find_task
from speechlab.errors import SpeechlabError, require
from speechlab.files import StrPath, require_existing_path, write_bytes

_MAX_COMPRESSION_RATIO = 10
_INVALID_CHECKPOINT_MESSAGE = "{} is not a speechlab checkpoint, or is truncated or damaged."
PYTHON_TRUST_REMEDY = 'trust=["{}"]'


@dataclass(frozen=True)
class Checkpoint:
    """The contents of a checkpoint file. `task` and `model` are names of config options."""

    task: str
    model: str
    settings: dict[str, Any]  # the predictor's constructor arguments
    weights: dict[str, torch.Tensor]
    config: dict[str, Any]  # the run's resolved configuration
    seen: dict[str, torch.Tensor]  # training data hashes, to detect overlap with a test set

    @classmethod
    def read(cls, path: StrPath) -> Self:
        """Return a validated checkpoint, migrated to the current format.

        `path` is a checkpoint file, or a run directory that contains `best.ckpt`.
        """
        path = resolve_checkpoint_path(path)
        stored = load_verified_archive(path)
        invalid_message = _INVALID_CHECKPOINT_MESSAGE.format(path)
        require(
            isinstance(stored, dict) and isinstance(stored.get("format_version"), int),
            invalid_message,
        )
        require(
            stored["format_version"] <= FORMAT_VERSION,
            f"{path} has format {stored['format_version']}, which needs a newer speechlab: "
            f"this version reads formats up to {FORMAT_VERSION}.",
        )
        field_types = {field.name: get_origin(field.type) or field.type for field in fields(cls)}
        for name, field_type in field_types.items():
            require(isinstance(stored.get(name), field_type), invalid_message)  # type: ignore[arg-type]
        stored = migrate_to_current_format(stored)
        return cls(**{name: stored[name] for name in field_types})

    def to_dict(self) -> dict[str, Any]:
        """Return the fields and the format version, as they are stored."""
        return {"format_version": FORMAT_VERSION, **vars(self)}

    def write(self, path: Path) -> None:
        """Save the checkpoint to `path` atomically."""
        save_atomically(self.to_dict(), path)

    def build_predictor(
        self, device: str = "cpu", trust: Collection[str] = (), remedy: str = PYTHON_TRUST_REMEDY
    ) -> Any:
        """Return the task's `Predictor` with these weights, in evaluation mode.

        Args:
            device: a torch device name.
            trust: the module, or modules, from which a custom network may be imported.
            remedy: what the user types to trust a module, with `{}` for the module's name.
        """
        require_trusted_targets(self.settings, [trust] if isinstance(trust, str) else trust, remedy)
        predictor_class = find_task(self.task).import_component("predictor")
        try:
            predictor = predictor_class(**self.settings)
            predictor.load_state_dict(self.weights)
        except (TypeError, ValueError, LookupError, AttributeError, RuntimeError) as error:
            target = next(find_targets(self.settings), None)
            cause = f"{target} has changed since training" if target else "needs a newer speechlab"
            raise SpeechlabError(
                f"This checkpoint does not contain a complete model of task={self.task}. "
                f"It is damaged, or {cause}."
            ) from error
        predictor.origin, predictor.seen = replace(self, weights={}), self.seen
        return predictor.to(resolve_device(device)).eval()


def resolve_checkpoint_path(path: StrPath) -> Path:
    """Return the existing checkpoint file `path`, or the `best.ckpt` of a run directory."""
    path = require_existing_path(path, "The checkpoint")
    if not path.is_dir():
        return path
    require(
        not (path / "multirun.yaml").exists(),
        f"{path} is a sweep directory. Pass one of its job directories; "
        "its report marks the best job.",
    )
    return require_existing_path(path / "best.ckpt", "The checkpoint")


def is_model_checkpoint(path: Path) -> bool:
    """Return whether the file is a valid checkpoint without the trainer state of `last.ckpt`."""
    try:
        stored = load_verified_archive(path)
    except SpeechlabError:
        return False
    keys = stored.keys() if isinstance(stored, dict) else set()
    return keys >= {"format_version", "task", "weights"} and "optimizer_states" not in keys


def save_atomically(contents: dict[str, Any], path: Path) -> None:
    """Write `contents` with `torch.save`, atomically and durably."""
    buffer = io.BytesIO()  # torch's file writer discards the errno of a failed write
    torch.save(contents, buffer)
    write_bytes(path, buffer.getbuffer(), durable=True)


def load_verified_archive(path: Path) -> Any:
    """Return the contents of a verified archive, loaded with `weights_only` so no code runs."""
    with path.open("rb") as file:
        try:
            require(_is_valid_archive(file), "The archive fails its size or CRC check.")
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # unpickling corrupt data can raise any exception
            raise SpeechlabError(_INVALID_CHECKPOINT_MESSAGE.format(path)) from error


def _is_valid_archive(file: BinaryIO) -> bool:
    """Check the CRCs and the compression ratio. `torch.load` checks neither."""
    size = file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        uncompressed_size = sum(member.file_size for member in archive.infolist())
        return uncompressed_size <= _MAX_COMPRESSION_RATIO * size and archive.testzip() is None


def resolve_device(name: str) -> torch.device:
    """Return the torch device `name`, or raise `SpeechlabError` if it is not available."""
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise SpeechlabError(f"The device '{name}' is not available. Use cpu or cuda.") from error
