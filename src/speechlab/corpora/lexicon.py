"""Reading a pronunciation lexicon: its columns, and the likeliest variant of each word."""

import csv
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby, product, zip_longest
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import regex

from speechlab.corpora.tables import read_cells
from speechlab.diagnostics import Diagnostics
from speechlab.errors import SpeechlabError, require
from speechlab.text.io import read_text
from speechlab.text.ipa import find_ipa_vowels
from speechlab.text.tts_normaliser import normalise_unicode

Lexicon = dict[str, list[str]]

_NUMBER = regex.compile(r"(?i)-?(\d*[.,])?\d+(e[-+]?\d+)?")
# Other integers may be phones, such as SAMPA's `2` and `9`.
_PROBABILITY = regex.compile(r"(?i)-?\d*[.,]\d+(e[-+]?\d+)?|\d+e-\d+|[01]")
_VARIANT_SUFFIX = regex.compile(r"(?<=.)\((\d+)\)$")
_COMMENT = regex.compile(r";;;|#")
_WORD_HEADER = regex.compile(r"(?i)(head)?words?|orthography|spelling|graphemes?|entry|token")
_PHONES_HEADER = regex.compile(
    r"(?i)phon[a-z]*|pron(unciations?|s)?|transcription|ipa|(x-)?sampa|arpabet"
)
_WEIGHT_HEADER = regex.compile(r"(?i)prob(ability)?|freq(uency)?|count|weight")
_LETTER = regex.compile(r"[\p{Ll}\p{Lu}\p{Lo}]")
_ENCLOSED = regex.compile(r"/([^/]+)/(?:,.*)?|\[([^]]+)\]")
_HTK_OUTPUT_SYMBOL = regex.compile(r"^\[\S*\]\s+")
_SYLLABLE_SEPARATORS = (".", "-", "|")
_STRESS_MARKS = ("ˈ", "ˌ")
_MAX_MEAN_PHONE_LENGTH = 3
_MAX_VARIANT_INDEX = 9
_MAX_HEADER_LINE = 10


class _Variant(NamedTuple):
    phones: list[str]
    weight: float  # a probability or a count
    rank: tuple[bool, int]  # whether the spelling is capitalised, and the n of `word(n)`


class _Columns(NamedTuple):
    phones: int | None  # None if each cell is a phone
    weight: int | None = None


def read_lexicon(
    path: Path,
    encoding: str = "utf-8",
    diagnostics: Diagnostics | None = None,
    to_lower: Callable[[str], str] = str.lower,
) -> Lexicon:
    """Return the likeliest pronunciation of each word in a file of `word phones` lines.

    Args:
        diagnostics: receives a note that names the columns which are not read.
        to_lower: the language's conversion to lower case, which gives the keys.
    """
    header, rows = _read_table(path, encoding) or ([], _read_rows(path, encoding))
    require(rows, f"The lexicon {path} has no entries.")
    word_index = next((i for i, name in enumerate(header) if _WORD_HEADER.fullmatch(name)), 0)
    words, cell_rows = [], []
    for cells in rows.values():
        words.append(_get_cell(cells, word_index))
        cell_rows.append(cells[:word_index] + cells[word_index + 1 :])
    header = header[:word_index] + header[word_index + 1 :]
    # In the Montreal Forced Aligner's lexicons, only some rows have probabilities.
    is_aligned = bool(header) or _has_integer_column(cell_rows)
    weights = [None if is_aligned else _pop_probabilities(cells) for cells in cell_rows]
    columns = _find_named_columns(header) if header else _infer_columns(cell_rows)

    variants_by_word = defaultdict(list)
    for line_number, word, weight, cells in zip(rows, words, weights, cell_rows, strict=True):
        require(
            not header or not any(cells[len(header) :]),
            f"{path}, line {line_number}: more cells than columns. Put the phones in one cell.",
        )
        text = " ".join(cell for index, cell in enumerate(cells) if index != columns.weight)
        if columns.phones is not None:
            text = _get_cell(cells, columns.phones)
        phones, inline_weight = _parse_phones(text)
        require(word, f"{path}, line {line_number}: expected a word before the phones.")
        require(phones, f"{path}, line {line_number}: expected phones after the word '{word}'.")
        weight_cell = "" if columns.weight is None else _get_cell(cells, columns.weight)
        weight_cell = weight or inline_weight or weight_cell or "1"
        require(
            _NUMBER.fullmatch(weight_cell),
            f"{path}, line {line_number}: expected a probability or a count, got '{weight_cell}'.",
        )
        suffix = _VARIANT_SUFFIX.search(word)
        spelling = normalise_unicode(word[: suffix.start()] if suffix else word).replace("ʼ", "'")
        key = unicodedata.normalize("NFC", to_lower(spelling))
        rank = key != spelling, int(suffix[1]) if suffix else 0
        variants_by_word[key].append(_Variant(phones, float(weight_cell.replace(",", ".")), rank))
    lexicon = {word: _select_variant(word, variants) for word, variants in variants_by_word.items()}
    _check_phones_are_separated(path, lexicon)
    if diagnostics and (unread := _name_unread_columns(header, cell_rows, columns)):
        diagnostics.notes.append(f"{path}: these columns are not read: {', '.join(unread)}.")
    return lexicon


def _read_table(path: Path, encoding: str) -> tuple[list[str], dict[int, list[str]]] | None:
    """Return the header and the cells below it by line number, or None if there is no header."""
    lines = read_text(path, encoding).split("\n")
    for (index, line), delimiter in product(enumerate(lines[:_MAX_HEADER_LINE]), "\t,;|"):
        header = [name.strip(' "') for name in line.split(delimiter)]
        if _is_header(header):
            rows = {
                line_number: [
                    cell.strip() for cell in next(csv.reader([row], delimiter=delimiter), [])
                ]
                for line_number, row in enumerate(lines[index + 1 :], start=index + 2)
            }
            return header, {number: cells for number, cells in rows.items() if any(cells)}
    return None


def _read_rows(path: Path, encoding: str) -> dict[int, list[str]]:
    """Return the cells of each line that is not a comment, by line number."""
    rows = {
        line_number: cells
        for line_number, cells in read_cells(path, encoding, "\t")
        if any(cells) and not _COMMENT.match(cells[0])
    }
    # A space in the first cell follows the word, unless it is in one of a few phrases.
    has_word_column = 2 * sum(" " in cells[0] for cells in rows.values()) <= len(rows)
    return {
        line_number: [first, *others]
        if others and has_word_column
        else [*first.split(maxsplit=1), *others]
        for line_number, (first, *others) in rows.items()
    }


def _get_cell(cells: Sequence[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _is_header(cells: Sequence[str]) -> bool:
    return any(map(_WORD_HEADER.fullmatch, cells)) and any(map(_PHONES_HEADER.fullmatch, cells))


def _has_integer_column(cell_rows: Sequence[Sequence[str]]) -> bool:
    """Return whether every row starts with an integer, such as a count, that is not always 1."""
    first_cells = {_get_cell(cells, 0) for cells in cell_rows}
    return all(map(str.isdecimal, first_cells)) and first_cells != {"1"}


def _pop_probabilities(fields: list[str]) -> str | None:
    """Remove the leading probabilities, and return the first. The others are those of silence."""
    probabilities = []
    while len(fields) > 1 and (not fields[0] or _PROBABILITY.fullmatch(fields[0])):
        probabilities.append(fields.pop(0))
    return next(filter(None, probabilities), None)


def _find_named_columns(header: Sequence[str]) -> _Columns:
    phones_index, weight_index = (
        next((index for index, name in enumerate(header) if pattern.fullmatch(name)), None)
        for pattern in (_PHONES_HEADER, _WEIGHT_HEADER)
    )
    return _Columns(phones_index, weight_index)


def _infer_columns(cell_rows: list[list[str]]) -> _Columns:
    """Return the columns of a lexicon with no header. Only phones are short, spaced tokens."""
    columns = [list(filter(None, column)) for column in zip_longest(*cell_rows, fillvalue="")]
    token_counts, weight_index = {}, None
    for index, column in enumerate(columns):
        if column and all(map(_NUMBER.fullmatch, column)):
            is_variant_index = all(c.isdigit() and int(c) <= _MAX_VARIANT_INDEX for c in column)
            if weight_index is None and not is_variant_index:
                weight_index = index
        elif len(tokens := " ".join(column).split()) > len(column):
            lengths = (len(_LETTER.findall(token)) for token in tokens)
            if fmean(lengths) < _MAX_MEAN_PHONE_LENGTH:
                token_counts[index] = len(tokens)
    if not token_counts:
        return _Columns(None, weight_index)
    # A gloss has far fewer tokens than a pronunciation. Of two transcriptions, the first is used.
    min_count = 2 * max(token_counts.values()) / 3
    return _Columns(min(i for i, count in token_counts.items() if count > min_count), weight_index)


def _parse_phones(text: str) -> tuple[list[str], str | None]:
    """Return the phones in `text`, and the probability before or after them, if any."""
    text = _HTK_OUTPUT_SYMBOL.sub("", text.partition(" #")[0].strip())
    if enclosed := _ENCLOSED.fullmatch(text):
        text = enclosed[1] or enclosed[2]
    fields = unicodedata.normalize("NFC", text).split()
    probability = _pop_probabilities(fields)
    while len(fields) > 1 and _PROBABILITY.fullmatch(fields[-1]) and not fields[-1].isdigit():
        probability = fields.pop()
    phones, stress = [], ""
    for field in fields:
        if field in _STRESS_MARKS:
            stress = field
        elif field not in _SYLLABLE_SEPARATORS:
            phones.append(stress + field)
            stress = ""
    return phones, probability


def _select_variant(word: str, variants: Sequence[_Variant]) -> list[str]:
    """Return the phones of the variant with the highest weight, and then the lowest rank.

    Lexicons are often sorted alphabetically, so a tie goes to the first unreduced variant.
    """
    if len(variants) == 1:
        return variants[0].phones
    best = max((variant.weight, *(-value for value in variant.rank)) for variant in variants)
    tied = [v.phones for v in variants if (v.weight, *(-value for value in v.rank)) == best]
    if len(word) == 1 or word.strip("'-") != word:  # for a clitic, the other is a letter's name
        return tied[0]

    def is_reduced(phones: list[str]) -> bool:
        is_suffix = any(other != phones and other[-len(phones) :] == phones for other in tied)
        return is_suffix or not any(map(_has_vowel, phones))

    return min(tied, key=is_reduced)


def _has_vowel(phone: str) -> bool:
    return bool(find_ipa_vowels(phone.lower().replace("@", "ə")))


def _check_phones_are_separated(path: Path, lexicon: Lexicon) -> None:
    """Raise an error if over a quarter of the words have a phone with two separate vowels."""

    def is_polysyllabic(phone: str) -> bool:
        letters = regex.findall(r"[\p{Ll}\p{Lu}]", phone)
        return sum(is_vowel for is_vowel, _ in groupby(letters, _has_vowel)) > 1

    phone_set = {phone for phones in lexicon.values() for phone in phones}
    polysyllables = set(filter(is_polysyllabic, phone_set))
    words = [word for word, phones in lexicon.items() if polysyllables.intersection(phones)]
    if 4 * len(words) > len(lexicon):
        raise SpeechlabError(
            f"{path}: expected spaces between phones, got '{' '.join(lexicon[words[0]])}' for "
            f"'{words[0]}'. If that is another column, add a header with `word` and `phones`.",
        )


def _name_unread_columns(
    header: Sequence[str], cell_rows: Sequence[Sequence[str]], columns: _Columns
) -> list[str]:
    """Return the header, or else the first value, of each column that is not in `columns`."""
    if columns.phones is None:
        return []
    return [
        _get_cell(header, index) or f"the one with '{next(filter(None, column))}'"
        for index, column in enumerate(zip_longest(*cell_rows, fillvalue=""))
        if index not in columns and any(column)
    ]
