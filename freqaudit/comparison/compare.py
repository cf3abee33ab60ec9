"""`freqaudit.compare`."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from freqaudit.comparison.comparison import Comparison
from freqaudit.comparison.folder import check_folder, default_folder, save
from freqaudit.comparison.side_by_side import check_count
from freqaudit.registry.selection import probe_classes
from freqaudit.report.layout import RESULTS
from freqaudit.report.report import Report


def compare(
    runs: Sequence[Report | str | os.PathLike[str]],
    *,
    out: str | os.PathLike[str] | Literal[True] | None = None,
    overwrite: bool = False,
    plugins: Sequence[str | os.PathLike[str]] = (),
) -> Comparison:
    """Set audits of one sample side by side. Each run is a `Report`, a run's folder or a folder of those.

    Files are written only with `out`: a folder, or True for the default one. Raises `InputError` if the runs
    can't be compared.
    """
    found = [each for run in runs for each in ([run] if isinstance(run, Report) else _runs_in(Path(run)))]
    check_count(len(found), are_checkpoints=True)
    chosen = None if out is None or out is True else Path(out).expanduser()
    if chosen:
        check_folder(chosen, overwrite=overwrite)
    reports = [run if isinstance(run, Report) else Report.load(run) for run in found]
    comparison = Comparison.of(reports, probe_classes(plugins))
    comparison = replace(comparison, is_in_named_order=len(found) == len(runs))
    if out is None:
        return comparison
    folder = chosen or default_folder(comparison)
    save(comparison, folder, overwrite=overwrite)
    return replace(comparison, folder=folder)


def _runs_in(folder: Path) -> list[Path]:
    """With step-20 before step-100."""
    inner = [] if (folder / RESULTS).exists() else [file.parent for file in folder.glob(f"*/{RESULTS}")]
    return sorted(inner, key=lambda run: re.sub(r"\d+", lambda number: number[0].zfill(20), run.name)) or [folder]
