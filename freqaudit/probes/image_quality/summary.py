"""image-quality's metrics, table, figure and finding."""

from collections.abc import Callable
from dataclasses import dataclass

from freqaudit import Chart, Figure, Headline, RowsByImage, Section
from freqaudit.probes.wording import listed

KINDS = {
    "jpeg": "JPEG quality {:g}",
    "shrink": "{:g}× shrinking",
    "blur": "{:g}-pixel blur",
    "noise": "noise of {:g}/255",
}
"""Each kind of change, with the words for one of its levels."""

_LEAST_DROP_THAT_MATTERS = 0.05
_METHOD = (
    "Each change is made to the 8-bit image that the model gets: Pillow's JPEG encoder, with 4:2:0 colour; its "
    "bicubic resize, down and up again; a Gaussian blur of that standard deviation; and clipped Gaussian noise."
)
_GUIDE_TO_LEVELS = (
    "JPEG quality 75 is the default of Pillow and libjpeg. Shrinking by 2 stands for an image that arrives with half "
    "the pixels across that the model takes. 10/255 is a deviation of 10 grey levels."
)


def level_in_words(kind: str, level: float) -> str:
    return KINDS[kind].format(level)


class _Levels:
    """The levels that were tried. A level's place is its index among them all."""

    def __init__(self, by_image: RowsByImage) -> None:
        table = by_image.levels[["kind", "level"]]
        self.names = [f"{kind}_{level:g}" for kind, level in table.to_numpy()]
        """Each level's name within a metric's name."""
        self.words = [level_in_words(kind, level) for kind, level in table.to_numpy()]
        """Each level's name within a sentence."""
        self.table = table.assign(place=table.index, label=self.words)
        self.places_by_kind = sorted(places.tolist() for places in table.groupby("kind").indices.values())
        """The places of each kind's levels, mildest first."""
        self.middle_places = [places[(len(places) - 1) // 2] for places in self.places_by_kind]
        """The place of each kind's middle level. Of two in the middle, it is the milder."""


def summarize_levels(by_image: RowsByImage) -> Section:
    """Return the section on the outcome at each level. The middle level of each kind is a headline."""
    outcome = by_image.info.outcome
    wording = _WORDING_BY_HARM[outcome.harm_name]
    levels = _Levels(by_image)
    level_metrics = by_image.level_metrics(levels.names)
    headlines = [
        Headline(
            metric=f"{outcome.metric_name}_{levels.names[place]}",
            label=f"{outcome.name.capitalize()} with {levels.words[place]}",
            unit="percent",
            lead=True,
        )
        for place in levels.middle_places
    ]
    chart = Chart(
        table="levels",
        x="place",
        ticks="label",
        style="bars",
        series=outcome.metric_name,
        title=outcome.chart_title,
        x_label="",
        y_label=outcome.name.capitalize(),
        y_unit="percent",
        y_marks=by_image.clean_mark,
    )
    figure = Figure(
        name=wording.figure_name,
        caption=f"The {outcome.name} under each change, with 95% intervals.",
        guide=f"{wording.guide_to_bars} {_GUIDE_TO_LEVELS}",
        panels=[chart],
    )
    return Section(
        finding=wording.finding(by_image, levels),
        method=_METHOD,
        metrics={headline.metric: level_metrics[headline.metric] for headline in headlines} | outcome.worst(by_image),
        level_metrics=level_metrics,
        headlines=headlines,
        figures=[figure],
        tables={"levels": levels.table.assign(**outcome.columns(by_image))},
    )


def _finding_on_drops(by_image: RowsByImage, levels: _Levels) -> str:
    """Return a finding that names each kind's mildest level whose drop clearly matters."""
    matters = by_image.drops.joint().low > _LEAST_DROP_THAT_MATTERS
    mildest = []
    for places in levels.places_by_kind:
        harmful_places = [place for place in places if matters[place]]
        if harmful_places:
            mildest.append(levels.words[harmful_places[0]])

    cost = f"over {100 * _LEAST_DROP_THAT_MATTERS:.0f} points of {by_image.info.outcome.name}"
    if not mildest:
        accuracy = by_image.accuracy.value
        harshest = levels.words[accuracy.argmin()]
        return f"No change tried clearly costs {cost}; {harshest} left least, {accuracy.min():.0%}."
    if len(mildest) == 1:
        return f"The mildest change to clearly cost {cost}: {mildest[0]}. Avoid it, or train with it."
    return f"The mildest changes to clearly cost {cost}: {listed(mildest)}. Avoid them, or train with them."


def _finding_on_shifts(by_image: RowsByImage, levels: _Levels) -> str:
    shifts = by_image.shift.value
    return f"Of the changes tried, {levels.words[shifts.argmax()]} shifts the embedding most: {shifts.max():.0%}."


@dataclass(frozen=True)
class _Wording:
    """What differs by the kind of harm."""

    finding: Callable[[RowsByImage, _Levels], str]
    figure_name: str
    guide_to_bars: str


_WORDING_BY_HARM = {
    "drop": _Wording(
        finding=_finding_on_drops,
        figure_name="levels",
        guide_to_bars="Each bar is the result with one change made to every image, at the size that the model sees, "
        "and the dashed line is the result without.",
    ),
    "shift": _Wording(
        finding=_finding_on_shifts,
        figure_name="shifts",
        guide_to_bars="Each bar is the result with one change made to every image, at the size that the model sees.",
    ),
}
