"""The results of identification and diarization. Their fields are the `--json` format."""

import re
from dataclasses import dataclass

UNKNOWN_SPEAKER = "unknown"  # printed where `speaker` is None


@dataclass(frozen=True)
class Identification:
    """The open-set identification of one recording."""

    speaker: str | None  # None for an unenrolled speaker, or for too little speech
    confidence: float  # the probability that the first entry of `scores` is the speaker
    scores: dict[str, float]  # by speaker, in descending order
    speech_s: float


@dataclass(frozen=True)
class Verification:
    """The decision on the claim that a recording is of `speaker`."""

    speaker: str
    accepted: bool
    confidence: float
    score: float
    speech_s: float


@dataclass(frozen=True)
class Turn:
    """A segment of one speaker's speech between pauses or speaker changes."""

    start_s: float
    end_s: float
    speaker: str | None  # None for an unenrolled speaker
    confidence: float


@dataclass(frozen=True)
class SpeakerSegment:
    """A segment of a diarization."""

    start_s: float
    end_s: float
    speaker: str  # an enrolled speaker's label, or `speaker_N`


def format_rttm_line(file_id: str, turn: Turn | SpeakerSegment) -> str:
    """Return the RTTM `SPEAKER` record of `turn`. Whitespace in a field becomes `_`."""
    file_id = re.sub(r"\s", "_", file_id)
    speaker = re.sub(r"\s", "_", turn.speaker or UNKNOWN_SPEAKER)
    onset_and_duration = f"{turn.start_s:.3f} {turn.end_s - turn.start_s:.3f}"
    return f"SPEAKER {file_id} 1 {onset_and_duration} <NA> <NA> {speaker} <NA> <NA>"
