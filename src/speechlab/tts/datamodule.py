"""The voices' DataModule: splits, normalised texts and acoustic features."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch.utils.data import DataLoader

from speechlab.audio.mel_cepstrum import HOP_S, select_order
from speechlab.corpora.lexicon import read_lexicon
from speechlab.corpora.overlap import DataHashes
from speechlab.corpora.record import Corpus, Split
from speechlab.corpora.respellings import read_respellings
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require
from speechlab.files import require_existing_path
from speechlab.text.orthography import Orthography
from speechlab.text.tts_normaliser import Normaliser
from speechlab.training.task import TaskData
from speechlab.tts.data import dataset
from speechlab.tts.data.batches import BatchDataset
from speechlab.tts.data.dataset import Example
from speechlab.tts.data.sample_rate import select_sample_rate
from speechlab.tts.data.sentences import Sentence
from speechlab.tts.data.splits import split_by_line_number
from speechlab.tts.judges import Judges
from speechlab.tts.models.alphabet import Alphabet
from speechlab.tts.models.phone_alphabet import build_lexicon_settings
from speechlab.tts.predictor import Voice


class VoiceData(TaskData):
    """One speaker's unaligned sentences. The module aligns them.

    Args:
        limit: the number of prompts to use, from the start of the corpus.
        licence, consent, speaker: stored in the checkpoint. `speaker` also selects the speaker of a
            multi-speaker corpus.
        batch_s: the seconds of audio in a training batch, or None for one full-batch step.
        extra_letters, case_sensitive: see `Orthography`.
        orthography: the rules that a run recorded, which evaluation and resuming keep.
        sample_rate, cepstral_order: None selects them from the recordings.
        lexicon: a file of pronunciations. With it, the voice's tokens are phones.
        recogniser, judged_sentences: see `Judges`.
    """

    def __init__(
        self,
        corpus: Corpus,
        seen: DataHashes | None,
        seed: int,
        limit: PositiveInt | None,
        sample_rate: Annotated[int, Field(ge=8000, le=48000)] | None,
        cache_dir: Path,
        licence: str | None,
        consent: str | None,
        speaker: str | None = None,
        respellings: Path | None = None,
        batch_s: PositiveFloat | None = None,
        extra_letters: str | None = None,
        case_sensitive: bool = False,
        orthography: Orthography | None = None,
        cepstral_order: Annotated[int, Field(ge=24, le=80)] | None = None,
        lexicon: Path | None = None,
        recogniser: Path | None = None,
        judged_sentences: NonNegativeInt = 0,
    ) -> None:
        super().__init__(corpus, seed)
        self.batch_s, self.lexicon_path = batch_s, lexicon
        utterances, speaker = dataset.select_speaker_utterances(
            corpus, speaker, limit, parameter_name="data.speaker="
        )
        self.sample_rate = sample_rate or select_sample_rate(utterances)
        self.cepstral_order = cepstral_order or select_order(self.sample_rate)
        self.cache = dataset.AnalysisCache(cache_dir, self.sample_rate, self.cepstral_order)
        self.judges = Judges.from_checkpoint(recogniser, judged_sentences)
        self.credit = {"speaker": speaker, "licence": licence, "consent": consent}
        self.respellings = read_respellings(respellings, corpus.encoding, corpus.directories)
        self.orthography = orthography or Orthography.from_texts(
            (u.text or "" for u in utterances), corpus.language, extra_letters, case_sensitive
        )
        require(
            case_sensitive == self.orthography.case_sensitive
            and set(self.orthography.extra_letters) >= set("".join((extra_letters or "").split())),
            f"data.extra_letters={extra_letters} and data.case_sensitive={case_sensitive} differ "
            "from the values with which this run began. Start a new run with init_from=.",
        )
        self.resolved_config = {
            "sample_rate": self.sample_rate,
            "cepstral_order": self.cepstral_order,
            "orthography": self.orthography.to_dict(),
        }
        self.examples: dict[Split, list[Example]] = {}
        split = partial(split_by_line_number, corpus=corpus, cache_dir=cache_dir)
        self.assign_splits(utterances, split, seen, limit=None)  # `limit` was applied above

    @property
    def epoch_audio_s(self) -> float:
        return HOP_S * sum(len(sentence.features) for sentence in self.get_sentences("train"))

    def get_sentences(self, split: Split) -> list[Sentence]:
        """Return the tokens and features of `examples[split]`."""
        return [example.sentence for example in self.examples[split]]

    def model_settings(self) -> dict[str, Any]:
        """Return the training split's alphabet, and the text settings that the voice stores."""
        normaliser = Normaliser(self.corpus.language, self.respellings, self.orthography)
        # `prepare` reports these problems, for all splits.
        texts = dataset.normalise_texts(self.splits["train"], normaliser, Diagnostics())
        return {
            "letters": Alphabet.from_texts(texts.values()).letters,
            "sample_rate": self.sample_rate,
            "cepstral_order": self.cepstral_order,
            "language": self.corpus.language,
            "respellings": self.respellings,
            "lexicon": self._build_lexicon(texts.values()),
            "credit": self.credit,
            "orthography": self.orthography.to_dict(),
        }

    def _build_lexicon(self, texts: Iterable[str]) -> dict[str, Any] | None:
        if not self.lexicon_path:
            return None
        path = require_existing_path(self.lexicon_path, "data.lexicon")
        fold_case = self.orthography.fold_case
        entries = read_lexicon(path, self.corpus.encoding, self.diagnostics, fold_case)
        settings, notes = build_lexicon_settings(entries, texts)
        self.diagnostics.notes += notes
        return settings

    def prepare(self, voice: Voice) -> None:
        """Fill `examples`, and remove from `splits` the utterances that `voice` cannot align."""
        normaliser = voice.build_normaliser(self.corpus.language, self.respellings)
        utterances = [utterance for part in self.splits.values() for utterance in part]
        texts = dataset.normalise_texts(utterances, normaliser, self.diagnostics)
        self.diagnostics.notes += dataset.summarise_normalisation(texts, normaliser)
        sentences = dataset.load_sentences(texts, voice.alphabet, self.cache, self.diagnostics)
        sentences = dataset.select_alignable_sentences(sentences, self.diagnostics)
        self.splits = {
            split: [utterance for utterance in part if utterance in sentences]
            for split, part in self.splits.items()
        }
        if self.splits.get("val") == [] and len(self.splits["train"]) > 1:
            self.splits["val"].append(self.splits["train"].pop())
        if not all(self.splits.values()):
            self.diagnostics.notes.append("A voice requires at least ten sentences.")
        self.examples = {
            split: [Example(u, texts[u], sentences[u]) for u in part]
            for split, part in self.splits.items()
        }

    def train_dataloader(self) -> DataLoader[Any]:
        if self.batch_s is None:
            return self.build_full_batch_loader("train")
        sentences = self.get_sentences("train")
        frame_counts = [len(sentence.features) for sentence in sentences]
        batches = BatchDataset(sentences)
        return self.training_loader(batches, frame_counts, self.batch_s / HOP_S, workers=None)

    def val_dataloader(self) -> DataLoader[Any]:
        return self.build_full_batch_loader("val")

    def test_dataloader(self) -> DataLoader[Any]:
        return self.build_full_batch_loader("test")
