"""Loads and matches a request's inputs, and describes them for the record."""

import hashlib
import platform
import time
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from freqaudit.data.label_map import check_label_map_file
from freqaudit.data.sample import draw_sample
from freqaudit.data.sources import open_dataset
from freqaudit.data.split import DataSource, Split
from freqaudit.engine.cache import PixelCache
from freqaudit.engine.classes import Classes, match_classes, prompt_classes, rewords_names
from freqaudit.engine.dataset_record import dataset_record
from freqaudit.engine.jobs import Jobs
from freqaudit.engine.keys import key_of, module_key
from freqaudit.engine.notes import notes
from freqaudit.engine.opening import open_once
from freqaudit.engine.pixels import Pixels, keep_for_later, native_shape, refuse_mixed_sizes
from freqaudit.engine.progress import progress_bar
from freqaudit.engine.ranks import Ranks
from freqaudit.engine.run import Run
from freqaudit.engine.scan import scan
from freqaudit.engine.store import Store
from freqaudit.errors import AuditError, InputError, OtherWeightsError
from freqaudit.models.classifier import Classifier
from freqaudit.models.load import ModelSource, load_model
from freqaudit.models.pipeline import Pipeline
from freqaudit.models.weights import has_weights, named_weights_hash, weights_hash
from freqaudit.registry import Selection
from freqaudit.request import Request
from freqaudit.results import Correction, DatasetRecord, ModelRecord
from freqaudit.source_code import source_digest

_RECORDED_PACKAGES = ("freqaudit", "torch", "torchvision", "timm", "transformers", "datasets", "numpy", "pillow")
_IMAGES_TO_TELL_RESIZING = 4
_OUR_SOURCE = source_digest(__name__, whole_package=True)


@dataclass(frozen=True)
class Prepared:
    run: Run
    jobs: Jobs
    inputs_key: str
    pixels: Pixels
    classes: Classes
    model_source: ModelSource
    model: ModelRecord
    named_weights: str
    dataset: DatasetRecord
    notes: list[str]
    started: float
    """When the first image was read."""


def recorded_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _RECORDED_PACKAGES}


def prepare(request: Request, selection: Selection, ranks: Ranks, store: Store, cache: PixelCache) -> Prepared:
    check_label_map_file(request.data.label_map)
    loaded, model_source = load_model(request.model, request.plugins)
    pipeline = Pipeline(loaded.transform, loaded.geometry)
    weights, structure = weights_hash(loaded.module.float().eval()), module_key(loaded.module)
    named_weights = named_weights_hash(loaded.module)
    if request.expected_weights and not has_weights(loaded.module, request.expected_weights):
        raise OtherWeightsError(f"{model_source.id} holds other weights than were audited: its hash is {weights[:23]}.")
    ranks.meet()
    split, data_source = open_once(request.data, ranks, partial(_open_split, request))
    classes, prompts, corrections = None, None, list[Correction]()
    if loaded.zero_shot:
        names, classes = prompt_classes(request, split)
        loaded, prompts = loaded.zero_shot(loaded, names, ranks.device)
        corrections += ["prompts"] if rewords_names(request, split, classes) else []
    model = Classifier(loaded, pipeline, ranks.device, request.batch_size)
    model.precision = request.precision
    corrections += ["logits"] if model.gives_probabilities else []
    classes = classes or match_classes(request, split, model.class_names)
    model.regroup(classes.groups, classes.names)

    kept = split.without_classes(classes.left_out) if classes.left_out else split
    sample = draw_sample(kept, request.data.limit, request.seed)
    ranks.once_a_machine(sample.fetch)
    started = time.perf_counter()
    with progress_bar("reading images", len(sample), show=request.progress and ranks.is_main) as bar:
        keep = partial(keep_for_later, cache, pipeline, request.resolution)
        scanned = scan(sample, request.data, ranks, keep, bar.advance)
    if request.expected_content not in (None, scanned.content_hash):
        raise InputError(
            f"The sample of {data_source.id} is not the one that was audited: its ids, pixels or labels differ. "
            "Name an exact copy of the dataset."
        )
    sizes = [image.size for image in scanned.seen]
    if request.resolution is None and request.data.check_sample:
        refuse_mixed_sizes(sizes, min(pipeline.shape))
    native = native_shape(sizes, min(pipeline.shape), request.resolution)
    pixels = Pixels(scanned.sample, pipeline, native, cache, ranks.device)
    model.enlargement = pixels.enlargement
    if len(set(ranks.gather([(weights, len(split.ids), data_source.revision)]))) > 1:
        raise AuditError("The processes loaded different models or datasets. Give each the same inputs.")

    model_record = ModelRecord(
        id=model_source.id,
        origin=model_source.origin,
        revision=model_source.revision,
        weights_hash=weights,
        library=loaded.library,
        loader=model_source.loader,
        classes=len(classes.groups),
        preprocessing=loaded.preprocessing,
        resizing_hash=_resizing_hash(pixels),
        base=loaded.base,
        template=loaded.template,
        checkpoint=request.checkpoint or model_source.checkpoint,
        corrections=sorted({*corrections, *loaded.corrections}),
    )
    match = classes.match
    dataset = dataset_record(
        data_source,
        kept,
        scanned,
        pixels.shape,
        label_matching=None if match is None else "map" if classes.label_map else "index" if match.by_index else "name",
        label_map=classes.label_map,
    )
    inputs_key = key_of(
        (named_weights, structure, loaded.preprocessing, pipeline.fingerprint, prompts, classes.groups),
        (scanned.content_hash, pixels.shape, native is None),
        (_OUR_SOURCE, recorded_versions()),
    )
    jobs = Jobs(store, ranks, model)
    run = Run(model, pixels, classes.labels(scanned.sample), selection, jobs, inputs_key, request.seed)
    remarks = notes(request, split, scanned, classes, model_record)
    ranks.meet()  # Later, a rank's failure here would be taken for a probe's.
    return Prepared(
        run, jobs, inputs_key, pixels, classes, model_source, model_record, named_weights, dataset, remarks, started
    )


def _open_split(request: Request, scratch: Path) -> tuple[Split, DataSource]:
    split, source = open_dataset(request.data, request.seed, scratch)
    return split, replace(source, splits={})


def _resizing_hash(pixels: Pixels) -> str:
    first = pixels.load_through_pipeline(range(min(len(pixels.sample), _IMAGES_TO_TELL_RESIZING)))
    return f"sha256:{hashlib.sha256((255 * first).round().byte().cpu().numpy().tobytes()).hexdigest()}"
