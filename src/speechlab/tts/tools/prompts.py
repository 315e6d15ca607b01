"""Selection of recording prompts that are easy to read and cover the letter bigrams."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import regex

from speechlab.corpora.readers.common import glob_visible_paths
from speechlab.corpora.readers.festvox import PROMPT_FILE, format_prompt_lines, to_file_name
from speechlab.errors import require
from speechlab.files import require_existing_path, write_text
from speechlab.text.escapes import unescape_text
from speechlab.text.io import read_text
from speechlab.text.orthography import Orthography
from speechlab.text.tts_normaliser import (
    ABBREVIATION,
    BREAKS,
    UNSPACED,
    Normaliser,
    find_unpronounceable,
    is_unspaced,
    to_graphemes,
)
from speechlab.training.reporting.html import render_template

_WORD_COUNTS = range(5, 20)
_LETTER_COUNTS = range(20, 81)  # in scripts without spaces
_CHARACTER_COUNTS = range(8, 31)  # in scripts with one syllable per character
_VOCABULARY_SIZE = 5000
_FOREIGN_LETTER_RATIO = 1e-4  # of the mean letter count
_MIN_CANDIDATES_PER_PROMPT = 4  # below this, sentences with rarer words are admitted
_REPETITION_DISCOUNT = 0.1  # of a bigram's weight, each time that it is selected
_GREEDY_TOLERANCE = 0.9  # of the upper bound on any other candidate's gain

_CLOSING = r"""[\p{Pe}\p{Pf}\p{Pi}"']"""
_SENTENCE_BOUNDARY = regex.compile(
    # A full stop also ends initials and titles, and abbreviations that lower case follows.
    rf"(?<=(?<!{ABBREVIATION}|\s\p{{Ll}})\.{_CLOSING}*)\s+(?!\p{{Ll}})"
    rf"|(?<=[!?]{_CLOSING}*)\s+"
    rf"|(?<=(?![.!?])[\p{{Sentence_Terminal}}།][\p{{Pe}}\p{{Pf}}]*)(?![\p{{Pe}}\p{{Pf}}])\s*"
    r"|(?<=\p{Line_Break=SA}) +(?=\p{Line_Break=SA}{20})(?<=\p{Line_Break=SA}{20} +)"
)
_UNREADABLE = regex.compile(r"[\p{N}\p{S}%&@#*_/\\()\[\]{}]|\p{L}\.\p{L}|\.\.|…")
_ACRONYM = regex.compile(r"\p{Lu}\p{M}*\p{Lu}")
_BREAK = regex.compile(f"[{BREAKS}]")
_WORD = regex.compile(rf"[{UNSPACED}]|[^ {UNSPACED}]+")


@dataclass(frozen=True)
class Selection:
    """The selected prompts and their coverage. The field names are those of `--json`."""

    prompts: list[str]
    sentences: int  # distinct sentences in the input
    candidates: int
    pairs: int  # letter bigram types in the readable sentences
    pairs_covered: int
    share_covered: float  # the fraction of the bigram tokens


def read_text_files(paths: Sequence[Path], encoding: str) -> list[str]:
    """Return the contents of `paths`. A directory stands for all .txt files below it."""
    files = []
    for path in [require_existing_path(path, "The text") for path in paths]:
        files += glob_visible_paths(path, "**/*.txt") if path.is_dir() else [path]
    return [read_text(file, encoding) for file in files]


def write_prompts(prompts: Sequence[str], prefix: str, output_directory: Path) -> tuple[Path, Path]:
    """Write a Festvox prompt file and an HTML page to read from, and return their paths."""
    rows = [(to_file_name(f"{prefix}_{n:04}"), text) for n, text in enumerate(prompts, start=1)]
    prompts_path, page_path = (
        output_directory / "etc" / PROMPT_FILE,
        output_directory / "prompts.html",
    )
    write_text(prompts_path, "".join(format_prompt_lines(rows)))
    page = render_template("prompts.html", "speechlab.tts", title="Sentences to read", prompts=rows)
    write_text(page_path, page)
    return prompts_path, page_path


def split_sentences(text: str, normaliser: Normaliser | None = None) -> Iterator[str]:
    """Yield the sentences of prose, hard-wrapped or not, or of a list with one on each line.

    A character that is a letter in the orthography of `normaliser` does not end a sentence.
    """
    text = normaliser.escape_letters(text) if normaliser else text
    lines = [" ".join(line.split()) for line in text.split("\n")]
    if wrap_width := _detect_wrap_width(lines):
        joined = "".join(line + (" " if len(line) > 0.7 * wrap_width else "\n") for line in lines)
    else:
        joined = "\n".join(lines) + "\n"
    joined = regex.sub(r"(?<=[\p{Han}，、]) (?=[\p{Han}，、。])", "", joined)
    if 3 * len(regex.findall(r"\p{Lu}", text)) < text.count("."):  # the script has no capitals
        joined = joined.replace(". ", ".\n")
    for paragraph in joined.split("\n"):
        sentences = filter(None, map(str.strip, _SENTENCE_BOUNDARY.split(paragraph)))
        yield from map(unescape_text, sentences)


def select_prompts(
    texts: Sequence[str],
    count: int,
    language: str | None,
    respellings: Mapping[str, str],
    extra_letters: str | None = None,
    case_sensitive: bool = False,
) -> Selection:
    """Return up to `count` readable sentences of `texts`, in the order of their bigram gain."""
    orthography = Orthography.from_texts(texts, language, extra_letters, case_sensitive)
    normaliser = Normaliser(language, respellings, orthography)
    sentences = list(
        dict.fromkeys(chain.from_iterable(split_sentences(text, normaliser) for text in texts))
    )
    originals: dict[str, str] = {}  # by normalised text, without punctuation
    for sentence in sentences:
        has_acronym = _ACRONYM.search(sentence) and not (sentence.isupper() or case_sensitive)
        if not (has_acronym or _UNREADABLE.search(normaliser.escape_letters(sentence))):
            normalised = normaliser(sentence)
            if normalised and not find_unpronounceable(normalised):
                originals.setdefault(_BREAK.sub(" ", normalised).strip(), sentence)
    eligible = [text for text, original in originals.items() if _has_valid_length(original)]
    require(
        eligible,
        f"None of the text's {len(sentences):,} sentences qualifies as a prompt, which must have "
        "5 to 19 words, and no digits, symbols, brackets or acronyms.",
    )
    candidates = _select_candidates(eligible, [*originals], count)
    bigram_counts = Counter(chain.from_iterable(map(_iterate_bigrams, originals)))
    selected = _maximise_coverage(candidates, bigram_counts, count)
    covered = set(chain.from_iterable(map(_iterate_bigrams, selected)))
    return Selection(
        prompts=[originals[text] for text in selected],
        sentences=len(sentences),
        candidates=len(candidates),
        pairs=len(bigram_counts),
        pairs_covered=len(covered),
        share_covered=sum(bigram_counts[bigram] for bigram in covered) / bigram_counts.total(),
    )


def _detect_wrap_width(lines: list[str]) -> int | None:
    """Return the width of hard-wrapped prose, or None if line ends are sentence boundaries."""
    lengths = sorted(filter(None, map(len, lines))) or [0]
    width = lengths[len(lengths) * 9 // 10]
    # In wrapped prose most lines are full, and most sentences end in the middle of a line.
    full_line_count = sum(0.88 * width <= length <= 1.1 * width for length in lengths)
    terminals = regex.findall(r"\p{Sentence_Terminal}[\p{P} ]*(\n)?", "\n".join(lines))
    has_mid_line_terminals = 3 * terminals.count("") > len(terminals) > len(lengths) / 8
    return width if full_line_count > 0.4 * len(lengths) and has_mid_line_terminals else None


def _iterate_bigrams(normalised: str) -> Iterator[tuple[str, str]]:
    return pairwise(f" {to_graphemes(normalised)} ")


def _has_valid_length(sentence: str) -> bool:
    has_valid_word_count = len(sentence.split()) in _WORD_COUNTS
    if not is_unspaced(sentence) or (has_valid_word_count and len(sentence) < _LETTER_COUNTS.stop):
        return has_valid_word_count
    is_syllabic = regex.search(r"[\p{Han}\p{Hiragana}]", sentence)
    return len(sentence) in (_CHARACTER_COUNTS if is_syllabic else _LETTER_COUNTS)


def _select_candidates(eligible: Sequence[str], all_texts: Sequence[str], count: int) -> list[str]:
    """Return the sentences with only frequent words, and the next easiest if they are too few."""
    word_counts = Counter(_WORD.findall(" ".join(all_texts))).most_common()
    ranks = {word: rank for rank, (word, _) in enumerate(word_counts)}
    letter_counts = Counter("".join(all_texts))
    threshold = _FOREIGN_LETTER_RATIO * letter_counts.total() / len(letter_counts)
    foreign_letters = {letter for letter in letter_counts if letter_counts[letter] < threshold}

    def compute_difficulty(text: str) -> int:
        max_rank = max(map(ranks.__getitem__, _WORD.findall(text)), default=0)
        return max_rank if foreign_letters.isdisjoint(text) else len(ranks) + _VOCABULARY_SIZE

    ordered = sorted((compute_difficulty(text), text) for text in eligible)
    in_vocabulary_count = sum(difficulty < _VOCABULARY_SIZE for difficulty, _ in ordered)
    candidate_count = max(in_vocabulary_count, _MIN_CANDIDATES_PER_PROMPT * count)
    return [text for _, text in ordered[:candidate_count]]


def _maximise_coverage(
    candidates: list[str], bigram_counts: Counter[tuple[str, str]], count: int
) -> list[str]:
    """Select by lazy greedy search: gains only decrease, so only the heap's top is re-evaluated."""
    bigram_ids = {bigram: index for index, bigram in enumerate(bigram_counts)}
    weights = [1 + math.log(frequency) for frequency in bigram_counts.values()]
    bigrams = [tuple({bigram_ids[b] for b in _iterate_bigrams(text)}) for text in candidates]

    def build_heap_entry(index: int) -> tuple[float, int]:
        return -sum(map(weights.__getitem__, bigrams[index])), index

    heap, selected = sorted(map(build_heap_entry, range(len(candidates)))), list[str]()
    while heap and len(selected) < count:
        negative_gain, index = build_heap_entry(heapq.heappop(heap)[1])
        if heap and negative_gain > _GREEDY_TOLERANCE * heap[0][0]:
            heapq.heappush(heap, (negative_gain, index))
            continue
        selected.append(candidates[index])
        for bigram_id in bigrams[index]:
            weights[bigram_id] *= _REPETITION_DISCOUNT
    return selected
