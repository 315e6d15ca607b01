"""ONNX export of the recogniser, from samples to log-probabilities."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from speechlab.asr.models.features import finalise_features
from speechlab.asr.models.incremental import IncrementalWaveNet
from speechlab.asr.models.vocabulary import BLANK
from speechlab.asr.predictor import Recogniser
from speechlab.core.onnx_export import (
    compute_snr_db,
    export_graph,
    load_probe_waveforms,
    require_builtin_network,
    require_min_snr,
)
from speechlab.errors import require

_TIE_MARGIN = 0.01  # rounding may change the argmax where the two best scores are this close


class _ExportWrapper(nn.Module):
    """Maps one waveform to (frames, symbols) log-probabilities; digital silence is all blank."""

    def __init__(self, recogniser: Recogniser) -> None:
        super().__init__()
        self.recogniser: Any = recogniser

    def forward(self, samples: Tensor) -> Tensor:
        features = finalise_features(self.recogniser.log_mel(samples)).float()
        log_probs = IncrementalWaveNet(self.recogniser.network)(features, is_last=True)
        blank_frame = torch.where(torch.arange(log_probs.shape[1]) == BLANK, 0.0, -100.0)
        return torch.where(features.abs().max() > 0, log_probs, blank_frame)


def export_recogniser(
    recogniser: Recogniser, output_directory: Path, waveforms: Sequence[np.ndarray]
) -> str:
    """Write model.onnx and units.txt, and return a summary of their parity with `recogniser`.

    `waveforms` are the user's recordings for the parity check, at the model's sample rate.
    """
    require_builtin_network(recogniser.settings)
    require(
        not recogniser.frontend,
        "Export requires frontend=log_mel, but this model has a pretrained encoder.",
    )
    settings = recogniser.settings
    require(
        not (recogniser.look_ahead_s or settings["n_mfcc"]),
        "Export requires model.blocks_ahead=null and model.n_mfcc=null, got "
        f"{settings['blocks_ahead']} and {settings['n_mfcc']}: "
        "the streaming and classic recognisers can't be exported.",
    )
    sample_rate, vocabulary = recogniser.sample_rate, recogniser.vocabulary
    session = export_graph(
        _ExportWrapper(recogniser),
        output_directory / "model.onnx",
        {"samples": torch.randn(sample_rate)},
        {"samples": 0},
        ["log_probs"],
        {"sample_rate": sample_rate, "frame_s": recogniser.frame_s, "units": vocabulary.units},
    )
    symbols = ["", *(vocabulary.format_tokens([symbol]) for symbol in vocabulary.symbols)]
    (output_directory / "units.txt").write_text("\n".join(symbols), encoding="utf-8", newline="\n")
    snrs_db = []
    for samples in load_probe_waveforms(sample_rate, waveforms):
        features = recogniser.compute_features(samples).float()
        with torch.no_grad():
            expected = recogniser.network(features, torch.tensor([len(features)]))[0].numpy()
        (actual,) = session.run(None, {"samples": samples})
        snrs_db.append(compute_snr_db(expected, actual))
        _require_same_argmax(expected, actual)
    return f"the same units, with scores {require_min_snr(snrs_db)}"


def _require_same_argmax(expected: np.ndarray, actual: np.ndarray) -> None:
    ranked = np.sort(expected, 1)
    has_margin = ranked[:, -1] - ranked[:, -2] > _TIE_MARGIN
    frame_count = np.count_nonzero((expected.argmax(1) != actual.argmax(1)) & has_margin)
    require(not frame_count, f"The ONNX and checkpoint argmax differ in {frame_count} frames.")
