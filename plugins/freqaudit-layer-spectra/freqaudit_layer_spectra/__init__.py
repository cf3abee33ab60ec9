"""layer-spectra: Park and Kim (2022)."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field, field_validator
from torch import Tensor

from freqaudit import AuditError, Batch, Classifier, Columns, InputError, Probe, Run, Section, fourier, hookimpl
from freqaudit_layer_spectra.layers import as_maps, candidates, chosen, is_spatial, regroups_its_patches
from freqaudit_layer_spectra.summary import SHARES, ranges_of, summarize_layers

_SMALLEST_SIDE = 4
_FLOOR = 1e-6
_ROUNDING = 1e-12


class LayerSpectra(Probe):
    """How much fine detail each layer's feature maps hold, from the stem to the last block.

    It finds the blocks by itself, and needs no classes, so it also runs on a backbone without labels.
    """

    name = "layer-spectra"
    version = 2
    cost = "one pass for each image"
    requires_fp32 = True  # Rounding noise is spread over all frequencies, most of which are high.

    layers: tuple[str, ...] | None = Field(None, min_length=1)
    """The submodules to read, such as layer1,layer2.0.conv1. NAME:input is what goes into NAME."""

    @field_validator("layers", mode="before")
    @classmethod
    def _split_text(cls, layers: Any) -> Any:
        return [name.strip() for name in layers.split(",")] if isinstance(layers, str) else layers

    def resolve(self, run: Run) -> Self:
        try:
            with run.model.capture(self.layers or ()):
                return self
        except InputError as error:
            raise InputError(f"{self.name}.layers: {error}") from error

    def measure(self, batch: Batch, model: Classifier) -> Iterator[Columns]:
        sizes: dict[str, fourier.Shape] = {}
        without_a_grid: set[str] = set()

        def spectrum(name: str, output: Tensor) -> Tensor:
            maps = as_maps(output, model)
            if maps is None and is_spatial(output):
                without_a_grid.add(name)
            if maps is None or min(maps.shape[2:]) < _SMALLEST_SIDE:
                return output.new_zeros((len(output), 0))
            sizes[name] = maps.shape[2], maps.shape[3]
            return _amplitude_and_shares(maps, batch.on_device(_weights(sizes[name])))

        advice = f"Name layers that give maps with --set {self.name}.layers=A,B"
        if not self.layers and regroups_its_patches(model):
            raise InputError(f"this model's blocks work on groups of patches, which can't be laid on a grid. {advice}")
        offered = {name: (name, "output") for name in self.layers} if self.layers else candidates(model.module)
        with model.capture(list(offered), spectrum) as captured:
            model(batch.images)
        for name in self.layers or ():
            if not captured[name].shape[1]:
                raise AuditError(f"the layer {name!r} gives no map of {_SMALLEST_SIDE}×{_SMALLEST_SIDE} or more")
        found = list(chosen((name for name in captured if name in sizes or name in without_a_grid), offered))
        if not found:
            raise AuditError(f"no layer with a grid was found. {advice}")
        for name, label in found:
            if name in without_a_grid:  # Passing over it would make a later layer the stem, or an earlier one the last.
                raise InputError(f"what the layer {label!r} gives can't be laid on the image's grid. {advice}")
        for name, label in found:
            about = {"layer": label, "height": sizes[name][0], "width": sizes[name][1]}
            yield about | dict(zip(["log_amplitude", *SHARES], captured[name].T, strict=True))

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_layers(rows)

    def summarize_embeddings(self, rows: pd.DataFrame) -> Section:
        return summarize_layers(rows)


def _weights(shape: fourier.Shape) -> fourier.Floats:
    """They sum a half spectrum's power into each range."""
    halves = fourier.halved(ranges_of(shape)) * fourier.multiplicity(shape)
    return halves.reshape(len(SHARES), -1).T.astype(np.float32)


def _amplitude_and_shares(maps: Tensor, weights: Tensor) -> Tensor:
    """A flat map has no shares. That gives NaN, and the summary leaves it out."""
    height, width = maps.shape[2:]
    power = fourier.power(torch.fft.rfft2(maps.float()))
    finest, mean = (
        (own.sqrt() + _FLOOR).log().mean(dim=1)
        for own in (power[..., (height - 1) // 2, (width - 1) // 2], power[..., 0, 0])
    )
    power = power.sum(dim=1).flatten(1)
    totals = power @ weights
    whole = totals.sum(dim=1, keepdim=True)
    return torch.column_stack([finest - mean, torch.where(whole > _ROUNDING * power[:, :1], totals / whole, torch.nan)])


@hookimpl
def freqaudit_probes() -> list[type[Probe]]:
    return [LayerSpectra]
