"""fourier-sensitivity's metrics, tables, figure and finding."""

from itertools import permutations

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, SampleInfo, Section, SpectrumMap, fourier, stats
from freqaudit.fourier import Floats, Ints
from freqaudit.probes.fourier_sensitivity.directions import directions_within, range_of
from freqaudit.probes.fourier_sensitivity.peaks import heat_map
from freqaudit.probes.fourier_sensitivity.smoothing import Trials

_WORDS = {"low": "low", "mid": "middle", "high": "high"}
_GUIDE = (
    "Each point of the map is one wave. Its distance from the centre is how fine the stripes are. Points to "
    "the left and right are upright stripes, and points above and below are level ones. Bright areas are "
    "waves that do harm. Opposite points are the same wave, so the map is symmetric. Where it is smoothed, "
    "trust broad areas and the ringed points, and not small blotches."
)


def summarize_waves(rows: pd.DataFrame, window: int | None) -> Section:
    info = SampleInfo.of(rows)
    directions, side = directions_within(info.shape, window), min(info.shape)
    cells, peaks, width = heat_map(rows, info.shape, window)
    survey = Trials.of(rows, info.shape).where(~rows["targeted"].to_numpy())  # The rest went where errors were likely.
    present, counts = _tally(survey, range_of(*fourier.frequencies(info.shape), info.shape))
    words = {f"error_{name}": word for index, (name, word) in enumerate(_WORDS.items()) if index in present}
    metrics = {f"error_{name}": Metric.undefined("no direction was tried in this range", 0) for name in _WORDS}
    metrics |= _error_rates(counts, info).metrics(words)
    clean_error = 1 - float(rows["clean_correct"].mean())  # Every image has as many rows.

    rates = _joined([f"{metrics[name].value:.0%} at {word}" for name, word in words.items()])
    finding = f"With one wave added, the error rate is {rates} frequencies, against {clean_error:.0%} without"
    if not info.labelled:
        finding = f"With one wave added, the share of predictions that change is {rates} frequencies"
    method = (
        "One wave is added to an image, with a random sign for each channel, and the result is clipped (Yin et al., "
        f"2019). Each image gets {len(survey.error) // len(counts):,} of {len(directions):,} directions at random. Low "
        f"is a radius of up to {side / 6:.3g} cycles per image, middle up to {side / 3:.3g}, and high the rest."
    )
    method += f" The map is smoothed over about {width:.2g} cycles, by cross-validation." if width else ""
    if targeted := int(rows["targeted"].sum()) // len(counts):
        method += f" Each image gets {targeted} more, chosen to find isolated peaks; these do not enter the rates."

    error = "error" if info.labelled else "disagreement"
    label, margin = f"{error.capitalize()} rate", float((cells["error_high"] - cells["error_low"]).median()) / 2
    rings = " Rings mark single directions that were found to differ from their neighbours." * (len(peaks) > 0)
    caption = (
        f"Left: the {error} rate with one added wave of each frequency and orientation, "
        f"{'estimated by smoothing ' if width else ''}to about ±{100 * margin:.0f} points. The lowest frequencies are "
        f"at the centre.{rings} Right: the unsmoothed rate by distance from the centre, with 95% intervals."
    )
    title = f"{label} by direction"
    by_direction = SpectrumMap(table="map", value="error", marks="peaks", shape=info.shape, title=title, unit="percent")
    by_radius = Chart(
        table="radial", x="radius", series={"error": "With a wave" if info.labelled else None},
        title=f"{label} by frequency", x_label="Cycles per image", y_label=label, y_unit="percent",
        y_marks={"Without": clean_error} if info.labelled else {},
    )  # fmt: skip
    labels = {name: f"{error.capitalize()} with a {word}-frequency wave" for name, word in words.items()}
    return Section(
        finding=f"{finding}{_order(counts, [*words.values()], info)}.",
        method=method,
        metrics=metrics,
        headlines=[Headline(metric=name, label=label, unit="percent") for name, label in labels.items()],
        figures=[Figure(name="map", caption=caption, guide=_GUIDE, panels=[by_direction, by_radius])],
        tables={"map": cells, "peaks": peaks, "radial": _radial_table(survey, directions, window, info)},
    )


def _tally(trials: Trials, group_of_cell: Ints) -> tuple[Ints, Floats]:
    """The groups of directions that have trials, and each image's errors and trials in each of them."""
    size = (trials.image.max() + 1, group_of_cell.max() + 1)
    slots = np.ravel_multi_index((trials.image, group_of_cell[trials.u, trials.v]), size)
    counts = np.stack([np.bincount(slots, w, size[0] * size[1]).reshape(size) for w in (trials.error, None)], axis=1)
    present = np.flatnonzero(counts[:, 1].any(axis=0))
    return present, counts[:, :, present].astype(float)


def _error_rates(counts: Floats, info: SampleInfo) -> stats.Estimate:
    extremes = _extremes(counts, np.array([[0], [1]]))
    return info.bootstrap(counts, lambda means: means[:, 0] / means[:, 1], extremes=extremes, bounds=(0, 1))


def _extremes(counts: Floats, patterns: Floats) -> list[Floats]:
    """Images that fail every trial where a pattern is 1, and none elsewhere."""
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
    return pd.DataFrame({"radius": middles, **_error_rates(counts, info).columns("error")})


def _order(counts: Floats, words: list[str], info: SampleInfo) -> str:
    """Which ranges have more errors than which, by simultaneous paired intervals."""
    if len(words) < 2:
        return ""
    first, second = np.array(list(permutations(range(len(words)), 2))).T
    signs, extremes = (np.eye(len(words))[first] - np.eye(len(words))[second]).T, _extremes(counts, np.eye(len(words)))
    level = stats.simultaneous(len(first) // 2)
    gaps = info.bootstrap(counts, lambda means: means[:, 0] / means[:, 1] @ signs, extremes=extremes, level=level)
    beaten = {word: [words[b] for b in second[(first == a) & (gaps.low > 0)]] for a, word in enumerate(words)}
    if not (most := max(beaten.values(), key=len)):
        return "; this sample does not tell the ranges apart"
    worst = [word for word in words if beaten[word] == most]  # Each of these beats each of those.
    return f"; {_joined(worst)} frequencies do more harm than {_joined(most)} ones"


def _joined(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
