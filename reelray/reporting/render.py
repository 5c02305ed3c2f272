"""Jinja templates, with autoescaping."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from reelray.results import format_timestamp
from reelray.verdicts import format_number


def render_template(template: str, **values: Any) -> Markup:
    """Render `template`, a path relative to the `reelray` package, such as `retrieval/hits.html`."""
    return Markup(_get_environment().get_template(template).render(values))


@cache
def _get_environment() -> Environment:
    loader = FileSystemLoader(Path(__file__).parents[1])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters.update(
        number=format_number, clock=format_timestamp, thousands="{:,}".format, short="{:.4g}".format
    )
    return environment
