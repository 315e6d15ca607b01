"""Directory scans for audio and video files."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

# In order of preference, for a recording that exists in several formats.
AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".sph", ".aiff", ".aif", ".au", ".caf"),
    *(".wave", ".bwf", ".rf64", ".w64", ".aifc", ".snd", ".nist", ".wv1", ".wv2", ".voc"),
    *(".wv", ".ape", ".tta", ".tak", ".shn", ".alac", ".dsf"),
    *(".opus", ".ogg", ".oga", ".m4a", ".mp3", ".aac", ".webm", ".mp4", ".wma", ".amr", ".3gp"),
    *(".m4b", ".m4r", ".mka", ".weba", ".spx", ".mp2", ".mpa", ".mpga", ".mpc", ".adts", ".f4a"),
    *(".ac3", ".eac3", ".ec3", ".dts", ".awb", ".3ga", ".gsm", ".qcp", ".dss", ".oma", ".ra"),
    *(".mkv", ".mov", ".qt", ".avi", ".m4v", ".wmv", ".asf", ".flv", ".f4v", ".ogv", ".ogx"),
    *(".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".m2t", ".mxf", ".dv", ".3g2", ".3gpp"),
    *(".rm", ".rmvb", ".divx", ".wtv"),
)
_TYPESCRIPT_SUFFIXES = (".ts", ".mts")  # shared with MPEG transport streams
# The sync byte of three consecutive transport stream packets of 188, 192 or 204 bytes.
_TRANSPORT_PACKETS = re.compile(rb"G(?:.{187}G.{187}|.{191}G.{191}|.{203}G.{203})G", re.DOTALL)
_PROBE_BYTES = 2048


def find_audio_files(directory: Path) -> list[Path]:
    """Return the audio and video files under `directory`, recursively, as `find_files` does."""
    return find_files(directory, AUDIO_SUFFIXES)


def find_skipped_files(directory: Path) -> list[Path]:
    """Return the files under `directory` that `find_audio_files` omits, except hidden ones."""
    return [path for path in _walk_files(directory) if not _has_suffix(path, AUDIO_SUFFIXES)]


def find_files(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the files under `directory` that end in one of the lower-case `suffixes`.

    The order is deterministic. Symbolic links are followed, but not in cycles. Hidden files and
    directories, such as macOS's `._x.wav`, are skipped. `.ts` and `.mts` match MPEG transport
    streams, and not TypeScript.
    """
    return [path for path in _walk_files(directory) if _has_suffix(path, suffixes)]


def format_skipped_files(paths: Collection[Path]) -> str:
    """Return a sentence with the number of `paths`, in total and by suffix."""
    counts = Counter(path.suffix.lower() or "without a suffix" for path in paths)
    summary = ", ".join(f"{count:,} {suffix}" for suffix, count in counts.most_common())
    subject = "file that is" if len(paths) == 1 else "files that are"
    return f"Skipped {len(paths):,} {subject} not named as audio or video ({summary})."


def _walk_files(directory: Path) -> Iterator[Path]:
    visited = set()
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        visited.add(os.path.realpath(parent))
        subdirectories[:] = [
            name
            for name in sorted(subdirectories)
            if name[0] != "." and os.path.realpath(Path(parent, name)) not in visited
        ]
        yield from (Path(parent, name) for name in sorted(names) if name[0] != ".")


def _has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    name = path.name.lower()
    return name.endswith(suffixes) and (
        not name.endswith(_TYPESCRIPT_SUFFIXES) or _is_transport_stream(path)
    )


def _is_transport_stream(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            header = file.read(_PROBE_BYTES)
    except OSError:
        return True  # the decoder reports the cause
    return b"\0" in header and bool(_TRANSPORT_PACKETS.search(header))
