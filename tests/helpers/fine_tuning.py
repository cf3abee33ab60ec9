"""A real, small Trainer fine-tune. Run as a script, it trains without and with the callback, on every rank."""

import json
import random
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from support import CLASSES, Logits, textures

from freqaudit import FrequencyAuditCallback
from freqaudit.models.weights import weights_hash
from freqaudit.testing import image_dataset

PROCESSOR = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
STEPS = [8, 16, 24]


class Careless(Logits):
    """Draws from every global generator, as a plugin might."""

    def measure(self, batch, model):
        random.random(), np.random.rand(), torch.rand(1)
        yield from super().measure(batch, model)


def colours(count, seed):
    labels = [index % 3 for index in range(count)]
    pixels = textures(count, seed=seed) + 0.1 * np.eye(3)[labels][:, None, None, :]
    return image_dataset(pixels, [CLASSES[label] for label in labels])


def _prepared(batch):
    """Its noise comes from all three generators, so that a draw from any of them changes the weights."""
    pixels = PROCESSOR(batch["image"], return_tensors="pt").pixel_values
    noise = random.random() + np.random.rand() + torch.rand(pixels.shape)
    return {"pixel_values": pixels + 0.001 * noise, "labels": [CLASSES.index(name) for name in batch["label"]]}


def make_trainer(folder, model=None, **arguments):
    """The model has batch norms, whose statistics differ between ranks."""
    transformers.set_seed(0)
    sizes = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"}
    config = transformers.ResNetConfig(**sizes, id2label=dict(enumerate(CLASSES)))
    steps = {"max_steps": STEPS[-1], "eval_strategy": "steps", "eval_steps": 8, "save_steps": 8, "logging_steps": 4}
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "remove_unused_columns": False}
    return transformers.Trainer(
        model or transformers.ResNetForImageClassification(config),
        transformers.TrainingArguments(folder, **steps | quiet | {"learning_rate": 0.02} | arguments),
        train_dataset=colours(47, seed=1).with_transform(_prepared),
        eval_dataset=colours(23, seed=2).with_transform(_prepared),
        processing_class=PROCESSOR,
    )


def training_state(trainer):
    model = trainer.model
    return {
        "weights": weights_hash(model),
        "modes": [layer.training for layer in model.modules()],
        "gradients": [(weight.requires_grad, weight.grad is None) for weight in model.parameters()],
        "draws": [random.random(), np.random.rand(), torch.rand(1).item()],
        "losses": [entry.get("loss") or entry.get("eval_loss") for entry in _own_entries(trainer)],
    }


def _own_entries(trainer):
    return [entry for entry in trainer.state.log_history if not any("freqaudit" in key for key in entry)]


if __name__ == "__main__":
    root, states = Path(sys.argv[1]), {}
    for name in ("without", "with"):
        trainer = make_trainer(root / name, ddp_backend="gloo", gradient_accumulation_steps=2)
        if name == "with":
            trainer.add_callback(FrequencyAuditCallback(trainer, probes=[Careless()]))
        trainer.train()
        states[name] = training_state(trainer)
    (root / f"rank-{trainer.args.process_index}.json").write_text(json.dumps(states))
    torch.distributed.destroy_process_group()
