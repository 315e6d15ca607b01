"""Path lookup and validation, atomic file writes, and the rule for replacing a file."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path

from speechlab.errors import SpeechlabError, require

StrPath = str | os.PathLike[str]

PARTIAL_SUFFIX = ".partial"
OUTPUT_LOG_FILE = ".speechlab-outputs"  # see `output_log`


def get_bundled_path(name: str) -> Path:
    """Return the path of `conf` or `data/demo`: in the installed package, else in the checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parents[1] / name


def require_existing_path(path: StrPath, description: str) -> Path:
    """Return `path` with `~` expanded, or raise SpeechlabError if it does not exist.

    The message starts with `description`, such as "The corpus", and lists similar existing names.
    """
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on `~name.wav`)
    if path.exists():
        return path
    first_missing = next((p for p in [path, *path.parents] if p.parent.exists()), path)
    names = [p.name for p in first_missing.parent.glob("[!.]*")]
    closest_names = get_close_matches(first_missing.name, names, n=5, cutoff=0)
    hint = (
        f" Nearest in {first_missing.parent.absolute()}: {', '.join(closest_names)}."
        if closest_names
        else ""
    )
    raise SpeechlabError(f"{description} '{path}' does not exist.{hint}")


def require_empty_directory(path: Path) -> Path:
    """Return `path` with `~` expanded, or raise SpeechlabError if it is a non-empty directory."""
    path = path.expanduser()
    require(
        all(entry.name == OUTPUT_LOG_FILE for entry in path.glob("*")),
        f"The output directory {path} is not empty. Choose a new or empty one.",
    )
    return path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary sibling path, which is renamed to `path` only if the block succeeds.

    It ends in `PARTIAL_SUFFIX`, so that a killed process's file is never read as a complete one.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield partial_path
        partial_path.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial_path)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            partial_path.unlink()


def write_bytes(path: Path, data: bytes | memoryview, durable: bool = False) -> None:
    """Write `data` atomically. If `durable`, fsync before the rename, to survive a power loss."""
    with write_atomically(path) as partial_path, partial_path.open("wb") as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8, escaping lone surrogates."""
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, contents: object) -> None:
    """Write `contents` atomically as indented JSON, without escaping non-ASCII characters."""
    write_text(path, json.dumps(contents, indent=2, ensure_ascii=False) + "\n")


def write_json_lines(path: Path, rows: Iterable[object]) -> None:
    """Write `rows` atomically as JSON Lines, without escaping non-ASCII characters."""
    write_text(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def require_replaceable(
    path: Path, is_unmodified_output: Callable[[Path], bool], description: str
) -> None:
    """Raise SpeechlabError unless `path` is unused, an empty file, or an unmodified output.

    Every writer to a path that the user chose applies this rule.

    Args:
        is_unmodified_output: returns whether an existing file is exactly as speechlab wrote it.
        description: completes the message "The output path PATH is ...".
    """
    if not os.path.lexists(path):
        return
    require(path.is_file(), f"The output path {path} is not a regular file. Choose another.")
    require(
        not path.stat().st_size or is_unmodified_output(path),
        f"The output path {path} is {description}. Choose another output path, or move the file.",
    )


def compute_file_digest(path: StrPath) -> str:
    """Return the SHA-256 of a file's contents, in hexadecimal."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
