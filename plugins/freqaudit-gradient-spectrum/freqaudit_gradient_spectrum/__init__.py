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
    SampleInfo,
    Section,
    Series,
    fourier,
    hookimpl,
    stats,
)

_RANGES = {"low": "low", "mid": "middle", "high": "high"}
_METHOD = (
    "The gradient of the label's log-odds by the pixels is averaged over channels. Its DFT power is summed "
    "by radius, without the zero frequency, and scaled to 1 for each image (Krishnamachari et al., 2022)."
)


class GradientSpectrum(Probe):
    """Which frequencies the prediction reacts to most, when an image changes very slightly."""

    name = "gradient-spectrum"
    cost = "one forward and one backward pass for each image"
    requires_fp32 = True  # Rounding noise in a gradient is spread over all frequencies, most of which are high.

    def measure(self, batch: Batch, model: Classifier) -> Iterator[Columns]:
        rings = fourier.rings(batch.shape, "l2")
        power = fourier.power(torch.fft.fft2(_gradient(batch, model).double())).flatten(1)
        totals = power.new_zeros((len(batch), rings.max() + 1)).index_add(1, batch.on_device(rings.ravel()), power)
        # A gradient that is zero or flat has no spectrum. That gives NaN, and the summary leaves it out.
        beyond = totals[:, 1:].sum(dim=1, keepdim=True)
        shares = torch.where(beyond > 1e-12 * totals[:, :1], totals[:, 1:] / beyond, torch.nan)
        images, radii = np.indices(shares.shape).reshape(2, -1)
        yield {"batch_index": images, "radius": radii + 1, "share": shares.flatten()}

    def summarize(self, rows: pd.DataFrame) -> Section:
        info = SampleInfo.of(rows)
        shares = rows.pivot(index="id", columns="radius", values="share").dropna()
        if shares.empty:
            undefined = Metric.undefined("the gradient is zero or flat on every image", 0)
            metrics = dict.fromkeys([*_RANGES, "half_power_frequency"], undefined)
            return Section(finding="The gradient is zero or flat on every image.", method=_METHOD, metrics=metrics)
        radii, side = shares.columns.to_numpy(), min(info.shape)
        ranges = np.eye(3)[np.searchsorted([side / 6, side / 3], radii)]
        by_range = stats.bootstrap(shares.to_numpy() @ ranges, seed=info.seed, bounds=(0, 1))
        metrics = {name: by_range.metric(index) for index, name in enumerate(_RANGES)}
        metrics["half_power_frequency"] = half = stats.bootstrap(shares, _half_power, seed=info.seed).metric()
        low, mid, high = (f"{share:.0%}" for share in by_range.value)
        flat = rows["id"].nunique() - len(shares)
        return Section(
            finding=(
                f"Half of the gradient's power lies below {half.value_text()} cycles per image: {low} is at low, {mid} "
                f"at middle and {high} at high frequencies."
            ),
            method=(
                f"{_METHOD} Low is a radius of up to {side / 6:.3g} cycles per image, and middle up to {side / 3:.3g}."
                + f" {flat} images whose gradient is zero or flat are left out." * (flat > 0)
            ),
            metrics=metrics,
            headlines=[
                Headline(metric="half_power_frequency", label="Frequency that halves the gradient's power (cycles)"),
                Headline(metric="high", label="Gradient's power at high frequencies", unit="percent"),
            ],
            tables={
                "spectrum": pd.DataFrame(
                    {"radius": radii, **stats.bootstrap(shares, seed=info.seed, bounds=(0, 1)).columns("share")}
                )
            },
            figures=[_figure(side)],
        )


def _gradient(batch: Batch, model: Classifier) -> torch.Tensor:
    """Of the log-odds. Cross-entropy's has the same direction, but underflows on confident predictions."""
    images = batch.images.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(batch.margin(model(images)).sum(), images)
    return gradient.mean(dim=1)


def _half_power(shares: stats.Floats) -> stats.Floats:
    """Where the cumulative share passes a half, with ring r spread evenly from r - 0.5 to r + 0.5."""
    before = shares.cumsum(axis=1) - shares
    return 0.5 + np.clip((0.5 - before) / np.maximum(shares, 1e-300), 0, 1).sum(axis=1)


def _figure(side: int) -> Figure:
    chart = Chart(
        table="spectrum",
        x="radius",
        series=[Series.of("share")],
        title="Spectrum of the input gradient",
        x_label="Cycles per image",
        y_label="Share of the power",
        y_unit="percent",
        x_marks={"Finest stripes along an axis": side / 2},
    )
    return Figure(
        name="spectrum",
        caption="The share of the gradient's power at each frequency, with 95% intervals.",
        panels=[chart],
        guide=(
            "The gradient is the small change to an image that moves the prediction most. Each point sums a ring of "
            "frequencies, and outer rings are larger, so white noise would rise steadily to the dashed mark. Beyond "
            "it, only the corners of the spectrum are left. Spikes often come from the model's strides or patches."
        ),
    )


@hookimpl
def freqaudit_probes() -> list[type[Probe]]:
    return [GradientSpectrum]
