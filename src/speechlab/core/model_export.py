"""Exporting a checkpoint of any task to a directory of verified ONNX files."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from speechlab.audio.io import Audio, as_samples, expand_audio_inputs
from speechlab.core.checkpoint import PYTHON_TRUST_REMEDY, Checkpoint
from speechlab.core.tasks import find_task
from speechlab.errors import require
from speechlab.files import StrPath, require_empty_directory


@dataclass(frozen=True)
class ExportResult:
    """The files of an export, and the task's summary of their agreement with the checkpoint."""

    directory: Path
    file_names: list[str]
    verification_summary: str


def export_checkpoint(
    checkpoint_path: StrPath,
    output_directory: Path,
    probe_audio: Sequence[Audio] = (),
    trust: Collection[str] = (),
    remedy: str = PYTHON_TRUST_REMEDY,
) -> ExportResult:
    """Export a model as ONNX and verify it. If verification fails, no file is kept.

    Args:
        checkpoint_path: a checkpoint file, or a run directory that contains `best.ckpt`.
        output_directory: a new or empty directory.
        probe_audio: the recordings, or directories of them, on which the export is compared with
            the checkpoint. The default is the demo corpus.
        trust, remedy: as in `Checkpoint.build_predictor`.
    """
    output_directory = require_empty_directory(output_directory)
    model = Checkpoint.read(checkpoint_path).build_predictor(trust=trust, remedy=remedy)
    task = find_task(model.origin.task)
    require(task.export, f"ONNX export is not supported for task={model.origin.task}.")
    waveforms = [as_samples(audio, model.sample_rate) for audio in expand_audio_inputs(probe_audio)]
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=output_directory) as staging_directory:
        verification_summary = task.import_component("export")(
            model, Path(staging_directory), waveforms
        )
        staged_paths = list(Path(staging_directory).iterdir())
        for path in staged_paths:
            path.rename(output_directory / path.name)
    file_names = sorted(path.name for path in staged_paths)
    return ExportResult(output_directory, file_names, verification_summary)
