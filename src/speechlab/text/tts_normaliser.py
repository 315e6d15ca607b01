"""Text normalisation for TTS, shared by training and synthesis."""

import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import regex

from speechlab.errors import require
from speechlab.text.chinese_scripts import ChineseScript, detect_chinese_script, to_simplified
from speechlab.text.escapes import (
    ESCAPED_LETTER,
    ESCAPED_REJECTED,
    escape_letter,
    escape_rejected_token,
    unescape_text,
)
from speechlab.text.languages import get_language_code
from speechlab.text.orthography import Orthography

if TYPE_CHECKING:
    from speechlab.text.verbalisation.base import Verbaliser

BREAKS = " ,.?!"  # the only word separators in normalised text
APOSTROPHES = "'’‘ʼ`´"
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}\p{Tibetan}"
# An initial, or a title without a vowel. `Al` and `Ed` are names.
ABBREVIATION = r"\b(?:(?!I\.)\p{Lu}|[B-DF-HJ-NP-TV-XZ][b-df-hj-np-tv-xz]{1,2}|Prof)"

_LETTER_APOSTROPHE = "ʼ"  # which is never a quotation mark
_MAX_LISTED_TOKENS = 12
_LETTER = rf"\p{{L}}\p{{M}}\u200c\u200d{ESCAPED_LETTER}"
_VARIANTS = {
    **{full_width: chr(full_width - 0xFEE0) for full_width in range(0xFF01, 0xFF5F)},
    **{code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)},
    **dict.fromkeys(map(ord, APOSTROPHES.replace(_LETTER_APOSTROPHE, "")), "'"),
    **dict.fromkeys(map(ord, "\u200b་"), " "),
    **dict.fromkeys(map(ord, "ـ՛՜"), ""),  # Arabic tatweel, and Armenian emphasis marks
    ord("׳"): _LETTER_APOSTROPHE,
    ord("٪"): "%",
    ord("٬"): "\u202f",
}
_INVISIBLE = regex.compile(r"(?![\u200c\u200d])[\p{Cf}\p{Variation_Selector}]")
# Only a sentence starts with these, so a full stop before them does not end an initial.
_SENTENCE_OPENER = r"(?:He|She|It|We|They|You|The|This|That|There|Then|But|And|I(?!\.))\b"
_REWRITES = tuple(
    (regex.compile(pattern), replacement)
    for pattern, replacement in (
        (rf"(?<={ABBREVIATION})\.(?= \p{{Lu}})(?!(?<=\p{{Lu}}\.) {_SENTENCE_OPENER})", ""),
        (r"(?<=\p{Greek});", "?"),
        ("՞([^։.]*)[։.]?", r"\1?"),  # Armenian marks a question inside a word
        ("፡፡", "."),
        ("[፡/]", " "),
    )
)
# The written forms in a table of respellings that the verbaliser applies.
_AMOUNT = regex.compile(
    r"#?[%\p{Sc}]#?|(?:[%\p{Sc}] ?)?[-−]?\d+(?:[.,٫]\d+|\p{Zs}\d{3})*(?:\p{Zs}?[%\p{Sc}])?"
)
_ROMAN_NUMERAL = regex.compile(r"\b(?=[IVX]{2})X{0,3}(?:IX|IV|V?I{0,3})(?:e|ème)?\b")
_ADJACENT_LETTER = regex.compile(r"(?<=[\p{L}\p{M}][^\s,.]{0,3})|[^\s,.]{1,4}\p{L}")
# Quotation marks come in pairs. A lone apostrophe at a word's edge is a letter, as in ng' or 'ya.
_QUOTED = regex.compile(
    rf"(?<![{_LETTER}])'(?=\S)([^\n.?!]{{1,200}}?(?<=\S)|[^\n]{{1,400}}?[.?!,])'(?![{_LETTER}])"
)
_LONE_APOSTROPHE = regex.compile(rf"(?<![{_LETTER}'])'+(?![{_LETTER}'])")
_GAP = regex.compile(r"(?:(?!['%‰‱&@#*_§\\′″״]|(?<=l)·l)[\p{P}\p{Z}\p{Cc}])+")
_BREAK_PATTERNS_BY_PRIORITY = (
    ("?", regex.compile(r"[?؟፧⁇⁈⁉‽]")),
    ("!", regex.compile(r"[!‼]")),
    (".", regex.compile(r"[\p{Sentence_Terminal}།]|\n\s*\n")),
    (",", regex.compile(r"[\p{Terminal_Punctuation}…()\[\]—―]|\s\p{Pd}|\p{Pd}[\s\p{Pd}]")),
)
# A symbol adjacent to a letter is part of the orthography, such as a stress mark.
_UNPRONOUNCEABLE = regex.compile(
    rf"[\p{{N}}\p{{Sc}}%{ESCAPED_REJECTED}]+"
    rf"|(?<![{_LETTER}])[^{_LETTER}\p{{N}}'{BREAKS}]++(?![{_LETTER}])"
)


def normalise_unicode(text: str) -> str:
    """Return `text` in NFC, with variant characters unified and format characters removed."""
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text.translate(_VARIANTS)))


def find_unpronounceable(normalised: str) -> list[str]:
    """Return the distinct numeric tokens and symbols that normalisation could not verbalise."""
    return list(dict.fromkeys(map(unescape_text, _UNPRONOUNCEABLE.findall(normalised))))


def remove_unpronounceable(normalised: str) -> str:
    """Return `normalised` without the results of `find_unpronounceable`."""
    return _UNPRONOUNCEABLE.sub("", normalised)


def to_graphemes(normalised: str) -> str:
    """Return the NFD form. Separate accents and Hangul jamo reduce the number of rare symbols."""
    return unicodedata.normalize("NFD", normalised)


def is_unspaced(text: str) -> bool:
    """Return whether most characters are in a script without spaces between words."""
    return 2 * len(regex.findall(f"[{UNSPACED}]", text)) > len(text)


def normalise_breaks(text: str) -> str:
    """Return `text` with each run of spaces and punctuation reduced to its strongest break.

    Leading breaks are removed, and a full stop is added if there is no final punctuation.
    """
    text = _GAP.sub(_select_break, text + " ").lstrip(BREAKS)
    return text[:-1] + "." if text.endswith(" ") else text


def format_grapheme(grapheme: str) -> str:
    """Return `grapheme` quoted for a message, with its Unicode name unless it is alphanumeric."""
    grapheme = unescape_text(grapheme)
    if len(grapheme) > 1 or unicodedata.category(grapheme)[0] in "LN":
        return f"'{grapheme}'"
    return f"'{grapheme}' ({unicodedata.name(grapheme, f'U+{ord(grapheme):04X}').lower()})"


def format_unpronounceable(tokens: list[str]) -> str:
    """Return a message that lists unpronounceable `tokens`, and how to correct them."""
    overflow = (
        f" and {len(tokens) - _MAX_LISTED_TOKENS} more" if len(tokens) > _MAX_LISTED_TOKENS else ""
    )
    has_number = regex.search(r"\d", "".join(tokens))
    remedy = (
        "No rule reads it unambiguously. Write it in words, check that the language is set "
        "(data.language= or --language),"
        if has_number
        else "Write its spoken form,"
    )
    listed = ", ".join(map(format_grapheme, tokens[:_MAX_LISTED_TOKENS]))
    return f"{listed}{overflow}. {remedy} or add it to a table of respellings."


class Normaliser:
    """Converts text to lower-case NFC words, each followed by one of `BREAKS`.

    Numerals and symbols that cannot be verbalised are kept, for `find_unpronounceable`. Those,
    and non-alphabetic letters, are escaped: `unescape_text` gives the form to display.

    Args:
        language: an English language name or ISO code, which selects number and casing rules.
        respellings: spoken forms by written form. They take precedence over all rules.
        orthography: the non-alphabetic letters, and whether case is kept. The default has none.
    """

    def __init__(
        self,
        language: str | None = None,
        respellings: Mapping[str, str] | None = None,
        orthography: Orthography | None = None,
    ) -> None:
        self.code = get_language_code(language)
        self.base = (self.code or "").partition("_")[0]
        orthography = orthography or Orthography(chinese_script="Hans")
        self.orthography = replace(
            orthography,
            extra_letters=normalise_unicode(orthography.extra_letters),
            language=self.code,
        )
        table = {
            normalise_unicode(key).strip(): normalise_unicode(spoken)
            for key, spoken in (respellings or {}).items()
        }
        require(
            all(table), "A respelling's written form is empty, or has only invisible characters."
        )
        self.numbers = {key: spoken for key, spoken in table.items() if _AMOUNT.fullmatch(key)}
        self.words = {key: spoken for key, spoken in table.items() if key not in self.numbers}
        keys = sorted(self.words, key=len, reverse=True)
        patterns = (f"({_build_word_pattern(key, self.orthography)})" for key in keys)
        self._word_pattern = regex.compile("|".join(patterns) or "(?!)")
        self._spoken_forms = [self.words[key] for key in keys]

    @cached_property
    def _verbaliser(self) -> "Verbaliser":
        from speechlab.text.verbalisation.registry import build_verbaliser  # most text has no digit

        return build_verbaliser(self.code, self.numbers)

    def respell_words(self, text: str) -> str:
        """Return `text` with the respellings applied, except those of numbers and amounts."""
        return self._word_pattern.sub(self._substitute_respelling, normalise_unicode(text))

    def escape_letters(self, text: str) -> str:
        """Return `text` with the orthography's punctuation, digits and symbols escaped."""
        characters = list(text)
        for index in self.orthography.find_non_alphabetic_letters(text):
            character = text[index]
            # Unicode's word boundaries keep the full stop of `e.g`, which is not a sound.
            is_full_stop = character == "." and "." not in self.orthography.extra_letters
            is_number = character.isdecimal() and not _ADJACENT_LETTER.match(text, index)
            if not (character.isalpha() or character == "'" or is_full_stop or is_number):
                characters[index] = escape_letter(character)
        return "".join(characters)

    def __call__(self, text: str) -> str:
        """Return the normalised form of `text`."""
        text = regex.sub("(?<=[0-9])，(?=[0-9])", ", ", text)  # never a digit group separator
        # These two are markers in Google's prompt files.
        text = regex.sub(r"_letter\b", "", self.respell_words(text).replace("_pause", ","))
        text, script = self.escape_letters(text), self.orthography.chinese_script
        if self.base == "zh" and script == "Hans":  # before numbers add Simplified characters
            script = detect_chinese_script(text)
        if self.code and not (self.orthography.case_sensitive or text.isupper()):
            text = _ROMAN_NUMERAL.sub(lambda match: escape_rejected_token(match[0]), text)
        if regex.search(r"\d", text):
            # Respellings of numbers may contain the orthography's letters too.
            text = self.escape_letters(normalise_unicode(self._verbaliser.verbalise_text(text)))
        for pattern, replacement in _REWRITES:
            text = pattern.sub(replacement, text)
        if self.base == "zh":
            text = regex.sub(r"\p{Han}+", lambda run: _convert_to_pinyin(run[0], script), text)
        text = self.orthography.fold_case(text)
        if "'" not in self.orthography.extra_letters:
            text = _QUOTED.sub(r" \1 ", text)
        text = _LONE_APOSTROPHE.sub(" ", text.replace(_LETTER_APOSTROPHE, "'"))
        return unicodedata.normalize("NFC", normalise_breaks(text))

    def _substitute_respelling(self, match: regex.Match[str]) -> str:
        spoken = self._spoken_forms[(match.lastindex or 1) - 1]
        neighbours = match.string[max(match.start() - 1, 0) : match.start()]
        neighbours += match.string[match.end() : match.end() + 1]
        is_word = regex.search(r"\w", match[0]) and not regex.search(r"[\d\p{Sc}]", neighbours)
        return spoken if is_word else f" {spoken} "


def _build_word_pattern(key: str, orthography: Orthography) -> str:
    """Return a regex for `key` as a whole word. Only a lower-case key is case-insensitive."""
    letter = rf"(?![{UNSPACED}])[\p{{L}}\p{{M}}{regex.escape(orthography.extra_letters)}]"
    lookbehind = lookahead = ""
    if regex.match(letter, key[0]):
        lookbehind = f"(?<!{letter}'?)"
    if regex.match(letter, key[-1]):
        lookahead = f"(?!{letter})"
    if key[0].isdigit():
        lookbehind += r"(?<!\d[.,:/]?)"
    if key[-1].isdigit():
        lookahead += r"(?![.,:/]?\d)"
    pattern = regex.sub(f"['{_LETTER_APOSTROPHE}]", f"['{_LETTER_APOSTROPHE}]", regex.escape(key))
    ignores_case = key.islower() and not orthography.case_sensitive
    return f"{lookbehind}(?{'i' if ignores_case else ''}:{pattern}){lookahead}"


def _select_break(gap: regex.Match[str]) -> str:
    return next(
        (mark for mark, pattern in _BREAK_PATTERNS_BY_PRIORITY if pattern.search(gap[0])), " "
    )


def _convert_to_pinyin(characters: str, script: ChineseScript | None) -> str:
    # pypinyin's dictionary takes 0.3 s to load.
    from pypinyin import Style, lazy_pinyin
    from pypinyin.contrib.tone_convert import to_tone, to_tone3

    from speechlab.text.pronunciations import restore_traditional_syllable

    simplified = to_simplified(characters, script)  # the script of the phrase dictionary
    syllables = lazy_pinyin(simplified, style=Style.TONE, tone_sandhi=True)
    if simplified != characters and len(syllables) == len(characters):
        for index, pair in enumerate(zip(characters, simplified, strict=True)):
            numbered = to_tone3(syllables[index], neutral_tone_with_five=True)
            if (restored := restore_traditional_syllable(numbered, *pair)) != numbered:
                syllables[index] = to_tone(restored.rstrip("5"))
    return f" {' '.join(syllables)} "
