"""A known dataset in a random layout, among random distractions, gives the true result or a refusal."""

import csv
import random
import shutil
from collections import Counter
from dataclasses import dataclass

import pytest
from support import CLASSES, audit_colours, coloured_images, save_image

from freqaudit import InputError

TEST_IMAGES, TRAINING_IMAGES, WRONG = 24, 18, 6
LAYOUTS = 60


@dataclass
class Picture:
    pixels: object
    seen: str
    """What the model answers."""
    label: str
    split: str
    path: str = ""


def known_pictures(seed, *, with_training):
    """The model is wrong on six test images and on no training image, so any mixture shows in the accuracy."""
    pixels, colours = coloured_images(TEST_IMAGES + (TRAINING_IMAGES if with_training else 0), seed)
    pictures = []
    for index, (image, colour) in enumerate(zip(pixels, colours, strict=True)):
        label = CLASSES[(CLASSES.index(colour) + 1) % 3] if index < WRONG else colour
        pictures.append(Picture(image, colour, label, "test" if index < TEST_IMAGES else "train"))
    return pictures


def write_table(path, columns, rng, *, is_tidy=False):
    rows = list(zip(*columns.values(), strict=True))
    rng.shuffle(rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding=rng.choice(["utf-8", "utf-8-sig"])) as file:
        writer = csv.writer(file, delimiter="," if is_tidy else rng.choice(",;\t"))
        if not is_tidy and rng.random() < 0.3:
            writer.writerows([["Our study, 2026"], []])
        writer.writerows([list(columns), *rows])


def distracting_columns(pictures, rng):
    columns = {
        rng.choice(["predicted_label", "pred", "y_pred", "model_output"]): [picture.seen for picture in pictures],
        rng.choice(["site", "hospital", "ward"]): [rng.choice("AB") for _ in pictures],
        "width": [8] * len(pictures),
        "indoor": [rng.randint(0, 1) for _ in pictures],
        "reviewer_a": [picture.seen for picture in pictures],
    }
    return {heading: columns[heading] for heading in rng.sample(sorted(columns), rng.randint(0, 3))}


def write_images(root, pictures, rng, *, labels_in, splits_in, names):
    extra_level = rng.choice([[], [], ["site_A", "site_B"], ["part_1", "part_2"]])
    for number, picture in enumerate(pictures):
        folders = [picture.label] if labels_in == "folders" else []
        if extra_level:
            folders.append(rng.choice(extra_level))
        if splits_in == "top folders":
            folders.insert(0, names[picture.split])
        elif splits_in == "inner folders":
            folders.append(names[picture.split])
        picture.path = "/".join([*folders, f"im{number}.png"])
        save_image(root / picture.path, picture.pixels)


def write_dataset(root, pictures, rng):
    labels_in = rng.choice(["folders", "labels.csv", "metadata.csv", "notes/all.csv"])
    has_splits = any(picture.split == "train" for picture in pictures)
    splits_in = rng.choice(["top folders", "inner folders", "column", "lists"]) if has_splits else None
    names = dict(zip(["train", "test"], rng.choice([["train", "test"], ["Training", "val"]]), strict=True))
    write_images(root, pictures, rng, labels_in=labels_in, splits_in=splits_in, names=names)

    columns = {}
    if labels_in != "folders":
        columns[rng.choice(["label", "ground_truth", "colour", "Class"])] = [picture.label for picture in pictures]
    if splits_in == "column" and rng.random() < 0.3:
        columns["is_valid"] = [picture.split == "test" for picture in pictures]
    elif splits_in == "column":
        columns[rng.choice(["split", "phase", "set"])] = [names[picture.split] for picture in pictures]
    elif splits_in == "lists":
        for split, name in names.items():
            (root / f"{name}.txt").write_text("\n".join(item.path for item in pictures if item.split == split))
    if columns:
        others = list((columns | distracting_columns(pictures, rng)).items())
        rng.shuffle(others)
        table = root / ("info.csv" if labels_in == "folders" else labels_in)
        write_table(table, {"file_name": [picture.path for picture in pictures], **dict(others)}, rng)


def add_stray_files(root, pictures, rng):
    paths, answers = [picture.path for picture in pictures], [picture.seen for picture in pictures]
    strays = {
        "predictions.csv": {"file": paths, "label": answers},
        "results.csv": {"file": paths, "label": answers, "score": [0.93] * len(paths)},
        "old.csv": {"file": paths, "label": answers},
        "budget.csv": {"item": ["disk", "camera"], "cost": [3, 4]},
    }
    for name in rng.sample(sorted(strays), rng.choice([0, 0, 1, 2])):
        write_table(root / name, strays[name], rng, is_tidy=True)


def packed(root, rng):
    kind = rng.choice([None, None, "zip", "tar", "gztar"])
    if kind is None:
        return root
    archive = root.parent.joinpath(shutil.make_archive(root.parent / "packed", kind, root.parent, root.name))
    if rng.random() < 0.25:
        content = archive.read_bytes()
        archive.write_bytes(content[: len(content) // 2 // 512 * 512])
    return archive


@pytest.mark.slow
def test_the_audit_is_true_or_refused_and_every_image_is_accounted_for(tmp_path):
    outcomes = Counter()
    for seed in range(LAYOUTS):
        rng, root = random.Random(seed), tmp_path / str(seed) / "data"
        pictures = known_pictures(seed, with_training=rng.random() < 0.6)
        write_dataset(root, pictures, rng)
        add_stray_files(root, pictures, rng)
        readable = pictures[:TEST_IMAGES]
        if rng.random() < 0.3:
            (root / readable.pop().path).write_bytes(b"damaged")
        try:
            results = audit_colours(packed(root, rng)).results
        except InputError:
            outcomes["refused"] += 1
            continue
        outcomes["audited"] += 1
        found = results.dataset.labelled, results.dataset.images, results.dataset.skipped
        assert found == (True, len(readable), TEST_IMAGES - len(readable)), seed
        assert results.baseline.accuracy.value == pytest.approx(1 - WRONG / len(readable)), seed
    assert min(outcomes["audited"] / 2, outcomes["refused"]) > LAYOUTS / 6, outcomes
