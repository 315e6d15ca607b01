"""The training text of a run's language model."""

from dataclasses import dataclass, field
from pathlib import Path

from speechlab.corpora.splits import Splits
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require
from speechlab.text.asr_normaliser import normalise_transcript
from speechlab.text.ngrams import has_arpa_header, is_arpa, read_decompressed_text
from speechlab.text.orthography import Orthography
from speechlab.text.word_segmentation import split_sentences


@dataclass(frozen=True)
class LanguageModelSource:
    """Normalised sentences to train a model of `order` on, or an ARPA file to load instead.

    With `order` 0 there are no sentences, and the lexicon comes from the word list alone.
    """

    order: int
    sentences: list[str] = field(default_factory=list)
    arpa_path: Path | None = None
    encoding: str = "utf-8"  # of the ARPA file


def read_language_model_source(
    splits: Splits,
    text_path: Path | None,
    order: int,
    encoding: str,
    orthography: Orthography,
    diagnostics: Diagnostics,
) -> LanguageModelSource:
    """Return the training transcripts and the sentences of `text_path`, or its ARPA model.

    Held-out transcripts are never included. The overlap of `text_path` with the test split is
    added to `diagnostics`.
    """
    text = read_decompressed_text(text_path, encoding) if text_path else ""
    if text_path and (has_arpa_header(text) or is_arpa(text_path)):
        diagnostics.notes.append("The ARPA model's training text is unknown, and may overlap test.")
        return LanguageModelSource(order, arpa_path=text_path, encoding=encoding)
    train_sentences, test_transcripts = (
        [normalise_transcript(utterance.text or "", orthography) for utterance in splits[name]]
        for name in ("train", "test")
    )
    extra_sentences = split_sentences(text, orthography)
    if text_path:
        require(extra_sentences, f"data.lm_text={text_path} has no words.")
        test_sentences = set(test_transcripts)
        overlap_count = len(test_sentences.intersection(extra_sentences))
        diagnostics.notes.append(
            f"{overlap_count} of the {len(test_sentences)} test sentences also occur in "
            "data.lm_text."
        )
    sentences = [*train_sentences, *extra_sentences] if order else []
    return LanguageModelSource(order, sentences)
