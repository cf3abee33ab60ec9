"""Checks what a transformers checkpoint says of itself against what was loaded from it."""

import re
from collections.abc import Collection
from typing import Any

import transformers

from freqaudit.base.errors import InputError, listing

# A stock class is one that transformers itself defines. Such classes have saved weights of these names without using
# them, or as tables that they now work out.
_HARMLESS_TO_DROP = re.compile(
    r"(^|\.)pooler\.|(mask_token|num_batches_tracked|position_ids|_index|_idxs|attn_mask|coords_table)$"
)
_PLACEHOLDER = re.compile(r"LABEL_\d+")


def is_from_unknown_class(config: Any) -> bool:
    """Return whether the checkpoint was saved by a class whose code is neither in transformers nor shipped with it."""
    is_stock = all(hasattr(transformers, name) for name in config.architectures or [])
    return not is_stock and not _brings_its_own_model_class(config)


def _brings_its_own_model_class(config: Any) -> bool:
    """Return whether the checkpoint has code for the model itself, and not only for its config or its processor."""
    return any(auto_class.startswith("AutoModel") for auto_class in getattr(config, "auto_map", None) or {})


def refuse_unused_weights(module: Any, config: Any, unused: Collection[str]) -> None:
    """Raise if the checkpoint has weights that matter, and that the module has no place for.

    transformers loads a subclass's checkpoint as the stock class, and only warns of the layers that it drops.
    """
    loaded_as = type(module).__name__
    saved_as = config.architectures[0] if config.architectures else loaded_as
    # Weights are expected to be left over when one stock class loads another's checkpoint. For example, an encoder
    # has no place for the decoder that it was pre-trained with.
    is_from_another_stock_class = saved_as != loaded_as and hasattr(transformers, saved_as)
    if is_from_another_stock_class:
        return
    if _brings_its_own_model_class(config):  # That class is trusted to load the weights that it needs.
        return
    left_over = sorted(name for name in unused if not _HARMLESS_TO_DROP.search(name))
    if left_over:
        raise InputError(
            f"The checkpoint was saved from a {listing([saved_as])}, and has weights that the {loaded_as} of "
            f"transformers would leave out: {listing(left_over, 4)}. Load it with its own class in Python, and pass "
            "the module to freqaudit.audit."
        )


def class_names(config: Any) -> list[str] | None:
    """Return the name of each output, from id2label or, if that holds only placeholders, from label2id.

    Return None if neither names every output. Raise if the two have the same names, but for different outputs.
    """
    names = [str(config.id2label[index]) for index in sorted(config.id2label, key=int)]
    indices = _usable_label2id(config, len(names))
    if _are_placeholders(names):
        names_every_output = len(set(indices.values())) == len(names)
        return sorted(indices, key=lambda name: indices[name]) if names_every_output else None
    # A label2id with other names is left over from the base model, and says nothing of this one.
    if indices.keys() == set(names):
        disputed = [name for name, index in indices.items() if names[index] != name]
        if disputed:
            name = disputed[0]
            raise InputError(
                f"The model's id2label and label2id disagree on {listing(disputed, 4)}: {listing([name])} is output "
                f"{names.index(name)} in the first, and {indices[name]} in the second. Correct the one that training "
                "did not use, or pass class_names= from Python."
            )
    return names


def _usable_label2id(config: Any, outputs: int) -> dict[str, int]:
    """Return label2id, or an empty dict if it does not map real names to this model's outputs."""
    stated = {str(name): str(index) for name, index in (config.label2id or {}).items()}
    fits = len(stated) <= outputs and all(index.isdecimal() and int(index) < outputs for index in stated.values())
    if not fits or _are_placeholders(stated):
        return {}
    return {name: int(index) for name, index in stated.items()}


def _are_placeholders(names: Collection[str]) -> bool:
    return all(_PLACEHOLDER.fullmatch(name) for name in names)
