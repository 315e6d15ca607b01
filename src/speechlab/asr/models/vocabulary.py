"""The symbols that a recogniser emits, and their conversion from and to text."""

from collections.abc import Iterable, Sequence
from typing import Literal

from speechlab.corpora.record import Utterance
from speechlab.text.asr_normaliser import normalise_transcript
from speechlab.text.orthography import Orthography
from speechlab.text.scripts import is_mostly_han_or_kana

Units = Literal["chars", "pinyin", "phones"]

BLANK = 0
_TONES = tuple("012345")


def tokenise_utterance(
    utterance: Utterance, units: Units, orthography: Orthography, use_corpus_phones: bool = True
) -> list[str]:
    """Return the utterance's tokens in `units`.

    The corpus's pinyin is used where it exists, and so are its phones if `use_corpus_phones`.
    Otherwise both are derived from the Mandarin text.
    """
    text = normalise_transcript(utterance.text or "", orthography)
    if units == "chars":
        return list(text)
    if units == "phones" and use_corpus_phones and utterance.phones:
        return utterance.phones.split()
    from speechlab.text import mandarin  # its dictionary is slow to load

    syllables = mandarin.read_pinyin(utterance.pinyin or "")
    syllables = syllables or mandarin.to_pinyin(text, orthography.chinese_script)
    return syllables if units == "pinyin" else mandarin.to_phones(syllables)


class Vocabulary:
    """The output symbols. `symbols[i]` has index `i + 1`, and index 0 is the CTC blank.

    Attributes:
        is_spaced: whether the units are characters, and the space token delimits words.
    """

    def __init__(
        self,
        symbols: Sequence[str],
        units: Units,
        upper_case: bool = False,
        orthography: Orthography | None = None,
    ) -> None:
        self.symbols, self.units, self.upper_case = list(symbols), units, upper_case
        self.orthography = orthography or Orthography()
        self.is_spaced = (
            units == "chars"
            and " " in symbols
            and not (self.orthography.is_unspaced or is_mostly_han_or_kana("".join(symbols)))
        )
        self.index = {symbol: index for index, symbol in enumerate(symbols, start=1)}

    def __len__(self) -> int:
        return len(self.symbols) + 1

    def encode_tokens(self, tokens: Iterable[str]) -> list[int]:
        """Return the indices of `tokens`, skipping those that are out of vocabulary.

        Scoring compares tokens, not indices, so a skipped token still counts as an error.
        """
        return [self.index[token] for token in tokens if token in self.index]

    def format_tokens(self, tokens: Iterable[str]) -> str:
        """Return `tokens` as text. Units other than characters are separated by spaces."""
        text = ("" if self.units == "chars" else " ").join(tokens)
        return self.orthography.to_upper_case(text) if self.upper_case else text

    def decompose_symbols(self) -> list[tuple[str, ...]]:
        """Return the factors of each index: `("ang", "4")` for `ang4`, and none without a tone."""
        has_tones = self.units != "chars"
        return [()] + [
            (symbol[:-1], symbol[-1]) if has_tones and symbol.endswith(_TONES) else ()
            for symbol in self.symbols
        ]
