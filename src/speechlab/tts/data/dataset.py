"""Selection of a corpus's usable utterances, and their conversion to tokens and features."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex

from speechlab.corpora.record import Corpus, Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require
from speechlab.text.escapes import unescape_text
from speechlab.text.orthography import summarise_changes
from speechlab.text.tts_normaliser import Normaliser, find_unpronounceable, format_unpronounceable
from speechlab.training.cache import FeatureCache
from speechlab.tts.data.analysis import FeatureExtractor
from speechlab.tts.data.sentences import Sentence
from speechlab.tts.models.alphabet import Alphabet, count_min_frames

TOO_SHORT = "Too short for its text"
MAX_FRAMES = 12_000  # one minute; the memory for alignment is quadratic in the duration


class Example(NamedTuple):
    """A usable utterance with its normalised text, tokens and acoustic features."""

    utterance: Utterance
    text: str
    sentence: Sentence


def select_speaker_utterances(
    corpus: Corpus,
    speaker: str | None,
    limit: int | None,
    parameter_name: str = "`speaker`",
) -> tuple[list[Utterance], str | None]:
    """Return one speaker's utterances among the first `limit` prompts, and that speaker's name.

    Args:
        speaker: required if there are several speakers; otherwise only a label. It is rejected if
            an unread column may hold the speakers.
        parameter_name: how the error message refers to `speaker`.
    """
    utterances = corpus.utterances
    counts = Counter(utterance.speaker for utterance in utterances if utterance.speaker)
    require(
        not (speaker and corpus.unread_columns) or counts,
        f"{parameter_name} is {speaker!r}, but the corpus has no speaker column, and these columns "
        f"are not read: {', '.join(corpus.unread_columns)}. Rename the one that holds the speakers "
        "to 'speaker'. If every recording is of this speaker, add such a column.",
    )
    if len(counts) > 1:
        choices = ", ".join(f"{name} ({count})" for name, count in counts.most_common(10))
        require(
            speaker in counts,
            f"A voice is trained on one speaker, but the corpus has {len(counts)}. "
            f"{parameter_name} must name one of them, got {speaker!r}. For example: {choices}.",
        )
        utterances = [utterance for utterance in utterances if utterance.speaker == speaker]
    selected = [
        utterance
        for position, utterance in enumerate(utterances, start=1)
        if not limit or (utterance.position or position) <= limit
    ]
    return selected, speaker or next(iter(counts), None)


def normalise_texts(
    utterances: Iterable[Utterance], normaliser: Normaliser, diagnostics: Diagnostics
) -> dict[Utterance, str]:
    """Return the normalised text of each pronounceable utterance, and report the others."""
    texts = {}
    for utterance in utterances:
        text = normaliser(utterance.text or "")
        if unpronounceable := find_unpronounceable(text):
            detail = f"{utterance.location}: {format_unpronounceable(unpronounceable)}"
            diagnostics.add_problem("Not spelled out", detail)
        elif not regex.search(r"\p{L}", text):
            diagnostics.add_problem("No text", utterance.location)
        else:
            texts[utterance] = text
    return texts


def summarise_normalisation(texts: Mapping[Utterance, str], normaliser: Normaliser) -> list[str]:
    """Return notes that count what `normaliser` removed or changed to produce `texts`."""
    # A voice speaks bracketed words. The inserted space keeps them from being counted as markers.
    pairs = (
        (regex.sub(r"[\[<]", r"\g<0> ", utterance.text or ""), unescape_text(text))
        for utterance, text in texts.items()
    )
    return summarise_changes(pairs, replace(normaliser.orthography, keeps_word_punctuation=False))


class AnalysisCache:
    """The cached acoustic features and preprocessed waveforms of utterances."""

    def __init__(self, directory: Path, sample_rate: int, order: int) -> None:
        extractor = FeatureExtractor(sample_rate, order)
        settings = {"features": "voice", "order": order}
        self.cache = FeatureCache(directory, sample_rate, extractor.extract_with_waveform, settings)
        self.feature_count = extractor.feature_count

    def load_features(
        self, utterances: Sequence[Utterance], diagnostics: Diagnostics
    ) -> dict[Utterance, np.ndarray]:
        """Return the (frames, features) of each usable utterance, and report the others."""
        entries = self.cache.fill_usable(utterances, diagnostics)
        return {u: entry.load()[:, : self.feature_count].copy() for u, entry in entries.items()}

    def load_waveforms(self, utterances: Sequence[Utterance]) -> list[np.ndarray]:
        """Return the (frames, hop) samples of utterances that `load_features` has returned."""
        entries = self.cache.fill_usable(utterances, Diagnostics())
        return [entries[u].load()[:, self.feature_count :] for u in utterances]


def load_sentences(
    texts: Mapping[Utterance, str],
    alphabet: Alphabet,
    cache: AnalysisCache,
    diagnostics: Diagnostics,
) -> dict[Utterance, Sentence]:
    """Return each utterance's tokens and cached features. Report bad audio and unknown letters."""
    sentences = {}
    for utterance, features in cache.load_features(list(texts), diagnostics).items():
        if unknown := alphabet.find_unknown_characters(texts[utterance]):
            detail = f"{utterance.location}: {', '.join(repr(unescape_text(c)) for c in unknown)}"
            diagnostics.add_problem(alphabet.unknown_letter_problem, detail)
        else:
            sentences[utterance] = Sentence(alphabet.encode_text(texts[utterance]), features)
    return sentences


def find_length_error(sentence: Sentence) -> str | None:
    """Return the kind of problem if the sentence has too few or too many frames to be aligned."""
    if len(sentence.features) < count_min_frames(sentence.tokens):
        return TOO_SHORT
    return "Longer than a minute" if len(sentence.features) > MAX_FRAMES else None


def select_alignable_sentences(
    sentences: Mapping[Utterance, Sentence], diagnostics: Diagnostics
) -> dict[Utterance, Sentence]:
    """Return the sentences that have no length error, and report the others."""
    alignable = {}
    for utterance, sentence in sentences.items():
        if error := find_length_error(sentence):
            diagnostics.add_problem(error, utterance.location)
        else:
            alignable[utterance] = sentence
    return alignable
