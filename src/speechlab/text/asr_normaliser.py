"""Transcript normalisation for ASR: the spoken words, without case or punctuation."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache

from speechlab.text.orthography import Orthography, format_counts, summarise_changes
from speechlab.text.scripts import join_words

_DEFAULT_ORTHOGRAPHY = Orthography()
_QUOTED = re.compile(r"(?<!\S)'(.+?)'(?!\S)")
_SPOKEN_PUNCTUATION = "'%&@#"
_LETTER_APOSTROPHE = "\u02bc"
_NUMBER = re.compile(r"(?:(?<![^\s(])[-–−]?\.?)?\d+(?:[.,:/٫٬]\d+)*")
_TIBETAN_TSHEG = "\u0f0b"  # separates the syllables of a word
_PARENTHESISED = re.compile(r"\([^()]+\)|（[^（）]+）")
# Not NFKC, which would also decompose Thai vowels and IPA's superscript letters.
_VARIANTS = {
    **{full_width: chr(full_width - 0xFEE0) for full_width in range(0xFF01, 0xFF5F)},
    **dict.fromkeys(map(ord, f"’‘{_LETTER_APOSTROPHE}"), "'"),
    **dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f"), ""),
}


@lru_cache(maxsize=1 << 16)  # splitting, tokenisation and overlap checks repeat the same calls
def normalise_transcript(text: str, orthography: Orthography = _DEFAULT_ORTHOGRAPHY) -> str:
    """Return `text` in lower-case NFC, without punctuation or markers such as `[noise]`.

    Words are separated by single spaces, and there is no space next to Han or kana. `orthography`
    gives the punctuation that stays, and how case is folded. Splits and stored hashes depend on
    the result for the default, which must not change.
    """
    text = unicodedata.normalize("NFC", text).translate(_build_variant_table(orthography))
    text = orthography.fold_case(orthography.marker_pattern.sub(" ", text))
    characters = list(map(_replace_unspoken_character, text))
    if "".join(characters) != text:
        for index in _find_kept_punctuation(text, orthography):
            characters[index] = text[index]
    text = "".join(characters)
    if "'" not in orthography.extra_letters:
        text = _QUOTED.sub(r"\1", text)
    if _LETTER_APOSTROPHE not in orthography.extra_letters:
        text = text.replace(_LETTER_APOSTROPHE, "'")
    return join_words(word for word in text.split() if word.strip("'"))


def describe_normalisation(texts: Sequence[str], orthography: Orthography) -> list[str]:
    """Return notes on what normalisation changes in `texts`, and on what may not be as spoken."""
    pairs = [(text, normalise_transcript(text, orthography)) for text in texts]
    notes = summarise_changes(pairs, orthography)
    numbers: Counter[str] = Counter()
    parenthesised: Counter[str] = Counter()
    for text, normalised in pairs:
        if matches := list(_NUMBER.finditer(normalised)):
            letter_indices = orthography.find_non_alphabetic_letters(normalised)
            numbers.update(match[0] for match in matches if match.start() not in letter_indices)
        if _PARENTHESISED.search(text):
            parenthesised.update(_PARENTHESISED.findall(orthography.marker_pattern.sub(" ", text)))
    if numbers:
        notes.append(
            "Numbers in digits are not spelled out, so write them as they are spoken: "
            f"{format_counts(numbers)}."
        )
    if parenthesised:
        notes.append(
            "Text in parentheses is kept as spoken words (square brackets remove it): "
            f"{format_counts(parenthesised)}."
        )
    return notes


def _find_kept_punctuation(text: str, orthography: Orthography) -> set[int]:
    """Return the indices of the punctuation that is part of a word or of a number."""
    indices = orthography.find_non_alphabetic_letters(text)
    if orthography.keeps_word_punctuation:
        for match in _NUMBER.finditer(text):
            indices.update(range(*match.span()))
        indices.update(match.start() for match in re.finditer(_TIBETAN_TSHEG, text))
    return indices


@cache
def _build_variant_table(orthography: Orthography) -> dict[int, str]:
    letters = orthography.extra_letters
    if orthography.keeps_word_punctuation:
        letters += _LETTER_APOSTROPHE  # replaced later, so that a pair is not read as quotes
    return {code: variant for code, variant in _VARIANTS.items() if chr(code) not in letters}


@cache
def _replace_unspoken_character(character: str) -> str:
    """Return a space for a control character or unspoken punctuation, else `character`."""
    category = unicodedata.category(character)
    is_unspoken = category == "Cc" or (category[0] == "P" and character not in _SPOKEN_PUNCTUATION)
    return " " if is_unspoken else character
