"""What the study trains. It was fixed before any result was seen, and is not to be tuned toward the papers."""

from dataclasses import dataclass

import pandas as pd
import torch
from freqaudit_noise_fitting.experiment import NoiseFitting
from freqaudit_noise_fitting.training import Learner, Schedule

import freqaudit
from freqaudit import Experiment, Preprocessing, Report, Section, stats

ARCHITECTURE, IMAGES, EPOCHS, REPEATS, WEIGHT_DECAY = "small_resnet8", 20_000, 16, 4, 5e-4
FEW_IMAGES, VALIDATION_IMAGES, PAIRS = 2_000, 2_000, 300
FREQUENCIES = (0.019, 0.038, 0.076)  # The paper's, and an octave to each side.
DIRECTIONS = ((1, 1), (3, 3), (8, 8))
_SHIFT = 4


@dataclass(frozen=True)
class PlainTraining:
    """Trains on clean labels, and audits the network after some epochs. Gives a value for each measure and unit."""

    schedule: Schedule
    augment: bool
    audited_epochs: tuple[int, ...]
    audit_images: str

    def __call__(self, data, workspace):
        learner, tables = Learner(self.schedule, data, workspace), []
        for epoch in range(1, self.schedule.epochs + 1):
            learner.train(epoch, torch.zeros(len(data.training)), _flip_and_shift if self.augment else lambda x: x)
            if epoch in self.audited_epochs:
                tables.append(self._audit(learner, data).assign(epoch=epoch, repeat=self.schedule.repeat))
        return pd.concat(tables, ignore_index=True)

    def _audit(self, learner, data):
        mean, std = (tuple((x / 255).flatten().tolist()) for x in vars(learner.standardise).values())
        report = freqaudit.audit(
            learner.network,
            self.audit_images,
            split="test",
            preprocessing=Preprocessing(data.resolution, mean, std),
            class_names=data.class_names,
            probes=["band-importance", "interpolation-spectrum"],
            settings={"interpolation-spectrum": {"pairs": PAIRS}},
            progress=False,
        )
        bands, paths = report.rows["band-importance"], report.rows["interpolation-spectrum"]
        is_high = paths["frequency"] > report.results.probes["interpolation-spectrum"].settings["threshold"]
        values = {"accuracy": bands.groupby("id")["clean_correct"].first()}
        for (kind, mirrored), own in paths.assign(high=paths["share"] * is_high).groupby(["kind", "mirrored"]):
            values[f"{kind} {'mirrored' if mirrored else 'periodic'}"] = own.groupby("id")["high"].sum()
        for (low, high), own in bands.groupby(["r_min", "r_max"]):
            values[f"drop {low}–{high}"] = own["clean_correct"].astype(int) - own["correct"]
            values[f"mse {low}–{high}"] = own["mse"]
        return pd.concat(pd.DataFrame({"measure": name, "value": own.astype(float)}) for name, own in values.items())


def _flip_and_shift(images):
    count, side = len(images), images.shape[-1]
    padded = torch.nn.functional.pad(images, [_SHIFT] * 4).permute(0, 2, 3, 1)
    rows, columns = torch.randint(2 * _SHIFT + 1, (2, count, 1)) + torch.arange(side)
    columns = torch.where(torch.rand(count, 1) < 0.5, columns.flip(1), columns)
    return padded[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)


class Plain(Experiment):
    name = "plain-training"

    epochs: int
    repeats: int
    augment: bool = False
    audited_epochs: tuple[int, ...]
    audit_images: str

    def trainings(self, seed):
        return [
            PlainTraining(
                Schedule(self.architecture, self.epochs, WEIGHT_DECAY, 0.1, 128, seed, repeat),
                self.augment,
                self.audited_epochs,
                self.audit_images,
            )
            for repeat in range(self.repeats)
        ]

    def passes(self, data):
        return self.epochs * len(data.training)

    def collect(self, parts, data):
        return pd.concat(parts, ignore_index=True)

    def summarize(self, rows):
        last = rows[(rows["measure"] == "accuracy") & (rows["epoch"] == self.epochs)]
        accuracy = stats.bootstrap(last.groupby("repeat")["value"].mean(), seed=0).metric()
        return Section(finding="The study's page holds the findings.", metrics={"accuracy": accuracy})

    def command(self):
        return ["python", "benchmarks/study"]


def runs(data):
    """By name: the experiment, its dataset, and how many images it trains on."""
    jpeg, lossless = data / "cifar10-jpeg", data / "cifar10-lossless"
    common = {"architecture": ARCHITECTURE, "repeats": REPEATS}

    def waves(frequencies, weight_decay=WEIGHT_DECAY, **options):
        experiment = NoiseFitting(
            **common, epochs=EPOCHS, frequencies=frequencies, weight_decay=weight_decay, **options
        )
        return experiment, jpeg, IMAGES

    def plain(dataset, images, earlier=(), **options):
        epochs = EPOCHS * IMAGES // images  # The same number of steps, so that more data is not more training too.
        audits = {"audited_epochs": (*earlier, epochs), "audit_images": str(lossless)}
        return Plain(**common, **audits, epochs=epochs, **options), dataset, images

    return {
        "radial": waves(FREQUENCIES),
        "plain": plain(jpeg, IMAGES, earlier=(1, 2, 4, 8)),
        "directions": waves(FREQUENCIES[1:2], directions=DIRECTIONS),
        "weight-decay": waves(FREQUENCIES[:2], weight_decay=10 * WEIGHT_DECAY),
        "few-images": plain(jpeg, FEW_IMAGES),
        "augmented": plain(jpeg, IMAGES, augment=True),
        "lossless": plain(lossless, FEW_IMAGES),
    }


def carry_out(data, folder):
    """A run that is finished is read back, and one that was interrupted goes on."""
    return {
        name: Report.load(folder / name)
        if (folder / name / "results.json").exists()
        else freqaudit.conduct(
            experiment, dataset, train_limit=images, limit=VALIDATION_IMAGES, processes=1, out=folder / name
        )
        for name, (experiment, dataset, images) in runs(data).items()
    }
