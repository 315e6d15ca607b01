"""The mapping from words to pronunciations in a recogniser's units.

A pronunciation is a string with one character, a unit code, for each unit. Strings are hashable
and sort by prefix, which the beam search and the lexicon rely on.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Self

import numpy as np

from speechlab.asr.decoding.hypothesis import DecodedWord
from speechlab.asr.models.vocabulary import Vocabulary
from speechlab.text.asr_normaliser import normalise_transcript
from speechlab.text.chinese_scripts import ChineseScript

CODE_OFFSET = 0x100  # the code of unit `index` is `chr(CODE_OFFSET + index)`

_TONES = ("1", "2", "3", "4", "5")
# The probability that a lexical tone (row) is recognised as a surface tone (column).
_TONE_CONFUSION = np.full((5, 5), 0.002)
_TONE_CONFUSION[4, :] = _TONE_CONFUSION[:, 4] = 0.03  # dictionaries and speakers differ on tone 5
_TONE_CONFUSION[2, 1] = 0.08  # third-tone sandhi; the search adds a bonus if a third tone follows
np.fill_diagonal(_TONE_CONFUSION, 1)


class Pronouncer:
    """Grapheme-to-unit conversion (G2P) for one vocabulary.

    Attributes:
        units: the blank, the vocabulary's symbols and, for Mandarin, their missing tone variants.
        codes: the code of each unit.
        is_spaced: whether the units are characters and every word ends with a space token.
        toned_codes: the codes of units that carry a tone.
        sandhi_codes: for the code of each third-tone unit, that of its second-tone variant.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.unit_type, self.is_spaced = vocabulary.units, vocabulary.is_spaced
        self.orthography = vocabulary.orthography
        has_tones = self.unit_type != "chars"
        toned = [symbol for symbol in vocabulary.symbols if has_tones and symbol.endswith(_TONES)]
        variants = {symbol[:-1] + tone for symbol in toned for tone in _TONES}
        self.units = ["", *vocabulary.symbols, *sorted(variants.difference(toned))]
        self.codes = {unit: chr(CODE_OFFSET + index) for index, unit in enumerate(self.units)}
        self.toned_codes = {self.codes[unit] for unit in variants}
        self.sandhi_codes = {
            self.codes[unit]: self.codes[unit[:-1] + "2"] for unit in variants if unit[-1] == "3"
        }
        self._confusion = self._build_confusion_matrix(vocabulary, toned) if toned else None
        self._syllable_codes: dict[str, str] = {}

    def compute_unit_scores(self, log_probs: np.ndarray) -> np.ndarray:
        """Return (frames, len(units)) log scores for (frames, vocabulary size) `log_probs`."""
        if self._confusion is None:
            return log_probs
        return np.log(np.exp(log_probs) @ self._confusion + 1e-30)

    def get_pronunciations(self, word: str) -> dict[str, float]:
        """Return the log prior of each pronunciation of `word` whose units are all known."""
        if self.unit_type == "chars":
            # A character n-gram model has entries for the space and for word-internal punctuation.
            is_symbol = not self.is_spaced and word in self.codes
            characters = word if is_symbol else normalise_transcript(word, self.orthography)
            if self.is_spaced and characters:
                characters += " "
            pronunciation = self._encode_units(characters)
            return {pronunciation: 0.0} if pronunciation else {}
        pronunciations = {}
        for syllables, log_prior in _look_up_pinyin(word, self.orthography.chinese_script):
            codes = [self._encode_syllable(syllable) for syllable in syllables]
            if all(codes):
                pronunciations["".join(codes)] = log_prior
        return pronunciations

    def merge_letters(self, words: Iterable[DecodedWord]) -> list[DecodedWord]:
        """Return `words` with consecutive single-letter entries merged and spaces removed."""
        if self.is_spaced:
            return list(words)
        merged = []
        for is_letter_run, run in groupby(words, self._is_letter_entry):
            entries = [word for word in run if word.text != " "]
            if is_letter_run:
                spikes = [spike for word in entries for spike in word.spikes]
                merged.append(DecodedWord("".join(word.text for word in entries), spikes))
            else:
                merged += entries
        return merged

    def _is_letter_entry(self, word: DecodedWord) -> bool:
        return word.text != " " and (self.unit_type == "chars" or word.text.isascii())

    def _build_confusion_matrix(self, vocabulary: Vocabulary, toned: list[str]) -> np.ndarray:
        matrix = np.eye(len(vocabulary), len(self.units), dtype=np.float32)
        for symbol in toned:
            probabilities = _TONE_CONFUSION[:, _TONES.index(symbol[-1])]
            columns = [ord(self.codes[symbol[:-1] + tone]) - CODE_OFFSET for tone in _TONES]
            matrix[vocabulary.index[symbol], columns] = probabilities
        return matrix

    def _encode_units(self, units: Iterable[str]) -> str:
        """Return the codes of `units`, or an empty string if any is unknown."""
        codes = [self.codes.get(unit, "") for unit in units]
        return "".join(codes) if all(codes) else ""

    def _encode_syllable(self, syllable: str) -> str:
        if syllable not in self._syllable_codes:
            units = [syllable] if self.unit_type == "pinyin" else _split_syllable(syllable)
            self._syllable_codes[syllable] = self._encode_units(units)
        return self._syllable_codes[syllable]


@lru_cache(maxsize=1 << 18)
def _look_up_pinyin(
    word: str, script: ChineseScript | None
) -> tuple[tuple[tuple[str, ...], float], ...]:
    # The dictionary is slow to load, and a lexicon from a checkpoint does not need it.
    from speechlab.text.pronunciations import get_pronunciations

    return tuple(get_pronunciations(word.lower(), script).items())


def _split_syllable(syllable: str) -> list[str]:
    from speechlab.text.mandarin import to_phones

    return to_phones([syllable])


@dataclass(frozen=True)
class Lexicon:
    """Parallel arrays sorted by pronunciation, so that a prefix is a range, as in a trie."""

    pronunciations: list[str]
    word_indices: np.ndarray
    log_priors: np.ndarray

    @classmethod
    def from_words(cls, words: Sequence[str], pronouncer: Pronouncer, start: int = 0) -> Self:
        """Return the lexicon of `words[start:]`. Its word indices refer to `words`."""
        entries = sorted(
            (pronunciation, index, log_prior)
            for index in range(start, len(words))
            for pronunciation, log_prior in pronouncer.get_pronunciations(words[index]).items()
        )
        pronunciations, indices, priors = zip(*entries, strict=True) if entries else ((), (), ())
        return cls([*pronunciations], np.array(indices, np.int32), np.array(priors, np.float32))

    def find_prefix_range(self, prefix: str) -> tuple[int, int, int]:
        """Return `(start, exact_end, end)`.

        Entries `start:exact_end` equal `prefix`, and entries `exact_end:end` extend it.
        """
        start = bisect_left(self.pronunciations, prefix)
        exact_end = bisect_left(self.pronunciations, prefix + "\x01", start)
        return start, exact_end, bisect_left(self.pronunciations, prefix + "\U0010ffff", exact_end)
