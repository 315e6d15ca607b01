"""Additive noise and reverberation, and the user's directories of noises and impulse responses."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from speechlab.audio.fft import compute_waveform_fft
from speechlab.audio.io import AudioError, Samples, find_audio_files, read_audio
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require
from speechlab.files import StrPath, require_existing_path

_EPSILON = 1e-12


def add_noise(speech: Samples, noise: Samples, snr_db: float, rng: np.random.Generator) -> Samples:
    """Return `speech` plus a random segment of `noise` at `snr_db`. A short noise is looped."""
    segment = np.take(noise, rng.integers(len(noise)) + np.arange(len(speech)), mode="wrap")
    power_ratio = np.square(speech).mean() / (np.square(segment).mean() + _EPSILON)
    return speech + segment * np.float32(np.sqrt(power_ratio / 10 ** (snr_db / 10)))


def add_reverb(speech: Samples, response: Samples) -> Samples:
    """Return `speech` convolved with an impulse response, with its timing, length and energy."""
    dry, impulse_response = (
        torch.from_numpy(np.array(waveform, np.float32)) for waveform in (speech, response)
    )
    return apply_impulse_response(dry, impulse_response, find_direct_path_index(response)).numpy()


def find_direct_path_index(response: Samples) -> int:
    """Return the index of the direct path: the sample with the largest magnitude."""
    return int(np.abs(response).argmax())


def apply_impulse_response(speech: Tensor, response: Tensor, delay: int) -> Tensor:
    """Return `speech` convolved with `response` and rescaled to its energy, on any device.

    torchaudio's `fftconvolve` is not used: on a CPU it is about three times slower even when
    padded to a power of two, and this runs for every reverberant source of a training batch.
    Unpadded, it also hits sizes, such as 50,600, at which torch 2.16's CPU `irfft` is inaccurate.

    Args:
        speech: (samples,). The result has the same shape.
        response: (taps,) impulse response.
        delay: the index of the direct path, by which the result is advanced.
    """
    fft_size = 1 << (len(speech) + len(response)).bit_length()
    spectrum = compute_waveform_fft(speech, fft_size) * compute_waveform_fft(response, fft_size)
    wet = compute_waveform_fft(spectrum, inverse=True)[delay : delay + len(speech)]
    return wet * (speech.square().sum() / (wet.square().sum() + _EPSILON)).sqrt()


class AudioBank:
    """The noises or impulse responses in a directory, with an LRU cache of their samples.

    Every file is validated at construction. Create one with `load_audio_bank`.
    """

    def __init__(self, directory: StrPath, sample_rate: int) -> None:
        self.sample_rate = sample_rate
        self.paths: list[Path] = []
        self.load_errors: list[str] = []
        for path in find_audio_files(require_existing_path(directory, "The directory")):
            try:
                if not _read_current_audio(path, sample_rate).any():
                    raise AudioError(f"{path}: is silent")
                self.paths.append(path)
            except AudioError as error:
                self.load_errors.append(str(error))
        first_errors = " ".join(self.load_errors[:3])
        require(self.paths, f"{directory} contains no usable audio. {first_errors}".strip())

    def sample_waveform(self, rng: np.random.Generator) -> Samples:
        """Return the samples of a random file. They are cached: do not modify them."""
        return _read_current_audio(self.paths[rng.integers(len(self.paths))], self.sample_rate)


def load_audio_bank(
    directory: StrPath | None, sample_rate: int, diagnostics: Diagnostics
) -> AudioBank | None:
    """Return the noises or impulse responses in `directory`, or None if it is not given.

    Unreadable and silent files are added to `diagnostics`.
    """
    if not directory:
        return None
    bank = AudioBank(directory, sample_rate)
    for error in bank.load_errors:
        diagnostics.add_problem("Unusable noise or impulse response", error)
    return bank


def _read_current_audio(path: Path, sample_rate: int) -> Samples:
    return _read_cached_audio(path, sample_rate, path.stat().st_ctime_ns if path.exists() else 0)


@lru_cache(maxsize=128)
def _read_cached_audio(path: Path, sample_rate: int, ctime_ns: int) -> Samples:
    """Read a file. `ctime_ns` is part of the cache key, so that a modified file is reread."""
    return read_audio(path, sample_rate)
