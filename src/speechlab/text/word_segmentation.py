"""Word segmentation of transcripts, and language model training on the result."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from speechlab.errors import require
from speechlab.text.asr_normaliser import normalise_transcript
from speechlab.text.chinese_scripts import (
    ChineseScript,
    detect_chinese_script,
    is_simplified,
    select_traditional_converter,
    to_simplified,
)
from speechlab.text.ngrams import (
    NGramModel,
    has_arpa_header,
    read_decompressed_text,
    train_kneser_ney,
)
from speechlab.text.orthography import Orthography
from speechlab.text.scripts import has_word_spaces

_MAX_WORD_LENGTH = 6
_MIN_PRIOR_COUNT = 4  # two thirds of jieba's words are rarer, and are mostly names
_HAN = re.compile("[\u4e00-\u9fff]+")


@cache
def load_mandarin_word_counts() -> dict[str, int]:
    """Return the counts of the all-Han words of up to 6 characters in jieba's dictionary (MIT)."""
    package = find_spec("jieba")
    assert package is not None
    assert package.origin is not None
    fields = Path(package.origin).with_name("dict.txt").read_text(encoding="utf-8").split()
    pairs = zip(fields[::3], map(int, fields[1::3]), strict=True)
    return {
        word: count
        for word, count in pairs
        if len(word) <= _MAX_WORD_LENGTH and _HAN.fullmatch(word)
    }


def segment_mandarin(text: str, script: ChineseScript | None = "Hans") -> list[str]:
    """Return the maximum-likelihood segmentation into dictionary words and single characters.

    `jieba.lcut(text, HMM=False)` is as fast, but gives tokens outside the language model's prior:
    words of more than 6 characters, and runs of Latin letters (`app` for `a p p`). It also loads a
    second copy of the dictionary. `script` is as in `to_simplified`; the words are as written.
    """
    original = text.replace(" ", "")
    counts, text = load_mandarin_word_counts(), to_simplified(original, script)
    best_paths, log_total = [(0.0, 0)], math.log(6e7)  # approximately the sum of the counts
    for end in range(1, len(text) + 1):
        candidates = (
            (best_paths[start][0] + math.log(counts.get(text[start:end], 1)) - log_total, start)
            for start in range(max(end - _MAX_WORD_LENGTH, 0), end)
            if start == end - 1 or text[start:end] in counts
        )
        best_paths.append(max(candidates))
    words, end = [], len(text)
    while end:
        words.append(original[best_paths[end][1] : end])
        end = best_paths[end][1]
    return words[::-1]


def read_sentences(path: Path, encoding: str = "utf-8", language: str | None = None) -> list[str]:
    """Return a text file's normalised sentences, with the orthography inferred from the file."""
    text = read_decompressed_text(path, encoding)
    require(not has_arpa_header(text), f"{path} is an ARPA model, but plain text is required.")
    return split_sentences(text, Orthography.from_texts(text.split("\n"), language))


def split_sentences(text: str, orthography: Orthography) -> list[str]:
    """Return the normalised sentences, split at line ends and sentence-final punctuation."""
    terminators = (mark for mark in ".!?" if mark not in orthography.extra_letters)
    sentence_end = re.compile("|".join(["[。！？；]", *(rf"\{mark}\s" for mark in terminators)]))
    sentences = (
        normalise_transcript(sentence, orthography)
        for line in text.split("\n")
        for sentence in sentence_end.split(orthography.marker_pattern.sub(" ", line))
    )
    return list(filter(None, sentences))


def train_language_model(
    sentences: Iterable[str],
    order: int,
    is_mandarin: bool,
    is_spaced: bool | None = None,
    script: ChineseScript | None = None,
) -> NGramModel:
    """Return a Kneser-Ney model of words, or of characters if the script has no spaces.

    Args:
        sentences: normalised sentences. Duplicates count once, so that a prompt does not gain
            probability from being read by many speakers.
        order: the maximum n-gram order.
        is_mandarin: whether to segment into words, with jieba's counts as the unigram prior.
        is_spaced: whether spaces delimit words. None detects it, and drops any spaces from a
            character model.
        script: the script of a Mandarin model's words. None detects it.
    """
    unique_sentences = list(dict.fromkeys(sentences))
    if is_mandarin:
        script = script or detect_chinese_script("".join(unique_sentences))
        return _train_mandarin_model(unique_sentences, order, script)
    has_words = has_word_spaces(unique_sentences) if is_spaced is None else is_spaced
    if has_words:
        return train_kneser_ney(map(str.split, unique_sentences), order)
    # A recogniser's built-in model keeps spaces as tokens, which ARPA cannot represent.
    character_sequences = (
        sentence.replace(" ", "") if is_spaced is None else sentence
        for sentence in unique_sentences
    )
    return train_kneser_ney(map(list, character_sequences), order)


def _train_mandarin_model(sentences: list[str], order: int, script: ChineseScript) -> NGramModel:
    """Return a word model in `script`, to which the word list and `sentences` are converted."""
    prior = {
        word: count
        for word, count in load_mandarin_word_counts().items()
        if count >= _MIN_PRIOR_COUNT or len(word) == 1
    }
    if script == "Hans":
        return train_kneser_ney(map(segment_mandarin, map(to_simplified, sentences)), order, prior)
    simplified_sentences = set(filter(is_simplified, sentences))
    to_traditional = select_traditional_converter(
        "\n".join(sentence for sentence in sentences if sentence not in simplified_sentences)
    )
    segmented = [
        segment_mandarin(to_traditional(text) if text in simplified_sentences else text, script)
        for text in sentences
    ]
    spellings = dict(zip(prior, to_traditional("\n".join(prior)).split("\n"), strict=True))
    # The corpus's spelling of a word, such as 台灣, replaces the standard's, 臺灣.
    word_counts = Counter(word for words in segmented for word in words if len(word) > 1)
    spellings |= {to_simplified(word, script): word for word, _ in word_counts.most_common()[::-1]}
    traditional_prior: Counter[str] = Counter()
    for word, count in prior.items():
        traditional_prior[spellings[word]] += count
    return train_kneser_ney(segmented, order, traditional_prior)
