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
from freqaudit.comparison.overlays import Overlay, overlay
from freqaudit.comparison.side_by_side import SideBySide
from freqaudit.comparison.verdict import verdict
from freqaudit.contract.section import Figure, SpectrumMap, Table
from freqaudit.report import summary
from freqaudit.report.figures import render_png
from freqaudit.report.guard import DEFAULT_PARENT, WrittenFiles
from freqaudit.report.html import galleries, render_html
from freqaudit.report.identity import Identity
from freqaudit.report.layout import PAGE, RESULTS
from freqaudit.report.markdown import figure_path, render_markdown

MARKDOWN, CSV = "comparison.md", "comparison.csv"
_CHECKPOINTS_SHOWN = 5
_CLEAN = "clean_images"  # No probe can have this name.
_WRITTEN = ".freqaudit-comparison.json"
_STARTS_A_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def default_folder(comparison: SideBySide) -> Path:
    """Named for what is compared, so that it is never replaced by different results."""
    audits = (Identity.of_results(report.results).model_dump_json() for report in comparison.reports.values())
    return DEFAULT_PARENT / f"comparison-{digest(*audits) % 16**8:08x}"


def folder_names(models: Sequence[Any]) -> list[str]:
    """The fewest trailing parts of each id or path that tell them all apart."""
    texts = [os.path.abspath(model) if isinstance(model, str | os.PathLike) else "model" for model in models]
    for parts in (1, 2):
        names = [re.sub(r"[^\w.@]+", "-", "-".join(Path(text).parts[-parts:])).strip("-.")[-80:] for text in texts]
        if len({name.casefold() for name in names} - {"", "figures"}) == len(names):
            return names
    return [f"model-{number}" for number in range(1, len(models) + 1)]


def check_folder(folder: Path, *, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Choose another --out.")
    if (folder / RESULTS).exists():
        raise InputError(f"{folder} holds one model's audit. Choose another --out for several.")
    if not overwrite and (obstacle := WrittenFiles(folder, _WRITTEN).obstacle((MARKDOWN, CSV, PAGE), ["*_*.png"])):
        raise InputError(f"{folder} holds {obstacle}. Choose another --out, or pass --overwrite.")


def save(comparison: SideBySide, folder: Path, *, overwrite: bool) -> None:
    check_folder(folder, overwrite=overwrite)
    WrittenFiles(folder, _WRITTEN).replace(comparison_files(comparison), folder)


def comparison_files(comparison: SideBySide, *, only_markdown: bool = False) -> dict[str, bytes]:
    """The Markdown comes with its figures."""
    reports = {name: comparison.reports[name] for name in comparison.shown(_CHECKPOINTS_SHOWN)}
    overlays = {
        probe: overlay({model: report.results.probes[probe] for model, report in reports.items()})
        for probe in comparison.probes
    }
    if comparison.trajectory:
        runs = {name: report.results for name, report in comparison.reports.items()}
        for probe in comparison.probes:
            steps = comparison.trajectory.charts(runs, probe)
            overlays[probe] = Overlay(steps.figures + overlays[probe].figures, steps.tables | overlays[probe].tables)
        if comparison.first.results.dataset.labelled:
            overlays[_CLEAN] = comparison.trajectory.charts(runs, summary.BASELINE)
    values, differences = tables.values(comparison, [*reports]), tables.differences(comparison, [*reports])
    shown: dict[str, Any] = {"comparison": comparison, "overlays": overlays, "values": values}
    shown |= {"verdict": verdict(comparison)}
    shown |= {"about_left_out": tables.about_left_out(comparison, values)}
    shown |= {"differences": differences, "about_differences": tables.about(comparison, differences), "clean": _CLEAN}
    figures = ((probe, figure, drawn.tables) for probe, drawn in overlays.items() for figure in drawn.figures)
    contents = {figure_path(probe, figure): _png(figure, own) for probe, figure, own in figures}
    contents[MARKDOWN] = redact(render_markdown("comparison", summary=summary, path=figure_path, **shown)).encode()
    if only_markdown:
        return contents
    pictures = {model: galleries(report.results, report.rows, report.examples) for model, report in reports.items()}
    return contents | {
        # The BOM tells spreadsheets that it is UTF-8.
        CSV: redact(comparison.to_frame().map(_as_text).to_csv(index=False)).encode("utf-8-sig"),
        PAGE: render_html("comparison", galleries=pictures, **shown).encode(),
    }


def _png(figure: Figure, drawn: dict[str, Table]) -> bytes:
    most = 3 if isinstance(figure.panels[0], SpectrumMap) and len(figure.panels) != 4 else 2
    return render_png(figure, drawn, most, key=True)


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _STARTS_A_FORMULA.match(cell) else cell
