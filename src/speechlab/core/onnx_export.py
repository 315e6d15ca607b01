"""Exporting modules as ONNX graphs, and comparing their output with the checkpoint's."""

import logging
import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from speechlab.core.custom_network import CUSTOM_NETWORK_KEY
from speechlab.errors import SpeechlabError, require

_MIN_SNR_DB = 40


def require_builtin_network(settings: Mapping[str, Any]) -> None:
    """Raise `SpeechlabError` if a predictor's `settings` are those of `model=custom`."""
    require(
        CUSTOM_NETWORK_KEY not in settings,
        "ONNX export is not supported for model=custom, as a custom network need not be traceable "
        "for inputs of any length. Use speechlab.load, or train a built-in model.",
    )


def export_graph(
    module: nn.Module,
    path: Path,
    inputs: Mapping[str, Tensor],
    dynamic_axes: Mapping[str, int],
    output_names: Sequence[str],
    metadata: Mapping[str, object],
) -> Any:
    """Write `module` as an ONNX graph, and return an onnxruntime CPU session of it.

    Args:
        module: the module to export. It is put in evaluation mode.
        path: the `.onnx` file to write.
        inputs: example inputs by name, in the order of `forward`'s parameters.
        dynamic_axes: the variable-length axis of each input that has one.
        output_names: the names of the graph's outputs.
        metadata: the model's metadata properties. None values are omitted.
    """
    try:
        import onnxruntime
        from onnxscript.optimizer import inline, remove_unused_nodes
    except ImportError as error:
        raise SpeechlabError(
            'ONNX export requires the export extra: pip install ".[export]"'
        ) from error
    dynamic_shapes = tuple(
        {dynamic_axes[name]: torch.export.Dim.DYNAMIC} if name in dynamic_axes else None
        for name in inputs
    )
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program: Any = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(output_names),
            dynamic_shapes=dynamic_shapes,
            opset_version=18,
            verbose=False,
            optimize=False,  # the optimiser treats the 1e-20 that guards a division as zero
        )
    inline(program.model)
    remove_unused_nodes(program.model)
    graph = program.model.graph
    for element in (graph, *graph, *graph.inputs, *graph.initializers.values()):
        element.metadata_props.clear()  # they contain stack traces with local paths
    program.model.metadata_props.update(
        {key: str(value) for key, value in metadata.items() if value is not None}
    )
    program.save(path, external_data=False)
    onnxruntime.set_default_logger_severity(3)
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def load_probe_waveforms(sample_rate: int, waveforms: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    """Return `waveforms`, or if there are none, demo corpus speech of three lengths."""
    from speechlab.audio.io import find_audio_files, read_audio
    from speechlab.files import get_bundled_path

    if waveforms:
        return waveforms
    clips = [
        read_audio(path, sample_rate)
        for path in find_audio_files(get_bundled_path("data/demo"))[::90]
    ]
    return [clips[0], clips[1][: sample_rate + 17], np.concatenate(clips[2:])]


def compute_snr_db(expected: np.ndarray, actual: np.ndarray) -> float:
    """Return the energy ratio of `expected` to `expected - actual` in dB, capped at 120.

    A shape mismatch or a non-finite value in `actual` gives `-inf`.
    """
    if expected.shape != actual.shape or not np.isfinite(actual).all():
        return -math.inf
    signal_energy = float(np.square(expected, dtype=float).sum())
    error_energy = float(np.square(expected - actual, dtype=float).sum())
    return min(10 * math.log10((signal_energy + 1e-12) / (error_energy + 1e-24)), 120)


def require_min_snr(snrs_db: Sequence[float]) -> str:
    """Return a summary of the per-input SNRs, or raise SpeechlabError if one is below 40 dB."""
    min_snr_db = min(snrs_db)
    require(
        min_snr_db >= _MIN_SNR_DB,
        f"The export differs from the checkpoint: the SNR is {min_snr_db:.0f} dB, "
        f"and must be at least {_MIN_SNR_DB} dB.",
    )
    return f"within {min_snr_db:.0f} dB of the checkpoint, on {len(snrs_db)} inputs"
