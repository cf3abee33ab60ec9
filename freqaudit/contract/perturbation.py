"""The commonest kind of probe: change the images, and count what the model still gets right."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

import pandas as pd
from torch import Tensor

from freqaudit import stats
from freqaudit.base.errors import AuditError
from freqaudit.contract.batch import Batch
from freqaudit.contract.classifier import Classifier
from freqaudit.contract.probe import Columns, Probe, Run
from freqaudit.contract.rows import RowsByImage
from freqaudit.contract.section import Chart, Figure, Headline, Section
from freqaudit.stats import Metric

Level = float | str | Mapping[str, Any]


class PerturbationProbe(Probe):
    """Write `perturb`. The rows, intervals, table, figure, finding and example pictures follow from it."""

    cost = "one pass for each image and level"
    level_name: ClassVar[str] = "level"
    """What a level is, such as "radius", for the axis and the finding."""

    def perturb(self, batch: Batch) -> Iterable[tuple[Level, Tensor]]:
        """Yield each level with the batch's images at it. A dict of columns needs a `summarize` of your own."""
        raise NotImplementedError(f"{type(self).__name__} must define perturb")

    def passes(self, run: Run) -> int:
        return len(run) * sum(1 for _ in self.perturb(run.blank_batch()))

    def measure(self, batch: Batch, model: Classifier) -> Iterator[Columns]:
        levels: deque[Level] = deque()

        def variants() -> Iterator[Tensor]:
            for level, images in self.perturb(batch):
                if len(images) != len(batch):
                    raise AuditError(f"perturb gave {len(images)} images for a batch of {len(batch)}")
                levels.append(level)
                yield images

        for logits in model.each(variants()):
            yield {**self._columns(levels.popleft(), "level"), "correct": batch.correct(logits)}

    def illustrate(self, batch: Batch, rows: pd.DataFrame) -> Iterator[tuple[str, Tensor]]:
        for (level, images), correct in zip(self.perturb(batch), rows["correct"], strict=False):
            caption = ", ".join(
                f"{name} {_text(value)}" for name, value in self._columns(level, self.level_name).items()
            )
            yield f"{caption[:1].upper()}{caption[1:]}{'' if correct else ': misread'}", images[0]

    def summarize(self, rows: pd.DataFrame) -> Section:
        if "level" not in rows or rows.duplicated(["id", "level"]).any():
            raise AuditError("perturb must yield each level once, as a number or a name, or else define summarize")
        by_image = RowsByImage(rows, "level")
        score, levels, drops = by_image.info.score, by_image.levels["level"].tolist(), by_image.drops
        table = pd.DataFrame({"place": range(len(levels)), "level": levels, "label": map(_text, levels)})
        table = table.assign(**stats.rate(by_image["correct"]).columns("accuracy"), **drops.columns("drop"))
        metrics = {"max_drop": drops.joint().maximum()}
        metrics |= drops.metrics(f"drop_{_text(level).replace(' ', '_')}" for level in levels)
        title = self.name.replace("-", " ")
        chart = Chart(
            table="levels", x="place", ticks="label", style="bars", series="drop", y_unit="points",
            title=f"{score.capitalize()} lost", y_label="Drop (percentage points)",
            x_label=self.level_name[:1].upper() + self.level_name[1:],
        )  # fmt: skip
        caption = f"The {score} lost at each {self.level_name}, with 95% intervals."
        return Section(
            finding=self._finding(score, metrics["max_drop"], _text(levels[drops.value.argmax()])),
            method=" ".join((type(self).__doc__ or "").split()),
            metrics=metrics,
            headlines=[Headline(metric="max_drop", label=f"Largest {score} drop from {title} (points)", unit="points")],
            figures=[Figure(name="drops", caption=caption, panels=[chart])],
            tables={"levels": table},
        )

    def _finding(self, score: str, largest: Metric, worst: str) -> str:
        if not largest.above(0):
            return f"No {self.level_name} that was tried measurably lowers {score}."
        return (
            f"{score.capitalize()} falls by up to {largest.value_text('points')} points "
            f"({largest.interval_text('points')}); on this sample, most at {self.level_name} {worst}."
        )

    @staticmethod
    def _columns(level: Level, name: str) -> Mapping[str, Any]:
        return level if isinstance(level, Mapping) else {name: level}


def _text(level: Any) -> str:
    return f"{level:.10g}" if isinstance(level, float) else str(level)
