"""Validation and execution of an ONNX model of the WeSpeaker and 3D-Speaker contract."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from threading import Lock
from typing import Any, Self

import numpy as np
import onnx
import onnxruntime
import torch
from google.protobuf.message import DecodeError, Message

from speechlab.embedding.fbank import MEL_COUNT, SAMPLE_RATE
from speechlab.errors import SpeechlabError, require

_STANDARD_DOMAINS = ("", "ai.onnx")
_INT16_SCALE = 32768.0
_FATAL_LOG_LEVEL = 4  # errors are raised, and need not also be logged
_SESSION_LOCK = Lock()


@dataclass(frozen=True)
class EmbeddingModel:
    """A serialised network from (batch, frames, 80) filter banks to (batch, size) embeddings.

    Attributes:
        content: the bytes of the ONNX file.
        name: what error messages call the model.
        input_name, output_name: the graph's input, and its last output, which is the embedding.
        input_scale: the factor from samples in [-1, 1] to the scale that the model was trained on.
        is_batched: whether the batch size may exceed 1.
    """

    content: bytes = field(repr=False)
    name: str
    input_name: str
    output_name: str
    input_scale: float
    is_batched: bool

    @classmethod
    def from_bytes(cls, content: bytes, name: str) -> Self:
        """Return the model, or raise `SpeechlabError` if it is unsafe or of another contract."""
        try:
            model = onnx.load_model_from_string(content)
        except DecodeError as error:
            raise SpeechlabError(f"{name} is not an ONNX file, or is truncated.") from error
        require(model.graph.output, f"{name} is not an ONNX file, or is truncated.")
        _require_self_contained(model, name)
        weight_names = {tensor.name for tensor in model.graph.initializer}
        inputs = [value for value in model.graph.input if value.name not in weight_names]
        shapes = [_get_shape(value) for value in inputs]
        match shapes:
            case [[str() | 1 as batch_size, str(), mel_count]] if mel_count == MEL_COUNT:
                pass
            case _:
                raise SpeechlabError(
                    f"{name} is not a WeSpeaker or 3D-Speaker embedding model: expected one input "
                    f"of shape [batch, frames, {MEL_COUNT}], got {shapes}."
                )
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        sample_rate = metadata.get("sample_rate", str(SAMPLE_RATE))
        require(
            sample_rate == str(SAMPLE_RATE),
            f"{name} has sample_rate={sample_rate}, but {SAMPLE_RATE} is required.",
        )
        input_scale = 1.0 if metadata.get("normalize_samples") == "1" else _INT16_SCALE
        value_names = inputs[0].name, model.graph.output[-1].name
        return cls(content, name, *value_names, input_scale, batch_size != 1)

    def run_inference(self, features: np.ndarray, device: torch.device) -> np.ndarray:
        """Return the (batch, size) output for `features`. Several threads may call it at once."""
        try:
            with _SESSION_LOCK:
                session = _create_session(self.content, _select_cuda_index(device))
            batches = [features] if self.is_batched else features[:, None]
            outputs = np.concatenate(
                [session.run([self.output_name], {self.input_name: x})[0] for x in batches]
            )
        except Exception as error:  # onnxruntime's errors share no base class
            reason = str(error).strip().partition("\n")[0]
            raise SpeechlabError(f"ONNX Runtime cannot run {self.name}: {reason}") from error
        require(
            outputs.ndim == 2 and len(outputs) == len(features),
            f"{self.name} is not a WeSpeaker or 3D-Speaker embedding model: expected an output of "
            f"shape [{len(features)}, size], got {list(outputs.shape)}.",
        )
        return outputs


def _require_self_contained(model: onnx.ModelProto, name: str) -> None:
    """Reject tensors in other files and non-standard operators, also in subgraphs and functions."""
    for message in _iterate_messages(model):
        if isinstance(message, onnx.TensorProto):
            require(
                not (message.external_data or message.data_location == message.EXTERNAL),
                f"{name} keeps the tensor {message.name!r} in another file. "
                "Save the model as one file.",
            )
        elif isinstance(message, onnx.NodeProto):
            require(
                message.domain in _STANDARD_DOMAINS,
                f"{name} uses the custom operator {message.domain}.{message.op_type}. "
                "Only standard ONNX operators are run.",
            )


def _iterate_messages(message: Message) -> Iterator[Message]:
    yield message
    for descriptor, value in message.ListFields():
        if descriptor.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _iterate_messages(child)


def _get_shape(value: onnx.ValueInfoProto) -> list[int | str]:
    """Return the dimensions of a graph input, with a name for each variable one."""
    dimensions = value.type.tensor_type.shape.dim
    return [axis.dim_value if axis.dim_value > 0 else axis.dim_param or "?" for axis in dimensions]


def _select_cuda_index(device: torch.device) -> int | None:
    has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    return (device.index or 0) if has_cuda and device.type == "cuda" else None


@lru_cache(maxsize=2)
def _create_session(content: bytes, cuda_index: int | None) -> Any:
    """Return a session. It is kept here, as it could not be copied or pickled with a predictor."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # batches run in parallel, which scales better
    options.log_severity_level = _FATAL_LOG_LEVEL
    # Otherwise, certain bytes would select another format than the one that was validated.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    providers: list[Any] = ["CPUExecutionProvider"]
    if cuda_index is not None:
        # An exhaustive search for convolution algorithms would repeat for every input length.
        cuda_options = {"device_id": cuda_index, "cudnn_conv_algo_search": "HEURISTIC"}
        providers.insert(0, ("CUDAExecutionProvider", cuda_options))
    return onnxruntime.InferenceSession(content, options, providers)
