"""The `speechlab` command. Each subcommand imports its dependencies lazily, for a fast start."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from speechlab.cli.commands import asr, compare, export, extraction, prosody, speaker_id, tts
from speechlab.cli.error_handling import disable_gc_at_exit, exit_on_error, print_warnings
from speechlab.cli.streams import configure_streams

app = typer.Typer(
    help="Train, evaluate and run speech models on your own recordings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_HYDRA_CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}


@app.callback()
def _install_warning_handler(context: typer.Context) -> None:
    context.with_resource(print_warnings())


@app.command("train", context_settings=_HYDRA_CONTEXT_SETTINGS, add_help_option=False)
def train_model(context: typer.Context) -> None:
    """Train a model: task=NAME, then any key=value overrides."""
    from speechlab.cli.launch import hydra_main

    hydra_main.launch_training(context.args)


@app.command("evaluate", context_settings=_HYDRA_CONTEXT_SETTINGS, add_help_option=False)
def evaluate_model(context: typer.Context) -> None:
    """Evaluate a checkpoint: ckpt=PATH, and data=NAME data.root=DIR for another corpus."""
    from speechlab.cli.launch import hydra_main

    hydra_main.launch_evaluation(context.args)


app.add_typer(compare.app)
app.add_typer(asr.app)
app.add_typer(speaker_id.app)
app.add_typer(extraction.app)
app.add_typer(tts.app)
app.add_typer(prosody.app)
app.add_typer(export.app)


class _DownloadCommand(TyperCommand):
    """Lists the corpora in `--help`. Importing their registry would slow every other command."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        from speechlab.corpora.download import DOWNLOADS

        self.epilog = f"Corpora: {', '.join(sorted(DOWNLOADS))}."
        super().format_help(ctx, formatter)


@app.command("download", cls=_DownloadCommand)
def download_corpus(
    name: Annotated[str, typer.Argument(help="One of the corpora listed below.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The output directory. Default: data/NAME."),
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(help="The URL of a directory that has the same archives.")
    ] = None,
) -> None:
    """Download and extract an open corpus from its publisher. Run it again to resume."""
    from speechlab.console import format_command
    from speechlab.corpora import download

    directory = (output or Path("data", name)).expanduser()
    source = download.download_corpus(name, directory, mirror)
    print(source.credit)
    print("Use it with:", format_command([f"data={source.reader}", f"data.root={directory}"]))


def main() -> None:
    """Run the `speechlab` command."""
    configure_streams()
    disable_gc_at_exit()
    with exit_on_error():
        app()
