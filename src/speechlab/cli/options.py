"""The arguments, options and result printing that the inference commands share."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from speechlab.cli.error_handling import print_error
from speechlab.errors import SpeechlabError, require
from speechlab.files import require_existing_path


def _validate_checkpoint_path(checkpoint: str) -> str:
    """Reject a missing path during parsing, before the slow import of torch."""
    require_existing_path(checkpoint, "The checkpoint")
    return checkpoint


Checkpoint = Annotated[
    str,
    typer.Argument(
        help="A checkpoint, or a run directory with best.ckpt.", callback=_validate_checkpoint_path
    ),
]
Recordings = Annotated[list[str], typer.Argument(help="Audio files, or directories of them.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object for each input.")]
Device = Annotated[str, typer.Option(help="cpu or cuda.")]
Trust = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODULE",
        help="A module from which a checkpoint may import its custom network. May be repeated.",
    ),
]
OutputDirectory = Annotated[Path, typer.Option("--output", "-o", help="A new or empty directory.")]
Encoding = Annotated[str, typer.Option(help="The encoding of text files that are not UTF-8.")]
Language = Annotated[str | None, typer.Option(help="The language's English name or ISO code.")]
Respellings = Annotated[
    Path | None, typer.Option(help="A table with the columns `written` and `spoken`.")
]
EmbeddingModel = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A speaker embedding's ONNX file. Default: CAM++, downloaded once."
    ),
]
NumSpeakers = Annotated[
    int | None, typer.Option(min=1, help="The number of speakers. Default: it is estimated.")
]
ENROLMENT_FLAGS = ("--enrolment", "--enrollment", "-e")
TRUST_REMEDY = "--trust {}"


class VariadicEnrolmentCommand(TyperCommand):
    """Parses `--enrolment a b`, as a shell expands `me/*.wav`, as `--enrolment a --enrolment b`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded_args: list[str] = []
        for argument in args:
            follows_enrolment_value = (
                len(expanded_args) >= 2 and expanded_args[-2] in ENROLMENT_FLAGS
            )
            if follows_enrolment_value and not argument.startswith("-"):
                expanded_args.append(ENROLMENT_FLAGS[0])
            expanded_args.append(argument)
        return super().parse_args(ctx, expanded_args)


def load_model[T](
    predictor_class: type[T], checkpoint: str, device: str = "cpu", trust: list[str] | None = None
) -> T:
    """Return the model in `checkpoint`, which must be an instance of `predictor_class`."""
    from speechlab.core import checkpoint as checkpoints  # lazy, because it imports torch

    model = checkpoints.Checkpoint.read(checkpoint).build_predictor(
        device, trust or (), TRUST_REMEDY
    )
    require(
        isinstance(model, predictor_class),
        f"{checkpoint} is a model of task={model.origin.task}, but this command needs "
        f"a trained {predictor_class.__name__.lower()}.",
    )
    return model


def map_recordings[T](
    process_file: Callable[[str], T],
) -> Callable[[list[str]], Iterable[T | SpeechlabError]]:
    """Return a function that yields the result of `process_file`, or its error, for each path."""
    from speechlab.core.predictor import catch_audio_error

    return lambda paths: (catch_audio_error(process_file, path) for path in paths)


def print_json(fields: dict[str, Any]) -> None:
    """Print `fields` as one line of JSON. Dataclasses become objects."""
    print(json.dumps(fields, ensure_ascii=False, default=asdict), flush=True)


def expand_paths(inputs: list[str]) -> list[str]:
    """Return the audio files of `inputs`, which are files and directories."""
    from speechlab.audio.io import expand_audio_inputs

    return list(map(str, expand_audio_inputs(inputs)))


def print_results[T](
    inputs: list[str],
    process_files: Callable[[Any], Iterable[T | SpeechlabError]],
    as_json: bool,
    format_lines: Callable[[str, T], list[str]],
    show_paths: bool = True,
) -> None:
    """Print the result of each audio file. If any failed, exit with status 1 after the last.

    Args:
        inputs: audio files and directories.
        process_files: maps the list of files to a result or an error for each, in order.
        as_json: print one JSON object for each file instead of text.
        format_lines: maps a path and its result to the lines of text.
        show_paths: prefix each line with its path, unless the input is a single file.
    """
    paths = expand_paths(inputs)
    has_path_prefix = show_paths and (len(paths) > 1 or paths != inputs)
    has_failures = False
    for path, result in zip(paths, process_files(paths), strict=True):
        fields: Any = result
        if isinstance(result, SpeechlabError):
            has_failures, fields = True, {"error": str(result)}
            print_error(result)
        elif not as_json:
            for line in format_lines(path, result):
                print(f"{path}\t{line}" if has_path_prefix else line)
        if as_json:
            fields = fields if isinstance(fields, dict) else asdict(fields)
            print_json({"path": path, **fields})
    if has_failures:
        raise typer.Exit(1)
