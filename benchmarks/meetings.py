"""Simulated meetings: turns of several speakers' read speech, with their reference segments."""

import numpy as np

from speechlab.audio.vad import find_runs

SAMPLE_RATE = 16000
HOP_LENGTH = 160
SPEECH_RANGE_DB = 30
MIN_PAUSE_FRAMES = 50
TURN_RANGE_S = (1, 12)
GAP_RANGE_S = (-0.2, 1)  # a negative gap is an overlap
GAIN_RANGE_DB = (-6, 6)
NOISE_RMS = 1e-3  # 34 dB below the speech


def compute_levels_db(samples):
    frames = samples[: len(samples) // HOP_LENGTH * HOP_LENGTH].reshape(-1, HOP_LENGTH)
    return 10 * np.log10(np.convolve(frames.var(1), np.ones(5) / 5, "same") + 1e-12)


def find_speech_spans(samples):
    """Return the (spans, 2) sample ranges of speech, by energy, without pauses of 0.5 s or more."""
    levels_db = compute_levels_db(samples)
    is_speech = levels_db > levels_db.max() - SPEECH_RANGE_DB
    for start, end in find_runs(~is_speech):
        is_speech[start:end] = start > 0 and end < min(start + MIN_PAUSE_FRAMES, len(is_speech))
    return find_runs(is_speech) * HOP_LENGTH


def split_into_turns(samples, rng):
    """Yield consecutive parts of `samples` of log-uniform duration, cut at energy minima."""
    levels_db, start = compute_levels_db(samples), 0
    while True:
        end = start + round(100 * np.exp(rng.uniform(*np.log(TURN_RANGE_S))))
        if end + 150 > len(levels_db):
            yield samples[start * HOP_LENGTH :]
            return
        end += int(levels_db[end : end + 50].argmin())
        yield samples[start * HOP_LENGTH : end * HOP_LENGTH]
        start = end


def simulate_meeting(recordings_by_speaker, duration_s, rng):
    """Return the samples and the (start_s, end_s, speaker) segments of one meeting.

    Every speaker has a turn. After that, the speakers' turn probabilities are unequal. The meeting
    ends after `duration_s`, or when the recordings are exhausted.
    """
    pending_turns = {}
    for speaker, recordings in recordings_by_speaker.items():
        samples = np.concatenate([recording / recording.std() for recording in recordings])
        gain = 0.05 * 10 ** (rng.uniform(*GAIN_RANGE_DB) / 20)
        pending_turns[speaker] = list(split_into_turns(gain * samples, rng))
    speakers = list(pending_turns)
    weights = dict(zip(speakers, rng.uniform(1, 4, len(speakers)), strict=True))
    turns, segments, start, speaker = [], [], 0, None
    while start < duration_s * SAMPLE_RATE and (
        active := [s for s in speakers if pending_turns[s]]
    ):
        candidates = [s for s in active if s != speaker] or active
        probabilities = np.array([weights[s] for s in candidates])
        speaker = candidates[rng.choice(len(candidates), p=probabilities / probabilities.sum())]
        speaker = speakers[len(turns)] if len(turns) < len(speakers) else speaker
        turn = pending_turns[speaker].pop(0)
        turns.append((start, turn))
        segments += [(*(start + span) / SAMPLE_RATE, speaker) for span in find_speech_spans(turn)]
        start += len(turn) + round(rng.uniform(*GAP_RANGE_S) * SAMPLE_RATE)
    meeting = rng.normal(0, NOISE_RMS, start + SAMPLE_RATE).astype(np.float32)
    for start, turn in turns:
        meeting[start : start + len(turn)] += turn
    return meeting, segments
