"""The commonest kind of probe: change the images, and count what the model still gets right."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

import pandas as pd
from torch import Tensor

from freqaudit.base.errors import AuditError, NeedsClassesError
from freqaudit.contract.batch import Batch
from freqaudit.contract.classifier import Classifier
from freqaudit.contract.perturbation_summary import (
    Naming,
    level_in_words,
    summarize_drops,
    summarize_shifts,
    upper_first,
)
from freqaudit.contract.probe import Columns, Probe, Run
from freqaudit.contract.rows import verdicts
from freqaudit.contract.section import Section

Level = float | str | Mapping[str, Any]


class PerturbationProbe(Probe):
    """Write `perturb`. The rows, intervals, table, figure, finding and example pictures follow from it."""

    cost = "one pass for each image and level"
    level_name: ClassVar[str] = "level"
    """What a level is, such as "radius", for the axis and the finding."""

    def perturb(self, batch: Batch) -> Iterable[tuple[Level, Tensor]]:
        """Yield each level, with the batch's images as changed at that level.

        A level is a number or a name. It may also be a dict of columns, if you write a `summarize` of your own.
        """
        raise NotImplementedError(f"{type(self).__name__} must define perturb")

    def passes(self, run: Run) -> int:
        return len(run) * self.rival_levels(run)

    def rival_levels(self, run: Run) -> int:
        return sum(1 for _ in self.perturb(run.blank_batch()))

    def needs_classes(self, run: Run) -> bool:
        """Return True if `perturb` reads the labels, or if the probe's rows may not suit the default summary."""
        subclass = type(self)
        has_default_rows = subclass.measure is PerturbationProbe.measure and subclass.collect is Probe.collect
        has_default_summary = subclass.summarize_embeddings is PerturbationProbe.summarize_embeddings
        if has_default_summary and not has_default_rows:
            return True
        # For a backbone without labels, reading a batch's labels or logits raises, so one blank image shows it.
        try:
            for _ in self.perturb(run.blank_batch()):
                pass
        except NeedsClassesError:
            return True
        return False

    def measure(self, batch: Batch, model: Classifier) -> Iterator[Columns]:
        # The model reads ahead to fill its batches, so each level waits here for its outputs.
        waiting_levels: deque[Level] = deque()

        def variants() -> Iterator[Tensor]:
            for level, images in self.perturb(batch):
                if len(images) != len(batch):
                    raise AuditError(f"perturb gave {len(images)} images for a batch of {len(batch)}")
                waiting_levels.append(level)
                yield images

        for outputs in model.each(variants()):
            yield {**_as_columns(waiting_levels.popleft(), "level"), **batch.outcome(outputs)}

    def illustrate(self, batch: Batch, rows: pd.DataFrame) -> Iterator[tuple[str, Tensor]]:
        for (level, images), verdict in zip(self.perturb(batch), verdicts(rows), strict=False):
            caption = upper_first(level_in_words(_as_columns(level, self.level_name)))
            yield f"{caption}{verdict}", images[0]

    def summarize(self, rows: pd.DataFrame) -> Section:
        if "level" not in rows or rows.duplicated(["id", "level"]).any():
            raise AuditError("perturb must yield each level once, as a number or a name, or else define summarize")
        return summarize_drops(rows, _naming_of(self))

    def summarize_embeddings(self, rows: pd.DataFrame) -> Section:
        return summarize_shifts(rows, _naming_of(self))


def _as_columns(level: Level, column: str) -> Mapping[str, Any]:
    """Return the columns that name a level. A plain number or name goes into `column`."""
    return level if isinstance(level, Mapping) else {column: level}


def _naming_of(probe: PerturbationProbe) -> Naming:
    docstring = type(probe).__doc__ or ""
    return Naming(change=probe.name.replace("-", " "), level=probe.level_name, method=" ".join(docstring.split()))
