"""Pitch and duration modification by Praat's overlap-add resynthesis."""

from pathlib import Path

import numpy as np
import parselmouth
from parselmouth.praat import call

from speechlab.audio.io import Samples, as_samples, to_recording
from speechlab.audio.pitch import estimate_pitch_range, sample_voiced_f0
from speechlab.errors import require

TierPoints = tuple[np.ndarray, np.ndarray]  # times in seconds, and values

_ANALYSIS_SAMPLE_RATE = 16000
_MAX_DURATION_RATIO = 2.9  # Praat's output is limited to three times the input's duration


def resynthesise_audio(
    audio_path: Path,
    pitch_points: TierPoints,
    duration_points: TierPoints,
    turn_spans_s: np.ndarray | None,
) -> tuple[Samples, int]:
    """Return the modified samples and the sample rate of the file.

    Args:
        pitch_points: the target F0 in Hz.
        duration_points: the local time-stretch factors.
        turn_spans_s: in a dialogue, the (turns, 2) spans outside which the pitch is kept.
    """
    analysis_samples, sample_rate, _ = to_recording(audio_path, _ANALYSIS_SAMPLE_RATE)
    sound = parselmouth.Sound(as_samples(audio_path, sample_rate), sample_rate)
    last_point_s = pitch_points[0][-1]
    require(
        sound.xmax > last_point_s,
        f"{audio_path} lasts {sound.xmax:.2f} s, but its TextGrid has a vowel at "
        f"{last_point_s:.2f} s.",
    )
    duration_ratio = 1 + np.trapezoid(duration_points[1] - 1, duration_points[0]) / sound.xmax
    require(
        duration_ratio < _MAX_DURATION_RATIO,
        f"The resynthesis would last {duration_ratio:.1f} times as long as {audio_path}, and "
        f"Praat requires a ratio below {_MAX_DURATION_RATIO}. Use smaller scale factors.",
    )
    range_hz = estimate_pitch_range(sample_voiced_f0(analysis_samples, _ANALYSIS_SAMPLE_RATE))
    manipulation = call(sound, "To Manipulation", 0.01, *range_hz)
    pitch_tier = call(manipulation, "Extract pitch tier")
    for start_s, end_s in [(0, sound.xmax)] if turn_spans_s is None else turn_spans_s.tolist():
        call(pitch_tier, "Remove points between", start_s, end_s)
    duration_tier = call("Create DurationTier", "model", 0, sound.xmax)
    for tier_type, tier, (times_s, values) in (
        ("pitch", pitch_tier, pitch_points),
        ("duration", duration_tier, duration_points),
    ):
        for time_s, value in zip(times_s.tolist(), values.tolist(), strict=True):
            call(tier, "Add point", time_s, value)
        call([manipulation, tier], f"Replace {tier_type} tier")
    samples = call(manipulation, "Get resynthesis (overlap-add)").values[0]
    return (samples / max(np.abs(samples).max(), 1)).astype(np.float32), sample_rate
