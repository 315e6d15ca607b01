"""ONNX export of the identifier, from samples to each speaker's score and confidence."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.audio import silero
from speechlab.core.onnx_export import export_graph, load_probe_waveforms
from speechlab.embedding.embedder import MAX_CHUNK_LENGTH, SpeakerEmbedder
from speechlab.embedding.export import build_waveform_model
from speechlab.errors import require
from speechlab.speaker_id.models.calibration import MIN_SPEECH_S
from speechlab.speaker_id.models.features import CHUNK_FRAMES, Frames
from speechlab.speaker_id.predictor import DEFAULT_THRESHOLD, Identifier

_SCORE_TOLERANCE = 0.01
_OUTPUT_NAMES = ("speaker", "scores", "confidences", "vad_frames", "vad_hidden", "vad_cell")


class _IdentifierGraph(nn.Module):
    """The identifier, with extra inputs and outputs where its pretrained models are inserted."""

    def __init__(self, identifier: Identifier) -> None:
        super().__init__()
        self.identifier = identifier
        self.compute_log_likelihoods = identifier.voices.mixtures.build_scorer(chunked=False)

    def forward(
        self, samples: Tensor, speech_probabilities: Tensor, embeddings: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Return `_OUTPUT_NAMES`, and the speech if there is an embedding. -1 is a rejection."""
        model, hop_s = self.identifier, self.identifier.extractor.hop_s
        frames = Frames.from_packed(model.extractor(samples[None]).to_packed()[0].float())
        log_likelihoods = self.compute_log_likelihoods(frames.values)
        totals = model.voices.compute_statistics(log_likelihoods, frames).sum_frames()
        embedding = None if embeddings is None else F.normalize(embeddings)[0]
        features = model.compute_calibration_features(totals, embedding)
        speech_frame_count = (speech_probabilities > silero.SPEECH_PROBABILITY).sum()
        has_speech = speech_frame_count >= silero.MIN_SPEECH_FRAMES
        has_speech = has_speech & (totals.speech_weight * hop_s >= MIN_SPEECH_S)
        scores, confidences = features[:, 0], model.calibration(features) * has_speech
        best = scores.argmax(0, keepdim=True)
        speaker = torch.where(confidences[best] >= DEFAULT_THRESHOLD, best, -1)
        outputs = [speaker, scores, confidences, *self._compute_vad_inputs(samples)]
        if embeddings is not None:
            outputs.append(model.extractor.remove_pauses(samples, frames.is_speech))
        return tuple(outputs)

    def _compute_vad_inputs(self, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if (factor := silero.SAMPLE_RATE / self.identifier.sample_rate) != 1:
            samples = F.interpolate(samples[None, None], scale_factor=factor, mode="linear")[0, 0]
        frames = silero.normalise_frames(*silero.frame_waveform(samples))
        return frames, frames.new_zeros(silero.STATE_SHAPE), frames.new_zeros(silero.STATE_SHAPE)


def export_identifier(
    identifier: Identifier, output_directory: Path, waveforms: Sequence[np.ndarray]
) -> str:
    """Write `model.onnx` and `speakers.txt`, and return a summary of the check against PyTorch.

    The check runs on `waveforms`, at the model's sample rate, or on demo speech if there are none.
    """
    sample_rate, path = identifier.sample_rate, output_directory / "model.onnx"
    require(
        not identifier.embedding or sample_rate == SpeakerEmbedder.sample_rate,
        f"Exporting an identifier with an embedding requires data.sample_rate="
        f"{SpeakerEmbedder.sample_rate}, got {sample_rate}.",
    )
    onnx.save(_build_model(identifier, path), path)
    (output_directory / "speakers.txt").write_text(
        "\n".join(identifier.speakers), encoding="utf-8", newline="\n"
    )
    # The graph does not split its input into chunks, so it is compared on a single chunk.
    max_length = CHUNK_FRAMES * identifier.extractor.hop_length - 1
    max_length = min(max_length, MAX_CHUNK_LENGTH) if identifier.embedding else max_length
    probes = [samples[:max_length] for samples in load_probe_waveforms(sample_rate, waveforms)]
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for samples in probes:
        _require_same_result(identifier, session, samples)
    return f"the same speaker, and scores within {_SCORE_TOLERANCE}, on {len(probes)} inputs"


def _build_model(identifier: Identifier, scratch_path: Path) -> onnx.ModelProto:
    """Return the identifier's graph, with the VAD and the embedding model inside it."""
    embedder, samples = identifier.embedding, torch.randn(3 * identifier.sample_rate)
    inputs = {"samples": samples, "speech_probabilities": torch.rand(90)}
    inputs |= {"embeddings": torch.randn(1, embedder.size)} if embedder else {}
    with torch.no_grad():
        graph = _IdentifierGraph(identifier)
    export_graph(
        graph,
        scratch_path,
        inputs,
        {"samples": 0, "speech_probabilities": 0},
        [*_OUTPUT_NAMES, *(["speech"] if embedder else [])],
        {"sample_rate": identifier.sample_rate},
    )
    from speechlab.core.onnx_compose import insert_model  # needs the extra that was just checked

    model = insert_model(
        onnx.load(scratch_path),
        onnx.load(silero.get_model_path()),
        "vad/",
        {"input": "vad_frames", "h": "vad_hidden", "c": "vad_cell"},
        {"speech_probs": "speech_probabilities"},
    )
    if not embedder:
        return model
    encoder = build_waveform_model(embedder, scratch_path)
    return insert_model(
        model, encoder, "embedding/", {"samples": "speech"}, {"embedding": "embeddings"}
    )


def _require_same_result(identifier: Identifier, session: Any, samples: np.ndarray) -> None:
    expected = identifier.identify(samples, identifier.sample_rate)
    expected_scores = [expected.scores[label] for label in identifier.speakers]
    (index,), scores, _ = session.run(None, {"samples": samples})
    speaker = identifier.speakers[index] if index >= 0 else None
    require(
        speaker == expected.speaker,
        f"The ONNX graph returns speaker {speaker!r}, and the checkpoint {expected.speaker!r}.",
    )
    require(
        np.allclose(scores, expected_scores, atol=_SCORE_TOLERANCE),
        f"The ONNX and checkpoint scores differ by {np.abs(scores - expected_scores).max():g}; "
        f"the tolerance is {_SCORE_TOLERANCE}.",
    )
