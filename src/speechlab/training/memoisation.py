"""On-disk memoisation of results that are tensors and plain data."""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import torch

from speechlab.core.checkpoint import load_verified_archive
from speechlab.errors import SpeechlabError
from speechlab.training.cache_files import (
    CACHE_VERSION,
    get_file_fingerprint,
    hash_key,
    write_cache_file,
)


def memoise_to_disk[T](
    directory: Path, files: Sequence[Path], key: object, compute: Callable[[], T]
) -> T:
    """Return the result of `compute`, from the cache in `directory` if it is there.

    The result must consist of tensors and plain data, and depend only on `files` and `key`.
    """
    fingerprints = [get_file_fingerprint(path) if path.exists() else None for path in files]
    digest = hash_key(ascii([CACHE_VERSION, fingerprints, key]))
    path = directory / "results" / digest[:2] / f"{digest}.pt"
    with suppress(SpeechlabError, FileNotFoundError, NotADirectoryError):
        return load_verified_archive(path)
    buffer, result = io.BytesIO(), compute()
    torch.save(result, buffer)
    write_cache_file(path, buffer)
    return result
