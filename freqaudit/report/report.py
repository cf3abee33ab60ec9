"""A finished audit, and its folder."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pandas as pd

from freqaudit.errors import AuditError, refusing
from freqaudit.redaction import redact
from freqaudit.report.figures import render_png
from freqaudit.report.markdown import figure_path, render_section
from freqaudit.results import Results
from freqaudit.section import Section

RESULTS = "results.json"
SECTION = "section.md"


@dataclass(frozen=True, repr=False)
class Report:
    results: Results
    rows: dict[str, pd.DataFrame]
    """What each probe measured, image by image."""
    folder: Path | None = None
    failures: dict[str, AuditError] = field(default_factory=dict)
    """The error of each probe that failed. Such a probe has no rows and no metrics."""

    def __repr__(self) -> str:
        return f"<Report of {self.results.model.id} on {self.results.dataset.id}: {', '.join(self.rows)}>"

    @property
    def section(self) -> str:
        """The model-card section, as Markdown."""
        return redact(render_section(self.results))

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        path = Path(folder)
        with refusing(f"{path} is not a run's folder"):
            results = read_results(path)
            failures = {name: AuditError(probe.error) for name, probe in results.probes.items() if probe.error}
            rows = {name: pd.read_parquet(path / rows_path(name)) for name in results.probes if name not in failures}
        return cls(results, rows, path, failures)


def read_results(folder: Path) -> Results:
    return Results.model_validate_json((folder / RESULTS).read_bytes())


def rows_path(probe: str) -> str:
    return f"rows/{probe}.parquet"


def files_of(results: Results) -> set[str]:
    """The files in the folder of a run with these results."""
    figures = {figure_path(name, figure) for name, probe in results.probes.items() for figure in probe.figures}
    rows = {rows_path(name) for name, probe in results.probes.items() if not probe.error}
    return {RESULTS, SECTION, *figures, *rows}


def probe_files(name: str, section: Section, rows: pd.DataFrame) -> dict[str, bytes]:
    figures = {figure_path(name, figure): render_png(figure, section.tables) for figure in section.figures}
    return {rows_path(name): rows.to_parquet(compression="zstd")} | figures


def summary_files(results: Results) -> dict[str, bytes]:
    texts = {SECTION: render_section(results), RESULTS: f"{results.model_dump_json(indent=1)}\n"}
    return {name: redact(text).encode() for name, text in texts.items()}
