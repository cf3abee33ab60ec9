"""CLIP, SigLIP and their kin as classifiers: an image's logits are its similarities to a prompt for each class."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import normalize

from freqaudit.base.errors import InputError, refusing
from freqaudit.contract.loader import Embed, LoadedModel

DEFAULT_TEMPLATE = "This is a photo of {}."  # As in transformers' zero-shot pipeline.
PROMPTS_AT_ONCE = 64
_ROUNDING = 1e-3  # How far our logits may be from those of the model's own forward pass.

_Tokens = Mapping[str, Tensor]
"""What a tokenizer gives: tensors such as `input_ids`, with a row for each prompt."""


class ZeroShot(nn.Module):
    """An image-text model with fixed prompts: logit = cos(image, prompt) × exp(logit_scale) + logit_bias."""

    texts: Tensor
    """The embeddings of the prompts, in the shape (classes, width). Each has length 1."""

    def __init__(self, model: Any, embed: Embed, texts: Tensor) -> None:
        super().__init__()
        self.model = model
        self.embed = embed
        self.register_buffer("texts", normalize(texts))

    def forward(self, pixel_values: Tensor) -> Tensor:
        cosines = normalize(self.embed(self.model, pixel_values)) @ self.texts.T
        logits: Tensor = cosines * self.model.logit_scale.exp()
        bias = getattr(self.model, "logit_bias", None)
        return logits if bias is None else logits + bias


def image_features(model: Any, inputs: Tensor) -> Tensor:
    """Return the embeddings that a transformers image-text model gives these images."""
    return model.get_image_features(pixel_values=inputs).pooler_output


def prompts_for(loaded: LoadedModel, names: list[str]) -> list[str]:
    """Return the model's template, filled in with each name."""
    assert loaded.template is not None
    return [loaded.template.replace("{}", name) for name in names]


def refuse_equal_prompts(tokens: Tensor) -> None:
    """Raise if every prompt, which is a row of `tokens`, is the same, as when truncation cuts off the class's name."""
    if len(tokens.unique(dim=0)) == 1:
        raise InputError("Every class gets the same tokens. Shorten --template, or check the model's tokenizer.")


@torch.no_grad()
def with_classes(
    tokenizer: Any, loaded: LoadedModel, names: list[str], device: torch.device
) -> tuple[LoadedModel, list[list[int]]]:
    """Return a transformers model as a classifier among these names, and the prompts' tokens.

    The prompts are encoded once, and the text encoder is then dropped.
    """
    model: Any = loaded.module.to(device)
    prompts = prompts_for(loaded, names)
    with refusing("The model can't be used for zero-shot classification"):
        tokens, was_lower_cased = _tokenize(tokenizer, model.config, prompts)
        if was_lower_cased:
            loaded = replace(loaded, corrections=(*loaded.corrections, "prompts"))
        batches = [
            _rows_of(tokens, slice(start, start + PROMPTS_AT_ONCE), device)
            for start in range(0, len(prompts), PROMPTS_AT_ONCE)
        ]
        texts = torch.cat([model.get_text_features(**batch).pooler_output for batch in batches])
        classifier = ZeroShot(model, image_features, texts)
        image = loaded.transform(Image.radial_gradient("L").convert("RGB"))[None].to(device)
        _refuse_unless_reproduced(classifier, image, two_prompts=_rows_of(tokens, slice(2), device))
    refuse_equal_prompts(tokens["input_ids"])
    base_model = model.get_base_model() if hasattr(model, "get_base_model") else model
    base_model.text_model = None
    return replace(loaded, module=classifier, class_names=names, zero_shot=None), tokens["input_ids"].tolist()


def _tokenize(tokenizer: Any, config: Any, prompts: list[str]) -> tuple[_Tokens, bool]:
    """Return the prompts' tokens as the model was trained on them, and whether lower-casing changed any."""
    length = config.text_config.max_position_embeddings
    tokenize = partial(tokenizer, max_length=length, truncation=True, return_tensors="pt")
    if "siglip" not in config.model_type:
        return tokenize(prompts, padding="longest"), False
    # SigLIP reads the last token, and was trained with every text padded to its full length.
    as_given = tokenize(prompts, padding="max_length")
    # It also learnt on lower case, which the tokenizer of SigLIP 2 leaves to its caller.
    lower_cased = tokenize([prompt.lower() for prompt in prompts], padding="max_length")
    return lower_cased, not lower_cased["input_ids"].equal(as_given["input_ids"])


def _rows_of(tokens: _Tokens, rows: slice, device: torch.device) -> _Tokens:
    """Return the tokens of some of the prompts, on the device."""
    return {name: values[rows].to(device) for name, values in tokens.items()}


def _refuse_unless_reproduced(classifier: ZeroShot, image: Tensor, two_prompts: _Tokens) -> None:
    """Raise unless the classifier's logits for the first two prompts are those of the model's own forward pass."""
    expected = classifier.model(pixel_values=image, **two_prompts).logits_per_image
    if not torch.allclose(classifier(image)[:, :2], expected, atol=_ROUNDING):
        raise InputError("The model scores images against text in a way that can't be reproduced.")
