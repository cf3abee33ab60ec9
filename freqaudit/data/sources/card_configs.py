"""Reads the configs that a dataset's card, its README.md, declares."""

from pathlib import Path
from typing import Any

from huggingface_hub import DatasetCard

from freqaudit.base.public_names import find_name


def declares_configs(card: Path) -> bool:
    return card.is_file() and bool(_metadata(card).get("configs"))


def declared_config(card: Path, given: str) -> str:
    """Return the card's config that `given` means, or `given` itself for the `datasets` library to refuse."""
    names = [str(config.get("config_name")) for config in _metadata(card).get("configs")]
    return find_name(given, names) or given


def config_with_classes(card: Path) -> str | None:
    """Return the name of the only config that has a column of classes, such as SVHN's cropped digits.

    Return None if no config or several have one, or if the card names a default config.
    """
    metadata = _metadata(card)
    descriptions = metadata.get("dataset_info")
    if not isinstance(descriptions, list) or any(map(_is_default, metadata.get("configs"))):
        return None
    names = set()
    for description in descriptions:
        for feature in description.get("features", []):
            dtype = feature.get("dtype")
            if isinstance(dtype, dict) and "class_label" in dtype:
                names.add(description.get("config_name"))
    return names.pop() if len(names) == 1 else None


def _metadata(card: Path) -> Any:
    return DatasetCard.load(card, ignore_metadata_errors=True).data


def _is_default(config: dict[str, Any]) -> bool:
    return bool(config.get("default")) or config.get("config_name") == "default"
