"""Validation of a corpus's audio and text, without training."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import regex

from speechlab.audio.io import AudioError, Samples, read_recording
from speechlab.audio.level import compute_frame_levels_db
from speechlab.audio.mel_cepstrum import HOP_S, compute_hop_length
from speechlab.corpora.record import Corpus, Prompt, Utterance
from speechlab.diagnostics import Diagnostics, Problem
from speechlab.parallel import map_in_threads
from speechlab.text.escapes import ESCAPED_LETTER, ESCAPED_REJECTED, unescape_text
from speechlab.text.tts_normaliser import (
    APOSTROPHES,
    BREAKS,
    Normaliser,
    format_grapheme,
    to_graphemes,
)
from speechlab.tts.data.dataset import find_length_error, normalise_texts, summarise_normalisation
from speechlab.tts.data.preprocessing import preprocess_waveform
from speechlab.tts.data.sentences import Sentence
from speechlab.tts.models.alphabet import Alphabet

_SAMPLE_RATE = 16000
_MAX_CLIPPED_FRACTION = 3e-4
_MIN_SNR_DB = 28
_EDGE_FRAMES = 4
_TRUNCATION_THRESHOLD_DB = 22  # below the speech level
_NOISE_WINDOW_FRAMES = 16
_MAX_RATE_RATIO = 1.45  # between a speaking rate and the median, in either direction
_MIN_LETTER_COUNT = 3
_HOMOGLYPHS = (f"{APOSTROPHES}ʻꞌ′", "şș", "ţț", "ǝə", "يیى", "كک", "đð")
_SCRIPTS = ("Latin", "Cyrillic", "Greek")
_NON_FATAL_KINDS = ("Audio with no prompt", "Repeated line (one copy is used)")

_NUMBER = regex.compile(r"\p{N}(?:[\p{N}.,]*\p{N})?")
_SYMBOL = regex.compile(
    rf"[^\p{{L}}\p{{M}}\p{{N}}\p{{Cf}}'{BREAKS}{ESCAPED_LETTER}{ESCAPED_REJECTED}]"
)
_ACRONYM = regex.compile(r"\b\w*\p{Lu}[\p{M}.]*\p{Lu}\w*")


def check_corpus(corpus: Corpus, normaliser: Normaliser) -> tuple[list[Problem], list[Problem]]:
    """Return the errors, for which training would exclude an utterance, and the warnings.

    The summary of what normalisation changed is added to the notes of `corpus.diagnostics`.
    """
    diagnostics = Diagnostics(list(corpus.diagnostics.problems))
    prompts = corpus.prompts or [
        Prompt(u.id, u.text or "", u.place or str(u.audio), position)
        for position, u in enumerate(corpus.utterances, start=1)
    ]
    warnings = [*_check_texts(prompts, normaliser), *_check_homoglyphs(prompts, normaliser)]
    texts = normalise_texts(corpus.utterances, normaliser, diagnostics)
    corpus.diagnostics.notes += summarise_normalisation(texts, normaliser)
    alphabet, speaking_rates = Alphabet.from_texts(texts.values()), {}
    analyses = map_in_threads(_analyse_audio, corpus.utterances, "Analysing audio")
    for utterance, (f0_hz, defects) in zip(corpus.utterances, analyses, strict=True):
        location = utterance.location
        problems = [Problem(kind, f"{location}: {detail}") for kind, detail in defects]
        if f0_hz is None:
            diagnostics.problems += problems
            continue
        warnings += problems
        if utterance in texts:
            tokens = alphabet.encode_text(texts[utterance])
            if error := find_length_error(Sentence(tokens, f0_hz)):
                diagnostics.add_problem(error, location)
            else:
                speech_s = HOP_S * (np.ptp(np.flatnonzero(f0_hz)) + 20)
                speaking_rates[location] = len(tokens) / speech_s
    warnings += _check_speaking_rates(speaking_rates)
    errors = [problem for problem in diagnostics.problems if problem.kind not in _NON_FATAL_KINDS]
    non_fatal = [problem for problem in diagnostics.problems if problem.kind in _NON_FATAL_KINDS]
    return errors, non_fatal + warnings


def _analyse_audio(utterance: Utterance) -> tuple[np.ndarray | None, list[tuple[str, str]]]:
    """Return the F0 contour, or None for unusable audio, and each defect's kind and detail."""
    try:
        samples, source_rate, _ = read_recording(utterance.audio, _SAMPLE_RATE)
        samples = utterance.slice_recording(samples, _SAMPLE_RATE)
        f0_hz = preprocess_waveform(samples, _SAMPLE_RATE).f0_hz
        # Resampling would smooth the plateaus by which clipping is detected.
        original = samples if source_rate == _SAMPLE_RATE else utterance.read(source_rate)
    except AudioError as error:
        return None, [("Unusable audio", str(error))]
    return f0_hz, [*_find_audio_defects(samples, original, source_rate)]


def _find_audio_defects(
    samples: Samples, original: Samples, source_rate: int
) -> Iterator[tuple[str, str]]:
    maximum, minimum = min(float(original.max()), 1), max(float(original.min()), -1)
    clipped_count = np.count_nonzero((original >= 0.995 * maximum) | (original <= 0.995 * minimum))
    if clipped_count > max(_MAX_CLIPPED_FRACTION * len(original), 8):
        yield "Clipping", f"{clipped_count / len(original):.2%} of the samples are at the peak"
    if source_rate < _SAMPLE_RATE:
        yield "Low sample rate", f"{source_rate} Hz is below {_SAMPLE_RATE} Hz"
    hop = compute_hop_length(_SAMPLE_RATE)
    level_db = compute_frame_levels_db(samples, hop)
    unpadded = np.trim_zeros(samples)  # an editor's zero padding is not the noise floor
    noise_db = compute_frame_levels_db(unpadded, hop, _NOISE_WINDOW_FRAMES).min()
    speech_db = np.quantile(level_db, 0.95)
    threshold_db = max(speech_db - _TRUNCATION_THRESHOLD_DB, noise_db + 8)
    edges_db = {"start": level_db[:_EDGE_FRAMES], "end": level_db[-_EDGE_FRAMES:]}
    truncated_edges = [edge for edge, db in edges_db.items() if db.mean() > threshold_db]
    if truncated_edges:
        yield "Cut off", f"there is speech at the very {' and '.join(truncated_edges)}"
    if speech_db - noise_db < _MIN_SNR_DB and len(truncated_edges) < 2:
        yield "Noise", f"the SNR is {speech_db - noise_db:.0f} dB, below {_MIN_SNR_DB} dB"


def _check_speaking_rates(rates: Mapping[str, float]) -> Iterator[Problem]:
    median = np.median([*rates.values()]) if rates else 0
    for location, rate in rates.items():
        if not 1 / _MAX_RATE_RATIO < rate / median < _MAX_RATE_RATIO:
            detail = f"{location}: {rate:.0f} letters per second; the median is {median:.0f}"
            yield Problem("Odd speaking rate (do the text and the audio match?)", detail)


def _check_texts(prompts: Sequence[Prompt], normaliser: Normaliser) -> Iterator[Problem]:
    texts = [normaliser(prompt.text) for prompt in prompts]
    letter_counts = Counter(to_graphemes("".join(texts)))
    for prompt, text in zip(prompts, texts, strict=True):
        respelled = normaliser.escape_letters(normaliser.respell_words(prompt.text))
        numbers = [n for n in _NUMBER.findall(respelled) if n not in normaliser.numbers]
        rare_letters = [
            letter
            for letter in to_graphemes(text)
            if letter_counts[letter] < _MIN_LETTER_COUNT
            and unicodedata.category(letter)[0] in "LMC"
        ]
        may_have_acronyms = not (respelled.isupper() or normaliser.orthography.case_sensitive)
        matches_by_kind = {
            "Digits (was the number said as it is spelled out?)": numbers,
            "Symbol": _SYMBOL.findall(text) + regex.findall(r"[%\p{Sc}]", unescape_text(text)),
            "Acronym": _ACRONYM.findall(respelled) if may_have_acronyms else [],
            f"Rare letter (fewer than {_MIN_LETTER_COUNT} times)": rare_letters,
            "Word in two scripts": [*filter(_has_mixed_scripts, regex.findall(r"\w+", text))],
        }
        for kind, matches in matches_by_kind.items():
            if matches:
                listing = ", ".join(map(format_grapheme, dict.fromkeys(matches)))
                yield Problem(kind, f"{prompt.location} ({prompt.id}): {listing}")


def _has_mixed_scripts(word: str) -> bool:
    if word.isascii():
        return False
    return sum(bool(regex.search(rf"\p{{{script}}}", word)) for script in _SCRIPTS) > 1


def _check_homoglyphs(prompts: Sequence[Prompt], normaliser: Normaliser) -> Iterator[Problem]:
    """Yield a problem for each prompt that uses the rarer of two homoglyphs."""
    for homoglyphs in _HOMOGLYPHS:
        uses = defaultdict(list)
        pattern = regex.compile(rf"(?<=\p{{L}})[{homoglyphs}]|[{homoglyphs}](?=\p{{L}})")
        for prompt in prompts:
            for letter in set(pattern.findall(prompt.text.lower())):
                uses[letter].append(prompt)
        if not uses:
            continue
        dominant, *variants = sorted(uses, key=lambda letter: (-len(uses[letter]), letter))
        for letter in variants:
            is_merged = normaliser(f"a{letter}a") == normaliser(f"a{dominant}a")
            for prompt in uses[letter]:
                yield Problem(
                    "One sound spelled two ways",
                    f"{prompt.location} ({prompt.id}): {letter} (U+{ord(letter):04X}) here, but "
                    f"{dominant} (U+{ord(dominant):04X}) elsewhere; "
                    f"the voice treats them as {'one letter' if is_merged else 'two letters'}",
                )
