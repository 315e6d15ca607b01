"""The commands that identify, diarize and embed speakers."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from speechlab.cli.options import (
    AsJson,
    Checkpoint,
    Device,
    EmbeddingModel,
    NumSpeakers,
    Recordings,
    Trust,
    expand_paths,
    load_model,
    map_recordings,
    print_results,
)
from speechlab.errors import SpeechlabError, require

if TYPE_CHECKING:
    from speechlab.speaker_id.predictor import Identifier
    from speechlab.speaker_id.result import Identification, SpeakerSegment, Turn, Verification

app = typer.Typer()

SpeakerLabel = Annotated[str, typer.Argument(help="The speaker's label.")]
OutputCheckpoint = Annotated[
    Path, typer.Option("--output", "-o", help="The checkpoint to write. It must not exist.")
]
Threshold = Annotated[
    float, typer.Option(min=0, max=1, help="The minimum confidence to accept a speaker.")
]
_CANDIDATE_COUNT = 2  # printed after the decision


@app.command("identify")
def identify_speakers(
    checkpoint: Checkpoint,
    audio: Recordings,
    segments: Annotated[
        bool, typer.Option("--segments", help="Print the turns of enrolled speakers.")
    ] = False,
    output_format: Annotated[
        Literal["text", "rttm"], typer.Option("--format", help="rttm implies --segments.")
    ] = "text",
    threshold: Threshold = 0.5,
    as_json: AsJson = False,
    device: Device = "cpu",
    trust: Trust = None,
) -> None:
    """Print the speaker of each recording, or unknown."""
    is_rttm = _is_rttm_requested(output_format, as_json)
    model = _load_identifier(checkpoint, device, trust)
    if segments or is_rttm:
        _print_segments(audio, partial(model.segments, threshold=threshold), is_rttm, as_json)
    else:
        identify_paths = partial(model.identify_many, threshold=threshold)
        print_results(audio, identify_paths, as_json, _format_identification)


@app.command("diarize")
def diarize_recordings(
    audio: Recordings,
    embedding_model: EmbeddingModel = None,
    num_speakers: NumSpeakers = None,
    speakers: Annotated[
        str | None,
        typer.Option(metavar="CKPT", help="An identifier's checkpoint, to name its speakers."),
    ] = None,
    output_format: Annotated[
        Literal["text", "json", "rttm"], typer.Option("--format", help="The output format.")
    ] = "text",
    extractor: Annotated[
        str | None,
        typer.Option(metavar="CKPT", help="An extractor, to write a track for each speaker to -o."),
    ] = None,
    output_directory: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The directory of the tracks: RECORDING/SPEAKER.wav."),
    ] = None,
    as_json: AsJson = False,
    device: Device = "cpu",
    trust: Trust = None,
) -> None:
    """Print who spoke when. It needs no training, and no enrolled speaker."""
    from speechlab.speaker_id.diarization.diarizer import Diarizer

    is_rttm = _is_rttm_requested(output_format, as_json)
    require(bool(extractor) == bool(output_directory), "--extractor and -o must be given together.")
    identifier = _load_identifier(speakers, device, trust) if speakers else None
    find_segments: Callable[[str], Any]
    if extractor and output_directory:
        from speechlab.extraction.predictor import Extractor
        from speechlab.output_log import assign_unique_stems
        from speechlab.pipelines.tracks import build_diarizer, write_tracks

        model = load_model(Extractor, extractor, device, trust)
        diarizer = build_diarizer(model, embedding_model, device, identifier, num_speakers)
        audio = list(dict.fromkeys(expand_paths(audio)))
        stems = assign_unique_stems(audio)

        def find_segments(path: str) -> list["SpeakerSegment"]:
            segments = diarizer.segments(path)
            write_tracks(model, path, segments, output_directory / stems[path])
            return segments
    else:
        diarizer = Diarizer.from_model_path(embedding_model, device, identifier, num_speakers)
        find_segments = diarizer.segments
    _print_segments(audio, find_segments, is_rttm, as_json or output_format == "json")


@app.command("embed")
def embed_recordings(
    audio: Recordings,
    embedding_model: EmbeddingModel = None,
    as_json: AsJson = False,
    device: Device = "cpu",
) -> None:
    """Print the speaker embedding of each recording, as a vector of length 1."""
    from speechlab.embedding.loading import get_embedder

    embedder = get_embedder(embedding_model, device)

    def embed_paths(paths: list[str]) -> Iterator[Any]:
        for result in embedder.embed_many(paths):
            if isinstance(result, SpeechlabError):
                yield result
            else:
                yield {"embedding": result.astype(float).round(6).tolist()}

    print_results(
        audio, embed_paths, as_json, lambda _, result: [" ".join(map(str, result["embedding"]))]
    )


@app.command("verify")
def verify_speaker(
    checkpoint: Checkpoint,
    name: SpeakerLabel,
    audio: Recordings,
    threshold: Threshold = 0.5,
    as_json: AsJson = False,
    device: Device = "cpu",
    trust: Trust = None,
) -> None:
    """Accept or reject each recording as speech of the claimed speaker."""
    model = _load_identifier(checkpoint, device, trust)
    verify_recordings = map_recordings(lambda path: model.verify(name, path, threshold=threshold))
    print_results(audio, verify_recordings, as_json, _format_verification)


@app.command("enroll")
def enroll_speaker(
    checkpoint: Checkpoint,
    name: SpeakerLabel,
    audio: Recordings,
    output: OutputCheckpoint,
    replace: Annotated[
        bool, typer.Option("--replace", help="Discard this speaker's existing model.")
    ] = False,
    trust: Trust = None,
) -> None:
    """Enrol a new speaker, or add recordings to an enrolled one."""
    from speechlab.speaker_id.tools.enrolment import enroll_and_save, require_new_path

    require_new_path(output, "--output")
    model = _load_identifier(checkpoint, "cpu", trust)
    change = enroll_and_save(model, name, audio, output, replace)
    _print_enrolment_summary(f"{change.capitalize()} {name}", output, len(model.speakers))


@app.command("remove")
def remove_speaker(
    checkpoint: Checkpoint, name: SpeakerLabel, output: OutputCheckpoint, trust: Trust = None
) -> None:
    """Remove an enrolled speaker from a model."""
    from speechlab.speaker_id.tools.enrolment import remove_and_save, require_new_path

    require_new_path(output, "--output")
    model = _load_identifier(checkpoint, "cpu", trust)
    remove_and_save(model, name, output)
    _print_enrolment_summary(f"Removed {name}", output, len(model.speakers))


def _load_identifier(checkpoint: str, device: str, trust: list[str] | None) -> "Identifier":
    from speechlab.speaker_id.predictor import Identifier

    return load_model(Identifier, checkpoint, device, trust)


def _is_rttm_requested(output_format: str, as_json: bool) -> bool:
    is_rttm = output_format == "rttm"
    require(not (as_json and is_rttm), "--json and --format rttm are mutually exclusive.")
    return is_rttm


def _print_segments(
    audio: list[str], find_segments: Callable[[str], Any], is_rttm: bool, as_json: bool
) -> None:
    from speechlab.output_log import assign_unique_stems
    from speechlab.speaker_id.result import format_rttm_line

    inputs = list(dict.fromkeys(expand_paths(audio))) if is_rttm else audio
    file_ids = assign_unique_stems(inputs) if is_rttm else {}

    def format_segment(path: str, segment: "Turn | SpeakerSegment") -> str:
        return format_rttm_line(file_ids[path], segment) if is_rttm else _format_segment(segment)

    print_results(
        inputs,
        map_recordings(lambda path: {"segments": find_segments(path)}),
        as_json,
        lambda path, result: [format_segment(path, segment) for segment in result["segments"]],
        show_paths=not is_rttm,
    )


def _print_enrolment_summary(change: str, output_path: Path, speaker_count: int) -> None:
    print(f"{change}. {output_path} has {speaker_count} speakers.", file=sys.stderr)


def _format_identification(_: str, result: "Identification") -> list[str]:
    from speechlab.speaker_id.result import UNKNOWN_SPEAKER

    if not result.confidence:
        return [f"{UNKNOWN_SPEAKER}\t0.00\ttoo little speech"]
    if result.speaker is None:
        speaker, heading, candidates = UNKNOWN_SPEAKER, "nearest", list(result.scores)
    else:
        speaker, heading, candidates = result.speaker, "runners-up", list(result.scores)[1:]
    candidate_text = ", ".join(candidates[:_CANDIDATE_COUNT])
    return [f"{speaker}\t{result.confidence:.2f}\t{heading}: {candidate_text}"]


def _format_verification(_: str, result: "Verification") -> list[str]:
    return [f"{'accepted' if result.accepted else 'rejected'}\t{result.confidence:.2f}"]


def _format_segment(segment: "Turn | SpeakerSegment") -> str:
    from speechlab.speaker_id.result import UNKNOWN_SPEAKER, Turn

    line = f"{segment.start_s:.2f}\t{segment.end_s:.2f}\t{segment.speaker or UNKNOWN_SPEAKER}"
    return f"{line}\t{segment.confidence:.2f}" if isinstance(segment, Turn) else line
