"""The names of output files, and the log that distinguishes them from the user's files."""

import hashlib
import json
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import count, takewhile
from pathlib import Path

from speechlab.files import OUTPUT_LOG_FILE, StrPath, compute_file_digest, require_replaceable


@dataclass(frozen=True)
class LogEntry:
    """One write of an output file. The log may be shared with it, so it holds only hashes."""

    name: str
    digest: str
    source_id: str | None = None  # the result of `compute_source_id` for the input file
    source_digest: str | None = None
    settings_digest: str | None = None

    def has_source(self, source: Path) -> bool:
        """Return whether the input was the file at `source`, or had the same contents."""
        return self.source_id == compute_source_id(source) or self.has_source_contents(source)

    def has_source_contents(self, source: Path) -> bool:
        """Return whether the input had the present contents of `source`."""
        return source.is_file() and self.source_digest == compute_file_digest(source)


class OutputLog:
    """The checksums of the files that speechlab wrote to `directory`, in a hidden file there.

    It serves the formats that cannot hold a checksum, as audio files and checkpoints do.

    Attributes:
        entries: the latest entry for each file name.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.entries: dict[str, LogEntry] = {}
        with suppress(OSError):
            for line in (directory / OUTPUT_LOG_FILE).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a killed process may leave a partial line
                    entry = LogEntry(**json.loads(line))
                    self.entries[entry.name] = entry

    def is_unmodified(self, name: str) -> bool:
        """Return whether the existing file `name` is exactly as it was last logged."""
        entry = self.entries.get(name)
        return entry is not None and entry.digest == compute_file_digest(self.directory / name)

    def has_other_source(self, name: str, source: Path) -> bool:
        """Return whether the file `name` exists, and is the output of another input."""
        entry = self.entries.get(name)
        if entry is None or entry.source_id is None or not (self.directory / name).exists():
            return False
        return not entry.has_source(source)

    def require_replaceable(self, name: str) -> None:
        """Raise SpeechlabError if the file `name` exists and is not an unmodified output."""
        description = (
            "a file that was modified after speechlab wrote it"
            if name in self.entries
            else "an existing file that speechlab has no record of writing"
        )
        require_replaceable(self.directory / name, lambda _: self.is_unmodified(name), description)

    def add_entry(
        self, name: str, source: Path | None = None, settings_digest: str | None = None
    ) -> None:
        """Log the file `name`, which was just written from the input file `source`, if any."""
        entry = LogEntry(
            name,
            compute_file_digest(self.directory / name),
            compute_source_id(source) if source else None,
            compute_file_digest(source) if source and source.is_file() else None,
            settings_digest,
        )
        self.entries[name] = entry
        # Another user may own the log of a shared directory. The file then counts as the user's.
        with suppress(PermissionError), (self.directory / OUTPUT_LOG_FILE).open("ab") as file:
            file.write(b"\n" + json.dumps(asdict(entry)).encode())


@contextmanager
def guard_output(path: Path) -> Iterator[None]:
    """Raise SpeechlabError if `path` is the user's file. Otherwise log it after the block."""
    log = OutputLog(path.parent)
    log.require_replaceable(path.name)
    yield
    log.add_entry(path.name)


def compute_source_id(source: Path) -> str:
    """Return a hash of the input's absolute path, with its directory's symlinks resolved."""
    return hashlib.sha256(os.fsencode(source.parent.resolve() / source.name)).hexdigest()


def generate_stems(source: Path) -> Iterator[str]:
    """Yield ever more specific output stems for `a/b/x.wav`: `x`, `b_x`, `b_x_2`, and so on."""
    yield source.stem
    qualified_stem = "_".join(filter(None, [source.parent.resolve().name, source.stem]))
    yield qualified_stem
    yield from (f"{qualified_stem}_{number}" for number in count(2))


def normalise_name(name: str) -> str:
    """Return a key that is equal for names that a file system or an RTTM id would conflate."""
    return re.sub(r"\s", "_", unicodedata.normalize("NFC", name).casefold())


def assign_unique_stems(paths: Iterable[StrPath]) -> dict[str, str]:
    """Return a distinct name for each input file, by its path as given.

    A unique stem is kept. Others get the directories below their common one, as in `a_x` and `b_x`
    for `a/x.wav` and `b/x.wav`, and their suffix if that is all that differs.
    """
    files = {os.fspath(path): Path(os.path.abspath(path)) for path in paths}  # noqa: PTH100
    groups = defaultdict(list)
    for file in sorted(set(files.values())):
        groups[normalise_name(file.stem)].append(file)
    stems = {group[0]: group[0].stem for group in groups.values() if len(group) == 1}
    used_names = set(map(normalise_name, stems.values()))
    for group in (group for group in groups.values() if len(group) > 1):
        for file, stem in zip(group, _qualify_stems(group), strict=True):
            stems[file], numbers = stem, count(2)
            while normalise_name(stems[file]) in used_names:
                stems[file] = f"{stem}_{next(numbers)}"
            used_names.add(normalise_name(stems[file]))
    return {path: stems[file] for path, file in files.items()}


def _qualify_stems(files: list[Path]) -> list[str]:
    directories = [file.parent.parts[1:] for file in files]  # without the root or the drive
    levels = zip(*directories, strict=False)
    common_depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    directory_counts = Counter(directories)
    stems = []
    for file, directory in zip(files, directories, strict=True):
        suffix = file.suffix[1:] if directory_counts[directory] > 1 else ""
        stems.append("_".join(filter(None, [*directory[common_depth:], file.stem, suffix])))
    return stems
