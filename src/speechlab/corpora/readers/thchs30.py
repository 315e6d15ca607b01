"""THCHS-30 (Wang and Zhang, 2015), in the current `.trn` layout or the older `doc/trans` one."""

from pathlib import Path

from speechlab.corpora.readers import common
from speechlab.corpora.record import Corpus, Split, Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.text.io import read_numbered_lines

_DOC_LAYOUT_SPLITS: dict[str, Split] = {"train": "train", "cv": "val", "test": "test"}


def read_thchs30(root: Path, encoding: str) -> Corpus:
    """Return the corpus in or below `root`, with its text, pinyin and phones."""
    diagnostics = Diagnostics()
    directory = common.find_corpus_directory(root, "train/*.trn", "test/*.trn", "trans/*.word.txt")
    # If both layouts are present, the current one is preferred, since it includes the audio.
    trn_directories = [d for d in (root / "data_thchs30", directory) if any(d.glob("*/[!.]*.trn"))]
    if trn_directories:
        utterances = _read_trn_layout(diagnostics, trn_directories[0], encoding)
    else:
        utterances = _read_doc_layout(diagnostics, directory, encoding)
    return Corpus(utterances, diagnostics, language="Mandarin")


def _read_trn_layout(diagnostics: Diagnostics, directory: Path, encoding: str) -> list[Utterance]:
    utterances = []
    for subset in ("train", "dev", "test"):
        split = common.SPLIT_NAMES[subset]
        audio_paths = common.index_audio(diagnostics, directory / subset)
        trn_paths = {
            path.name.split(".")[0]: path
            for path in common.glob_visible_paths(directory / subset, "*.trn")
        }
        common.report_missing_audio(diagnostics, trn_paths, audio_paths)
        for utterance_id, path in audio_paths.items():
            tiers = _read_trn(trn_paths.get(utterance_id), encoding)
            utterances.append(_build_utterance(utterance_id, path, split, *tiers[:3]))
    return utterances


def _read_trn(path: Path | None, encoding: str, follow_pointer: bool = True) -> list[str]:
    """Return the lines of words, pinyin and phones. The file may be a pointer to another `.trn`."""
    if path is None or not path.is_file():
        return []
    lines = [line for _, line in read_numbered_lines(path, encoding)]
    if len(lines) == 1 and lines[0].endswith(".trn"):
        target = path.parent / lines[0].replace("\\", "/")
        return _read_trn(target, encoding, follow_pointer=False) if follow_pointer else []
    return lines


def _read_doc_layout(diagnostics: Diagnostics, directory: Path, encoding: str) -> list[Utterance]:
    parent = directory.absolute().parent
    candidates = [parent / "wav", directory / "wav", parent / "data_thchs30" / "data"]
    audio_directory = next(filter(Path.is_dir, candidates), None)
    audio_paths = common.index_audio(diagnostics, audio_directory) if audio_directory else {}
    utterances = []
    transcript_ids: set[str] = set()
    for subset, split in _DOC_LAYOUT_SPLITS.items():
        texts, pinyin, phones = (
            common.read_table(
                diagnostics,
                common.glob_visible_paths(directory, f"trans/{subset}.{tier}.txt"),
                encoding,
            )
            for tier in ("word", "syllable", "phone")
        )
        common.report_missing_audio(diagnostics, texts, audio_paths)
        transcript_ids.update(texts)
        utterances += [
            _build_utterance(key, audio_paths[key], split, text, pinyin.get(key), phones.get(key))
            for key, text in texts.items()
            if key in audio_paths
        ]
    for utterance_id in sorted(audio_paths.keys() - transcript_ids):
        diagnostics.add_problem("No transcript", audio_paths[utterance_id])
    return utterances


def _build_utterance(
    utterance_id: str,
    audio_path: Path,
    split: Split,
    text: str | None = None,
    pinyin: str | None = None,
    phones: str | None = None,
) -> Utterance:
    text = text and text.replace(" l =", "")  # an unspoken typo in the published sentence 374
    speaker = utterance_id.split("_")[0]
    return Utterance(utterance_id, audio_path, text, speaker, split, pinyin=pinyin, phones=phones)
