"""Whisper's encoder (Radford et al., 2022), run at the audio's length instead of on 30 s.

It is written out here because the one in `transformers` accepts only padded input, and because
importing that library would add seconds to every transcription.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.asr.encoders.base import SAMPLE_RATE, SpeechEncoder
from speechlab.audio import fft

_N_FFT, _MEL_HOP = 400, 160
_LOG_RANGE = 8  # Whisper's floor, 80 dB below the maximum
_PEAK_LOG_POWER = 1.0  # typical of Whisper's input; scaling to it makes the gain irrelevant
_SILENCE_LEVEL = (_PEAK_LOG_POWER - _LOG_RANGE + 4) / 4
_PADDING_FRAMES = 16


class _SelfAttention(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.q_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(3))
        self.k_proj = nn.Linear(width, width, bias=False)

    def forward(self, hidden: Tensor, key_bias: Tensor | None) -> Tensor:
        query, key, value = (
            projection(hidden).unflatten(1, (self.head_count, -1)).transpose(0, 1)[None]
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        heads = F.scaled_dot_product_attention(query, key, value, key_bias)[0]
        return self.out_proj(heads.transpose(0, 1).flatten(1))


class _Layer(nn.Module):
    def __init__(self, width: int, head_count: int, hidden_size: int) -> None:
        super().__init__()
        self.self_attn = _SelfAttention(width, head_count)
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, hidden_size), nn.Linear(hidden_size, width)

    def forward(self, hidden: Tensor, key_bias: Tensor | None = None) -> Tensor:
        hidden = hidden + self.self_attn(self.self_attn_layer_norm(hidden), key_bias)
        return hidden + self.fc2(F.gelu(self.fc1(self.final_layer_norm(hidden))))


class WhisperEncoder(SpeechEncoder):
    """Log-mels, two convolutions, sinusoidal positions and pre-norm Transformer layers."""

    default_depths = (2 / 3, 5 / 6, 1)
    window: Tensor
    filters: Tensor

    def __init__(self, architecture: dict[str, Any], layer_count: int) -> None:
        from torchaudio.functional import melscale_fbanks

        super().__init__()
        self.width, n_mels = architecture["d_model"], architecture["num_mel_bins"]
        self.register_buffer("window", torch.hann_window(_N_FFT), persistent=False)
        filters = melscale_fbanks(
            _N_FFT // 2 + 1, 0, SAMPLE_RATE / 2, n_mels, SAMPLE_RATE, "slaney", "slaney"
        )
        self.register_buffer("filters", filters, persistent=False)
        self.conv1 = nn.Conv1d(n_mels, self.width, 3, padding=1)
        self.conv2 = nn.Conv1d(self.width, self.width, 3, stride=2, padding=1)
        self.max_window_frames = architecture["max_source_positions"]
        self.embed_positions = nn.Embedding(self.max_window_frames, self.width)
        sizes = architecture["encoder_attention_heads"], architecture["encoder_ffn_dim"]
        self.layers = nn.ModuleList(_Layer(self.width, *sizes) for _ in range(layer_count))

    def get_layers(self) -> nn.ModuleList:
        return self.layers

    def compute_log_mel(self, samples: Tensor) -> Tensor:
        """Return Whisper's (frames, n_mels) input, at a fixed peak level."""
        frames = fft.frame_signal(samples, _N_FFT, _MEL_HOP)[: len(samples) // _MEL_HOP]
        power = fft.compute_power(fft.rfft(frames * self.window)) @ self.filters
        log_power = power.clamp(min=1e-20).log10()
        return ((log_power - log_power.max()).clamp(min=-_LOG_RANGE) + _PEAK_LOG_POWER + 4) / 4

    def embed_log_mel(self, log_mel: Tensor) -> Tensor:
        """Return the first layer's (frames / 2, width) input for (frames, n_mels)."""
        hidden = self._convolve_log_mel(log_mel)
        return hidden + self.embed_positions.weight[: len(hidden)]

    def embed_waveform(self, samples: Tensor) -> Tensor:
        return self.embed_log_mel(self.compute_log_mel(samples))

    def encode_waveform(self, samples: Tensor, layer_count: int) -> list[Tensor]:
        """Return the embedding and the layer outputs, as if `samples` were padded to 30 s.

        Whisper attends to its padding, and its features degrade without any. A few frames of
        silence stand for all of it, each with the attention weight of the span around it.
        """
        hidden = self.embed_waveform(samples)
        frame_count, key_bias = len(hidden), None
        if count := min(_PADDING_FRAMES, self.max_window_frames - frame_count):
            span = (self.max_window_frames - frame_count) / count
            positions = frame_count + (torch.arange(count, device=hidden.device) + 0.5) * span
            silence = hidden.new_full((6, self.conv1.in_channels), _SILENCE_LEVEL)
            padding = self._convolve_log_mel(silence)[1] + self.embed_positions(positions.long())
            hidden = torch.cat([hidden, padding])
            key_bias = F.pad(hidden.new_zeros(1, frame_count), (0, count), value=math.log(span))
        outputs = [hidden]
        for index in range(layer_count):
            outputs.append(self.layers[index](outputs[-1], key_bias))
        return [output[:frame_count] for output in outputs]

    def _convolve_log_mel(self, log_mel: Tensor) -> Tensor:
        return F.gelu(_convolve_rows(self.conv2, F.gelu(_convolve_rows(self.conv1, log_mel))))


def _convolve_rows(convolution: nn.Conv1d, rows: Tensor) -> Tensor:
    """Return `convolution` of (frames, channels), as a product: CPU kernels compile per length."""
    windows = F.pad(rows, (0, 0, 1, 1)).unfold(0, 3, convolution.stride[0])
    return F.linear(windows.flatten(1), convolution.weight.flatten(1), convolution.bias)
