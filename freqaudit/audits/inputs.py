"""Loads and matches a request's model and images, and describes them for the record."""

import copy
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import torch

from freqaudit.audits.backbones import head_images, refuse_a_likely_embedding, shots_for
from freqaudit.audits.checkpoints import named_checkpoint
from freqaudit.audits.classes import Classes, backbone_classes, match_classes, prompt_classes, rewords_names
from freqaudit.audits.lifecycle import recorded_versions
from freqaudit.audits.migration import has_weights
from freqaudit.audits.notes import notes_on_inputs
from freqaudit.audits.request import Request
from freqaudit.audits.understood import what_was_understood
from freqaudit.base.devices import true_fp32
from freqaudit.base.digests import source_digest
from freqaudit.base.errors import AuditError, InputError, OtherWeightsError
from freqaudit.contract.notes import Note
from freqaudit.contract.results import (
    LOCAL_PROCESSOR,
    Assumption,
    BackboneRecord,
    Correction,
    DatasetRecord,
    ModelRecord,
    OutputFingerprint,
)
from freqaudit.data.labels.label_map import check_label_map_file
from freqaudit.data.labels.names import Outputs, plain
from freqaudit.data.sample import draw_sample
from freqaudit.data.sources.find import open_dataset
from freqaudit.data.split import DataSource, Split
from freqaudit.engine.images.cache import PixelCache
from freqaudit.engine.images.dataset import dataset_record, open_once
from freqaudit.engine.images.pixels import Pixels, keep_for_later, native_shape, refuse_mixed_sizes
from freqaudit.engine.images.scan import scan
from freqaudit.engine.progress import ProgressBar
from freqaudit.engine.ranks.group import Ranks
from freqaudit.engine.sweeps.jobs import Jobs
from freqaudit.engine.sweeps.keys import key_of, module_key
from freqaudit.engine.sweeps.run import RunSample, StoredRun
from freqaudit.engine.sweeps.store import Store
from freqaudit.models.classifier import PixelClassifier
from freqaudit.models.loaders.load import load_model
from freqaudit.models.network import Network
from freqaudit.models.pipeline import Pipeline
from freqaudit.models.weights import named_weights_hash, weights_hash
from freqaudit.registry.selection import Selection

_IMAGES_TO_TELL_RESIZING = 4
_OUR_SOURCE = source_digest(__name__, whole_package=True)


@dataclass(frozen=True)
class Inputs:
    start_run: Callable[..., StoredRun]
    """Given a `Store`, and perhaps other rows of the split. A backbone's head is random, which serves for counting.

    A store that outlives the audit needs `model_outputs` too, as its folder records them.
    """
    with_fitted_head: Callable[[StoredRun], StoredRun]
    """The run to measure with."""
    shots: int | None
    classifier: PixelClassifier
    pixels: Pixels
    classes: Classes
    progress: ProgressBar
    model: ModelRecord
    processor: str | None
    """As the record names it."""
    dataset: DatasetRecord
    notes: list[Note]
    started: float
    """When the first image was read."""


@contextmanager
def opened_inputs(request: Request, selection: Selection, ranks: Ranks) -> Iterator[Inputs]:
    with (
        closing(PixelCache(ranks.count)) as cache,
        true_fp32(ranks.device),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.random.fork_rng(devices=[]),  # Building a model draws the weights that loading then replaces.
    ):
        yield _open(request, selection, ranks, cache)


def _open(request: Request, selection: Selection, ranks: Ranks, cache: PixelCache) -> Inputs:
    check_label_map_file(request.label_map)
    loaded, source = load_model(request.for_the_loader(), request.plugins)
    pipeline = Pipeline(loaded.transform, loaded.geometry)
    weights, structure = weights_hash(loaded.module.float().eval()), module_key(loaded.module)
    named_weights = named_weights_hash(loaded.module)
    if request.expected_weights and not has_weights(loaded.module, request.expected_weights):
        raise OtherWeightsError(f"{source.id} holds other weights than were audited: its hash is {weights[:23]}.")
    ranks.meet()

    progress = ProgressBar(show=request.progress and ranks.is_main)
    with progress.showing("opening the dataset", None):
        split, data_source = open_once(request, ranks, partial(_open_split, request))
    classes, prompts, corrections = None, None, list[Correction]()
    if loaded.zero_shot:
        split = split.with_chosen_labels(Outputs(request.class_names) if request.class_names else None, request)
        names, classes = prompt_classes(request, split)
        loaded, tokens = loaded.zero_shot(loaded, [*names, *selection.prompts], ranks.device)
        prompts = tokens[: len(names)]  # So that adding a probe keeps the others' stored rows.
        corrections += ["prompts"] if rewords_names(request, split, classes) else []
    network = Network(loaded, pipeline, ranks.device, request.batch_size, lambda n: progress.advance(n * ranks.count))
    corrections += ["logits"] if network.gives_probabilities else []
    assumptions: list[Assumption] = ["bounded logits"] if network.may_hide_a_sigmoid else []
    fingerprint = network.fingerprint if prompts is None else None
    if classes is None and network.is_backbone:
        split = split.with_chosen_labels(None, request)
    elif classes is None:
        refuse_a_likely_embedding(loaded, network.width, split)
        split, outputs = _labels_and_outputs(request, split, network)
        corrections += ["one logit"] if network.has_one_logit else []
        classes = match_classes(request, split, outputs)
    shots = shots_for(request, split, is_backbone=network.is_backbone)
    classes = classes or backbone_classes(request, split, shots.too_small if shots else ())

    kept = split.without_classes(classes.left_out) if classes.left_out else split
    kept = shots.apart_from(kept) if shots else kept
    keep = partial(keep_for_later, cache, pipeline, request.resolution)

    sample = draw_sample(kept, request.limit, request.seed)
    ranks.once_a_machine(sample.fetch)
    started = time.perf_counter()
    with progress.showing("reading images", len(sample)):
        scanned = scan(sample, request, ranks, keep, progress)
    if request.expected_content and not scanned.is_one_of(request.expected_content):
        # A card from before 0.4 has only the hash of the pixels.
        or_decoder = "" if request.expected_content[1:] else " If it is one, try the audit's version of Pillow."
        raise InputError(
            f"The sample of {data_source.id} is not the one that was audited: its ids, pixels or labels differ. "
            f"Name an exact copy of the dataset.{or_decoder}"
        )
    sizes = [image.size for image in scanned.seen]
    if request.resolution is None and request.check_sample:
        refuse_mixed_sizes(sizes, min(pipeline.shape))
    native = native_shape(sizes, min(pipeline.shape), request.resolution)
    pixels = Pixels(scanned.sample, pipeline, native, cache, ranks.device)
    if len(set(ranks.gather([(weights, len(split.ids), data_source.revision)]))) > 1:
        raise AuditError("The processes loaded different models or datasets. Give each the same inputs.")
    for_head, head = None, None
    if shots and network.is_backbone:
        others = replace(scanned.sample, rows=shots.rows_in(kept))
        ranks.once_a_machine(others.fetch)
        with progress.showing("reading images for the head", len(others)):
            read = scan(others, request.changed(check_sample=False), ranks, keep, progress, apart_from=scanned)
        for_head, head = head_images(request, shots, classes, pixels, read)

    model = ModelRecord(
        id=source.id,
        origin=source.origin,
        revision=source.revision,
        weights_hash=weights,
        outputs=fingerprint,
        library=loaded.library,
        loader=source.loader,
        classes=len(classes.groups),
        preprocessing=loaded.preprocessing,
        resizing_hash=_resizing_hash(pixels),
        base=loaded.base,
        template=loaded.template,
        checkpoint=request.checkpoint or (named_checkpoint(os.fspath(request.model)) if source.is_located else None),
        corrections=sorted({*corrections, *loaded.corrections}),
        assumptions=[*loaded.assumptions, *assumptions],
        backbone=BackboneRecord(width=network.width, head=head) if network.is_backbone else None,
    )
    dataset = dataset_record(data_source, kept, scanned, pixels.shape, classes.matched_by, classes.label_map)
    key = key_of(
        (named_weights, structure, loaded.preprocessing, pipeline.fingerprint, prompts, classes.groups),
        (loaded.embed, head and head.content_hash, for_head and for_head.labels.tobytes()),
        (scanned.content_hash, pixels.shape, native is None),
        (_OUR_SOURCE, recorded_versions()),
    )
    is_zero_shot = prompts is not None
    classifier = PixelClassifier(
        network, classes.groups, classes.names, pixels.enlargement, request.precision,
        _output_finder(network, is_zero_shot=is_zero_shot), is_zero_shot=is_zero_shot,
    )  # fmt: skip
    if for_head:
        classifier = classifier.with_head(torch.randn(network.width, len(classes.names)).to(ranks.device))

    def start_run(
        store: Store, rows: list[int] | None = None, model_outputs: OutputFingerprint | None = None
    ) -> StoredRun:
        own = pixels if rows is None else pixels.of(replace(pixels.sample, rows=sorted(rows)))
        jobs, labels = Jobs(store, ranks, progress), classes.labels(own.sample)
        run_key = key_of(key, model_outputs and model_outputs.model_dump_json())
        return StoredRun(RunSample(own, labels, request.seed, run_key, jobs, selection), copy.copy(classifier))

    def with_fitted_head(run: StoredRun) -> StoredRun:
        if for_head is None:
            return run
        fitted = classifier.with_head(for_head.fitted_head(run.sample.key, run.sample.jobs, classifier))
        return StoredRun(replace(run.sample, clean={}), fitted)

    processor = None if (own := source.processor) is None else str(own) if own.commit else LOCAL_PROCESSOR
    remarks = notes_on_inputs(request, split, scanned, classes, model, shots)
    progress.say(what_was_understood(kept, dataset, classes, model))
    ranks.meet()  # Later, a rank's failure here would be taken for a probe's.
    return Inputs(
        start_run, with_fitted_head, shots.most if shots else None, classifier, pixels, classes, progress, model,
        processor, dataset, remarks, started,
    )  # fmt: skip


def _labels_and_outputs(request: Request, split: Split, network: Network) -> tuple[Split, Outputs]:
    names = network.output_names
    split = split.with_chosen_labels(Outputs(names), request)
    if not network.has_one_logit:
        return split, Outputs(names)
    if len(split.class_names) != 2 and request.label_map is None and len(request.class_names or ()) != 2:
        raise InputError(
            "The model gives one number for an image. That can be audited as a logit if the labels have two classes, "
            f"but these have {len(split.class_names):,}. A regression head can't be audited."
        )
    # A head with one name says which class a high logit means.
    others = [name for name in split.class_names if plain(name) != plain(names[1])]
    return split, Outputs([*others, names[1]] if len(others) == 1 and names[0] == "LABEL_0" else names)


def _output_finder(network: Network, *, is_zero_shot: bool) -> Callable[[str], list[int]]:
    """A backbone's outputs are no classes, and a zero-shot model's are just its prompts."""
    if network.is_backbone or is_zero_shot:
        places = {name: [index] for index, name in enumerate(network.output_names)} if is_zero_shot else {}
        return lambda name: places.get(name, [])
    outputs = lru_cache(partial(Outputs, network.output_names))  # Few probes ask, and a long list is slow to index.
    return lambda name: outputs().options(name)


def _open_split(request: Request, scratch: Path) -> tuple[Split, DataSource]:
    split, source = open_dataset(request, scratch)
    return split, replace(source, splits={})


def _resizing_hash(pixels: Pixels) -> str:
    first = pixels.load_through_pipeline(range(min(len(pixels.sample), _IMAGES_TO_TELL_RESIZING)))
    return f"sha256:{hashlib.sha256((255 * first).round().byte().cpu().numpy().tobytes()).hexdigest()}"


def holds_weights(request: Request, recorded: str) -> bool:
    loaded, _ = load_model(request.for_the_loader(weights_only=True), request.plugins)
    return has_weights(loaded.module.float(), recorded)
