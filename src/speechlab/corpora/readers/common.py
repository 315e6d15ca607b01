"""Helpers for the readers: locating files, reading `id value` tables, and pairing by id."""

import math
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path

from speechlab.audio.io import AUDIO_SUFFIXES, find_audio_files
from speechlab.corpora.record import Prompt, Split, Utterance
from speechlab.corpora.tables import read_cells
from speechlab.diagnostics import Diagnostics
from speechlab.errors import SpeechlabError, require

SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "devel", "development"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


def parse_split_name(name: str) -> Split | None:
    """Return the split in a name such as `dev-clean`, `TestList` or `trainset`, or None."""
    spaced_name = re.sub("(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    words = [word.removesuffix("set") for word in re.findall("[a-z]+", spaced_name.lower())]
    # The last word takes precedence: `train_dev` is a validation set taken from the training set.
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), None)


def parse_sex(label: str) -> str | None:
    """Return `f`, `m` or None for a label such as `F`, `male` or `female_feminine`."""
    word = label.strip().lower().split("_")[0]
    return word[0] if word in ("f", "female", "m", "male") else None


def parse_seconds(value: str) -> float:
    """Return `value` as a finite, non-negative time in seconds, or raise `SpeechlabError`."""
    try:
        seconds = float(value)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise SpeechlabError(f"expected a non-negative time in seconds such as 1.25, got '{value}'")
    return seconds


def parse_recording_id(listed_id: str) -> str:
    """Return an id in NFC, without the directories and audio suffix of `wavs/007.wav`."""
    name = unicodedata.normalize("NFC", re.split(r"[/\\]", listed_id)[-1])
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in AUDIO_SUFFIXES else name


def glob_visible_paths(directory: Path, pattern: str) -> list[Path]:
    """Return the sorted paths that match `pattern` in `directory`, except hidden files."""
    matches = (path for path in directory.glob(pattern) if not path.name.startswith("."))
    return sorted(matches, key=lambda path: path.parts)


def find_corpus_directory(root: Path, *patterns: str) -> Path:
    """Return the shallowest directory, down to two levels below `root`, that matches a pattern.

    Raises:
        SpeechlabError: if there is none, or there are several at the same depth.
    """
    for prefix in ("", "*/", "*/*/"):
        for pattern in patterns:
            if matches := glob_visible_paths(root, prefix + pattern):
                directories = sorted(
                    {path.parents[pattern.count("/")] for path in matches},
                    key=lambda path: path.parts,
                )
                require(
                    len(directories) == 1,
                    f"data.root '{root}' contains several corpora. "
                    f"Choose one of: {', '.join(map(str, directories))}.",
                )
                return directories[0]
    contents = ", ".join(path.name for path in glob_visible_paths(root, "*")[:8]) or "nothing"
    raise SpeechlabError(
        f"data.root '{root}' has no {' or '.join(patterns)}. It contains: {contents}. "
        "For another format, such as manifest for a table, set data= (or --data)."
    )


def locate_audio(listed_path: str, directories: Iterable[Path]) -> Path | None:
    """Return the audio file that a list refers to, or None if it does not exist.

    `listed_path` may be relative to any of `directories`, use either slash, and be in NFC or NFD.
    Its suffix may be omitted, or be that of the format which the corpus was converted from.
    """
    relative_path = Path(listed_path.replace("\\", "/"))
    if listed_path.startswith("~/"):
        relative_path = relative_path.expanduser()
    variants = [relative_path]
    if relative_path.name:
        variants += [
            Path(unicodedata.normalize(form, str(relative_path))) for form in ("NFC", "NFD")
        ]
    paths = [directory / path for directory in directories for path in dict.fromkeys(variants)]
    alternatives = (
        path.with_suffix(suffix)
        for suffix in AUDIO_SUFFIXES
        for path in paths
        if relative_path.name and path.suffix.lower() in ("", *AUDIO_SUFFIXES)
    )
    return next(filter(os.path.isfile, chain(paths, alternatives)), None)


def build_id_table(
    diagnostics: Diagnostics, entries: Iterable[tuple[str, str, str]]
) -> dict[str, str]:
    """Return the values of `(location, id, value)` entries by id, in NFC.

    An id with two different values is reported to `diagnostics` and excluded.
    """
    table: dict[str, str] = {}
    ambiguous_keys = set()
    for location, key, value in entries:
        key = unicodedata.normalize("NFC", key)
        if table.setdefault(key, value) != value:
            diagnostics.add_problem(
                "Duplicate id", f"{location}: {key} also occurs with a different value"
            )
            ambiguous_keys.add(key)
    return {key: value for key, value in table.items() if key not in ambiguous_keys}


def read_table(diagnostics: Diagnostics, paths: Iterable[Path], encoding: str) -> dict[str, str]:
    """Return the values by id from files of `id value` lines, or of two spreadsheet columns."""
    entries = (
        (f"{path}, line {line_number}", key, " ".join(cells))
        for path in paths
        for line_number, (key, *cells) in read_cells(path, encoding, None)
    )
    return build_id_table(diagnostics, entries)


def index_audio(diagnostics: Diagnostics, *directories: Path) -> dict[str, Path]:
    """Return the audio files below `directories` by stem, in sorted order.

    Of several formats of one recording, the first in `AUDIO_SUFFIXES` is used. A stem that occurs
    in two directories is reported to `diagnostics` and excluded.
    """
    paths = [path for directory in directories for path in find_audio_files(directory)]
    paths.sort(key=lambda path: AUDIO_SUFFIXES.index(path.suffix.lower()), reverse=True)
    preferred_paths = {str(path.with_suffix("")): path for path in paths}
    keys_by_stem = build_id_table(
        diagnostics, ((str(path), path.stem, key) for key, path in preferred_paths.items())
    )
    return {stem: preferred_paths[key] for stem, key in sorted(keys_by_stem.items())}


def report_missing_audio(
    diagnostics: Diagnostics, transcript_ids: Iterable[str], audio_ids: Collection[str]
) -> None:
    """Add a problem to `diagnostics` for each of `transcript_ids` that is not in `audio_ids`."""
    for utterance_id in transcript_ids:
        if utterance_id not in audio_ids:
            diagnostics.add_problem("Transcript without audio", utterance_id)


def pair_prompts_with_audio(
    diagnostics: Diagnostics,
    prompts: Sequence[Prompt],
    audio_paths: Mapping[str, Path],
    test_ids: Collection[str] = (),
    speakers: Mapping[str, str] | None = None,
) -> list[Utterance]:
    """Return an utterance for each prompt whose id is the stem of a recording.

    Args:
        diagnostics: receives a problem for each duplicate and each unpaired prompt or recording.
        prompts: the prompts, whose order the result keeps.
        audio_paths: the recordings by stem.
        test_ids: the ids of the prompts to assign to the test split.
        speakers: the speaker of each prompt, by its location.
    """
    keyed_prompts = [(parse_recording_id(prompt.id), prompt) for prompt in prompts]
    texts = build_id_table(
        diagnostics, ((prompt.location, stem, prompt.text) for stem, prompt in keyed_prompts)
    )
    utterances: dict[str, Utterance] = {}
    for stem, prompt in keyed_prompts:
        if stem in utterances:
            diagnostics.add_problem(
                "Repeated line (one copy is used)", f"{prompt.location}: duplicate id {stem}"
            )
        elif stem not in audio_paths:
            diagnostics.add_problem(
                "Missing audio", f"{prompt.location}: no recording is named {stem}"
            )
        elif stem in texts:
            utterances[stem] = Utterance(
                stem,
                audio_paths[stem],
                prompt.text,
                speakers.get(prompt.location) if speakers else None,
                split="test" if prompt.id in test_ids else None,
                place=prompt.location,
                position=prompt.position,
            )
    for stem in sorted(audio_paths.keys() - dict(keyed_prompts).keys()):
        diagnostics.add_problem("Audio with no prompt", audio_paths[stem])
    return list(utterances.values())
