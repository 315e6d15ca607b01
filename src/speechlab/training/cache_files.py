"""The files of the on-disk cache: their names, their format, and atomic writing."""

import hashlib
import io
import math
import os
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np

from speechlab.errors import SpeechlabError
from speechlab.files import write_bytes

CACHE_VERSION = 4  # increment it when unchanged settings produce different values

FLOAT16_BYTES = 2
_ZERO_BYTES = b"\0\x80"  # the bytes of float16 0.0 and -0.0


@dataclass(frozen=True, slots=True)
class CacheEntry:
    """A float16 array in an .npy file. It is not held in memory: the OS page cache does that."""

    path: str
    shape: tuple[int, ...]
    offset: int  # the header size in bytes
    is_all_zeros: bool

    @property
    def length(self) -> int:
        """The size of the first dimension."""
        return self.shape[0]

    def load(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return the rows `start:stop` as float16, reading only those from the file."""
        stop = self.length if stop is None else min(stop, self.length)
        rows = np.empty((max(stop - start, 0), *self.shape[1:]), np.float16)
        with open(self.path, "rb") as file:  # noqa: PTH123
            file.seek(self.offset + start * rows[:1].nbytes)
            byte_count = file.readinto(rows)  # type: ignore[arg-type]
        if byte_count != rows.nbytes:
            raise SpeechlabError(
                f"The cache file {self.path} is truncated: expected {rows.nbytes} bytes, "
                f"read {byte_count}."
            )
        return rows

    def load_memmap(self) -> np.ndarray:
        """Return a read-only memory map of the array, for entries too large to load."""
        return np.load(self.path, mmap_mode="r")


def find_entry(path: str) -> CacheEntry | None:
    """Return the entry at `path`, or None if the file is missing or corrupt."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            np.lib.format.read_magic(file)
            shape, offset = np.lib.format.read_array_header_1_0(file)[0], file.tell()
            if os.fstat(file.fileno()).st_size != offset + FLOAT16_BYTES * math.prod(shape):
                return None
            blocks = iter(lambda: file.read(4096), b"")
            is_all_zeros = not any(block.strip(_ZERO_BYTES) for block in blocks)
    except (FileNotFoundError, NotADirectoryError, ValueError, EOFError, TokenError):
        return None
    return CacheEntry(path, shape, offset, is_all_zeros)


def write_entry(path: str, values: np.ndarray) -> CacheEntry:
    """Write `values` to `path` as float16, and return the entry."""
    buffer, array = io.BytesIO(), np.ascontiguousarray(values, np.float16)
    np.save(buffer, array)
    write_cache_file(Path(path), buffer)
    return CacheEntry(path, array.shape, buffer.tell() - array.nbytes, not array.any())


def write_cache_file(path: Path, buffer: io.BytesIO) -> None:
    """Write `buffer` atomically to `path`, which is `CACHE_DIRECTORY/NAMESPACE/PREFIX/NAME`."""
    try:
        write_bytes(path, buffer.getbuffer())
    except OSError as error:
        raise SpeechlabError(
            f"The cache directory {path.parents[2]} is not writable: {error.strerror}. "
            "Set another with data.cache_dir=."
        ) from error


def get_file_fingerprint(path: Path) -> tuple[object, ...]:
    """Return the real path, size, mtime and ctime of a file, for use in a cache key.

    The ctime changes even if a tool rewrites the file and restores its mtime.
    """
    stat = path.stat()
    return os.path.realpath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def hash_key(key: str) -> str:
    """Return a digest of `key` as 24 hexadecimal digits."""
    return hashlib.blake2b(key.encode(), digest_size=12).hexdigest()
