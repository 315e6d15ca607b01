"""Grapheme-to-phoneme conversion by a lexicon, by letters, or by pinyin for Mandarin."""

from itertools import islice
from typing import NamedTuple

import regex

from speechlab.corpora.lexicon import Lexicon
from speechlab.errors import require
from speechlab.text.chinese_scripts import ChineseScript
from speechlab.text.escapes import ESCAPED_LETTER, escape_letter, unescape_text
from speechlab.text.tts_normaliser import (
    BREAKS,
    UNSPACED,
    find_unpronounceable,
    format_unpronounceable,
    normalise_unicode,
)

_WORD_AND_BREAK = regex.compile(f"([^{BREAKS}]+)([{BREAKS}])")
_PHRASE_AND_BREAK = regex.compile(f"(.+?)([{BREAKS.strip()}]| ?$)")
# A lexicon's word may start or end at a space, a hyphen, an apostrophe or an unspaced character.
_WORD_EDGE = regex.compile(
    rf"^|$|(?<=[ '-])|(?=[ '-])|(?!\p{{M}})(?:(?<=[{UNSPACED}])|(?=[{UNSPACED}]))"
)
_SPACED_WORD_PART = regex.compile(f"[^ {UNSPACED}]*")
_HYPHENS = "-‐‑"
_HYPHENATED_PAIR = regex.compile(rf"(?<![\w'])([\w']+)[{_HYPHENS}](?=([\w']+))")
_MAX_WORD_LENGTH = 80
_ASSUMED_HYPHEN_COST = 10  # that of a word is 1, so a hyphen is assumed only to avoid an OOV word
_OOV_COST = 1000


class Syllable(NamedTuple):
    """A syllable's label, such as `hang2`, and its phones."""

    label: str
    phones: list[str]


class Pronunciation(NamedTuple):
    """A word of a transcript, with its phones."""

    text: str
    phones: list[str]
    next_break: str  # the space or punctuation after the word; one of `BREAKS`
    syllables: list[Syllable] | None = None  # if the orthography determines them


def phonemise_text(
    text: str, lexicon: Lexicon | None, original_text: str = ""
) -> list[Pronunciation]:
    """Return the pronunciation of each word of TTS-normalised `text`.

    Args:
        lexicon: determines the word boundaries too. If None, a word's letters are its phones.
        original_text: the text before normalisation, which has the hyphens.

    Raises:
        SpeechlabError: if the text has unpronounceable symbols or out-of-vocabulary words.
    """
    symbols = find_unpronounceable(text)
    require(not symbols, f"The text contains {format_unpronounceable(symbols)}")
    if lexicon is None:
        require(
            not regex.search(r"\p{Han}", text),
            "Chinese characters need Mandarin as the `language`, or a `lexicon`.",
        )
        return [
            Pronunciation(unescape_text(word), letters, next_break)
            for word, next_break in _WORD_AND_BREAK.findall(text)
            if (letters := _split_letters(word))
        ]
    pronunciations, oov_words = [], []
    for phrase, next_break in _PHRASE_AND_BREAK.findall(_restore_hyphens(text, original_text)):
        words = _divide_phrase(unescape_text(phrase), lexicon)
        oov_words += [word for word in words if word not in lexicon]
        for index, word in enumerate(words, start=1):
            word_break = next_break if index == len(words) and next_break else " "
            pronunciations.append(Pronunciation(word, lexicon.get(word, []), word_break))
    require(not oov_words, f"The lexicon lacks: {' '.join(dict.fromkeys(oov_words))}.")
    return pronunciations


def _restore_hyphens(text: str, original_text: str) -> str:
    """Return `text` with a hyphen between each pair of words that has one in `original_text`."""
    original_text = normalise_unicode(original_text).replace("ʼ", "'")
    characters = list(text)
    for left, right in set(_HYPHENATED_PAIR.findall(original_text)):
        left, right = regex.escape(left.lstrip("'")), regex.escape(right.rstrip("'"))
        separator = regex.compile(rf"(?i)(?<=(?<!\w){left})\W+(?={right}(?!\w))")
        # The pair may occur both with and without a hyphen.
        matches = zip(separator.findall(original_text), separator.finditer(text), strict=False)
        for original_separator, match in matches:
            if original_separator in _HYPHENS and match[0] == " ":
                characters[match.start()] = "-"
    return "".join(characters)


def _divide_phrase(phrase: str, lexicon: Lexicon) -> list[str]:
    """Return the division of `phrase` into the fewest words of `lexicon`, and any OOV words.

    `l'ami` is `l'` and `ami`, and `peut-être` is one word, if the lexicon has those entries.
    """
    edges = sorted({match.start() for match in _WORD_EDGE.finditer(phrase)})
    # For each edge: the lowest cost of the text before it, and its last word's start and spelling.
    best_paths = {0: (0, 0, "")}
    for index, end in enumerate(edges[1:], start=1):
        previous = edges[index - 1]
        is_separator = phrase[previous:end] in (" ", "-")
        cost = best_paths[previous][0] + (0 if is_separator else _OOV_COST)
        word = "" if is_separator else _expand_to_word(phrase, previous, end)
        candidates = [(cost, previous, word)]
        for start in reversed(edges[:index]):
            if end - start > _MAX_WORD_LENGTH:
                break
            for word, cost in (
                (phrase[start:end], 1),
                (phrase[start:end].replace(" ", "-"), _ASSUMED_HYPHEN_COST),
            ):
                if word in lexicon:
                    candidates.append((best_paths[start][0] + cost, start, word))
        best_paths[end] = min(candidates)
    words, end = [], len(phrase)
    while end:
        _, end, word = best_paths[end]
        words.append(word)
    return list(filter(None, reversed(words)))


def _expand_to_word(phrase: str, start: int, end: int) -> str:
    """Return `phrase[start:end]`, extended to the nearest spaces or unspaced characters."""
    if regex.match(f"[{UNSPACED}]", phrase[start]):
        return phrase[start:end]
    return next(m[0] for m in _SPACED_WORD_PART.finditer(phrase) if m.end() > start)


def phonemise_mandarin(text: str, script: ChineseScript = "Hans") -> list[Pronunciation]:
    """Return the pronunciation of each word of `text`, with dictionary tones and no sandhi.

    Spaces between characters delimit the words. Text without any is segmented automatically.
    `script` is `"Hant"` for a corpus in Traditional characters.
    """
    from speechlab.text.mandarin import to_phones, to_pinyin
    from speechlab.text.word_segmentation import segment_mandarin

    symbols = find_unpronounceable(text)
    require(not symbols, f"The text contains {' '.join(symbols)}. Write that in characters.")
    words = _WORD_AND_BREAK.findall(text)
    if not regex.search(r"\p{Han} \p{Han}", text):
        phrases = ((segment_mandarin(phrase, script), next_break) for phrase, next_break in words)
        words = [
            (word, next_break if index == len(phrase) - 1 else " ")
            for phrase, next_break in phrases
            for index, word in enumerate(phrase)
        ]
    for word, _ in words:
        require(regex.fullmatch(r"\p{Han}+", word), f"'{word}' is not in Chinese characters.")
    # Convert the whole text at once, since context selects a polyphone's pronunciation.
    pinyin = iter(to_pinyin("".join(word for word, _ in words), script))
    pronunciations = []
    for word, next_break in words:
        syllables = [Syllable(label, to_phones([label])) for label in islice(pinyin, len(word))]
        phones = [phone for syllable in syllables for phone in syllable.phones]
        pronunciations.append(Pronunciation(word, phones, next_break, syllables))
    return pronunciations


def _split_letters(word: str) -> list[str]:
    """Return the grapheme clusters that start with a letter. A colon marks the length of one."""
    clusters = regex.findall(rf"(?=[\p{{L}}{ESCAPED_LETTER}])\X{escape_letter(':')}?", word)
    return list(map(unescape_text, clusters))
