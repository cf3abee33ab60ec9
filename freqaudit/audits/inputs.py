"""Gets an audit's inputs ready, in four steps: open the model, choose the classes, read the sample, describe them."""

import copy
import hashlib
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from freqaudit.audits.classes import Classes
from freqaudit.audits.lifecycle import recorded_versions
from freqaudit.audits.model_kinds import Head, ModelKind, kind_of
from freqaudit.audits.notes import notes_on_inputs
from freqaudit.audits.opened_model import OpenedModel, open_model
from freqaudit.audits.request import Request
from freqaudit.audits.understood import what_was_understood
from freqaudit.base.devices import true_fp32
from freqaudit.base.digests import source_digest
from freqaudit.base.errors import AuditError, InputError
from freqaudit.contract.loader import LoadedModel
from freqaudit.contract.notes import Note
from freqaudit.contract.results import DatasetRecord, ModelRecord, OutputFingerprint
from freqaudit.data.labels.label_map import check_label_map_file
from freqaudit.data.sample import Sample, draw_sample
from freqaudit.data.sources.find import open_dataset
from freqaudit.data.split import DataSource, Split
from freqaudit.engine.images.cache import PixelCache
from freqaudit.engine.images.dataset import dataset_record, open_once
from freqaudit.engine.images.pixels import Pixels, cache_decoded_image, native_shape, refuse_mixed_sizes
from freqaudit.engine.images.scan import Scan, scan
from freqaudit.engine.progress import ProgressBar
from freqaudit.engine.ranks.group import Ranks
from freqaudit.engine.sweeps.jobs import Jobs
from freqaudit.engine.sweeps.keys import key_of
from freqaudit.engine.sweeps.run import AuditContext, StoredRun
from freqaudit.engine.sweeps.store import Store
from freqaudit.models.classifier import PixelClassifier
from freqaudit.models.network import Network
from freqaudit.registry.selection import Selection

_IMAGES_TO_TELL_RESIZING = 4
"""How many images go into the hash that identifies a model's resize and crop."""
_OUR_SOURCE = source_digest(__name__, whole_package=True)


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """A model and a sample that have passed their checks, and their records. No image has been run yet."""

    request: Request
    selection: Selection
    ranks: Ranks
    progress: ProgressBar
    classifier: PixelClassifier
    """A backbone's head is random here, which serves for counting passes. See `with_fitted_head`."""
    head: Head | None
    pixels: Pixels
    classes: Classes
    shots: int | None
    """How many images a class are kept out of the sample, for a backbone's head."""
    model: ModelRecord
    recorded_processor: str | None
    dataset: DatasetRecord
    notes: list[Note]
    key: str
    """Stands for the model, the sample and our code in the keys of stored rows. A run adds its probe and settings."""
    started: float
    """When the reading of images began, by `time.perf_counter`."""

    def start_run(
        self, store: Store, rows: list[int] | None = None, model_outputs: OutputFingerprint | None = None
    ) -> StoredRun:
        """Return a run over the sample, or over other `rows` of the split, that keeps its work in `store`.

        A store that outlives the audit needs `model_outputs` too, as its folder records them.
        """
        pixels = self.pixels
        if rows is not None:
            pixels = pixels.for_sample(replace(pixels.sample, rows=sorted(rows)))
        labels = self.classes.labels(pixels.sample)
        key = key_of(self.key, model_outputs.model_dump_json() if model_outputs else None)
        jobs = Jobs(store, self.ranks, self.progress)
        context = AuditContext(pixels, labels, self.request.seed, key, jobs, self.selection)
        return StoredRun(context, copy.copy(self.classifier))

    def with_fitted_head(self, run: StoredRun) -> StoredRun:
        """Return the run to measure with: the same one, or for a backbone one whose head is made from its images."""
        if self.head is None:
            return run
        weights = self.head.images.fitted_head(run.context.key, run.context.jobs, self.classifier)
        # The readings so far are of the random head's outputs, so the new run starts without them.
        return StoredRun(replace(run.context, readings={}), self.classifier.with_head(weights))


@contextmanager
def opened_inputs(request: Request, ranks: Ranks) -> Iterator[Inputs]:
    """Yield the request's inputs, or refuse them. Every audit, dry run and trial opens them through this."""
    selection = request.selection()
    with (
        closing(PixelCache(ranks.count)) as cache,
        true_fp32(ranks.device),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.random.fork_rng(devices=[]),  # Building a model draws the weights that loading then replaces.
    ):
        check_label_map_file(request.label_map)
        progress = ProgressBar(show=request.progress and ranks.is_main)
        opening = _Opening(request, selection, ranks, progress, cache)

        model = open_model(request)
        ranks.meet()
        kind, source = opening.choose_classes(model)
        images = opening.read_sample(model, kind, source)
        inputs = opening.describe(model, kind, source, images)
        ranks.meet()  # Later, a rank's failure here would be taken for a probe's.
        yield inputs


@dataclass(frozen=True)
class _ReadImages:
    """The sample, and any images for a backbone's head, decoded and checked."""

    scanned: Scan
    pixels: Pixels
    is_at_the_models_size: bool
    head: Head | None
    started: float


@dataclass(frozen=True)
class _Opening:
    """The steps after the model is opened, with what they all need."""

    request: Request
    selection: Selection
    ranks: Ranks
    progress: ProgressBar
    cache: PixelCache

    def choose_classes(self, model: OpenedModel) -> tuple[ModelKind, DataSource]:
        """Return the model as one of the kinds, on its device and with its classes chosen, and the opened dataset.

        The three go together: a zero-shot model is built from the dataset's classes, and which labels a dataset has
        may depend on the model's.
        """

        def count_passes(on_this_rank: int) -> None:
            # The other ranks are taken to have made as many.
            self.progress.advance(on_this_rank * self.ranks.count)

        def make_network(loaded: LoadedModel) -> Network:
            return Network(loaded, model.pipeline, self.ranks.device, self.request.batch_size, count_passes)

        with self.progress.showing("opening the dataset", None):
            split, source = open_once(self.request, self.ranks, partial(_open_split, self.request))
        kind = kind_of(
            model.loaded,
            self.request,
            split,
            probes_prompts=self.selection.prompts,
            device=self.ranks.device,
            make_network=make_network,
        )
        return kind, source

    def read_sample(self, model: OpenedModel, kind: ModelKind, source: DataSource) -> _ReadImages:
        """Draw the sample, read each image once, and settle the size at which the probes will work."""
        request, ranks = self.request, self.ranks
        keep = partial(cache_decoded_image, self.cache, model.pipeline, request.resolution)

        sample = draw_sample(_rows_to_sample_from(kind), request.limit, request.seed)
        ranks.once_a_machine(sample.fetch)
        started = time.perf_counter()
        with self.progress.showing("reading images", len(sample)):
            scanned = scan(sample, request, ranks, keep, self.progress)
        _refuse_another_sample(scanned, request, source)

        sizes = [image.size for image in scanned.seen]
        models_side = min(model.pipeline.shape)
        if request.resolution is None and request.check_sample:
            refuse_mixed_sizes(sizes, models_side)
        smaller_shape = native_shape(sizes, models_side, request.resolution)
        pixels = Pixels(scanned.sample, model.pipeline, smaller_shape, self.cache, ranks.device)
        inputs_of_each_rank = ranks.gather([(model.weights_hash, len(kind.split.ids), source.revision)])
        if len(set(inputs_of_each_rank)) > 1:
            raise AuditError("The processes loaded different models or datasets. Give each the same inputs.")

        def read_for_the_head(images: Sample) -> Scan:
            ranks.once_a_machine(images.fetch)
            unchecked = request.changed(check_sample=False)
            with self.progress.showing("reading images for the head", len(images)):
                return scan(images, unchecked, ranks, keep, self.progress, apart_from=scanned)

        return _ReadImages(
            scanned=scanned,
            pixels=pixels,
            is_at_the_models_size=smaller_shape is None,
            head=kind.read_head(request, pixels, read_for_the_head),
            started=started,
        )

    def describe(self, model: OpenedModel, kind: ModelKind, source: DataSource, images: _ReadImages) -> Inputs:
        """Return the inputs with their records and notes, and say in the terminal what was understood."""
        classes, scanned, pixels = kind.classes, images.scanned, images.pixels
        split = scanned.sample.split
        model_record = _model_record(model, kind, images)
        dataset = dataset_record(source, split, scanned, pixels.shape, classes.matched_by, classes.label_map)
        inputs = Inputs(
            request=self.request,
            selection=self.selection,
            ranks=self.ranks,
            progress=self.progress,
            classifier=self._classifier(kind, images),
            head=images.head,
            pixels=pixels,
            classes=classes,
            shots=kind.shots.most if kind.shots else None,
            model=model_record,
            recorded_processor=model.recorded_processor,
            dataset=dataset,
            notes=notes_on_inputs(self.request, kind.split, scanned, classes, model_record, kind.shots),
            key=_key_of_rows(model, kind, images),
            started=images.started,
        )
        self.progress.say(what_was_understood(split, dataset, classes, model_record))
        return inputs

    def _classifier(self, kind: ModelKind, images: _ReadImages) -> PixelClassifier:
        """Return the classifier that the probes call. A backbone with labels gets a random head for now."""
        classifier = PixelClassifier(
            kind.network,
            groups=kind.classes.groups,
            class_names=kind.classes.names,
            enlargement=images.pixels.enlargement,
            precision=self.request.precision,
            find_outputs=kind.find_outputs,
            is_zero_shot=kind.is_zero_shot,
        )
        if images.head is None:
            return classifier
        random_head = torch.randn(kind.network.width, len(kind.classes.names))
        return classifier.with_head(random_head.to(self.ranks.device))


def _open_split(request: Request, scratch: Path) -> tuple[Split, DataSource]:
    """Return the split and its dataset, without the other splits, which can't be sent to another rank."""
    split, source = open_dataset(request, scratch)
    return split, replace(source, splits={})


def _rows_to_sample_from(kind: ModelKind) -> Split:
    """Return the split without the classes that are left out, and without the images for a backbone's head."""
    split = kind.split
    if kind.classes.left_out:
        split = split.without_classes(kind.classes.left_out)
    if kind.shots:
        split = kind.shots.apart_from(split)
    return split


def _refuse_another_sample(scanned: Scan, request: Request, source: DataSource) -> None:
    """If an audit is being repeated, refuse other images than it had."""
    if not request.expected_content or scanned.is_one_of(request.expected_content):
        return
    message = (
        f"The sample of {source.id} is not the one that was audited: its ids, pixels or labels differ. "
        "Name an exact copy of the dataset."
    )
    knows_only_the_pixels = len(request.expected_content) == 1  # Cards before 0.4 have no hash of the files.
    if knows_only_the_pixels:
        message += " If it is one, try the audit's version of Pillow."
    raise InputError(message)


def _model_record(model: OpenedModel, kind: ModelKind, images: _ReadImages) -> ModelRecord:
    loaded = kind.loaded
    corrections = {*loaded.corrections, *kind.corrections}
    if kind.network.gives_probabilities:
        corrections.add("logits")
    assumptions = list(loaded.assumptions)
    if kind.network.may_hide_a_sigmoid:
        assumptions.append("bounded logits")
    return ModelRecord(
        id=model.source.id,
        origin=model.source.origin,
        revision=model.source.revision,
        weights_hash=model.weights_hash,
        outputs=kind.output_fingerprint,
        library=loaded.library,
        loader=model.source.loader,
        classes=len(kind.classes.groups),
        preprocessing=loaded.preprocessing,
        resizing_hash=_resizing_hash(images.pixels),
        base=loaded.base,
        template=loaded.template,
        checkpoint=model.checkpoint,
        corrections=sorted(corrections),
        assumptions=assumptions,
        backbone=kind.backbone_record(images.head),
    )


def _resizing_hash(pixels: Pixels) -> str:
    """Return a hash of the first few images after the model's resize and crop, as 8-bit values."""
    count = min(len(pixels.sample), _IMAGES_TO_TELL_RESIZING)
    resized = pixels.load_through_pipeline(range(count))
    levels = (255 * resized).round().byte().cpu().numpy()
    return f"sha256:{hashlib.sha256(levels.tobytes()).hexdigest()}"


def _key_of_rows(model: OpenedModel, kind: ModelKind, images: _ReadImages) -> str:
    """Return a key of all that could change a row, apart from the probe, the seed and the precision."""
    of_the_model = (model.computation, kind.loaded.preprocessing, kind.other_inputs, kind.classes.groups)
    of_the_head = None
    if images.head is not None:
        of_the_head = (images.head.record.content_hash, images.head.images.labels.tobytes())
    of_the_sample = (images.scanned.content_hash, images.pixels.shape, images.is_at_the_models_size)
    return key_of(of_the_model, of_the_head, of_the_sample, _OUR_SOURCE, recorded_versions())
