"""A preprocessed copy of a corpus, in Festvox's layout."""

from dataclasses import dataclass
from pathlib import Path

from speechlab.audio.io import AudioError
from speechlab.corpora.readers import common
from speechlab.corpora.readers.festvox import (
    PROMPT_FILE,
    TEST_PROMPT_FILE,
    format_prompt_lines,
    to_file_name,
    to_unique_file_names,
)
from speechlab.corpora.record import Corpus, Utterance
from speechlab.corpora.respellings import find_respellings
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require
from speechlab.files import write_text
from speechlab.parallel import map_in_threads
from speechlab.text.io import read_text
from speechlab.tts.data.preprocessing import preprocess_waveform
from speechlab.tts.data.sample_rate import select_sample_rate
from speechlab.tts.result import write_speech
from speechlab.tts.tools.corpus import CorpusSource, load_corpus


@dataclass(frozen=True)
class PreparationSummary:
    """The numbers of recordings that were written and that were unusable."""

    written_count: int
    failed_count: int


def prepare_corpus(
    source: CorpusSource, output_directory: Path, sample_rate: int | None, diagnostics: Diagnostics
) -> PreparationSummary:
    """Write the preprocessed recordings to `wav/`, and copy the prompts and respellings.

    A Festvox `source` may also be a directory of recordings with no prompt file. With no
    `sample_rate`, the copies have the rate that training would select.
    """
    corpus = _load_recordings(source)
    diagnostics.problems += corpus.diagnostics.problems
    # The prompt file identifies a recording by `to_file_name`, so that name must be unique.
    names = to_unique_file_names(utterance.id for utterance in corpus.utterances)
    colliding_ids = [key for key, name in names.items() if name != to_file_name(key)]
    require(not colliding_ids, f"The ids {colliding_ids[:10]} do not map to distinct file names.")

    sample_rate = sample_rate or select_sample_rate(corpus.utterances)

    def write_recording(utterance: Utterance) -> str | None:
        try:
            samples = preprocess_waveform(utterance.read(sample_rate), sample_rate).samples
        except AudioError as error:
            return f"{utterance.id}: {error}"
        path = output_directory / "wav" / f"{names[utterance.id]}.wav"
        write_speech(path, [samples], sample_rate)
        return None

    errors = list(filter(None, map_in_threads(write_recording, corpus.utterances, "Preparing")))
    for error in errors:
        diagnostics.add_problem("Unusable audio", error)
    _copy_text_files(corpus, output_directory)
    return PreparationSummary(len(corpus.utterances) - len(errors), len(errors))


def _load_recordings(source: CorpusSource) -> Corpus:
    root = source.root
    is_festvox = source.name == "festvox"
    if not (is_festvox and isinstance(root, Path) and root.is_dir()) or any(
        root.rglob(PROMPT_FILE)
    ):
        return load_corpus(source)[0]
    diagnostics = Diagnostics()
    paths = common.index_audio(diagnostics, root)
    return Corpus([Utterance(name, path) for name, path in paths.items()], diagnostics)


def _copy_text_files(corpus: Corpus, output_directory: Path) -> None:
    # Prompts with no recording are copied too, because the split depends on line numbers.
    prompts = [(common.parse_recording_id(prompt.id), prompt.text) for prompt in corpus.prompts]
    prompts = prompts or [(u.id, u.text) for u in corpus.utterances if u.text is not None]
    test_prompts = [(u.id, u.text or "") for u in corpus.utterances if u.split == "test"]
    for name, rows in ((PROMPT_FILE, prompts), (TEST_PROMPT_FILE, test_prompts)):
        if rows:
            write_text(output_directory / "etc" / name, "".join(format_prompt_lines(rows)))
    if path := corpus.directory and find_respellings(corpus.directory):
        write_text(output_directory / path.name, read_text(path, corpus.encoding))
