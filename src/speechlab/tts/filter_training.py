"""Training of a voice's learnt filter through the vocoder, against the recorded waveforms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from speechlab.audio.features import build_triangular_filters, compute_mel_edges_hz
from speechlab.audio.fft import compute_power
from speechlab.tts.data.sentences import AlignedSentence
from speechlab.tts.models.acoustic_features import BANDS, CEPSTRUM, PITCH
from speechlab.tts.predictor import Voice

_CROP_FRAMES, _CROPS_PER_BATCH = 100, 6
_MAX_EPOCHS = 8  # a small corpus needs fewer steps
_LEARNING_RATE, _ADAM_BETAS, _DECAY_FRACTION = 8e-3, (0.8, 0.99), 0.6
_POWER_FLOOR = 1e-8


class _Resolution(NamedTuple):
    window_s: float
    hop_s: float
    mel_count: int


# The first resolves the low harmonics, and the second bursts and pitch periods.
_RESOLUTIONS = (_Resolution(0.032, 0.01, 64), _Resolution(0.008, 0.004, 24))


class LogMelSpectrogram(nn.Module):
    """Maps (samples,) to (frames, mels) log powers at one resolution."""

    window: Tensor
    filters: Tensor

    def __init__(self, sample_rate: int, resolution: _Resolution) -> None:
        super().__init__()
        self.hop = round(resolution.hop_s * sample_rate)
        width = 32 * round(resolution.window_s * sample_rate / 32)  # a fast FFT size
        edges_hz = compute_mel_edges_hz(sample_rate, resolution.mel_count)
        self.register_buffer("window", torch.hann_window(width) / width**0.5, persistent=False)
        filters = build_triangular_filters(edges_hz, sample_rate, width)
        self.register_buffer("filters", filters, persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        spectra = torch.fft.rfft(samples.unfold(0, len(self.window), self.hop) * self.window)
        return (compute_power(spectra) @ self.filters + _POWER_FLOOR).log()


class WaveformLoss(nn.Module):
    """The multi-resolution STFT loss: the mean absolute error of log-mel spectrograms."""

    def __init__(self, sample_rate: int) -> None:
        super().__init__()
        self.spectrograms = nn.ModuleList(LogMelSpectrogram(sample_rate, r) for r in _RESOLUTIONS)

    def forward(self, samples: Tensor, reference: Tensor) -> Tensor:
        errors = [(layer(samples) - layer(reference)).abs().mean() for layer in self.spectrograms]
        return torch.stack(errors).sum()


def resynthesise_recording(
    voice: Voice, predicted: Tensor, recorded: Tensor, noise: Tensor
) -> Tensor:
    """Return samples that are differentiable in the `predicted` cepstrum and the learnt filter.

    They have the pitch of the `recorded` features, so that their harmonics are the recording's.
    """
    excitation = predicted[:, BANDS.start : PITCH].detach()
    features = torch.cat([predicted[:, CEPSTRUM], excitation, recorded[:, PITCH:].float()], 1)
    return voice.vocoder(features, noise, voice.predict_corrections(predicted))


@torch.enable_grad()
def train_filter(
    voice: Voice,
    sentences: Sequence[AlignedSentence],
    waveforms: Sequence[np.ndarray],
    max_steps: int,
    seed: int,
) -> None:
    """Train `voice.filter` in place, on the voice's predictions at the aligned durations.

    Args:
        waveforms: each sentence's preprocessed samples, (frames, hop).
    """
    assert voice.filter
    device, generator = voice.track_means.device, torch.Generator().manual_seed(seed)
    predicted, recorded_pitch, frames = (
        torch.from_numpy(np.concatenate(arrays)).to(device)
        for arrays in (
            [voice.predict_features(s.tokens, s.durations) for s in sentences],
            [s.features[:, PITCH:] for s in sentences],
            waveforms,
        )
    )
    epoch_steps = len(frames) / (_CROP_FRAMES * _CROPS_PER_BATCH)
    step_count = min(max_steps, round(_MAX_EPOCHS * epoch_steps))
    loss_function = WaveformLoss(voice.sample_rate).to(device)
    was_trainable = voice.filter.to_corrections.weight.requires_grad
    parameters = list(voice.filter.requires_grad_().parameters())
    optimizer = torch.optim.AdamW(parameters, _LEARNING_RATE, _ADAM_BETAS, fused=True)
    optimizer.zero_grad()
    for step in range(step_count):
        decay = min((1 - step / step_count) / _DECAY_FRACTION, 1)
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * decay
        starts = torch.randint(len(frames), (_CROPS_PER_BATCH, 1), generator=generator)
        rows = ((starts + torch.arange(_CROP_FRAMES)).flatten() % len(frames)).to(device)
        reference = frames[rows].flatten().float()
        noise = torch.randn(len(reference), generator=generator).to(device)
        samples = resynthesise_recording(voice, predicted[rows], recorded_pitch[rows], noise)
        loss_function(samples, reference).backward()
        nn.utils.clip_grad_norm_(parameters, 1, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
    voice.filter.requires_grad_(was_trainable)
