"""CMU's AN4 census corpus, in Sphinx layout."""

import re
from collections.abc import Iterator
from pathlib import Path

from speechlab.corpora.readers import common
from speechlab.corpora.record import Corpus, Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.text.io import read_numbered_lines

_TRANSCRIPT_PATTERN = "etc/an4_*.transcription"
_TRANSCRIPT_LINE = re.compile(r"(?:<s>)?(?P<text>.*?)(?:</s>)?\s*\((?P<id>[^()\s]+)\)")


def read_an4(root: Path, encoding: str) -> Corpus:
    """Return the corpus in or below `root`, with phones from its pronunciation dictionary."""
    diagnostics, utterances = Diagnostics(), []
    directory = common.find_corpus_directory(root, _TRANSCRIPT_PATTERN)
    unpaired_audio = common.index_audio(diagnostics, directory / "wav")
    lexicon_paths = common.glob_visible_paths(directory, "etc/an4.dic")
    lexicon = common.read_table(diagnostics, lexicon_paths, encoding)
    for transcript_path in common.glob_visible_paths(directory, _TRANSCRIPT_PATTERN):
        split = common.parse_split_name(transcript_path.stem)
        entries = _parse_transcripts(diagnostics, transcript_path, encoding)
        texts = common.build_id_table(diagnostics, entries)
        common.report_missing_audio(diagnostics, texts, unpaired_audio)
        for utterance_id, text in texts.items():
            if path := unpaired_audio.pop(utterance_id, None):
                pronunciations = [lexicon.get(word, "") for word in text.split()]
                phones = " ".join(pronunciations) if all(pronunciations) else None
                utterances.append(
                    Utterance(utterance_id, path, text, path.parent.name, split, phones=phones)
                )
    for path in unpaired_audio.values():
        diagnostics.add_problem("No transcript", path)
    return Corpus(utterances, diagnostics, language="English")


def _parse_transcripts(
    diagnostics: Diagnostics, path: Path, encoding: str
) -> Iterator[tuple[str, str, str]]:
    """Yield the location, id and text of each line."""
    for line_number, line in read_numbered_lines(path, encoding):
        location = f"{path}, line {line_number}"
        if match := _TRANSCRIPT_LINE.fullmatch(line):
            yield location, match["id"], match["text"].strip()
        else:
            diagnostics.add_problem("Unreadable line", f"{location}: expected text, then (id)")
