"""Transcript files, one for each recording."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Literal

from speechlab.asr.decoding.output_formats import format_transcript
from speechlab.asr.result import Transcript
from speechlab.errors import require
from speechlab.files import StrPath, compute_file_digest, write_text
from speechlab.output_log import (
    OutputLog,
    assign_unique_stems,
    compute_source_id,
    generate_stems,
    normalise_name,
)

# "outdated" is an unmodified output whose recording or settings have changed since.
OutputStatus = Literal["missing", "outdated", "done", "edited", "unlogged"]

_SUFFIXES = {
    "txt": ".txt",
    "alignment": ".txt",
    "json": ".json",
    "srt": ".srt",
    "vtt": ".vtt",
    "textgrid": ".TextGrid",
}


def compute_settings_digest(options: Mapping[str, object], paths: Iterable[StrPath]) -> str:
    """Return a hash of the decoding `options` and of the contents of the model files `paths`."""
    settings = [options, [compute_file_digest(path) for path in paths]]
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


class TranscriptWriter:
    """Writes the transcripts of `audio_paths` to `output_directory`, under distinct names.

    A recording keeps the name that an earlier call gave it, and never takes another recording's.

    Args:
        settings_digest: from `compute_settings_digest`. With None, no file is logged or replaced.
    """

    def __init__(
        self,
        audio_paths: Iterable[str],
        output_directory: Path,
        output_format: str,
        settings_digest: str | None = None,
    ) -> None:
        self.output_format, self._settings_digest = output_format, settings_digest
        self._log = OutputLog(output_directory.expanduser())
        self._sources = {path: Path(os.path.expanduser(path)) for path in audio_paths}  # noqa: PTH111
        self.output_paths = self._assign_output_paths(_SUFFIXES[output_format])

    def _assign_output_paths(self, suffix: str) -> dict[str, Path]:
        log, stems = self._log, assign_unique_stems(self._sources.values())
        source_ids = {path: compute_source_id(source) for path, source in self._sources.items()}
        entries = [entry for entry in log.entries.values() if entry.name.endswith(suffix)]
        names = {entry.source_id: entry.name for entry in entries}
        input_ids = set(source_ids.values())
        used_names = {normalise_name(name) for key, name in names.items() if key in input_ids}
        # Another spelling of an existing name is the same file on Windows and macOS.
        logged_names = {normalise_name(entry.name): entry.name for entry in entries}
        for path, source in self._sources.items():
            if source_ids[path] in names:
                continue
            for stem in chain([stems[str(source)]], generate_stems(source)):
                key = normalise_name(stem + suffix)
                name = logged_names.get(key, stem + suffix)
                if key not in used_names and not log.has_other_source(name, source):
                    names[source_ids[path]] = name
                    used_names.add(key)
                    break
        return {path: log.directory / names[source_id] for path, source_id in source_ids.items()}

    def get_status(self, audio_path: str) -> OutputStatus:
        """Return the state of the output file of one of the `audio_paths`."""
        path, source = self.output_paths[audio_path], self._sources[audio_path]
        if not (path.is_file() and path.stat().st_size and source.is_file()):
            return "missing"
        entry = self._log.entries.get(path.name)
        if entry is None:
            return "unlogged"
        if not self._log.is_unmodified(path.name):
            return "edited"
        has_same_settings = entry.settings_digest == self._settings_digest
        return "done" if has_same_settings and entry.has_source_contents(source) else "outdated"

    def require_new_paths(self) -> None:
        """Raise SpeechlabError if any output file exists."""
        for path in self.output_paths.values():
            require(
                not os.path.lexists(path),
                f"{path} already exists. Choose another output directory.",
            )

    def write_transcript(self, audio_path: str, transcript: Transcript) -> Path:
        """Write the transcript of one of the `audio_paths`, and return the file's path."""
        path = self.output_paths[audio_path]
        self._log.require_replaceable(path.name)
        write_text(path, format_transcript(transcript, self.output_format, audio_path) + "\n")
        if self._settings_digest:
            self._log.add_entry(path.name, self._sources[audio_path], self._settings_digest)
        return path
