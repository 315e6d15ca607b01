"""One audio track for each speaker of a recording, by joining the diarizer and an extractor."""

from collections.abc import Sequence
from pathlib import Path

from speechlab.audio.output import check_output_path
from speechlab.corpora.readers.festvox import to_unique_file_names
from speechlab.extraction.predictor import Extractor
from speechlab.extraction.tracks import SpeakerTurn, split_tracks
from speechlab.files import StrPath
from speechlab.speaker_id.diarization.diarizer import Diarizer
from speechlab.speaker_id.predictor import Identifier
from speechlab.speaker_id.result import SpeakerSegment


def build_diarizer(
    extractor: Extractor,
    embedding_model: StrPath | None,
    device: str,
    identifier: Identifier | None,
    num_speakers: int | None,
) -> Diarizer:
    """Return `Diarizer.from_model_path`, but prefer the extractor's embedding to a download."""
    if extractor.embedding and not (embedding_model or (identifier and identifier.embedding)):
        return Diarizer(extractor.embedding, identifier, num_speakers)
    return Diarizer.from_model_path(embedding_model, device, identifier, num_speakers)


def write_tracks(
    extractor: Extractor,
    audio_path: StrPath,
    segments: Sequence[SpeakerSegment],
    output_directory: StrPath,
) -> dict[str, Path]:
    """Write `SPEAKER.wav` for each speaker of `segments`, and return the paths by speaker.

    Args:
        extractor: separates overlapped speech.
        audio_path: the recording. Each track has its sample rate and length.
        segments: the recording's diarization, in time order.
        output_directory: an unmodified earlier track in it is replaced, but no other file.
    """
    names = to_unique_file_names(segment.speaker for segment in segments)
    directory = Path(output_directory).expanduser()
    paths = {speaker: directory / f"{name}.wav" for speaker, name in names.items()}
    for path in paths.values():
        check_output_path(path)
    turns = [SpeakerTurn(segment.start_s, segment.end_s, segment.speaker) for segment in segments]
    for speaker, track in split_tracks(extractor, audio_path, turns):
        track.save(paths[speaker])
    return paths
