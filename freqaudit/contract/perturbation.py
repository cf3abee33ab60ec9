"""The commonest kind of probe: change the images, and count what the model still gets right."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

import pandas as pd
from torch import Tensor

from freqaudit.base.errors import AuditError, NeedsClassesError
from freqaudit.contract.batch import Batch
from freqaudit.contract.classifier import Classifier
from freqaudit.contract.probe import Columns, Probe, Run
from freqaudit.contract.rows import RowsByImage, verdicts
from freqaudit.contract.section import Chart, Figure, Headline, Section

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
        return len(run) * self.rival_levels(run)

    def rival_levels(self, run: Run) -> int:
        return sum(1 for _ in self.perturb(run.blank_batch()))

    def needs_classes(self, run: Run) -> bool:
        """It does if `perturb` reads the labels, or if the rows are gathered in a way of its own."""
        own = type(self)
        gathers_as_usual = own.measure is PerturbationProbe.measure and own.collect is Probe.collect
        if not gathers_as_usual and own.summarize_embeddings is PerturbationProbe.summarize_embeddings:
            return True
        try:
            deque(self.perturb(run.blank_batch()), maxlen=0)
        except NeedsClassesError:
            return True
        return False

    def measure(self, batch: Batch, model: Classifier) -> Iterator[Columns]:
        levels: deque[Level] = deque()

        def variants() -> Iterator[Tensor]:
            for level, images in self.perturb(batch):
                if len(images) != len(batch):
                    raise AuditError(f"perturb gave {len(images)} images for a batch of {len(batch)}")
                levels.append(level)
                yield images

        for outputs in model.each(variants()):
            yield {**self._columns(levels.popleft(), "level"), **batch.outcome(outputs)}

    def illustrate(self, batch: Batch, rows: pd.DataFrame) -> Iterator[tuple[str, Tensor]]:
        for (level, images), verdict in zip(self.perturb(batch), verdicts(rows), strict=False):
            caption = _in_words(self._columns(level, self.level_name))
            yield f"{caption[:1].upper()}{caption[1:]}{verdict}", images[0]

    def summarize(self, rows: pd.DataFrame) -> Section:
        if "level" not in rows or rows.duplicated(["id", "level"]).any():
            raise AuditError("perturb must yield each level once, as a number or a name, or else define summarize")
        by_image = RowsByImage(rows, "level")
        score, levels, drops = by_image.info.score, by_image.levels["level"].tolist(), by_image.drops
        labels, accuracy, title = list(map(_text, levels)), by_image.accuracy, self.name.replace("-", " ")
        table = pd.DataFrame({"place": range(len(levels)), "level": levels, "label": labels})
        table = table.assign(**accuracy.columns("accuracy"), **drops.columns("drop"))
        by_level = by_image.level_metrics([label.replace(" ", "_") for label in labels])
        metrics = {"max_drop": drops.joint().maximum(better="lower")}
        metrics |= {name: metric for name, metric in by_level.items() if name.startswith("drop_")}
        metrics["min_accuracy"] = accuracy.joint().minimum(better="higher")
        left = Chart(
            table="levels", x="place", ticks="label", style="bars", series="accuracy", y_unit="percent",
            title=f"{score.capitalize()} that is left", y_label=score.capitalize(), y_marks=by_image.clean_mark,
            x_label=self.level_name[:1].upper() + self.level_name[1:],
        )  # fmt: skip
        lost = left.showing("drop", f"{score.capitalize()} lost", "Drop (points)", y_unit="points", y_marks={})
        caption = f"The {score} left and lost at each {self.level_name}, with 95% intervals."
        return Section(
            finding=self._finding(by_image, labels),
            method=" ".join((type(self).__doc__ or "").split()),
            metrics=metrics,
            level_metrics=by_level,
            headlines=[
                Headline(metric="min_accuracy", label=f"Lowest {score} with {title}", unit="percent", lead=True),
                Headline(
                    metric="max_drop", label=f"Largest {score} drop from {title} (points)", unit="points", judged=False
                ),
            ],
            figures=[Figure(name="drops", caption=caption, panels=[left, lost])],
            tables={"levels": table},
        )

    def summarize_embeddings(self, rows: pd.DataFrame) -> Section:
        by = [column for column in rows if column not in ("id", "apart", "shift")]
        by_image, title = RowsByImage(rows, *by), self.name.replace("-", " ")
        shift, table = by_image.shift, by_image.levels[by]
        labels = [" ".join(map(_text, level)) for level in table.itertuples(index=False)]
        words = [_in_words(level) for level in table.rename(columns={"level": self.level_name}).to_dict("records")]
        by_level = by_image.level_metrics([label.replace(" ", "_") for label in labels])
        least = f", and least at {words[shift.value.argmin()]} ({shift.value.min():.1%})" * (len(words) > 1)
        chart = Chart(
            table="levels", x="place", ticks="label", style="bars", series="shift", y_unit="percent", y_label="Shift",
            title="How far the embedding moves", x_label=self.level_name.capitalize() if by == ["level"] else "",
        )  # fmt: skip
        label = f"Largest shift from {title}"
        return Section(
            finding=f"The embedding shifts most at {words[shift.value.argmax()]} ({shift.value.max():.1%}){least}.",
            method=" ".join((type(self).__doc__ or "").split()),
            metrics={"max_shift": shift.joint().maximum(better="lower")} | by_level,
            level_metrics=by_level,
            headlines=[Headline(metric="max_shift", label=label, unit="percent", lead=True)],
            figures=[Figure(name="shifts", caption="The shift under each change, with 95% intervals.", panels=[chart])],
            tables={"levels": table.assign(place=table.index, label=labels, **shift.columns("shift"))},
        )

    def _finding(self, by_image: RowsByImage, labels: list[str]) -> str:
        score, left, is_clear = by_image.info.score, by_image.accuracy.value, by_image.drops.joint().low > 0
        if not is_clear.any():
            return f"No {self.level_name} that was tried measurably lowers {score}; the lowest is {left.min():.0%}."
        finding = f"{score.capitalize()} falls from {by_image.clean.mean():.0%} to {left.min():.0%} at "
        finding += f"{self.level_name} {labels[left.argmin()]}"
        if len(labels) == 1:
            return f"{finding}."
        mildest = f"at {self.level_name} {labels[left.argmax()]}"
        return f"{finding}, and " + (
            f"to {left.max():.0%} even {mildest}." if is_clear.all() else f"is {left.max():.0%} {mildest}."
        )

    @staticmethod
    def _columns(level: Level, name: str) -> Mapping[str, Any]:
        return level if isinstance(level, Mapping) else {name: level}


def _in_words(level: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {_text(value)}" for name, value in level.items())


def _text(level: Any) -> str:
    return f"{level:.10g}" if isinstance(level, float) else str(level)
