"""Training of an ARPA language model from text files."""

from collections.abc import Sequence
from pathlib import Path

from speechlab.errors import require
from speechlab.files import require_existing_path
from speechlab.output_log import guard_output
from speechlab.text.languages import is_mandarin
from speechlab.text.ngrams import NGramModel, is_arpa, write_arpa
from speechlab.text.word_segmentation import read_sentences, train_language_model


def train_arpa_model(
    text_paths: Sequence[Path],
    output_path: Path,
    order: int = 3,
    language: str | None = None,
    encoding: str = "utf-8",
) -> NGramModel:
    """Train a Kneser-Ney model on `text_paths`, write it to `output_path` and return it.

    For a Mandarin `language`, the text is segmented into words and jieba's word list is added.
    An existing file is replaced only if it is an unmodified output.
    """
    require(
        is_arpa(output_path),
        f"The output path must end in .arpa or .arpa.gz, got {output_path.name}.",
    )
    sentences = [
        sentence
        for path in text_paths
        for sentence in read_sentences(require_existing_path(path, "The text"), encoding, language)
    ]
    require(sentences, f"The text has no words: {', '.join(map(str, text_paths))}.")
    output_path = output_path.expanduser()
    with guard_output(output_path):
        model = train_language_model(sentences, order, is_mandarin(language))
        write_arpa(model, output_path)
    return model
