"""What the study trains. It is fixed before the networks are trained, and is not to be tuned toward the papers."""

import re
from dataclasses import dataclass, replace
from functools import partial

import torch
from freqaudit_noise_fitting.experiment import NoiseFitting
from long_waves import LongWaves
from recipes import Recipe, Recipes
from runs import Audits

import freqaudit

REPEATS, WEIGHT_DECAY, VALIDATION_IMAGES, SIDE = 4, 5e-4, 2_000, 32
FREQUENCIES = (0.019, 0.038, 0.076)  # The paper's, and an octave to each side.
DIRECTIONS = ((1, 1), (3, 3), (8, 8))
# A dip needs a wave that is fitted, but late: the paper's slowest, and one halfway from 0.019 to 0.038.
LONG_FREQUENCIES, AUTHORS_EPOCHS, AUTHORS_BATCH = (0.027, 0.035), 200, 256
MIXUPS = (0.1, 1, 10)  # The authors' default, a uniform share, and nearly always half and half.
FACE_BATCH, FACE_SIDE = 32, 92
BASE = "ResNet"
FACTORS = {
    BASE: {"architecture": "small_resnet8"},
    "VGG": {"architecture": "small_vgg"},
    "DenseNet": {"architecture": "small_densenet"},
    "Deeper ResNet": {"architecture": "small_resnet14"},
    "Normalised ResNet": {"architecture": "small_resnet8", "normalise": True},
}


@dataclass(frozen=True)
class Scale:
    """What the command's options choose. All else follows from it."""

    dataset: str | None = None
    config: str | None = None
    architecture: str = "small_resnet8"
    images: int = 20_000
    epochs: int = 16
    flip: bool = True

    @property
    def name(self):
        """Of the folder for its runs."""
        changed = [f"{key} {value}" for key, value in vars(self).items() if value != getattr(Scale, key)]
        return re.sub(r"\W+", "-", " ".join(changed)).strip("-") or "default"

    @property
    def few_images(self):
        return self.images // 10

    @property
    def few_epochs(self):
        """The same number of steps, so that more data is not more training too."""
        return 10 * self.epochs

    @property
    def long_images(self):
        return self.images * 2 // 5

    @property
    def long_epochs(self):
        return max(self.epochs, min(AUTHORS_EPOCHS, self.epochs * AUTHORS_EPOCHS // Scale.epochs))

    @property
    def band_epochs(self):
        return 4 * self.epochs

    @property
    def face_epochs(self):
        return 8 * self.epochs


def carry_out(scale, data, folder, device):
    """Each run's report, by name. Finished trainings are read back, and an interrupted one goes on."""
    objects = scale.dataset or data / "cifar10-jpeg"
    lossless = None if scale.dataset else str(data / "cifar10-lossless")
    on_cpu = device == "cpu" or (device is None and not torch.cuda.is_available())
    # Small networks train faster side by side than with several threads each.
    processes = min(REPEATS, torch.get_num_threads()) if on_cpu else None
    reports = {}

    def conduct(name, experiment, images, dataset=objects, resolution=SIDE):
        print(f"Run {name}", flush=True)
        reports[name] = freqaudit.conduct(
            experiment, dataset, config=scale.config if dataset == objects else None, train_limit=images,
            limit=VALIDATION_IMAGES, resolution=resolution, device=device, processes=processes, out=folder / name,
        )  # fmt: skip

    recipes = partial(Recipes, repeats=REPEATS, audit_images=lossless)
    plain = Recipe(scale.architecture, scale.epochs, weight_decay=WEIGHT_DECAY, walks_paths=True)
    augmented = replace(plain, shift=True, flip=scale.flip)
    earlier = tuple(2**power for power in range(scale.epochs.bit_length()) if 2**power < scale.epochs)
    ways = {"plain": replace(plain, also_audited=earlier, teaches=True), "augmented": augmented}
    ways |= {f"mixup {strength}": replace(plain, mixup=strength) for strength in MIXUPS}
    ways |= {name: replace(augmented, **own, walks_paths=name == BASE) for name, own in FACTORS.items()}
    conduct("objects", recipes(recipes=ways), scale.images)
    scale = replace(scale, images=reports["objects"].results.experiment.training.images)  # There may be fewer.

    teacher = Audits(reports["objects"], "plain")
    conduct("student", recipes(recipes={"student": plain}, teachers=teacher.values("softmax")), scale.images)
    few = replace(plain, epochs=scale.few_epochs)
    conduct("few-images", recipes(recipes={"few": few}), scale.few_images)

    whole = replace(augmented, epochs=scale.band_epochs, walks_paths=False)
    ways = {"whole": whole} | {band: replace(whole, band=tuple(map(int, band.split("–")))) for band in teacher.bands}
    ways |= {"few": few} if lossless else {}
    conduct("bands-alone", recipes(recipes=ways), scale.few_images, lossless or objects)

    face = Recipe("", scale.face_epochs, FACE_BATCH, WEIGHT_DECAY, shift=True, flip=True)
    ways = {name: replace(face, **own) for name, own in FACTORS.items()}
    conduct("faces", recipes(recipes=ways, audit_images=None), "all", data / "faces")
    conduct("large-faces", recipes(recipes={BASE: ways[BASE]}, audit_images=None), "all", data / "faces", FACE_SIDE)

    common = {"architecture": scale.architecture, "repeats": REPEATS, "weight_decay": WEIGHT_DECAY}
    waves = partial(NoiseFitting, **common, epochs=scale.epochs)
    conduct("radial", waves(frequencies=FREQUENCIES), scale.images)
    conduct("directions", waves(frequencies=FREQUENCIES[1:2], directions=DIRECTIONS), scale.images)
    conduct("weight-decay", waves(frequencies=FREQUENCIES[:2], weight_decay=10 * WEIGHT_DECAY), scale.images)
    long = LongWaves(**common, epochs=scale.long_epochs, batch_size=AUTHORS_BATCH, frequencies=LONG_FREQUENCIES)
    conduct("long", long, scale.long_images)
    return reports
