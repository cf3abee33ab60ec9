"""The probe shape-bias, after Geirhos, Rubisch, Michaelis, Bethge, Wichmann and Brendel (2019)."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import Field
from torch import Tensor

from freqaudit import Chart, Classifier, Columns, Figure, Headline, Metric, Probe, Run, SampleInfo, Section, stats
from freqaudit_human_reference import people
from freqaudit_human_reference.categories import CATEGORIES, CHANCE, LACKS_THE_CLASSES, can_decide, decisions
from freqaudit_human_reference.stimuli import PUBLISHED, Cues, Stimuli

_METHOD = (
    "The model sees images that have the shape of one category and the texture of another, whole, and chooses among 16 "
    "categories. Shape bias is its decisions for the shape over those for either cue, and the interval resamples the "
    "textures. These are not the audit's sample: the images and the people's answers are from Geirhos et al. (2019) "
    "and their observers, CC BY 4.0."
)
_GUIDE = (
    "Each image was made by painting one thing's texture over another's outline, such as a cat with an elephant's "
    "skin. Images that were taken for neither are left out. The painting also changes colours and backgrounds, so a "
    "low value does not show that the model goes by texture on ordinary photographs."
)


class ShapeBias(Probe):
    """Whether the model goes by the shape or the texture of images in which the two disagree, beside people.

    It uses 1,200 images of its own, which it downloads once, and needs a zero-shot model or ImageNet's classes.
    """

    name = "shape-bias"
    cost = "1,200 passes, whatever the sample"
    prompts = CATEGORIES
    source: ClassVar[Stimuli] = PUBLISHED

    stimuli: Path | None = Field(None, exclude=True)
    """A copy of rgeirhos/texture-vs-shape, or of its folder of images, in place of the download."""

    def resolve(self, run: Run) -> Self:
        """Fetch and check the images now, so that a failed download stops the audit before its passes."""
        self.conflicting_images(run)
        return self

    def passes(self, run: Run) -> int:
        return len(self.conflicting_images(run))

    def collect(self, run: Run) -> pd.DataFrame:
        """Return a row for each image, with its cues and the model's decision. A model that can't decide gets none."""
        images = self.conflicting_images(run)
        if not images:
            return pd.DataFrame()
        rows = run.sweep_files(self.measure, images)
        cues = pd.DataFrame([Cues.of(name) for name in rows["id"]])
        return rows.join(cues).assign(decision=np.array(CATEGORIES)[rows["decision"]])

    def measure(self, images: Tensor, model: Classifier) -> Iterator[Columns]:
        yield {"decision": next(decisions(model, [images]))}

    def summarize(self, rows: pd.DataFrame) -> Section:
        if rows.empty:
            return Section(finding=f"Not measured: {LACKS_THE_CLASSES}.")
        choices = rows.assign(
            for_shape=rows["decision"] == rows["shape"], for_texture=rows["decision"] == rows["texture"]
        )
        for_shape = int(choices["for_shape"].sum())
        for_texture = int(choices["for_texture"].sum())
        counts = {
            "shape_decisions": Metric(value=for_shape, n=len(rows)),
            "texture_decisions": Metric(value=for_texture, n=len(rows)),
        }
        for_either_cue = stats.rate(choices["for_shape"] | choices["for_texture"]).metric()
        # A guess has two ways to hit a cue: the shape's category and the texture's.
        if not for_either_cue.above(2 * CHANCE):
            reason = "the model chose the shape or the texture no more often than chance would"
            metrics = {"shape_bias": Metric.undefined(reason, len(rows))} | counts
            return Section(finding=f"There is no shape bias to give: {reason}.", method=_METHOD, metrics=metrics)

        bias = _estimate_bias(choices, SampleInfo.of(rows))
        label = f"Chose shape over texture (people: {people.SHAPE_BIAS:.0%})"
        return Section(
            finding=_finding(bias, for_shape=for_shape, for_texture=for_texture),
            method=_METHOD,
            metrics={"shape_bias": bias} | counts,
            headlines=[Headline(metric="shape_bias", label=label, unit="percent")],
            figures=[_figure()],
            tables={
                "beside_people": _table_beside_people(bias),
                "categories": choices.groupby("shape", as_index=False)[["for_shape", "for_texture"]].sum(),
            },
        )

    def conflicting_images(self, run: Run) -> dict[str, Path]:
        """Return the files whose shape and texture disagree, by name. A model that can't decide needs none."""
        if not can_decide(run.model):
            return {}
        files = self.source.files(self.stimuli)
        return {name: file for name, file in files.items() if Cues.of(name).disagree}


def _estimate_bias(choices: pd.DataFrame, info: SampleInfo) -> Metric:
    """Return S / (S + T), for S decisions for the shape and T for the texture (Geirhos et al., 2019).

    Images that share a texture tend to go the same way, so the bootstrap's unit is the texture.
    """
    counts_by_texture = choices.groupby("texture_image")[["for_shape", "for_texture"]].sum().to_numpy()
    usual_count = counts_by_texture.sum(axis=1).mean()
    # The interval allows for two textures that the set may lack: one whose images are all taken for their shape, and
    # one whose images are all taken for their texture.
    extremes = [(usual_count, 0), (0, usual_count)]
    return info.bootstrap(counts_by_texture, _share_for_shape, extremes=extremes, bounds=(0, 1)).metric()


def _share_for_shape(counts: stats.Floats) -> stats.Floats:
    """Return S / (S + T) for each draw, from `counts`, which has a row (S, T) for each."""
    return counts[:, 0] / counts.sum(axis=1)


def _finding(bias: Metric, *, for_shape: int, for_texture: int) -> str:
    lowest, highest = people.SHAPE_BIAS_RANGE
    return (
        f"On images whose shape and texture disagree, it chose the shape {bias.value:.0%} of the time "
        f"({for_shape:,} against {for_texture:,}), and people {people.SHAPE_BIAS:.0%} (from {lowest:.0%} to "
        f"{highest:.0%}); the images are artificial, and the measure is contested."
    )


def _table_beside_people(bias: Metric) -> pd.DataFrame:
    lowest, highest = people.SHAPE_BIAS_RANGE
    return pd.DataFrame(
        [(0, "Model", bias.value, bias.low, bias.high), (1, "People", people.SHAPE_BIAS, lowest, highest)],
        columns=["place", "who", "shape_bias", "shape_bias_low", "shape_bias_high"],
    )


def _figure() -> Figure:
    chart = Chart(
        table="beside_people",
        x="place",
        ticks="who",
        style="bars",
        series="shape_bias",
        title="Decisions for the shape, not the texture",
        x_label="",
        y_label="Share of the decisions",
        y_unit="percent",
    )
    caption = "The model's line is its 95% interval, and people's is the range of ten observers."
    return Figure(name="people", caption=caption, panels=[chart], guide=_GUIDE)
