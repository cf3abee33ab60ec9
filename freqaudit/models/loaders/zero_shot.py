"""CLIP, SigLIP and their kin as classifiers: an image's logits are its similarities to a prompt for each class."""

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
_ROUNDING = 1e-3


class ZeroShot(nn.Module):
    texts: Tensor

    def __init__(self, model: Any, embed: Embed, texts: Tensor) -> None:
        super().__init__()
        self.model, self.embed = model, embed
        self.register_buffer("texts", normalize(texts))

    def forward(self, pixel_values: Tensor) -> Tensor:
        logits: Tensor = normalize(self.embed(self.model, pixel_values)) @ self.texts.T * self.model.logit_scale.exp()
        return logits if (bias := getattr(self.model, "logit_bias", None)) is None else logits + bias


def image_features(model: Any, inputs: Tensor) -> Tensor:
    return model.get_image_features(pixel_values=inputs).pooler_output


def prompts_for(loaded: LoadedModel, names: list[str]) -> list[str]:
    assert loaded.template is not None
    return [loaded.template.replace("{}", name) for name in names]


def refuse_equal_prompts(tokens: Tensor) -> None:
    if len(tokens.unique(dim=0)) == 1:
        raise InputError("Every class gets the same tokens. Shorten --template, or check the model's tokenizer.")


@torch.no_grad()
def with_classes(
    tokenizer: Any, loaded: LoadedModel, names: list[str], device: torch.device
) -> tuple[LoadedModel, list[list[int]]]:
    """Encode the prompts once, check the result against the model's own forward pass, and drop the text encoder."""
    model: Any = loaded.module.to(device)
    prompts = prompts_for(loaded, names)
    with refusing("The model can't be used for zero-shot classification"):
        # SigLIP reads the last token, and was trained with every text padded to its full length.
        is_siglip = "siglip" in model.config.model_type
        length = model.config.text_config.max_position_embeddings
        padding = "max_length" if is_siglip else "longest"
        tokenize = partial(tokenizer, padding=padding, max_length=length, truncation=True, return_tensors="pt")
        # It also learnt on lower case, which the tokenizer of SigLIP 2 leaves to its caller.
        tokens = tokenize([prompt.lower() for prompt in prompts] if is_siglip else prompts)
        if not tokens["input_ids"].equal(tokenize(prompts)["input_ids"]):
            loaded = replace(loaded, corrections=(*loaded.corrections, "prompts"))
        batches = [
            {name: values[start : start + PROMPTS_AT_ONCE].to(device) for name, values in tokens.items()}
            for start in range(0, len(prompts), PROMPTS_AT_ONCE)
        ]
        texts = torch.cat([model.get_text_features(**batch).pooler_output for batch in batches])
        classifier = ZeroShot(model, image_features, texts)
        image = loaded.transform(Image.radial_gradient("L").convert("RGB"))[None].to(device)
        own = model(pixel_values=image, **{name: values[:2] for name, values in batches[0].items()}).logits_per_image
        if not torch.allclose(classifier(image)[:, :2], own, atol=_ROUNDING):
            raise InputError("The model scores images against text in a way that can't be reproduced.")
    refuse_equal_prompts(tokens["input_ids"])
    getattr(model, "get_base_model", lambda: model)().text_model = None
    return replace(loaded, module=classifier, class_names=names, zero_shot=None), tokens["input_ids"].tolist()
