"""fit-noise: its formulas and intervals, its trainings and their resuming, and its refusals."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
import typer
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from freqaudit_noise_fitting import fit_noise, networks, training
from freqaudit_noise_fitting.experiment import NoiseFitting
from freqaudit_noise_fitting.measures import Measure, WaveMeasures, means
from freqaudit_noise_fitting.waves import Standardiser, Wave
from PIL import Image
from typer.testing import CliRunner

import freqaudit
from freqaudit import AuditError, InputError, Report
from freqaudit.cli import app
from freqaudit.testing import image_dataset, pretend_gpu

NAME, SIDE = "noise-fitting", 8
QUICK = {"frequencies": (0.05,), "epochs": 3, "repeats": 2, "batch_size": 16}


def tinted(count, seed):
    """Noise of any contrast, so that the norms spread, in three plain tints."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 3
    noise = rng.uniform(0.02, 0.3, (count, 1, 1, 1)) * rng.uniform(-1, 1, (count, SIDE, SIDE, 3))
    return np.clip(0.45 + noise + 0.2 * np.eye(3)[labels][:, None, None], 0, 1), [f"tint {label}" for label in labels]


def splits(training_images, validation_images):
    sizes = {"train": training_images, "test": validation_images}
    return datasets.DatasetDict({name: image_dataset(*tinted(size, seed=size)) for name, size in sizes.items()})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    splits(97, 31).save_to_disk(path := tmp_path_factory.mktemp("data") / "tints")
    return path


def conduct(dataset, settings=QUICK, **options):
    return freqaudit.conduct(NoiseFitting(**settings), dataset, device="cpu", progress=False, **options)


def conduct_and_keep_data(dataset, settings, **options):
    """Return the report, and the images that the experiment was given."""
    seen = []

    class Keeping(NoiseFitting):
        def resolve(self, data):
            seen.append(data)
            return super().resolve(data)

    report = freqaudit.conduct(Keeping(**settings), dataset, device="cpu", **options)
    (data,) = seen
    return report, data


def command(*arguments):
    alone = typer.Typer()
    alone.command()(fit_noise)
    return CliRunner().invoke(alone, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.slow
def test_a_small_network_fits_a_slow_wave_and_not_a_fast_one():
    """The norms span about 12 units: half a cycle of the slow wave, and 35 cycles of the fast."""
    settings = {"frequencies": (0.04, 3), "epochs": 10, "repeats": 3, "batch_size": 64, "learning_rate": 0.05}
    probe = conduct(splits(1000, 400), settings).results.probes[NAME]
    slow, fast = (probe.metrics[f"fit_radial_{frequency}"] for frequency in (0.04, 3.0))
    assert probe.metrics["accuracy"].above(0.9)
    assert slow.above(0.6)
    assert -0.15 < fast.low < 0 < fast.high < 0.15
    assert probe.tables["waves"][1]["min_noise_fitting_minus_first_high"] < 0
    assert "the wave at 0.04 radial" in probe.finding
    assert "do not show that they fit 3.0 radial" in probe.finding


def test_the_waves_and_losses_follow_their_formulas(folder):
    settings = QUICK | {"directions": ((-1, 2), None), "amplitude": 0.3, "epochs": 1, "repeats": 1}
    report, data = conduct_and_keep_data(folder, settings)
    rows = report.rows[NAME]
    train, test = (np.round(255 * tinted(size, seed=size)[0]) for size in (97, 31))
    train, test = ((images - train.mean(axis=(0, 1, 2))) / train.std(axis=(0, 1, 2)) for images in (train, test))
    y, x, _ = np.indices((SIDE, SIDE, 3))
    basis = np.cos(2 * np.pi * (y - 2 * x) / SIDE)
    norms = [np.linalg.norm(images.reshape(len(images), -1), axis=1) for images in (train, test)]
    places = {
        "radial": norms[1] - norms[0].mean(),
        "u1_v-2": (test * basis / np.linalg.norm(basis)).sum(axis=(1, 2, 3)),
    }
    for name, place in places.items():
        of_wave = rows[rows["wave"] == f"{name}_0.05"]
        np.testing.assert_allclose(of_wave["smoothing"], 0.3 * (1 + np.sin(2 * np.pi * 0.05 * place)), atol=1e-5)
    control = Wave(0, None, 0.3).smoothing(data, Standardiser.of(data.training.pixels))
    np.testing.assert_allclose(torch.cat(control), 0.3)

    logits, labels, smoothing = torch.randn(5, 3), torch.tensor([0, 2, 1, 1, 0]), torch.rand(5, 1)
    targets = torch.eye(3)[labels] * (1 - smoothing) + smoothing / 3
    expected = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    torch.testing.assert_close(torch.lerp(*training.losses(logits, labels), smoothing[:, 0]), expected)


def test_the_fit_is_the_share_of_the_wave_in_the_confidence_whatever_the_control_shows():
    rng = np.random.default_rng(0)
    kept = 0.5 - 0.5 * np.sin(rng.uniform(0, 2 * np.pi, 500))
    incidental = 0.1 * kept / kept.mean()
    columns = {
        "confidence": 0.7 * (0.4 * kept / kept.mean() + incidental + 0.5),
        "control_confidence": incidental + 0.9,
    }
    unused = [prefix + name for prefix in ("", "control_") for name in ("clean_loss", "noisy_loss", "correct")]
    rows = pd.DataFrame(
        {"wave": "w", "repeat": 0, "epoch": 1, "smoothing": 1 - kept} | columns | dict.fromkeys(unused, 0)
    )
    assert WaveMeasures.of(rows, "w").overall()["fit"].estimate().value == pytest.approx(0.4)


@pytest.mark.parametrize(("by_seed", "by_image"), [(1, 0), (0, 10), (1, 10)])
def test_intervals_cover_noise_from_the_seeds_and_from_the_images(by_seed, by_image):
    rng, trials = np.random.default_rng(0), 2000
    values = by_seed * rng.normal(size=(3, trials, 1)) + by_image * rng.normal(size=(1, trials, 200))
    estimate = Measure(means(values)).estimate()
    assert 0.935 < np.mean((estimate.low < 0) & (estimate.high > 0)) < 0.99


@pytest.mark.slow
def test_an_interrupted_run_goes_on_within_a_training_and_a_new_wave_trains_alone(folder, tmp_path, monkeypatch):
    whole = conduct(folder)
    train, calls = training.Learner.train, iter(range(100))

    def interrupted(*arguments):
        if next(calls) == 5:  # After one training and two epochs of the next.
            raise KeyboardInterrupt
        train(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(training.Learner, "train", interrupted)
        with pytest.raises(KeyboardInterrupt):
            conduct(folder, out=tmp_path)
    resumed = conduct(folder, out=tmp_path)
    pd.testing.assert_frame_equal(resumed.rows[NAME], whole.rows[NAME], check_exact=True)
    assert (whole.results.run.forward_passes, resumed.results.run.forward_passes) == (12 * 128, 7 * 128)
    assert conduct(folder, QUICK | {"frequencies": (0.05, 1)}, out=tmp_path).results.run.forward_passes == 6 * 128
    first, second = (rows["confidence"].to_numpy() for _, rows in whole.rows[NAME].groupby("repeat"))
    assert not np.allclose(first, second, atol=0.01)


@pytest.mark.slow
def test_the_command_on_two_processes_gives_a_folder_for_card_and_compare(folder, tmp_path):
    options = "--frequency 0.05 --epochs 3 --repeats 2 --batch-size 16 --device cpu --processes 2 --out light"
    words = [sys.executable, "-m", "freqaudit", "fit-noise", "--dataset", folder, *options.split()]
    done = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout.count("Noise fitting of")) == (0, 1), done.stderr
    light = Report.load(tmp_path / "light")
    results = json.loads((tmp_path / "light" / "results.json").read_text())
    epochs = pd.DataFrame(results["probes"][NAME]["tables"]["epochs"])
    assert epochs[["frequency", "epoch"]].to_numpy().tolist() == [[0.05, 1], [0.05, 2], [0.05, 3]]
    np.testing.assert_allclose(epochs["noise_fitting"], epochs["clean_loss"] - epochs["noisy_loss"])

    words = shlex.join(light.results.run.command[2:]).replace("DATASET_FOLDER", str(folder))
    assert command(*words.replace("DIR", str(tmp_path / "again")).split(), "--device", "cpu").exit_code == 0
    again = Report.load(tmp_path / "again")
    assert (light.results.run.processes, again.results.run.processes) == (2, 1)
    pd.testing.assert_frame_equal(light.rows[NAME], again.rows[NAME], atol=1e-3)

    heavy = conduct(folder, QUICK | {"weight_decay": 0.05}, out=tmp_path / "heavy")
    comparison = freqaudit.compare([light, heavy], out=tmp_path / "both")
    assert comparison.notes == ["The runs differ in weight decay (light: 0.0005; heavy: 0.05)."]
    assert "Noise fitting in 2 runs" in (tmp_path / "both" / "comparison.md").read_text()

    preprocessing = freqaudit.Preprocessing(SIDE, (0.5,) * 3, (0.5,) * 3)
    tint = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    audit = freqaudit.audit(
        tint, folder, preprocessing=preprocessing, probes=["band-importance"], out=tmp_path / "audit"
    )
    with pytest.raises(InputError, match="different kinds"):
        freqaudit.compare([light, audit])
    for run in ("audit", "heavy", "light"):
        assert CliRunner().invoke(app, ["card", str(tmp_path / run), "--into", str(tmp_path)]).exit_code == 0
    card = (tmp_path / "README.md").read_text()
    assert [card.count(text) for text in ("## Frequency bias", "## Noise fitting", "type: freqaudit.accuracy")] == [
        1
    ] * 3
    assert "weight_decay = 0.0005" in card
    assert len(list(tmp_path.glob("freqaudit/*/*.png"))) == 3


def test_a_folder_without_splits_has_its_validation_images_held_out(tmp_path):
    for number, (pixels, name) in enumerate(zip(*tinted(53, seed=0), strict=True)):
        (tmp_path / name).mkdir(exist_ok=True)
        Image.fromarray((255 * pixels).astype(np.uint8)).resize((8 + number % 5, 8)).save(
            tmp_path / name / f"{number}.png"
        )
    (tmp_path / "tint 0" / "broken.png").write_text("not an image")
    settings = {"frequencies": (0.05,), "epochs": 1, "repeats": 1, "architecture": "test_vit"}
    report, data = conduct_and_keep_data(tmp_path, settings, resolution=16)
    assert len(data.training) + len(data.validation) == len({*data.training.ids, *data.validation.ids}) == 53
    for images in (data.training, data.validation):
        assert [data.class_names[label] for label in images.labels] == [Path(id).parent.name for id in images.ids]
        assert (images.pixels.float().mean(dim=(2, 3)).argmax(dim=1) == images.labels).float().mean() > 0.9
    assert "held out" in report.section
    assert "One seed does not tell" in report.section


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--frequency 0", "--frequency 0.0 is refused"),
        ("--frequency nan", "--frequency nan is refused"),
        ("--amplitude 0.6", "--amplitude 0.6 is refused"),
        ("--direction up", "two whole numbers"),
        ("--direction 0,5", "within ±4"),
        ("--model timm/resnet18.a1_in1k", "Did you mean 'resnet18'"),
        ("--model vgg11", "vgg11 can't take 8×8 images"),
        ("--train-limit half", "--train-limit takes a number"),
        ("--train-split trian", "Did you mean 'train'"),
        ("--resolution 9000", "the limit is 8 GB"),
        ("--epochs 1000000", "the limit is 30,000,000"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(folder, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        command("--dataset", folder, "--frequency", 0.05, "--out", tmp_path / "out", *options.split())
    assert not (tmp_path / "out").exists()


def test_a_training_that_diverges_gives_no_numbers(folder):
    with pytest.raises(AuditError, match="Lower --learning-rate"):
        conduct(folder, QUICK | {"learning_rate": 1e12})


@pytest.mark.slow
def test_it_runs_on_a_gpu_after_a_half_precision_accelerator_and_never_waits_within_an_epoch(folder):
    def on_gpu(batch_size):
        with pretend_gpu() as gpu:
            experiment = NoiseFitting(**QUICK | {"batch_size": batch_size})
            return freqaudit.conduct(experiment, folder, device="cuda:0", progress=False), gpu

    AcceleratorState._reset_state(reset_partial_state=True)
    Accelerator(cpu=True, mixed_precision="bf16")
    try:
        (report, few_steps), (_, many_steps) = on_gpu(16), on_gpu(4)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    assert report.results.run.device == "cuda (pretend)"
    pd.testing.assert_frame_equal(report.rows[NAME], conduct(folder).rows[NAME], atol=1e-3)
    assert many_steps.operations > 2 * few_steps.operations
    assert many_steps.waits == few_steps.waits


@pytest.mark.parametrize(
    ("name", "millions"),
    {
        "small_resnet8": 0.3,
        "small_resnet14": 0.7,
        "small_vgg": 0.3,
        "small_densenet": 0.08,
        "cifar_resnet18": 11,
    }.items(),
)
def test_the_small_architectures_have_their_stated_sizes(name, millions):
    network = networks.build(NoiseFitting(architecture=name, frequencies=[1]).architecture, 10, 32)
    assert network(torch.zeros(2, 3, 32, 32)).shape == (2, 10)
    assert sum(weights.numel() for weights in network.parameters()) / 1e6 == pytest.approx(millions, rel=0.06)


def test_validation_images_count_once_and_their_copies_are_not_trained_on():
    training_images, validation_images = image_dataset(*tinted(31, seed=1)), image_dataset(*tinted(11, seed=2))
    joined = datasets.concatenate_datasets
    parts = {"train": joined([training_images] * 2 + [validation_images]), "test": joined([validation_images] * 3)}
    results = conduct(datasets.DatasetDict(parts), QUICK | {"epochs": 1}).results
    assert (results.experiment.training.images, results.dataset.images) == (62, 11)
