"""Classes that are filed, numbered or worded otherwise than the model's still find their outputs."""

import datasets
import numpy as np
import pytest
import torch
from support import CLASSES, Logits, recorded_logits, textures, write_folder
from torch import nn
from zero_shot_models import small_zero_shot

import freqaudit
from freqaudit import InputError
from freqaudit.data.labels import imagenet
from freqaudit.data.labels.matching import match_labels
from freqaudit.data.labels.names import Outputs
from freqaudit.testing import image_dataset

LABELS = np.arange(30) % 3
PIXELS = 0.5 * textures(30, (8, 8)) + 0.3 * np.eye(3)[LABELS][:, None, None]
WNIDS = imagenet.wnids_1k()


class Brightest(nn.Module):
    def __init__(self, outputs=3):
        super().__init__()
        self.outputs = outputs

    def forward(self, images):
        return nn.functional.pad(images.mean(dim=(2, 3)), (0, self.outputs - 3))


def audit(dataset, model=None, **options):
    size = freqaudit.Preprocessing(8, (0,) * 3, (1,) * 3)
    return freqaudit.audit(model or Brightest(), dataset, preprocessing=size, probes=[Logits()], **options)


def assert_all_right(report):
    assert (report.results.dataset.images, report.results.baseline.accuracy.value) == (30, 1)
    assert report.results.dataset.labelled


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folders", "options"),
    [
        (["r/red", "g/green", "b/blue/sky"], {"class_names": ["/r/red", "/g/green", "/b/blue/sky"]}),
        (["r/red", "g/green", "g/blue"], {"class_names": CLASSES}),
        (["001.Red", "002.Green", "003.Blue"], {"class_names": CLASSES}),
        (CLASSES, {"class_names": ["001.Red", "002.Green", "003.Blue"]}),
        ([f"{1 + n % 2}/{WNIDS[n]}" for n in range(3)], {"model": Brightest(1000)}),
        (["1", "2", "3"], {}),
        (["0", "180", "90"], {}),
    ],
)
def test_folders(tmp_path, folders, options):
    assert_all_right(audit(write_folder(tmp_path, PIXELS, [folders[label] for label in LABELS]), **options))


def test_numbers_in_a_column_go_by_value_and_the_order_is_checked():
    assert_all_right(audit(image_dataset(PIXELS, np.array([0, 90, 180])[LABELS].tolist())))
    with pytest.raises(InputError, match=r'(?s)wrong order.*"180": 1, "90": 2'):
        audit(image_dataset(PIXELS, np.array([0, 180, 90])[LABELS].tolist()))


def test_a_class_that_the_split_lacks_still_counts(tmp_path):
    write_folder(tmp_path / "train", PIXELS[:3], "abc")
    write_folder(tmp_path / "val", PIXELS[LABELS != 1], ["a", "c"] * 10)
    assert audit(tmp_path).results.baseline.accuracy.value == 1


def test_a_wnid_in_each_files_name(tmp_path):
    write_folder(tmp_path, PIXELS, [""] * 30)
    for file, label in zip(sorted(tmp_path.iterdir()), LABELS, strict=True):
        file.rename(tmp_path / f"ILSVRC2012_val_{file.stem}_{WNIDS[label]}.png")
    assert_all_right(audit(tmp_path, Brightest(1000)))


def test_labels_in_lists_of_one_and_the_column_that_fits():
    assert_all_right(audit(image_dataset(PIXELS, LABELS[:, None].tolist())))
    table = image_dataset(PIXELS).add_column("coarse_label", ["warm", "cool", "cool"] * 10)
    table = table.add_column("fine_label", LABELS.tolist()).cast_column(
        "fine_label", datasets.ClassLabel(names=CLASSES)
    )
    assert_all_right(audit(table, class_names=CLASSES))
    with pytest.raises(InputError, match=r"(?s)--label-column coarse_label .*--label-column fine_label"):
        audit(table)  # Three nameless outputs could be either's.
    with pytest.raises(InputError, match=r"(?s)--label-column fine_label .*--label-column old_label"):
        audit(table.add_column("old_label", CLASSES[::-1] * 10), class_names=CLASSES)


def test_letters_are_no_prompts(tmp_path):
    model, processor = small_zero_shot("CLIP")
    layouts = {"plain": ["cat", "dog"], "filed": ["c/cat", "d/dog"]}
    options = {"processor": processor, "probes": [Logits()], "allow_chance": True}
    reports = [
        freqaudit.audit(model, write_folder(tmp_path / name, textures(4), own * 2), **options)
        for name, own in layouts.items()
    ]
    np.testing.assert_allclose(*map(recorded_logits, reports), atol=1e-5)


def test_a_reworded_list_in_imagenets_order_on_either_side():
    reworded = [lemma.split(",")[0] + " (reworded)" * (n % 4 == 0) for n, lemma in enumerate(imagenet.lemmas_1k())]
    reworded[1], reworded[2] = reworded[2], reworded[1]
    expected = {n: ({1: 2, 2: 1}.get(n, n),) for n in range(1000)}
    assert match_labels(WNIDS, range(1000), Outputs(reworded)).outputs == expected
    assert match_labels(reworded, range(1000), Outputs(WNIDS)).outputs == expected
    with pytest.raises(InputError, match="not among the model's"):
        match_labels(WNIDS, range(1000), Outputs(sorted(reworded)))


@pytest.mark.slow
@pytest.mark.parametrize("is_named", [False, True])
def test_imagenet_1k_on_a_21k_head(is_named):
    wnids = imagenet.variant_with(21843).wnids
    names = [
        imagenet.lemma(wnid).replace(" ", "_").replace(",_", ", ") if is_named else f"LABEL_{n}"
        for n, wnid in enumerate(wnids)
    ]
    outputs = match_labels(imagenet.lemmas_1k(), range(1000), Outputs(names)).outputs
    assert [[wnids[n] for n in outputs[index]] for index in range(1000)] == [[own] * (own in wnids) for own in WNIDS]


class TestOneLogit:
    class RedOrGreen(nn.Module):
        def __init__(self, then):
            super().__init__()
            self.then = then

        def forward(self, images):
            return self.then(9 * images.mean(dim=(2, 3))[:, :2].diff())

    @pytest.mark.parametrize("then", [nn.Identity(), nn.Sigmoid(), nn.Flatten(0)])
    def test_is_read_beside_zero(self, then):
        dataset = image_dataset(PIXELS[LABELS < 2], ["cat", "dog"] * 10)
        report = audit(dataset, self.RedOrGreen(then))
        np.testing.assert_allclose(
            recorded_logits(report),
            9 * (two := recorded_logits(audit(dataset, no_labels=True)))[:, :2] - 9 * two[:, :1],
            atol=1e-4,
        )
        assert report.results.baseline.accuracy.value == 1

    def test_means_the_class_that_it_is_named_for(self):
        dataset = image_dataset(PIXELS[LABELS < 2], ["safe", "nsfw"] * 10)
        assert audit(dataset, self.RedOrGreen(torch.clone), class_names=["nsfw"]).results.baseline.accuracy.value == 1

    def test_needs_two_classes(self):
        with pytest.raises(InputError, match="these have 3"):
            audit(image_dataset(PIXELS, LABELS.tolist()), self.RedOrGreen(torch.clone))
