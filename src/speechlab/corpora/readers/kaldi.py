"""Kaldi data directories: `wav.scp`, `text`, and optionally `segments` and `utt2spk`."""

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from speechlab.corpora.readers import common, split_assignment
from speechlab.corpora.readers.kaldi_commands import parse_decoding_command
from speechlab.corpora.readers.rebasing import rebase_paths
from speechlab.corpora.readers.recordings import DEFAULT_CACHE_DIRECTORY, extract_channel
from speechlab.corpora.record import Corpus, Utterance
from speechlab.diagnostics import Diagnostics
from speechlab.errors import SpeechlabError, require


class _Segment(NamedTuple):
    recording_id: str
    start_s: float = 0.0
    end_s: float | None = None
    channel_index: int | None = None


def read_kaldi(
    root: Path,
    encoding: str,
    path_root: Path | None = None,
    cache_directory: Path = DEFAULT_CACHE_DIRECTORY,
) -> Corpus:
    """Return the corpus of one data directory, or of several named `train`, `dev` and `test`.

    A piped command in `wav.scp` is never run. One that only decodes a file is read as that file,
    and any other is reported as a problem.

    Args:
        root: a data directory, or an ancestor of data directories.
        encoding: the encoding of their files.
        path_root: the directory onto which the paths in `wav.scp` are rebased.
        cache_directory: receives the channels that are selected from multichannel recordings.
    """
    diagnostics, utterances = Diagnostics(), []
    directories = [root]
    if not (root / "wav.scp").is_file():
        parent = common.find_corpus_directory(root, "*/wav.scp")
        directories = [path.parent for path in common.glob_visible_paths(parent, "*/wav.scp")]
    for directory in directories:
        split = None if directory == root else common.parse_split_name(directory.name)
        if split or len(directories) == 1:
            utterances += [
                split_assignment.assign_split(utterance, split, directory.name)
                for utterance in _read_data_directory(
                    diagnostics, directory, encoding, path_root, cache_directory
                )
            ]
        else:
            diagnostics.add_problem("Directory not named train, dev or test", directory)
    utterances = split_assignment.assign_directory_splits(diagnostics, utterances)
    return Corpus(split_assignment.finalise_test_lists(utterances), diagnostics)


def _read_data_directory(
    diagnostics: Diagnostics,
    directory: Path,
    encoding: str,
    path_root: Path | None,
    cache_directory: Path,
) -> list[Utterance]:
    recordings, texts, segments, speakers, sexes = (
        common.read_table(diagnostics, common.glob_visible_paths(directory, name), encoding)
        for name in ("wav.scp", "text", "segments", "utt2spk", "spk2gender")
    )
    audio_paths = _locate_recordings(diagnostics, directory, recordings, path_root, cache_directory)
    common.report_missing_audio(diagnostics, texts, segments or recordings)
    utterances = []
    for utterance_id in segments or recordings:
        try:
            segment = _parse_segment(segments[utterance_id]) if segments else _Segment(utterance_id)
            require(segment.recording_id in recordings, f"wav.scp has no {segment.recording_id}")
            path = audio_paths.get(segment.recording_id)
            if path and segment.channel_index is not None:
                path = extract_channel(path, segment.channel_index, cache_directory)
        except SpeechlabError as error:
            diagnostics.add_problem(
                "Unreadable line", f"{directory / 'segments'}: {utterance_id}: {error}"
            )
            continue
        if path:
            speaker = speakers.get(utterance_id)
            utterances.append(
                Utterance(
                    utterance_id,
                    path,
                    texts.get(utterance_id),
                    speaker,
                    start_s=segment.start_s,
                    end_s=segment.end_s,
                    sex=common.parse_sex(sexes.get(speaker or "", "")),
                )
            )
    return utterances


def _locate_recordings(
    diagnostics: Diagnostics,
    directory: Path,
    recordings: dict[str, str],
    path_root: Path | None,
    cache_directory: Path,
) -> dict[str, Path]:
    """Return the existing audio file of each `wav.scp` entry, by recording id."""
    sources = {
        recording_id: parse_decoding_command(entry) if entry.endswith("|") else (entry, None)
        for recording_id, entry in recordings.items()
    }
    # Paths are relative to the recipe directory, which is usually two levels up.
    corpus_directories = [directory, *directory.absolute().parents[:2]]
    listed_paths = (source[0] for source in sources.values() if source)
    rebased = rebase_paths(diagnostics, listed_paths, corpus_directories, path_root)
    audio_paths = {}
    for recording_id, source in sources.items():
        location = f"{directory / 'wav.scp'}: {recording_id} {recordings[recording_id]}"
        if source is None:
            diagnostics.add_problem(
                "Piped command, which is never run (list the audio file itself)", location
            )
            continue
        listed_path, channel_index = source
        listed_path = rebased.get(listed_path, listed_path)
        if re.search(r"\.ark:\d+$", listed_path):
            diagnostics.add_problem("Offset into an archive (list the audio file itself)", location)
        elif not (path := common.locate_audio(listed_path, [*corpus_directories, Path()])):
            diagnostics.add_problem("Missing audio", location)
        elif channel_index is None:
            audio_paths[recording_id] = path
        else:
            try:
                audio_paths[recording_id] = extract_channel(path, channel_index, cache_directory)
            except SpeechlabError as error:
                diagnostics.add_problem("Unreadable line", f"{location}: {error}")
    return audio_paths


def _parse_segment(line: str) -> _Segment:
    """Parse `RECORDING START END [CHANNEL]`. An end of -1 is the end of the recording."""
    fields = line.split()
    require(
        len(fields) in (3, 4),
        f"expected a recording id, a start, an end and an optional channel, got '{line}'",
    )
    recording_id, start, end, *channel = fields
    channel_index = None
    if channel:
        label = {"A": "0", "B": "1"}.get(channel[0], channel[0])
        require(label.isdecimal(), f"expected a channel index from 0, got '{label}'")
        channel_index = int(label)
    return _Segment(
        unicodedata.normalize("NFC", recording_id),
        common.parse_seconds(start),
        None if re.fullmatch(r"-1(\.0*)?", end) else common.parse_seconds(end),
        channel_index,
    )
