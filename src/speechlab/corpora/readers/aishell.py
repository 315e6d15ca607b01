"""AISHELL-1 (Bu et al., 2017): one transcript file, and `wav/<split>/<speaker>/`."""

from pathlib import Path

from speechlab.corpora.readers import common
from speechlab.corpora.record import Corpus, Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require

_TRANSCRIPT_PATTERN = "transcript/aishell_transcript*.txt"


def read_aishell(root: Path, encoding: str) -> Corpus:
    """Return the corpus in or below `root`. Speakers and splits come from directory names."""
    diagnostics = Diagnostics()
    directory = common.find_corpus_directory(root, _TRANSCRIPT_PATTERN)
    transcript_paths = common.glob_visible_paths(directory, _TRANSCRIPT_PATTERN)
    texts = common.read_table(diagnostics, transcript_paths, encoding)
    audio_paths = common.index_audio(diagnostics, directory / "wav")
    require(
        audio_paths or not common.glob_visible_paths(directory, "wav/*.tar.gz"),
        f"{directory / 'wav'} contains one archive per speaker. Extract each of them there.",
    )
    common.report_missing_audio(diagnostics, texts, audio_paths)
    utterances = [
        Utterance(
            utterance_id,
            path,
            texts.get(utterance_id),
            speaker=path.parent.name,
            split=common.SPLIT_NAMES.get(path.parents[1].name),
        )
        for utterance_id, path in audio_paths.items()
    ]
    return Corpus(utterances, diagnostics, language="Mandarin")
