"""Segmentation of one long take into a recording for each prompt."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from speechlab.audio.io import AudioError, Samples
from speechlab.audio.segmentation import find_speech_segments, pad_segments
from speechlab.errors import require
from speechlab.parallel import map_in_threads
from speechlab.text.tts_normaliser import to_graphemes
from speechlab.tts.data.analysis import FeatureExtractor
from speechlab.tts.data.dataset import find_length_error
from speechlab.tts.data.sentences import Sentence
from speechlab.tts.models.alphabet import Alphabet
from speechlab.tts.tools.mismatch import MismatchScorer
from speechlab.tts.tools.prompt_alignment import Assignment, Lattice

SAMPLE_RATE = 16000
MIN_PROMPTS_TO_VERIFY = 15

_MARGIN_S = 0.25
# Candidates for the letter duration, relative to the total speech over the total letter count.
_DURATION_FACTORS = (0.5, 0.62, 0.75, 0.87, 1.0, 1.2)
_MIN_PROMPTS_TO_SCORE = 9
_RESCORING_ITERATIONS = 2
_NATS_PER_STD = 3.0
_MAX_ACOUSTIC_COST = 14.0
# With few sentences the mismatch scores are noisy, so the cost of a verified assignment is capped.
_VERIFIED_MARGIN_RATIO, _MAX_VERIFIED_COST = 0.75, 6.0
_MAX_MISMATCH = 3.5
_MIN_MEDIAN_MARGIN, _REJECTED_MARGIN_RATIO, _REJECTED_MISMATCH = 0.12, 0.4, 0.5
_CONFIDENCE_NATS = 3.0
_DURATION_ONLY_CONFIDENCE_NATS = 10.0  # without acoustic scores, in a take with a missing prompt
_MAX_CUE_S = 2.5


@dataclass(frozen=True)
class Match:
    """A time span of the take and its prompt. Either is None if it has no counterpart."""

    prompt_index: int | None
    times_s: tuple[float, float] | None
    warning: str | None = None  # None for a confident match


def segment_take(
    samples: Samples, texts: Sequence[str], min_pause_s: float, has_cues: bool | None
) -> list[Match]:
    """Return the matches between a take and its prompts, in time order.

    Args:
        samples: the take, at `SAMPLE_RATE`.
        texts: the normalised prompts.
        has_cues: whether a cue is spoken before each prompt, or None to detect that.
    """
    segments_s = find_speech_segments(samples, SAMPLE_RATE, min_pause_s)
    require(len(segments_s), "No speech was detected above the take's noise floor.")
    padded_s = pad_segments(segments_s, _MARGIN_S, len(samples) / SAMPLE_RATE)
    lattice = _fit_duration_lattice(segments_s, texts, has_cues)
    rescorer = _AcousticRescorer(samples, padded_s, texts)
    path, margins = lattice.find_best_path()
    scores: dict[Assignment, float] = {}
    for _ in range(_RESCORING_ITERATIONS):
        if not (scores := rescorer.score_assignments(path, margins)):
            break
        costs = {
            assignment: min(_NATS_PER_STD * max(score, -1), _MAX_ACOUSTIC_COST)
            for assignment, score in scores.items()
        }
        costs |= {a: min(costs[a], _MAX_VERIFIED_COST) for a in rescorer.verified}
        lattice = replace(lattice, acoustic_costs=costs, default_acoustic_cost=_MAX_ACOUSTIC_COST)
        previous_path = path
        path, margins = lattice.find_best_path()
        if path == previous_path:
            break

    has_deletion = len(path) < len(texts)
    min_margin = _DURATION_ONLY_CONFIDENCE_NATS if has_deletion and not scores else _CONFIDENCE_NATS
    competitors = {a for a, margin in margins.items() if margin < min_margin}.difference(path)
    rejected = rescorer.rejected | {a for a in path if scores.get(a, 0) > _MAX_MISMATCH}
    matches = _build_matches(lattice, path, competitors, rejected, padded_s)
    confident_count = sum(not match.warning for match in matches)
    if len(texts) >= MIN_PROMPTS_TO_VERIFY and 3 * confident_count < 2 * len(texts):
        warning = "fewer than two thirds of the prompts match. Check the first and last prompt ids"
        matches = [replace(match, warning=match.warning or warning) for match in matches]
    return matches


def _get_span_times_s(padded_s: np.ndarray, start: int, end: int) -> tuple[float, float]:
    return round(float(padded_s[start, 0]), 2), round(float(padded_s[end - 1, 1]), 2)


def _build_matches(
    lattice: Lattice,
    path: list[Assignment],
    competitors: set[Assignment],
    rejected: set[Assignment],
    padded_s: np.ndarray,
) -> list[Match]:
    """Return a match for each assignment of `path`, each deleted prompt and each insertion."""
    segments_s = lattice.segments_s
    ambiguous_prompts = {assignment.prompt_index for assignment in competitors}
    ambiguous_segments = {index for a in competitors for index in range(a.start, a.end)}
    sentinel = Assignment(len(segments_s), 0, len(lattice.letter_counts))
    matches, next_segment, next_prompt = [], 0, 0
    for assignment in [*path, sentinel]:
        start, end, prompt_index = assignment
        for index in range(next_prompt, prompt_index):
            matches.append(Match(index, None, "no segment of the take matches this prompt"))
        insertions = list(range(next_segment, start))
        if lattice.has_cues and assignment is not sentinel:
            cue_end_s = segments_s[start - 1, 1]
            while insertions and cue_end_s - segments_s[insertions[-1], 0] < _MAX_CUE_S:
                insertions.pop()
        for index in insertions:
            times_s = _get_span_times_s(padded_s, index, index + 1)
            matches.append(Match(None, times_s, "this segment matches no prompt"))
        if assignment is sentinel:
            break
        warning = None
        if assignment in rejected:
            warning = "the audio does not match the text"
        elif prompt_index in ambiguous_prompts or ambiguous_segments & set(range(start, end)):
            warning = "another alignment scores nearly as well"
        matches.append(Match(prompt_index, _get_span_times_s(padded_s, start, end), warning))
        next_segment, next_prompt = end, prompt_index + 1
    return matches


def _fit_duration_lattice(
    segments_s: np.ndarray, texts: Sequence[str], has_cues: bool | None
) -> Lattice:
    """Return the lattice whose speaking rate and cue setting best explain the durations."""
    letter_counts = np.array([len(to_graphemes(text)) + 3 for text in texts])
    mean_letter_s = np.diff(segments_s).sum() / letter_counts.sum()
    cue_options = [False, True] if has_cues is None else [has_cues]
    candidates = (
        Lattice(segments_s, letter_counts, mean_letter_s * factor, cue_option)
        for cue_option in cue_options
        for factor in _DURATION_FACTORS
    )
    return min(candidates, key=Lattice.compute_best_cost)


class _AcousticRescorer:
    """Fits an aligner on the best path, and scores that path's and competing assignments."""

    def __init__(self, samples: Samples, padded_s: np.ndarray, texts: Sequence[str]) -> None:
        self.samples, self.padded_s = samples, padded_s
        self.extractor = FeatureExtractor(SAMPLE_RATE)
        self.alphabet = Alphabet.from_texts(texts)
        self.tokens = list(map(self.alphabet.encode_text, texts))
        self.features: dict[tuple[int, int], np.ndarray | None] = {}  # by span of segments
        # Subsets of the most recently scored path.
        self.rejected: set[Assignment] = set()
        self.verified: set[Assignment] = set()

    def score_assignments(
        self, path: list[Assignment], competitors: Iterable[Assignment]
    ) -> dict[Assignment, float]:
        """Return the mismatch of each alignable assignment, or nothing if `path` is too short."""
        sentences = self._build_sentences(sorted({*path, *competitors}))
        training = [assignment for assignment in path if assignment in sentences]
        self.verified = set()
        if len(training) < _MIN_PROMPTS_TO_SCORE:
            return {}
        scorer = MismatchScorer([sentences[a] for a in training], len(self.alphabet))
        if len(training) >= MIN_PROMPTS_TO_VERIFY:
            self._verify_assignments(training, scorer)
        prompt_means = dict(zip((a.prompt_index for a in training), scorer.means, strict=True))
        for index in {a.prompt_index for a in sentences} - prompt_means.keys():
            prompt_means[index] = scorer.aligner.predict_means(self.tokens[index])
        means = [prompt_means[assignment.prompt_index] for assignment in sentences]
        alignments = scorer.aligner.align_sentences([*sentences.values()], means)
        return dict(zip(sentences, map(scorer.compute_score, alignments, means), strict=True))

    def _verify_assignments(self, assignments: list[Assignment], scorer: MismatchScorer) -> None:
        margins = scorer.compute_reversal_margins()
        median = np.median(margins)
        has_low_margin = margins < _REJECTED_MARGIN_RATIO * median
        is_outlier = has_low_margin & (scorer.scores > _REJECTED_MISMATCH)
        self.rejected = set(compress(assignments, is_outlier | (median < _MIN_MEDIAN_MARGIN)))
        has_high_margin = margins > _VERIFIED_MARGIN_RATIO * median
        self.verified = set(compress(assignments, has_high_margin)) - self.rejected

    def _build_sentences(self, assignments: list[Assignment]) -> dict[Assignment, Sentence]:
        spans = sorted({(a.start, a.end) for a in assignments} - self.features.keys())
        extracted = map_in_threads(self._extract_features, spans, "Analysing audio")
        self.features |= zip(spans, extracted, strict=True)
        sentences = {}
        for assignment in assignments:
            features = self.features[assignment.start, assignment.end]
            if features is not None:
                sentence = Sentence(self.tokens[assignment.prompt_index], features)
                if not find_length_error(sentence):
                    sentences[assignment] = sentence
        return sentences

    def _extract_features(self, span: tuple[int, int]) -> np.ndarray | None:
        start_s, end_s = _get_span_times_s(self.padded_s, *span)
        samples = self.samples[round(start_s * SAMPLE_RATE) : round(end_s * SAMPLE_RATE)]
        try:
            return self.extractor(samples).astype(np.float16)
        except AudioError:
            return None
