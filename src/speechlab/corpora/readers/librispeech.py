"""LibriSpeech (Panayotov et al., 2015) and LibriTTS: `<subset>/<speaker>/<chapter>/`."""

import re
from pathlib import Path

from speechlab.corpora.readers import common
from speechlab.corpora.readers.split_assignment import finalise_test_lists
from speechlab.corpora.record import Corpus, Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.text.io import read_text

_UTTERANCE_PATTERN = "[0-9]*/[0-9]*/[0-9]*[-_][0-9]*"


def read_librispeech(root: Path, encoding: str) -> Corpus:
    """Return the subset that `root` is, or every subset below it. Chapters are sessions."""
    if common.glob_visible_paths(root, _UTTERANCE_PATTERN):
        subsets = [root]
    else:
        directory = common.find_corpus_directory(root, "train-[co]*", "dev-[co]*", "test-[co]*")
        subsets = [path for path in common.glob_visible_paths(directory, "*-*") if path.is_dir()]
    diagnostics = Diagnostics()
    utterances: dict[str, Utterance] = {}
    for subset in subsets:
        split = common.parse_split_name(subset.absolute().name)
        transcript_paths = common.glob_visible_paths(subset, "*/*/*.trans.txt")
        texts = common.read_table(diagnostics, transcript_paths, encoding)
        audio_paths = common.index_audio(diagnostics, subset)
        common.report_missing_audio(diagnostics, texts, audio_paths)
        sexes = _read_speaker_sexes(subset.absolute().parent)
        for utterance_id, path in audio_paths.items():
            if utterance_id in utterances:  # Mini LibriSpeech repeats files of the full subsets
                continue
            speaker = re.split("[-_]", utterance_id)[0]
            utterances[utterance_id] = Utterance(
                utterance_id,
                path,
                texts.get(utterance_id) or _read_libritts_text(path, encoding),
                speaker,
                split,
                sitting=path.parent.name,
                test_list=subset.name if split == "test" else None,
                sex=sexes.get(speaker),
            )
    return Corpus(finalise_test_lists(list(utterances.values())), diagnostics, language="English")


def _read_libritts_text(audio_path: Path, encoding: str) -> str | None:
    paths = (audio_path.with_suffix(f".{form}.txt") for form in ("normalized", "original"))
    return next((read_text(path, encoding).strip() for path in paths if path.is_file()), None)


def _read_speaker_sexes(directory: Path) -> dict[str, str | None]:
    contents = b"".join(map(Path.read_bytes, directory.glob("SPEAKERS.[tT][xX][tT]")))
    rows = re.findall(rb"(?m)^(\d+) *\| *(\w)", contents)
    return {speaker.decode(): common.parse_sex(sex.decode()) for speaker, sex in rows}
