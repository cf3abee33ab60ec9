"""Chooses the folder for a run, so that it never costs the user an earlier result or a file of theirs."""

import itertools
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from freqaudit.errors import InputError, listing
from freqaudit.report.report import RESULTS, SECTION, Report, files_of, read_results, write
from freqaudit.results import DatasetRecord, ModelRecord, Results

DEFAULT_PARENT = Path("freqaudit-runs")


@dataclass(frozen=True)
class Identity:
    """What decides an audit's numbers."""

    name: str
    inputs: dict[str, Any]
    probes: dict[str, tuple[int, dict[str, Any]]]

    @classmethod
    def of(
        cls,
        model: ModelRecord,
        dataset: DatasetRecord,
        seed: int,
        probes: dict[str, tuple[int, dict[str, Any]]],
    ) -> Self:
        names = (re.sub(r"[^\w.]+", "-", record.id.split("/")[-1]).strip("-.")[:60] for record in (model, dataset))
        inputs = {
            "model": (model.weights_hash, json.dumps(model.preprocessing), model.classes),
            "sample of images": (dataset.content_hash, seed),
            "resolution": dataset.shape,
        }
        return cls("--".join(names), inputs, probes)

    def would_lose(self, earlier: Results) -> str | None:
        """What of an earlier audit this one would not give again."""
        probes = {name: (probe.version, probe.settings) for name, probe in earlier.probes.items()}
        other = self.of(earlier.model, earlier.dataset, earlier.run.seed, probes)
        for aspect, value in self.inputs.items():
            if other.inputs[aspect] != value:
                return f"an audit with another {aspect}"
        if lost := [name for name, probe in other.probes.items() if self.probes.get(name) != probe]:
            return f"results of {listing(lost)} that this run would not repeat"
        return None


class Destination:
    """Refuses an unusable folder when it is made, which is before the expensive work."""

    def __init__(self, out: Path | Literal["auto"], identity: Identity, *, overwrite: bool) -> None:
        self._identity = identity
        self._overwrite = overwrite
        self._folder = DEFAULT_PARENT / identity.name if out == "auto" else out
        existing = next(path for path in (self._folder, *self._folder.absolute().parents) if path.exists())
        if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
            raise InputError(f"{existing} is not a folder that can be written to. Choose another --out.")
        if out != "auto" and (obstacle := self._obstacle(self._folder)):
            raise InputError(f"{out} holds {obstacle}. Choose another --out, or pass --overwrite.")

    def save(self, report: Report) -> Report:
        # Another run may have taken the folder meanwhile.
        folder = next(folder for folder in self._candidates() if not self._obstacle(folder))
        earlier = _earlier_results(folder)
        saved = write(report, folder)
        for name in (files_of(earlier) if earlier else set()) - files_of(report.results):
            (folder / name).unlink(missing_ok=True)
        return saved

    def _candidates(self) -> Iterator[Path]:
        yield self._folder
        for number in itertools.count(2):
            yield Path(f"{self._folder if self._folder.name else self._folder.absolute()}-{number}")

    def _obstacle(self, folder: Path) -> str | None:
        if self._overwrite:
            return None
        if earlier := _earlier_results(folder):
            return self._identity.would_lose(earlier)
        names = [name for name in (RESULTS, SECTION, "figures", "rows") if (folder / name).exists()]
        return f"{listing(names)}, which freqaudit did not write" if names else None


def _earlier_results(folder: Path) -> Results | None:
    try:
        return read_results(folder)
    except (OSError, ValueError):
        return None
