"""The id, project and labels of a run directory's W&B run, which a resumed run continues."""

import json
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speechlab.files import write_json
from speechlab.training.reporting.logger_config import is_same_run

if TYPE_CHECKING:
    from wandb.proto.wandb_internal_pb2 import Record, RunRecord  # type: ignore[attr-defined]

IDENTITY_FILE = ".speechlab-wandb.json"
ADDRESS_KEYS = ("entity", "project", "id")  # together, they identify a run on the server
_IDENTITY_KEYS = (*ADDRESS_KEYS, "name", "group", "tags")

# A .wandb file is a file header and a LevelDB log of protocol buffers.
_FILE_HEADER_SIZE = 7
_BLOCK_SIZE = 32768
_FRAGMENT_HEADER = struct.Struct("<IHB")  # checksum, size, type
_FINAL_FRAGMENT_TYPES = (1, 4)  # FULL and LAST


def write_identity(run_directory: Path, options: dict[str, Any]) -> None:
    """Store those `wandb.init` arguments in `options` that identify the run, and never `mode`."""
    write_json(run_directory / IDENTITY_FILE, _select_identity(options))


def read_identity(run_directory: Path, config: dict[str, Any]) -> dict[str, Any]:
    """Return the `wandb.init` arguments that continue the directory's W&B run, or {} if none.

    Without a valid identity file, they are recovered from the W&B logs in the directory.
    """
    with suppress(FileNotFoundError, ValueError):
        stored = json.loads((run_directory / IDENTITY_FILE).read_bytes())
        if isinstance(stored, dict):
            return _select_identity(stored)
    return _recover_identity(run_directory, config)


def read_records(path: Path) -> Iterator["Record"]:
    """Yield the records of a `.wandb` file, up to the first truncated or corrupt one."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    pending = b""
    with path.open("rb") as file, suppress(struct.error, DecodeError):
        file.seek(_FILE_HEADER_SIZE)
        while True:
            if (padding := -file.tell() % _BLOCK_SIZE) < _FRAGMENT_HEADER.size:
                file.read(padding)
            _, size, fragment_type = _FRAGMENT_HEADER.unpack(file.read(_FRAGMENT_HEADER.size))
            pending += file.read(size)
            if fragment_type in _FINAL_FRAGMENT_TYPES:
                yield Record.FromString(pending)
                pending = b""


def read_run_record(path: Path) -> "RunRecord | None":
    """Return the record of `wandb.init` in a `.wandb` file, or None if it was never written."""
    return next((record.run for record in read_records(path) if record.HasField("run")), None)


def find_unsynced_logs(wandb_directory: Path, run_id: str) -> list[Path]:
    """Return the offline `.wandb` files of `run_id` that are not yet uploaded, oldest first."""
    return [
        path
        for path in sorted(wandb_directory.glob("offline-run-*/*.wandb"))
        if path.stem == f"run-{run_id}" and not path.with_suffix(".wandb.synced").exists()
    ]


def _select_identity(options: dict[str, Any]) -> dict[str, Any]:
    return {key: options[key] for key in _IDENTITY_KEYS if options.get(key)}


def _recover_identity(run_directory: Path, config: dict[str, Any]) -> dict[str, Any]:
    """Return the identity of the only id in `wandb/` whose logs all belong to the run `config`."""
    runs: dict[str, RunRecord] = {}
    foreign_ids = set()
    for path in run_directory.glob("wandb/*run-*-*/*.wandb"):
        if (run := read_run_record(path)) is None:
            continue
        logged_config = {item.key: json.loads(item.value_json) for item in run.config.update}
        if run.job_type == "train" and is_same_run(logged_config, config):
            runs[run.run_id] = run
        else:
            foreign_ids.add(run.run_id)
    match [run for run_id, run in runs.items() if run_id not in foreign_ids]:
        case [run]:
            return _select_identity(
                {"entity": run.entity, "project": run.project, "id": run.run_id}
            )
    return {}
