"""The baselines of the recognition benchmark."""

import itertools
import random
import time

import torch
from torch import nn
from torch.nn import functional as F

from speechlab.text import mandarin

FRAMES_PER_S = 100


def build_normalised_conv(in_channels, out_channels, kernel_size=1, dilation=1):
    """Return a length-preserving convolution followed by batch normalisation."""
    padding = kernel_size // 2 * dilation
    conv = nn.Conv1d(in_channels, out_channels, kernel_size, padding=padding, dilation=dilation)
    return nn.Sequential(conv, nn.BatchNorm1d(out_channels))


class PaddedWaveNet(nn.Module):
    """The conventional implementation of `model=wavenet_classic`: Conv1d over padded batches."""

    def __init__(self, symbol_count):
        super().__init__()
        self.front_end = build_normalised_conv(60, 128)
        self.dilated = nn.ModuleList(
            build_normalised_conv(128, 256, 7, dilation) for dilation in [1, 2, 4, 8, 16] * 3
        )
        self.pointwise = nn.ModuleList(build_normalised_conv(128, 128) for _ in self.dilated)
        self.head = nn.Sequential(
            build_normalised_conv(128, 128), nn.Tanh(), nn.Conv1d(128, symbol_count, 1)
        )

    def forward(self, mfccs):
        """Return (frames, batch, symbols) log-probabilities for (batch, 60, frames)."""
        residual, skips = self.front_end(mfccs).tanh(), 0
        for dilated, pointwise in zip(self.dilated, self.pointwise, strict=True):
            signal, gate = dilated(residual).chunk(2, dim=1)
            output = pointwise(signal.tanh() * gate.sigmoid()).tanh()
            residual, skips = residual + output, skips + output
        return self.head(skips).log_softmax(1).permute(2, 0, 1)


def measure_classic_training_speed(
    durations_s, pad_to_corpus, batch_size=8, seconds=12, device="cpu"
):
    """Return audio seconds trained per second in float32, on random batches with no loading."""
    rng, network = random.Random(0), PaddedWaveNet(symbol_count=40).to(device)
    optimizer = torch.optim.Adam(network.parameters())

    def train_batch(batch_durations_s):
        lengths = [round(duration_s * FRAMES_PER_S) for duration_s in batch_durations_s]
        padded_length = round(max(durations_s) * FRAMES_PER_S) if pad_to_corpus else max(lengths)
        target_lengths = [length // 15 for length in lengths]
        log_probs = network(torch.randn(batch_size, 60, padded_length, device=device))
        optimizer.zero_grad()
        targets = torch.randint(1, 40, (sum(target_lengths),), device=device)
        F.ctc_loss(log_probs, targets, lengths, target_lengths).backward()
        optimizer.step()
        return sum(lengths) / FRAMES_PER_S

    batches = (rng.sample(durations_s, batch_size) for _ in itertools.count())
    train_batch(next(batches))
    if device == "cuda":  # cuDNN plans for each new shape, a cost that a long run amortises
        warmup_batches = list(itertools.islice(batches, 40))
        for batch in warmup_batches:
            train_batch(batch)
        batches = itertools.cycle(warmup_batches)
    start, audio_s = time.perf_counter(), 0
    while (elapsed_s := time.perf_counter() - start) < seconds:
        audio_s += train_batch(next(batches))
    return audio_s / elapsed_s


def convert_to_phones(text):
    """Return the phones of Chinese `text`, so homophones and traditional forms are not errors."""
    characters = "".join(character for character in text if "一" <= character <= "鿿")
    return mandarin.to_phones(mandarin.to_pinyin(characters))
