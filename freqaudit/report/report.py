"""A finished audit, and its folder."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pandas as pd

from freqaudit.base.errors import AuditError, InputError, listing, refusing
from freqaudit.base.redaction import redact
from freqaudit.contract.results import Results
from freqaudit.contract.section import Section
from freqaudit.report.examples import Example, examples_file, read_examples
from freqaudit.report.figures import render_png
from freqaudit.report.html import render_page
from freqaudit.report.markdown import FIGURES, figure_path, render_section

RESULTS = "results.json"
SECTION = "section.md"
PAGE = "report.html"
EXAMPLES = "examples.parquet"
SUMMARY_FILES = (SECTION, PAGE, EXAMPLES, RESULTS)


@dataclass(frozen=True, repr=False)
class Report:
    results: Results
    rows: dict[str, pd.DataFrame]
    """What each probe measured, image by image."""
    folder: Path | None = None
    failures: dict[str, AuditError] = field(default_factory=dict)
    """The error of each probe that failed. Such a probe has no rows and no metrics."""
    examples: list[Example] = field(default_factory=list)
    """The pictures of report.html. Only an audit with a folder makes them."""

    def __repr__(self) -> str:
        return f"<Report of {self.results.model.id} on {self.results.dataset.id}: {', '.join(self.rows)}>"

    @property
    def section(self) -> str:
        """The model-card section, as Markdown."""
        return redact(render_section(self.results))

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        path = Path(folder)
        results = load_results(path)
        with refusing(f"The rows in {path} can't be read"):
            failures = {name: AuditError(probe.error) for name, probe in results.probes.items() if probe.error}
            rows = {name: pd.read_parquet(path / rows_path(name)) for name in results.probes if name not in failures}
            # It holds dataset images, so people leave it out of what they share.
            examples = read_examples(path / EXAMPLES) if (path / EXAMPLES).exists() else []
        return cls(results, rows, path, failures, examples)


def load_results(folder: Path) -> Results:
    if not (folder / RESULTS).is_file():
        runs = sorted(file.parent for file in folder.glob(f"*/{RESULTS}"))
        hint = f"Name one of those within it: {listing(runs)}." if runs else "Name the --out of `freqaudit run`."
        raise InputError(f"{folder} is not a run's folder: it has no {RESULTS}. {hint}")
    with refusing(f"{folder / RESULTS} can't be read", "If a later freqaudit wrote it, upgrade."):
        return read_results(folder)


def read_results(folder: Path) -> Results:
    return Results.model_validate_json((folder / RESULTS).read_bytes())


def rows_path(probe: str) -> str:
    return f"rows/{probe}.parquet"


def probe_files(name: str, section: Section, rows: pd.DataFrame) -> dict[str, bytes]:
    return {rows_path(name): rows.to_parquet(compression="zstd")} | figure_files(name, section)


def figure_files(name: str, section: Section, folder: str = FIGURES) -> dict[str, bytes]:
    return {figure_path(name, figure, folder): render_png(figure, section.tables) for figure in section.figures}


def results_file(results: Results) -> bytes:
    return redact(f"{results.model_dump_json(indent=1)}\n").encode()


def summary_files(report: Report) -> dict[str, bytes]:
    return {
        SECTION: report.section.encode(),
        PAGE: render_page(report.results, report.rows, report.examples).encode(),
        EXAMPLES: examples_file(report.examples),
        RESULTS: results_file(report.results),
    }
