"""gradient-spectrum's metrics, table, figure and finding."""

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, RowsByImage, Section, stats

_RANGES = ("low", "mid", "high")
_METHOD = (
    "The gradient of the label's log-odds by the pixels is averaged over channels. Its DFT power is summed "
    "by radius, without the zero frequency, and scaled to 1 for each image (Krishnamachari et al., 2022)."
)
_GUIDE = (
    "The gradient is the small change to an image that moves the prediction most. Each point sums a ring of "
    "frequencies, and outer rings are larger, so white noise would rise steadily to the dashed mark. Beyond "
    "it, only the corners of the spectrum are left. Spikes often come from the model's strides or patches."
)
_HEADLINES = [
    Headline(metric="half_power_frequency", label="Frequency that halves the gradient's power (cycles)"),
    Headline(metric="high", label="Gradient's power at high frequencies", unit="percent"),
]


def summarize_spectra(rows: pd.DataFrame) -> Section:
    """Return the section for rows that hold each image's share of the power at each radius."""
    by_image = RowsByImage(rows, "radius")
    has_spectrum = ~np.isnan(by_image["share"]).any(axis=1)
    images = len(has_spectrum)
    not_finite = _count_not_finite(rows)
    if not has_spectrum.any():
        return _section_without_spectra(not_finite, images)

    info = by_image.info
    shares = by_image["share"][has_spectrum]
    radii = by_image.levels["radius"]
    side = min(info.shape)
    # The ranges are thirds of the way to the finest stripes, at side / 2. The high one also takes the corners beyond.
    range_of_radius = np.searchsorted([side / 6, side / 3], radii)
    is_in_range = np.eye(len(_RANGES))[range_of_radius]  # It is (radii, ranges), and `shares` is (images, radii).
    by_range = info.bootstrap(shares @ is_in_range, bounds=(0, 1))
    by_radius = info.bootstrap(shares, bounds=(0, 1))
    half_power = info.bootstrap(shares, _half_power_radius).metric()
    return Section(
        finding=_finding(half_power, by_range, not_finite=not_finite, images=images),
        method=_method(side, flat=images - len(shares) - not_finite),
        metrics=by_range.metrics(_RANGES) | {"half_power_frequency": half_power},
        headlines=_HEADLINES,
        tables={"spectrum": pd.DataFrame({"radius": radii, **by_radius.columns("share")})},
        figures=[_figure(side)],
    )


def _count_not_finite(rows: pd.DataFrame) -> int:
    """Return on how many images the gradient is NaN or infinite. The rows of early releases do not say."""
    if "is_finite" not in rows:
        return 0
    return rows.loc[~rows["is_finite"], "id"].nunique()


def _half_power_radius(shares: stats.Floats) -> stats.Floats:
    """Return the radius at which the cumulative share passes a half, for each row of (draws, rings).

    Ring r is spread evenly from r − 0.5 to r + 0.5, and the first is ring 1.
    """
    share_of_smaller_rings = shares.cumsum(axis=1) - shares
    part_of_ring_below_half = np.clip((0.5 - share_of_smaller_rings) / np.maximum(shares, 1e-300), 0, 1)
    return 0.5 + part_of_ring_below_half.sum(axis=1)


def _section_without_spectra(not_finite: int, images: int) -> Section:
    if not_finite:
        reason = "the gradient is zero, flat or not finite on every image"
        finding = f"Not measured. {_not_finite_remark(not_finite, images)}"
    else:
        reason = "the gradient is zero or flat on every image"
        finding = "The gradient is zero or flat on every image."
    metrics = dict.fromkeys([*_RANGES, "half_power_frequency"], Metric.undefined(reason, 0))
    return Section(finding=finding, method=_METHOD, metrics=metrics)


def _finding(half_power: Metric, by_range: stats.Estimate, *, not_finite: int, images: int) -> str:
    low, mid, high = by_range.value
    sentences = [
        f"Half of the gradient's power lies below {half_power.value_text()} cycles per image: {low:.0%} is at "
        f"low, {mid:.0%} at middle and {high:.0%} at high frequencies."
    ]
    if not_finite:
        sentences.append(_not_finite_remark(not_finite, images))
    return " ".join(sentences)


def _not_finite_remark(not_finite: int, images: int) -> str:
    return f"The gradient is NaN or infinite on {not_finite} of {images} images, which are left out."


def _method(side: int, flat: int) -> str:
    """Return the method for images of this shorter side, of which `flat` had a zero or flat gradient."""
    sentences = [_METHOD, f"Low is a radius of up to {side / 6:.3g} cycles per image, and middle up to {side / 3:.3g}."]
    if flat:
        sentences.append(f"{flat} images whose gradient is zero or flat are left out.")
    return " ".join(sentences)


def _figure(side: int) -> Figure:
    chart = Chart(
        table="spectrum",
        x="radius",
        series="share",
        title="Spectrum of the input gradient",
        x_label="Cycles per image",
        y_label="Share of the power",
        y_unit="percent",
        x_marks={"Finest stripes along an axis": side / 2},
    )
    caption = "The share of the gradient's power at each frequency, with 95% intervals."
    return Figure(name="spectrum", caption=caption, panels=[chart], guide=_GUIDE)
