"""The 16 everyday categories that people chose among, and how a model is made to choose among them."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor

from freqaudit import Classifier

# The indices of the ImageNet-1k classes that Geirhos et al. count as each category.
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


def _parse_indices(text: str) -> list[int]:
    """Return the numbers that a text such as "8 10-12" lists: 8, 10, 11 and 12."""
    indices: list[int] = []
    for span in text.split():
        first, _, last = span.partition("-")
        indices.extend(range(int(first), int(last or first) + 1))
    return indices


INDICES = [_parse_indices(text) for text in _MEMBERS.values()]
"""The ImageNet classes of each category."""


def can_decide(model: Classifier) -> bool:
    """Return whether the model has the outputs that it takes to choose among the categories."""
    return model.can_score(_classes_to_score(model))


def decisions(model: Classifier, variants: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield, for the images of each variant, the category whose classes have the highest mean probability.

    A category is given as its index in `CATEGORIES`. The softmax's divisor is the same for every category, so the
    classes that are in none need not be scored.
    """
    category_sizes = [1 if model.is_zero_shot else len(members) for members in INDICES]
    for logits in model.each(variants, _classes_to_score(model)):
        by_category = logits.softmax(dim=1).split(category_sizes, dim=1)
        mean_probabilities = torch.stack([probabilities.mean(dim=1) for probabilities in by_category], dim=1)
        yield mean_probabilities.argmax(dim=1)


def category_of(class_name: str) -> int | None:
    """Return the index of the category that a class belongs to, or None.

    The name may be a category's, or an ImageNet class's, in full or by its first synonym.
    """
    words = class_name.replace("_", " ").casefold().split()
    return _categories_by_name().get(" ".join(words))


def _classes_to_score(model: Classifier) -> list[str]:
    return list(CATEGORIES) if model.is_zero_shot else _member_ids()


@cache
def _member_ids() -> list[str]:
    """Return the WordNet ids of the categories' ImageNet classes, one category after another."""
    wordnet_ids = _imagenet_info().label_names()
    return [wordnet_ids[index] for members in INDICES for index in members]


@cache
def _categories_by_name() -> dict[str, int]:
    descriptions = _imagenet_info().label_descriptions()
    categories = {name: category for category, name in enumerate(CATEGORIES)}
    for category, members in enumerate(INDICES):
        for index in members:
            synonyms = descriptions[index].casefold()
            first_synonym = synonyms.partition(",")[0]
            categories[synonyms] = category
            categories[first_synonym] = category
    return categories


def _imagenet_info() -> Any:
    # timm takes seconds to import, and every command loads this module, whichever probes it runs.
    from timm.data import ImageNetInfo

    return ImageNetInfo()
