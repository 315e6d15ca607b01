"""A pretrained encoder as the recogniser's feature extractor."""

import hashlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.asr.encoders.base import HOP, SAMPLE_RATE, SpeechEncoder
from speechlab.asr.encoders.wav2vec2 import CLASS_PREFIXES, Wav2Vec2Encoder
from speechlab.asr.encoders.whisper import WhisperEncoder
from speechlab.audio.features import is_digital_silence
from speechlab.errors import require
from speechlab.nn.dropout import PooledDropout

ENCODER_CLASSES: dict[str, Any] = {
    "whisper": WhisperEncoder,
    **dict.fromkeys(CLASS_PREFIXES, Wav2Vec2Encoder),
}

_TAIL_FRAMES = 6  # silence in which CTC can finish a word that lasts to the end of the audio
_PAUSE_FRAMES = 10  # the smoothing of the energy, when a pause is sought


class PretrainedFrontend(nn.Module):
    """The concatenated outputs of some encoder layers, standardised.

    `compute_features` runs the frozen layers, and its result can be cached. `forward` runs the
    trainable layers on that result.

    Args:
        source: the hub id or the directory of the pretrained model.
        revision: its commit on the hub, if it has one.
        licence: the licence in its model card, if it has one.
        architecture: its `transformers` config.
        layers: the one-based indices of the output layers, ascending. Later layers are dropped.
        trainable_layers: the number of the topmost layers that are fine-tuned.
        dropout: the dropout probability of the output.
        pooling: the number of 20 ms frames that are averaged for each output frame.

    Attributes:
        output_size: the width of the result of `forward`.
        subsampling: the number of frames of `compute_features` for each frame of `forward`.
        frames_per_s: the frame rate of `compute_features`.
        feature_size: the width of the result of `compute_features`.
    """

    def __init__(
        self,
        source: str,
        revision: str | None,
        licence: str | None,
        architecture: dict[str, Any],
        layers: list[int],
        trainable_layers: int,
        dropout: float,
        pooling: int,
    ) -> None:
        super().__init__()
        self.source, self.revision, self.licence = source, revision, licence
        encoder_class = ENCODER_CLASSES[architecture["model_type"]]
        self.encoder: SpeechEncoder = encoder_class(architecture, layers[-1])
        self.architecture, self.layers, self.pooling = architecture, layers, pooling
        self.frozen_count = layers[-1] - trainable_layers
        self.is_frozen = not trainable_layers
        self.encoder.requires_grad_(False)
        self.encoder.get_layers()[self.frozen_count :].requires_grad_(True)
        # The last cached layer is the trainable layers' input. Layer 0 is the waveform embedding.
        self.cached_layers = [*(n for n in layers if n < self.frozen_count), self.frozen_count]
        self.feature_size = len(self.cached_layers) * self.encoder.width
        self.output_size = len(layers) * self.encoder.width
        self.subsampling = 1 if self.is_frozen else pooling
        self.frames_per_s = SAMPLE_RATE / HOP / pooling * self.subsampling
        self.norm = nn.BatchNorm1d(self.output_size, affine=False)
        self.dropout = PooledDropout(dropout)

    @property
    def tail_s(self) -> float:
        """The duration of the silence that `compute_features` appends."""
        return _TAIL_FRAMES * HOP / SAMPLE_RATE

    @torch.no_grad()
    def compute_features(self, samples: Tensor) -> Tensor:
        """Return float16 (frames, feature_size) for 16 kHz `samples`. Digital silence gives 0."""
        frame_count = -(-(len(samples) + _TAIL_FRAMES * HOP) // (HOP * self.pooling)) * self.pooling
        if not len(samples) or is_digital_silence(samples):
            row_count = frame_count // self.pooling * self.subsampling
            return samples.new_zeros(row_count, self.feature_size, dtype=torch.float16)
        padded = F.pad(samples - samples.mean(), (0, frame_count * HOP - len(samples)))
        windows = self._split_at_pauses(padded)
        features = torch.cat([self._run_frozen_layers(window) for window in windows])
        features = self._pool_frames(features) if self.is_frozen else features
        return features.clamp(-6e4, 6e4).half()

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return packed (frames, output_size) and the lengths, for packed `compute_features`."""
        if not self.is_frozen:
            utterances = features.split(lengths.tolist())
            features = torch.cat([self._run_trainable_layers(frames) for frames in utterances])
        return self.dropout(self.norm(features)), lengths // self.subsampling

    def compute_cache_key(self) -> list[Any]:
        """Return JSON-serialisable values that determine the result of `compute_features`."""
        digest = hashlib.blake2b()
        for parameter in self.encoder.parameters():
            if not parameter.requires_grad:
                digest.update(parameter.detach().cpu().numpy().tobytes())
        return [
            self.architecture,
            digest.hexdigest(),
            self.cached_layers,
            self.pooling,
            self.is_frozen,
        ]

    def _run_frozen_layers(self, samples: Tensor) -> Tensor:
        outputs = self.encoder.encode_waveform(samples, self.frozen_count)
        return torch.cat([outputs[layer] for layer in self.cached_layers], dim=1)

    def _run_trainable_layers(self, features: Tensor) -> Tensor:
        outputs = dict(zip(self.cached_layers, features.split(self.encoder.width, 1), strict=True))
        for index in range(self.frozen_count, self.layers[-1]):
            outputs[index + 1] = self.encoder.run_layer(index, outputs[index])
        return self._pool_frames(torch.cat([outputs[layer] for layer in self.layers], dim=1))

    def _pool_frames(self, frames: Tensor) -> Tensor:
        return frames.unflatten(0, (-1, self.pooling)).mean(1)

    def _split_at_pauses(self, samples: Tensor) -> Iterator[Tensor]:
        """Yield whole frames of `samples` in windows that the encoder accepts, cut at minima."""
        frames, max_count = samples.view(-1, HOP), self.encoder.max_window_frames
        while len(frames) > max_count:
            start = max_count // 3
            power = frames[start : min(max_count, len(frames) - start)].square().mean(1)
            smoothed = F.avg_pool1d(
                power[None], _PAUSE_FRAMES + 1, 1, _PAUSE_FRAMES // 2, False, False
            )
            boundary = start + int(smoothed.argmin())
            yield frames[:boundary].flatten()
            frames = frames[boundary:]
        yield frames.flatten()


def build_frontend(settings: dict[str, Any]) -> PretrainedFrontend:
    """Return the front end of a recogniser's `settings`, rejecting those that need log-mels."""
    blocks_ahead = settings.get("blocks_ahead")
    require(
        blocks_ahead is None,
        "Streaming needs frontend=log_mel: a pretrained encoder attends to the whole "
        f"utterance, so it cannot be combined with model.blocks_ahead={blocks_ahead}.",
    )
    require(
        settings["sample_rate"] == SAMPLE_RATE,
        f"A pretrained front end requires data.sample_rate={SAMPLE_RATE}, to which "
        f"all audio is converted, got {settings['sample_rate']}.",
    )
    require(
        not settings.get("n_mfcc"),
        f"model.n_mfcc={settings.get('n_mfcc')} requires frontend=log_mel.",
    )
    subsampling = settings.get("subsampling", 2)  # a custom network gets every frame
    require(
        subsampling > 0 and subsampling % 2 == 0,
        "model.subsampling must be a positive even number with a pretrained front end, whose "
        f"frames last 20 ms, got {subsampling}.",
    )
    return PretrainedFrontend(**settings["frontend"], pooling=subsampling // 2)
