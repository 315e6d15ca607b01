"""Classification of symbols by the IPA chart."""

import unicodedata
from functools import lru_cache


@lru_cache(maxsize=1 << 12)
def find_ipa_vowels(name: str) -> str:
    """Return the letters of `name` that the IPA chart lists as vowels."""
    from ipatok import ipa

    return "".join(
        filter(ipa.is_vowel, ipa.replace_substitutes(unicodedata.normalize("NFD", name)))
    )


@lru_cache(maxsize=1 << 12)
def has_ipa_symbol(label: str) -> bool:
    """Return whether `label` has a non-ASCII letter, diacritic or prosodic mark of the IPA."""
    from ipatok import ipa

    return any(
        ipa.is_letter(symbol) or ipa.is_diacritic(symbol) or ipa.is_suprasegmental(symbol)
        for symbol in label
        if not symbol.isascii()
    )
