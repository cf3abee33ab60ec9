"""The probe layer-spectra, after Park and Kim (2022)."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import pandas as pd
from pydantic import Field, field_validator
from torch import Tensor

from freqaudit import AuditError, Batch, Classifier, Columns, InputError, Probe, Run, Section, fourier, hookimpl
from freqaudit_layer_spectra.grids import as_maps, is_spatial, regroups_its_patches
from freqaudit_layer_spectra.layers import candidates, first_of_each_label
from freqaudit_layer_spectra.spectra import COLUMNS, measure_maps
from freqaudit_layer_spectra.summary import summarize_layers

_SMALLEST_SIDE = 4
_ADVICE = "Name layers that give maps with --set layer-spectra.layers=A,B"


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
        """Refuse a layer that the model does not have."""
        try:
            with run.model.capture(self.layers or ()):
                return self
        except InputError as error:
            raise InputError(f"{self.name}.layers: {error}") from error

    def measure(self, batch: Batch, model: Classifier) -> Iterator[Columns]:
        reading = _Reading(batch, model, self.labels_to_capture(model))
        for name in self.layers or ():
            was_measured = reading.captured[name].shape[1] != 0
            if not was_measured:
                raise AuditError(f"the layer {name!r} gives no map of {_SMALLEST_SIDE}×{_SMALLEST_SIDE} or more")
        reported = reading.layers_to_report()
        if reading.skipped & reported.keys():
            # A layer to report was skipped for an earlier one with its label, which then proved unusable, as one
            # that runs twice in a pass does. So a second pass reads just the layers to report.
            reading = _Reading(batch, model, reported)
        for name, label in reported.items():
            height, width = reading.sizes[name]
            measures = dict(zip(COLUMNS, reading.captured[name].T, strict=True))
            yield {"layer": label, "height": height, "width": width, **measures}

    def labels_to_capture(self, model: Classifier) -> dict[str, str]:
        """Return the layers that the user named, or else the model's candidates, each with its label."""
        if self.layers:
            return {name: name for name in self.layers}
        if regroups_its_patches(model):
            raise InputError(f"this model's blocks work on groups of patches, which can't be laid on a grid. {_ADVICE}")
        return candidates(model.module)

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_layers(rows)

    def summarize_embeddings(self, rows: pd.DataFrame) -> Section:
        return summarize_layers(rows)


class _Reading:
    """One pass of a batch through the model, which measures the maps of the first layer to bear each label."""

    def __init__(self, batch: Batch, model: Classifier, labels: Mapping[str, str]) -> None:
        self.batch = batch
        self.model = model
        self.labels = labels
        self.first_by_label: dict[str, str] = {}
        """For each label, the first layer with that label to give maps that are large enough."""
        self.without_a_grid: set[str] = set()
        """The layers whose output has positions, but can't be laid on the image's grid."""
        self.sizes: dict[str, fourier.Shape] = {}
        """The height and width of the maps of each layer that gave some, of the smallest side or more."""
        self.skipped: set[str] = set()
        """The layers whose maps were not measured, since an earlier layer had taken their label."""
        with model.capture(list(labels), self.measure_output) as captured:
            model(batch.images)
        self.captured = captured
        """The measures of each layer, in the order in which they ran. One that was not measured has no columns."""

    def measure_output(self, name: str, output: Tensor) -> Tensor:
        """Return a layer's measures as (images, `COLUMNS`), or as (images, 0) if its output is not to be measured."""
        no_columns = output.new_zeros((len(output), 0))
        maps = as_maps(output, self.model)
        if maps is None:
            if is_spatial(output):
                self.without_a_grid.add(name)
            return no_columns
        height, width = maps.shape[2:]
        if min(height, width) < _SMALLEST_SIDE:
            return no_columns
        self.sizes[name] = (height, width)
        first_with_label = self.first_by_label.setdefault(self.labels[name], name)
        if first_with_label != name:
            self.skipped.add(name)
            return no_columns
        return measure_maps(maps, self.batch)

    def layers_to_report(self) -> dict[str, str]:
        """Return the layers to report, each with its label. Raise if there is none, or if one has no grid."""
        spatial = [name for name in self.captured if name in self.sizes or name in self.without_a_grid]
        if not spatial:
            raise AuditError(f"no layer with a grid was found. {_ADVICE}")
        reported = first_of_each_label(spatial, self.labels)
        for name, label in reported.items():
            # Passing over it would make a later layer the stem, or an earlier one the last.
            if name in self.without_a_grid:
                raise InputError(f"what the layer {label!r} gives can't be laid on the image's grid. {_ADVICE}")
        return reported


@hookimpl
def freqaudit_probes() -> list[type[Probe]]:
    return [LayerSpectra]
