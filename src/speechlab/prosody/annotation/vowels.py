"""Classification of phones as vowels, by the IPA chart and the preset's `vowel` pattern."""

import re
import unicodedata
from collections.abc import Sequence

from speechlab.prosody.annotation.presets import Preset
from speechlab.text.ipa import find_ipa_vowels, has_ipa_symbol

_SYLLABIC_DIACRITIC = re.compile("[\u0329\u030d]")
_NON_SYLLABIC_LETTER = re.compile(r"\w[\u0300-\u036f]*[\u032f\u0311]")
_LETTER_Y = re.compile("(?i)y[\u0300-\u036f]*[:ː]?")
_SAMPA_VOWEL_OR_CONSONANT = re.compile("[VQ]:?")


def is_vowel_phone(name: str, preset: Preset) -> bool:
    """Return whether the phone `name` is a vowel or a syllabic consonant in any context."""
    if preset.ipa_vowels:
        name = _NON_SYLLABIC_LETTER.sub("", unicodedata.normalize("NFD", name))
        if set(find_ipa_vowels(name)) - {"y"}:
            return True
    return preset.is_vowel(name) or bool(_SYLLABIC_DIACRITIC.search(name))


def is_contextual_vowel(name: str, has_adjacent_vowel: bool, phone_set: str) -> bool:
    """Return whether a symbol that is a vowel in only some phone sets is one here.

    `y` is a vowel in the IPA, and a glide in ARPAbet, pinyin and many orthographies. `V` and `Q`
    are vowels in SAMPA, and consonants in ARPAbet. A glide is always adjacent to a vowel.

    Args:
        has_adjacent_vowel: whether a vowel of the same word precedes or follows the phone.
        phone_set: the result of `identify_phone_set`.
    """
    name = _NON_SYLLABIC_LETTER.sub("", unicodedata.normalize("NFD", name))
    if phone_set == "ipa":
        return bool(find_ipa_vowels(name))
    if _LETTER_Y.fullmatch(name):
        return not has_adjacent_vowel or name.endswith((":", "ː"))
    is_sampa_vowel = phone_set == "cased" and _SAMPA_VOWEL_OR_CONSONANT.fullmatch(name)
    return bool(is_sampa_vowel) and not has_adjacent_vowel


def identify_phone_set(labels: Sequence[str], words: Sequence[str]) -> str:
    """Return `"letters"`, `"ipa"`, `"cased"` or `"upper"`, for an utterance's non-pause phones.

    The phones are letters if they spell `words`, since orthographies also use `ɛ`, `ɔ` and `ŋ`.
    """
    phone_letters, word_letters = (
        [letter for letter in "".join(texts).lower() if letter.isalpha()]
        for texts in (labels, words)
    )
    if phone_letters == word_letters:
        return "letters"
    if any(map(has_ipa_symbol, labels)):
        return "ipa"
    return "upper" if "".join(labels).isupper() else "cased"
