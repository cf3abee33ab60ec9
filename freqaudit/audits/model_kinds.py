"""What differs between the audits of a classifier, a zero-shot model and a backbone.

A new kind of model is a subclass of `ModelKind`, and a line in `kind_of`. A new file format of a known kind needs only
a loader, in `models/loaders` or in a plugin.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from freqaudit.audits.classes import Classes, backbone_classes, match_classes, prompt_classes, rewords_names
from freqaudit.audits.request import Request
from freqaudit.base.errors import InputError, listing
from freqaudit.contract.loader import LoadedModel
from freqaudit.contract.results import BackboneRecord, Correction, FewShotRecord, OutputFingerprint
from freqaudit.data.labels.names import Outputs, plain
from freqaudit.data.sample import Sample
from freqaudit.data.shots import DEFAULT_SHOTS, Shots, choose_shots
from freqaudit.data.split import Split
from freqaudit.engine.images.pixels import Pixels
from freqaudit.engine.images.scan import Scan
from freqaudit.engine.sweeps.few_shot import HeadImages
from freqaudit.models.network import Network

MakeNetwork = Callable[[LoadedModel], Network]
ReadImages = Callable[[Sample], Scan]

_USUAL_EMBEDDING_WIDTHS = (192, 384, 512, 576, 640, 768, 960, 1024, 1152, 1280, 1536, 2048, 4096)


@dataclass(frozen=True)
class Head:
    """The labelled images that a backbone's few-shot head will be made from."""

    images: HeadImages
    record: FewShotRecord


@dataclass(frozen=True)
class ModelKind(ABC):
    """A model that is ready to run, with the labels and classes that it will be judged on."""

    loaded: LoadedModel
    network: Network
    split: Split
    """The dataset's split, with its labels chosen and before any class is left out."""
    classes: Classes
    shots: Shots | None
    """The images that are kept out of the sample, for a backbone's head."""
    corrections: list[Correction]
    """What was changed to audit it as this kind, such as reading one logit as two classes. Each becomes a note."""

    @property
    def is_zero_shot(self) -> bool:
        return False

    @property
    def output_fingerprint(self) -> OutputFingerprint | None:
        """The outputs by which the model is recognised."""
        return self.network.fingerprint

    @property
    def other_inputs(self) -> object:
        """What decides the model's outputs besides its weights and the image, for the keys of stored rows."""
        return None

    @abstractmethod
    def find_outputs(self, class_name: str) -> list[int]:
        """Return the outputs that stand for a class which a probe names, or none."""

    def read_head(self, request: Request, pixels: Pixels, read_images: ReadImages) -> Head | None:
        """Return the images to make a head from, or None if the model needs none. `pixels` are the sample's."""
        return None

    def backbone_record(self, head: Head | None) -> BackboneRecord | None:
        """Return what results.json says under `model.backbone`."""
        return None


def kind_of(
    loaded: LoadedModel,
    request: Request,
    split: Split,
    *,
    probes_prompts: Sequence[str],
    device: torch.device,
    make_network: MakeNetwork,
) -> ModelKind:
    """Return the model as one of the kinds, with its classes chosen."""
    if loaded.zero_shot:
        return ZeroShotModel.of(loaded, request, split, probes_prompts, device, make_network)
    network = make_network(loaded)
    if network.is_backbone:
        return Backbone.of(loaded, network, request, split)
    return ModelWithAHead.of(loaded, network, request, split)


class ModelWithAHead(ModelKind):
    """An ordinary classifier, whose outputs are matched to the dataset's classes."""

    @classmethod
    def of(cls, loaded: LoadedModel, network: Network, request: Request, split: Split) -> "ModelWithAHead":
        _refuse_a_likely_embedding(loaded, network.width, split)
        names = network.output_names
        split = split.with_chosen_labels(Outputs(names), request)
        corrections: list[Correction] = []
        if network.has_one_logit:
            names = _names_for_one_logit(names, request, split)
            corrections.append("one logit")
        classes = match_classes(request, split, Outputs(names))
        shots = _choose_shots(request, split, request.shots)
        return cls(loaded=loaded, network=network, split=split, classes=classes, shots=shots, corrections=corrections)

    def find_outputs(self, class_name: str) -> list[int]:
        return self._outputs.outputs_for(class_name)

    @cached_property
    def _outputs(self) -> Outputs:
        return Outputs(self.network.output_names)  # Few probes ask, and a long list is slow to index.


@dataclass(frozen=True)
class ZeroShotModel(ModelKind):
    """A model such as CLIP, which gets an output for each class of the dataset by a prompt."""

    prompt_tokens: object
    """The tokens of the prompts for the audit's classes, which go into the keys of stored rows."""

    @classmethod
    def of(
        cls,
        loaded: LoadedModel,
        request: Request,
        split: Split,
        probes_prompts: Sequence[str],
        device: torch.device,
        make_network: MakeNetwork,
    ) -> "ZeroShotModel":
        assert loaded.zero_shot is not None
        given_names = Outputs(request.class_names) if request.class_names else None
        split = split.with_chosen_labels(given_names, request)
        names, classes = prompt_classes(request, split)
        prompted, tokens = loaded.zero_shot(loaded, [*names, *probes_prompts], device)
        return cls(
            loaded=prompted,
            network=make_network(prompted),
            split=split,
            classes=classes,
            shots=_choose_shots(request, split, request.shots),
            corrections=["prompts"] if rewords_names(request, split, classes) else [],
            # The probes' prompts are left out, so that adding a probe keeps the stored rows of the others.
            prompt_tokens=tokens[: len(names)],
        )

    @property
    def is_zero_shot(self) -> bool:
        return True

    @property
    def output_fingerprint(self) -> None:
        """It has none, since its outputs change with the prompts."""
        return None

    @property
    def other_inputs(self) -> object:
        return self.prompt_tokens

    def find_outputs(self, class_name: str) -> list[int]:
        """Return the last output that has exactly this name, or none.

        A probe's prompts come after the dataset's, so the last is the probe's own where both have the name.
        """
        outputs = [index for index, name in enumerate(self.network.output_names) if name == class_name]
        return outputs[-1:]


class Backbone(ModelKind):
    """A model that gives an embedding. With labels it gets a few-shot head, and without them it has no classes."""

    @classmethod
    def of(cls, loaded: LoadedModel, network: Network, request: Request, split: Split) -> "Backbone":
        split = split.with_chosen_labels(None, request)
        if split.classes is None:
            shots = _choose_shots(request, split, request.shots)
        else:
            shots = _choose_shots(request, split, request.shots or DEFAULT_SHOTS)
        classes = backbone_classes(request, split, too_small=shots.too_small if shots else ())
        return cls(loaded=loaded, network=network, split=split, classes=classes, shots=shots, corrections=[])

    @property
    def other_inputs(self) -> object:
        return self.loaded.embed

    def find_outputs(self, class_name: str) -> list[int]:
        return []  # The numbers of an embedding are no classes.

    def read_head(self, request: Request, pixels: Pixels, read_images: ReadImages) -> Head | None:
        if self.shots is None:
            return None
        scanned = read_images(replace(pixels.sample, rows=self.shots.rows_in(pixels.sample.split)))
        if request.expected_shots and not scanned.is_one_of(request.expected_shots):
            raise InputError(
                "The images for the backbone's head are not those that the audit used. Name an exact copy."
            )
        labels = self.classes.labels(scanned.sample)
        assert labels is not None
        without_images = np.setdiff1d(range(len(self.classes.names)), labels)
        if len(without_images) > 0:
            names = listing(self.classes.names[index] for index in without_images)
            raise InputError(
                f"The backbone's head has no image of {names}: those set aside for it can't be read, or are copies of "
                "sampled ones. Remove them, or raise --shots."
            )
        record = FewShotRecord(
            shots=self.shots.most,
            images=len(labels),
            content_hash=scanned.content_hash,
            stored_hash=scanned.stored_hash,
        )
        return Head(HeadImages(pixels.for_sample(scanned.sample), labels), record)

    def backbone_record(self, head: Head | None) -> BackboneRecord:
        return BackboneRecord(width=self.network.width, head=head.record if head else None)


def _choose_shots(request: Request, split: Split, images_a_class: int | None) -> Shots | None:
    """Return the images to keep out of the sample, if any are asked for.

    With --shots, any model leaves out the same images as a backbone would, so that the two can be compared.
    """
    if images_a_class is None:
        return None
    if split.classes is None:
        advice = "Leave out --no-labels." if request.no_labels else split.candidates.absence
        raise InputError(f"--shots needs labels. {advice}")
    return choose_shots(split, images_a_class, request.seed)


def _refuse_a_likely_embedding(loaded: LoadedModel, width: int, split: Split) -> None:
    """Refuse a plain module whose outputs may be an embedding, since its largest entry would pass for a class."""
    is_from_a_library = hasattr(loaded.module, "config") or hasattr(loaded.module, "pretrained_cfg")
    is_unexplained = loaded.library == "torch" and not (loaded.class_names or is_from_a_library)
    if is_unexplained and width in _USUAL_EMBEDDING_WIDTHS and len(split.class_names) != width:
        raise InputError(
            f"The module gives {width:,} numbers for an image, as a backbone would. If they are an embedding, pass "
            "backbone=True. If they are logits, name their classes with class_names=."
        )


def _names_for_one_logit(names: list[str], request: Request, split: Split) -> list[str]:
    """Return the two classes that a low and a high logit mean. Refuse labels that do not have two."""
    has_two_classes = len(split.class_names) == 2 or len(request.class_names or ()) == 2
    if not has_two_classes and request.label_map is None:
        raise InputError(
            "The model gives one number for an image. That can be audited as a logit if the labels have two classes, "
            f"but these have {len(split.class_names):,}. A regression head can't be audited."
        )
    # A head with one name says which class a high logit means, so the dataset's other class is the low one.
    low, high = names
    other_classes = [name for name in split.class_names if plain(name) != plain(high)]
    if low == "LABEL_0" and len(other_classes) == 1:
        return [other_classes[0], high]
    return names
