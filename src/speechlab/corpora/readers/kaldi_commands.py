"""Recognising the piped commands in `wav.scp` that only decode one file. Nothing is run."""

import re
import shlex
from pathlib import PurePosixPath

# Each pattern matches the arguments, joined by NUL. Options that change only the container, the
# sample format, the rate or the verbosity are allowed; effects, trimming and filters are not.
_FILE = r"(?P<file>[^-\0][^\0]*)"
_SOX_OPTIONS = r"(?: (?:-[trbec] [\w.-]+|-[qGRD]|-V\d?))*"
_FFMPEG_OPTIONS = (
    r"(?: (?:-(?:f|ar|ac|ab|acodec|c:a|v|loglevel) \w+|-(?:y|vn|nostdin|hide_banner)))*"
)
_FLAC_OPTIONS = r"(?: (?:-[cds]+|--(?:decode|stdout|silent|totally-silent)))*"
_ARGUMENT_PATTERNS = {
    "cat": f" {_FILE}",
    "flac": f"{_FLAC_OPTIONS} {_FILE}{_FLAC_OPTIONS}",
    "sph2pipe": rf"(?: (?:-f \w+|-p|-c (?P<channel>[12])))* {_FILE}",
    "sox": f"{_SOX_OPTIONS} {_FILE}{_SOX_OPTIONS} -",
    "ffmpeg": f"{_FFMPEG_OPTIONS} -i {_FILE}{_FFMPEG_OPTIONS} (?:-|pipe:1?)",
}


def parse_decoding_command(command: str) -> tuple[str, int | None] | None:
    """Return the input path and any zero-based channel of `command`, which ends in `|`.

    The result is None if the command does anything other than decode one file.
    """
    try:
        program, *arguments = shlex.split(command.removesuffix("|"))
    except ValueError:  # an unclosed quote, or no program
        return None
    pattern = _ARGUMENT_PATTERNS.get(PurePosixPath(program).name)
    match = pattern and re.fullmatch(pattern.replace(" ", r"\0"), "\0".join(["", *arguments]))
    if not match:
        return None
    channel = match.groupdict().get("channel")
    return match["file"], int(channel) - 1 if channel else None
