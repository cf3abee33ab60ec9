"""layer-spectra's metrics, tables, figures and finding."""

import re
from itertools import takewhile

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Grid, Headline, RowsByImage, Section, Series, stats
from freqaudit_layer_spectra.spectra import IS_FINE_DETAIL, SHARE_COLUMNS, SPACINGS, white_noise_shares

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
_HEADLINES = [
    Headline(metric="high_share_first", label="Fine detail in the first layer read", unit="percent", lead=True),
    Headline(metric="high_share_last", label="Fine detail in the last layer read", unit="percent", lead=True),
]


def summarize_layers(rows: pd.DataFrame) -> Section:
    """Return the section for rows that hold the measures of each image at each layer.

    It leaves out the layers that are flat on every image, and then the images that are flat at any other layer.
    """
    by_image = RowsByImage(rows, "layer")
    all_shares = np.stack([by_image[column] for column in SHARE_COLUMNS], axis=2)  # By image, layer and range.
    is_flat = np.isnan(all_shares).any(axis=2)
    is_layer_used = ~is_flat.all(axis=0)
    is_image_used = ~is_flat[:, is_layer_used].any(axis=1)
    if not (is_layer_used.any() and is_image_used.any()):
        return Section(finding="The layers' maps are flat, so they have no spectrum.", method=_METHOD)

    shares = all_shares[is_image_used][:, is_layer_used]
    fine_detail = by_image.info.bootstrap(shares @ IS_FINE_DETAIL, bounds=(0, 1))
    log_amplitude = by_image.info.bootstrap(by_image["log_amplitude"][is_image_used][:, is_layer_used])
    layers = by_image.levels[is_layer_used].reset_index(drop=True)
    shapes = list(zip(layers["height"].tolist(), layers["width"].tolist(), strict=True))
    white_noise = np.array([white_noise_shares(shape) for shape in shapes])
    table = pd.DataFrame(
        {
            "place": layers.index,
            "layer": layers["layer"],
            "label": _without_shared_path(layers["layer"].tolist()),
            "size": [f"{height}×{width}" for height, width in shapes],
            "white_noise": white_noise @ IS_FINE_DETAIL,
            **log_amplitude.columns("log_amplitude"),
            **fine_detail.columns("high_share"),
        }
    )
    return Section(
        finding=_finding(table),
        method=_method(flat_layers=(~is_layer_used).sum(), flat_images=(~is_image_used).sum()),
        metrics={
            "high_share_first": fine_detail.metric(0),
            "high_share_last": fine_detail.metric(-1),
            "high_share_max": fine_detail.maximum(),
        },
        headlines=_HEADLINES,
        figures=[_depth_figure(), _spectra_figure()],
        tables={"layers": table, "spectra": _spectra_table(table, shares.mean(axis=0), white_noise)},
    )


def _without_shared_path(names: list[str]) -> list[str]:
    """Return the layers' names without the path that all blocks share, such as `vit.encoder.`."""
    paths = [_path_to_list_of_blocks(name) for name in names if "." in name]
    parts_by_depth = zip(*paths, strict=False)
    shared_depths = takewhile(lambda parts: len(set(parts)) == 1, parts_by_depth)
    shared_path = "".join(f"{parts[0]}." for parts in shared_depths)
    return [name.removeprefix(shared_path) for name in names]


def _path_to_list_of_blocks(name: str) -> list[str]:
    """Return the parts of a name above its first numbered list: `vit.encoder.layer.3` gives vit and encoder."""
    list_name = re.split(r"\.\d", name)[0]
    return list_name.split(".")[:-1]


def _spectra_table(layers: pd.DataFrame, shares: stats.Floats, white_noise: stats.Floats) -> pd.DataFrame:
    """Return a row for each layer and range. After the last layer of each size come rows for white noise of that size.

    `shares` and `white_noise` are both (layers, ranges). A range that no layer has room for is left out.
    """
    is_last_of_its_size = ~layers["size"].duplicated(keep="last").to_numpy()
    spectra = {}
    for index, layer in enumerate(layers.itertuples()):
        has_room = white_noise[index] > 0  # A small map has no room for wide stripes.
        spectra[layer.label] = np.where(has_room, shares[index], np.nan)
        if is_last_of_its_size[index]:
            spectra[f"WHITE NOISE, {layer.size}"] = np.where(has_room, white_noise[index], np.nan)
    cells = []
    for label, spectrum in spectra.items():
        cells += [(label, spacing, share) for spacing, share in zip(SPACINGS, spectrum, strict=True)]
    table = pd.DataFrame(cells, columns=["layer", "spacing", "share"])
    layers_with_room = table.groupby("spacing")["share"].transform("count")
    return table[layers_with_room > 0]


def _finding(layers: pd.DataFrame) -> str:
    """Return a sentence on the fine detail of the first and the last layer, and of any between them that has most."""
    peak_index = int(layers["high_share"].argmax())
    first, peak, last = (layers.iloc[index] for index in (0, peak_index, -1))
    if len(layers) == 1:
        return (
            f"Fine detail is {first.high_share:.0%} of the variation in {first.label}; "
            f"white noise has {first.white_noise:.0%}."
        )
    if 0 < peak_index < len(layers) - 1:
        return (
            f"Fine detail is {first.high_share:.0%} of the variation in {first.label}, "
            f"peaks at {peak.high_share:.0%} in {peak.label}, "
            f"and is {last.high_share:.0%} in {last.label}; white noise has {last.white_noise:.0%}."
        )
    return (
        f"Fine detail is {first.high_share:.0%} of the variation in {first.label} "
        f"and is {last.high_share:.0%} in {last.label}; white noise has {last.white_noise:.0%}."
    )


def _method(*, flat_layers: int, flat_images: int) -> str:
    left_out = []
    if flat_layers:
        left_out.append(f"{flat_layers} layers")
    if flat_images:
        left_out.append(f"{flat_images} images")
    if not left_out:
        return _METHOD
    return f"{_METHOD} Left out, for their flat maps: {' and '.join(left_out)}."


def _depth_figure() -> Figure:
    detail = Chart(
        table="layers",
        x="place",
        series=[Series.of("high_share", "Model"), Series(y="white_noise", label="White noise")],
        title="Fine detail in each layer",
        x_label="Layer, in order",
        y_label="Share of the variation",
        y_unit="percent",
    )
    amplitude = detail.showing(
        "log_amplitude", title="Finest frequency against the mean", y_label="Log amplitude", y_unit="number"
    )
    caption = "From the first layer to the last, with 95% intervals. Fine detail repeats within four cells of the map."
    return Figure(name="depth", caption=caption, panels=[detail, amplitude], guide=_GUIDE, lead=True)


def _spectra_figure() -> Figure:
    grid = Grid(
        table="spectra",
        row="layer",
        column="spacing",
        value="share",
        unit="percent",
        title="Each layer's variation, by size of detail",
        x_label="Spacing, in cells of the layer's map",
    )
    caption = "Each row is a layer's spectrum, from coarse to fine, and sums to 100%. White noise is there to compare."
    return Figure(name="spectra", caption=caption, panels=[grid])
