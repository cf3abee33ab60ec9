"""shape-bias: Geirhos, Rubisch, Michaelis, Bethge, Wichmann and Brendel (2019)."""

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
from freqaudit_human_reference.stimuli import PUBLISHED, Stimuli, cues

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
        self.conflicting_images(run)  # So that a failed download stops the audit before its passes.
        return self

    def passes(self, run: Run) -> int:
        return len(self.conflicting_images(run))

    def collect(self, run: Run) -> pd.DataFrame:
        if not (images := self.conflicting_images(run)):
            return pd.DataFrame()
        rows = run.sweep_files(self.measure, images)
        about = pd.DataFrame(map(cues, rows["id"]), columns=["shape", "texture", "texture_image"])
        return rows.join(about).assign(decision=np.array(CATEGORIES)[rows["decision"]])

    def measure(self, images: Tensor, model: Classifier) -> Iterator[Columns]:
        yield {"decision": next(decisions(model, [images]))}

    def summarize(self, rows: pd.DataFrame) -> Section:
        if rows.empty:
            return Section(finding=f"Not measured: {LACKS_THE_CLASSES}.")
        chose = rows.assign(**{f"for_{cue}": rows["decision"] == rows[cue] for cue in ("shape", "texture")})
        shapes, textures = (int(chose[f"for_{cue}"].sum()) for cue in ("shape", "texture"))
        counts = {"shape_decisions": Metric(value=shapes, n=len(rows))}
        counts |= {"texture_decisions": Metric(value=textures, n=len(rows))}
        if not stats.rate(chose["for_shape"] | chose["for_texture"]).metric().above(2 * CHANCE):
            reason = "the model chose the shape or the texture no more often than chance would"
            metrics = {"shape_bias": Metric.undefined(reason, len(rows))} | counts
            return Section(finding=f"There is no shape bias to give: {reason}.", method=_METHOD, metrics=metrics)
        # Images that share a texture tend to go the same way, so the texture is the unit.
        by_texture = chose.groupby("texture_image")[["for_shape", "for_texture"]].sum().to_numpy()
        extremes = list(np.eye(2) * by_texture.sum(axis=1).mean())
        bias = SampleInfo.of(rows).bootstrap(by_texture, _share_of_shapes, extremes=extremes, bounds=(0, 1)).metric()
        (low, high), theirs = people.SHAPE_BIAS_RANGE, people.SHAPE_BIAS
        beside = pd.DataFrame(
            [(0, "Model", bias.value, bias.low, bias.high), (1, "People", theirs, low, high)],
            columns=["place", "who", "shape_bias", "shape_bias_low", "shape_bias_high"],
        )
        by_shape = chose.groupby("shape", as_index=False)[["for_shape", "for_texture"]].sum()
        chart = Chart(
            table="beside_people", x="place", ticks="who", style="bars", series="shape_bias", y_unit="percent",
            title="Decisions for the shape, not the texture", x_label="", y_label="Share of the decisions",
        )  # fmt: skip
        caption = "The model's line is its 95% interval, and people's is the range of ten observers."
        return Section(
            finding=f"On images whose shape and texture disagree, it chose the shape {bias.value:.0%} of the time "
            f"({shapes:,} against {textures:,}), and people {theirs:.0%} (from {low:.0%} to {high:.0%}); the images "
            "are artificial, and the measure is contested.",
            method=_METHOD,
            metrics={"shape_bias": bias} | counts,
            headlines=[
                Headline(metric="shape_bias", label=f"Chose shape over texture (people: {theirs:.0%})", unit="percent")
            ],
            figures=[Figure(name="people", caption=caption, panels=[chart], guide=_GUIDE)],
            tables={"beside_people": beside, "categories": by_shape},
        )

    def conflicting_images(self, run: Run) -> dict[str, Path]:
        files = self.source.files(self.stimuli) if can_decide(run.model) else {}
        return {name: file for name, file in files.items() if len(set(cues(name)[:2])) == 2}


def _share_of_shapes(means: stats.Floats) -> stats.Floats:
    return means[:, 0] / means.sum(axis=1)
