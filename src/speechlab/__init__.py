"""Train, evaluate and use speech models on your own recordings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from speechlab.errors import SpeechlabError

if TYPE_CHECKING:
    from collections.abc import Collection
    from os import PathLike

    from numpy import ndarray

    from speechlab.audio.io import Audio
    from speechlab.speaker_id.predictor import Identifier
    from speechlab.speaker_id.result import SpeakerSegment
    from speechlab.training.result import RunResult
    from speechlab.training.task import TaskData, TaskModule

__all__ = ["SpeechlabError", "build_task", "diarize", "embed", "evaluate", "load", "train"]


def load(checkpoint: str | PathLike[str], device: str = "cpu", trust: Collection[str] = ()) -> Any:
    """Return the trained model in a checkpoint, in evaluation mode.

    Args:
        checkpoint: a checkpoint file, or a run directory that contains `best.ckpt`.
        device: a torch device name, such as `cpu` or `cuda`.
        trust: the modules from which a checkpoint of `model=custom` may import its network.
    """
    from speechlab.core.checkpoint import Checkpoint  # `import speechlab` must not import torch

    return Checkpoint.read(checkpoint).build_predictor(device, trust)


def diarize(
    audio: Audio,
    sample_rate: int | None = None,
    *,
    num_speakers: int | None = None,
    embedding_model: str | PathLike[str] | None = None,
    identifier: Identifier | None = None,
    device: str = "cpu",
) -> list[SpeakerSegment]:
    """Return who spoke when, as segments with `start_s`, `end_s` and `speaker`, in time order.

    Args:
        audio: a path, an array or tensor, or an `(array, sample_rate)` pair.
        sample_rate: the rate in Hz of an array or tensor.
        num_speakers: the number of speakers, or None to estimate it.
        embedding_model: the ONNX file of a speaker embedding. The default is that of `identifier`,
            or else CAM++, which is downloaded once.
        identifier: a loaded model of `task=speaker_gmm`, which names its enrolled speakers.
        device: a torch device name.
    """
    from speechlab.speaker_id.diarization.diarizer import Diarizer

    diarizer = Diarizer.from_model_path(embedding_model, device, identifier, num_speakers)
    return diarizer.segments(audio, sample_rate)


def embed(
    audio: Audio,
    sample_rate: int | None = None,
    *,
    embedding_model: str | PathLike[str] | None = None,
    device: str = "cpu",
) -> ndarray:
    """Return a recording's unit-length speaker embedding. The arguments are as in `diarize`."""
    from speechlab.embedding.loading import get_embedder

    return get_embedder(embedding_model, device).embed(audio, sample_rate)


def train(*overrides: str) -> RunResult:
    """Train and test a model in this process, as `speechlab train` does.

    Args:
        *overrides: the command's arguments, such as `"task=asr_wavenet"`, `"resume=RUN_DIR"` or
            `"--config-dir=DIR"`. Sweeps and several devices need the command.

    Raises:
        SpeechlabError: if an override, the corpus or the run directory is invalid.
        OSError: if a file cannot be written.
        KeyboardInterrupt: after Ctrl-C, once `last.ckpt` is saved.
    """
    from speechlab.cli.launch import in_process

    return in_process.run_command("train", overrides)


def evaluate(*overrides: str) -> RunResult:
    """Test the checkpoint `"ckpt=PATH"` in this process, as `speechlab evaluate` does.

    The overrides and the exceptions are as in `train`.
    """
    from speechlab.cli.launch import in_process

    return in_process.run_command("evaluate", overrides)


def build_task(*overrides: str) -> tuple[TaskModule, TaskData]:
    """Return the LightningModule and the LightningDataModule of a task, for your own `Trainer`.

    Args:
        *overrides: as in `train`, except for `resume=`. No run directory is created.
    """
    from speechlab.cli.launch import in_process

    return in_process.build_task(overrides)
