"""A lexicon whose phones are aligned to its letters, so that new words follow by analogy."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Self

import numpy as np

_SEPARATOR = "\n"
_MAX_CONTEXT = 4  # letters on each side
_MAX_VOTES = 25
_EM_ITERATIONS, _MAX_EM_WORDS = 4, 20_000
_COUNT_FLOOR = 0.01
_FIRST_CODE_POINT = 0x10000  # above the surrogates


@dataclass(frozen=True)
class AlignedLexicon:
    """A pronunciation lexicon in a compact form that a checkpoint can store.

    Attributes:
        spellings: all words, with a line feed on both sides of each.
        sounds: for each character of `spellings`, a code point that indexes `chunks`.
        chunks: the distinct sequences of phones that a letter stands for, joined by spaces.
    """

    spellings: str
    sounds: str
    chunks: list[str]

    @classmethod
    def from_entries(cls, entries: Mapping[str, Sequence[str]]) -> Self:
        """Return the lexicon of the phones of each word."""
        alignments = _align_entries(entries)
        indices: dict[str, int] = {"": 0}
        sounds = [0]
        for word in entries:
            sounds += [indices.setdefault(chunk, len(indices)) for chunk in [*alignments[word], ""]]
        encoded = "".join(chr(_FIRST_CODE_POINT + index) for index in sounds)
        return cls(_SEPARATOR.join(["", *entries, ""]), encoded, list(indices))

    @cached_property
    def letters(self) -> set[str]:
        """The characters that `pronounce_word` accepts."""
        return set(self.spellings) - {_SEPARATOR}

    @cached_property
    def offsets(self) -> dict[str, int]:
        """Each word's index in `spellings`."""
        words = self.spellings.split(_SEPARATOR)[1:-1]
        starts = np.cumsum([1, *(len(word) + 1 for word in words)]).tolist()
        return dict(zip(words, starts, strict=False))

    def pronounce_word(self, word: str) -> list[str]:
        """Return the phones of the entry `word`, or else those that its letters suggest."""
        if start := self.offsets.get(word):
            sounds = self.sounds[start : start + len(word)]
        else:
            padded = _SEPARATOR + word + _SEPARATOR
            sounds = "".join(self._predict_sound(padded, i + 1) for i in range(len(word)))
        return " ".join(self.chunks[ord(sound) - _FIRST_CODE_POINT] for sound in sounds).split()

    def _predict_sound(self, padded: str, index: int) -> str:
        """Return the most frequent sound of `padded[index]` in the widest context that occurs."""
        start, end = index, index + 1
        for _ in range(_MAX_CONTEXT):  # the following letters are the more informative
            if end < len(padded) and padded[start : end + 1] in self.spellings:
                end += 1
            if start and padded[start - 1 : end] in self.spellings:
                start -= 1
        matches = re.finditer(re.escape(padded[start:end]), self.spellings)
        votes = Counter(self.sounds[m.start() + index - start] for m in islice(matches, _MAX_VOTES))
        return votes.most_common(1)[0][0]


def _align_entries(entries: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Return the chunk of each letter of each word, by Viterbi training. A chunk has 0 to 2 phones.

    A word with more phones than that, such as an abbreviation, has them all on its first letter.
    """
    letter_ids = {letter: i for i, letter in enumerate(sorted(set("".join(entries))))}
    phone_ids = {phone: i for i, phone in enumerate(sorted(set().union(*entries.values())))}
    alignments, words_by_shape = {}, defaultdict(list)
    for word, phones in entries.items():
        if len(phones) > 2 * len(word):
            alignments[word] = [" ".join(phones), *[""] * (len(word) - 1)]
        else:
            words_by_shape[len(word), len(phones)].append(word)
    batches = [
        (
            np.array([[letter_ids[letter] for letter in word] for word in words]),
            np.array([[phone_ids[phone] for phone in entries[word]] for word in words]),
        )
        for words in words_by_shape.values()
    ]
    stride = len(entries) // _MAX_EM_WORDS + 1
    sample = [(letters[::stride], phones[::stride]) for letters, phones in batches]
    # Initially, each letter ends in proportion to its position.
    ends = [
        np.broadcast_to(np.linspace(0, p.shape[1], w.shape[1] + 1)[1:].round().astype(int), w.shape)
        for w, p in sample
    ]
    for _ in range(_EM_ITERATIONS):
        log_probs = _estimate_log_probs(sample, ends, (len(letter_ids), len(phone_ids)))
        ends = [_find_chunk_ends(*batch, log_probs) for batch in sample]
    for words, batch in zip(words_by_shape.values(), batches, strict=True):
        for word, word_ends in zip(
            words, _find_chunk_ends(*batch, log_probs).tolist(), strict=True
        ):
            alignments[word] = [" ".join(entries[word][a:b]) for a, b in pairwise([0, *word_ends])]
    return alignments


def _estimate_log_probs(
    batches: Sequence[tuple[np.ndarray, np.ndarray]],
    chunk_ends: Sequence[np.ndarray],
    shape: tuple[int, int],
) -> np.ndarray:
    """Return (3, letters, phones): the log-probability of a chunk of each length and last phone."""
    counts = np.full((3, *shape), _COUNT_FLOOR)
    for (letters, phones), ends in zip(batches, chunk_ends, strict=True):
        lengths = np.diff(ends, prepend=0)
        last_phones = np.take_along_axis(phones, ends - 1, 1) * (lengths > 0)
        np.add.at(counts, (lengths, letters, last_phones), 1)
    return np.log(counts / counts.sum((0, 2), keepdims=True))


def _find_chunk_ends(letters: np.ndarray, phones: np.ndarray, log_probs: np.ndarray) -> np.ndarray:
    """Return the (words, letters) end index of each letter's phones, for words of equal lengths."""
    rows, phone_count = np.arange(len(letters)), phones.shape[1]
    scores, choices = np.full((len(letters), phone_count + 1), -np.inf), []
    scores[:, 0] = 0
    for column in letters.T[:, :, None]:
        single, double = log_probs[1, column, phones], log_probs[2, column, phones]
        candidates = np.full((3, *scores.shape), -np.inf)
        candidates[0] = scores + log_probs[0, column, 0]
        candidates[1, :, 1:] = scores[:, :-1] + single
        candidates[2, :, 2:] = scores[:, :-2] + single[:, :-1] + double[:, 1:]
        candidates = candidates.round(6)  # so that a doubled letter is always a tie
        scores = candidates.max(0)
        choices.append(candidates.argmax(0))
    ends = [np.full(len(letters), phone_count)]
    for lengths in reversed(choices[1:]):
        ends.append(ends[-1] - lengths[rows, ends[-1]])
    return np.column_stack(ends[::-1])
