"""A finished audit, and its folder."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pandas as pd

from freqaudit.errors import refusing
from freqaudit.report.figures import render_png
from freqaudit.report.markdown import figure_path, render_section
from freqaudit.results import Results

RESULTS = "results.json"
SECTION = "section.md"


@dataclass(frozen=True, repr=False)
class Report:
    results: Results
    rows: dict[str, pd.DataFrame]
    """What each probe measured, image by image."""
    folder: Path | None = None

    def __repr__(self) -> str:
        return f"<Report of {self.results.model.id} on {self.results.dataset.id}: {', '.join(self.rows)}>"

    @property
    def section(self) -> str:
        """The model-card section, as Markdown."""
        return render_section(self.results)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        path = Path(folder)
        with refusing(f"{path} is not a run's folder"):
            results = read_results(path)
            return cls(results, {name: pd.read_parquet(path / rows_path(name)) for name in results.probes}, path)


def read_results(folder: Path) -> Results:
    return Results.model_validate_json((folder / RESULTS).read_bytes())


def rows_path(probe: str) -> str:
    return f"rows/{probe}.parquet"


def files_of(results: Results) -> set[str]:
    """The files in the folder of a run with these results."""
    figures = {figure_path(name, figure) for name, probe in results.probes.items() for figure in probe.figures}
    return {RESULTS, SECTION, *figures, *map(rows_path, results.probes)}


def write(report: Report, folder: Path) -> Report:
    """Write the run's files. All are complete before any replaces an earlier one."""
    results = report.results
    contents = {rows_path(name): rows.to_parquet(compression="zstd") for name, rows in report.rows.items()}
    for name, probe in results.probes.items():
        contents |= {figure_path(name, figure): render_png(figure, probe.tables) for figure in probe.figures}
    contents |= {SECTION: report.section.encode(), RESULTS: f"{results.model_dump_json(indent=1)}\n".encode()}
    drafts = {folder / f"{name}.{os.getpid()}.part": name for name in contents}
    try:
        for draft, name in drafts.items():
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(contents[name])
        for draft, name in drafts.items():
            draft.replace(folder / name)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)
    return replace(report, folder=folder)
