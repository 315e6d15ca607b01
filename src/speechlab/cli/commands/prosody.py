"""The commands `decompose` and `annotate`."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from speechlab.cli.options import (
    AsJson,
    Checkpoint,
    Device,
    Encoding,
    Language,
    OutputDirectory,
    Respellings,
    Trust,
    load_model,
    print_json,
)
from speechlab.errors import SpeechlabError, require
from speechlab.files import require_empty_directory, require_existing_path

if TYPE_CHECKING:
    from speechlab.prosody.result import Decomposition

app = typer.Typer()


@app.command("decompose")
def decompose_utterance(
    checkpoint: Checkpoint,
    textgrid: Annotated[Path, typer.Argument(help="A TextGrid or an fpro file.")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="The output directory. Files are named NAME.model.*"),
    ] = Path("decomposed"),
    audio: Annotated[
        Path | None, typer.Option(help="The recording, if it does not have the TextGrid's stem.")
    ] = None,
    pitch: Annotated[
        Path | None,
        typer.Option(help="A PitchTier or PointProcess, if it does not have the TextGrid's stem."),
    ] = None,
    scale: Annotated[
        list[str] | None, typer.Option(help="FUNCTION=FACTOR, such as C4=2. May be repeated.")
    ] = None,
    remove: Annotated[
        list[str] | None, typer.Option(help="A function to scale by 0. May be repeated.")
    ] = None,
    attitude: Annotated[
        str | None, typer.Option(help="An attitude that replaces the annotated one.")
    ] = None,
    speaker: Annotated[
        str | None,
        typer.Option(
            help="The speaker to decompose, if the TextGrid has several; else the training "
            "speaker whose reference F0 is used."
        ),
    ] = None,
    reference_hz: Annotated[
        float | None, typer.Option(help="The reference F0. Overrides --speaker.")
    ] = None,
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
    device: Device = "cpu",
    trust: Trust = None,
) -> None:
    """Decompose an utterance into contours, and write a plot, a table, Praat tiers and audio."""
    from speechlab.prosody.export import export_decomposition
    from speechlab.prosody.predictor import ProsodyModel

    factors = dict(map(_parse_scale_option, scale or [])) | dict.fromkeys(remove or [], 0.0)
    model = load_model(ProsodyModel, checkpoint, device, trust)
    result, output_prefix = export_decomposition(
        model,
        textgrid,
        output,
        factors,
        audio=audio,
        pitch=pitch,
        speaker=speaker,
        attitude=attitude,
        reference_hz=reference_hz,
        encoding=encoding,
    )
    if not result.audio and result.f0_rmse_st is None:
        print("No recording was found, so this is only a prediction. See --audio.", file=sys.stderr)
    if as_json:
        print_json(
            {
                "path": str(textgrid),
                "output": str(output_prefix),
                "reference_hz": result.reference_hz,
                "f0_rmse_st": result.f0_rmse_st,
                "units": [unit.name for unit in result.annotation.units],
                "f0_hz": result.f0_hz.tolist(),
                "durations_s": result.durations_s.tolist(),
                "contours": {name: values.tolist() for name, values in result.by_function.items()},
            }
        )
    else:
        _print_pitch_table(result)
        print(f"Files: {output_prefix}.*")


@app.command("annotate")
def annotate_recordings(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="[CKPT] DIR",
            help="An optional recogniser checkpoint, and a directory of recordings, each with a "
            ".txt transcript of the same stem.",
        ),
    ],
    output: OutputDirectory,
    language: Language = None,
    lexicon: Annotated[
        Path | None,
        typer.Option(
            help="A pronunciation lexicon: a word and its phones per line. Default: graphemes."
        ),
    ] = None,
    preset: Annotated[
        str | None, typer.Option(help="The preset that defines the vowels, as in data.preset.")
    ] = None,
    respellings: Respellings = None,
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
    trust: Trust = None,
) -> None:
    """Create a corpus for prosody_sfc: phones, syllables, tones, words, pauses and pitch."""
    require(len(inputs) <= 2, f"Expected [CKPT] DIR, got {len(inputs)} arguments.")
    root = require_existing_path(inputs[-1], "The directory")
    output = require_empty_directory(output)
    from speechlab.asr.predictor import Recogniser
    from speechlab.console import format_command
    from speechlab.corpora.checks import format_problems
    from speechlab.pipelines.annotation import annotate

    recogniser = load_model(Recogniser, inputs[0], trust=trust) if len(inputs) == 2 else None
    corpus = annotate(root, output, recogniser, language, lexicon, preset, respellings, encoding)
    if corpus.problems:
        print(format_problems(corpus.problems), file=sys.stderr)
    if as_json:
        for utterance in corpus.utterances:
            print_json({"path": str(utterance.audio), "textgrid": str(utterance.annotation)})
    settings = {"data.root": output, "data.language": corpus.language, "data.preset": preset}
    overrides = format_command(f"{key}={value}" for key, value in settings.items() if value)
    print(
        *corpus.notes,
        f"{len(corpus.utterances):,} recordings are annotated by a model: check a sample in Praat.",
        f"Next: speechlab train task=prosody_sfc data=textgrid {overrides}",
        sep="\n",
        file=sys.stderr if as_json else sys.stdout,
    )
    raise typer.Exit(bool(corpus.problems))


def _parse_scale_option(option: str) -> tuple[str, float]:
    function, _, factor = option.partition("=")
    try:
        return function, float(factor)
    except ValueError as error:
        raise SpeechlabError(
            f"--scale must be FUNCTION=FACTOR, such as C4=2, got '{option}'."
        ) from error


def _print_pitch_table(result: "Decomposition") -> None:
    """Print each unit's mid-vowel pitch. Zero and NaN cells are blank."""
    point_index = len(result.points) // 2
    columns = {"observed": result.observed, "model": result.predicted, **result.by_function}
    print(f"Mid-vowel pitch, in semitones from {result.reference_hz:.0f} Hz:")
    print("unit".ljust(10), *(title.rjust(8) for title in columns))
    for index, unit in enumerate(result.annotation.units):
        values = (column[index, point_index] for column in columns.values())
        cells = (f"{value:.1f}" if value and not math.isnan(value) else "" for value in values)
        print(unit.name.ljust(10), *(cell.rjust(8) for cell in cells))
