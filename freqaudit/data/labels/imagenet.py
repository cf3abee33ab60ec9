"""ImageNet's class ids (wnids) and names (lemmas), from the tables that timm ships."""

import re
from functools import cache

from timm.data import ImageNetInfo, infer_imagenet_subset

_WNID = re.compile(r"n\d{8}(?!\d)", re.IGNORECASE)


@cache
def _info(subset: str = "imagenet-1k") -> ImageNetInfo:
    return ImageNetInfo(subset)


def wnid_in(name: str) -> str | None:
    """The wnid that starts a name such as `n02085620` or `n02085620-Chihuahua`."""
    found = _WNID.match(name)
    return found.group().lower() if found else None


def lemma(wnid: str) -> str | None:
    try:
        return str(_info().label_name_to_description(wnid))
    except KeyError:
        return None


def wnids_1k() -> list[str]:
    return list(_info().label_names())


def lemmas_1k() -> list[str]:
    return list(_info().label_descriptions())


def guess_classes(outputs: int) -> tuple[str, list[str]] | None:
    """The ImageNet variant that has this many classes, and its wnids."""
    subset = infer_imagenet_subset({"num_classes": outputs})
    return (subset.replace("imagenet", "ImageNet"), list(_info(subset).label_names())) if subset else None
