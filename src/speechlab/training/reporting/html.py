"""Rendering of self-contained HTML pages, with images and audio embedded as data URIs."""

import base64
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from speechlab.files import write_text
from speechlab.training.exhibits import Clip, DiffText
from speechlab.training.reporting.figures import render_png
from speechlab.training.reporting.formatting import format_metric

_BASE_TEMPLATE_PACKAGE = "speechlab.training.reporting"


def render_template(template: str, package: str = _BASE_TEMPLATE_PACKAGE, **context: Any) -> Markup:
    """Return the HTML of a Jinja template, with the values of `context` escaped.

    Args:
        template: the file name. It may extend or include the templates of this package.
        package: the package in whose `templates` directory the file is.
        context: the template's variables.
    """
    loaders = [jinja2.PackageLoader(name) for name in (package, _BASE_TEMPLATE_PACKAGE)]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"png": _encode_png_uri, "mp3": _encode_mp3_uri}
    environment.tests |= {
        "clip": lambda value: isinstance(value, Clip),
        "diff_text": lambda value: isinstance(value, DiffText),
    }
    environment.globals["format_metric"] = format_metric
    return Markup(environment.get_template(template).render(**context))


def write_report(directory: Path, template: str, **context: Any) -> None:
    """Render `template` to `directory/report.html`."""
    write_text(directory / "report.html", render_template(template, **context))


def _encode_png_uri(figure: Figure) -> str:
    return "data:image/png;base64," + base64.b64encode(render_png(figure)).decode()


def _encode_mp3_uri(clip: Clip) -> str:
    return "data:audio/mpeg;base64," + base64.b64encode(clip.mp3).decode()
