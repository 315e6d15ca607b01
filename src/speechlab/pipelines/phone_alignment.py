"""Phone-level forced alignment with the TTS aligner, optionally constrained by a recogniser."""

from collections.abc import Sequence

import numpy as np
import torch

from speechlab.asr.predictor import Recogniser
from speechlab.audio.io import Samples
from speechlab.audio.mel_cepstrum import HOP_S, MelCepstrum
from speechlab.corpora.praat import Label
from speechlab.errors import require
from speechlab.pipelines.g2p import Pronunciation
from speechlab.pipelines.proofreading import force_align_words
from speechlab.tts.alignment.aligner import Aligner
from speechlab.tts.data.dataset import find_length_error
from speechlab.tts.data.sentences import Sentence
from speechlab.tts.models.alphabet import FIRST_LETTER, START, Alphabet

SAMPLE_RATE = 16000

_TARGET_AMPLITUDE = 0.2  # of the 99th percentile of the absolute sample values
_MIN_PAUSE_S = 0.1  # a shorter silence is the closure of the next consonant
_TOLERANCE_S = 0.12  # by which a word may extend beyond the recogniser's boundaries


class PhoneAligner:
    """A forced aligner that is trained from a flat start on the utterances that it aligns.

    Args:
        transcripts: the words of every utterance, which determine the phone inventory.
        recogniser: if given, its word times constrain the alignment.
    """

    def __init__(
        self, transcripts: Sequence[list[Pronunciation]], recogniser: Recogniser | None
    ) -> None:
        phones = {
            _strip_tone_and_stress(phone)
            for words in transcripts
            for word in words
            for phone in word.phones
        }
        self.phone_ids = {
            phone: token_id for token_id, phone in enumerate(sorted(phones), start=FIRST_LETTER)
        }
        self.recogniser, self.mel_cepstrum = recogniser, MelCepstrum(SAMPLE_RATE)

    def prepare_sentence(self, samples: Samples, words: list[Pronunciation]) -> Sentence:
        """Return the tokens, mel-cepstra and frame bounds of an utterance at `SAMPLE_RATE` Hz.

        Raises:
            SpeechlabError: if the audio is silent, or its length does not suit the transcript.
        """
        samples = samples - samples.mean()
        amplitude = np.quantile(np.abs(samples), 0.99)
        require(amplitude > 0, "The audio is silent.")
        tokens, break_ids = [START], Alphabet("").token_ids
        for word in words:
            tokens += [self.phone_ids[_strip_tone_and_stress(phone)] for phone in word.phones]
            tokens.append(break_ids[word.next_break])
        scaled_samples = torch.from_numpy(samples * np.float32(_TARGET_AMPLITUDE / amplitude))
        features = self.mel_cepstrum(scaled_samples).half().numpy()
        length_error = find_length_error(Sentence(np.array(tokens), features))
        require(not length_error, f"{length_error}.")
        bounds = _compute_frame_bounds(self.recogniser, samples, words) if self.recogniser else None
        return Sentence(np.array(tokens), features, bounds=bounds)

    def align_phones(
        self, sentences: Sequence[Sentence], transcripts: Sequence[list[Pronunciation]]
    ) -> list[list[Label]]:
        """Train on `sentences`, and return the phone intervals of each. Pauses are gaps."""
        aligned_sentences, _ = Aligner(FIRST_LETTER + len(self.phone_ids)).fit(sentences, seed=1)
        return [
            _build_phone_labels(sentence.tokens, sentence.durations, words)
            for sentence, words in zip(aligned_sentences, transcripts, strict=True)
        ]


def _build_phone_labels(
    tokens: np.ndarray, durations: np.ndarray, words: list[Pronunciation]
) -> list[Label]:
    """Return the phone intervals, given the (tokens, states) durations in frames."""
    boundary_frames = np.r_[0, np.cumsum(durations.sum(1))]
    boundaries_s = np.round((boundary_frames - 0.5).clip(0) * HOP_S, 4).tolist()
    token_indices = np.flatnonzero(tokens >= FIRST_LETTER)
    phones = [phone for word in words for phone in word.phones]
    labels: list[Label] = []
    for index, phone in zip(token_indices, phones, strict=True):
        start_s = boundaries_s[index]
        if labels and start_s - labels[-1].end_s < _MIN_PAUSE_S:
            start_s = labels[-1].end_s
        labels.append(Label(start_s, boundaries_s[index + 1], phone))
    return labels


def _strip_tone_and_stress(phone: str) -> str:
    """Return the base phone: tone and stress affect F0 far more than the spectral envelope."""
    return phone.strip("0123456789ˈˌ˥˦˧˨˩") or phone


def _compute_frame_bounds(
    recogniser: Recogniser, samples: Samples, words: list[Pronunciation]
) -> np.ndarray:
    """Return the (tokens, 2) range of frames that each token may occupy.

    The recogniser's times are too coarse for phonetics, but they prevent gross alignment errors.
    """
    # A unit is a word, or a Chinese character: its text, its phone count, and whether it is final.
    units: list[tuple[str, int, bool]] = []
    for word in words:
        if not word.syllables:
            units.append((word.text, len(word.phones), True))
            continue
        for index, (character, syllable) in enumerate(zip(word.text, word.syllables, strict=True)):
            units.append((character, len(syllable.phones), index == len(word.text) - 1))
    aligned = force_align_words(recogniser, (samples, SAMPLE_RATE), [text for text, *_ in units])
    require(any(aligned), "`recogniser` cannot align the text. Check that its language matches.")
    # An unaligned unit is bounded by its neighbours.
    no_limit = len(samples)  # exceeds any time in seconds and any frame index
    starts_s = [word.start_s - _TOLERANCE_S if word else 0 for word in aligned]
    ends_s = [word.end_s + _TOLERANCE_S if word else no_limit for word in aligned]
    spans_s = np.column_stack(
        [np.maximum.accumulate(starts_s), np.minimum.accumulate(ends_s[::-1])[::-1]]
    )
    frame_spans = (spans_s / HOP_S).astype(int)
    bounds = [(0, no_limit)]  # the start token
    for (_, phone_count, is_word_final), (start, end) in zip(units, frame_spans, strict=True):
        bounds += [(start, end)] * phone_count
        if is_word_final:
            bounds.append((0, no_limit))  # the break token
    return np.array(bounds)
