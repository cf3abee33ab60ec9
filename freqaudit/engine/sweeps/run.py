"""The engine's side of `Run`: it turns a probe's sweeps into stored jobs."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from freqaudit.base.devices import to_device, to_host
from freqaudit.base.errors import NeedsClassesError
from freqaudit.contract.batch import Batch
from freqaudit.contract.probe import Columns, P, Probe, Run
from freqaudit.contract.rows import SampleInfo
from freqaudit.engine.images.pixels import Pixels, resized_whole
from freqaudit.engine.sweeps import columns
from freqaudit.engine.sweeps.clean_logits import CleanLogits
from freqaudit.engine.sweeps.jobs import Fetch, Items, Jobs
from freqaudit.engine.sweeps.keys import describe_function, describe_probe, key_of
from freqaudit.models.classifier import PixelClassifier
from freqaudit.registry.selection import Selection


@dataclass(frozen=True)
class RunSample:
    """What all the probes of an audit share."""

    pixels: Pixels
    labels: NDArray[np.int64] | None
    seed: int
    key: str
    """Of the model and the images."""
    jobs: Jobs
    selection: Selection
    clean: dict[str, CleanLogits] = field(default_factory=dict)
    """By precision, since a probe is compared with the clean logits of its own."""
    distances: dict[str, NDArray[np.float64]] = field(default_factory=dict)


class StoredRun(Run):
    model: PixelClassifier

    def __init__(self, sample: RunSample, model: PixelClassifier, probe: Probe | None = None) -> None:
        """Each probe collects through a run and a classifier of its own."""
        self.sample, self.model, self._probe = sample, model, probe
        self.info = SampleInfo(sample.labels is not None, sample.pixels.shape, sample.seed, len(model.class_names))
        self._key = key_of(sample.key, model.precision)
        self._clean = sample.clean.setdefault(
            model.precision, CleanLogits(self._key, sample.jobs, model, sample.pixels)
        )

    def __len__(self) -> int:
        return len(self.sample.pixels.sample)

    @property
    def predictions(self) -> NDArray[np.int64]:
        if not self.info.has_classes:
            raise NeedsClassesError
        return self._clean.predictions

    def run_clean_images(self) -> None:
        """Every rank must do this together, before any makes a batch."""
        _ = self.predictions if self.info.has_classes else self.distances

    @property
    def distances(self) -> NDArray[np.float64]:
        """Without classes: one minus the cosine between each image's embedding and another's, on average."""
        if self.model.precision not in self.sample.distances:
            self.sample.distances[self.model.precision] = self._measure_distances()
        return self.sample.distances[self.model.precision]

    @property
    def labels(self) -> NDArray[np.int64]:
        return self.predictions if self.sample.labels is None else self.sample.labels

    def sweep(
        self,
        measure: Callable[..., Iterator[Columns]],
        pairs: Sequence[tuple[int, int]] | None = None,
        **arguments: Any,
    ) -> pd.DataFrame:
        items = np.arange(len(self))[:, None] if pairs is None else np.array(pairs, dtype=np.int64).reshape(-1, 2)
        images = self._image_table()  # Involves every rank, so it must come before they part ways.

        def compute(indices: Items) -> Fetch:
            return columns.batch_table(measure(self._batch_of(items[indices]), self.model, **arguments), indices)

        key = self._key_of(measure, items, arguments)
        measured = self.sample.jobs.complete(key, len(items), compute, self.model).to_pandas(split_blocks=True)
        owners = items[measured.pop(columns.ITEM)]
        table = images.iloc[owners[:, 0]].reset_index(drop=True)
        if pairs is not None:
            table.insert(1, "partner_id", images["id"].array[owners[:, 1]])
        if "taken_for" in measured and measured["taken_for"].dtype.kind == "i":
            codes, names = pd.factorize(pd.Series(self.model.class_names))
            measured["taken_for"] = pd.Categorical.from_codes(codes[measured["taken_for"]], names)
        return pd.concat([table, measured], axis=1)

    def sweep_files(self, measure: Callable[..., Iterator[Columns]], files: Mapping[str, Path]) -> pd.DataFrame:
        paths, shape = list(files.values()), self.model.input_shape

        def compute(indices: Items) -> Fetch:
            planes = np.stack([resized_whole(paths[index], shape) for index in indices])
            return columns.batch_table(measure(self.sample.pixels.as_images(planes), self.model), indices)

        contents = [hashlib.sha256(path.read_bytes()).digest() for path in paths]
        key = self._key_of(measure, np.arange(len(paths)), {"files": contents})
        measured = self.sample.jobs.complete(key, len(paths), compute, self.model).to_pandas()
        measured.insert(0, "id", np.array(list(files))[measured.pop(columns.ITEM)])
        return measured

    def mean(self, name: str, per_image: Callable[[Tensor], Tensor]) -> NDArray[np.float64]:
        def of_batch(positions: Items) -> Tensor:
            return per_image(self.sample.pixels.load(positions.tolist())).double().sum(dim=0)

        return self._sum(key_of(self._key, name, describe_function(per_image)), len(self), of_batch) / len(self)

    def total(
        self, measure: Callable[..., Tensor], pairs: Sequence[tuple[int, int]], **arguments: Any
    ) -> NDArray[np.float64]:
        items = np.array(pairs, dtype=np.int64).reshape(-1, 2)
        self.run_clean_images()

        def of_batch(indices: Items) -> Tensor:
            return measure(self._batch_of(items[indices]), self.model, **arguments).double()

        return self._sum(self._key_of(measure, items, arguments), len(items), of_batch)

    def configured(self, kind: type[P]) -> P:
        probe = self.sample.selection.configured.get(kind.name)
        return (probe if isinstance(probe, kind) else kind()).resolve(self)

    def reports(self, probe: Probe) -> bool:
        return probe.name in self.sample.selection.names and probe == self.configured(type(probe))

    def rows(self, probe: Probe) -> pd.DataFrame:
        model = self.model.for_probe(probe)
        probe = probe.resolve(StoredRun(self.sample, model))
        rows = probe.collect(StoredRun(self.sample, model, probe))
        model.check_logits()
        rows.attrs.update(asdict(self.info))
        return rows

    def blank_batch(self) -> Batch:
        planes = np.full((1, 3, *self.shape), 128, np.uint8)
        image = self.sample.pixels.as_images(planes)
        outputs = image.new_zeros((1, self.model.width))
        labels = outputs.argmax(dim=1) if self.info.has_classes else None
        return Batch([0], [0], image, labels, None, self.info.seed, lambda: outputs, planes)

    def batch(self, positions: list[int], partner: Batch | None = None) -> Batch:
        pixels, clean = self.sample.pixels, partial(self._clean.of, positions)
        ids, planes = list(map(pixels.sample.id, positions)), pixels.planes(positions)
        labels = to_device(self.labels[positions], self.model.device) if self.info.has_classes else None
        usual = 1 if self.info.has_classes else float(self.distances.mean())
        return Batch(ids, positions, pixels.as_images(planes), labels, partner, self.info.seed, clean, planes, usual)

    def _batch_of(self, items: Items) -> Batch:
        return self.batch(items[:, 0].tolist(), self.batch(items[:, 1].tolist()) if items.shape[1] > 1 else None)

    def _key_of(self, measure: Callable[..., Any], items: Items, arguments: dict[str, Any]) -> str:
        code = self._probe and describe_probe(self._probe), describe_function(measure)
        labels = self.labels.tobytes() if self.info.has_classes else None
        return key_of(self._key, self.info.seed, labels, code, items.tobytes(), arguments)

    def _measure_distances(self) -> NDArray[np.float64]:
        """By way of the mean embedding, so that no pair of images need be met."""
        count = len(self._clean.predictions)

        def embeddings(positions: Items) -> Tensor:
            return normalize(self._clean.of(positions.tolist()).double())

        mean = self._sum(key_of(self._key, "mean embedding"), count, lambda own: embeddings(own).sum(dim=0)) / count
        centre = to_device(mean, self.model.device)

        def from_centre(positions: Items) -> Fetch:
            return columns.batch_table([{"square": (embeddings(positions) - centre).square().sum(dim=1)}], positions)

        table = self.sample.jobs.complete(key_of(self._key, "distances"), count, from_centre, self.model)
        squares = table["square"].to_numpy()
        return (squares + squares.mean()) / 2 * count / max(count - 1, 1)

    def _sum(self, key: str, count: int, of_batch: Callable[[Items], Tensor]) -> NDArray[np.float64]:
        def compute(indices: Items) -> Fetch:
            total = to_host(of_batch(indices))
            return lambda: _sum_table(total.numpy())

        def add_up(tables: list[pa.Table]) -> pa.Table:
            return _sum_table(np.asarray(sum(map(_sum_of, tables))))

        return _sum_of(self.sample.jobs.complete(key, count, compute, self.model, merge=add_up))

    def _image_table(self) -> pd.DataFrame:
        ids = list(map(self.sample.pixels.sample.id, range(len(self))))
        if not self.info.has_classes:
            return pd.DataFrame({"id": ids, "apart": self.distances / self.distances.mean()})
        labels = self.labels
        names = [self.model.class_names[label] for label in labels]
        return pd.DataFrame(
            {"id": ids, "label": labels, "class_name": names, "clean_correct": self.predictions == labels}
        )


def _sum_table(total: NDArray[np.float64]) -> pa.Table:
    return pa.table({"sum": [total.ravel()], "shape": [np.array(total.shape, dtype=np.int64)]})


def _sum_of(table: pa.Table) -> NDArray[np.float64]:
    return np.asarray(table["sum"][0].values).reshape(table["shape"][0].as_py())
