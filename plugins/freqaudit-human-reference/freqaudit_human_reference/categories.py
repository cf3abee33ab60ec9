"""The 16 everyday categories that people chose among, and how a model is made to choose among them."""

from collections.abc import Iterable, Iterator
from functools import cache

import torch
from timm.data import ImageNetInfo
from torch import Tensor

from freqaudit import Classifier

# The ImageNet-1k classes that Geirhos et al. count as each category.
_MEMBERS = {
    "airplane": "404",
    "bear": "294-297",
    "bicycle": "444 671",
    "bird": "8 10-16 18-20 22-24 80-83 87-96 98-100 127-133 135-145",
    "boat": "472 554 625 814 914",
    "bottle": "440 720 737 898-899 901 907",
    "car": "436 511 817",
    "cat": "281-286",
    "chair": "423 559 765 857",
    "clock": "409 530 892",
    "dog": "152-191 193-203 205-226 228-241 243-250 252-257 259 261-263 265-268",
    "elephant": "385-386",
    "keyboard": "508 878",
    "knife": "499",
    "oven": "766",
    "truck": "555 569 656 675 717 734 864 867",
}
CATEGORIES = tuple(_MEMBERS)
CHANCE = 1 / len(CATEGORIES)
LACKS_THE_CLASSES = "it needs a zero-shot model, or one with ImageNet's classes"


def _indices(text: str) -> list[int]:
    spans = ([int(end) for end in span.split("-")] for span in text.split())
    return [index for span in spans for index in range(span[0], span[-1] + 1)]


INDICES = [_indices(text) for text in _MEMBERS.values()]


@cache
def _wnids() -> list[str]:
    wnids = ImageNetInfo().label_names()
    return [wnids[index] for members in INDICES for index in members]


def _classes(model: Classifier) -> list[str]:
    return list(CATEGORIES) if model.is_zero_shot else _wnids()


def can_decide(model: Classifier) -> bool:
    return model.can_score(_classes(model))


def decisions(model: Classifier, variants: Iterable[Tensor]) -> Iterator[Tensor]:
    """For each image, the category whose classes have the highest mean probability.

    The softmax's divisor is the same for all of them, so the other classes need not be scored.
    """
    sizes = [1 if model.is_zero_shot else len(members) for members in INDICES]
    for logits in model.each(variants, _classes(model)):
        yield torch.stack([own.mean(dim=1) for own in logits.softmax(dim=1).split(sizes, dim=1)], dim=1).argmax(dim=1)


def category_of(class_name: str) -> int | None:
    """Of a category's own name, or of an ImageNet class's, in full or by its first synonym."""
    return _by_name().get(" ".join(class_name.replace("_", " ").casefold().split()))


@cache
def _by_name() -> dict[str, int]:
    lemmas, found = ImageNetInfo().label_descriptions(), {name: category for category, name in enumerate(CATEGORIES)}
    for category, members in enumerate(INDICES):
        for lemma in (lemmas[index].casefold() for index in members):
            found |= dict.fromkeys([lemma, lemma.partition(",")[0]], category)
    return found
