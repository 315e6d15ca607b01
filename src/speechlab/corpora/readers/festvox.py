"""Festvox's `txt.done.data`, whose lines are `( id "text" )`, with a recording for each id."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from speechlab.audio.io import AUDIO_SUFFIXES
from speechlab.corpora.readers import common, split_assignment
from speechlab.corpora.record import Corpus, Prompt
from speechlab.corpora.splits import compute_stable_hash
from speechlab.diagnostics import Diagnostics
from speechlab.errors import require
from speechlab.text.io import read_numbered_lines

PROMPT_FILE = "txt.done.data"
TEST_PROMPT_FILE = "txt.done.data.test"
UNVERIFIED_DIRECTORY = "unsure"  # for segments of a take that may not match their prompts

# The text extends to the line's last quote, so that a quote inside it need not be escaped.
_PROMPT_LINE = re.compile(r'\(\s*([^\s"“]+)\s*["“](.*)["”](?:\s+[\d.]+)*\s*\)')
_MISSING_LINE_BREAK = re.compile(r'"\s*\)\s*\(\s*\S+\s*"')
_WINDOWS_DEVICE_NAME = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)")
_MAX_NAME_BYTES = 200


def read_festvox(root: Path, encoding: str, path_root: Path | None = None) -> Corpus:
    """Return the corpus of a prompt file. The ids in `txt.done.data.test` form the test split.

    `root` is the prompt file, or a directory that contains it at the top level or in `etc`.
    If `path_root` is given, the recordings are read from there.
    """
    path = root
    if root.is_dir():
        directory = common.find_corpus_directory(root, f"etc/{PROMPT_FILE}", PROMPT_FILE)
        path = next(
            p for p in (directory / "etc" / PROMPT_FILE, directory / PROMPT_FILE) if p.exists()
        )
    path = path.absolute()
    directory = path.parents[1] if path.parent.name == "etc" else path.parent
    diagnostics = Diagnostics()
    test_ids: set[str] = set()
    if (test_path := path.with_name(TEST_PROMPT_FILE)).exists() and test_path != path:
        test_ids = {prompt.id for prompt in read_prompts(diagnostics, test_path, encoding)}
    prompts = read_prompts(diagnostics, path, encoding)
    audio_paths = index_recordings(diagnostics, path_root or directory)
    utterances = common.pair_prompts_with_audio(diagnostics, prompts, audio_paths, test_ids)
    utterances = split_assignment.assign_directory_splits(diagnostics, utterances)
    utterances = split_assignment.finalise_test_lists(utterances)
    return Corpus(utterances, diagnostics, directory=directory, prompts=prompts)


def index_recordings(diagnostics: Diagnostics, corpus_directory: Path) -> dict[str, Path]:
    """Return the corpus's audio files by stem.

    Festvox derives `wav` from `recording`, so `wav` takes precedence. If the standard directories
    are empty, every subdirectory except `UNVERIFIED_DIRECTORY` is searched.
    """
    standard_directories = [corpus_directory / name for name in ("recording", "wavs", "wav")]
    if any(any(directory.glob("[!.]*")) for directory in standard_directories):
        audio_paths = {
            path.stem: path
            for path in common.glob_visible_paths(corpus_directory, "*")
            if path.suffix.lower() in AUDIO_SUFFIXES
        }
        for directory in standard_directories:
            audio_paths |= common.index_audio(diagnostics, directory)
        return audio_paths
    return {
        stem: path
        for stem, path in common.index_audio(diagnostics, corpus_directory).items()
        if path.parent != corpus_directory / UNVERIFIED_DIRECTORY
    }


def read_prompts(diagnostics: Diagnostics, path: Path, encoding: str) -> list[Prompt]:
    """Return the prompts of a file, and report its malformed lines to `diagnostics`.

    Raises:
        SpeechlabError: if no line is a valid prompt.
    """
    prompts = []
    lines = [
        (line_number, line)
        for line_number, line in read_numbered_lines(path, encoding)
        if line.strip(", \t") and not line.startswith(";")
    ]
    for position, (line_number, line) in enumerate(lines, start=1):
        location = f"{path}, line {line_number}"
        if (match := _PROMPT_LINE.fullmatch(line)) and not _MISSING_LINE_BREAK.search(line):
            text = re.sub(r'\\(["\\])', r"\1", match[2]).strip()
            prompts.append(Prompt(match[1], text, location, position))
        else:
            diagnostics.add_problem(
                "Unreadable line", f'{location}: expected ( id "text" ), got {line[:80]}'
            )
    hint = "For a table, use data=manifest (or --data manifest)."
    require(prompts, f'{path} has no line of the form ( id "text" ). {hint}')
    return prompts


def format_prompt_lines(rows: Iterable[tuple[str, str, *tuple[float, ...]]]) -> Iterator[str]:
    """Yield a newline-terminated prompt line for each row of an id, a text and optional scores."""
    for utterance_id, text, *scores in rows:
        escaped_text = re.sub(r'["\\]', r"\\\g<0>", " ".join(text.split()))
        fields = [to_file_name(utterance_id), f'"{escaped_text}"', *(f"{x:f}" for x in scores)]
        yield f"( {' '.join(fields)} )\n"


def to_file_name(utterance_id: str) -> str:
    """Return the id as a file name without whitespace that is also valid on Windows."""
    name = re.sub(r'^\.|[\s\x00-\x1f/\\:*?"“<>|()]', "_", utterance_id)
    if len(name.encode()) > _MAX_NAME_BYTES or _WINDOWS_DEVICE_NAME.match(name):
        name = f"_{name[:40]}_{compute_stable_hash(utterance_id):x}"
    return name


def to_unique_file_names(utterance_ids: Iterable[str]) -> dict[str, str]:
    """Return a file name for each id that is unique even on a case-insensitive file system."""
    names = {utterance_id: to_file_name(utterance_id) for utterance_id in utterance_ids}
    name_counts = Counter(map(str.casefold, names.values()))
    for utterance_id, name in names.items():
        if name_counts[name.casefold()] > 1:
            names[utterance_id] = f"{name}_{compute_stable_hash(utterance_id):x}"
    return names
