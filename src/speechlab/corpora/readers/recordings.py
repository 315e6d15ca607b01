"""Reading a recording's header, and extracting one of its channels into the cache."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import soundfile

from speechlab.errors import SpeechlabError, require
from speechlab.files import write_atomically

DEFAULT_CACHE_DIRECTORY = Path("data/cache")
_BLOCK_FRAMES = 1 << 20


class AudioHeader(NamedTuple):
    """The properties of a recording that are known without decoding it."""

    sample_rate: int
    channel_count: int
    duration_s: float


def read_audio_header(path: Path) -> AudioHeader | None:
    """Return the header of the first audio stream in `path`, or None if it is unreadable."""
    try:
        info = soundfile.info(path)
        return AudioHeader(info.samplerate, info.channels, info.duration)
    except soundfile.SoundFileError:
        import av

        try:
            with path.open("rb") as file, av.open(file, "r") as container:
                stream = container.streams.audio[0]
                duration_s = (container.duration or 0) / av.time_base
                return AudioHeader(stream.rate, stream.channels, duration_s)
        except (av.FFmpegError, IndexError, OSError):
            return None


def extract_channel(path: Path, channel_index: int, cache_directory: Path) -> Path:
    """Return a mono file of the zero-based channel: `path` itself if that is mono.

    Raises:
        SpeechlabError: if the recording has no such channel, or libsndfile cannot decode it.
    """
    header = read_audio_header(path)
    if header is None or header.channel_count == 1:  # an unreadable file is reported when loaded
        return path
    require(
        channel_index < header.channel_count,
        f"{path} has {header.channel_count} channels, got the channel index {channel_index}",
    )
    status = path.stat()
    key = f"{path.resolve()}:{status.st_size}:{status.st_mtime_ns}"
    digest = hashlib.blake2b(key.encode(errors="replace"), digest_size=16).hexdigest()
    output_path = cache_directory / "channels" / digest / f"{path.stem}-{channel_index}.flac"
    if output_path.exists():
        return output_path
    try:
        with (
            write_atomically(output_path) as temporary_path,
            soundfile.SoundFile(
                temporary_path, "w", header.sample_rate, 1, "PCM_24", format="FLAC"
            ) as output,
        ):
            for block in soundfile.blocks(path, _BLOCK_FRAMES):
                output.write(block[:, channel_index])
    except soundfile.SoundFileError as error:
        raise SpeechlabError(
            f"cannot extract a channel of {path} ({error}); convert it to WAV or FLAC"
        ) from error
    return output_path
