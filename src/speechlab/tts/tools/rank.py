"""Ranking of a corpus's utterances by the mismatch between audio and transcript."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import regex
from scipy.stats import siegelslopes

from speechlab.audio.mel_cepstrum import FESTVOX_ORDER, FESTVOX_RATE, HOP_S
from speechlab.core.checkpoint import Checkpoint
from speechlab.corpora.readers.festvox import PROMPT_FILE, format_prompt_lines
from speechlab.corpora.record import Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require
from speechlab.files import write_text
from speechlab.output_log import OutputLog, guard_output
from speechlab.parallel import map_in_threads
from speechlab.text.escapes import unescape_text
from speechlab.text.tts_normaliser import BREAKS, to_graphemes
from speechlab.training.exhibits import Clip, DiffText, Table
from speechlab.training.reporting.html import render_template
from speechlab.training.run_directory import CONFIG_FILE, read_config
from speechlab.tts.data import dataset
from speechlab.tts.data.preprocessing import preprocess_waveform
from speechlab.tts.models.alphabet import Alphabet
from speechlab.tts.scoring import compute_frame_mcd
from speechlab.tts.tools.corpus import CorpusSource, load_corpus
from speechlab.tts.tools.mismatch import MismatchScorer

_MIN_UTTERANCES = 10
_MAX_REGRESSION_SAMPLES = 2000


@dataclass(frozen=True)
class RankingOptions:
    """The corpus to rank, the analysis settings and the destination."""

    source: CorpusSource
    sample_rate: int
    cache_dir: Path
    output_directory: Path | None = None  # None for the working directory

    def resolve_output_paths(self) -> tuple[Path, Path]:
        """Return the paths of the ordered prompt file and the page.

        Raises:
            SpeechlabError: if either exists and is not an unmodified output of speechlab.
        """
        directory = (self.output_directory or Path()).expanduser()
        paths, log = (
            (directory / f"{PROMPT_FILE}.ordered", directory / "worst.html"),
            OutputLog(directory),
        )
        for path in paths:
            log.require_replaceable(path.name)
        return paths

    def resolve_run(self) -> Self:
        """Return these options; if `source.root` is a run or a checkpoint, those of its corpus.

        The text options, limit and output directory take precedence if they are set.
        """
        root = self.source.root
        if not isinstance(root, Path) or not (
            root.suffix == ".ckpt" or (root / "best.ckpt").exists()
        ):
            return self
        checkpoint = Checkpoint.read(root)
        require(
            "letters" in checkpoint.settings,
            f"{root} is a model of task={checkpoint.task}, not a voice.",
        )
        data, run_directory = checkpoint.config["data"], root if root.is_dir() else root.parent
        source = CorpusSource(
            list(map(Path, data["root"])) if isinstance(data["root"], list) else data["root"],
            data["name"],
            data["encoding"],
            self.source.language or data["language"],
            self.source.respellings or data["respellings"],
            data["speaker"],
            self.source.limit or data["limit"],
            self.source.extra_letters or data["extra_letters"],
            self.source.case_sensitive or data["case_sensitive"],
            data.get("formats"),
        )
        cache_dir = self.cache_dir
        if (run_directory / CONFIG_FILE).exists():  # a checkpoint never selects a path to write to
            cache_dir = Path(read_config(run_directory)["data"]["cache_dir"])
        return replace(
            self,
            source=source,
            sample_rate=data["sample_rate"],
            cache_dir=cache_dir,
            output_directory=self.output_directory or run_directory,
        )


@dataclass(frozen=True)
class RankedUtterance:
    """An utterance with its mismatch score."""

    utterance: Utterance
    duration_s: float
    score: float  # the corrected MCD
    mcd: float  # NaN if the utterance cannot be aligned
    highlighted_text: DiffText  # the normalised text, with the worst-matching word highlighted


def rank_corpus(options: RankingOptions, diagnostics: Diagnostics) -> list[RankedUtterance]:
    """Return the utterances, best first. Those that are too short for their text come last."""
    corpus, normaliser = load_corpus(options.source)
    diagnostics.problems += corpus.diagnostics.problems
    texts = dataset.normalise_texts(corpus.utterances, normaliser, diagnostics)
    alphabet, cache_dir = Alphabet.from_texts(texts.values()), options.cache_dir.expanduser()
    cache = dataset.AnalysisCache(cache_dir, min(options.sample_rate, FESTVOX_RATE), FESTVOX_ORDER)
    sentences = dataset.load_sentences(texts, alphabet, cache, diagnostics)
    alignable = dataset.select_alignable_sentences(sentences, diagnostics)
    require(
        len(alignable) >= _MIN_UTTERANCES,
        f"Ranking requires at least {_MIN_UTTERANCES} usable utterances, got {len(alignable)}.",
    )
    scorer = MismatchScorer([*alignable.values()], len(alphabet))
    mcds = [
        compute_frame_mcd(means.repeat(sentence.durations.ravel(), 0), sentence.features).mean()
        for sentence, means in zip(scorer.alignments, scorer.means, strict=True)
    ]
    scores = _compute_corrected_mcds(scorer, mcds)
    ranking = []
    for index, utterance in enumerate(alignable):
        alignment = scorer.alignments[index]
        worst_token = scorer.find_worst_token(alignment, scorer.means[index])
        text = _highlight_word(texts[utterance], worst_token)
        duration_s = len(alignment.features) * HOP_S
        ranking.append(RankedUtterance(utterance, duration_s, scores[index], mcds[index], text))
    for utterance, sentence in sentences.items():
        if dataset.find_length_error(sentence) == dataset.TOO_SHORT:
            text = DiffText([(unescape_text(texts[utterance]), "substituted")])
            duration_s = len(sentence.features) * HOP_S
            ranking.append(RankedUtterance(utterance, duration_s, max(scores) + 1, np.nan, text))
    return sorted(ranking, key=lambda entry: entry.score)


def write_ranking(
    ranking: list[RankedUtterance],
    options: RankingOptions,
    row_count: int,
    diffs: Mapping[Utterance, tuple[DiffText, DiffText]],
) -> tuple[Path, Path]:
    """Write the ordered prompt file and a page of the worst utterances, and return their paths.

    Args:
        row_count: the number of utterances on the page.
        diffs: each utterance's reference and recogniser hypothesis; empty without a recogniser.
    """
    (prompts_path, page_path), sample_rate = options.resolve_output_paths(), options.sample_rate
    lines = ((r.utterance.id, r.utterance.text or "", r.duration_s, r.score) for r in ranking)
    with guard_output(prompts_path):
        write_text(prompts_path, "".join(format_prompt_lines(lines)))

    def build_row(entry: RankedUtterance) -> list:
        utterance = entry.utterance
        samples = preprocess_waveform(utterance.read(sample_rate), sample_rate).samples
        location = f"{Path(utterance.place or utterance.audio).name} ({utterance.id})"
        texts = diffs.get(utterance, (entry.highlighted_text,))
        mcd = None if np.isnan(entry.mcd) else entry.mcd
        return [location, Clip(samples, sample_rate), *texts, entry.score, mcd]

    if diffs:
        text_columns = ["normalised text", "hypothesis"]
        legend = "Highlights show where the recogniser's hypothesis differs"
    else:
        text_columns, legend = ["normalised text"], "The highlighted word matches worst"
    table = Table(
        "Worst first",
        ["line", "recording", *text_columns, "corrected mcd", "mcd"],
        map_in_threads(build_row, ranking[::-1][:row_count], "Writing the page"),
        f"Correct the text where it differs from the audio, or remove the line. {legend}. "
        "The ranking is relative, so stop when several consecutive lines are correct.",
    )
    title = "Utterances to check"
    page = render_template("ranking.html", "speechlab.tts", title=title, table=table)
    with guard_output(page_path):
        write_text(page_path, page)
    return prompts_path, page_path


def _compute_corrected_mcds(scorer: MismatchScorer, mcds: list[float]) -> list[float]:
    """Return the mismatch scores, detrended for duration and mapped to the scale of `mcds`."""
    log_lengths = np.log([len(sentence.features) for sentence in scorer.alignments])
    subset = slice(_MAX_REGRESSION_SAMPLES)
    slope = siegelslopes(scorer.scores[subset], log_lengths[subset]).slope
    detrended = scorer.scores - np.nan_to_num(slope) * (log_lengths - np.median(log_lengths))
    lower, median, upper = np.quantile(mcds, [0.16, 0.5, 0.84])
    return (median + detrended * (upper - lower) / 2).tolist()


def _highlight_word(text: str, token_index: int) -> DiffText:
    spans, start = [], 1
    for word in regex.findall(rf"[^{BREAKS}]+[{BREAKS}]", text):
        end = start + len(to_graphemes(word))
        style = "substituted" if start <= token_index < end else ""
        spans += [(unescape_text(word.rstrip()), style), (" ", "")]
        start = end
    return DiffText(spans)
