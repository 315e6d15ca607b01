"""The speaker extraction commands."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from speechlab.cli.options import (
    ENROLMENT_FLAGS,
    AsJson,
    Checkpoint,
    Device,
    Encoding,
    OutputDirectory,
    Trust,
    VariadicEnrolmentCommand,
    load_model,
    print_json,
)
from speechlab.errors import SpeechlabError, require

if TYPE_CHECKING:
    from speechlab.extraction.result import Turn

app = typer.Typer()

_MAX_LISTED_TURNS = 10
_JSON_FIELDS = ("presence", "present", "turns", "uncertain_turns", "sample_rate", "band_hz")


@app.command("extract", cls=VariadicEnrolmentCommand)
def extract_speaker(
    checkpoint: Checkpoint,
    mixture: Annotated[
        Path, typer.Argument(help="A recording with at most two simultaneous speakers.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .wav, .flac, .ogg or .mp3 file.")
    ],
    enrolment: Annotated[
        list[str] | None,
        typer.Option(
            *ENROLMENT_FLAGS, help="The target speaker alone: audio files, or a directory."
        ),
    ] = None,
    enrolment_segment: Annotated[
        list[str] | None,
        typer.Option(
            "--enrolment-segment",
            "--enrollment-segment",
            metavar="START:END",
            help="A span of the mixture, in seconds, in which only the target speaks. Repeatable.",
        ),
    ] = None,
    threshold: Annotated[
        float,
        typer.Option(min=0, max=1, help="The minimum presence probability of a kept segment."),
    ] = 0.5,
    as_json: AsJson = False,
    device: Device = "cpu",
    trust: Trust = None,
) -> None:
    """Extract the target speaker's speech, with silence wherever they are absent."""
    require(enrolment or enrolment_segment, "--enrolment or --enrolment-segment is required.")
    segments_s = list(map(_parse_segment, enrolment_segment or []))
    from speechlab.extraction.predictor import Extractor, extract_to_file

    model = load_model(Extractor, checkpoint, device, trust)
    result = extract_to_file(model, mixture, enrolment or [], output, threshold, segments_s)
    if result.uncertain_turns:
        print(_format_uncertain_turns(result.uncertain_turns), file=sys.stderr)
    if result.band_hz < result.sample_rate / 2:
        print(
            f"The model's sample rate is {model.sample_rate} Hz and the input's is "
            f"{result.sample_rate} Hz, so the output contains nothing above {result.band_hz:g} Hz.",
            file=sys.stderr,
        )
    if as_json:
        paths = {"path": str(mixture), "output": str(output.expanduser())}
        print_json(paths | {name: getattr(result, name) for name in _JSON_FIELDS})
    else:
        print(f"{'present' if result.present else 'absent'}\t{result.presence:.2f}")


def _parse_segment(text: str) -> tuple[float, float]:
    try:
        start_s, end_s = map(float, text.split(":"))
    except ValueError:
        raise SpeechlabError(
            f"--enrolment-segment must be START:END in seconds, such as 62.5:70, got {text!r}."
        ) from None
    return start_s, end_s


def _format_uncertain_turns(turns: "list[Turn]") -> str:
    spans = [f"{turn.start_s:.1f}:{turn.end_s:.1f}" for turn in turns]
    if len(spans) > _MAX_LISTED_TURNS:
        spans[_MAX_LISTED_TURNS:] = ["..."]
    return f"The speaker is uncertain, so the audio is kept, at {', '.join(spans)} s."


@app.command("simulate")
def simulate_lists(
    root: Annotated[Path, typer.Argument(help="A corpus with speaker labels.")],
    output: OutputDirectory,
    data: Annotated[
        str, typer.Option(help="The corpus format, as in train.py's data=.")
    ] = "folders",
    recipe: Annotated[
        list[Path] | None, typer.Option(help="Build the mixtures of a wsj0-2mix recipe file.")
    ] = None,
    lists: Annotated[Path | None, typer.Option(help="Build the trials of published lists.")] = None,
    mixtures: Annotated[
        tuple[int, int, int], typer.Option(help="The mixture counts of tr, cv and tt.")
    ] = (1000, 40, 100),
    composition: Annotated[
        Literal["full", "at50", "pt85_at15"],
        typer.Option(help="The proportion of absent targets in tr and cv."),
    ] = "full",
    mode: Annotated[
        Literal["min", "max"],
        typer.Option(help="Truncate to the shorter source, or pad to the longer one."),
    ] = "min",
    sample_rate: Annotated[
        int | None, typer.Option(min=8000, help="In Hz: 16000, or 8000 with --recipe or --lists.")
    ] = None,
    noise_dir: Annotated[Path | None, typer.Option(help="A directory of noise recordings.")] = None,
    snr_db: Annotated[
        tuple[float, float], typer.Option(help="The minimum and maximum SNR of the noise.")
    ] = (5, 25),
    rir_dir: Annotated[
        Path | None, typer.Option(help="A directory of room impulse responses.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The random seed.")] = 1,
    encoding: Encoding = "utf-8",
) -> None:
    """Write speaker extraction trials as audio and lists, in the published layout."""
    from rich.progress import track

    from speechlab.console import console
    from speechlab.corpora.checks import format_problems
    from speechlab.diagnostics import Diagnostics
    from speechlab.extraction.data.trial_generation import simulate_trials

    require(not (recipe and lists), "--recipe and --lists are mutually exclusive.")
    diagnostics = Diagnostics()
    track_progress = partial(
        track,
        description="Mixing",
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    try:
        trial_counts = simulate_trials(
            root,
            output,
            diagnostics,
            corpus_format=data,
            recipe_paths=recipe or (),
            lists_directory=lists,
            mixture_counts=mixtures,
            composition=composition,
            mode=mode,
            sample_rate=sample_rate,
            noise_dir=noise_dir,
            snr_db=snr_db,
            rir_dir=rir_dir,
            seed=seed,
            encoding=encoding,
            track_progress=track_progress,
        )
    finally:  # the excluded files may explain an error, such as too few speakers
        if diagnostics.problems:
            console.print(f"Excluded:\n{format_problems(diagnostics.problems, 10)}")
        for note in diagnostics.notes:
            console.print(note)
    for directory, count in trial_counts.items():
        print(f"{output.expanduser() / directory}\t{count}")
