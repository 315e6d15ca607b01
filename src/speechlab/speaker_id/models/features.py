"""The identifier's front end: sub-band cepstra, voice activity and frame weights."""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
import torch
from annotated_types import Ge, Interval, Len
from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.audio import descriptors, fft
from speechlab.audio.features import build_dct_matrix, build_triangular_filters
from speechlab.audio.io import Samples
from speechlab.audio.vad import detect_speech_frames
from speechlab.errors import require

# Validation must not convert an int to a float, because the settings are part of the cache key.
Number = float | int
# Unlike pydantic's own types, annotated_types adds little to the start-up time of inference.
Count = Annotated[int, Ge(0)]
Fraction = Annotated[Number, Interval(ge=0, le=1)]

CHUNK_FRAMES = 3000  # longer recordings are processed in chunks, to bound memory
_TELEPHONE_HZ = 3600  # levels are measured below this, so they are independent of the bandwidth
_FRAME_RANGE_DB = 45
_RECORDING_RANGE_DB = 80
_CMN_RADIUS_S = 2.0  # of the sliding window of cepstral mean normalisation
_PAUSE_MARGIN_S = 0.3
_EMPTY_BAND_DB = -60
_WARP_KNEE = 0.75  # of the Nyquist frequency; above it the warp tapers, to keep that fixed
_MIN_AMPLITUDE = 1e-10


@dataclass(frozen=True)
class FeatureSettings:
    """The `model.features` keys, which conf/model/gmm.yaml documents."""

    window_ms: Number
    hop_ms: Annotated[Number, Ge(1)]
    n_mels: Annotated[int, Ge(1)]
    bands: Annotated[list[Annotated[list[Fraction], Len(2, 2)]], Len(1)]
    centred_bands: Count
    n_mfcc: Count
    deltas: Count
    second_deltas: Count
    delta_frames: Annotated[int, Ge(3)]
    chroma: bool
    zero_crossings: bool
    pitch: bool
    rolloff: bool
    ignore_gain: bool
    speech_only: bool

    def __post_init__(self) -> None:
        """Check the constraints that the annotations cannot express."""
        group = "model.features"
        require(
            self.hop_ms <= self.window_ms,
            f"{group}.hop_ms must be at most window_ms={self.window_ms}, got {self.hop_ms}.",
        )
        require(
            all(low < high for low, high in self.bands),
            f"{group}.bands must be increasing pairs, such as [[0,0.5],[0.5,1]], got {self.bands}.",
        )
        min_width = min(high - low for low, high in self.band_edges)
        for key in ("n_mfcc", "deltas", "second_deltas"):
            require(
                getattr(self, key) <= min_width,
                f"{group}.{key} must be at most {min_width}, the number of mel filters in the "
                f"narrowest band, got {getattr(self, key)}.",
            )
        require(
            self.delta_frames % 2, f"{group}.delta_frames must be odd, got {self.delta_frames}."
        )
        require(
            self.centred_bands <= len(self.bands),
            f"{group}.centred_bands must be at most the number of bands, {len(self.bands)}, "
            f"got {self.centred_bands}.",
        )
        require(self.feature_dim, f"Every feature in {group} is disabled. Enable at least one.")

    @property
    def band_edges(self) -> list[tuple[int, int]]:
        """The start and stop index of each band's mel filters."""
        return [(round(low * self.n_mels), round(high * self.n_mels)) for low, high in self.bands]

    @property
    def feature_dim(self) -> int:
        """The dimension of one stream's feature vector."""
        descriptor_dim = 12 * self.chroma + self.zero_crossings + self.pitch + self.rolloff
        return self.n_mfcc + self.deltas + self.second_deltas + descriptor_dim


class Frames(NamedTuple):
    """The output of `FeatureExtractor`, with one stream for each band."""

    values: Tensor  # (..., frames, streams, dims)
    weights: Tensor  # (..., frames, streams): 1 where the stream is scored, else 0
    is_speech: Tensor  # (..., frames): the VAD decision

    def to_packed(self) -> Tensor:
        """Return one float16 tensor, (..., frames, streams, dims + 2), as the cache stores it."""
        is_speech = self.is_speech[..., None].expand_as(self.weights).to(self.weights.dtype)
        return torch.cat([self.values, torch.stack([self.weights, is_speech], -1)], -1).half()

    @classmethod
    def from_packed(cls, packed: Tensor) -> Self:
        """Return the inverse of `to_packed`."""
        return cls(packed[..., :-2], packed[..., -2].float(), packed[..., 0, -1] > 0)


class FeatureExtractor(nn.Module):
    """Computes `Frames` from waveforms at `sample_rate`. It has no stored state."""

    window: Tensor
    mel_filters: Tensor
    dct_basis: Tensor
    band_top_filters: Tensor  # (n_mels, streams): averages the highest eighth of each band
    chroma_filters: Tensor

    def __init__(self, sample_rate: int, settings: FeatureSettings) -> None:
        super().__init__()
        self.sample_rate, self.settings = sample_rate, settings
        self.n_fft = 2 * round(sample_rate * settings.window_ms / 2000)
        self.hop_length = round(sample_rate * settings.hop_ms / 1000)
        self.hop_s = self.hop_length / sample_rate
        self.edges_hz = descriptors.compute_slaney_edges_hz(sample_rate, settings.n_mels)
        self.telephone_mel_count = max(int((self.edges_hz[2:] <= _TELEPHONE_HZ).sum()), 1)

        coefficient_count = max(settings.n_mfcc, settings.deltas, settings.second_deltas, 1)
        dct_basis = torch.zeros(settings.n_mels, len(settings.bands), coefficient_count)
        top_filters = torch.zeros(settings.n_mels, len(settings.bands))
        for stream, (low, high) in enumerate(settings.band_edges):
            dct_basis[low:high, stream] = build_dct_matrix(high - low, coefficient_count)
            top_filters[high - 1 - (high - low) // 8 : high, stream] = 1
        buffers = {
            "window": torch.hann_window(self.n_fft),
            "mel_filters": self.build_warped_filters(1),
            "dct_basis": dct_basis.flatten(1),
            "band_top_filters": top_filters / top_filters.sum(0),
        }
        if settings.chroma:
            buffers["chroma_filters"] = descriptors.build_chroma_filters(sample_rate, self.n_fft)
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def build_warped_filters(self, factor: float) -> Tensor:
        """Return (bins, n_mels) unit-area mel filters that scale frequencies by `factor`."""
        nyquist_hz = self.sample_rate / 2
        knee_hz = _WARP_KNEE * nyquist_hz
        edges_hz = np.interp(
            self.edges_hz,
            [0, knee_hz * min(factor, 1), nyquist_hz],
            [0, knee_hz / max(factor, 1), nyquist_hz],
        )
        areas = torch.tensor((edges_hz[2:] - edges_hz[:-2]) / 2, dtype=torch.float32)
        return build_triangular_filters(edges_hz, self.sample_rate, self.n_fft) / areas

    def extract_packed_frames(self, samples: Samples) -> Tensor:
        """Return the packed `Frames` of one recording of any length, one frame per hop."""
        waveform = torch.from_numpy(samples).to(self.window.device)
        chunks = waveform.split(CHUNK_FRAMES * self.hop_length)
        return torch.cat([self(chunk[None]).to_packed()[0, :CHUNK_FRAMES] for chunk in chunks])

    def forward(self, samples: Tensor) -> Frames:
        """Return the features of (recordings, samples)."""
        power = self.compute_power_spectrogram(samples)
        mel = power @ self.mel_filters
        return self.compute_frames(mel, self.compute_descriptors(samples, power))

    def compute_power_spectrogram(self, samples: Tensor) -> Tensor:
        """Return (recordings, frames, bins) for (recordings, samples)."""
        if self.settings.ignore_gain:
            samples = samples - samples.mean(-1, keepdim=True)
        frames = fft.frame_signal(samples, self.n_fft, self.hop_length)
        return fft.compute_power(fft.rfft(frames * self.window))

    def compute_frames(self, mel: Tensor, descriptor_values: list[Tensor]) -> Frames:
        """Return the features of a mel power spectrogram.

        Args:
            mel: (recordings, frames, n_mels).
            descriptor_values: the result of `compute_descriptors`, appended to every stream.
        """
        settings = self.settings
        mel_db = 10 * mel.clamp(min=_MIN_AMPLITUDE**2).log10()
        # Averaging cube roots keeps noise in a few filters from dominating the speech level.
        cube_roots = (mel_db[..., : self.telephone_mel_count] * (math.log(10) / 30)).exp()
        level_db = 30 * cube_roots.mean(-1).log10()
        is_speech = detect_speech_frames(level_db, self.hop_s)
        if settings.ignore_gain:
            level_db = level_db.clamp(min=level_db.amax(-1, keepdim=True) - _FRAME_RANGE_DB)
            mel_db = mel_db.clamp(min=level_db[..., None] - _FRAME_RANGE_DB)
        else:
            floor_db = mel_db.amax((-2, -1), keepdim=True) - _RECORDING_RANGE_DB
            mel_db = mel_db.clamp(min=floor_db.clamp(min=-100))

        stream_shape = (len(settings.bands), -1)
        static = cepstra = mel_db @ self.dct_basis
        if settings.ignore_gain:
            static = cepstra - level_db[..., None] * self.dct_basis.sum(0)
        static = static.unflatten(-1, stream_shape)[..., : settings.n_mfcc]
        if settings.centred_bands:
            centred = static[..., -settings.centred_bands :, :]  # a view, updated in place
            centred -= self._compute_sliding_mean(centred, is_speech)
        parts = [static]
        for order, count in enumerate((settings.deltas, settings.second_deltas), start=1):
            if count:
                leading = cepstra.unflatten(-1, stream_shape)[..., :count].flatten(-2)
                deltas = descriptors.compute_deltas(leading, settings.delta_frames, order)
                parts.append(deltas.unflatten(-1, stream_shape))
        parts += [part[..., None, :].expand(*static.shape[:-1], -1) for part in descriptor_values]
        return Frames(torch.cat(parts, -1), self._compute_weights(mel, is_speech), is_speech)

    def compute_descriptors(self, samples: Tensor, power: Tensor) -> list[Tensor]:
        """Return the enabled non-cepstral features, each of shape (recordings, frames, dims)."""
        settings, bin_hz = self.settings, self.sample_rate / self.n_fft
        values = [descriptors.compute_chroma(power, self.chroma_filters)] if settings.chroma else []
        if settings.zero_crossings:
            rate = descriptors.compute_zero_crossing_rate(samples, self.n_fft, self.hop_length)
            values.append(rate[..., None])
        if settings.pitch:
            values.append(descriptors.compute_peak_pitch_hz(power.sqrt(), bin_hz)[..., None])
        if settings.rolloff:
            values.append(descriptors.compute_rolloff_hz(power.sqrt(), bin_hz)[..., None])
        return values

    def remove_pauses(self, samples: Tensor, is_speech: Tensor) -> Tensor:
        """Return the samples near the frames that `is_speech` marks, or all if it marks none."""
        radius = round(_PAUSE_MARGIN_S / self.hop_s)
        is_kept = F.max_pool1d(is_speech[None].float(), 2 * radius + 1, 1, radius)[0] > 0
        is_kept = is_kept | ~is_kept.any()
        return samples[is_kept[:, None].expand(-1, self.hop_length).flatten()[: samples.shape[0]]]

    def _compute_sliding_mean(self, values: Tensor, is_speech: Tensor) -> Tensor:
        """Return the mean of the speech frames around each of (recordings, frames, ...)."""
        radius, frame_count = round(_CMN_RADIUS_S / self.hop_s), values.shape[1]
        masked = F.pad(values, (0, 1), value=1) * is_speech[..., None, None]  # the 1 counts frames
        cumulative = F.pad(masked.cumsum(1), (0, 0, 0, 0, 1, 0))
        indices = torch.arange(frame_count, device=values.device)
        starts, stops = (
            (indices - radius).clamp(min=0),
            (indices + radius + 1).clamp(max=frame_count),
        )
        sums = cumulative[:, stops] - cumulative[:, starts]
        return sums[..., :-1] / sums[..., -1:].clamp(min=1)

    def _compute_weights(self, mel: Tensor, is_speech: Tensor) -> Tensor:
        # A band whose upper edge is empty, as in telephone audio, gives mismatched cepstra and is
        # excluded, unless it is the strongest. The average omits the first and last frames,
        # where the truncation of the waveform adds broadband energy.
        edge_frames = min(math.ceil(self.n_fft / self.hop_length), (mel.shape[-2] - 1) // 2)
        average = mel[..., edge_frames : mel.shape[-2] - edge_frames, :].mean(-2, keepdim=True)
        top_power = average @ self.band_top_filters
        has_energy = top_power > average.mean(-1, keepdim=True) * 10 ** (_EMPTY_BAND_DB / 10)
        has_energy |= top_power == top_power.amax(-1, keepdim=True)
        is_scored = is_speech if self.settings.speech_only else torch.ones_like(is_speech)
        return is_scored[..., None].float() * has_energy
