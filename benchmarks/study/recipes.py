"""Trains networks on clean labels, each in one way, and audits them."""

from dataclasses import dataclass, replace
from typing import Any

import datasets
import pandas as pd
import torch
from freqaudit_noise_fitting.training import Learner, Schedule
from PIL import Image
from pydantic import Field
from torch import nn
from torch.nn.functional import cross_entropy

import freqaudit
from freqaudit import Experiment, Preprocessing, Section, fourier, stats
from freqaudit.probes.interpolation_spectrum.summary import high_fractions

AUDITED_IMAGES, PAIRS, SHIFT = 1000, 500, 4
BANDS, PATHS = "band-importance", "interpolation-spectrum"


@dataclass(frozen=True)
class Recipe:
    architecture: str
    epochs: int
    batch_size: int = 128
    weight_decay: float = 5e-4
    shift: bool = False
    flip: bool = False
    mixup: float | None = None
    """The α of Beta(α, α), from which each batch draws its share."""
    normalise: bool = False
    """Give each image a mean of 0 and a deviation of 1."""
    band: tuple[int, int] | None = None
    """The first and last radius that the network sees, in training and in the audit."""
    walks_paths: bool = False
    also_audited: tuple[int, ...] = ()
    """Epochs before the last."""
    teaches: bool = False
    """Record the softmax on the training images, for a student."""


class Front(nn.Module):
    """What a recipe does to every image before its network."""

    def __init__(self, recipe):
        super().__init__()
        self.band, self.normalise = recipe.band, recipe.normalise

    def forward(self, images):
        if self.band:
            rings = fourier.rings(tuple(images.shape[-2:]))
            (images,) = fourier.filtered(images, [(rings >= self.band[0]) & (rings <= self.band[1])])
        return nn.functional.layer_norm(images, images.shape[1:]) if self.normalise else images


@dataclass(frozen=True)
class RecipeTraining:
    """Gives rows of `epoch`, `measure` and `value`, with a value for each image or path."""

    recipe: Recipe
    seed: int
    repeat: int
    audit_images: str | None
    """A dataset whose test split is audited, in place of the validation images."""
    teacher: Any = None
    """Its softmax on the training images, which takes the labels' place."""

    def __call__(self, data, workspace):
        recipe = self.recipe
        schedule = Schedule(
            recipe.architecture, recipe.epochs, recipe.weight_decay, 0.1, recipe.batch_size, self.seed, self.repeat
        )
        learner, front = Learner(schedule, data, workspace), Front(recipe)
        whole = nn.Sequential(front, learner.network)
        targets = data.training.labels
        if self.teacher is not None:
            targets = torch.tensor(self.teacher, dtype=torch.float32).view(len(targets), -1)

        def loss(images, chosen):
            # Filtered first, or the edge that a shift leaves would carry the other bands into this one.
            images, wanted = augmented(front(images), recipe), workspace.on_device(targets[chosen])
            if recipe.mixup is None:
                return cross_entropy(learner.network(images), wanted)
            share = torch.distributions.Beta(recipe.mixup, recipe.mixup).sample().item()
            logits = learner.network(images.lerp(images.roll(1, 0), share))  # The batch is in random order.
            return cross_entropy(logits, wanted).lerp(cross_entropy(logits, wanted.roll(1, 0)), share)

        def after(epoch):
            if epoch not in (*recipe.also_audited, recipe.epochs):
                return {}
            return self._audit(whole, learner) | (self._on_training(whole, learner) if epoch == recipe.epochs else {})

        tables = [
            pd.DataFrame({"epoch": epoch, "measure": name, "value": values.numpy()})
            for epoch, record in enumerate(learner.run(loss, after), 1)
            for name, values in record.items()
        ]
        return pd.concat(tables, ignore_index=True)

    def _on_training(self, whole, learner):
        images = learner.data.training
        logits = learner.logits(images, whole).double()
        accuracy = (logits.argmax(dim=1) == images.labels).double().mean()[None]
        return {"training accuracy": accuracy} | (
            {"softmax": logits.softmax(1).flatten()} if self.recipe.teaches else {}
        )

    def _audit(self, whole, learner):
        data, walks = learner.data, self.recipe.walks_paths
        mean, std = (tuple((x / 255).flatten().tolist()) for x in vars(learner.standardise).values())
        report = freqaudit.audit(
            whole,
            self.audit_images or _as_dataset(data.validation, data.class_names),
            split="test" if self.audit_images else None,
            limit=AUDITED_IMAGES,
            preprocessing=Preprocessing(data.resolution, mean, std),
            class_names=data.class_names,
            backbone=False,
            probes=[BANDS, PATHS] if walks else [BANDS],
            settings={PATHS: {"pairs": PAIRS}} if walks else {},
            allow_chance=True,  # After one epoch, or from one band, chance is a result.
            device=str(learner.workspace.device),
            progress=False,
        )
        if report.failures:
            raise freqaudit.AuditError(" ".join(report.results.probes[name].error for name in report.failures))
        by_image = report.rows[BANDS].groupby("id")
        values = {"accuracy": by_image["clean_correct"].first(), "label": by_image["label"].first()}
        for (low, high), own in report.rows[BANDS].sort_values("id").groupby(["r_min", "r_max"]):
            values[f"drop {low}–{high}"] = own["clean_correct"].astype(int) - own["correct"]
            values[f"mse {low}–{high}"] = own["mse"]
        for kind, paths in report.rows[PATHS].groupby("kind") if walks else ():
            fractions = high_fractions(paths, report.results.probes[PATHS].settings["threshold"])
            values |= {kind + suffix: own for suffix, own in fractions.items()}
            values[f"{kind} label"] = paths.groupby("id")["class_name"].first().map(data.class_names.index)
        return {name: torch.tensor(own.to_numpy(float)) for name, own in values.items()}


def _as_dataset(images, class_names):
    pictures = [Image.fromarray(own) for own in images.pixels.permute(0, 2, 3, 1).numpy()]
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=class_names))
    return datasets.Dataset.from_dict({"image": pictures, "label": images.labels.tolist()}, features)


def augmented(images, recipe):
    if not recipe.shift:
        return images
    count, side = len(images), images.shape[-1]
    padded = nn.functional.pad(images, [SHIFT] * 4).permute(0, 2, 3, 1)
    rows, columns = torch.randint(2 * SHIFT + 1, (2, count, 1)) + torch.arange(side)
    columns = torch.where(torch.rand(count, 1) < 0.5 * recipe.flip, columns.flip(1), columns)
    return padded[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)


class Recipes(Experiment):
    """Equal recipes under two names are trained once."""

    name = "study-recipes"

    recipes: dict[str, Recipe]
    repeats: int
    audit_images: str | None
    teachers: Any = Field(None, exclude=True)
    """One for each repeat."""
    class_names: list[str] = []

    def resolve(self, data):
        architecture = next(iter(self.recipes.values())).architecture
        return self.model_copy(update={"architecture": architecture, "class_names": data.class_names})

    def trainings(self, seed):
        own = [
            RecipeTraining(recipe, seed, repeat, self.audit_images)
            for recipe in self.recipes.values()
            for repeat in range(self.repeats)
        ]
        if self.teachers is None:
            return own
        # Another seed, or a student would start from its teacher's first weights.
        return [replace(each, seed=seed + 1, teacher=self.teachers[each.repeat]) for each in own]

    def passes(self, data):
        return max(recipe.epochs for recipe in self.recipes.values()) * len(data.training)

    def collect(self, parts, data):
        places = [{"recipe": name, "repeat": repeat} for name in self.recipes for repeat in range(self.repeats)]
        return pd.concat([part.assign(**place) for part, place in zip(parts, places, strict=True)], ignore_index=True)

    def summarize(self, rows):
        name, recipe = next(iter(self.recipes.items()))
        last = rows[(rows["recipe"] == name) & (rows["measure"] == "accuracy") & (rows["epoch"] == recipe.epochs)]
        accuracy = stats.bootstrap(last.groupby("repeat")["value"].mean(), seed=0).metric()
        return Section(finding="The study's page holds the findings.", metrics={"accuracy": accuracy})

    def command(self):
        return ["python", "benchmarks/study"]
