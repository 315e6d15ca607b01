"""A voice's tokens: its letters, and the breaks between words, which may be pauses."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from speechlab.text.tts_normaliser import BREAKS, to_graphemes

STATES = 3  # HMM states per token

# Token ids: the start token, then `BREAKS`, then the letters.
START = 0
SPACE = 1
FIRST_LETTER = 1 + len(BREAKS)


class Alphabet:
    """The mapping from the breaks and `letters` to token ids."""

    unknown_letter_problem = "Letter that no training sentence has"

    def __init__(self, letters: str) -> None:
        self.letters = letters
        self.token_ids = {symbol: i for i, symbol in enumerate(BREAKS + letters, start=SPACE)}

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> Self:
        """Return the sorted alphabet of normalised `texts`."""
        return cls("".join(sorted(set(to_graphemes("".join(texts))).difference(BREAKS))))

    def __len__(self) -> int:
        return 1 + len(self.token_ids)

    def find_unknown_characters(self, normalised: str) -> list[str]:
        """Return the distinct composed characters that have a grapheme outside the alphabet."""
        known = set(self.token_ids)
        return [c for c in dict.fromkeys(normalised) if not set(to_graphemes(c)) <= known]

    def encode_text(self, normalised: str) -> np.ndarray:
        """Return the token ids of `normalised`, beginning with `START`."""
        return np.array([START, *map(self.token_ids.__getitem__, to_graphemes(normalised))])


def count_min_frames(tokens: np.ndarray) -> int:
    """Return the number of mandatory states: those of the letters, and of the two end tokens."""
    return STATES * (int((tokens >= FIRST_LETTER).sum()) + 2)
