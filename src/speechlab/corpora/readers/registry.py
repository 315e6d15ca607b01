"""Reading any corpus by the name of its format."""

import inspect
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from speechlab.corpora.checks import select_consistent_utterances
from speechlab.corpora.combination import combine_corpora, name_corpora
from speechlab.corpora.download import DOWNLOADS
from speechlab.corpora.readers import (
    aishell,
    an4,
    directories,
    extraction_lists,
    festvox,
    kaldi,
    librispeech,
    ljspeech,
    manifest,
    speaker_lists,
    textgrid,
    thchs30,
)
from speechlab.corpora.readers.recordings import DEFAULT_CACHE_DIRECTORY
from speechlab.corpora.record import Corpus, Utterance
from speechlab.errors import SpeechlabError, build_choice_error, require
from speechlab.files import get_bundled_path, require_existing_path

# Each takes `root` and `encoding`, and may take `path_root` and `cache_directory`.
READERS: dict[str, Callable[..., Corpus]] = {
    "aishell": aishell.read_aishell,
    "an4": an4.read_an4,
    "common_voice": manifest.read_common_voice,
    "extraction_lists": extraction_lists.read_extraction_lists,
    "festvox": festvox.read_festvox,
    "folders": directories.read_speaker_directories,
    "fpro": textgrid.read_fpro_corpus,
    "kaldi": kaldi.read_kaldi,
    "librispeech": librispeech.read_librispeech,
    "ljspeech": ljspeech.read_ljspeech,
    "manifest": manifest.read_manifest,
    "speaker_lists": speaker_lists.read_speaker_lists,
    "textgrid": textgrid.read_textgrid_corpus,
    "thchs30": thchs30.read_thchs30,
}
_DEMO_NOTE = (
    "The demo corpus is synthetic speech (eSpeak NG): its scores do not apply to real speech."
)
_DEMO_LANGUAGES = {
    **dict.fromkeys(("mandarin", "chinese", "zh", "cmn"), "Mandarin"),
    **dict.fromkeys(("swahili", "sw", "swa", "swh"), "Swahili"),
}


def read_corpora(
    name: str,
    root: list[Path] | Path | None = None,
    formats: list[str] | None = None,
    encoding: str = "utf-8",
    language: str | None = None,
    path_root: Path | None = None,
    cache_dir: Path = DEFAULT_CACHE_DIRECTORY,
) -> Corpus:
    """Return the corpus at `root`, or the combination of those at a list of roots.

    `formats` has the format of each root, and defaults to `name` for all. The other arguments are
    those of `read_corpus`.
    """
    roots = root if isinstance(root, list) else [root] if root else []
    require(
        not formats or len(formats) == len(roots),
        f"data.formats must have one entry for each of the {len(roots)} in data.root, "
        f"got {formats}.",
    )
    require(
        not formats or name in formats,
        f"data= must be one of data.formats={formats}, got data={name}.",
    )
    read = partial(
        read_corpus, encoding=encoding, language=language, path_root=path_root, cache_dir=cache_dir
    )
    root_formats = formats or [name] * max(len(roots), 1)
    if len(roots) < 2:
        return read(root_formats[0], roots[0] if roots else None)
    corpora = {}
    for label, path, root_format in zip(name_corpora(roots), roots, root_formats, strict=True):
        try:
            corpora[label] = read(root_format, path)
        except SpeechlabError as error:
            hint = "" if formats else " If the formats differ, list them in data.formats."
            raise SpeechlabError(f"{path}, read as {root_format}: {error}{hint}") from error
    return combine_corpora(corpora)


def read_corpus(
    name: str,
    root: Path | None = None,
    encoding: str = "utf-8",
    language: str | None = None,
    path_root: Path | None = None,
    cache_dir: Path = DEFAULT_CACHE_DIRECTORY,
) -> Corpus:
    """Return a corpus without its inconsistent entries, which are listed in its `diagnostics`.

    Args:
        name: `demo`, or a key of `READERS`.
        root: the corpus's directory or main file. The default is `data/NAME`.
        encoding: the encoding of its text files.
        language: overrides the language that the reader determines, or selects the demo corpus.
        path_root: the directory onto which listed audio paths are rebased.
        cache_dir: receives audio that is not a file of its own: embedded in Parquet, or a channel.
    """
    if name == "demo":
        # Scores on the demo corpus could be mistaken for scores on the user's data.
        require(root is None, f"data.root={root} needs its format too: data={'|'.join(READERS)}.")
        return _read_demo_corpus(language or "Mandarin")
    if name not in READERS:
        raise build_choice_error("data", name, ["demo", *READERS])
    if root is None:
        root = Path("data", name)
        hint = f", or download it with `speechlab download {name}`" if name in DOWNLOADS else ""
        require(root.exists(), f"data={name} needs data.root=PATH{hint}.")
    root = require_existing_path(root, "data.root")
    path_root = path_root and require_existing_path(path_root, "data.path_root")
    options = {"path_root": path_root, "cache_directory": cache_dir.expanduser()}
    parameters = inspect.signature(READERS[name]).parameters
    corpus = READERS[name](root, encoding, **{k: v for k, v in options.items() if k in parameters})
    if path_root and "path_root" not in parameters:
        corpus.notes.append(f"data={name} lists no audio paths, so data.path_root is not used.")
    corpus.language, corpus.encoding = language or corpus.language, encoding
    corpus.path_root = path_root
    utterances = list(map(_normalise_labels, corpus.utterances))
    corpus.utterances = select_consistent_utterances(utterances, corpus.diagnostics)
    return corpus


def _normalise_labels(utterance: Utterance) -> Utterance:
    """Return `utterance` with its speaker and session in NFC, with single plain spaces."""
    labels = (utterance.speaker, utterance.sitting)
    speaker, session = (
        label and " ".join(unicodedata.normalize("NFC", label).split()) for label in labels
    )
    if (speaker, session) == labels:
        return utterance
    return replace(utterance, speaker=speaker, sitting=session)


def _read_demo_corpus(language: str) -> Corpus:
    if language.lower() not in _DEMO_LANGUAGES:
        raise build_choice_error("demo language", language, set(_DEMO_LANGUAGES.values()))
    language = _DEMO_LANGUAGES[language.lower()]
    directory = get_bundled_path("data/demo") / language.lower()
    corpus = manifest.read_manifest(directory / "manifest.tsv", "utf-8")
    corpus.utterances = [
        replace(u, annotation=directory / "alignments.jsonl") for u in corpus.utterances
    ]
    corpus.language = language
    corpus.diagnostics.notes.append(_DEMO_NOTE)
    return corpus
