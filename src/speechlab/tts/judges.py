"""Automatic judges of synthetic speech: a predicted opinion score, and a recogniser's errors."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import torch
from rapidfuzz.distance import Levenshtein

from speechlab.audio.io import Samples, as_samples
from speechlab.core.checkpoint import Checkpoint
from speechlab.corpora.overlap import was_trained_on
from speechlab.errors import require
from speechlab.text.asr_normaliser import normalise_transcript
from speechlab.text.escapes import unescape_text
from speechlab.text.scripts import has_word_spaces, is_mostly_han_or_kana
from speechlab.training.statistics.item_scores import ItemScores
from speechlab.training.statistics.items import Item
from speechlab.tts.data.dataset import Example
from speechlab.tts.data.preprocessing import preprocess_waveform

RECORDINGS_SUFFIX = "_recordings"

_MOS_RATE = 16000
_MAX_MOS_CHUNK_S = 12  # the model batches a window for each second, which takes much memory
_MOS_NOTE = (
    "The opinion score, from 1 to 5, is a prediction by a model (Distill-MOS), and not a rating by "
    "listeners. It may not hold for your language, so compare it only with the recordings' score."
)
_NO_MOS_NOTE = "For a predicted opinion score, install the mos extra: pip install -e '.[mos]'."
_OVERLAP_NOTE = "data.recogniser was trained on these recordings, which flatters their error rates."


def predict_opinion_score(samples: Samples, sample_rate: int) -> float:
    """Return Distill-MOS's prediction, from 1 to 5. It requires the `mos` extra."""
    waveform = torch.from_numpy(as_samples(samples, _MOS_RATE, sample_rate))
    chunks = waveform.tensor_split(math.ceil(len(waveform) / (_MAX_MOS_CHUNK_S * _MOS_RATE)))
    with torch.inference_mode(), torch.autocast("cpu", enabled=False):
        return fmean(float(_load_mos_model()(chunk[None])) for chunk in chunks)


@cache
def _load_mos_model() -> Any:
    from distillmos import ConvTransformerSQAModel

    with redirect_stdout(io.StringIO()):  # it prints the path of its weights
        return ConvTransformerSQAModel().eval()


@dataclass(frozen=True)
class Judges:
    """Scores a voice's test sentences, and their recordings for comparison.

    Attributes:
        recogniser: a model of task=asr_wavenet, or None.
        max_sentences: the number of sentences to score, from the first.
    """

    recogniser: Any
    max_sentences: int

    @classmethod
    def from_checkpoint(cls, path: Path | None, max_sentences: int) -> Self:
        """Return the judges with the recogniser at `path`, if there is one."""
        if not (path and max_sentences):
            return cls(None, max_sentences)
        checkpoint = Checkpoint.read(path)
        require(
            checkpoint.task == "asr_wavenet",
            f"data.recogniser must be a model of task=asr_wavenet, got task={checkpoint.task}.",
        )
        recogniser = checkpoint.build_predictor()
        require(
            recogniser.writes_characters,
            "data.recogniser must output characters, but it outputs phones or pinyin.",
        )
        return cls(recogniser, max_sentences)

    def score_sentences(
        self, examples: Sequence[Example], waveforms: Sequence[Samples], sample_rate: int
    ) -> tuple[dict[str, ItemScores], list[str]]:
        """Return the scores by metric name, and notes on them. `waveforms` are synthetic."""
        examples, has_mos = examples[: self.max_sentences], bool(find_spec("distillmos"))
        notes = [_MOS_NOTE if has_mos else _NO_MOS_NOTE] if examples else []
        if not (examples and (has_mos or self.recogniser)):
            return {}, notes
        utterances = [example.utterance for example in examples]
        recordings = [
            preprocess_waveform(u.read(sample_rate), sample_rate).samples for u in utterances
        ]
        items, scores = [Item.from_utterance(u, u.text) for u in utterances], {}
        for suffix, clips in (("", waveforms[: len(examples)]), (RECORDINGS_SUFFIX, recordings)):
            if has_mos:
                values = [predict_opinion_score(samples, sample_rate) for samples in clips]
                scores[f"predicted_mos{suffix}"] = ItemScores.from_values(items, values)
            for name, ratios in self._count_errors(examples, clips, sample_rate):
                scores[name + suffix] = ItemScores.from_ratios(items, ratios, "error_rate")
        if self.recogniser and was_trained_on(utterances, self.recogniser.seen):
            notes.append(_OVERLAP_NOTE)
        return scores, notes

    def _count_errors(
        self, examples: Sequence[Example], clips: Sequence[Samples], sample_rate: int
    ) -> Iterator[tuple[str, list[tuple[int, int]]]]:
        """Yield each error rate's name, with each sentence's errors and reference length."""
        if not self.recogniser:
            return
        texts = [_get_spoken_text(example) for example in examples]
        texts += [self.recogniser.transcribe(samples, sample_rate).text for samples in clips]
        texts = [normalise_transcript(text, self.recogniser.orthography) for text in texts]
        pairs = list(zip(texts[: len(examples)], texts[len(examples) :], strict=True))
        yield "cer", [(Levenshtein.distance(a, b), len(a)) for a, b in pairs]
        if has_word_spaces(texts[: len(examples)]):
            words = [(a.split(), b.split()) for a, b in pairs]
            yield "wer", [(Levenshtein.distance(a, b), len(a)) for a, b in words]


def _get_spoken_text(example: Example) -> str:
    """Return the text with its numbers spelled out, or as written if the voice reads pinyin."""
    written = example.utterance.text or ""
    return written if is_mostly_han_or_kana(written) else unescape_text(example.text)
