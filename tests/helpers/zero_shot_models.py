"""Small CLIP and SigLIP models with random weights, and a few images to give them."""

import string

import datasets
import torch
import transformers
from support import textures

from freqaudit.testing import image_dataset

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
SQUARE = {"height": 64, "width": 64}
NAMES = ["red_fox", "green tea cup", "blue"]


def labelled(names=NAMES):
    table = image_dataset(textures(5, (70, 95)), [index % len(names) for index in range(5)])
    return table.cast_column("label", datasets.ClassLabel(names=names))


def small_zero_shot(kind):
    torch.manual_seed(0)
    letters = [*string.ascii_lowercase, "."]
    words = ["<|startoftext|>", "<|endoftext|>", *letters, *(f"{letter}</w>" for letter in letters)]
    tokenizer = transformers.CLIPTokenizer({word: index for index, word in enumerate(words)}, [], model_max_length=64)
    text = SIZES | {"vocab_size": len(words), "max_position_embeddings": 64, "bos_token_id": 0, "eos_token_id": 1}
    config = getattr(transformers, f"{kind}Config")(
        text_config=text, vision_config=SIZES | {"image_size": 64, "patch_size": 16}
    )
    model = getattr(transformers, f"{kind}Model")(config).eval()
    if kind == "Siglip":
        model.logit_scale.data.fill_(2), model.logit_bias.data.fill_(-3)
        return model, transformers.SiglipProcessor(transformers.SiglipImageProcessor(size=SQUARE), tokenizer)
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 64}, crop_size=SQUARE)
    return model, transformers.CLIPProcessor(images, tokenizer)
