"""Writes a comparison's Markdown, CSV and page, and never over a file that we did not write."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from freqaudit.base.digests import digest
from freqaudit.base.errors import InputError
from freqaudit.base.redaction import redact
from freqaudit.comparison import tables
from freqaudit.comparison.interface import ComparisonLike
from freqaudit.comparison.overlays import Overlay, overlay
from freqaudit.comparison.verdict import verdict_on
from freqaudit.contract.section import Figure, SpectrumMap
from freqaudit.report.figures import render_png
from freqaudit.report.guard import DEFAULT_PARENT, WrittenFiles
from freqaudit.report.html import galleries, render_html
from freqaudit.report.identity import Identity
from freqaudit.report.layout import PAGE, RESULTS
from freqaudit.report.markdown import FIGURES, figure_path, render_markdown
from freqaudit.report.subject import subject_of
from freqaudit.report.summary import BASELINE

MARKDOWN = "comparison.md"
CSV = "comparison.csv"
_MANIFEST = ".freqaudit-comparison.json"
_CHECKPOINTS_SHOWN = 5
_CLEAN_IMAGES = "clean_images"  # Stands for a probe's name in the clean accuracy's figure. No probe can have this name.
_LONGEST_FOLDER_NAME = 80
_STARTS_A_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def default_folder(comparison: ComparisonLike) -> Path:
    """Return a folder that is named for what is compared, so that it is never replaced by different results."""
    identities = [Identity.of_results(report.results).model_dump_json() for report in comparison.reports.values()]
    return DEFAULT_PARENT / f"comparison-{digest(*identities) % 16**8:08x}"


def folder_names(models: Sequence[Any]) -> list[str]:
    """Return a name for each model's folder: the last part of its id or path, the last two parts, or a number.

    It takes the first of these that tells them all apart, even where letter case does not count.
    """
    paths = [Path(os.path.abspath(model) if isinstance(model, str | os.PathLike) else "model") for model in models]
    for part_count in (1, 2):
        names = [_as_folder_name("-".join(path.parts[-part_count:])) for path in paths]
        # A name can't be empty, or be that of the comparison's own folder of figures.
        usable_names = {name.casefold() for name in names} - {"", FIGURES}
        if len(usable_names) == len(models):
            return names
    return [f"model-{number}" for number in range(1, len(models) + 1)]


def _as_folder_name(text: str) -> str:
    """Return the end of the text, with a hyphen for each run of characters that a folder's name should not have."""
    return re.sub(r"[^\w.@]+", "-", text).strip("-.")[-_LONGEST_FOLDER_NAME:]


def check_folder(folder: Path, *, overwrite: bool) -> None:
    """Raise `InputError` if a comparison must not be written into this folder."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Choose another --out.")
    if (folder / RESULTS).exists():
        raise InputError(f"{folder} holds one model's audit. Choose another --out for several.")
    if overwrite:
        return
    obstacle = WrittenFiles(folder, _MANIFEST).obstacle(names=(MARKDOWN, CSV, PAGE), figures=["*_*.png"])
    if obstacle:
        raise InputError(f"{folder} holds {obstacle}. Choose another --out, or pass --overwrite.")


def write_comparison(comparison: ComparisonLike, folder: Path, *, overwrite: bool) -> None:
    """Write the comparison's files into the folder, in place of those of any earlier one."""
    check_folder(folder, overwrite=overwrite)
    WrittenFiles(folder, _MANIFEST).replace(comparison_files(comparison), drafts_in=folder)


def comparison_files(comparison: ComparisonLike, *, only_markdown: bool = False) -> dict[str, bytes]:
    """Return the content of each of the comparison's files, by its path.

    With `only_markdown`, they are just comparison.md and its figures, without the CSV and the page.
    """
    models = comparison.shown(_CHECKPOINTS_SHOWN)
    overlays = _overlays(comparison, models)
    files = {}
    for probe, drawn in overlays.items():
        for figure in drawn.figures:
            files[figure_path(probe, figure)] = render_png(figure, drawn.tables, _most_columns(figure), key=True)
    template_values = _template_values(comparison, models, overlays)
    files[MARKDOWN] = redact(render_markdown("comparison", path=figure_path, **template_values)).encode()
    if only_markdown:
        return files

    csv = comparison.to_frame().map(_without_formula).to_csv(index=False)
    files[CSV] = redact(csv).encode("utf-8-sig")  # The BOM tells spreadsheets that it is UTF-8.
    reports = {model: comparison.reports[model] for model in models}
    by_model = {model: galleries(report.results, report.rows, report.examples) for model, report in reports.items()}
    files[PAGE] = render_html("comparison", galleries=by_model, **template_values).encode()
    return files


def _overlays(comparison: ComparisonLike, models: list[str]) -> dict[str, Overlay]:
    """Return each probe's figures with these models in them, by the probe's name.

    If the runs are checkpoints, each probe's figures start with one that plots every checkpoint over training, and the
    clean accuracy gets such a figure too.
    """
    runs = {name: report.results for name, report in comparison.reports.items()}
    overlays = {probe: overlay({model: runs[model].probes[probe] for model in models}) for probe in comparison.probes}
    if comparison.trajectory is None:
        return overlays
    for probe in comparison.probes:
        overlays[probe] = comparison.trajectory.charts(runs, probe).followed_by(overlays[probe])
    if comparison.first.results.dataset.labelled:
        overlays[_CLEAN_IMAGES] = comparison.trajectory.charts(runs, BASELINE)
    return overlays


def _template_values(comparison: ComparisonLike, models: list[str], overlays: dict[str, Overlay]) -> dict[str, Any]:
    """Return what the templates of both the Markdown and the page are filled in with."""
    values = tables.values(comparison, models)
    differences = tables.differences(comparison, models)
    return {
        "comparison": comparison,
        "subject": subject_of(comparison.first.results),
        "verdict": verdict_on(comparison),
        "values": values,
        "about_left_out": tables.about_left_out(comparison, values),
        "differences": differences,
        "about_differences": tables.about(comparison, differences),
        "overlays": overlays,
        "clean_images": _CLEAN_IMAGES,
    }


def _most_columns(figure: Figure) -> int:
    """Return how many panels may stand in a row: three maps, or two charts. Exactly four maps stand two by two."""
    if isinstance(figure.panels[0], SpectrumMap) and len(figure.panels) != 4:
        return 3
    return 2


def _without_formula(cell: Any) -> Any:
    """Return the cell, with an apostrophe before any text that a spreadsheet would take for a formula."""
    if isinstance(cell, str) and _STARTS_A_FORMULA.match(cell):
        return f"'{cell}"
    return cell
