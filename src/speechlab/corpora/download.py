"""Downloading open corpora from their publishers."""

import hashlib
import http.client
import os
import shutil
import tarfile
import urllib.error
import urllib.request
import zlib
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from rich.console import Console
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from speechlab.errors import SpeechlabError, build_choice_error, require

_OPENSLR_URL = "https://www.openslr.org/resources"
_CHUNK_BYTES = 1 << 16
_MAX_ATTEMPTS = 5
_TIMEOUT_S = 60


@dataclass(frozen=True)
class Archive:
    """A tar archive to download, with its MD5 sum if the publisher provides one."""

    url: str
    md5: str | None = None
    nested_pattern: str | None = None  # a glob for archives inside this one

    @property
    def name(self) -> str:
        """The file name in the URL."""
        return self.url.rsplit("/", 1)[1]


@dataclass(frozen=True)
class CorpusSource:
    """A downloadable corpus."""

    reader: str  # the value of `data=` that reads it
    credit: str  # the publisher and licence
    archives: tuple[Archive, ...]


_LIBRISPEECH_CREDIT = "LibriSpeech, Panayotov et al.; CC BY 4.0"
_TEST_CLEAN = Archive(f"{_OPENSLR_URL}/12/test-clean.tar.gz", "32fa31d27d2e1cad72775fee3f4849a9")
DOWNLOADS = {
    "aishell": CorpusSource(
        "aishell",
        "AISHELL-1, Beijing Shell Shell Technology; Apache-2.0",
        (
            Archive(
                f"{_OPENSLR_URL}/33/data_aishell.tgz",
                "2f494334227864a8a8fec932999db9d8",
                nested_pattern="data_aishell/wav/*.tar.gz",
            ),
        ),
    ),
    "an4": CorpusSource(
        "an4",
        "AN4, Carnegie Mellon University; BSD-style licence",
        # GitHub builds archives on demand and guarantees no checksum, so the commit is pinned.
        (Archive("https://github.com/cmusphinx/an4/archive/b567d132.tar.gz"),),
    ),
    "librispeech": CorpusSource(
        "librispeech",
        _LIBRISPEECH_CREDIT,
        (
            Archive(
                f"{_OPENSLR_URL}/12/train-clean-100.tar.gz", "2a93770f6d5c6c964bc36631d331a522"
            ),
            Archive(f"{_OPENSLR_URL}/12/dev-clean.tar.gz", "42e2234ba48799c1f50f24a7926300a1"),
            _TEST_CLEAN,
        ),
    ),
    "mini_librispeech": CorpusSource(
        "librispeech",
        _LIBRISPEECH_CREDIT,
        (
            Archive(f"{_OPENSLR_URL}/31/train-clean-5.tar.gz", "5df7d4e78065366204ca6845bb08f490"),
            Archive(f"{_OPENSLR_URL}/31/dev-clean-2.tar.gz", "6d7ab67ac6a1d2c993d050e16d61080d"),
            _TEST_CLEAN,
        ),
    ),
    "thchs30": CorpusSource(
        "thchs30",
        "THCHS-30, CSLT, Tsinghua University; Apache-2.0",
        (Archive(f"{_OPENSLR_URL}/18/data_thchs30.tgz", "2d2252bde5c8429929e1841d4cb95e90"),),
    ),
}


def download_corpus(name: str, output_directory: Path, mirror: str | None = None) -> CorpusSource:
    """Download and extract a corpus, resuming any earlier attempt, and return its source.

    Args:
        name: a key of `DOWNLOADS`.
        output_directory: where to extract the archives. No existing file is replaced.
        mirror: the URL of a directory with archives of the same names, to use instead.
    """
    if name not in DOWNLOADS:
        raise build_choice_error("corpus", name, DOWNLOADS)
    output_directory.mkdir(parents=True, exist_ok=True)
    columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
    with Progress(*columns, console=Console(stderr=True)) as progress:
        for archive in DOWNLOADS[name].archives:
            marker_path = output_directory / f".{archive.name}.done"
            if marker_path.exists():
                continue
            url = f"{mirror.rstrip('/')}/{archive.name}" if mirror else archive.url
            archive_path = output_directory / f"{archive.name}.part"
            _download_file(url, archive_path, progress)
            _verify_checksum(archive_path, archive.md5)
            _extract_archive(archive_path, output_directory, archive.nested_pattern, progress)
            marker_path.touch()
            archive_path.unlink()
    return DOWNLOADS[name]


def _download_file(url: str, path: Path, progress: Progress) -> None:
    """Download `url` to `path`, resuming from the size of an existing file."""
    require(url.startswith(("https://", "http://")), f"'{url}' is not an http or https URL.")
    task_id = progress.add_task(f"Downloading {path.stem}", total=None)
    last_error: object = "the connection closed early"
    for _ in range(_MAX_ATTEMPTS):
        offset = path.stat().st_size if path.exists() else 0
        headers = {"Range": f"bytes={offset}-"} if offset else {}
        request = urllib.request.Request(url, headers=headers)
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT_S) as response:
                if response.status != HTTPStatus.PARTIAL_CONTENT:  # the range was ignored
                    offset = 0
                total_bytes = None if response.length is None else offset + response.length
                progress.update(task_id, total=total_bytes, completed=offset)
                with path.open("ab" if offset else "wb") as file:
                    while chunk := response.read1(_CHUNK_BYTES):
                        progress.advance(task_id, file.write(chunk))
            if total_bytes in (None, path.stat().st_size):
                return
        except urllib.error.HTTPError as error:
            if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # already complete
                return
            raise SpeechlabError(f"{url}: the server responded with {error}.") from error
        except (
            urllib.error.URLError,
            http.client.HTTPException,
            ConnectionError,
            TimeoutError,
        ) as error:
            last_error = error
    raise SpeechlabError(
        f"Could not download {url} in {_MAX_ATTEMPTS} attempts: {last_error}. "
        "Run the command again to resume."
    )


def _verify_checksum(path: Path, expected_md5: str | None) -> None:
    """Delete `path` and raise if its MD5 sum differs from `expected_md5`."""
    if expected_md5 is None:
        return
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    if digest.hexdigest() != expected_md5:
        path.unlink()
        raise SpeechlabError(
            f"{path.stem} has the MD5 checksum {digest.hexdigest()}, expected {expected_md5}. "
            "Download it again."
        )


def _extract_archive(
    archive_path: Path, output_directory: Path, nested_pattern: str | None, progress: Progress
) -> None:
    """Extract through a hidden directory, so that a partial corpus is never read as complete."""
    staging_directory = output_directory / ".unpacking"
    shutil.rmtree(staging_directory, ignore_errors=True)
    try:
        with (
            progress.open(
                archive_path, "rb", description=f"Extracting {archive_path.stem}"
            ) as file,
            tarfile.open(fileobj=file) as tar,
        ):
            _extract_members(tar, staging_directory)
        nested_paths = sorted(staging_directory.glob(nested_pattern)) if nested_pattern else []
        for nested_path in nested_paths:
            with tarfile.open(nested_path) as tar:
                _extract_members(tar, nested_path.parent)
            nested_path.unlink()
        _merge_directories(staging_directory, output_directory)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        archive_path.unlink()
        raise SpeechlabError(f"{archive_path.stem} is corrupt or unsafe: {error}") from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _extract_members(tar: tarfile.TarFile, directory: Path) -> None:
    """Extract in one pass, and then create the links.

    Where a link cannot be created, `tarfile` decompresses the archive again to find its target.
    That is quadratic for THCHS-30, which has a symlink for each recording.
    """
    links: list[tarfile.TarInfo] = []

    def defer_link(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
        if member.issym() or member.islnk():
            links.append(member)
            return None
        return tarfile.data_filter(member, destination)

    tar.extractall(directory, filter=defer_link)
    while links:  # a link's target may be a later link
        remaining_links = [link for link in links if not _create_link(link, directory)]
        if len(remaining_links) == len(links):  # their targets are not in the archive
            break
        links = remaining_links


def _create_link(member: tarfile.TarInfo, directory: Path) -> bool:
    """Create a symlink, else a hard link, else a copy. Return False if the target is missing."""
    link = tarfile.data_filter(member, str(directory))
    path = directory / link.name
    path.parent.mkdir(parents=True, exist_ok=True)
    target = ((path.parent if link.issym() else directory) / link.linkname).resolve()
    if not target.exists():
        return False
    if os.path.lexists(path):
        return True
    if link.issym():
        with suppress(OSError, NotImplementedError):
            path.symlink_to(os.path.normpath(link.linkname), target.is_dir())
            return True
    if target.is_file():
        try:
            path.hardlink_to(target)
        except (OSError, NotImplementedError):
            shutil.copyfile(target, path)
    elif not path.resolve().is_relative_to(target):  # a copy into itself would never end
        shutil.copytree(target, path)
    return True


def _merge_directories(source: Path, target: Path) -> None:
    """Move the tree under `source` into `target`, never replacing an existing file."""
    for entry in source.iterdir():
        destination = target / entry.name
        if entry.is_dir() and not entry.is_symlink() and destination.is_dir():
            _merge_directories(entry, destination)
        elif not os.path.lexists(destination):
            entry.rename(destination)
