"""The tokens of a voice with a pronunciation lexicon: its phones, and the breaks between words."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import regex
from rapidfuzz.distance import JaroWinkler

from speechlab.errors import require
from speechlab.text.escapes import unescape_text
from speechlab.text.letter_to_sound import AlignedLexicon
from speechlab.text.tts_normaliser import BREAKS
from speechlab.tts.models.alphabet import FIRST_LETTER, START, Alphabet

_WORD = regex.compile(f"[^{BREAKS}]+")
_WORD_OR_BREAK = regex.compile(f"[^{BREAKS}]+|.")
_STRESS_OR_TONE = regex.compile(r"(?<=.)\d|[ˈˌ˥-˩]")
_MIN_VARIANT_COUNT = 20  # a rarer stress or tone of a phone shares the token of the most frequent


class PhoneAlphabet(Alphabet):
    """Encodes text as the phones of its words. `build_lexicon_settings` returns the arguments.

    Args:
        phones: those that have a token.
        substitutes: for every phone of the lexicon, the one of `phones` that is spoken for it.
        lexicon: the fields of an `AlignedLexicon`.
    """

    unknown_letter_problem = "Letter that no word of data.lexicon has"

    def __init__(
        self, phones: list[str], substitutes: dict[str, str], lexicon: dict[str, Any]
    ) -> None:
        super().__init__("")
        self.lexicon = AlignedLexicon(**lexicon)
        self.letters = "".join(sorted(self.lexicon.letters))
        # The slashes distinguish a phone from a break, or from a letter of another voice.
        self.token_ids |= {f"/{phone}/": i for i, phone in enumerate(phones, start=FIRST_LETTER)}
        self.phone_ids = {a: self.token_ids[f"/{b}/"] for a, b in substitutes.items()}

    def find_unknown_characters(self, normalised: str) -> list[str]:
        """Return the distinct characters that occur in no word of the lexicon."""
        known = self.lexicon.letters | set(BREAKS)
        return [c for c in dict.fromkeys(normalised) if unescape_text(c) not in known]

    def encode_word(self, word: str) -> list[int]:
        """Return the token ids of the phones of an unescaped `word`."""
        return [self.phone_ids[phone] for phone in self.lexicon.pronounce_word(word)]

    def encode_text(self, normalised: str) -> np.ndarray:
        """Return the token ids of `normalised`, beginning with `START`."""
        tokens = [START]
        for part in _WORD_OR_BREAK.findall(normalised):
            is_break = part in BREAKS
            tokens += [self.token_ids[part]] if is_break else self.encode_word(unescape_text(part))
        return np.array(tokens)


def build_lexicon_settings(
    entries: Mapping[str, Sequence[str]], texts: Iterable[str]
) -> tuple[dict[str, Any], list[str]]:
    """Return the arguments of the `PhoneAlphabet` for normalised training `texts`, and notes."""
    lexicon = AlignedLexicon.from_entries(entries)
    words = Counter(unescape_text(word) for text in texts for word in _WORD.findall(text))
    unlisted = [word for word in words if word not in entries]
    require(
        2 * len(unlisted) < len(words),
        f"data.lexicon lacks {len(unlisted):,} of the {len(words):,} distinct training words, such "
        f"as {', '.join(unlisted[:5])}. It must be of the corpus's language and spelling.",
    )
    counts: Counter[str] = Counter()
    for word in (word for word in words if lexicon.letters.issuperset(word)):
        counts.update(lexicon.pronounce_word(word) * words[word])
    all_phones = sorted(set(" ".join(lexicon.chunks).split()))
    substitutes = {phone: _select_substitute(phone, counts) for phone in all_phones}
    notes = []
    if unlisted:
        notes.append(
            f"{len(unlisted):,} training words are not in data.lexicon, and are pronounced by "
            f"analogy with its entries: {', '.join(unlisted[:10])}."
        )
    if pairs := [f"{a} as {b}" for a, b in substitutes.items() if _get_base(a) != _get_base(b)]:
        notes.append(f"Phones that no training sentence has are replaced: {', '.join(pairs)}.")
    phones = sorted(set(substitutes.values()))
    fields = {name: getattr(lexicon, name) for name in ("spellings", "sounds", "chunks")}
    return {"phones": phones, "substitutes": substitutes, "lexicon": fields}, notes


def _select_substitute(phone: str, counts: Counter[str]) -> str:
    """Return `phone` if training has it often, else its commonest variant or a similar symbol."""
    if counts[phone] >= _MIN_VARIANT_COUNT:
        return phone
    base = _get_base(phone)
    return max(counts, key=lambda p: (JaroWinkler.similarity(base, _get_base(p)), counts[p]))


def _get_base(phone: str) -> str:
    return _STRESS_OR_TONE.sub("", phone)
