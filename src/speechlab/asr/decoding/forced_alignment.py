"""CTC forced alignment of a reference text."""

import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from speechlab.asr.decoding.hypothesis import DecodedWord, Spike
from speechlab.asr.decoding.lexicon import CODE_OFFSET, Pronouncer
from speechlab.asr.models.vocabulary import BLANK
from speechlab.errors import require
from speechlab.files import StrPath, require_existing_path
from speechlab.text.asr_normaliser import normalise_transcript
from speechlab.text.io import read_text
from speechlab.text.word_segmentation import segment_mandarin

_BAND_WIDTH = 1500  # the number of active CTC states in a frame


def resolve_reference_text(audio: StrPath, text: str | None, encoding: str = "utf-8") -> str:
    """Return `text`, or the contents of the .txt or .lab file that it names.

    If `text` is None, the .txt file with the same stem as `audio` is read.
    """
    if text is not None and not text.lower().endswith((".txt", ".lab")):
        return text
    path = require_existing_path(text or Path(audio).with_suffix(".txt"), "The text")
    return read_text(path, encoding)


def pronounce_text(text: str, pronouncer: Pronouncer) -> list[tuple[str, str]]:
    """Return each word of `text` with its most probable pronunciation.

    Words without a pronunciation are skipped, with a warning.
    """
    normalised = normalise_transcript(text, pronouncer.orthography)
    if pronouncer.unit_type != "chars":
        words = segment_mandarin(normalised, pronouncer.orthography.chinese_script)
    else:
        words = normalised.split() if pronouncer.is_spaced else list(normalised)
    entries, unknown_words = [], []
    for word in words:
        if pronunciation := next(iter(pronouncer.get_pronunciations(word)), ""):
            entries.append((word, pronunciation))
        elif word != " ":
            unknown_words.append(word)
    require(entries, "No word of the text has a pronunciation in the model's vocabulary.")
    if unknown_words:
        warnings.warn(
            "These words have no pronunciation in the model's vocabulary, and are skipped: "
            + " ".join(unknown_words),
            stacklevel=3,
        )
    return entries


def align_words(
    entries: Sequence[tuple[str, str]],
    pronouncer: Pronouncer,
    segment_scores: Sequence[np.ndarray],
    start_frames: Sequence[int],
) -> list[DecodedWord]:
    """Return the words of `entries`, with spikes whose frames count from the recording's start.

    Args:
        entries: (word, pronunciation) pairs, as `pronounce_text` returns them.
        pronouncer: the G2P that produced them.
        segment_scores: the (frames, len(pronouncer.units)) log scores of each segment.
        start_frames: the first frame of each segment in the recording.
    """
    codes = "".join(pronunciation for _, pronunciation in entries)
    codes = codes.removesuffix(pronouncer.codes.get(" ", ""))
    units = [ord(code) - CODE_OFFSET for code in codes]
    scores = np.concatenate(segment_scores)
    segment_frames = [
        start + np.arange(len(rows))
        for start, rows in zip(start_frames, segment_scores, strict=True)
    ]
    # A segment's tail padding may overlap the next segment.
    recording_frames = np.maximum.accumulate(np.concatenate(segment_frames))
    spikes = (
        Spike(pronouncer.units[unit], int(recording_frames[frame]), float(scores[frame, unit]))
        for unit, frame in zip(units, find_unit_onsets(scores, units), strict=True)
    )
    return pronouncer.merge_letters(
        DecodedWord(word, list(islice(spikes, len(pronunciation))))
        for word, pronunciation in entries
    )


def find_unit_onsets(scores: np.ndarray, units: Sequence[int]) -> np.ndarray:
    """Return the first frame of each of `units` on the CTC Viterbi path.

    The search is restricted to a band of states around the best one, so its memory is linear in
    the duration: 135 MB for an hour. `torchaudio.functional.forced_align` finds the same path,
    but stores a backpointer for every frame and state: 6.5 GB for an hour at 10 units a second.

    Args:
        scores: (frames, unit count) log scores, with the blank at index 0.
        units: the unit indices of the reference.
    """
    labels = np.full(2 * len(units) + 1, BLANK)
    labels[1::2] = units
    skip_scores = np.r_[-np.inf, -np.inf, np.where(labels[2:] != labels[:-2], 0, -np.inf)]
    width = min(_BAND_WIDTH, len(labels))
    backpointers = np.zeros((len(scores), width), np.int8)
    band_starts = np.zeros(len(scores), int)
    totals = np.full(len(labels) + 2, -np.inf)  # state `i` is at index `i + 2`
    totals[2], start = 0, 0
    for frame, row in enumerate(scores):
        band = slice(start, start + width)
        band_totals = totals[start + 2 : start + 2 + width]
        # Transitions that advance by 0, 1 and 2 states.
        transitions = np.stack(
            [band_totals, totals[start + 1 : start + 1 + width], totals[band] + skip_scores[band]]
        )
        backpointers[frame], band_starts[frame] = transitions.argmax(0), start
        band_totals[:] = transitions.max(0) + row[labels[band]]
        totals[start : start + 2] = -np.inf
        start = int(np.clip(start + band_totals.argmax() - width // 2, start, len(labels) - width))
    state = len(labels) - 1 if totals[-1] >= totals[-2] else len(labels) - 2
    require(
        np.isfinite(totals[state + 2]),
        f"The {len(units)} units of the text can't be aligned to {len(scores)} frames. "
        "The text is too long for the recording, or does not match it.",
    )
    onsets = np.zeros(len(labels), int)
    for frame in reversed(range(len(scores))):
        onsets[state] = frame
        state -= int(backpointers[frame, state - band_starts[frame]])
    return onsets[1::2]
