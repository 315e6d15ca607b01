"""Level normalisation and silence trimming of one utterance."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from speechlab.audio.io import AudioError, Samples
from speechlab.audio.level import compute_frame_levels_db
from speechlab.audio.mel_cepstrum import compute_hop_length
from speechlab.audio.pitch import estimate_pitch_range, sample_voiced_f0, track_pitch
from speechlab.audio.segmentation import compute_trim_mask
from speechlab.audio.vad import find_runs

_TARGET_RMS = 10 ** (-23 / 20)  # of voiced frames
_MAX_PEAK = 0.99
_PITCH_HOP_S = 0.01
_MIN_VOICED_FRAMES = 6
_DYNAMIC_RANGE_DB = 30
_MIN_SNR_DB = 12


@dataclass(frozen=True)
class PreprocessedAudio:
    """A normalised and trimmed waveform, with one value per 5 ms frame in the other fields."""

    samples: Samples
    f0_hz: np.ndarray  # 0 in unvoiced frames
    source_frames: np.ndarray  # each frame's index in the original recording


def preprocess_waveform(samples: Samples, sample_rate: int) -> PreprocessedAudio:
    """Return `samples` at the target level, with silence trimmed and long pauses shortened.

    Raises:
        AudioError: if there is no voiced speech.
    """
    hop = compute_hop_length(sample_rate)
    samples = np.pad(samples - samples.mean(), (0, -len(samples) % hop))
    level_db = compute_frame_levels_db(samples, hop)
    f0_hz = _estimate_f0(samples, sample_rate, np.arange(len(level_db)) * hop / sample_rate)
    speech_db = np.quantile(level_db[f0_hz > 0], 0.9) if f0_hz.any() else 0
    is_audible = level_db > speech_db - _DYNAMIC_RANGE_DB
    is_voiced = ndimage.binary_opening((f0_hz > 0) & is_audible, np.ones(_MIN_VOICED_FRAMES))
    if not is_voiced.any():
        raise AudioError("no voiced speech was detected")
    is_speech = is_audible & (level_db > np.quantile(level_db, 0.02) + _MIN_SNR_DB)
    is_kept = compute_trim_mask(is_voiced, is_speech)

    frames = samples.reshape(-1, hop).copy()
    gain = _TARGET_RMS / np.sqrt(np.square(frames[is_voiced]).mean())
    fade = np.linspace(0, 1, hop, dtype=np.float32)
    for start, end in find_runs(~is_kept):
        if start > 0 and end < len(is_kept):  # the cross-fade prevents a click
            frames[end] = fade * frames[end] + (1 - fade) * frames[start]
    trimmed = frames[is_kept].ravel()
    gain = min(gain, _MAX_PEAK / np.abs(trimmed).max())
    return PreprocessedAudio(
        trimmed * np.float32(gain), (f0_hz * is_audible)[is_kept], np.flatnonzero(is_kept)
    )


def _estimate_f0(samples: Samples, sample_rate: int, times_s: np.ndarray) -> np.ndarray:
    # The range is estimated per recording, so that editing a corpus invalidates no other's cache.
    range_hz = estimate_pitch_range(sample_voiced_f0(samples, sample_rate))
    pitch_times_s, f0_hz = track_pitch(samples, sample_rate, _PITCH_HOP_S, range_hz)
    is_voiced = f0_hz > 0
    if not is_voiced.any():
        return np.zeros(len(times_s))
    contour = np.interp(times_s, pitch_times_s[is_voiced], f0_hz[is_voiced])
    return contour * (np.interp(times_s, pitch_times_s, is_voiced, 0, 0) >= 0.5)
