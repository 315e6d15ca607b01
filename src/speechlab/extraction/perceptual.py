"""Perceptual scores of extracted speech: intelligibility (STOI) and quality (PESQ)."""

import warnings
from importlib.util import find_spec

import soxr

from speechlab.audio.io import Samples

_NARROWBAND_RATE, _WIDEBAND_RATE = 8000, 16000
_MAX_PESQ_S = 20  # the reference code overflows a fixed array beyond 50 utterances


def compute_stoi(output: Samples, reference: Samples, sample_rate: int) -> float | None:
    """Return STOI (Taal et al., 2011), or None if `reference` has too little speech for it."""
    from pystoi import stoi

    if len(reference) < sample_rate // 2:
        return None
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        try:
            return float(stoi(reference, output, sample_rate))
        except RuntimeWarning:
            return None


def compute_pesq(output: Samples, reference: Samples, sample_rate: int) -> float | None:
    """Return PESQ (ITU-T P.862), which is wideband if `sample_rate` is at least 16 kHz.

    The result is None if the `pesq` extra is not installed, or if PESQ finds no speech.
    """
    if not (find_spec("pesq") and output.any()):
        return None
    from pesq import PesqError, pesq

    rate, mode = (
        (_WIDEBAND_RATE, "wb") if sample_rate >= _WIDEBAND_RATE else (_NARROWBAND_RATE, "nb")
    )
    reference, output = (
        soxr.resample(samples[: _MAX_PESQ_S * sample_rate], sample_rate, rate)
        for samples in (reference, output)
    )
    try:
        return float(pesq(rate, reference, output, mode))
    except PesqError:
        return None
