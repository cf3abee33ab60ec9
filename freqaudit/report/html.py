"""report.html: one file with no script and no link to anything outside it."""

import base64
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jinja2
import pandas as pd

from freqaudit.base.redaction import redact
from freqaudit.contract.results import Results
from freqaudit.contract.section import Figure, Table
from freqaudit.report import summary
from freqaudit.report.examples import FEWEST_IN_A_CLASS, Example, flipped_classes, flipped_images
from freqaudit.report.figure_text import caption_with_key, drawable
from freqaudit.report.figures import render_panel


@dataclass(frozen=True)
class Gallery:
    """One probe's pictures."""

    exhibits: list[list[Example]]
    variants: list[list[Example]]
    images: list[dict[str, Any]]
    classes: list[dict[str, Any]]
    unranked: list[str]
    """Classes with a warning, which a shortcut can make look the safest."""


def render_page(results: Results, rows: Mapping[str, pd.DataFrame], examples: list[Example]) -> str:
    return render_html("run", results=results, galleries=galleries(results, rows, examples))


def render_html(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("freqaudit.report"),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        # Value by value, since a picture's base64 might look like a token.
        finalize=lambda value: redact(value) if type(value) is str else value,
    )
    environment.filters |= {"embedded": embedded, "settings": summary.settings_text, "shell": shlex.join}
    environment.globals |= {"summary": summary, "panels": _panels, "fewest_in_a_class": FEWEST_IN_A_CLASS}
    environment.globals |= {"caption_with_key": caption_with_key}
    return environment.get_template(f"{template}.html.jinja").render(values)


def galleries(results: Results, rows: Mapping[str, pd.DataFrame], examples: list[Example]) -> dict[str, Gallery]:
    """A probe that only reads an earlier one's rows has none of its own."""
    found: dict[str, Gallery] = {}
    warned = {subject for probe in results.probes.values() for subject in probe.warnings}
    for name, own in rows.items():
        if any(own.equals(rows[earlier]) for earlier in found):
            continue
        thumbnails = {item.id: item.webp for item in examples if (item.probe, item.kind) == (name, "thumbnail")}
        images = flipped_images(own).reset_index(names="id").to_dict("records")
        found[name] = Gallery(
            _grouped(examples, name, "exhibit"),
            _grouped(examples, name, "variant"),
            [image | {"webp": thumbnails.get(str(image["id"]))} for image in images],
            flipped_classes(own, warned).reset_index().to_dict("records"),
            sorted(warned.intersection(own.get("class_name", ()))),
        )
    return found


def _grouped(examples: list[Example], probe: str, kind: str) -> list[list[Example]]:
    groups: dict[str, list[Example]] = {}
    for example in examples:
        if (example.probe, example.kind) == (probe, kind):
            groups.setdefault(example.id, []).append(example)
    return list(groups.values())


def _panels(figure: Figure, tables: dict[str, Table], *, key: bool = False) -> list[tuple[str, bytes]]:
    """Each is a picture of its own, so that they can stack on a phone."""
    drawn, drawn_tables = drawable(figure, tables)
    pictures = [render_panel(panel, drawn_tables, key=key) for panel in drawn.panels]
    return [(panel.title or "", picture) for panel, picture in zip(figure.panels, pictures, strict=True)]


class _Address(str):
    pass


def embedded(image: bytes, kind: str) -> _Address:
    return _Address(f"data:image/{kind};base64,{base64.b64encode(image).decode()}")
