"""N-gram language models: modified Kneser-Ney (Chen and Goodman, 1998), and ARPA files."""

import gzip
import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from speechlab.errors import SpeechlabError, require
from speechlab.files import write_bytes
from speechlab.text.io import MAX_TEXT_BYTES, check_size, decode_text

NGram = tuple[int, ...]

UNKNOWN, START, END = range(3)
_SPECIAL_TOKENS = ["<unk>", "<s>", "</s>"]
_LN_10 = math.log(10)
_LOG_ZERO = -99 * _LN_10
_DEFAULT_DISCOUNTS = (0.5, 1.0, 1.5)
_MIN_PRIOR_WEIGHT = 0.3
# Any text may precede it, and the CMU toolkit's comment even describes the format.
_ARPA_HEADER = re.compile(r"^[ \t]*\\data\\\s+ngram\s+1\s*=\s*\d", re.MULTILINE)


@dataclass(frozen=True)
class NGramModel:
    """A back-off n-gram model. Scores are natural logarithms.

    Attributes:
        words: the vocabulary. A word's ID is its index.
        unigrams: the log-probability of each word ID.
        longer: the log-probabilities of n-grams of order 2 and above.
        backoffs: the back-off weights. Every history that affects a score is a key.
    """

    words: list[str]
    unigrams: list[float]
    higher_order_log_probs: dict[NGram, float]
    backoffs: dict[NGram, float]

    def score_word(self, history: NGram, word: int) -> float:
        """Return the log-probability of the word ID `word` after `history`."""
        total = 0.0
        while history:
            if (log_prob := self.higher_order_log_probs.get((*history, word))) is not None:
                return total + log_prob
            total += self.backoffs.get(history, 0.0)
            history = history[1:]
        return total + self.unigrams[word]

    def advance_history(self, history: NGram, word: int) -> NGram:
        """Return the next state: `history` plus `word`, cut to the suffix that affects scores."""
        history = (*history, word)
        while history and history not in self.backoffs:
            history = history[1:]
        return history


def train_kneser_ney(
    sentences: Iterable[Sequence[str]], order: int = 3, prior: Mapping[str, float] | None = None
) -> NGramModel:
    """Return an interpolated modified Kneser-Ney model.

    Args:
        sentences: token sequences, without `<s>` and `</s>`.
        order: the maximum n-gram order.
        prior: external word counts. They extend the vocabulary, and replace the uniform base
            distribution of the unigrams.
    """
    word_ids = {word: word_id for word_id, word in enumerate(_SPECIAL_TOKENS)}
    counts: list[Counter[NGram]] = [Counter() for _ in range(order)]
    for sentence in sentences:
        token_ids = (START, *(word_ids.setdefault(word, len(word_ids)) for word in sentence), END)
        counts[-1].update(zip(*(token_ids[n:] for n in range(order)), strict=False))
        for gram_order in range(2, min(order, len(token_ids) + 1)):  # n-grams at <s> use raw counts
            counts[gram_order - 1][token_ids[:gram_order]] += 1
    for gram_order in reversed(range(order - 1)):  # lower orders use continuation counts
        counts[gram_order].update(gram[1:] for gram in counts[gram_order + 1])
    counts[0].pop((START,), None)
    for word in prior or ():
        word_ids.setdefault(word, len(word_ids))

    discounts, total = _estimate_discounts(counts[0]), counts[0].total()
    discounted_counts = {
        gram[0]: count - discounts[min(count, 3)] for gram, count in counts[0].items()
    }
    discounted_total = sum(discounted_counts.values())
    min_base_weight = _MIN_PRIOR_WEIGHT if prior else 0.0
    base_weight = max(1 - discounted_total / total if total else 1, min_base_weight)
    base_counts = [(prior or {}).get(word, 0) + 1 for word in word_ids]
    base_counts[START] = 0
    if prior:  # a word list has no count for </s>
        base_counts[END] = 1 + sum(base_counts) / 20
    elif total:  # <unk> gets as much base mass as the whole vocabulary
        base_counts[UNKNOWN] = len(base_counts)
    scale = base_weight / sum(base_counts)
    probabilities: dict[NGram, float] = {
        (word_id,): (1 - base_weight) * discounted_counts.get(word_id, 0) / (discounted_total or 1)
        + scale * base_count
        for word_id, base_count in enumerate(base_counts)
    }
    unigrams = [
        math.log(probability) if probability else _LOG_ZERO
        for probability in probabilities.values()
    ]
    higher_order_log_probs, backoffs = dict[NGram, float](), dict[NGram, float]()
    for grams in counts[1:]:
        discounts = _estimate_discounts(grams)
        totals, discounted_mass = defaultdict[NGram, float](float), defaultdict[NGram, float](float)
        for gram, count in grams.items():
            totals[gram[:-1]] += count
            discounted_mass[gram[:-1]] += discounts[min(count, 3)]
        probabilities = {
            gram: (
                count
                - discounts[min(count, 3)]
                + discounted_mass[gram[:-1]] * probabilities[gram[1:]]
            )
            / totals[gram[:-1]]
            for gram, count in grams.items()
        }
        higher_order_log_probs |= {
            gram: math.log(probability) for gram, probability in probabilities.items()
        }
        backoffs |= {
            history: math.log(mass / totals[history]) for history, mass in discounted_mass.items()
        }
    return NGramModel(list(word_ids), unigrams, higher_order_log_probs, backoffs)


def _estimate_discounts(counts: Counter[NGram]) -> tuple[float, ...]:
    """Return the discounts for counts of 0, 1, 2, and 3 or more."""
    counts_of_counts = Counter(counts.values())
    if all(counts_of_counts[count] for count in range(1, 5)):
        ratio = counts_of_counts[1] / (counts_of_counts[1] + 2 * counts_of_counts[2])
        discounts = [
            n - (n + 1) * ratio * counts_of_counts[n + 1] / counts_of_counts[n] for n in range(1, 4)
        ]
        if all(0 < discount < n for n, discount in enumerate(discounts, start=1)):
            return (0, *discounts)
    return (0, *_DEFAULT_DISCOUNTS)


def is_arpa(path: Path) -> bool:
    """Return whether the file name ends in `.arpa` or `.lm`, optionally followed by `.gz`."""
    return path.name.lower().removesuffix(".gz").endswith((".arpa", ".lm"))


def has_arpa_header(text: str) -> bool:
    """Return whether `text` is the contents of an ARPA file."""
    return "\\data\\" in text and bool(_ARPA_HEADER.search(text))


def read_decompressed_text(path: Path, encoding: str = "utf-8") -> str:
    """Return the text of a file, which is decompressed if `path` ends in `.gz`."""
    check_size(path, path.stat().st_size)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
        check_size(path, len(data))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise SpeechlabError(f"{path}: {error}.") from error
    return decode_text(data, str(path), encoding)


def write_arpa(model: NGramModel, path: Path) -> None:
    """Write `model` atomically as an ARPA file, compressed if `path` ends in `.gz`."""
    grams = {
        (word_id,): log_prob for word_id, log_prob in enumerate(model.unigrams)
    } | model.higher_order_log_probs
    sections = defaultdict(list)
    for gram, log_prob in grams.items():
        backoff = f"\t{model.backoffs[gram] / _LN_10:.6f}" if gram in model.backoffs else ""
        words = " ".join(model.words[word_id] for word_id in gram)
        sections[len(gram)].append(f"{log_prob / _LN_10:.6f}\t{words}{backoff}")
    lines = [
        "\\data\\",
        *(f"ngram {order}={len(entries)}" for order, entries in sorted(sections.items())),
    ]
    for order, entries in sorted(sections.items()):
        lines += ["", f"\\{order}-grams:", *entries]
    data = "\n".join([*lines, "", "\\end\\", ""]).encode()
    write_bytes(path, gzip.compress(data) if path.suffix.lower() == ".gz" else data)


def read_arpa(path: Path, encoding: str = "utf-8") -> NGramModel:
    """Return the model in an ARPA file, which is decompressed if `path` ends in `.gz`.

    A special token that the file lacks gets the lowest non-zero unigram probability.
    """
    text = read_decompressed_text(path, encoding)
    header = _ARPA_HEADER.search(text)
    comment_line_count = text.count("\n", 0, header.start()) if header else 0
    lines = text.split("\n")[comment_line_count:]
    word_ids = {word: word_id for word_id, word in enumerate(_SPECIAL_TOKENS)}
    backoffs: dict[NGram, float] = {}
    unigrams, higher_order_log_probs, order, has_end_marker = {}, {}, 0, False
    for line_number, line in enumerate(lines, start=comment_line_count + 1):
        fields = line.replace("\t", " ").split(" ")  # other Unicode spaces may be tokens
        fields = [*filter(None, fields)]
        try:
            if fields[:1] == ["\\end\\"]:
                has_end_marker = True
                break
            if len(fields) == 1 and fields[0].endswith("-grams:"):
                order = int(fields[0].lstrip("\\").partition("-")[0])
            elif order and fields:
                words = [
                    word.lower() if word in ("<UNK>", "<S>", "</S>") else word
                    for word in fields[1 : order + 1]
                ]
                if order == 1:
                    unigrams[word_ids.setdefault(words[0], len(word_ids))] = (
                        float(fields[0]) * _LN_10
                    )
                gram = tuple(word_ids[words[n]] for n in range(order))
                if order > 1:
                    higher_order_log_probs[gram] = float(fields[0]) * _LN_10
                    backoffs.setdefault(gram[:-1], 0.0)
                if len(fields) > order + 1 and float(fields[order + 1]):
                    backoffs[gram] = float(fields[order + 1]) * _LN_10
        except (ValueError, KeyError, IndexError) as error:
            raise SpeechlabError(
                f"{path}, line {line_number}: not a {order}-gram of words that have unigrams."
            ) from error
    require(has_end_marker and unigrams, f"{path} is not an ARPA file, or is truncated.")
    require(
        not any(
            map(
                math.isnan,
                chain(unigrams.values(), higher_order_log_probs.values(), backoffs.values()),
            )
        ),
        f"{path} contains a log-probability or back-off weight that is NaN.",
    )
    min_log_prob = min(
        (value for value in unigrams.values() if value > _LOG_ZERO / 2), default=_LOG_ZERO
    )
    values = [unigrams.get(word_id, min_log_prob) for word_id in range(len(word_ids))]
    return NGramModel(list(word_ids), values, higher_order_log_probs, backoffs)
