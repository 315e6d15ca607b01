"""Proofreading: finding the words in which a transcript differs from its recording."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from speechlab.asr.predictor import Recogniser
from speechlab.asr.result import Word
from speechlab.audio.io import Audio, as_samples
from speechlab.corpora.overlap import was_trained_on
from speechlab.corpora.record import Utterance
from speechlab.errors import SpeechlabError, require
from speechlab.pipelines.token_diff import diff_tokens, find_matching_blocks
from speechlab.text.asr_normaliser import normalise_transcript
from speechlab.text.scripts import (
    is_mostly_han_or_kana,
    is_space_delimited,
    join_tokens,
    join_words,
    split_tokens,
)
from speechlab.training.exhibits import DiffText
from speechlab.tts.tools.rank import RankedUtterance

_MIN_CONFIDENCE = 0.5


@dataclass(frozen=True)
class Difference:
    """A span in which the reference and the hypothesis differ. The field names are JSON keys."""

    written: str  # the reference words; empty for an insertion
    heard: str  # the hypothesis words; empty for a deletion
    start_s: float

    def format_message(self) -> str:
        """Return the difference as one line of text."""
        return f"'{self.written}' is recognised as '{self.heard}' at {self.start_s:.1f} s"


@dataclass(frozen=True)
class ProofreadingResult:
    """The reference (`written`) and the hypothesis (`heard`), with their differences marked."""

    written: DiffText
    heard: DiffText
    differences: list[Difference]


def proofread(
    recogniser: Recogniser, audio: Audio, text: str, sample_rate: int | None = None
) -> ProofreadingResult:
    """Return the differences between `text` and the recogniser's hypothesis for `audio`.

    The recogniser makes errors too, so a difference is reported only if a reference word has a low
    forced-alignment confidence, or if the hypothesis has extra words and a high confidence.
    Homophones are never reported.

    Args:
        recogniser: a model whose units are characters.
        audio: a path, or samples.
        text: the reference transcript, which is normalised here.
        sample_rate: the rate of `audio` in Hz, if that is a bare array.
    """
    require(
        recogniser.writes_characters,
        "`recogniser` outputs phones or pinyin, but proofreading needs characters.",
    )
    waveform = as_samples(audio, recogniser.sample_rate, sample_rate), recogniser.sample_rate
    orthography = recogniser.orthography
    transcript, text = recogniser.transcribe(waveform), normalise_transcript(text, orthography)
    is_spaced = is_space_delimited(text) or (
        recogniser.vocabulary.is_spaced and not is_mostly_han_or_kana(text)
    )
    separator, join = (" ", join_words) if is_spaced else ("", join_tokens)
    reference = text.split() if is_spaced else split_tokens(text)
    hypothesis = [orthography.fold_case(word.text) for word in transcript.words]
    aligned_words = force_align_words(recogniser, waveform, reference)
    marked_reference: list[tuple[str, str]] = []
    marked_hypothesis: list[tuple[str, str]] = []
    differences = []
    for operation, reference_span, hypothesis_span in diff_tokens(reference, hypothesis):
        expected, actual = reference[reference_span], hypothesis[hypothesis_span]
        is_reported = operation != "equal" and _is_confident_difference(
            aligned_words[reference_span], transcript.words[hypothesis_span]
        )
        for spans, tokens in ((marked_reference, expected), (marked_hypothesis, actual)):
            if tokens:
                spans += [(join(tokens), operation if is_reported else ""), (separator, "")]
        if is_reported:
            later_words = transcript.words[hypothesis_span.start :]
            start_s = later_words[0].start_s if later_words else transcript.duration_s
            differences.append(Difference(join(expected), join(actual), start_s))
    return ProofreadingResult(
        DiffText(marked_reference[:-1]), DiffText(marked_hypothesis[:-1]), differences
    )


def _is_confident_difference(reference: Sequence[Word | None], hypothesis: Sequence[Word]) -> bool:
    if any(word is None or word.confidence < _MIN_CONFIDENCE for word in reference):
        return True
    has_extra_words = len(hypothesis) > len(reference)
    return has_extra_words and any(word.confidence >= _MIN_CONFIDENCE for word in hypothesis)


def proofread_ranking(
    recogniser: Recogniser, ranked: Sequence[RankedUtterance]
) -> dict[Utterance, ProofreadingResult]:
    """Return the proofreading result of each utterance of a TTS corpus ranking.

    The reference is the TTS-normalised text. For Chinese, which is normalised to pinyin, it is
    the original text. Warns if the recogniser is unsuitable for the corpus.
    """
    results, sample_rate = {}, recogniser.sample_rate
    for entry in ranked:
        text = entry.utterance.text or ""
        if not is_mostly_han_or_kana(normalise_transcript(text)):
            text = str(entry.highlighted_text)
        samples = entry.utterance.read(sample_rate)
        results[entry.utterance] = proofread(recogniser, samples, text, sample_rate)
    if was_trained_on(list(results), recogniser.seen):
        warnings.warn(
            "The recogniser was trained on these utterances, including any transcript errors.",
            stacklevel=2,
        )
    mismatch_count = sum(bool(result.differences) for result in results.values())
    if 2 * mismatch_count > len(results):
        warnings.warn(
            f"The hypothesis differs from the reference in {mismatch_count} of {len(results)} "
            "utterances; the results are unreliable.",
            stacklevel=2,
        )
    return results


def force_align_words(recogniser: Recogniser, audio: Audio, tokens: list[str]) -> list[Word | None]:
    """Return the times and confidence of each word or Chinese character, or None if unaligned."""
    aligned_words: list[Word | None] = [None] * len(tokens)
    join = join_words if recogniser.vocabulary.is_spaced else join_tokens
    try:
        with warnings.catch_warnings(action="ignore"):
            words = recogniser.align(audio, join(tokens)).words
    except SpeechlabError:
        return aligned_words
    expected = [normalise_transcript(token, recogniser.orthography) for token in tokens]
    actual = [recogniser.orthography.fold_case(word.text) for word in words]
    for token_index, word_index, size in find_matching_blocks(expected, actual):
        aligned_words[token_index : token_index + size] = words[word_index : word_index + size]
    return aligned_words
