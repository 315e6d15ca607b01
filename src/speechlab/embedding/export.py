"""Export of a speaker embedding model together with its filter banks."""

from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from speechlab.core.onnx_export import export_graph
from speechlab.embedding.embedder import SpeakerEmbedder


class _FbankGraph(nn.Module):
    def __init__(self, embedder: SpeakerEmbedder) -> None:
        super().__init__()
        self.embedder = embedder

    def forward(self, samples: Tensor) -> Tensor:
        return self.embedder.compute_features(samples[None])


def build_waveform_model(embedder: SpeakerEmbedder, scratch_path: Path) -> onnx.ModelProto:
    """Return a model from `samples` at 16 kHz to the (1, size) `embedding`, not normalised."""
    inputs = {"samples": torch.randn(3 * embedder.sample_rate)}
    export_graph(_FbankGraph(embedder), scratch_path, inputs, {"samples": 0}, ["fbank"], {})
    from speechlab.core.onnx_compose import insert_model  # needs the extra that was just checked

    fbank, model = onnx.load(scratch_path), embedder.model
    output = onnx.helper.make_tensor_value_info("embedding", onnx.TensorProto.FLOAT, None)
    fbank.graph.input.append(output)
    fbank.graph.output.append(output)
    network = onnx.load_model_from_string(model.content)
    sources, destinations = {model.input_name: "fbank"}, {model.output_name: "embedding"}
    return insert_model(fbank, network, "network/", sources, destinations)
