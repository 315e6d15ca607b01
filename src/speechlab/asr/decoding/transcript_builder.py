"""Conversion of decoded hypotheses to a transcript with letter case and word timestamps."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from speechlab.asr.decoding.hypothesis import DecodedWord, Hypothesis, split_compound_words
from speechlab.asr.models.vocabulary import Vocabulary
from speechlab.asr.result import Alternative, Transcript, Word
from speechlab.text.scripts import join_words

_MAX_TAIL_S = 0.32  # from a word's last spike to its end


class DecodedSegment(NamedTuple):
    """A time span with its hypotheses, best first. Their frames count from `start_s`."""

    start_s: float
    end_s: float
    hypotheses: Sequence[Hypothesis]


@dataclass(frozen=True)
class TranscriptBuilder:
    """Builds the transcripts of a model with this vocabulary and output frame duration.

    `emission_delay_s` is the typical time from a unit's onset to its CTC spike.
    """

    vocabulary: Vocabulary
    frame_s: float
    emission_delay_s: float

    def format_text(self, words: Iterable[DecodedWord]) -> str:
        """Return `words` joined, in the letter case of the training corpus."""
        return self._apply_case(join_words(word.text for word in words))

    def build_transcript(self, segments: Sequence[DecodedSegment], duration_s: float) -> Transcript:
        """Return the transcript of a recording's consecutive `segments`."""
        texts = [self.format_text(segment.hypotheses[0].words) for segment in segments]
        return Transcript(
            join_words(filter(None, texts)),
            [word for segment in segments for word in self._build_words(segment)],
            round(duration_s, 3),
            self._build_alternatives(segments, texts),
        )

    def _build_words(self, segment: DecodedSegment) -> list[Word]:
        """Return timed words. Each ends at the next word's start, or after `_MAX_TAIL_S`."""
        entries = (
            word._replace(text=self._apply_case(word.text)) for word in segment.hypotheses[0].words
        )
        words = list(split_compound_words(entries, han_only=self.vocabulary.is_spaced))
        offsets_s = (word.spikes[0].frame * self.frame_s - self.emission_delay_s for word in words)
        starts_s = [min(segment.start_s + max(offset, 0), segment.end_s) for offset in offsets_s]
        next_starts_s = [*starts_s[1:], segment.end_s]
        timed_words = []
        for word, start_s, next_start_s in zip(words, starts_s, next_starts_s, strict=False):
            last_spike_s = segment.start_s + word.spikes[-1].frame * self.frame_s
            end_s = min(last_spike_s + _MAX_TAIL_S, next_start_s)
            confidence = min(math.exp(fmean(spike.score for spike in word.spikes)), 1)
            timed_words.append(
                Word(word.text, round(start_s, 2), round(end_s, 2), round(confidence, 3))
            )
        return timed_words

    def _build_alternatives(
        self, segments: Sequence[DecodedSegment], texts: list[str]
    ) -> list[Alternative]:
        """Return the n-best list. Each entry differs from the best `texts` in one segment."""
        count = max((len(segment.hypotheses) for segment in segments), default=1)
        if count == 1:
            return []
        candidates = []
        for index, (_, _, hypotheses) in enumerate(segments):
            # The first segment's best hypothesis stands for the unchanged transcript.
            for hypothesis in hypotheses if index == 0 else hypotheses[1:]:
                score_loss = hypotheses[0].score - hypothesis.score
                candidates.append((score_loss, index, self.format_text(hypothesis.words)))
        best_score = sum(segment.hypotheses[0].score for segment in segments)
        return [
            Alternative(
                join_words(filter(None, [*texts[:index], text, *texts[index + 1 :]])),
                best_score - score_loss,
            )
            for score_loss, index, text in sorted(candidates)[:count]
        ]

    def _apply_case(self, text: str) -> str:
        if self.vocabulary.units != "chars":
            return text
        text = unicodedata.normalize("NFC", text)
        orthography = self.vocabulary.orthography
        text = orthography.fold_case(text)
        return orthography.to_upper_case(text) if self.vocabulary.upper_case else text
