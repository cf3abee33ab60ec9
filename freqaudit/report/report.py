"""A finished audit, and its folder."""

import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from freqaudit.base.errors import AuditError, InputError, refusing
from freqaudit.base.redaction import redact
from freqaudit.contract.results import Results
from freqaudit.contract.section import Section
from freqaudit.report.examples import Example, examples_file, read_examples
from freqaudit.report.figures import render_png
from freqaudit.report.html import render_page
from freqaudit.report.layout import EXAMPLES, PAGE, RESULTS, SECTION, load_results, results_file, rows_path
from freqaudit.report.markdown import FIGURES, figure_path, render_body, render_section
from freqaudit.report.notebook import for_notebook
from freqaudit.report.run_folder import save_finished


@dataclass(frozen=True, repr=False)
class Report:
    """A finished run: its results, the rows that they rest on, and the pictures for its page."""

    results: Results
    rows: dict[str, pd.DataFrame]
    """What each probe measured, image by image."""
    folder: Path | None = None
    """Where it was written or read from, if anywhere."""
    failures: dict[str, AuditError] = field(default_factory=dict)
    """The error of each probe that failed. Such a probe has no rows and no metrics."""
    examples: list[Example] = field(default_factory=list)
    """The pictures of report.html."""

    def __repr__(self) -> str:
        return f"<Report of {self.results.model.id} on {self.results.dataset.id}: {', '.join(self.rows)}>"

    @property
    def section(self) -> str:
        """The model-card section, as Markdown."""
        return redact(render_section(self.results))

    def _repr_html_(self) -> str:
        """Return the section with its figures, for a notebook to show."""
        figures: dict[str, bytes] = {}
        for name, probe in self.results.probes.items():
            figures |= figure_files(name, probe)
        return for_notebook(render_body(self.results), figures)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Self:
        """Write the run's folder, as `audit(out=folder)` would have. Return a copy of the report with `folder` set."""
        files = summary_files(self)
        for name, rows in self.rows.items():
            files |= probe_files(name, self.results.probes[name], rows)
        path = save_finished(Path(folder).expanduser(), self.results, files, overwrite=overwrite)
        return replace(self, folder=path)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Return the report in a run's folder. It needs neither the model nor torch."""
        path = Path(folder)
        results = results_of_a_run(path)
        with refusing(f"The rows in {path} can't be read"):
            failures = {name: AuditError(probe.error) for name, probe in results.probes.items() if probe.error}
            rows = {name: pd.read_parquet(path / rows_path(name)) for name in results.probes if name not in failures}
            # The file of examples may be missing: it holds dataset images, so people leave it out of what they share.
            examples = read_examples(path / EXAMPLES) if (path / EXAMPLES).exists() else []
        return cls(results=results, rows=rows, folder=path, failures=failures, examples=examples)


def results_of_a_run(folder: Path) -> Results:
    """Return the results in a run's folder, or raise `InputError`.

    If the folder holds only the summary that `card --push` uploads, the error says so.
    """
    try:
        return load_results(folder)
    except InputError as error:
        if not _is_a_published_summary(folder / RESULTS):
            raise
        raise InputError(
            f"{folder / RESULTS} is the summary that `freqaudit card --push` uploads, and not a run: it has nothing "
            "about single images. Read its metrics as JSON, or get a whole run with `freqaudit verify MODEL --out DIR`."
        ) from error


def _is_a_published_summary(file: Path) -> bool:
    """Return whether the file is a published summary, which shows in its having the key `left_out`.

    The key `format` does not tell, since up to 0.3 a summary had the same value there as a run.
    """
    try:
        record = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(record, dict) and "left_out" in record


def probe_files(name: str, section: Section, rows: pd.DataFrame) -> dict[str, bytes]:
    """Return the files of one probe, which are its rows and its figures, by their paths in a run's folder."""
    return {rows_path(name): rows.to_parquet(compression="zstd")} | figure_files(name, section)


def figure_files(name: str, section: Section, folder: str = FIGURES) -> dict[str, bytes]:
    """Return a PNG of each of a probe's figures, by its path."""
    return {figure_path(name, figure, folder): render_png(figure, section.tables) for figure in section.figures}


def summary_files(report: Report) -> dict[str, bytes]:
    """Return the files of a run's folder that belong to no single probe, by name."""
    return {
        SECTION: report.section.encode(),
        PAGE: render_page(report.results, report.rows, report.examples).encode(),
        EXAMPLES: examples_file(report.examples),
        RESULTS: results_file(report.results),
    }
