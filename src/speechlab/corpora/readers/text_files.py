"""Recordings that each have a `.txt` or `.lab` file of the same stem, as forced aligners use."""

import unicodedata
from pathlib import Path

from speechlab.audio.scanning import AUDIO_SUFFIXES, find_files
from speechlab.corpora.record import Corpus, Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.errors import SpeechlabError, require
from speechlab.text.io import read_text

_TEXT_SUFFIXES = (".txt", ".lab")


def read_text_file_corpus(root: Path, encoding: str) -> Corpus:
    """Return the transcribed recordings. An id is the path below `root`, without its suffix."""
    diagnostics, utterances = Diagnostics(), []
    text_paths = _index_files(root, _TEXT_SUFFIXES, diagnostics)
    audio_paths = _index_files(root, AUDIO_SUFFIXES, diagnostics)
    require(
        audio_paths.keys() & text_paths.keys(),
        f"{root} contains no recording that has a .txt or .lab file of the same name.",
    )
    for utterance_id, audio_path in sorted(audio_paths.items()):
        try:
            require(utterance_id in text_paths, f"{audio_path}: no .txt file has the same name")
            text_path = text_paths[utterance_id]
            text = read_text(text_path, encoding)
            utterances.append(Utterance(utterance_id, audio_path, text, place=str(text_path)))
        except SpeechlabError as error:
            diagnostics.add_problem("No transcript", error)
    # A transcript with no recording may indicate an audio format that the scan does not take.
    if orphan_ids := sorted(text_paths.keys() - audio_paths.keys() - {"test_ids"}):
        diagnostics.notes.append(
            f"Text files with no recording of the same stem: {len(orphan_ids):,}, such as "
            f"{text_paths[orphan_ids[0]]}."
        )
    return Corpus(utterances, diagnostics, encoding=encoding, directory=root)


def _index_files(
    root: Path, suffixes: tuple[str, ...], diagnostics: Diagnostics
) -> dict[str, Path]:
    """Return the files below `root` by id. An earlier suffix takes precedence, with a note."""
    paths_by_id: dict[str, Path] = {}
    skipped_paths = []
    for path in sorted(find_files(root, suffixes), key=lambda p: suffixes.index(p.suffix.lower())):
        file_id = unicodedata.normalize("NFC", path.relative_to(root).with_suffix("").as_posix())
        if paths_by_id.setdefault(file_id, path) != path:
            skipped_paths.append((path, paths_by_id[file_id]))
    if skipped_paths:
        skipped_path, selected_path = skipped_paths[0]
        diagnostics.notes.append(
            f"Files skipped because another has the same stem: {len(skipped_paths):,}, such as "
            f"{skipped_path} for {selected_path.name}."
        )
    return paths_by_id
