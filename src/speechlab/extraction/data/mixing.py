"""Mixing of a training batch on the training device, from a loader's crops and random draws."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from speechlab.audio.augmentation import synthetic
from speechlab.audio.augmentation.waveform import apply_impulse_response
from speechlab.audio.fft import compute_waveform_fft

EQUALISER_COUNT = 256


class Labels(NamedTuple):
    """The labels of a training batch. A class is one speaker at one speed factor."""

    is_present: Tensor  # (batch,): whether the target is in the mixture
    has_sources: Tensor  # (batch,): false for listed 2T-AT trials, whose sources are unknown
    enrolment_class: Tensor  # (enrolments,)
    first_source_class: Tensor  # (batch,): -1 if unknown


class Batch(NamedTuple):
    """The input of a training step."""

    mixture: Tensor  # (batch, samples)
    sources: Tensor  # (batch, 2, samples): a present target is first; a missing source is zero
    enrolment: Tensor  # (enrolments, samples), for the first rows
    labels: Labels


class UnmixedBatch(NamedTuple):
    """The crops and augmentation parameters of a `Batch`. The last crops are the enrolments."""

    crops: Tensor  # concatenated; resampling each to `sample_count` changes its speed
    crop_lengths: np.ndarray
    sample_count: int
    equaliser_indices: Tensor  # (crops,)
    equaliser_scales: Tensor  # (crops, 1), in dB
    impulse_responses: list[tuple[int, Tensor, int]]  # crop index, response, direct path index
    source_indices: Tensor  # (batch, 2), into the crops
    gains: Tensor  # (batch, 2, 1)
    # The row, the source that speaks first, its last sample, and the other source's first sample.
    turn_changes: list[tuple[int, ...]]
    noise: Tensor | None  # (batch, samples), scaled for speech of unit power
    narrowband_rows: Tensor  # the rows that are low-pass filtered at `cutoff_bin`
    cutoff_bin: int
    labels: Labels


def mix_batch(unmixed: UnmixedBatch) -> Batch:
    """Return the augmented mixtures, without synchronising the host with the device."""
    crops, length = _augment_crops(unmixed), unmixed.sample_count
    sources = crops.index_select(0, unmixed.source_indices.flatten()).view(-1, 2, length)
    sources.mul_(unmixed.gains)
    for row, first_source, first_stop, second_start in unmixed.turn_changes:
        sources[row, first_source, first_stop:].zero_()
        sources[row, 1 - first_source, :second_start].zero_()
    mixture = sources[:, 0] + sources[:, 1]
    if unmixed.noise is not None:
        mixture += unmixed.noise * mixture.square().mean(1, keepdim=True).sqrt()
    if len(rows := unmixed.narrowband_rows):
        spectra = compute_waveform_fft(torch.cat([sources[rows], mixture[rows, None]], 1))
        filtered = compute_waveform_fft(spectra[..., : unmixed.cutoff_bin], length, inverse=True)
        sources[rows], mixture[rows] = filtered[:, :2], filtered[:, 2]
    enrolment = crops[-len(unmixed.labels.enrolment_class) :]
    return Batch(mixture, sources, enrolment, unmixed.labels)


def _augment_crops(unmixed: UnmixedBatch) -> Tensor:
    """Return (crops, samples) after speed perturbation and equalisation in one FFT, and reverb."""
    crops = unmixed.crops.float().split(unmixed.crop_lengths.tolist())
    length, device = unmixed.sample_count, unmixed.crops.device
    bin_count = length // 2 + 1
    spectra = torch.zeros(len(crops), bin_count, dtype=torch.complex64, device=device)
    norms = torch.empty(len(crops), device=device)
    for index, crop in enumerate(crops):
        spectrum = compute_waveform_fft(crop)[:bin_count]
        spectra[index, : len(spectrum)] = spectrum
        # The cached recording has unit active level, so the crop's RMS is preserved.
        norms[index] = crop.norm() * math.sqrt(length / len(crop))
    log_gains = _build_equalisers(bin_count, device).index_select(0, unmixed.equaliser_indices)
    spectra *= log_gains.mul_(unmixed.equaliser_scales).exp_()
    waveforms = compute_waveform_fft(spectra, length, inverse=True)
    waveforms *= (norms / (waveforms.norm(dim=1) + 1e-9))[:, None]
    for index, response, delay in unmixed.impulse_responses:
        waveforms[index] = apply_impulse_response(waveforms[index], response, delay)
    return waveforms


@lru_cache(maxsize=1)
def _build_equalisers(bin_count: int, device: torch.device) -> Tensor:
    """Return a fixed table (EQUALISER_COUNT, bins) of natural-log gains, scaled to 1 dB."""
    rng = np.random.default_rng(0)
    curves = [
        synthetic.sample_equaliser_db(rng, bin_count, math.log(10) / 20)
        for _ in range(EQUALISER_COUNT)
    ]
    return torch.from_numpy(np.array(curves, np.float32)).to(device)
