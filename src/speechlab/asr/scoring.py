"""Edit-distance error rates and token alignments."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rapidfuzz.distance import Levenshtein

from speechlab.asr.predictor import Recogniser
from speechlab.corpora.record import Utterance
from speechlab.text.scripts import has_word_spaces
from speechlab.training.statistics.item_scores import ItemScores
from speechlab.training.statistics.items import Item

TokenSequencePair = tuple[Sequence[str], Sequence[str]]  # reference and hypothesis


@dataclass(frozen=True)
class ErrorCounts:
    """The edit operations that turn references into hypotheses."""

    substitutions: int
    deletions: int
    insertions: int
    reference_length: int

    @property
    def total(self) -> int:
        """The edit distance."""
        return self.substitutions + self.deletions + self.insertions

    @property
    def rate(self) -> float:
        """The edit distance per reference token."""
        return self.total / max(self.reference_length, 1)


@dataclass(frozen=True)
class UtteranceResult:
    """An utterance with its reference and hypothesis tokens."""

    utterance: Utterance
    reference: list[str]
    hypothesis: list[str]


def count_errors(pairs: Iterable[TokenSequencePair]) -> ErrorCounts:
    """Return the edit operations summed over (reference, hypothesis) `pairs`."""
    edits: Counter[str] = Counter()
    reference_length = 0
    for reference, hypothesis in pairs:
        edits.update(edit.tag for edit in Levenshtein.editops(reference, hypothesis))
        reference_length += len(reference)
    return ErrorCounts(edits["replace"], edits["delete"], edits["insert"], reference_length)


def count_result_errors(results: Iterable[UtteranceResult]) -> ErrorCounts:
    """Return the edit operations summed over `results`."""
    return count_errors((result.reference, result.hypothesis) for result in results)


def compute_error_rates(results: Sequence[UtteranceResult], is_text: bool) -> dict[str, float]:
    """Return `cer` if `is_text`, with `wer` for spaced words, and otherwise `token_error`."""
    pairs_by_metric = _tokenise_results(results, is_text)
    return {name: count_errors(pairs).rate for name, pairs in pairs_by_metric.items()}


def _tokenise_results(
    results: Sequence[UtteranceResult], is_text: bool
) -> dict[str, list[TokenSequencePair]]:
    """Return each utterance's reference and hypothesis, in the tokens of each error rate."""
    pairs: list[TokenSequencePair] = [(result.reference, result.hypothesis) for result in results]
    pairs_by_metric = {"cer" if is_text else "token_error": pairs}
    if is_text and has_word_spaces(["".join(result.reference) for result in results]):
        pairs_by_metric["wer"] = [(split_words(ref), split_words(hyp)) for ref, hyp in pairs]
    return pairs_by_metric


def group_by_test_list(results: Iterable[UtteranceResult]) -> dict[str, list[UtteranceResult]]:
    """Return the results of each named test set, or nothing if all are of the same set."""
    groups = defaultdict(list)
    for result in results:
        groups[result.utterance.test_list or ""].append(result)
    return {name: groups[name] for name in sorted(groups) if name and len(groups) > 1}


def align_tokens(reference: Sequence[str], hypothesis: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield aligned token pairs. A deleted or inserted token is paired with an empty string."""
    for opcode in Levenshtein.opcodes(reference, hypothesis):
        yield from zip_longest(
            reference[opcode.src_start : opcode.src_end],
            hypothesis[opcode.dest_start : opcode.dest_end],
            fillvalue="",
        )


def split_words(characters: Sequence[str]) -> list[str]:
    """Return the space-delimited words of a sequence of character tokens."""
    return "".join(characters).split()


def build_item_scores(
    results: Sequence[UtteranceResult],
    greedy_results: Sequence[UtteranceResult],
    recogniser: Recogniser,
) -> dict[str, ItemScores]:
    """Return the item scores of each summary metric, keyed by its name without `test/`."""
    units, is_text = recogniser.vocabulary.units, recogniser.writes_characters
    scores = _build_error_scores("", results, is_text, units)
    if recogniser.decoder:
        prefix = "greedy_" if units == "chars" else ""
        scores |= _build_error_scores(prefix, greedy_results, units == "chars", units)
    for name, list_results in group_by_test_list(results).items():
        scores |= _build_error_scores(f"{name}/", list_results, is_text, units)
    return scores


def _build_error_scores(
    prefix: str, results: Sequence[UtteranceResult], is_text: bool, units: str
) -> dict[str, ItemScores]:
    items = [Item.from_utterance(result.utterance, result.reference) for result in results]
    return {
        prefix + name: ItemScores.from_ratios(
            items,
            [(Levenshtein.distance(*pair), len(pair[0])) for pair in pairs],
            "error_rate",
            token_unit="" if is_text else units,
        )
        for name, pairs in _tokenise_results(results, is_text).items()
    }
