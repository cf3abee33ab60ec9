"""ImageNet's class ids (wnids) and names (lemmas), from the tables that timm ships."""

import re
from functools import cache
from typing import NamedTuple

from timm.data import ImageNetInfo, infer_imagenet_subset

CLASSES_1K = 1000
"""The number of classes in ImageNet-1k."""

# An `n` and just eight digits, such as `n02085620`.
_WNID = re.compile(r"n\d{8}(?!\d)", re.IGNORECASE)


class Variant(NamedTuple):
    """One of ImageNet's lists of classes, such as ImageNet-1k or ImageNet-21k."""

    name: str
    wnids: list[str]


@cache
def _info(subset: str = "imagenet-1k") -> ImageNetInfo:
    return ImageNetInfo(subset)


def wnid_in(name: str) -> str | None:
    """Return the wnid that starts a name such as `n02085620` or `n02085620-Chihuahua`."""
    match = _WNID.match(name)
    return match.group().lower() if match else None


def lemma(wnid: str) -> str | None:
    """Return the class's synonyms, such as "tench, Tinca tinca", or None for a wnid that timm does not know."""
    try:
        return str(_info().label_name_to_description(wnid))
    except KeyError:
        return None


def wnids_1k() -> list[str]:
    return list(_info().label_names())


def lemmas_1k() -> list[str]:
    return list(_info().label_descriptions())


def variant_with(class_count: int) -> Variant | None:
    """Return the variant of ImageNet that has this many classes, if one does."""
    subset = infer_imagenet_subset({"num_classes": class_count})
    if not subset:
        return None
    return Variant(name=subset.replace("imagenet", "ImageNet"), wnids=list(_info(subset).label_names()))
