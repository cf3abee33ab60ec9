"""The whole sample, as a probe's `collect` gets it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from freqaudit.devices import to_device, to_host
from freqaudit.engine import columns
from freqaudit.engine.batch import Batch
from freqaudit.engine.clean import CleanLogits
from freqaudit.engine.jobs import Fetch, Items, Jobs
from freqaudit.engine.keys import describe_function, describe_probe, key_of
from freqaudit.engine.pixels import Pixels
from freqaudit.models.classifier import Classifier
from freqaudit.probe import Columns, Probe, SampleInfo
from freqaudit.registry import Selection
from freqaudit.results import Precision
from freqaudit.seeding import generator

P = TypeVar("P", bound=Probe)


class Run:
    """Every rank sees every result. Work that an earlier run stored is read, not done again."""

    def __init__(
        self,
        model: Classifier,
        pixels: Pixels,
        labels: NDArray[np.int64] | None,
        selection: Selection,
        jobs: Jobs,
        inputs_key: str,
        seed: int,
    ) -> None:
        self.model = model
        self.shape = pixels.shape
        self.info = SampleInfo(labels is not None, pixels.shape, seed, len(model.class_names))
        self._pixels = pixels
        self._given_labels = labels
        self._selection = selection
        self._jobs = jobs
        self._inputs_key = inputs_key
        # A probe is compared with the clean logits of its own precision.
        self._clean = {
            p: CleanLogits(key_of(inputs_key, p, "clean"), jobs, model, pixels) for p in ("fp32", model.precision)
        }
        self._collecting: Probe | None = None

    def __len__(self) -> int:
        return len(self._pixels.sample)

    @property
    def predictions(self) -> NDArray[np.int64]:
        """The clean prediction for each position in the sample."""
        return self._clean[self.model.precision].predictions

    @property
    def labels(self) -> NDArray[np.int64]:
        """The label for each position in the sample. With no labels, the clean prediction."""
        return self.predictions if self._given_labels is None else self._given_labels

    def generator(self, tag: str) -> np.random.Generator:
        """For draws over the whole sample. It is the same on every rank."""
        return generator(self.info.seed, tag)

    def sweep(
        self,
        measure: Callable[..., Iterator[Columns]],
        pairs: Sequence[tuple[int, int]] | None = None,
        **arguments: Any,
    ) -> pd.DataFrame:
        """Call `measure(batch, model, **arguments)` over the sample, or over pairs of its positions."""
        every_image = np.arange(len(self))[:, None]
        items = every_image if pairs is None else np.array(pairs, dtype=np.int64).reshape(-1, 2)
        images = self._image_table()  # Involves every rank, so it must come before they part ways.

        def compute(indices: Items) -> Fetch:
            partner = None if pairs is None else self.batch(items[indices, 1].tolist())
            batch = self.batch(items[indices, 0].tolist(), partner)
            return columns.batch_table(measure(batch, self.model, **arguments), indices)

        code = self._collecting and describe_probe(self._collecting), describe_function(measure)
        inputs = self._inputs_key, self.model.precision, self.info.seed, self.labels.tobytes()
        key = key_of(inputs, code, items.tobytes(), arguments)
        measured = self._jobs.complete(key, len(items), compute).to_pandas(split_blocks=True)
        owners = items[measured.pop(columns.ITEM)]
        table = images.iloc[owners[:, 0]].reset_index(drop=True)
        if pairs is not None:
            table.insert(1, "partner_id", images["id"].array[owners[:, 1]])
        return pd.concat([table, measured], axis=1)

    def mean(self, name: str, per_image: Callable[[Tensor], Tensor]) -> NDArray[np.float64]:
        """The sample's mean of `per_image(images)`. Probes that give the same name and function share it."""

        def compute(positions: Items) -> Fetch:
            total = to_host(per_image(self._pixels.load(positions.tolist())).double().sum(dim=0))
            return lambda: _sum_table(total.numpy())

        def add_up(tables: list[pa.Table]) -> pa.Table:
            return _sum_table(np.asarray(sum(map(_sum_of, tables))))

        key = key_of(self._inputs_key, self.model.precision, name, describe_function(per_image))
        return _sum_of(self._jobs.complete(key, len(self), compute, merge=add_up)) / len(self)

    def configured(self, kind: type[P]) -> P:
        """A probe of this class, with the user's settings for it."""
        probe = self._selection.configured.get(kind.name)
        return (probe if isinstance(probe, kind) else kind()).resolve(self)

    def reports(self, probe: Probe) -> bool:
        """Whether this audit reports on `probe` anyway, so that its rows cost nothing more."""
        return probe.name in self._selection.names and probe == self.configured(type(probe))

    def precision_of(self, probe: Probe) -> Precision:
        """What a probe asks for, it asks of the probes whose rows it uses, too."""
        return "fp32" if probe.requires_fp32 else self.model.precision

    def rows(self, probe: Probe) -> pd.DataFrame:
        """A probe's rows, measured once however often they are asked for."""
        outer, self._collecting = self._collecting, probe.resolve(self)
        try:
            with self.model.serving_a_probe(self.precision_of(probe)):
                rows = self._collecting.collect(self)
        finally:
            self._collecting = outer
        rows.attrs.update(asdict(self.info))
        return rows

    def _image_table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "id": [self._pixels.sample.id(position) for position in range(len(self))],
                "label": self.labels,
                "class_name": [self.model.class_names[label] for label in self.labels],
                "clean_correct": self.predictions == self.labels,
            }
        )

    def blank_batch(self) -> Batch:
        """One grey image, to try code on before any pass is made."""
        image = torch.full((1, 3, *self.shape), 0.5, device=self.model.device)
        logits = image.new_zeros((1, self.info.classes))
        return Batch([0], [0], image, logits.argmax(dim=1), None, self.info.seed, lambda: logits)

    def batch(self, positions: list[int], partner: Batch | None = None) -> Batch:
        return Batch(
            [self._pixels.sample.id(position) for position in positions],
            positions,
            self._pixels.load(positions),
            to_device(self.labels[positions], self.model.device),
            partner,
            self.info.seed,
            partial(self._clean[self.model.precision].of, positions),
        )


def _sum_table(total: NDArray[np.float64]) -> pa.Table:
    return pa.table({"sum": [total.ravel()], "shape": [np.array(total.shape, dtype=np.int64)]})


def _sum_of(table: pa.Table) -> NDArray[np.float64]:
    return np.asarray(table["sum"][0].values).reshape(table["shape"][0].as_py())
