"""Export of an extractor as ONNX graphs, with the numpy code that connects them."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from speechlab.core.onnx_export import (
    compute_snr_db,
    export_graph,
    load_probe_waveforms,
    require_builtin_network,
    require_min_snr,
)
from speechlab.embedding.export import build_waveform_model
from speechlab.errors import require
from speechlab.extraction.predictor import Extractor

# The files of the exported package, and their sources within speechlab.
_RUNTIME_SOURCES = {
    "__init__.py": "extraction/runtime/onnx_extractor.py",
    "inference.py": "extraction/runtime/inference.py",
    "presence.py": "extraction/runtime/presence.py",
    "segmentation.py": "extraction/runtime/segmentation.py",
    "statistics.py": "extraction/runtime/statistics.py",
    "viterbi.py": "core/viterbi.py",
}
_STATISTICS_OUTPUTS = ("vectors", "weights", "energy", "overlap")  # the fields of `Statistics`


class _FunctionModule(nn.Module):
    """Wraps a function of `extractor`, whose weights the exporter must find in a submodule."""

    def __init__(self, extractor: Extractor, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.extractor, self.function = extractor, function

    def forward(self, samples: Tensor) -> Any:
        return self.function(samples)


def export_extractor(extractor: Extractor, directory: Path, waveforms: Sequence[np.ndarray]) -> str:
    """Write the graphs, settings.json and the `extractor` package, and verify them.

    Args:
        extractor: a model with the `separator` network.
        directory: an existing, empty output directory.
        waveforms: audio at the model's rate to verify on. If empty, demo recordings are used.

    Returns:
        A description of the agreement between the export and `extractor`.
    """
    require_builtin_network(extractor.settings)
    require(
        not extractor.is_speaker_conditioned,
        f"model={extractor.settings['network']} can't be exported. Only model=separator can.",
    )
    _export_graphs(extractor, directory)
    if extractor.embedding:
        path = directory / "pretrained.onnx"
        onnx.save(build_waveform_model(extractor.embedding, path), path)
    settings = {
        "sample_rate": extractor.sample_rate,
        "block": extractor.block_size,
        "embedding_size": extractor.embedding.size if extractor.embedding else 0,
        "rules": asdict(extractor.judge.detector),
    }
    (directory / "settings.json").write_text(json.dumps(settings, indent=2))
    _copy_runtime(directory / "extractor")
    return f"audio {require_min_snr(_measure_export_snrs_db(extractor, directory, waveforms))}"


def _export_graphs(extractor: Extractor, directory: Path) -> None:
    length = 24 * extractor.block_size
    graphs: dict[str, Any] = {
        "separate": (lambda samples: extractor.network(samples[None])[0], [length], ["streams"]),
        "embed": (extractor.embed_blocks, [1, length], _STATISTICS_OUTPUTS[:2]),
        "describe": (extractor.compute_block_statistics, [2, length], _STATISTICS_OUTPUTS),
    }
    for name, (function, input_shape, output_names) in graphs.items():
        export_graph(
            _FunctionModule(extractor, function),
            directory / f"{name}.onnx",
            {"samples": torch.randn(input_shape)},
            {"samples": len(input_shape) - 1},
            output_names,
            {"sample_rate": extractor.sample_rate},
        )


def _copy_runtime(package_directory: Path) -> None:
    """Copy the runtime modules, with their imports of speechlab made relative."""
    package_directory.mkdir()
    for name, source_path in _RUNTIME_SOURCES.items():
        source = (files("speechlab") / source_path).read_text("utf-8")
        source = re.sub(r"from speechlab[\w.]*\.", "from .", source)
        (package_directory / name).write_text(source, encoding="utf-8")


def _measure_export_snrs_db(
    extractor: Extractor, directory: Path, waveforms: Sequence[np.ndarray]
) -> list[float]:
    """Return the SNR of the export's output against that of `extractor`, for each probe."""
    # onnxruntime is optional, and `export_graph` has already reported its absence.
    from speechlab.extraction.runtime.onnx_extractor import Extractor as OnnxExtractor

    exported = OnnxExtractor(directory)
    probes = load_probe_waveforms(extractor.sample_rate, waveforms)
    enrolment, interference = probes[0], probes[-1][::-1]
    pipeline = extractor.build_pipeline([enrolment])
    snrs_db = []
    for samples in probes:
        mixture = samples + np.resize(interference, len(samples))
        with torch.no_grad():
            expected = pipeline.extract_target(mixture, [enrolment], threshold=0)
        snrs_db.append(compute_snr_db(expected, exported(mixture, enrolment, threshold=0)))
    return snrs_db
