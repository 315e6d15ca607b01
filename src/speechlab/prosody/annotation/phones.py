"""Parsing phone labels into a phone name, a tone and a stress."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from speechlab.corpora.praat import Label, convert_trigraphs
from speechlab.prosody.annotation.presets import Preset
from speechlab.prosody.annotation.record import PAUSE
from speechlab.prosody.annotation.vowels import is_vowel_phone

_ARPABET_VOWEL = re.compile(r"(?i)(a[aehowxy]r?|e[hry]|i[hxy]|o[wy]|u[hwx])[012]")
_ARPABET_OR_PINYIN = re.compile(r"(ao|er)[12]")
_TONE = re.compile(r"(?<=\D)\d+$|[˥˦˧˨˩]+|[¹²³⁴⁵]+$")
_KALDI_POSITION_SUFFIX = re.compile(r"(?<=.)_[BIES]$")


class Phone(NamedTuple):
    """A parsed interval of the phone tier."""

    label: Label  # its text includes tone and stress
    name: str
    is_vowel: bool
    tone: str | None  # the tone's function code
    is_stressed: bool

    @property
    def is_pause(self) -> bool:
        """Whether the interval is silence."""
        return self.name == PAUSE


def split_tone(text: str, preset: Preset) -> tuple[str, str | None]:
    """Return `text` without its tone, and the tone's function code or None."""
    if match := _TONE.search(text):
        return text.replace(match[0], ""), preset.tones.get(match[0], f"T{match[0]}")
    decomposed = unicodedata.normalize("NFD", text)
    for character in decomposed:
        if unicodedata.combining(character) and character in preset.tones:
            name = unicodedata.normalize("NFC", decomposed.replace(character, ""))
            return name, preset.tones[character]
    return text, None


def parse_phones(labels: Sequence[Label], preset: Preset) -> list[Phone]:
    """Return the phones of a phone tier's labels, with consecutive silences merged."""
    texts = [_KALDI_POSITION_SUFFIX.sub("", label.text.strip()) for label in labels]
    if preset.ipa_vowels:
        texts = list(map(convert_trigraphs, texts))
    suffixed_texts = [text for text in texts if _TONE.search(text)]
    is_arpabet = all(map(_ARPABET_VOWEL.fullmatch, suffixed_texts)) and not (
        preset.toneless or all(map(_ARPABET_OR_PINYIN.fullmatch, suffixed_texts))
    )
    phones: list[Phone] = []
    for label, text in zip(labels, texts, strict=True):
        label = label._replace(text=text)
        if preset.is_silence(text):
            if phones and phones[-1].is_pause:
                label = phones.pop().label._replace(end_s=label.end_s)
            phones.append(Phone(label, PAUSE, False, None, False))
        elif is_arpabet and _ARPABET_VOWEL.fullmatch(text):
            phones.append(Phone(label, text[:-1], True, None, text.endswith("1")))
        else:
            name, tone = split_tone(text.replace("ˈ", "").replace("ˌ", ""), preset)
            is_vowel = is_vowel_phone(name, preset)
            # Some lexicons also mark the tone on a glide or a coda.
            is_coda = phones and phones[-1].is_vowel and name in ("n", "ŋ", "ng")
            is_vowel |= bool(tone) and not is_coda and name not in ("j", "w", "ɥ")
            phones.append(Phone(label, name, is_vowel, tone, "ˈ" in text))
    return phones
