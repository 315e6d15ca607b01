"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

from speechlab.cli.options import TRUST_REMEDY, Checkpoint, OutputDirectory, Trust

app = typer.Typer()


@app.command("export")
def export_model(
    checkpoint: Checkpoint,
    output: OutputDirectory = Path("exported"),
    audio: Annotated[
        list[str] | None,
        typer.Option(help="Audio files or directories to verify on. Default: the demo corpus."),
    ] = None,
    trust: Trust = None,
) -> None:
    """Export a model as ONNX, and verify it against the checkpoint."""
    from speechlab.core.model_export import export_checkpoint

    result = export_checkpoint(checkpoint, output, audio or [], trust or (), TRUST_REMEDY)
    print(f"{result.directory}: {', '.join(result.file_names)}")
    print(f"Checked: {result.verification_summary}.")
