"""The speaker ids that published corpora put in their file and directory names."""

import re
from pathlib import Path

_UTTERANCE_ID = re.compile(r"(\d\w\w)[a-z]\d[0-9a-z]{3}|(\d+)-\d{3,}-\d{4}")  # WSJ0, LibriSpeech
_LIBRITTS_ID = re.compile(r"(\d+)_\d+_\d{6}_\d{6}")
_VOXCELEB_SPEAKER = re.compile(r"id\d{5}")


def _parse_source_speakers(path: Path) -> list[str]:
    """Return the speaker of each WSJ0 or LibriSpeech id in a name such as Libri2Mix's `A_B.wav`."""
    matches = map(_UTTERANCE_ID.fullmatch, path.stem.split("_"))
    return [match[1] or match[2] for match in matches if match]


def is_mixture_or_noise(path: Path) -> bool:
    """Return whether `path` is like LibriMix's `mix_clean/A_B.wav` or `noise/A_B.wav`."""
    return path.parent.name.startswith(("mix", "noise")) and len(_parse_source_speakers(path)) > 1


def parse_source_directory_speaker(path: Path) -> str | None:
    """Return the speaker of a mixture's source: A for `s1/A_B.wav`, and B for `s2/A_B.wav`."""
    speakers = _parse_source_speakers(path)
    match = re.fullmatch(r"s([1-9])(_\w+)?", path.parent.name)
    if match and len(speakers) >= max(int(match[1]), 2):
        return speakers[int(match[1]) - 1]
    return None


def parse_speaker(path: Path) -> str | None:
    """Return the speaker in a path of WSJ0, LibriSpeech, their mixtures, LibriTTS or VoxCeleb."""
    last_match = _UTTERANCE_ID.fullmatch(path.stem.rpartition("_")[2])
    last_speaker = last_match and (last_match[1] or last_match[2])
    # A trial key, `A_gain_B_gain_ENROLMENT`, ends with the enrolment's id in any directory.
    if last_speaker and len(_parse_source_speakers(path)) < len(path.stem.split("_")):
        return last_speaker
    if speaker := parse_source_directory_speaker(path) or last_speaker:
        return speaker
    if match := _LIBRITTS_ID.fullmatch(path.stem):
        return match[1]
    return next(filter(_VOXCELEB_SPEAKER.fullmatch, path.parts[-3:-1]), None)
