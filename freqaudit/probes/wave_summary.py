"""fourier-sensitivity's metrics, tables, figure and finding."""

from dataclasses import dataclass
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
from freqaudit.probes.error_map import estimate_map

_WORDS = dict(zip(RANGES, ("low", "middle", "high"), strict=True))


@dataclass(frozen=True)
class _Trials:
    info: SampleInfo
    image: Ints
    u: Ints
    v: Ints
    error: Floats

    def tally(self, groups: Ints) -> tuple[Ints, Floats]:
        """The groups that have trials, and each image's errors and trials in each of them."""
        present, column = np.unique(groups, return_inverse=True)
        counts = np.zeros((self.image.max() + 1, 2, len(present)))
        np.add.at(counts[:, 0], (self.image, column), self.error)
        np.add.at(counts[:, 1], (self.image, column), 1)
        return present, counts

    def error_rates(self, counts: Floats) -> stats.Estimate:
        extremes = _extremes(counts, [np.zeros(counts.shape[2]), np.ones(counts.shape[2])])
        return stats.bootstrap(counts, _rates, seed=self.info.seed, extremes=extremes, bounds=(0, 1))


def _rates(means: Floats) -> Floats:
    return means[:, 0] / means[:, 1]


def _extremes(counts: Floats, patterns: list[Floats]) -> list[Floats]:
    """Images that fail every trial where a pattern is 1, and none elsewhere."""
    trials = counts[:, 1].sum(axis=0) / np.count_nonzero(counts[:, 1], axis=0)
    return [np.stack([pattern * trials, trials]) for pattern in patterns]


def summarize_waves(rows: pd.DataFrame, window: int | None) -> Section:
    info = SampleInfo.of(rows)
    image, ids = pd.factorize(rows["id"])
    trials = _Trials(info, image, rows["u"].to_numpy(), rows["v"].to_numpy(), 1.0 - rows["correct"].to_numpy())
    present, counts = trials.tally(range_of(trials.u, trials.v, info.shape))
    rates = trials.error_rates(counts)
    names = [RANGES[index] for index in present]
    metrics = {f"error_{name}": Metric.undefined("no direction was tried in this range", 0) for name in RANGES}
    metrics |= {f"error_{name}": rates.metric(column) for column, name in enumerate(names)}
    clean_error = 1 - float(rows.drop_duplicates("id")["clean_correct"].mean())

    directions = directions_within(info.shape, window)
    table, width = _map_table(trials, directions, stratified=window is None)
    word = "error" if info.labelled else "disagreement"
    smoothed = f" The map is smoothed over {width:.2g} cycles, chosen by cross-validation." if width else ""
    return Section(
        finding=_finding(names, metrics, _clear_order(counts, names, info.seed), clean_error, info),
        method=(
            f"One wave is added to an image, with a random sign for each channel, and the result is clipped (Yin et "
            f"al., 2019). Each image gets {len(rows) // len(ids):,} of {len(directions):,} directions. Low is a radius "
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
        figures=[_figure(info, word, clean_error, smoothed=bool(width))],
        tables={"map": table, "radial": _radial_table(trials, directions, window)},
    )


def _map_table(trials: _Trials, directions: Ints, *, stratified: bool) -> tuple[pd.DataFrame, float]:
    shape, (u, v) = trials.info.shape, directions.T
    images = trials.image.max() + 1
    if len(trials.error) == images * len(directions):
        grid: Floats = np.zeros(shape)
        width = 0.0
        np.add.at(grid, (trials.u, trials.v), trials.error)
        grid /= images
    else:
        ranges = range_of(trials.u, trials.v, shape) * stratified
        weight = np.bincount(range_of(u, v, shape) * stratified)[ranges] / np.bincount(ranges)[ranges]
        grid, width = estimate_map(trials.image, trials.u, trials.v, trials.error, weight, shape)
    return pd.DataFrame({"u": u, "v": v, "error": grid[u, v]}), width


def _radial_table(trials: _Trials, directions: Ints, window: int | None) -> pd.DataFrame:
    shape = trials.info.shape
    every_radius = fourier.radius(directions[:, 0], directions[:, 1], shape)
    # Without a window the ranges are sampled at different rates, so no ring may straddle two of them.
    edges = np.arange(1, 10) * min(shape) / 18 if window is None else np.arange(1, 10) * every_radius.max() / 10
    rings, counts = trials.tally(np.searchsorted(edges + 1e-9, fourier.radius(trials.u, trials.v, shape)))
    ring_of_direction = np.searchsorted(edges + 1e-9, every_radius)
    radius = [every_radius[ring_of_direction == ring].mean() for ring in rings]
    return pd.DataFrame({"radius": radius, **trials.error_rates(counts).columns("error")})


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


def _figure(info: SampleInfo, word: str, clean_error: float, *, smoothed: bool) -> Figure:
    label = f"{word.capitalize()} rate"
    estimated = ", estimated by smoothing, which can hide narrow peaks" if smoothed else ""
    return Figure(
        name="map",
        caption=(
            f"Left: the {word} rate with one added wave of each frequency and orientation{estimated}. The lowest "
            "frequencies are at the centre. Right: the unsmoothed rate by distance from the centre, with 95% intervals."
        ),
        panels=[
            SpectrumMap(
                table="map",
                value="error",
                shape=info.shape,
                title=f"{label} by direction",
                unit="percent",
            ),
            Chart(
                table="radial",
                x="radius",
                series=[
                    Series(
                        y="error", low="error_low", high="error_high", label="With a wave" if info.labelled else None
                    )
                ],
                title=f"{label} by frequency",
                x_label="Cycles per image",
                y_label=label,
                y_unit="percent",
                y_marks={"Without": clean_error} if info.labelled else {},
            ),
        ],
    )
