"""The output of decoding: CTC spikes, grouped into words and hypotheses."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from speechlab.text.scripts import is_mostly_han_or_kana, split_tokens


class Spike(NamedTuple):
    """The frame at which a unit is first emitted, and its log-probability there."""

    unit: str
    frame: int
    score: float


class DecodedWord(NamedTuple):
    """A word, or a multi-word hotword, with the spikes of its units."""

    text: str
    spikes: list[Spike]


class Hypothesis(NamedTuple):
    """A word sequence with its beam search score, which is 0 where there was no beam search."""

    score: float
    words: list[DecodedWord]


def split_at_spaces(spikes: Iterable[Spike]) -> list[list[Spike]]:
    """Return the runs of spikes between space tokens."""
    runs = groupby(spikes, lambda spike: spike.unit == " ")
    return [list(run) for is_space, run in runs if not is_space]


def split_compound_words(words: Iterable[DecodedWord], han_only: bool) -> Iterator[DecodedWord]:
    """Yield `words`, with phrases split into words and words of unspaced scripts into characters.

    An entry whose spikes can't be assigned to its parts is yielded unchanged. With `han_only`,
    Han and kana are split into characters, but Thai and similar scripts are not.
    """
    for text, spikes in words:
        parts, runs = text.split(), split_at_spaces(spikes)
        if len(parts) != len(runs):
            parts, runs = [text], [spikes]
        for part, run in zip(parts, runs, strict=True):
            if han_only and not is_mostly_han_or_kana(part):
                yield DecodedWord(part, run)
            else:
                yield from _split_unspaced_text(part, run)


def _split_unspaced_text(text: str, spikes: list[Spike]) -> list[DecodedWord]:
    tokens = split_tokens(text)
    # A toned unit ends a syllable, and an upper-case unit is a Latin letter.
    character_ends = [
        index + 1
        for index, spike in enumerate(spikes)
        if len(spikes) == len(text) or spike.unit[-1] in "12345" or spike.unit.isupper()
    ]
    if len(tokens) < 2 or not len(character_ends) == len(text) == sum(map(len, tokens)):
        return [DecodedWord(text, spikes)]
    ends = [character_ends[length - 1] for length in accumulate(map(len, tokens))]
    return [
        DecodedWord(token, spikes[start:end])
        for token, (start, end) in zip(tokens, pairwise([0, *ends]), strict=True)
    ]
