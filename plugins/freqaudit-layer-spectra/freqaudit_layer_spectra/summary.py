"""layer-spectra's metrics, tables, figures and finding."""

import re
from itertools import pairwise, takewhile

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Grid, Headline, Metric, RowsByImage, Section, Series, fourier, stats

_SPACINGS = ("over 16", "8–16", "4–8", "2.7–4", "under 2.7")  # Between stripes, in cells of the layer's own map.
_EDGES = (0, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1)  # In cycles a cell.
_IS_HIGH = np.array(_EDGES[:-1]) >= 1 / 4
SHARES = [f"share_{number}" for number in range(1, len(_SPACINGS) + 1)]

_METHOD = (
    "Each layer's output is laid on its grid, without class and register tokens. Fine detail is the share of its DFT "
    "power, over all channels and without their means, at Euclidean radii above half the layer's Nyquist frequency. "
    "The log amplitude is that at the finest diagonal frequency less that at zero (Park and Kim, 2022)."
)
_GUIDE = (
    "Fine detail is whatever repeats within four cells of a layer's own map, so at a small map it covers more of the "
    "image. White noise holds every frequency equally: a layer near it is not smooth at all. A few very large values, "
    "as in the later layers of many ViTs, can outweigh the rest and count as fine detail. The log amplitude is the "
    "published measure. It rises by itself as maps shrink, so compare it only between maps of one size."
)


def ranges_of(shape: fourier.Shape) -> fourier.Floats:
    """A mask of the spectrum for each range of spacing. None holds the zero frequency."""
    radius = fourier.radius(*fourier.frequencies(shape), shape) / min(shape) - 1e-9
    return np.array([(radius > low) & (radius <= high) for low, high in pairwise(_EDGES)], float)


def summarize_layers(rows: pd.DataFrame) -> Section:
    by_image = RowsByImage(rows, "layer")
    shares = np.stack([by_image[name] for name in SHARES], axis=2)
    is_flat = np.isnan(shares).any(axis=2)
    layers = ~is_flat.all(axis=0)
    images = ~is_flat[:, layers].any(axis=1)
    if not (layers.any() and images.any()):
        return Section(finding="The layers' maps are flat, so they have no spectrum.", method=_METHOD)
    shares, about = shares[images][:, layers], by_image.levels[layers].reset_index(drop=True)
    high = by_image.info.bootstrap(shares @ _IS_HIGH, bounds=(0, 1))
    amplitude = by_image.info.bootstrap(by_image["log_amplitude"][images][:, layers])
    shapes = list(zip(about["height"].tolist(), about["width"].tolist(), strict=True))
    white = np.array([ranges_of(shape).sum(axis=(1, 2)) / (np.prod(shape) - 1) for shape in shapes])
    table = pd.DataFrame({"place": about.index, "layer": about["layer"], "label": _shortened(about["layer"].tolist())})
    table = table.assign(size=[f"{height}×{width}" for height, width in shapes], white_noise=white @ _IS_HIGH)
    table = table.assign(**amplitude.columns("log_amplitude"), **high.columns("high_share"))
    left_out = [f"{(~kept).sum()} {name}" for name, kept in (("layers", layers), ("images", images)) if not kept.all()]
    return Section(
        finding=_finding(table, high),
        method=_METHOD + f" Left out, for their flat maps: {' and '.join(left_out)}." * bool(left_out),
        metrics=_metrics(high),
        headlines=[
            Headline(
                metric=f"high_share_{end}", label=f"Fine detail in the {end} layer read", unit="percent", lead=True
            )
            for end in ("first", "last")
        ],
        figures=_figures(),
        tables={"layers": table, "spectra": _spectra(table, shares.mean(axis=0), white)},
    )


def _metrics(high: stats.Estimate) -> dict[str, Metric]:
    return {"high_share_first": high.metric(0), "high_share_last": high.metric(-1), "high_share_max": high.maximum()}


def _shortened(names: list[str]) -> list[str]:
    """Without the path that all blocks share, such as `vit.encoder.`."""
    paths = [re.split(r"\.\d", name)[0].split(".")[:-1] for name in names if "." in name]
    alike = takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    shared = "".join(f"{parts[0]}." for parts in alike)
    return [name.removeprefix(shared) for name in names]


def _spectra(table: pd.DataFrame, shares: stats.Floats, white: stats.Floats) -> pd.DataFrame:
    """A row for each layer and range, with white noise below the last layer of each size."""
    is_last = ~table["size"].duplicated(keep="last")
    lines = {}
    for layer, own, noise, ends_its_size in zip(table.itertuples(), shares, white, is_last, strict=True):
        lines[layer.label] = np.where(noise > 0, own, np.nan)  # A small map has no room for wide stripes.
        lines |= {f"WHITE NOISE, {layer.size}": np.where(noise > 0, noise, np.nan)} if ends_its_size else {}
    cells = [(name, *cell) for name, line in lines.items() for cell in zip(_SPACINGS, line, strict=True)]
    spectra = pd.DataFrame(cells, columns=["layer", "spacing", "share"])
    return spectra[spectra.groupby("spacing")["share"].transform("count") > 0]


def _finding(table: pd.DataFrame, high: stats.Estimate) -> str:
    share, names, peak, white = high.value, table["label"], int(high.value.argmax()), table["white_noise"].iloc[-1]
    finding = f"Fine detail is {share[0]:.0%} of the variation in {names.iloc[0]}"
    if 0 < peak < len(share) - 1:
        finding += f", peaks at {share[peak]:.0%} in {names.iloc[peak]},"
    last = f" and is {share[-1]:.0%} in {names.iloc[-1]}" * (len(share) > 1)
    return f"{finding}{last}; white noise has {white:.0%}."


def _figures() -> list[Figure]:
    detail = Chart(
        table="layers", x="place", title="Fine detail in each layer", y_unit="percent", x_label="Layer, in order",
        series=[Series.of("high_share", "Model"), Series(y="white_noise", label="White noise")],
        y_label="Share of the variation",
    )  # fmt: skip
    amplitude = detail.showing("log_amplitude", "Finest frequency against the mean", "Log amplitude", y_unit="number")
    grid = Grid(
        table="spectra", row="layer", column="spacing", value="share", unit="percent",
        title="Each layer's variation, by size of detail", x_label="Spacing, in cells of the layer's map",
    )  # fmt: skip
    by_depth = "From the first layer to the last, with 95% intervals. Fine detail repeats within four cells of the map."
    by_size = "Each row is a layer's spectrum, from coarse to fine, and sums to 100%. White noise is there to compare."
    return [
        Figure(name="depth", caption=by_depth, panels=[detail, amplitude], guide=_GUIDE, lead=True),
        Figure(name="spectra", caption=by_size, panels=[grid]),
    ]
