"""A label map is read in every form that people write it, and a faulty one is refused."""

import json
import re

import datasets
import numpy as np
import pytest
import torch
from support import CLASSES, Logits, brightest_channel, invoke, recorded_logits, textures
from torch import nn

from freqaudit import InputError, Report
from freqaudit.base import limits
from freqaudit.data.labels import imagenet
from freqaudit.data.labels.label_map import check_label_map_file, read_label_map
from freqaudit.data.labels.matching import match_labels, names_a_class
from freqaudit.data.labels.names import Outputs
from freqaudit.data.sources.find import open_dataset
from freqaudit.options import Options
from freqaudit.testing import audit_pixels, image_dataset

IMAGENET = Outputs(imagenet.lemmas_1k())
EXPECTED = {"cat": (281, 282), "no": (0,), "dog": (151, 152, 153), "goldfish": (1,)}


def matched(tmp_path, name, text, classes=tuple(EXPECTED)):
    file = tmp_path / name
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    table = image_dataset(textures(len(classes), (8, 8)), range(len(classes)))
    split, _ = open_dataset(Options(dataset=table.cast_column("label", datasets.ClassLabel(names=list(classes)))))
    check_label_map_file(file)
    label_map = read_label_map(file, split.labelling, lambda text: names_a_class(text, IMAGENET))
    outputs = match_labels(split.class_names, split.used_classes, IMAGENET, label_map).outputs
    return {classes[index]: group for index, group in outputs.items()}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("map.json", '{"cat": ["tabby", "tiger cat"], "no": "tench", "dog": "151-153"}'),
        ("MAP.JSON", '\ufeff{"Cat": [281, "n02123159"],\r\n"NO": 0, "dog": [151, 152, 153]}'),
        ("map.json", '{"0": [281, 282], "1": 0, "2": "151-153"}'),
        ("map.yaml", "# Mine\ncat: [tabby, tiger cat]\nno: tench, Tinca tinca\ndog:\n  - 151-152\n  - Maltese\n"),
        ("map.csv", "cat,tabby\ncat,tiger cat\nno,tench\ndog,151-153\n"),
        ("map.csv", "dataset,model\ncat,tabby,tiger cat\nno,tench, Tinca tinca\ndog,151 152 153\n"),
        ("map.csv", "\ufeffFrom;To\r\n\r\nCAT;tabby, tabby cat\r\n;\r\ncat; Tiger_Cat\r\nno;0\r\ndog;151,152,153\r\n"),
        ("map.csv", 'My map, version 2\n\nclass,imagenet\ncat,tabby;tiger cat\nno,0.0\ndog,"[151, 152, 153]"\n'),
        ("map.csv", ",class,imagenet\n0,cat,281|282\n1,no,0\n2,dog,151-153\n"),
        ("map.csv", "model class,dataset class\n281-282,cat\n0,no\n151-153,dog\n"),
        ("map.csv", "dataset class,model class,images\ncat,281|282,4\nno,0,2\ndog,151-153,0\n"),
        ("map.csv", "ID;Count;Model Class;Folder\n7;4;281|282;cat\n8;2;0;no\n9;0;151-153;dog\n"),
        ("map.csv", "class,output 1,output 2,n\ncat,281,282,9\nno,0,,9\ndog,151,152-153,9\n"),
        ("map.tsv", "cat\t281\t282\nno\t0\t\ndog\t151-153\t\n"),
    ],
)
def test_a_map_reads_the_same_however_it_was_saved(name, text, tmp_path):
    assert matched(tmp_path, name, text) == EXPECTED


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("map.json", '{"cat": "tabbby"}', "for 'cat'.*Did you mean 'tabby'"),
        ("map.json", '{"catt": "tabby"}', "no dataset class 'catt'. Did you mean 'cat'"),
        ("map.csv", "goldfsh,tenchh\ncat,281\nno,0\ndog,151\n", "Did you mean 'goldfish'"),
        ("map.json", '{"cat": "crane"}', r"output 134\).*output 517\)"),
        ("map.json", '{"cat": 1000}', "outside 0 to 999"),
        ("map.json", '{"cat": "153-151"}', "153-151"),
        ("map.json", '{"cat": 281, "cat": 282}', "'cat' twice"),
        ("map.json", '{"cat": [281, 282], "dog": 282, "no": 0}', "to both 'cat' and 'dog'"),
        ("map.json", '{"cat": 281}', "not among the model's.*'no', 'dog'"),
        ("map.json", '{"cat": {"a": 1}}', "nested"),
        ("map.json", '["cat"]', "not a mapping"),
        ("map.json", '{"cat": 281,}', "can't be read.*line 1"),
        ("map.yaml", "cat: &a [*a]", "nested"),
        ("map.yaml", "cat:\ndog: 151", "gives 'cat' no class"),
        ("map.csv", "cat,\ndog,151\n", "gives 'cat' no class"),
        ("map.csv", 'cat,"tabby\ndog,151\n', "never closed"),
        ("map.csv", "ours,theirs,images\ncat,281,4\n", "Head the two that count"),
        ("map.csv", "dataset class,model class\ncat,281,4\n", "'cat' ends in '4', under no heading"),
        ("map.csv", "cat,tabby,4\n", "'cat' ends in '4', under no heading"),
        ("map.csv", "", "names none"),
        ("map.csv", "cat,281".encode("utf-16"), "Save it as UTF-8"),
        ("map.xlsx", "", r"\.json, \.yaml or \.csv"),
        pytest.param("map.csv", " " * (limits.MOST_LABEL_MAP_BYTES + 1), "limit is 5,000,000", id="bytes"),
        pytest.param("map.json", json.dumps({"cat": [0] * 100_001}), "more entries than the limit", id="entries"),
    ],
)
def test_a_faulty_map_is_refused(name, text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        matched(tmp_path, name, text)


def test_a_map_settles_a_name_of_two_classes(tmp_path):
    assert matched(tmp_path, "map.csv", "crane,n03126707", ("crane", "tench")) == {"crane": (517,), "tench": (0,)}


def colour_images(names, count=61):
    colours = np.arange(count) % len(names)
    pixels = textures(count, (16, 16)) + 0.3 * np.eye(3)[colours][:, None, None]
    return image_dataset(pixels, [names[colour] for colour in colours])


def test_a_prediction_is_right_if_the_top_output_is_among_those_of_its_class():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 7))
    module[1].weight.data -= module[1].weight.mean(dim=1, keepdim=True)  # So that predictions vary.
    images, groups = colour_images(["a", "b"]), {"a": [0, 3, 4], "b": [5, 6]}
    options = {"probes": [Logits()], "allow_chance": True}
    logits = recorded_logits(audit_pixels(module, images, no_labels=True, **options))
    report = audit_pixels(module, images, label_map=groups, **options)
    right = [top in groups[name] for top, name in zip(logits.argmax(axis=1), images["label"], strict=True)]
    assert 0 < np.mean(right) < 1
    assert report.rows["logits"]["clean_correct"].tolist() == right
    assert report.rows["logits"]["class_name"].tolist() == list(images["label"])
    expected = [logits[:, group].max(axis=1) for group in ([0, 3, 4], [1], [2], [5, 6])]
    np.testing.assert_allclose(recorded_logits(report).T, expected, atol=1e-6)
    assert report.results.dataset.label_map == {"a": ["0", "3", "4"], "b": ["5", "6"]}


def test_a_class_that_is_left_out_is_skipped_and_counted():
    label_map = {"rot": "red", "blau": None}
    options = {"class_names": CLASSES, "label_map": label_map, "probes": [Logits()]}
    results = audit_pixels(brightest_channel(), colour_images(["rot", "green", "blau"]), **options).results
    assert (results.dataset.images, results.dataset.skipped, results.baseline.accuracy.value) == (41, 20, 1)
    assert "The label map leaves out 'blau'." in results.notes


class Brightness(nn.Module):
    """Output k is for the kth of 40 levels of brightness."""

    def forward(self, images):
        return -(images.mean(dim=(1, 2, 3))[:, None] * 39 - torch.arange(40)).abs()


@pytest.mark.parametrize("order", ["as text", "any other"])
def test_the_map_that_is_offered_for_a_wrong_order_sets_it_right(order):
    if order == "as text":  # One image a class is enough to tell.
        module, names = Brightness(), sorted(map(str, range(40)))
        images = image_dataset(np.ones((40, 8, 8, 3)) * np.linspace(0, 1, 40)[:, None, None, None], names)
    else:
        module, images = brightest_channel(), colour_images([0, 2, 1])
    with pytest.raises(InputError, match=r"wrong order.*100\.0%.*--label-map") as refusal:
        audit_pixels(module, images, probes=[Logits()], allow_chance=True)
    offer = json.loads(str(refusal.value).splitlines()[-1])
    assert audit_pixels(module, images, probes=[Logits()], label_map=offer).results.baseline.accuracy.value == 1


@pytest.mark.slow
def test_the_command_takes_a_map_and_the_section_shows_it_without_its_path(timm_folder, images_folder, tmp_path):
    (tmp_path / "mine.csv").write_text("green,green|blue\nblue,green|blue\n")
    options = ["--label-map", tmp_path / "mine.csv", "--probe", "band-importance", "--out", tmp_path / "run"]
    done = invoke("run", timm_folder, "--dataset", images_folder, "--device", "cpu", *options)
    assert done.exit_code == 0, done.stderr
    report = Report.load(tmp_path / "run")
    assert (report.results.model.classes, report.results.dataset.label_matching) == (2, "map")
    assert re.search(r"Label map:\*\* blue → green.*--label-map LABEL_MAP_FILE", report.section, re.DOTALL)
    assert "mine.csv" not in report.section
