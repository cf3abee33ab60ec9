"""fourier-sensitivity's metrics, tables, figure and finding."""

from itertools import permutations

import numpy as np
import pandas as pd

from freqaudit import (
    Chart,
    Figure,
    Headline,
    Metric,
    SampleInfo,
    Section,
    Series,
    SpectrumMap,
    fourier,
    stats,
)
from freqaudit.fourier import Floats, Ints
from freqaudit.probes.directions import RANGES, directions_within, range_of
from freqaudit.probes.heat_map import HeatMap, heat_map
from freqaudit.probes.trials import Trials

_WORDS = dict(zip(RANGES, ("low", "middle", "high"), strict=True))


def _tally(trials: Trials, group_of_cell: Ints) -> tuple[Ints, Floats]:
    """The groups of directions that have trials, and each image's errors and trials in each of them."""
    size = (trials.image.max() + 1, group_of_cell.max() + 1)
    slots = np.ravel_multi_index((trials.image, group_of_cell[trials.u, trials.v]), size)
    counts = np.stack([np.bincount(slots, w, size[0] * size[1]).reshape(size) for w in (trials.error, None)], axis=1)
    present = np.flatnonzero(counts[:, 1].any(axis=0))
    return present, counts[:, :, present].astype(float)


def _error_rates(counts: Floats, seed: int) -> stats.Estimate:
    extremes = _extremes(counts, [np.zeros(counts.shape[2]), np.ones(counts.shape[2])])
    return stats.bootstrap(counts, _rates, seed=seed, extremes=extremes, bounds=(0, 1))


def _rates(means: Floats) -> Floats:
    return means[:, 0] / means[:, 1]


def _extremes(counts: Floats, patterns: list[Floats]) -> list[Floats]:
    """Images that fail every trial where a pattern is 1, and none elsewhere."""
    trials = counts[:, 1].sum(axis=0) / np.count_nonzero(counts[:, 1], axis=0)
    return [np.stack([pattern * trials, trials]) for pattern in patterns]


def summarize_waves(rows: pd.DataFrame, window: int | None) -> Section:
    info = SampleInfo.of(rows)
    heat = heat_map(rows, info.shape, window)
    # Targeted trials went where errors were expected, so they stay out of the rates.
    survey = Trials.of(rows, info.shape, ~rows["targeted"].to_numpy())
    present, counts = _tally(survey, range_of(*fourier.frequencies(info.shape), info.shape))
    rates = _error_rates(counts, info.seed)
    names = [RANGES[index] for index in present]
    metrics = {f"error_{name}": Metric.undefined("no direction was tried in this range", 0) for name in RANGES}
    metrics |= {f"error_{name}": rates.metric(column) for column, name in enumerate(names)}
    clean_error = 1 - float(rows["clean_correct"].mean())  # Every image has as many rows.

    directions = directions_within(info.shape, window)
    word = "error" if info.labelled else "disagreement"
    smoothed = f" The map is smoothed over about {heat.width:.2g} cycles, by cross-validation." if heat.width else ""
    if targeted := int(rows["targeted"].sum()) // len(counts):
        smoothed += f" Each image gets {targeted} more, chosen to find isolated peaks; these do not enter the rates."
    return Section(
        finding=_finding(names, metrics, _clear_order(counts, names, info.seed), clean_error, info),
        method=(
            f"One wave is added to an image, with a random sign for each channel, and the result is clipped (Yin et "
            f"al., 2019). Each image gets {len(survey.error) // len(counts):,} of {len(directions):,} directions "
            "at random. Low is a radius "
            f"of up to {min(info.shape) / 6:.3g} cycles per image, middle up to {min(info.shape) / 3:.3g}, and high "
            f"the rest.{smoothed}"
        ),
        metrics=metrics,
        headlines=[
            Headline(
                metric=f"error_{name}",
                label=f"{word.capitalize()} with a {_WORDS[name]}-frequency wave",
                unit="percent",
            )
            for name in names
        ],
        figures=[_figure(info, word, clean_error, heat)],
        tables={"map": heat.table, "peaks": heat.peaks, "radial": _radial_table(survey, directions, window, info.seed)},
    )


def _radial_table(trials: Trials, directions: Ints, window: int | None, seed: int) -> pd.DataFrame:
    shape = trials.shape
    every_radius = fourier.radius(directions[:, 0], directions[:, 1], shape)
    # Without a window the ranges are sampled at different rates, so no ring may straddle two of them.
    edges = np.arange(1, 10) * min(shape) / 18 if window is None else np.arange(1, 10) * every_radius.max() / 10
    rings, counts = _tally(trials, np.searchsorted(edges + 1e-9, fourier.radius(*fourier.frequencies(shape), shape)))
    ring_of_direction = np.searchsorted(edges + 1e-9, every_radius)
    radius = [every_radius[ring_of_direction == ring].mean() for ring in rings]
    return pd.DataFrame({"radius": radius, **_error_rates(counts, seed).columns("error")})


def _clear_order(counts: Floats, names: list[str], seed: int) -> list[tuple[str, str]]:
    """The pairs of ranges in which the first has more errors, by simultaneous paired intervals."""
    if len(names) < 2:
        return []
    first, second = np.array(list(permutations(range(len(names)), 2))).T
    gaps = stats.bootstrap(
        counts,
        lambda means: _rates(means)[:, first] - _rates(means)[:, second],
        seed=seed,
        extremes=_extremes(counts, list(np.eye(len(names)))),
        level=stats.simultaneous(len(first) // 2),
    )
    return [(names[a], names[b]) for a, b, low in zip(first, second, gaps.low, strict=True) if low > 0]


def _finding(
    names: list[str],
    metrics: dict[str, Metric],
    order: list[tuple[str, str]],
    clean_error: float,
    info: SampleInfo,
) -> str:
    rates = _joined([f"{metrics[f'error_{name}'].value:.0%} at {_WORDS[name]}" for name in names])
    opening = f"With one wave added, the error rate is {rates} frequencies, against {clean_error:.0%} without"
    if not info.labelled:
        opening = f"With one wave added, the share of predictions that change is {rates} frequencies"
    if not order:
        return f"{opening}; this sample does not tell the ranges apart." if names[1:] else f"{opening}."
    # Name the ranges that beat the most others; each of them beats each of those.
    beaten = {name: [lesser for greater, lesser in order if greater == name] for name in names}
    most = max(beaten.values(), key=len)
    worst = [name for name in names if beaten[name] == most]
    greater, lesser = (_joined([_WORDS[name] for name in group]) for group in (worst, most))
    return f"{opening}; {greater} frequencies do more harm than {lesser} ones."


def _joined(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _figure(info: SampleInfo, word: str, clean_error: float, heat: HeatMap) -> Figure:
    label = f"{word.capitalize()} rate"
    margin = float((heat.table["error_high"] - heat.table["error_low"]).median()) / 2
    estimated = f", {'estimated by smoothing ' if heat.width else ''}to about ±{100 * margin:.0f} points"
    rings = " Rings mark single directions that were found to differ from their neighbours." * (len(heat.peaks) > 0)
    return Figure(
        name="map",
        caption=(
            f"Left: the {word} rate with one added wave of each frequency and orientation{estimated}. The lowest "
            f"frequencies are at the centre.{rings} Right: the unsmoothed rate by distance from the centre, with 95% "
            "intervals."
        ),
        guide=(
            "Each point of the map is one wave. Its distance from the centre is how fine the stripes are. Points to "
            "the left and right are upright stripes, and points above and below are level ones. Bright areas are "
            "waves that do harm. Opposite points are the same wave, so the map is symmetric. Where it is smoothed, "
            "trust broad areas and the ringed points, and not small blotches."
        ),
        panels=[
            SpectrumMap(
                table="map",
                value="error",
                marks="peaks",
                shape=info.shape,
                title=f"{label} by direction",
                unit="percent",
            ),
            Chart(
                table="radial",
                x="radius",
                series=[Series.of("error", "With a wave" if info.labelled else None)],
                title=f"{label} by frequency",
                x_label="Cycles per image",
                y_label=label,
                y_unit="percent",
                y_marks={"Without": clean_error} if info.labelled else {},
            ),
        ],
    )
