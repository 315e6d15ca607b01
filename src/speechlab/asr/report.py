"""The tables and figures of a recogniser's test report."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from speechlab.asr.models.vocabulary import Vocabulary
from speechlab.asr.scoring import UtteranceResult, align_tokens, count_result_errors
from speechlab.plotting import MIN_HISTOGRAM_VALUES, create_figure
from speechlab.training.exhibits import Caption, Clip, DiffText, Exhibits, Table
from speechlab.training.reporting.formatting import MetricLabel, find_label, format_failure

_WORST_EXAMPLE_COUNT = 15
_SAMPLED_EXAMPLE_COUNT = 10
_MAX_CLIP_S = 30
_MAX_TABLE_ROWS = 12
# An empty output scores 1, and a constant string of frequent letters about this.
_MIN_FAILURE_ERROR_RATE = 0.8
_LABELS = {
    "cer": MetricLabel("Character error rate", mode="min"),
    "wer": MetricLabel("Word error rate", mode="min"),
    "greedy_cer": MetricLabel("Character error rate without the language model", mode="min"),
    "greedy_wer": MetricLabel("Word error rate without the language model", mode="min"),
    "loss": MetricLabel("CTC loss", "nats/token", "min"),
    "substitutions": MetricLabel("Substitutions"),
    "deletions": MetricLabel("Deletions"),
    "insertions": MetricLabel("Insertions"),
    "reference_tokens": MetricLabel("Reference tokens"),
    "utterances": MetricLabel("Utterances"),
}
_TOKEN_NAMES = {"phones": "Phone", "pinyin": "Syllable"}  # by `data.units`


def build_exhibits(
    results: Sequence[UtteranceResult], vocabulary: Vocabulary, sample_rate: int
) -> Exhibits:
    """Return tables of examples, confusions and speakers, and a histogram of error rates.

    `vocabulary` formats the tokens, and audio clips are read at `sample_rate`.
    """
    tables = {"test/examples": _build_example_table(results, vocabulary, sample_rate)}
    if (confusions := _build_confusion_table(results, vocabulary)).rows:
        tables["test/confusions"] = confusions
    if len((speakers := _build_speaker_table(results)).rows) > 1:
        tables["test/speakers"] = speakers
    figures = {}
    if len(results) >= MIN_HISTOGRAM_VALUES:
        figures["test/error_spread"] = _plot_error_histogram(results)
    captions = {"test/error_spread": Caption("Error rate by utterance")}
    return Exhibits(tables, figures, featured=["test/examples"], captions=captions)


def _compute_error_rate(result: UtteranceResult) -> float:
    return count_result_errors([result]).rate


def _build_example_table(
    results: Sequence[UtteranceResult], vocabulary: Vocabulary, sample_rate: int
) -> Table:
    ranked = sorted(results, key=lambda result: (-_compute_error_rate(result), result.utterance.id))
    worst, remaining = ranked[:_WORST_EXAMPLE_COUNT], ranked[_WORST_EXAMPLE_COUNT:]
    examples = worst + remaining[:: len(remaining) // _SAMPLED_EXAMPLE_COUNT + 1]
    return Table(
        "Examples, worst first",
        ["utterance", "error", "reference", "hypothesis", "audio"],
        [
            [
                result.utterance.id,
                _compute_error_rate(result),
                *_highlight_edits(result, vocabulary),
                Clip(result.utterance.read(sample_rate)[: _MAX_CLIP_S * sample_rate], sample_rate),
            ]
            for result in examples
        ],
        f"{len(examples)} of {len(ranked)}: the highest error rates, then an evenly spaced sample "
        "of the rest. Substitutions are yellow, deletions red and insertions blue. "
        "transcripts.jsonl has every utterance.",
    )


def _highlight_edits(result: UtteranceResult, vocabulary: Vocabulary) -> tuple[DiffText, DiffText]:
    """Return the reference and the hypothesis, with each token labelled by its edit operation."""
    lines: tuple[list[tuple[str, str]], ...] = ([], [])
    for pair in align_tokens(result.reference, result.hypothesis):
        for line, token in zip(lines, pair, strict=True):
            if not token:
                continue
            if line and vocabulary.units != "chars":
                line.append((" ", ""))
            line.append((vocabulary.format_tokens([token]), _classify_edit(*pair)))
    return DiffText(lines[0]), DiffText(lines[1])


def _classify_edit(reference_token: str, hypothesis_token: str) -> str:
    if reference_token == hypothesis_token:
        return ""
    if reference_token and hypothesis_token:
        return "substituted"
    return "deleted" if reference_token else "inserted"


def _build_confusion_table(results: Sequence[UtteranceResult], vocabulary: Vocabulary) -> Table:
    def format_token(token: str) -> str:
        return {"": "(nothing)", " ": "(space)"}.get(token) or vocabulary.format_tokens([token])

    counts = Counter(
        pair
        for result in results
        for pair in align_tokens(result.reference, result.hypothesis)
        if pair[0] != pair[1]
    )
    return Table(
        "Most frequent errors",
        ["said", "heard", "count"],
        [[*map(format_token, pair), count] for pair, count in counts.most_common(_MAX_TABLE_ROWS)],
    )


def _build_speaker_table(results: Sequence[UtteranceResult]) -> Table:
    by_speaker = defaultdict(list)
    for result in results:
        by_speaker[result.utterance.speaker].append(result)
    rates = {speaker: count_result_errors(group).rate for speaker, group in by_speaker.items()}
    speakers = sorted(rates, key=rates.__getitem__, reverse=True)[:_MAX_TABLE_ROWS]
    return Table(
        "Speakers, worst first",
        ["speaker", "utterances", "error"],
        [[speaker, len(by_speaker[speaker]), rates[speaker]] for speaker in speakers],
        f"{len(speakers)} of {len(by_speaker)}.",
    )


def _plot_error_histogram(results: Sequence[UtteranceResult]) -> Figure:
    figure, (axis,) = create_figure()
    rates = [min(_compute_error_rate(result), 1) for result in results]
    axis.hist(rates, bins=20, range=(0, 1), rwidth=0.9)
    axis.xaxis.set_major_formatter(PercentFormatter(1))
    axis.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axis.set(xlabel="error rate, capped at 100%", ylabel="test utterances")
    return figure


def get_metric_label(key: str, units: str) -> MetricLabel | None:
    """Return the label of the metric `key`, for a model whose `data.units` is `units`."""
    token_label = MetricLabel(f"{_TOKEN_NAMES.get(units, 'Token')} error rate", mode="min")
    return find_label(_LABELS | {"token_error": token_label}, key)


def diagnose_failure(metrics: Mapping[str, float]) -> str | None:
    """Return a warning if no test error rate is clearly below that of an empty output."""
    keys = ("test/cer", "test/greedy_cer", "test/token_error")
    error_rate = min((metrics[key] for key in keys if key in metrics), default=0)
    if error_rate < _MIN_FAILURE_ERROR_RATE:
        return None
    return format_failure(f"its error rate is {error_rate:.0%}, and an empty output scores 100%")
