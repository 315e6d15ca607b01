"""Speaker-attributed and target-speaker transcription, by joining the speaker models."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from speechlab.asr.predictor import Recogniser
from speechlab.asr.result import Transcript
from speechlab.audio.io import Audio, Samples, as_samples
from speechlab.errors import require
from speechlab.extraction.predictor import Extractor
from speechlab.speaker_id.diarization.diarizer import Diarizer
from speechlab.speaker_id.predictor import Identifier
from speechlab.text.scripts import join_words

_UNKNOWN_SPEAKER = "unknown"


class _Segment(NamedTuple):
    start_s: float
    end_s: float
    speaker: str | None = None


def who_said_what(
    recogniser: Recogniser,
    audio: Audio,
    sample_rate: int | None = None,
    identifier: Identifier | None = None,
    extractor: Extractor | None = None,
    enrolment: Audio | Iterable[Audio] | None = None,
    diarizer: Diarizer | None = None,
    **decoding_options: Any,
) -> Transcript:
    """Return a transcript with speaker labels, of one target speaker, or both.

    Args:
        recogniser: transcribes each speaker turn.
        audio: a path, or samples.
        sample_rate: the rate in Hz of `audio` and `enrolment`, if they are bare arrays.
        identifier: sets each word's `speaker`, which is `unknown` for an unenrolled speaker.
        extractor: keeps only the target speaker's words, which are none if that speaker is absent.
        enrolment: one or more recordings of the target speaker. Required with `extractor`.
        diarizer: sets each word's `speaker` in place of `identifier`, with nobody enrolled.
        **decoding_options: passed to `Recogniser.transcribe_many`.
    """
    require(
        (extractor is None) == (enrolment is None),
        "`extractor` and `enrolment` must be given together, got only "
        f"`{'enrolment' if extractor is None else 'extractor'}`.",
    )
    require(not (diarizer and extractor), "`diarizer` and `extractor` are mutually exclusive.")
    labeller = diarizer or identifier
    rate = max(model.sample_rate for model in (recogniser, labeller, extractor) if model)
    samples = as_samples(audio, rate, sample_rate)
    segments = [_Segment(0, len(samples) / rate)]
    duration_s = round(len(samples) / rate, 3)
    if extractor and enrolment is not None:
        extracted = extractor.extract((samples, rate), enrolment, sample_rate)
        samples = extracted.samples
        segments = [_Segment(turn.start_s, turn.end_s) for turn in extracted.turns]
    if labeller:
        segments = [
            _Segment(segment.start_s + turn.start_s, segment.start_s + turn.end_s, turn.speaker)
            for segment in segments
            for turn in _find_speaker_turns(labeller, _slice_samples(samples, rate, segment), rate)
        ]
    # Segments are decoded separately, since features are normalised by a recording's own level
    # and microphone response.
    waveforms = (_slice_samples(samples, rate, segment) for segment in segments)
    results = recogniser.transcribe_many(waveforms, rate, **decoding_options)
    transcripts = [
        (segment, result)
        for segment, result in zip(segments, results, strict=True)
        if isinstance(result, Transcript)  # otherwise the segment has no samples
    ]
    words = [
        replace(
            word,
            start_s=round(segment.start_s + word.start_s, 2),
            end_s=round(segment.start_s + word.end_s, 2),
            speaker=segment.speaker,
        )
        for segment, transcript in transcripts
        for word in transcript.words
    ]
    text = join_words(transcript.text for _, transcript in transcripts if transcript.text)
    return Transcript(text, words, duration_s)


def _slice_samples(samples: Samples, sample_rate: int, segment: _Segment) -> Samples:
    return samples[round(segment.start_s * sample_rate) : round(segment.end_s * sample_rate)]


def _find_speaker_turns(
    labeller: Identifier | Diarizer, samples: Samples, sample_rate: int
) -> list[_Segment]:
    """Return contiguous turns that meet at the middle of each pause, so that no speech is lost."""
    segments: Sequence[Any] = labeller.segments(samples, sample_rate) if len(samples) else []
    turns = [list(group) for _, group in groupby(segments, lambda segment: segment.speaker)]
    midpoints_s = [(left[-1].end_s + right[0].start_s) / 2 for left, right in pairwise(turns)]
    speakers = [turn[0].speaker or _UNKNOWN_SPEAKER for turn in turns] or [_UNKNOWN_SPEAKER]
    spans_s = pairwise([0, *midpoints_s, len(samples) / sample_rate])
    return [_Segment(*span_s, speaker) for span_s, speaker in zip(spans_s, speakers, strict=True)]
