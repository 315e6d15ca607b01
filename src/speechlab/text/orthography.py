"""A corpus's spelling rules, which recognisers and voices share and checkpoints store."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, Self

import regex

from speechlab.text.chinese_scripts import ChineseScript, detect_chinese_script
from speechlab.text.languages import get_language_code
from speechlab.text.scripts import has_word_spaces

_DOTLESS_I_LANGUAGES = ("tr", "az", "crh", "gag", "tt")
# A letter, with its combining marks, of a script that has spaces between words.
_LETTER = r"[\p{Word_Break=ALetter}\p{Word_Break=Hebrew_Letter}]"
_AFTER_LETTER = rf"(?<={_LETTER}\p{{M}}*)"
# The punctuation that Unicode's word boundary rules (UAX #29) keep: WB6, WB7, WB7b and WB13a.
_UNICODE_WORD_PUNCTUATION = (
    rf"{_AFTER_LETTER}[\p{{Word_Break=MidLetter}}\p{{Word_Break=MidNumLet}}'_](?={_LETTER})",
    r'(?<=\p{Word_Break=Hebrew_Letter}\p{M}*)"(?=\p{Word_Break=Hebrew_Letter})',
)
# Characters that practical orthographies use for clicks, glottal stops and length.
_CANDIDATE_LETTERS = "!?:;/7"
_MIN_LETTER_USE_RATIO = 0.05  # a missing space after punctuation is rarer
_MIN_FINAL_LETTER_USE_RATIO = 0.2
_MIN_APOSTROPHE_WORD_RATIO = 0.03  # English words such as `'tis` and `girls'` are rarer
_APOSTROPHE_AT_WORD_EDGE = regex.compile(r"(?<![\w'’‘])['’‘](?=\w)|(?<=\w)['’‘](?![\w'’‘])")

_SINGLE_WORD_MARKER = r"<[^<>\s\x1c-\x1f]+>|\[[^\[\]\s\x1c-\x1f]+\]"
# Read speech has spoken words in parentheses, so only these non-speech events are markers there.
_EVENTS = (
    r"laugh(?:s|ing|ter|ed)?|(?:cough|sigh|gasp|sniff|groan|grunt|yawn|sob|clap|cheer)(?:s|ing)?"
    r"|(?:chuckl|giggl|sneez|inhal|exhal|mumbl|breath)(?:e|es|ing|s)?|noises?|music|applause"
    r"|silence|pause|inaudible|unintelligible|indistinct|unclear|crosstalk|throat|static|beep"
    r"|slams?|knock(?:s|ing)?|ring(?:s|ing)|beeps|bark(?:s|ing)|crying|cries|whispers|hesitation"
    r"|lacht|lachen|gelächter|husten|hustet|beifall|musik|unverständlich|rires?|rit|toux|bruits?"
    r"|musique|applaudissements|risas?|risos?|risate?|ruido|ruído|aplausos|applausi|música|pausa"
    r"|смех|кашель|шум|аплодисменты|неразборчиво|笑|笑い|笑[声聲]|咳嗽?|噪音|掌[声聲]|拍手|웃음|박수"
)
_EVENT = rf"(?i:(?:\w+ ){{0,2}}(?:{_EVENTS})(?: \w+)?)\.?"
_MARKER = (
    r"<[^<>\s][^<>]*>|\[+[^\[\]]*\]+|\{[^{}]*\}|\+\+\w+\+\+"
    rf"|[(（]+ ?{_EVENT} ?[)）]+|\*{_EVENT}\*"
)
_MAX_LISTED_CHANGES = 12
_MAX_LISTED_LENGTH = 30


@dataclass(frozen=True)
class Orthography:
    """Which characters are letters, and how case is folded. The defaults remove the most.

    Attributes:
        extra_letters: punctuation, digits or symbols that are letters wherever they occur.
        case_sensitive: whether case distinguishes letters, and so is kept.
        language: the CLDR code of the language, for case folding.
        keeps_word_punctuation: whether punctuation stays where Unicode's word boundaries keep it
            (`l·l`, `ka:nu`, `3.5`). It also enables markers of several words, and `(laughs)`.
        non_final_letters: characters that are letters except at the end of a word.
        is_unspaced: whether the corpus has no spaces between words, as is usual in Thai.
        chinese_script: the script of any Chinese in the corpus. With None, Traditional characters
            are pronounced one by one, without the phrase dictionary.
    """

    extra_letters: str = ""
    case_sensitive: bool = False
    language: str | None = None
    keeps_word_punctuation: bool = False
    non_final_letters: str = ""
    is_unspaced: bool = False
    chinese_script: ChineseScript | None = None

    @classmethod
    def from_texts(
        cls,
        texts: Iterable[str],
        language: str | None = None,
        extra_letters: str | None = None,
        case_sensitive: bool = False,
    ) -> Self:
        """Return the rules of a corpus, with the punctuation that its `texts` use as letters.

        The other arguments are `data.language`, `data.extra_letters` and `data.case_sensitive`.
        """
        unique_texts = [_compile_pattern(_MARKER).sub(" ", text) for text in dict.fromkeys(texts)]
        corpus_text = "\n".join(unique_texts)
        letters = set("".join((extra_letters or "").split()))
        non_final_letters = ""
        for character in _CANDIDATE_LETTERS:
            ratio = _compute_letter_use_ratio(character, corpus_text)
            if ratio >= _MIN_FINAL_LETTER_USE_RATIO and _is_used_as_final_letter(
                character, corpus_text
            ):
                letters.add(character)
            elif ratio >= _MIN_LETTER_USE_RATIO and character not in letters:
                non_final_letters += character
        if _is_apostrophe_a_letter(unique_texts):
            letters.add("'")
        return cls(
            extra_letters="".join(sorted(letters)),
            case_sensitive=case_sensitive,
            language=get_language_code(language),
            keeps_word_punctuation=True,
            non_final_letters=non_final_letters,
            is_unspaced=bool(corpus_text) and not has_word_spaces(unique_texts),
            chinese_script=detect_chinese_script(corpus_text),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain data. `Orthography(**fields)` is the inverse."""
        return asdict(self)

    def fold_case(self, text: str) -> str:
        """Return NFC `text` in the language's lower case, or unchanged if `case_sensitive`."""
        if self.case_sensitive:
            return text
        if self._has_dotless_i:
            text = text.replace("I", "ı")
        return text.replace("İ", "i").lower()  # lower() alone would add a combining dot

    def to_upper_case(self, text: str) -> str:
        """Return `text` in the language's upper case."""
        return (text.replace("i", "İ") if self._has_dotless_i else text).upper()

    def get_letter_mask(self, text: str) -> list[bool]:
        """Return, for each character of `text`, whether it is a letter of a word.

        Letters are Unicode's letters and marks, and those of `find_non_alphabetic_letters`.
        """
        indices = self.find_non_alphabetic_letters(text)
        return [
            index in indices or unicodedata.category(character)[0] in "LM"
            for index, character in enumerate(text)
        ]

    def find_non_alphabetic_letters(self, text: str) -> set[int]:
        """Return the indices of the punctuation, digits and symbols that are letters in `text`."""
        matches = _compile_letter_pattern(self).finditer(text)
        return {index for match in matches for index in range(*match.span())}

    @property
    def marker_pattern(self) -> regex.Pattern[str]:
        """The pattern of annotations that are not spoken, such as `<unk>` and `[noise]`."""
        return _compile_pattern(_MARKER if self.keeps_word_punctuation else _SINGLE_WORD_MARKER)

    @property
    def _has_dotless_i(self) -> bool:
        return (self.language or "").partition("_")[0] in _DOTLESS_I_LANGUAGES


def summarise_changes(pairs: Iterable[tuple[str, str]], orthography: Orthography) -> list[str]:
    """Return notes that count what a normalisation removed or changed.

    Args:
        pairs: each original text with its normalised form.
        orthography: the rules that the normalisation followed.
    """
    markers: Counter[str] = Counter()
    characters: Counter[str] = Counter()
    split_words: Counter[str] = Counter()
    capital_count = 0
    for (original, normalised), count in Counter(pairs).items():
        text = unicodedata.normalize("NFC", original)
        for marker in orthography.marker_pattern.findall(text):
            if marker not in normalised:
                markers[marker] += count
                text = text.replace(marker, " ", 1)
        if not text.isupper():  # an upper-case corpus has no distinction to lose
            lost_capitals = sum(map(str.isupper, text)) - sum(map(str.isupper, normalised))
            capital_count += count * max(lost_capitals, 0)
        text, normalised = orthography.fold_case(text), orthography.fold_case(normalised)
        if text.replace(" ", "") == normalised.replace(" ", ""):
            continue
        removed = Counter("".join(text.split())) - Counter(normalised)
        characters.update({character: count * times for character, times in removed.items()})
        for word in _compile_pattern(rf"\b\w+(?:{_AFTER_LETTER}\p{{P}}+{_LETTER}\w*)+").findall(
            text
        ):
            if word.replace("’", "'") not in normalised.replace("’", "'"):
                split_words[word] += count
    changes = {
        "removed markers": markers,
        "removed or replaced characters": characters,
        "split words (data.extra_letters keeps a character)": split_words,
    }
    notes = [
        f"Normalisation {change}: {format_counts(counts)}."
        for change, counts in changes.items()
        if counts
    ]
    if capital_count:
        notes.append(
            f"Normalisation lower-cased {capital_count:,} letters "
            "(data.case_sensitive=true keeps case)."
        )
    return notes


def format_counts(counts: Counter[str]) -> str:
    """Return the most frequent items with their counts, as in `',' (120), '?' (3)`."""
    listed = counts.most_common(_MAX_LISTED_CHANGES)
    text = ", ".join(f"{item[:_MAX_LISTED_LENGTH]!r} ({count:,})" for item, count in listed)
    remaining_count = counts.total() - sum(count for _, count in listed)
    return f"{text}, and {remaining_count:,} more" if remaining_count else text


@cache
def _compile_pattern(pattern: str) -> regex.Pattern[str]:
    """Compile `pattern` on first use, so that importing this module stays fast."""
    return regex.compile(pattern)


@cache
def _compile_letter_pattern(orthography: Orthography) -> regex.Pattern[str]:
    alternatives = []
    if orthography.non_final_letters:
        letters = regex.escape(orthography.non_final_letters + orthography.extra_letters)
        alternatives.append(rf"(?<!\d)[{letters}]{{1,4}}(?={_LETTER})")
    if orthography.extra_letters:
        # Digits and sentence punctuation are letters only within a word, and not in `1975`.
        letters = regex.escape(orthography.extra_letters)
        isolated = rf"(?<![\p{{L}}\p{{M}}])[\d!?:;.,]++(?![\p{{L}}{letters}])"
        alternatives.append(rf"(?!{isolated})(?<![^\D{letters}][{letters}]*)[{letters}]++(?!\d)")
    if orthography.keeps_word_punctuation:
        alternatives += [*_UNICODE_WORD_PUNCTUATION, rf"(?=\p{{P}}){_LETTER}"]  # such as geresh
    return regex.compile("|".join(alternatives) or "(?!)")


def _compute_letter_use_ratio(character: str, corpus_text: str) -> float:
    """Return the fraction of its uses in which `character` precedes a letter of the same word."""
    if character not in corpus_text:
        return 0
    escaped = regex.escape(character)
    # `what?No` lacks a space, and `and/or` is two words.
    initial = rf"(?<!\S){escaped}+{_LETTER}"
    medial = rf"{_AFTER_LETTER}(?:(?<=\p{{Lu}}){escaped}|{escaped}(?!\p{{Lu}})){_LETTER}"
    uses = regex.findall(initial if character == "/" else f"{initial}|{medial}", corpus_text)
    return len(uses) / corpus_text.count(character)


def _is_used_as_final_letter(character: str, corpus_text: str) -> bool:
    """Return whether `character` often ends a word in the middle of a sentence."""
    final = rf"{_AFTER_LETTER}{regex.escape(character)}"
    use_count = len(regex.findall(rf"{final}(?= +\p{{Ll}}|[,.](?!\.))", corpus_text))
    final_count = len(regex.findall(rf"{final}(?!\w)", corpus_text))
    # A colon, a semicolon or a digit at the end of a line cannot be ending a sentence.
    if character not in "!?":
        use_count += len(regex.findall(rf"(?m){final}$", corpus_text))
    return use_count > 0 and use_count >= final_count / 4


def _is_apostrophe_a_letter(texts: list[str]) -> bool:
    """Return whether many words start or end with an apostrophe that is not one of a pair."""
    unpaired_count = 0
    for text in filter(_APOSTROPHE_AT_WORD_EDGE.search, texts):
        matches = list(_APOSTROPHE_AT_WORD_EDGE.finditer(text))
        initial_count = sum(text[match.end() :][:1].isalnum() for match in matches)
        closing_count = len(matches) - initial_count + len(regex.findall(r"[,.!?]['’]", text))
        unpaired_count += abs(initial_count - closing_count)
    word_count = sum(len(text.split()) for text in texts)
    return unpaired_count > max(_MIN_APOSTROPHE_WORD_RATIO * word_count, 2)
