"""gradient-spectrum: Krishnamachari, Ng and Foo (2022)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from freqaudit import (
    Batch,
    Chart,
    Classifier,
    Columns,
    Figure,
    Headline,
    Metric,
    Probe,
    RowsByImage,
    Section,
    fourier,
    hookimpl,
    stats,
)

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


class GradientSpectrum(Probe):
    """Which frequencies the prediction reacts to most, when an image changes very slightly."""

    name = "gradient-spectrum"
    cost = "one forward and one backward pass for each image"
    requires_fp32 = True  # Rounding noise in a gradient is spread over all frequencies, most of which are high.

    def measure(self, batch: Batch, model: Classifier) -> Iterator[Columns]:
        # Of the log-odds. Cross-entropy's gradient has the same direction, but underflows on confident predictions.
        pixels, rings = batch.images.detach().requires_grad_(), fourier.rings(batch.shape, "l2")
        (gradient,) = torch.autograd.grad(batch.margin(model(pixels)).sum(), pixels)
        power = fourier.power(torch.fft.fft2(gradient.mean(dim=1).double())).flatten(1)
        totals = power.new_zeros((len(batch), rings.max() + 1)).index_add(1, batch.on_device(rings.ravel()), power)
        # A gradient that is zero or flat has no spectrum. That gives NaN, and the summary leaves it out.
        beyond = totals[:, 1:].sum(dim=1, keepdim=True)
        shares = torch.where(beyond > 1e-12 * totals[:, :1], totals[:, 1:] / beyond, torch.nan)
        images, radii = np.indices(shares.shape).reshape(2, -1)
        is_finite = gradient.isfinite().flatten(1).all(dim=1, keepdim=True).expand_as(shares)
        yield {"batch_index": images, "radius": radii + 1, "share": shares.flatten(), "is_finite": is_finite.flatten()}

    def summarize(self, rows: pd.DataFrame) -> Section:
        by_image = RowsByImage(rows, "radius")
        info, radii, shares = by_image.info, by_image.levels["radius"], by_image["share"]
        side, has_no_spectrum = min(info.shape), np.isnan(shares).any(axis=1)
        not_finite = rows.loc[~rows["is_finite"], "id"].nunique() if "is_finite" in rows else 0
        flat = has_no_spectrum.sum() - not_finite
        limit = f" The gradient is NaN or infinite on {not_finite} of {len(shares)} images, which are left out."
        if has_no_spectrum.all():
            reason = "zero, flat or not finite" if not_finite else "zero or flat"
            undefined = Metric.undefined(f"the gradient is {reason} on every image", 0)
            metrics = dict.fromkeys([*_RANGES, "half_power_frequency"], undefined)
            finding = f"Not measured.{limit}" if not_finite else "The gradient is zero or flat on every image."
            return Section(finding=finding, method=_METHOD, metrics=metrics)
        shares = shares[~has_no_spectrum]
        by_range = info.bootstrap(shares @ np.eye(3)[np.searchsorted([side / 6, side / 3], radii)], bounds=(0, 1))
        half, (low, mid, high) = info.bootstrap(shares, _half_power).metric(), by_range.value
        chart = Chart(
            table="spectrum", x="radius", series="share", title="Spectrum of the input gradient", y_unit="percent",
            x_label="Cycles per image", y_label="Share of the power",
            x_marks={"Finest stripes along an axis": side / 2},
        )  # fmt: skip
        caption = "The share of the gradient's power at each frequency, with 95% intervals."
        return Section(
            finding=f"Half of the gradient's power lies below {half.value_text()} cycles per image: {low:.0%} is at "
            f"low, {mid:.0%} at middle and {high:.0%} at high frequencies.{limit if not_finite else ''}",
            method=f"{_METHOD} Low is a radius of up to {side / 6:.3g} cycles per image, and middle up to "
            + f"{side / 3:.3g}."
            + (f" {flat} images whose gradient is zero or flat are left out." if flat else ""),
            metrics=by_range.metrics(_RANGES) | {"half_power_frequency": half},
            headlines=_HEADLINES,
            tables={
                "spectrum": pd.DataFrame({"radius": radii} | info.bootstrap(shares, bounds=(0, 1)).columns("share"))
            },
            figures=[Figure(name="spectrum", caption=caption, panels=[chart], guide=_GUIDE)],
        )


def _half_power(shares: stats.Floats) -> stats.Floats:
    """Where the cumulative share passes a half, with ring r spread evenly from r - 0.5 to r + 0.5."""
    before = shares.cumsum(axis=1) - shares
    return 0.5 + np.clip((0.5 - before) / np.maximum(shares, 1e-300), 0, 1).sum(axis=1)


@hookimpl
def freqaudit_probes() -> list[type[Probe]]:
    return [GradientSpectrum]
