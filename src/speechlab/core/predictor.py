"""The base class of the models that `speechlab.load` returns."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from speechlab.audio.io import Audio, AudioError
from speechlab.core.checkpoint import Checkpoint, is_model_checkpoint
from speechlab.errors import require
from speechlab.files import StrPath, require_replaceable

_PENDING_PER_THREAD = 4


class Component(NamedTuple):
    """A pretrained part of a predictor, as the resolver of its config group returns it.

    Attributes:
        settings: the predictor's argument of the group's name, or None for no such part.
        weights: the initial weights of the predictor's attribute of that name. It is empty if a
            checkpoint supplies them.
    """

    settings: dict[str, Any] | None
    weights: dict[str, Tensor]


class Predictor(nn.Module):
    """A complete model for inference.

    Args:
        settings: the subclass constructor's keyword arguments, as plain data. A checkpoint stores
            them to rebuild the model.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        self.settings = settings
        self.seen: dict[str, Tensor] = {}  # training data hashes, as in `Checkpoint.seen`
        self.origin: Checkpoint | None = None  # its checkpoint or run, without the weights

    def save(self, path: StrPath) -> None:
        """Write a checkpoint with the current settings and weights.

        It may replace a saved model, but no other file.
        """
        output_path = Path(path).expanduser()
        require_replaceable(
            output_path, is_model_checkpoint, "an existing file that is not a saved speechlab model"
        )
        self.to_checkpoint(self.copy_weights()).write(output_path)

    def to_checkpoint(self, weights: dict[str, Tensor]) -> Checkpoint:
        """Return the checkpoint of this model with the state dict `weights`."""
        assert self.origin is not None, "speechlab.load and speechlab.build_task set the origin"
        return replace(self.origin, settings=self.settings, weights=weights, seen=self.seen)

    def copy_weights(self) -> dict[str, Tensor]:
        """Return a CPU copy of the state dict."""
        return {name: value.to("cpu", copy=True) for name, value in self.state_dict().items()}

    def load_pretrained_weights(self, source: Self) -> None:
        """Load the transferable weights of `source` for fine-tuning. All shapes must match."""
        target_state, source_state = self.state_dict(), self.transferable_weights(source)
        mismatched_names = sorted(
            name
            for name in target_state.keys() | source_state.keys()
            if name not in target_state
            or name not in source_state
            or target_state[name].shape != source_state[name].shape
        )
        require(
            not mismatched_names,
            f"init_from has a network of another shape ({len(mismatched_names)} tensors differ, "
            f"such as {''.join(mismatched_names[:1])}). "
            "Remove the model overrides that change its size.",
        )
        self.load_state_dict(source_state)

    def transferable_weights(self, source: Self) -> dict[str, Tensor]:
        """Return the state dict to load from `source`.

        Override it if the output layer depends on the training data, as with a vocabulary.
        """
        return source.state_dict()


def arguments(scope: dict[str, Any]) -> dict[str, Any]:
    """Return a constructor's arguments, from `locals()` before any other local is assigned."""
    return {name: value for name, value in scope.items() if name not in ("self", "__class__")}


def catch_audio_error[T](function: Callable[[Any], T], audio: Audio) -> T | AudioError:
    """Return `function(audio)`, or the AudioError that it raises."""
    try:
        return function(audio)
    except AudioError as error:
        return error


def prefetch_recordings[T](
    read_recording: Callable[[Audio], T], recordings: Iterable[Audio]
) -> Iterator[T | AudioError]:
    """Yield `read_recording` of each input in order, or its AudioError, using a thread pool."""
    thread_count, remaining = torch.get_num_threads(), iter(recordings)
    leading = list(islice(remaining, _PENDING_PER_THREAD * thread_count))
    # With enough recordings for every worker, threads inside an operator only compete with them.
    operator_threads = 1 if len(leading) == _PENDING_PER_THREAD * thread_count else thread_count
    pool = ThreadPoolExecutor(
        thread_count, initializer=torch.set_num_threads, initargs=(operator_threads,)
    )
    try:
        pending: deque[Future[T | AudioError]] = deque()
        for audio in chain(leading, remaining):
            pending.append(pool.submit(catch_audio_error, read_recording, audio))
            if len(pending) > len(leading):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)  # the workers also changed the default of new threads
