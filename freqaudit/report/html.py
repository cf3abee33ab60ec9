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
from freqaudit.report.subject import subject_of


@dataclass(frozen=True)
class Gallery:
    """The pictures that the page shows for one probe, and what flips most under it."""

    exhibits: list[list[Example]]
    """The pictures that the probe made to show its finding, in groups."""
    variants: list[list[Example]]
    """For each of a few images, the versions of it that the probe gave the model."""
    images: list[dict[str, Any]]
    """The rows of `flipped_images`, each with its `id` and any thumbnail as `webp`."""
    classes: list[dict[str, Any]]
    """The rows of `flipped_classes`, each with its `class_name`."""
    unranked: list[str]
    """The classes with a warning, which are not ranked since a shortcut can make a class look the safest."""


def render_page(results: Results, rows: Mapping[str, pd.DataFrame], examples: list[Example]) -> str:
    """Return the text of a run's report.html."""
    return render_html(
        "run", results=results, subject=subject_of(results), galleries=galleries(results, rows, examples)
    )


def render_html(template: str, **values: Any) -> str:
    """Return templates/TEMPLATE.html.jinja, filled in with these values, escaped and with any secrets redacted."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("freqaudit.report"),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        # Secrets are redacted in each value, and not in the whole page, since a picture's base64 might look like a
        # token. The test of the exact type leaves out a `_DataUrl`.
        finalize=lambda value: redact(value) if type(value) is str else value,
    )
    environment.filters |= {"data_url": data_url, "settings": summary.settings_text, "shell": shlex.join}
    environment.globals |= {
        "caption_with_key": caption_with_key,
        "fewest_in_a_class": FEWEST_IN_A_CLASS,
        "panel_pictures": _panel_pictures,
        "summary": summary,
    }
    return environment.get_template(f"{template}.html.jinja").render(values)


def galleries(results: Results, rows: Mapping[str, pd.DataFrame], examples: list[Example]) -> dict[str, Gallery]:
    """Return each probe's gallery by the probe's name. A probe whose rows equal an earlier probe's gets none."""
    warned_about = {subject for probe in results.probes.values() for subject in probe.warnings}
    by_probe: dict[str, Gallery] = {}
    for name, probe_rows in rows.items():
        repeats_earlier_rows = any(probe_rows.equals(rows[earlier]) for earlier in by_probe)
        if not repeats_earlier_rows:
            probe_examples = [example for example in examples if example.probe == name]
            by_probe[name] = _gallery(probe_rows, probe_examples, warned_about)
    return by_probe


def _gallery(rows: pd.DataFrame, examples: list[Example], warned_about: set[str]) -> Gallery:
    """Return the gallery of the probe that has these rows and examples.

    `warned_about` holds what the warnings of any probe are about, such as the name of a class with a shortcut.
    """
    thumbnails = {example.id: example.webp for example in examples if example.kind == "thumbnail"}
    images = flipped_images(rows).reset_index(names="id").to_dict("records")
    return Gallery(
        exhibits=_grouped_by_id(examples, kind="exhibit"),
        variants=_grouped_by_id(examples, kind="variant"),
        images=[image | {"webp": thumbnails.get(str(image["id"]))} for image in images],
        classes=flipped_classes(rows, leave_out=warned_about).reset_index().to_dict("records"),
        unranked=sorted(warned_about.intersection(rows.get("class_name", ()))),
    )


def _grouped_by_id(examples: list[Example], kind: str) -> list[list[Example]]:
    """Return the examples of this kind, with a list for each id."""
    groups: dict[str, list[Example]] = {}
    for example in examples:
        if example.kind == kind:
            groups.setdefault(example.id, []).append(example)
    return list(groups.values())


def _panel_pictures(figure: Figure, tables: dict[str, Table], *, key: bool = False) -> list[tuple[str, bytes]]:
    """Return each panel's title and PNG. They are separate pictures, so that they can stack on a phone."""
    drawable_figure, drawable_tables = drawable(figure, tables)
    titles = [panel.title or "" for panel in figure.panels]
    pictures = [render_panel(panel, drawable_tables, key=key) for panel in drawable_figure.panels]
    return list(zip(titles, pictures, strict=True))


class _DataUrl(str):
    """Text that must not be searched for secrets, since a picture's base64 might look like one."""


def data_url(image: bytes, image_format: str) -> _DataUrl:
    """Return an address that holds the image itself."""
    return _DataUrl(f"data:image/{image_format};base64,{base64.b64encode(image).decode()}")
