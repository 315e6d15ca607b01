"""The speech recognition commands."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from speechlab.cli.options import (
    ENROLMENT_FLAGS,
    AsJson,
    Checkpoint,
    Device,
    EmbeddingModel,
    Encoding,
    NumSpeakers,
    Recordings,
    Trust,
    VariadicEnrolmentCommand,
    expand_paths,
    load_model,
    map_recordings,
    print_json,
    print_results,
)
from speechlab.errors import SpeechlabError, require

if TYPE_CHECKING:
    from speechlab.asr.decoding.output_files import TranscriptWriter
    from speechlab.asr.predictor import Recogniser

app = typer.Typer()

OutputFormat = Annotated[
    Literal["txt", "json", "srt", "vtt", "textgrid"],
    typer.Option("--format", help="The output format."),
]
TranscriptDirectory = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="Write one file for each recording to this directory."),
]
Hotwords = Annotated[
    list[str] | None, typer.Option("--hotword", help="A word or phrase to boost. May be repeated.")
]
Greedy = Annotated[
    bool, typer.Option("--greedy", help="Output the CTC argmax units, with no language model.")
]

_CLEAR_LINE = "\r\x1b[K"
_PARTIAL_TEXT_LENGTH = 38  # double-width characters that fit a terminal of 80 columns
_STATUS_MESSAGES = {
    "done": "Skipped {} of {} recordings: already transcribed.",
    "edited": "Skipped {} of {} recordings: the output file was edited, and is kept.",
    "unlogged": "Skipped {} of {} recordings: the output file exists, and is kept. "
    "speechlab has no record of writing it.",
    "outdated": "Transcribing {} of {} recordings again: the audio, model or options changed.",
}


@app.command("transcribe", cls=VariadicEnrolmentCommand)
def transcribe_recordings(
    checkpoint: Checkpoint,
    audio: Recordings,
    output_format: OutputFormat = "txt",
    output_directory: TranscriptDirectory = None,
    hotwords: Hotwords = None,
    n_best: Annotated[int, typer.Option(min=1, max=100, help="The number of hypotheses.")] = 1,
    greedy: Greedy = False,
    arpa_path: Annotated[
        Path | None, typer.Option("--lm", help="An ARPA file that replaces the checkpoint's LM.")
    ] = None,
    beam: Annotated[
        int | None, typer.Option(min=1, max=2000, help="The beam size. Larger is slower.")
    ] = None,
    speakers: Annotated[
        str | None, typer.Option(help="A speaker identifier's checkpoint, to label each word.")
    ] = None,
    diarize: Annotated[
        bool, typer.Option("--diarize", help="Label each word's speaker, enrolled or not.")
    ] = False,
    embedding_model: EmbeddingModel = None,
    num_speakers: NumSpeakers = None,
    extractor: Annotated[
        str | None,
        typer.Option(help="An extractor's checkpoint, to transcribe only the target speaker."),
    ] = None,
    enrolment: Annotated[
        list[str] | None,
        typer.Option(*ENROLMENT_FLAGS, help="The target speaker's recordings, or their directory."),
    ] = None,
    as_json: AsJson = False,
    device: Device = "cpu",
    trust: Trust = None,
) -> None:
    """Transcribe recordings of any length. With -o, those that are done are skipped."""
    require(
        bool(extractor) == bool(enrolment), "--extractor and --enrolment must be given together."
    )
    require(
        n_best == 1 or not (speakers or diarize or extractor),
        f"--n-best must be 1 with --speakers, --diarize or --extractor, got {n_best}.",
    )
    require(not (diarize and extractor), "--diarize and --extractor are mutually exclusive.")
    require(
        diarize or not (embedding_model or num_speakers),
        "--embedding-model and --num-speakers require --diarize.",
    )
    recogniser = _load_recogniser(checkpoint, device, trust)
    if arpa_path:
        recogniser.use_lm(arpa_path)
    require(
        (recogniser.decoder and not greedy) or not (hotwords or n_best > 1),
        "--hotword and --n-best need a language model. "
        + ("Remove --greedy." if greedy else "The checkpoint has none: pass one with --lm."),
    )
    options: Any = {"hotwords": hotwords or (), "n_best": n_best, "greedy": greedy, "beam": beam}
    transcribe_paths: Any = partial(recogniser.transcribe_many, **options)
    if speakers or diarize or extractor:
        from speechlab.extraction.predictor import Extractor
        from speechlab.pipelines.conversation import who_said_what
        from speechlab.speaker_id.diarization.diarizer import Diarizer
        from speechlab.speaker_id.predictor import Identifier

        models: Any = {
            "identifier": load_model(Identifier, speakers, device, trust) if speakers else None,
            "extractor": load_model(Extractor, extractor, device, trust) if extractor else None,
            "enrolment": enrolment,
        }
        if diarize:
            models["diarizer"] = Diarizer.from_model_path(
                embedding_model, device, models["identifier"], num_speakers
            )
        transcribe_paths = map_recordings(partial(who_said_what, recogniser, **options, **models))
    selected_format = "json" if as_json else output_format
    if output_directory is None:
        _print_transcripts(audio, transcribe_paths, selected_format)
        return
    from speechlab.asr.decoding.output_files import TranscriptWriter, compute_settings_digest
    from speechlab.core.checkpoint import resolve_checkpoint_path

    model_paths = [
        *(resolve_checkpoint_path(path) for path in (checkpoint, speakers, extractor) if path),
        *(path.expanduser() for path in (arpa_path, embedding_model) if path),
        *(Path(path).expanduser() for path in expand_paths(enrolment or [])),
    ]
    existing_paths = [path for path in model_paths if path.is_file()]
    settings_digest = compute_settings_digest(
        options | ({"num_speakers": num_speakers} if diarize else {}), existing_paths
    )
    paths = expand_paths(audio)
    writer = TranscriptWriter(paths, output_directory, selected_format, settings_digest)
    _write_transcripts(_select_pending_paths(writer), transcribe_paths, writer)


@app.command("align")
def align_text(
    checkpoint: Checkpoint,
    audio: Annotated[str, typer.Argument(help="A recording.")],
    text: Annotated[
        str | None,
        typer.Argument(help="Its transcript, or a .txt file. Default: the .txt with its stem."),
    ] = None,
    output_format: OutputFormat = "txt",
    output_directory: TranscriptDirectory = None,
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
    device: Device = "cpu",
    trust: Trust = None,
) -> None:
    """Force-align a transcript, giving the time span of each word or character."""
    from speechlab.asr.decoding.forced_alignment import resolve_reference_text
    from speechlab.asr.decoding.output_files import TranscriptWriter

    reference = resolve_reference_text(audio, text, encoding)
    transcript = _load_recogniser(checkpoint, device, trust).align(audio, reference)
    alignment_format = "alignment" if output_format == "txt" else output_format
    selected_format = "json" if as_json else alignment_format
    if output_directory is None:
        _print_transcripts([audio], lambda _: [transcript], selected_format)
    else:
        writer = TranscriptWriter([audio], output_directory, selected_format)
        writer.require_new_paths()
        print(writer.write_transcript(audio, transcript))


@app.command("stream")
def transcribe_stream(
    checkpoint: Checkpoint,
    sample_rate: Annotated[int, typer.Option(min=4000, help="The input's rate in Hz.")] = 16000,
    hotwords: Hotwords = None,
    greedy: Greedy = False,
    as_json: AsJson = False,
    trust: Trust = None,
) -> None:
    """Transcribe raw mono 16-bit PCM from stdin incrementally."""
    recogniser = _load_recogniser(checkpoint, "cpu", trust)
    require(
        (recogniser.decoder and not greedy) or not hotwords,
        "--hotword requires a checkpoint with a language model, and no --greedy.",
    )
    stream = recogniser.stream(sample_rate, hotwords=hotwords or (), greedy=greedy)
    for text in stream.feed_pcm(sys.stdin.buffer):
        if as_json:
            print_json({"text": text, "final": False})
        else:
            _replace_status_line(text[-_PARTIAL_TEXT_LENGTH:])
    transcript = stream.finish()
    _replace_status_line("")
    if as_json:
        print_json({**asdict(transcript), "final": True})
    else:
        print(transcript.text)


@app.command("lm")
def train_language_model(
    texts: Annotated[list[Path], typer.Argument(help="Text files, ideally a sentence a line.")],
    output_path: Annotated[Path, typer.Option("--output", "-o", help="An .arpa or .arpa.gz file.")],
    order: Annotated[int, typer.Option(min=2, max=6, help="The n-gram order.")] = 3,
    language: Annotated[
        str | None, typer.Option(help="Mandarin adds word segmentation and a word list.")
    ] = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Train a Kneser-Ney language model, and write it as ARPA."""
    from speechlab.asr.decoding.arpa import train_arpa_model

    model = train_arpa_model(texts, output_path, order, language, encoding)
    print(
        f"{output_path}: {len(model.words):,} words and "
        f"{len(model.higher_order_log_probs):,} longer n-grams."
    )


def _load_recogniser(checkpoint: str, device: str, trust: list[str] | None) -> "Recogniser":
    from speechlab.asr.predictor import Recogniser

    return load_model(Recogniser, checkpoint, device, trust)


def _replace_status_line(text: str) -> None:
    if sys.stderr.isatty():
        print(_CLEAR_LINE + text, end="", file=sys.stderr, flush=True)


def _select_pending_paths(writer: "TranscriptWriter") -> list[str]:
    """Return the recordings whose output is missing or outdated, and print the others' counts."""
    statuses = {path: writer.get_status(path) for path in writer.output_paths}
    for status, count in Counter(statuses.values()).items():
        if message := _STATUS_MESSAGES.get(status):
            print(message.format(f"{count:,}", f"{len(statuses):,}"), file=sys.stderr)
    return [path for path, status in statuses.items() if status in ("missing", "outdated")]


def _write_transcripts(
    paths: list[str], transcribe_paths: Callable[[Any], Iterable[Any]], writer: "TranscriptWriter"
) -> None:
    """Write each transcript as soon as it is ready, and print its file's path."""

    def write_files(audio_paths: list[str]) -> Iterator[Path | SpeechlabError]:
        for path, result in zip(audio_paths, transcribe_paths(audio_paths), strict=True):
            is_error = isinstance(result, SpeechlabError)
            try:
                yield result if is_error else writer.write_transcript(path, result)
            except SpeechlabError as error:  # the user created or edited the file meanwhile
                yield error

    print_results(paths, write_files, False, lambda _, output_path: [str(output_path)], False)


def _print_transcripts(
    audio: list[str], transcribe_paths: Callable[[Any], Iterable[Any]], output_format: str
) -> None:
    from speechlab.asr.decoding.output_formats import format_transcript

    def format_lines(path: str, transcript: Any) -> list[str]:
        return format_transcript(transcript, output_format, path).split("\n")

    is_plain_text, as_json = output_format in ("txt", "alignment"), output_format == "json"
    if not (is_plain_text or as_json):
        count = len(expand_paths(audio))
        require(
            count == 1,
            f"--format {output_format} requires -o DIR for multiple recordings, got {count}.",
        )
    print_results(audio, transcribe_paths, as_json, format_lines, is_plain_text)
