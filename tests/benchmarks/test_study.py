"""The study's trainings on images whose answer is known, and its verdicts on made-up measures."""

from dataclasses import replace
from types import SimpleNamespace

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from claims import HOLDS, REVERSED, UNCLEAR, Claim, Comparison, distance_by_luck
from freqaudit_noise_fitting.measures import Measure, WaveMeasures, means
from freqaudit_noise_fitting.training import Learner
from long_waves import LEARNT, LongWaves
from recipes import Front, Recipe, Recipes, augmented
from runs import Audits, distance, fall_and_rise
from support import cosine

import freqaudit
from freqaudit.testing import image_dataset, pretend_gpu

SHAPE = (16, 16)
QUICK = Recipe("small_resnet8", epochs=12, batch_size=16)


def striped(count):
    """Noise, with stripes of five cycles that run down or across, by class."""
    labels = np.arange(count) % 2
    stripes = np.stack([cosine(5 * label, 5 * (1 - label), SHAPE) for label in labels])
    noise = np.random.default_rng(count).uniform(0.3, 0.7, (count, *SHAPE, 3))
    return image_dataset(noise + 0.25 * stripes.reshape(count, *SHAPE, -1), [("across", "down")[own] for own in labels])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    datasets.DatasetDict(train=striped(96), test=striped(80)).save_to_disk(path := tmp_path_factory.mktemp("d") / "s")
    return path


def conduct(folder, recipes, repeats=1, teachers=None, **options):
    experiment = Recipes(recipes=recipes, repeats=repeats, audit_images=None, teachers=teachers)
    return freqaudit.conduct(experiment, folder, **{"device": "cpu", "progress": False} | options)


def accuracy(report, recipe):
    return Audits(report, recipe).values("accuracy").mean()


@pytest.mark.slow
def test_only_the_band_that_holds_the_classes_teaches_them_and_ranks_audit_their_own_networks(folder):
    recipes = {"coarse": replace(QUICK, band=(1, 3)), "stripes": replace(QUICK, band=(4, 6)), "whole": QUICK}
    report = conduct(folder, recipes, processes=2)
    assert report.results.run.processes == 2
    assert accuracy(report, "stripes") == accuracy(report, "whole") == 1
    assert accuracy(report, "coarse") < 0.7
    whole = Audits(report, "whole")
    low, high = map(int, whole.bands[whole.shape().values[0, 0].argmax()].split("–"))
    assert low <= 5 <= high


@pytest.mark.slow
def test_a_student_learns_its_teachers_answers_and_not_the_labels(folder):
    report = conduct(folder, {"teacher": replace(QUICK, teaches=True), "mixed": replace(QUICK, mixup=1)})
    assert accuracy(report, "teacher") == accuracy(report, "mixed") == 1
    softmax = Audits(report, "teacher").values("softmax")
    assert accuracy(conduct(folder, {"student": QUICK}, teachers=softmax), "student") == 1
    assert accuracy(conduct(folder, {"student": QUICK}, teachers=1 - softmax), "student") == 0


@pytest.mark.slow
def test_equal_recipes_train_once_and_go_on_from_the_last_epoch(folder, tmp_path, monkeypatch):
    recipe = replace(QUICK, epochs=3, shift=True, mixup=1, also_audited=(1,), walks_paths=True)
    whole, train = conduct(folder, {"one": recipe, "other": recipe}), Learner.train

    def interrupted(learner, epoch, loss):
        if epoch == 3:
            raise KeyboardInterrupt
        train(learner, epoch, loss)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "train", interrupted)
        with pytest.raises(KeyboardInterrupt):
            conduct(folder, {"one": recipe, "other": recipe}, out=tmp_path)
    resumed = conduct(folder, {"one": recipe, "other": recipe}, out=tmp_path)
    pd.testing.assert_frame_equal(resumed.rows[Recipes.name], whole.rows[Recipes.name], check_exact=True)
    assert (whole.results.run.forward_passes, resumed.results.run.forward_passes) == (4 * 96, 2 * 96)
    assert Audits(resumed, "other").epochs == [1, 3]


@pytest.mark.slow
def test_every_kind_of_training_runs_on_a_gpu(folder):
    recipe = replace(QUICK, band=(4, 6), normalise=True, shift=True, flip=True, mixup=1, walks_paths=True)
    with pretend_gpu():
        report = conduct(folder, {"all": recipe}, teachers=np.eye(2)[np.arange(96) % 2].reshape(1, -1), device="cuda:0")
        waves = LongWaves(frequencies=[0.01], epochs=20, repeats=1, batch_size=16)
        rows = freqaudit.conduct(waves, folder, device="cuda:0", progress=False).rows[waves.name]
    assert report.results.run.device == "cuda (pretend)"
    assert accuracy(report, "all") == 1
    assert 0.8 < rows[LEARNT].mean() <= 1


def test_normalising_hides_brightness_and_contrast():
    images, front = torch.randn(4, 3, *SHAPE), Front(replace(QUICK, normalise=True))
    torch.testing.assert_close(front(3 * images + 1), front(images), atol=1e-4, rtol=0)


@pytest.mark.parametrize("flip", [False, True])
def test_augmentation_mirrors_only_if_asked(flip):
    ramps = torch.arange(16.0).expand(200, 3, 16, 16)
    slopes = augmented(ramps, replace(QUICK, shift=True, flip=flip))[:, 0, 8, 7:9].diff().flatten()
    assert set(slopes.tolist()) == ({1, -1} if flip else {1})


def around(centre):
    return Measure(means(np.random.default_rng(0).normal(centre, 0.1, (4, 100))))


@pytest.mark.parametrize(
    ("centres", "verdict"),
    [
        ([1, 1], HOLDS),
        ([1, 0], "Partly holds"),
        ([1, -1], "Mixed"),
        ([0, -1], REVERSED),
        ([0], UNCLEAR),
        ([], "Not tested"),
    ],
)
def test_a_claims_verdict_follows_its_comparisons(centres, verdict):
    zero = Measure(np.zeros((51, 4)))
    assert Claim("", "", "", [Comparison("", around(own), zero) for own in centres]).verdict == verdict


def test_a_rise_holds_only_beyond_the_controls_and_after_a_dip():
    rise = Comparison("", around(2), around(1), in_controls=around(0), dip=around(1))
    assert rise.verdict == HOLDS
    assert replace(rise, in_controls=around(1)).verdict == "No more than in the controls"
    assert replace(rise, dip=around(0)).verdict == "No clear dip before it"


@pytest.mark.parametrize("upturn", [0, 0.2])
def test_jitter_is_no_upturn(upturn):
    rng, epochs, rises = np.random.default_rng(0), np.arange(100), []
    curve = -np.minimum(epochs / 10, 1) + upturn * (epochs >= 50)
    for _ in range(200):
        values = np.broadcast_to(curve + rng.normal(0, 0.05, (4, 100)), (3, 4, 100))
        rises.append(fall_and_rise(WaveMeasures({"noise_fitting": Measure(values)}, 0))[1].estimate().value)
    assert np.mean(rises) == pytest.approx(upturn, abs=0.01)


def made_up_audits(rng, images, drops):
    """Each image has its own weak bands, which most seeds share."""
    own = rng.random((images, len(drops))) < drops
    lost = np.where(rng.random((4, *own.shape)) < 0.5, own, rng.random((4, *own.shape)) < drops)
    values = {f"drop {band}": lost[:, :, band] for band in range(len(drops))} | {"accuracy": np.ones((4, images))}
    repeats = np.arange(4).repeat(images)
    rows = pd.concat(
        pd.DataFrame({"measure": k, "repeat": repeats, "value": 1.0 * v.ravel()}) for k, v in values.items()
    )
    results = SimpleNamespace(probes={Recipes.name: SimpleNamespace(settings={"class_names": []})})
    return Audits(SimpleNamespace(rows={Recipes.name: rows.assign(recipe="", epoch=1)}, results=results), "")


@pytest.mark.slow
def test_two_datasets_of_one_shape_are_seldom_told_apart_and_two_shapes_are():
    rng, drops = np.random.default_rng(0), np.array([0.4, 0.2, 0.1, 0.05, 0.02])

    def share_told_apart(of_faces):
        verdicts = []
        for _ in range(60):
            objects, faces = made_up_audits(rng, 1000, drops), made_up_audits(rng, 158, of_faces)
            change = distance(objects.shape(), faces.shape())
            verdicts.append(Comparison("", change, distance_by_luck(objects, faces)).verdict)
        return verdicts.count(HOLDS) / len(verdicts)

    assert share_told_apart(drops / 2) <= 0.05
    assert share_told_apart(drops[[1, 0, 2, 3, 4]]) >= 0.8
