"""What an audit of a backbone needs beyond a classifier's: the images that its head is made from."""

import numpy as np

from freqaudit.audits.classes import Classes
from freqaudit.audits.request import Request
from freqaudit.base.errors import InputError, listing
from freqaudit.contract.loader import LoadedModel
from freqaudit.contract.results import FewShotRecord
from freqaudit.data.shots import DEFAULT_SHOTS, Shots, choose_shots
from freqaudit.data.split import Split
from freqaudit.engine.images.pixels import Pixels
from freqaudit.engine.images.scan import Scan
from freqaudit.engine.sweeps.few_shot import HeadImages

_EMBEDDING_WIDTHS = (192, 384, 512, 576, 640, 768, 960, 1024, 1152, 1280, 1536, 2048, 4096)


def shots_for(request: Request, split: Split, *, is_backbone: bool) -> Shots | None:
    """With --shots a classifier leaves out the same images, so that it can be compared with a backbone."""
    if request.shots and split.classes is None:
        cause = "Leave out --no-labels." if request.no_labels else split.candidates.absence
        raise InputError(f"--shots needs labels. {cause}")
    if split.classes is None or not (is_backbone or request.shots):
        return None
    return choose_shots(split, request.shots or DEFAULT_SHOTS, request.seed)


def head_images(
    request: Request, shots: Shots, classes: Classes, pixels: Pixels, scanned: Scan
) -> tuple[HeadImages, FewShotRecord]:
    """`scanned` holds them, and `pixels` are the sample's."""
    if request.expected_shots and not scanned.is_one_of(request.expected_shots):
        raise InputError("The images for the backbone's head are not those that the audit used. Name an exact copy.")
    own = pixels.of(scanned.sample)
    found = classes.labels(own.sample)
    assert found is not None
    if lacking := [classes.names[index] for index in np.setdiff1d(range(len(classes.names)), found)]:
        raise InputError(
            f"The backbone's head has no image of {listing(lacking)}: those set aside for it can't be read, or are "
            "copies of sampled ones. Remove them, or raise --shots."
        )
    record = FewShotRecord(
        shots=shots.most, images=len(found), content_hash=scanned.content_hash, stored_hash=scanned.stored_hash
    )
    return HeadImages(own, found), record


def refuse_a_likely_embedding(loaded: LoadedModel, width: int, split: Split) -> None:
    """A plain module does not say what its outputs are, and an embedding's largest entry would pass for a class."""
    is_from_a_library = any(hasattr(loaded.module, name) for name in ("config", "pretrained_cfg"))
    is_unnamed = loaded.library == "torch" and not (loaded.class_names or is_from_a_library)
    if is_unnamed and width in _EMBEDDING_WIDTHS and len(split.class_names) != width:
        raise InputError(
            f"The module gives {width:,} numbers for an image, as a backbone would. If they are an embedding, pass "
            "backbone=True. If they are logits, name their classes with class_names=."
        )
