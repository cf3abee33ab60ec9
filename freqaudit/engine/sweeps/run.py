"""The engine's side of `Run`: it turns a probe's sweeps into stored jobs."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from freqaudit.contract.batch import Batch
from freqaudit.contract.probe import Columns, P, Probe, Run
from freqaudit.contract.rows import SampleInfo
from freqaudit.engine.images.pixels import Pixels, resized_whole
from freqaudit.engine.sweeps.clean_outputs import CleanOutputs
from freqaudit.engine.sweeps.columns import ITEM, batch_table
from freqaudit.engine.sweeps.jobs import Fetch, Items, Jobs
from freqaudit.engine.sweeps.keys import describe_function, describe_probe, key_of
from freqaudit.engine.sweeps.readings import ClassReading, EmbeddingReading, Reading
from freqaudit.models.classifier import PixelClassifier
from freqaudit.registry.selection import Selection

_Positions = NDArray[np.int64]
"""A row for each item of a sweep: the position of its image in the sample and, for a pair, that of its partner."""

_MID_GREY = 128


@dataclass(frozen=True)
class AuditContext:
    """What all the probes of an audit share."""

    pixels: Pixels
    labels: NDArray[np.int64] | None
    """Each image's class, if the dataset has labels."""
    seed: int
    key: str
    """The part of every job's key that stands for the model and the images."""
    jobs: Jobs
    selection: Selection
    readings: dict[str, Reading] = field(default_factory=dict)
    """The reading of the clean outputs, by precision. A probe's outputs are compared with clean ones in the same."""


class StoredRun(Run):
    """A `Run` whose work is shared among the ranks and stored. Each probe gets one, with a classifier of its own."""

    model: PixelClassifier

    def __init__(self, context: AuditContext, model: PixelClassifier, probe: Probe | None = None) -> None:
        self.context = context
        self.model = model
        self.info = SampleInfo(
            labelled=context.labels is not None,
            shape=context.pixels.shape,
            seed=context.seed,
            classes=len(model.class_names),
        )
        self._probe = probe
        self._key = key_of(context.key, model.precision)
        if model.precision not in context.readings:
            context.readings[model.precision] = self._choose_reading()
        self._reading = context.readings[model.precision]

    def _choose_reading(self) -> Reading:
        outputs = CleanOutputs(self._key, self.context.jobs, self.model, self.context.pixels)
        if self.info.has_classes:
            return ClassReading(outputs, self.context.labels)
        return EmbeddingReading(outputs)

    def __len__(self) -> int:
        return len(self.context.pixels.sample)

    def run_clean_images(self) -> None:
        """Run the model on the unchanged images. Every rank must do this together, before any makes a batch."""
        self._reading.measure()

    @property
    def predictions(self) -> NDArray[np.int64]:
        return self._reading.predictions

    @property
    def labels(self) -> NDArray[np.int64]:
        return self._reading.labels

    @property
    def distances(self) -> NDArray[np.float64]:
        """Return how far each image's embedding is from the others'. Only a run without classes has these."""
        assert isinstance(self._reading, EmbeddingReading)
        return self._reading.distances

    def sweep(
        self,
        measure: Callable[..., Iterator[Columns]],
        pairs: Sequence[tuple[int, int]] | None = None,
        **arguments: Any,
    ) -> pd.DataFrame:
        positions = np.arange(len(self))[:, None] if pairs is None else _pair_positions(pairs)
        # This may run the clean images, which all ranks must do together, so it comes before each takes its share.
        images = self._image_table()

        def compute(items: Items) -> Fetch:
            return batch_table(measure(self._batch_of(positions[items]), self.model, **arguments), items)

        key = self._sweep_key(measure, positions, arguments)
        measured = self.context.jobs.complete(key, len(positions), compute, self.model).to_pandas(split_blocks=True)
        positions_of_rows = positions[measured.pop(ITEM)]
        about_images = images.iloc[positions_of_rows[:, 0]].reset_index(drop=True)
        if pairs is not None:
            about_images.insert(1, "partner_id", images["id"].array[positions_of_rows[:, 1]])
        # `taken_for` is the predicted class. If the probe gave its index, the rows get its name.
        if "taken_for" in measured and measured["taken_for"].dtype.kind == "i":
            measured["taken_for"] = self._as_class_names(measured["taken_for"])
        return pd.concat([about_images, measured], axis=1)

    def sweep_files(self, measure: Callable[..., Iterator[Columns]], files: Mapping[str, Path]) -> pd.DataFrame:
        paths = list(files.values())

        def compute(items: Items) -> Fetch:
            planes = np.stack([resized_whole(paths[item], self.model.input_shape) for item in items])
            return batch_table(measure(self.context.pixels.as_images(planes), self.model), items)

        digests = [hashlib.sha256(path.read_bytes()).digest() for path in paths]
        key = self._sweep_key(measure, np.arange(len(paths)), {"files": digests})
        measured = self.context.jobs.complete(key, len(paths), compute, self.model).to_pandas()
        ids = np.array(list(files))
        measured.insert(0, "id", ids[measured.pop(ITEM)])
        return measured

    def mean(self, name: str, per_image: Callable[[Tensor], Tensor]) -> NDArray[np.float64]:
        def sum_of_batch(positions: Items) -> Tensor:
            return per_image(self.context.pixels.load(positions.tolist())).double().sum(dim=0)

        key = key_of(self._key, name, describe_function(per_image))
        return self.context.jobs.add_up(key, len(self), sum_of_batch, self.model) / len(self)

    def total(
        self, measure: Callable[..., Tensor], pairs: Sequence[tuple[int, int]], **arguments: Any
    ) -> NDArray[np.float64]:
        positions = _pair_positions(pairs)
        self.run_clean_images()

        def sum_of_batch(items: Items) -> Tensor:
            return measure(self._batch_of(positions[items]), self.model, **arguments).double()

        key = self._sweep_key(measure, positions, arguments)
        return self.context.jobs.add_up(key, len(positions), sum_of_batch, self.model)

    def configured(self, kind: type[P]) -> P:
        probe = self.context.selection.configured.get(kind.name)
        if isinstance(probe, kind):
            return probe.resolve(self)
        return kind().resolve(self)

    def reports(self, probe: Probe) -> bool:
        return probe.name in self.context.selection.names and probe == self.configured(type(probe))

    def rows(self, probe: Probe) -> pd.DataFrame:
        model = self.model.for_probe(probe)
        probe = probe.resolve(StoredRun(self.context, model))
        rows = probe.collect(StoredRun(self.context, model, probe))
        model.check_logits()
        rows.attrs.update(asdict(self.info))
        return rows

    def blank_batch(self) -> Batch:
        planes = np.full((1, 3, *self.shape), _MID_GREY, np.uint8)
        images = self.context.pixels.as_images(planes)
        outputs = images.new_zeros((1, self.model.width))
        return Batch(
            ids=[0],
            positions=[0],
            images=images,
            partner=None,
            _labels=self._reading.top_classes(outputs),
            _seed=self.info.seed,
            _load_clean_outputs=lambda: outputs,
            _planes=planes,
        )

    def batch(self, positions: list[int], partner: Batch | None = None) -> Batch:
        pixels = self.context.pixels
        planes = pixels.planes(positions)
        return Batch(
            ids=[pixels.sample.id(position) for position in positions],
            positions=positions,
            images=pixels.as_images(planes),
            partner=partner,
            _labels=self._reading.batch_labels(positions),
            _seed=self.info.seed,
            _load_clean_outputs=partial(self._reading.outputs.of, positions),
            _planes=planes,
            _usual_distance=self._reading.usual_distance(),
        )

    def _batch_of(self, positions: _Positions) -> Batch:
        """Return the batch for some items of a sweep. If they are pairs, it holds their partners too."""
        are_pairs = positions.shape[1] == 2
        partner = self.batch(positions[:, 1].tolist()) if are_pairs else None
        return self.batch(positions[:, 0].tolist(), partner)

    def _sweep_key(self, measure: Callable[..., Any], positions: _Positions, arguments: dict[str, Any]) -> str:
        """Return the key under which the results of `measure` on these images are stored."""
        probe = None if self._probe is None else describe_probe(self._probe)
        code = (probe, describe_function(measure))
        return key_of(self._key, self.info.seed, self._reading.labels_for_key(), code, positions.tobytes(), arguments)

    def _image_table(self) -> pd.DataFrame:
        """Return what the engine adds to a probe's rows, with one row for each image of the sample."""
        ids = [self.context.pixels.sample.id(position) for position in range(len(self))]
        return pd.DataFrame({"id": ids, **self._reading.image_columns()})

    def _as_class_names(self, indices: pd.Series) -> pd.Categorical:
        """Return the name of each of these classes. Classes that share a name become one category."""
        codes, distinct_names = pd.factorize(pd.Series(self.model.class_names))
        return pd.Categorical.from_codes(codes[indices], distinct_names)


def _pair_positions(pairs: Sequence[tuple[int, int]]) -> _Positions:
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)
