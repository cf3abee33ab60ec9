"""fourier-sensitivity's metrics, tables, figure and finding."""

import math

import numpy as np
import pandas as pd

from freqaudit import (
    Chart,
    Figure,
    Headline,
    Metric,
    SampleInfo,
    Section,
    SpectrumMap,
    fourier,
    stats,
    with_sampling_noise,
)
from freqaudit.fourier import Floats, Ints
from freqaudit.probes.fourier_sensitivity.directions import directions_within, range_of
from freqaudit.probes.fourier_sensitivity.heat_map import Trials, heat_map

_RANGES = ("low", "mid", "high")
_SPACINGS = ("over 6", "3–6", "under 3")  # In pixels, at any size, since the ranges end at N/6 and N/3.
_ORIENTATIONS = ("vertical", "diagonal", "horizontal")
_LEAST_SCALE = 5  # Times a cell's margin of error, so that noise never spans the colours.
_GUIDE = (
    "Each point of the map is one set of stripes, finer with its distance from the centre. Points to the left and "
    "right are vertical stripes, and points above and below are horizontal ones. Bright areas do harm. Opposite points "
    "are the same stripes, so the map is symmetric. Adding stripes asks what can mislead the model, and removing a "
    "band asks what it needs, so the two often peak at different sizes. Here the radius is the straight distance from "
    "the centre, whereas bands by default count cycles down plus cycles across."
)


def summarize_waves(rows: pd.DataFrame, window: int | None, norm: float) -> Section:
    info = SampleInfo.of(rows)
    directions, side = directions_within(info.shape, window), min(info.shape)
    survey = Trials.of(rows)
    cells, width = heat_map(survey, info.shape, window)
    present, counts = _tally(survey, range_of(*fourier.frequencies(info.shape), info.shape))
    column = _column(info)
    spacings = {f"{column}_{_RANGES[index]}": _SPACINGS[index] for index in present}
    metrics = {f"{column}_{name}": Metric.undefined("no direction was tried in this range", 0) for name in _RANGES}
    metrics |= _error_rates(counts, info).metrics(spacings, better="lower")
    by_orientation, standing_out = _orientations(survey, window, info)

    values = {spacing: metrics[name].value or 0 for name, spacing in spacings.items()}
    left = [f"{1 - own:.0%} if {size}" if info.has_classes else f"{own:.1%} if {size}" for size, own in values.items()]
    effect, score = ("leaves", f" {info.score}") if info.has_classes else ("shifts the embedding", "")
    left[0] = left[0].replace(" if ", f"{score} if they are ") + " pixels apart"
    amplitude = 255 * norm * math.sqrt(2 / math.prod(info.shape))
    finding = f"Adding stripes of ±{amplitude:.0f} grey levels {effect} {_joined(left)}{standing_out}."
    method = (
        "One wave is added to an image, with a random sign for each channel, and the result is clipped (Yin et al., "
        f"2019). Each image gets {len(survey.error) // len(counts):,} of {len(directions):,} directions at random. The "
        f"three ranges of spacing part at Euclidean radii of {side / 6:.3g} and {side / 3:.3g} cycles per image. "
        "Adding asks what can mislead the model, and removing a band what it needs, so they may peak at other sizes."
    )
    method += f" The map is smoothed over about {width:.2g} cycles, by cross-validation." if width else ""

    error = "disagreement" if info.has_classes and not info.labelled else column
    label = f"{error.capitalize()} rate" if info.has_classes else "Shift"
    margin = float((cells[f"{column}_high"] - cells[f"{column}_low"]).median()) / 2
    caption = (
        f"Left: the {label.lower()} with added stripes of each spacing and orientation, to about "
        f"±{100 * margin:{'.0f' if info.has_classes else '.2g'}} "
        f"points{', and without features that could be noise' if width else ''}. The coarsest are at the centre. "
        f"Right: the unsmoothed {label.lower().split()[-1]} by distance from the centre, with 95% intervals."
    )
    by_direction = SpectrumMap(
        table="map", value="shown", shape=info.shape, title=f"{label} by direction", unit="percent",
        top=max(cells["shown"].max(), min(1, _LEAST_SCALE * margin)),
    )  # fmt: skip
    by_radius = Chart(
        table="radial", x="radius", series={column: "With stripes" if info.labelled else None},
        title=f"{label} by frequency", x_label="Cycles per image", y_label=label, y_unit="percent",
        y_marks={"Without": 1 - float(rows["clean_correct"].mean())} if info.labelled else {},
    )  # fmt: skip
    labels = {name: f"{error.capitalize()} with added stripes {own} pixels apart" for name, own in spacings.items()}
    return Section(
        finding=finding,
        method=method,
        metrics=metrics | by_orientation,
        headlines=[Headline(metric=name, label=label, unit="percent") for name, label in labels.items()],
        figures=[Figure(name="map", caption=caption, guide=_GUIDE, panels=[by_direction, by_radius])],
        tables={"map": cells, "radial": _radial_table(survey, directions, window, info)},
    )


def _column(info: SampleInfo) -> str:
    return "error" if info.has_classes else "shift"


def _tally(trials: Trials, group_of_cell: Ints) -> tuple[Ints, Floats]:
    """The groups of directions that have trials, and each image's errors and trials in each of them."""
    size = (trials.image.max() + 1, group_of_cell.max() + 1)
    slots = np.ravel_multi_index((trials.image, group_of_cell[trials.u, trials.v]), size)
    counts = np.stack([np.bincount(slots, w, size[0] * size[1]).reshape(size) for w in (trials.error, None)], axis=1)
    present = np.flatnonzero(counts[:, 1].any(axis=0))
    tally = counts[:, :, present].astype(float)
    if trials.apart is not None:
        tally[:, 0] = with_sampling_noise(tally[:, 0], trials.apart)
    return present, tally


def _error_rates(counts: Floats, info: SampleInfo) -> stats.Estimate:
    extremes, bounds = _extremes(counts, np.array([[0], [1]]), info), (0, 1 if info.has_classes else np.inf)
    return info.bootstrap(counts, lambda means: means[:, 0] / means[:, 1], extremes=extremes, bounds=bounds)


def _extremes(counts: Floats, patterns: Floats, info: SampleInfo) -> list[Floats]:
    """Images that fail every trial where a pattern is 1, and none elsewhere. A shift is no rare event."""
    if not info.has_classes:
        return []
    trials = counts[:, 1].sum(axis=0) / np.count_nonzero(counts[:, 1], axis=0)
    return [np.stack([pattern * trials, trials]) for pattern in patterns]


def _radial_table(trials: Trials, directions: Ints, window: int | None, info: SampleInfo) -> pd.DataFrame:
    radius = fourier.radius(*fourier.frequencies(info.shape), info.shape)
    cells = tuple(directions.T)
    # Without a window the ranges are sampled at different rates, so no ring may straddle two of them.
    edges = np.arange(1, 10) * min(info.shape) / 18 if window is None else np.arange(1, 10) * radius[cells].max() / 10
    ring_of_cell = np.searchsorted(edges + 1e-9, radius)
    rings, counts = _tally(trials, ring_of_cell)
    middles = [radius[cells][ring_of_cell[cells] == ring].mean() for ring in rings]
    return pd.DataFrame({"radius": middles, **_error_rates(counts, info).columns(_column(info))})


def _orientations(survey: Trials, window: int | None, info: SampleInfo) -> tuple[dict[str, Metric], str]:
    """The error rate of each, and a clause on one that clearly differs from both others."""
    (u, v), (height, width) = fourier.frequencies(info.shape), info.shape
    # Within a circle, since the corners of the spectrum hold only diagonal stripes, and finer ones.
    inside = fourier.radius(u, v, info.shape) <= min(window or math.inf, min(info.shape) / 2)
    sector = np.digitize(np.arctan2(abs(u) / height, abs(v) / width), [math.pi / 8, 3 * math.pi / 8])
    present, counts = _tally(survey, np.where(inside, sector, len(_ORIENTATIONS)))
    if present[:3].tolist() != [0, 1, 2]:
        return {}, ""
    counts, first, second = counts[:, :, :3], [0, 0, 1, 1, 2, 2], [1, 2, 0, 2, 0, 1]
    signs, extremes = (np.eye(3)[first] - np.eye(3)[second]).T, _extremes(counts, np.eye(3), info)
    level = stats.simultaneous(3)
    gaps = info.bootstrap(counts, lambda means: means[:, 0] / means[:, 1] @ signs, extremes=extremes, level=level)
    extents = {"most": gaps.low > 0, "least": gaps.high < 0}
    clauses = (
        f"; {_ORIENTATIONS[index]} ones {f'do {extent} harm' if info.has_classes else f'shift it {extent}'}"
        for extent, is_clear in extents.items()
        for index in np.flatnonzero(is_clear.reshape(3, 2).all(axis=1))
    )
    names = [f"{_column(info)}_{name}" for name in _ORIENTATIONS]
    return _error_rates(counts, info).metrics(names, better="lower"), next(clauses, "")


def _joined(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
