"""The corpus input that the voice tools share."""

from dataclasses import dataclass, replace
from pathlib import Path

from speechlab.corpora.readers.registry import read_corpora
from speechlab.corpora.record import Corpus
from speechlab.corpora.respellings import read_respellings
from speechlab.files import require_existing_path
from speechlab.text.orthography import Orthography
from speechlab.text.tts_normaliser import Normaliser
from speechlab.tts.data.dataset import select_speaker_utterances


@dataclass(frozen=True)
class CorpusSource:
    """The location of a corpus and the options for reading it, as in a run's `data` keys."""

    root: Path | list[Path] | None
    name: str = "festvox"  # the corpus format
    encoding: str = "utf-8"
    language: str | None = None
    respellings: Path | None = None
    speaker: str | None = None
    limit: int | None = None
    extra_letters: str | None = None
    case_sensitive: bool = False
    formats: list[str] | None = None


def load_corpus(source: CorpusSource) -> tuple[Corpus, Normaliser]:
    """Return the corpus with one speaker's utterances, and the normaliser for its text."""
    root = source.root
    if root and not isinstance(root, list):
        root = require_existing_path(root, "The corpus")
    corpus = read_corpora(source.name, root, source.formats, source.encoding, source.language)
    utterances, _ = select_speaker_utterances(corpus, source.speaker, source.limit)
    respellings = read_respellings(source.respellings, source.encoding, corpus.directories)
    # A corpus that is still being recorded has prompts without utterances.
    texts = [entry.text or "" for entry in corpus.prompts or utterances]
    orthography = Orthography.from_texts(
        texts, corpus.language, source.extra_letters, source.case_sensitive
    )
    normaliser = Normaliser(corpus.language, respellings, orthography)
    return replace(corpus, utterances=utterances), normaliser
