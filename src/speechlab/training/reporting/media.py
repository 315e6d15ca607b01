"""The images and audio clips that W&B and TensorBoard show in their panels."""

import io

from matplotlib.figure import Figure
from PIL import Image

from speechlab.training.exhibits import Clip, Exhibits
from speechlab.training.reporting.figures import render_png

_MAX_PANEL_CLIPS = 4


def render_image(figure: Figure) -> Image.Image:
    """Return `figure` as an RGB image."""
    return Image.open(io.BytesIO(render_png(figure))).convert("RGB")


def select_panel_clips(exhibits: Exhibits) -> dict[str, list[Clip]]:
    """Return the first clips of each table that has audio, under the key `TABLE_audio`."""
    panels = {}
    for key, table in exhibits.tables.items():
        if clips := [cell for row in table.rows for cell in row if isinstance(cell, Clip)]:
            panels[f"{key}_audio"] = clips[:_MAX_PANEL_CLIPS]
    return panels
