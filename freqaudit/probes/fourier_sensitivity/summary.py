"""fourier-sensitivity's section: its metrics, figure and finding."""

import math
from dataclasses import dataclass

import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, SampleInfo, Section, SpectrumMap
from freqaudit.probes.fourier_sensitivity.directions import directions_within
from freqaudit.probes.fourier_sensitivity.heat_map import HeatMap, heat_map
from freqaudit.probes.fourier_sensitivity.rates import (
    RANGES,
    Standout,
    radial_table,
    rates_by_orientation,
    rates_by_range,
)
from freqaudit.probes.fourier_sensitivity.trials import Trials, read_trials
from freqaudit.probes.wording import listed

# How many pixels apart each range's stripes are. That holds at any size of image, since the ranges end at N/6 and N/3.
_SPACING_OF_RANGE = {"low": "over 6", "mid": "3–6", "high": "under 3"}
_LEAST_SCALE = 5  # The colour scale covers at least this many margins of error, so that noise never spans it.
_GUIDE = (
    "Each point of the map is one set of stripes, finer with its distance from the centre. Points to the left and "
    "right are vertical stripes, and points above and below are horizontal ones. Bright areas do harm. Opposite points "
    "are the same stripes, so the map is symmetric. Adding stripes asks what can mislead the model, and removing a "
    "band asks what it needs, so the two often peak at different sizes. Here the radius is the straight distance from "
    "the centre, whereas bands by default count cycles down plus cycles across."
)


@dataclass(frozen=True)
class _Wording:
    """The texts that differ by the kind of harm."""

    quantity: str
    """What the figure shows."""
    short_quantity: str
    """The same, where a caption names it again."""
    margin: str
    """A cell's margin of error."""
    finding: str
    finding_with_standout: str
    first_range: str
    """The first item of a finding's `{ranges}`."""
    later_range: str
    """Each further item."""


_WORDING_BY_HARM = {
    "drop": _Wording(
        quantity="{failure} rate",
        short_quantity="rate",
        margin="±{points:.0f} points",
        finding="Adding stripes of ±{amplitude:.0f} grey levels leaves {ranges}.",
        finding_with_standout="Adding stripes of ±{amplitude:.0f} grey levels leaves {ranges}; "
        "{standout.orientation} ones do {standout.extent} harm.",
        first_range="{left:.0%} {score} if they are {spacing} pixels apart",
        later_range="{left:.0%} if {spacing}",
    ),
    "shift": _Wording(
        quantity="shift",
        short_quantity="shift",
        margin="±{points:.2g} points",
        finding="Adding stripes of ±{amplitude:.0f} grey levels shifts the embedding {ranges}.",
        finding_with_standout="Adding stripes of ±{amplitude:.0f} grey levels shifts the embedding {ranges}; "
        "{standout.orientation} ones shift it {standout.extent}.",
        first_range="{harm:.1%} if they are {spacing} pixels apart",
        later_range="{harm:.1%} if {spacing}",
    ),
}


def summarize_waves(rows: pd.DataFrame, window: int | None, norm: float) -> Section:
    """Return the section on the harm that waves of L2 length `norm` do, by their spacing and orientation."""
    info = SampleInfo.of(rows)
    outcome = info.outcome
    trials = read_trials(rows, outcome)
    harm_map = heat_map(trials, info.shape, window)
    by_range = rates_by_range(trials, info)
    by_orientation, standout = rates_by_orientation(trials, window, info)

    untried = dict.fromkeys(RANGES, Metric.undefined("no direction was tried in this range", 0))
    rates = untried | by_range | by_orientation
    headlines = [
        Headline(
            metric=f"{trials.column}_{name}",
            label=f"{outcome.failure_name.capitalize()} with added stripes {_SPACING_OF_RANGE[name]} pixels apart",
            unit="percent",
        )
        for name in by_range
    ]
    return Section(
        finding=_finding(by_range, standout, norm, info),
        method=_method(trials, harm_map, window, info),
        metrics={f"{trials.column}_{name}": rate for name, rate in rates.items()},
        headlines=headlines,
        figures=[_figure(rows, harm_map, trials.column, info)],
        tables={"map": harm_map.table, "radial": radial_table(trials, window, info)},
    )


def _finding(by_range: dict[str, Metric], standout: Standout | None, norm: float, info: SampleInfo) -> str:
    wording = _WORDING_BY_HARM[info.outcome.harm_name]
    ranges = []
    for index, (name, rate) in enumerate(by_range.items()):
        harm = rate.value or 0
        template = wording.first_range if index == 0 else wording.later_range
        ranges.append(
            template.format(harm=harm, left=1 - harm, score=info.outcome.name, spacing=_SPACING_OF_RANGE[name])
        )
    amplitude = 255 * norm * math.sqrt(2 / math.prod(info.shape))  # A cosine's peak is √2 times its root mean square.
    template = wording.finding if standout is None else wording.finding_with_standout
    return template.format(amplitude=amplitude, ranges=listed(ranges), standout=standout)


def _method(trials: Trials, harm_map: HeatMap, window: int | None, info: SampleInfo) -> str:
    tried = len(trials.harm) // trials.image_count
    available = len(directions_within(info.shape, window))
    side = min(info.shape)
    method = (
        "One wave is added to an image, with a random sign for each channel, and the result is clipped (Yin et al., "
        f"2019). Each image gets {tried:,} of {available:,} directions at random. The "
        f"three ranges of spacing part at Euclidean radii of {side / 6:.3g} and {side / 3:.3g} cycles per image. "
        "Adding asks what can mislead the model, and removing a band what it needs, so they may peak at other sizes."
    )
    if harm_map.smoothing_width is None:
        return method
    return f"{method} The map is smoothed over about {harm_map.smoothing_width:.2g} cycles, by cross-validation."


def _figure(rows: pd.DataFrame, harm_map: HeatMap, column: str, info: SampleInfo) -> Figure:
    """Return the figure of the map beside the harm by radius. `column` is the harm's name in both tables."""
    wording = _WORDING_BY_HARM[info.outcome.harm_name]
    quantity = wording.quantity.format(failure=info.outcome.failure_name)
    cells = harm_map.table
    margin = float((cells[f"{column}_high"] - cells[f"{column}_low"]).median()) / 2
    by_direction = SpectrumMap(
        table="map",
        value="shown",
        shape=info.shape,
        title=f"{quantity.capitalize()} by direction",
        unit="percent",
        top=max(cells["shown"].max(), min(1, _LEAST_SCALE * margin)),
    )
    by_radius = Chart(
        table="radial",
        x="radius",
        series={column: "With stripes" if info.labelled else None},
        title=f"{quantity.capitalize()} by frequency",
        x_label="Cycles per image",
        y_label=quantity.capitalize(),
        y_unit="percent",
        y_marks={"Without": 1 - float(rows["clean_correct"].mean())} if info.labelled else {},
    )

    margin_text = wording.margin.format(points=100 * margin)
    if harm_map.smoothing_width is None:
        left = f"Left: the {quantity} with added stripes of each spacing and orientation, to about {margin_text}."
    else:
        left = (
            f"Left: the {quantity} with added stripes of each spacing and orientation, to about {margin_text}, "
            "and without features that could be noise."
        )
    right = f"Right: the unsmoothed {wording.short_quantity} by distance from the centre, with 95% intervals."
    caption = f"{left} The coarsest are at the centre. {right}"
    return Figure(name="map", caption=caption, guide=_GUIDE, panels=[by_direction, by_radius])
