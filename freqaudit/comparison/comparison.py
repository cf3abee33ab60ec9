"""Several audits of one sample, as `freqaudit.compare` gives them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from freqaudit.comparison import folder as files
from freqaudit.comparison.gate import run_gate
from freqaudit.comparison.side_by_side import SideBySide
from freqaudit.comparison.verdict import verdict
from freqaudit.report.notebook import for_notebook


class Comparison(SideBySide):
    @property
    def verdict(self) -> str:
        """Which model is better at what, and what the sample can't tell."""
        return str(verdict(self))

    def regressions(self, measures: Sequence[str] = (), margin: float = 0) -> list[str]:
        """Where the second of two models is clearly worse than the first, by more than `margin` points.

        `measures` are names or patterns, such as "accuracy" or "image-quality.accuracy_jpeg_*". Raises `InputError`
        if nothing is worse, but something that was asked for was not measured in both.
        """
        return run_gate(self, [measures] if isinstance(measures, str) else measures, margin).regressions

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Self:
        """Write the folder that `out` would have, with each run that has none yet. Returns the comparison with it."""
        files.check_folder(path := Path(folder).expanduser(), overwrite=overwrite)
        places = zip(self.reports.items(), files.folder_names(list(self.reports)), strict=True)
        reports = {
            name: own if own.folder else own.save(path / place, overwrite=overwrite) for (name, own), place in places
        }
        files.save(self, path, overwrite=overwrite)
        return replace(self, reports=reports, folder=path)

    def _repr_html_(self) -> str:
        contents = files.comparison_files(self, only_markdown=True)
        return for_notebook(contents[files.MARKDOWN].decode(), contents)
