"""The whole sample, as a probe's `collect` gets it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from freqaudit.engine import columns
from freqaudit.engine.batch import Batch
from freqaudit.engine.pixels import Pixels
from freqaudit.engine.ranks import Ranks
from freqaudit.errors import AuditError, describe
from freqaudit.models.classifier import Classifier
from freqaudit.probe import Columns, Probe, SampleInfo
from freqaudit.registry import Selection
from freqaudit.seeding import generator

P = TypeVar("P", bound=Probe)


class Run:
    """Shares work out among the ranks and gathers it again, so that every rank sees every result."""

    def __init__(
        self,
        model: Classifier,
        pixels: Pixels,
        labels: NDArray[np.int64] | None,
        class_names: list[str],
        selection: Selection,
        ranks: Ranks,
        seed: int,
    ) -> None:
        self.model = model
        self.shape = pixels.shape
        self.info = SampleInfo(labels is not None, pixels.shape, seed)
        self._pixels = pixels
        self._given_labels = labels
        self._class_names = class_names
        self._selection = selection
        self._ranks = ranks
        self._clean_logits: dict[int, Tensor] = {}
        self._means: dict[str, NDArray[np.float64]] = {}
        self._rows: list[tuple[Probe, pd.DataFrame]] = []

    def __len__(self) -> int:
        return len(self._pixels.sample)

    @cached_property
    def predictions(self) -> NDArray[np.int64]:
        """The clean prediction for each position in the sample."""
        mine: list[tuple[int, int]] = []
        for positions in self._my_batches(len(self)):
            mine += zip(positions.tolist(), self._clean(positions.tolist()).argmax(dim=1).tolist(), strict=True)
        return np.array([prediction for _, prediction in sorted(self._ranks.gather(mine))])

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
        images = self._image_table  # Involves every rank, so it must come before they part ways.
        mine = []
        for indices in self._my_batches(len(items)):
            partner = None if pairs is None else self._batch(items[indices, 1].tolist(), None)
            batch = self._batch(items[indices, 0].tolist(), partner)
            if parts := [columns.to_arrays(part, indices) for part in measure(batch, self.model, **arguments)]:
                mine.append(columns.concatenate(parts))
        measured = columns.to_table(self._ranks.gather(mine))
        owners = items[measured.pop(columns.ITEM)]
        table = images.iloc[owners[:, 0]].reset_index(drop=True)
        if pairs is not None:
            table.insert(1, "partner_id", images["id"].array[owners[:, 1]])
        return pd.concat([table, measured], axis=1)

    def mean(self, name: str, per_image: Callable[[Tensor], Tensor]) -> NDArray[np.float64]:
        """The sample's mean of `per_image(images)`, computed once for each `name`."""
        if name not in self._means:
            batches = (self._pixels.load(positions.tolist()) for positions in self._my_batches(len(self)))
            mine = sum(per_image(images).double().sum(dim=0).cpu().numpy() for images in batches)
            self._means[name] = np.asarray(sum(self._ranks.gather([mine]))) / len(self)
        return self._means[name]

    def configured(self, kind: type[P]) -> P:
        """A probe of this class, with the user's settings for it."""
        probe = self._selection.configured.get(kind.name)
        return (probe if isinstance(probe, kind) else kind()).resolve(self)

    def reports(self, probe: Probe) -> bool:
        """Whether this audit reports on `probe` anyway, so that its rows cost nothing more."""
        return probe.name in self._selection.names and probe == self.configured(type(probe))

    def rows(self, probe: Probe) -> pd.DataFrame:
        """A probe's rows, computed once however often they are asked for."""
        probe = probe.resolve(self)
        rows = next((rows for known, rows in self._rows if known == probe), None)
        if rows is None:
            try:
                rows = probe.collect(self)
            except Exception as error:
                kind = type(error) if isinstance(error, AuditError) else AuditError
                cause = str(error).rstrip(".") if isinstance(error, AuditError) else describe(error)
                raise kind(f"{probe.name}: {cause}.") from error
            rows.attrs.update(asdict(self.info))
            self._rows.append((probe, rows))
        return rows.copy()

    @cached_property
    def _image_table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "id": [self._pixels.sample.id(position) for position in range(len(self))],
                "label": self.labels,
                "class_name": [self._class_names[label] for label in self.labels],
                "clean_correct": self.predictions == self.labels,
            }
        )

    def _my_batches(self, total: int) -> Iterator[NDArray[np.int64]]:
        share, size = self._ranks.share(total), self.model.batch_size
        return (np.array(share[start : start + size]) for start in range(0, len(share), size))

    def _batch(self, positions: list[int], partner: Batch | None) -> Batch:
        return Batch(
            [self._pixels.sample.id(position) for position in positions],
            positions,
            self._pixels.load(positions),
            torch.as_tensor(self.labels[positions], device=self.model.device),
            partner,
            self.info.seed,
            partial(self._clean, positions),
        )

    def _clean(self, positions: list[int]) -> Tensor:
        if missing := [position for position in positions if position not in self._clean_logits]:
            self._clean_logits.update(zip(missing, self.model(self._pixels.load(missing)).cpu(), strict=True))
        return torch.stack([self._clean_logits[position] for position in positions]).to(self.model.device)
