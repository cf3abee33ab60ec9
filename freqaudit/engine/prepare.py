"""Loads and matches a request's inputs, and describes them for the record."""

import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from freqaudit.data.labels import LabelMatch, match_labels, readable_names
from freqaudit.data.sample import Sample, draw_sample, usable_rows
from freqaudit.data.sources import open_dataset
from freqaudit.data.split import UNLABELLED, Split
from freqaudit.engine.pixels import Pixels, native_shape
from freqaudit.engine.progress import progress_bar
from freqaudit.engine.ranks import Ranks
from freqaudit.engine.run import Run
from freqaudit.engine.scan import Scan, scan
from freqaudit.errors import AuditError, InputError
from freqaudit.models.classifier import Classifier
from freqaudit.models.load import ModelSource, load_model, weights_hash
from freqaudit.models.pipeline import Pipeline
from freqaudit.registry import Selection
from freqaudit.request import Request
from freqaudit.results import DatasetRecord, ModelRecord

_DEFAULT_BATCH_SIZE = {"cpu": 16, "cuda": 64}


@dataclass(frozen=True)
class Prepared:
    run: Run
    pixels: Pixels
    match: LabelMatch | None
    model_source: ModelSource
    model: ModelRecord
    dataset: DatasetRecord
    notes: list[str]
    started: float
    """When the first image was read."""


def prepare(request: Request, selection: Selection, ranks: Ranks) -> Prepared:
    loaded, model_source = load_model(request.model)
    pipeline = Pipeline(loaded.transform)
    batch_size = request.batch_size or _DEFAULT_BATCH_SIZE[ranks.device.type]
    model = Classifier(loaded, pipeline, ranks.device, batch_size)
    split, data_source = open_dataset(request.data)
    match = _match(split, model.class_names)
    class_names = readable_names(model.class_names)
    kept = _classes_to_keep(match, request.restrict_classes) or list(range(len(class_names)))
    if request.restrict_classes:
        model.restrict(kept)

    started = time.perf_counter()
    sample = draw_sample(split, request.data.limit, request.seed)
    with progress_bar("reading images", len(sample), show=request.progress and ranks.is_main) as bar:
        scanned = scan(sample, ranks, bar.advance)
    native = native_shape(scanned.sizes, min(pipeline.shape), request.resolution)
    pixels = Pixels(scanned.sample, pipeline, native, ranks.device)
    model.enlargement = pixels.enlargement
    labels = _labels(scanned.sample, match, kept) if match else None

    model_record = ModelRecord(
        id=model_source.id,
        origin=model_source.origin,
        revision=model_source.revision,
        weights_hash=weights_hash(model.module),
        library=loaded.library,
        classes=len(kept),
        preprocessing=loaded.preprocessing,
    )
    skipped = _skipped(scanned)
    dataset_record = DatasetRecord(
        id=data_source.id,
        origin=data_source.origin,
        revision=data_source.revision,
        config=data_source.config,
        split=split.name,
        content_hash=scanned.content_hash,
        available=len(usable_rows(split)),
        images=len(scanned.sample),
        skipped=sum(skipped.values()),
        unreadable=scanned.unreadable,
        labelled=match is not None,
        label_matching=None if match is None else "index" if match.by_index else "name",
        resolution=min(pixels.shape),
        shape=pixels.shape,
    )
    if len(set(ranks.gather([(model_record.weights_hash, len(split.ids), data_source.revision)]))) > 1:
        raise AuditError("The processes loaded different models or datasets. Give each the same inputs.")
    notes = _notes(request, split, match, skipped, len(kept))
    run = Run(model, pixels, labels, [class_names[index] for index in kept], selection, ranks, request.seed)
    return Prepared(run, pixels, match, model_source, model_record, dataset_record, notes, started)


def _match(split: Split, model_names: list[str]) -> LabelMatch | None:
    if split.classes is None:
        return None
    used = [index for index in np.unique(split.classes).tolist() if index != UNLABELLED]
    return match_labels(split.class_names, used, model_names)


def _classes_to_keep(match: LabelMatch | None, restrict: bool) -> list[int] | None:
    if not restrict:
        return None
    kept = sorted(set(match.outputs.values())) if match else []
    if len(kept) < 2:
        raise InputError("--restrict-classes needs a labelled dataset with two or more classes.")
    return kept


def _labels(sample: Sample, match: LabelMatch, kept: list[int]) -> NDArray[np.int64]:
    assert sample.split.classes is not None
    return np.searchsorted(kept, [match.outputs[index] for index in sample.split.classes[sample.rows].tolist()])


def _skipped(scanned: Scan) -> dict[str, int]:
    split = scanned.sample.split
    unlabelled = len(split.ids) - len(usable_rows(split)) + split.strays
    return {"without a label": unlabelled, "unreadable": len(scanned.unreadable)}


def _notes(
    request: Request, split: Split, match: LabelMatch | None, skipped: dict[str, int], classes: int
) -> list[str]:
    notes = [match.note] if match and match.note else []
    if match is None and request.data.dataset is not None and not request.data.no_labels:
        notes.append("No column of labels was found in the dataset.")
    if split.name and split.name.lower().startswith("train"):
        notes.append("These images come from a training split, so the model may have seen them.")
    if request.restrict_classes:
        notes.append(f"Predictions were restricted to the dataset's {classes} classes.")
    if any(skipped.values()):
        notes.append(f"Images skipped: {', '.join(f'{count} {why}' for why, count in skipped.items() if count)}.")
    return notes
