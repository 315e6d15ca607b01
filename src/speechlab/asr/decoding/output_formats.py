"""Serialisation of a transcript as text, JSON, subtitles or a TextGrid."""

import html
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import groupby

from speechlab.asr.result import Transcript, Word
from speechlab.corpora.praat import Label, Tier, format_textgrid
from speechlab.text.scripts import is_mostly_han_or_kana, join_tokens

_Cue = tuple[Label, str | None]  # the span with its text, and the speaker

_MAX_PAUSE_S = 0.5
_MAX_CUE_S = 6.0
_MAX_CUE_WIDTH = 42  # in columns; a Chinese character takes two


def format_transcript(transcript: Transcript, output_format: str, audio_path: str = "") -> str:
    """Return `transcript` in `output_format`: txt, alignment, json, srt, vtt or textgrid.

    `txt` has a line for each speaker turn or n-best hypothesis, if there are any. `alignment` has
    a tab-separated line for each word: start, end, confidence and text. Only `json` includes
    `audio_path`.
    """
    match output_format:
        case "txt":
            return _format_plain_text(transcript)
        case "alignment":
            return "\n".join(
                f"{word.start_s:.2f}\t{word.end_s:.2f}\t{word.confidence:.2f}\t{word.text}"
                for word in transcript.words
            )
        case "json":
            return json.dumps({"path": audio_path, **asdict(transcript)}, ensure_ascii=False)
        case "srt":
            return _format_srt(_build_cues(transcript))
        case "vtt":
            return _format_vtt(_build_cues(transcript))
        case "textgrid":
            return _format_praat_tiers(transcript)
    raise ValueError(f"Unknown output_format {output_format!r}.")


def _format_plain_text(transcript: Transcript) -> str:
    if any(word.speaker for word in transcript.words):
        return "\n".join(
            f"{speaker}: {_join_spaced_words(words)}"
            for speaker, words in groupby(_prepend_spaces(transcript), lambda word: word.speaker)
        )
    return "\n".join(alternative.text for alternative in transcript.alternatives) or transcript.text


def _format_srt(cues: Sequence[_Cue]) -> str:
    blocks = []
    for number, (label, speaker) in enumerate(cues, 1):
        prefix = f"{speaker}: " if speaker else ""
        blocks.append(f"{number}\n{_format_time_span(label, ',')}\n{prefix}{label.text}\n\n")
    return "".join(blocks)


def _format_vtt(cues: Sequence[_Cue]) -> str:
    blocks = ["WEBVTT\n\n"]
    for label, speaker in cues:
        prefix = f"<v {html.escape(speaker, quote=False)}>" if speaker else ""
        text = html.escape(label.text, quote=False)
        blocks.append(f"{_format_time_span(label, '.')}\n{prefix}{text}\n\n")
    return "".join(blocks)


def _format_praat_tiers(transcript: Transcript) -> str:
    cues = _build_cues(transcript)
    words = [Label(word.start_s, word.end_s, word.text) for word in transcript.words]
    tiers = [Tier("phrases", False, [label for label, _ in cues]), Tier("words", False, words)]
    if speakers := [label._replace(text=speaker) for label, speaker in cues if speaker]:
        tiers.append(Tier("speakers", False, speakers))
    duration_s = max([transcript.duration_s, 0.01, *(word.end_s for word in words)])
    return format_textgrid(tiers, duration_s)


def _prepend_spaces(transcript: Transcript) -> list[Word]:
    """Return the words, each with the space that precedes it, if there is one.

    Thai is timed by character, so only `transcript.text` has the spaces between its phrases.
    """
    words, previous, offset = [], "", 0
    for word in transcript.words:
        has_space = transcript.text.startswith(f" {word.text}", offset)
        offset += has_space + len(word.text)
        has_space = has_space or " " in join_tokens([previous[-1:], word.text[:1]])
        words.append(replace(word, text=f" {word.text}") if has_space else word)
        previous = word.text
    return words


def _join_spaced_words(words: Iterable[Word]) -> str:
    return "".join(word.text for word in words).lstrip()


def _build_cues(transcript: Transcript) -> list[_Cue]:
    cues = []
    for group in _group_cue_words(_prepend_spaces(transcript)):
        text = _join_spaced_words(group)
        cues.append((Label(group[0].start_s, group[-1].end_s, text), group[0].speaker))
    return cues


def _group_cue_words(words: Sequence[Word]) -> Iterator[list[Word]]:
    """Yield the words of each cue, splitting at speaker changes, pauses and the size limits."""
    group: list[Word] = []
    for word in words:
        text = _join_spaced_words([*group, word])
        width = 2 * len(text) if is_mostly_han_or_kana(text) else len(text)
        if group and (
            word.speaker != group[-1].speaker
            or word.start_s - group[-1].end_s > _MAX_PAUSE_S
            or word.end_s - group[0].start_s > _MAX_CUE_S
            or width > _MAX_CUE_WIDTH
        ):
            yield group
            group = []
        group.append(word)
    if group:
        yield group


def _format_time_span(label: Label, decimal_separator: str) -> str:
    start = _format_timestamp(label.start_s, decimal_separator)
    return f"{start} --> {_format_timestamp(label.end_s, decimal_separator)}"


def _format_timestamp(time_s: float, decimal_separator: str) -> str:
    seconds, milliseconds = divmod(round(1000 * time_s), 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_separator}{milliseconds:03}"
