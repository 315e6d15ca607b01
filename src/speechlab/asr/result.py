"""The results that a recogniser returns."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Word:
    """A word with its time span, or a character in a script without spaces."""

    text: str
    start_s: float
    end_s: float
    confidence: float  # the geometric mean of its units' posteriors, in [0, 1]
    speaker: str | None = None  # set by an identifier; `unknown` for an unenrolled speaker


@dataclass(frozen=True)
class Alternative:
    """An n-best hypothesis, with its beam search score in the log domain."""

    text: str
    score: float


@dataclass(frozen=True)
class Transcript:
    """The text and timed words of one recording."""

    text: str
    words: list[Word] = field(default_factory=list)
    duration_s: float = 0.0
    alternatives: list[Alternative] = field(default_factory=list)  # best first, if n_best > 1
