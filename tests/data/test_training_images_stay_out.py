"""However a dataset marks its training images, they are left out or the audit is refused. So are masks."""

import json

import numpy as np
import pytest
from support import CLASSES, audit_colours, coloured_images, save_image, write_folder

from freqaudit import InputError

PIXELS, NAMES = coloured_images(21)
TRAINING, HELD_OUT = range(12), range(12, 21)


def write_lines(file, lines):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines))


def write_images(root, pattern):
    """Write every image where the pattern says, and return their paths."""
    paths = [pattern.format(name=name, index=index) for index, name in enumerate(NAMES)]
    for path, image in zip(paths, PIXELS, strict=True):
        save_image(root / path, image)
    return paths


def audited(dataset, **options):
    """Return how many images were audited, how many were skipped, and their accuracy."""
    results = audit_colours(dataset, **options).results
    return results.dataset.images, results.dataset.skipped, results.baseline.accuracy.value


@pytest.mark.parametrize(
    ("heading", "for_training", "held_out"),
    [
        ("is_valid", "no", "yes"),
        ("is_test", "N", "Y"),
        ("is_holdout", 0, 1),
        ("type", "train_set", "test_set"),
        ("fold", "train", "holdout"),
        ("group", "train", "external test"),
    ],
)
def test_a_column_divides_them_whatever_its_words(tmp_path, heading, for_training, held_out):
    paths = write_images(tmp_path, "images/{index}.png")
    rows = [f"{paths[i]},{NAMES[i]},{for_training if i in TRAINING else held_out}" for i in range(21)]
    write_lines(tmp_path / "labels.csv", [f"image,label,{heading}", *rows])
    assert audited(tmp_path) == (9, 0, 1)


@pytest.mark.parametrize(("training", "held_out"), [("train_data", "test_images"), ("Training Set", "Test Data")])
def test_folders_of_the_same_classes_are_splits(tmp_path, training, held_out):
    write_folder(tmp_path / training, PIXELS[:12], NAMES[:12])
    write_folder(tmp_path / held_out, PIXELS[12:], NAMES[12:])
    assert audited(tmp_path) == (9, 0, 1)


def test_a_training_folder_beside_an_unnamed_one_is_refused(tmp_path):
    write_folder(tmp_path / "train_augmented", PIXELS[:12], NAMES[:12])
    write_folder(tmp_path / "originals", PIXELS[12:], NAMES[12:])
    with pytest.raises(InputError, match=r"named for training.*--split all"):
        audit_colours(tmp_path)
    assert audited(tmp_path, split="all") == (21, 0, 1)


def test_folders_that_might_be_splits_get_a_caution(tmp_path):
    write_folder(tmp_path / "trn", PIXELS[:12], NAMES[:12])
    write_folder(tmp_path / "tst", PIXELS[12:], NAMES[12:])
    (caution,) = audit_colours(tmp_path).results.cautions
    assert "may have trained on some" in caution


def test_several_classes_that_are_trains_are_no_split(tmp_path):
    trains = dict(zip(CLASSES, ["bullet_train", "steam_train", "bus"], strict=True))
    write_folder(tmp_path, PIXELS, [trains[name] for name in NAMES])
    assert audited(tmp_path, class_names=list(trains.values())) == (21, 0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("training", ["train.txt", "trainval.txt", "train_val_list.txt"])
@pytest.mark.parametrize("other_tables", [0, 25])
def test_lists_divide_them_among_any_number_of_other_tables(tmp_path, training, other_tables):
    paths = write_images(tmp_path, "{name}/{index}.png")
    write_lines(tmp_path / training, paths[:12])
    write_lines(tmp_path / "test.txt", paths[12:])
    for number in range(other_tables):
        write_lines(tmp_path / f"notes{number}.txt", ["Nothing about images."])
    assert audited(tmp_path, split="test")[::2] == (9, 1)


@pytest.mark.slow
@pytest.mark.parametrize("unread", ["train_test_split.txt", "splits.json", "lists/train_list.mat"])
def test_a_file_of_splits_that_is_not_read_is_refused_with_options_that_work(tmp_path, unread):
    paths = write_images(tmp_path / "data", "images/{name}/{index}.png")
    text = json.dumps({"train": paths[:12], "test": paths[12:]}) if unread.endswith("json") else "1001 0\n1002 1"
    write_lines(tmp_path / "data" / unread, [text])
    with pytest.raises(InputError, match=f"{unread}.*--labels FILE.*--split all"):
        audit_colours(tmp_path / "data")
    assert audited(tmp_path / "data", split="all") == (21, 0, 1)
    for name in ("test1.txt", "mine.txt"):
        write_lines(tmp_path / name, paths[12:])
        assert audited(tmp_path / "data", labels=tmp_path / name) == (9, 12, 1)


def test_an_npz_files_other_arrays_are_its_columns(tmp_path):
    images, labels = (255 * PIXELS).astype(np.uint8), np.arange(21) % 3
    np.savez(tmp_path / "a.npz", images=images, y_true=labels, y_pred=0 * labels, is_train=np.arange(21) < 12)
    assert audited(tmp_path / "a.npz") == (9, 0, 1)
    np.savez(tmp_path / "b.npz", images=images, labels=labels, test_idx=HELD_OUT)
    with pytest.raises(InputError, match="test_idx"):
        audit_colours(tmp_path / "b.npz")


@pytest.mark.parametrize(
    ("images", "masks"),
    [("{name}/images/{index}.png", "{name}/masks/{index}.png"), ("{name}/a{index}.png", "{name}/a{index}_mask.png")],
)
def test_masks_are_counted_and_not_audited(tmp_path, images, masks):
    write_images(tmp_path, images)
    for index, name in enumerate(NAMES):
        save_image(tmp_path / masks.format(name=name, index=index), np.roll(PIXELS[index], 1, axis=2))
    assert audited(tmp_path) == (21, 21, 1)


def test_a_class_called_mask_is_audited(tmp_path):
    faces = dict(zip(CLASSES, ["mask", "no_mask", "none"], strict=True))
    for index, name in enumerate(NAMES):
        save_image(tmp_path / "images" / faces[name] / f"{index // 3}.png", PIXELS[index])
    assert audited(tmp_path, class_names=list(faces.values())) == (21, 0, 1)


def test_two_columns_that_name_different_images_are_refused(tmp_path):
    before, after = write_images(tmp_path, "a/x{index}.png"), write_images(tmp_path, "b/y{index}.png")
    write_lines(tmp_path / "labels.csv", ["before,after,label", *map(",".join, zip(before, after, NAMES, strict=True))])
    with pytest.raises(InputError, match="Two columns"):
        audit_colours(tmp_path, labels="labels.csv")


def test_a_comment_is_no_header(tmp_path):
    write_images(tmp_path, "images/photo{index}.png")
    comments = ["#Image CLASS-ID SPECIES", "#SPECIES: 0:Cat 1:Dog"]
    write_lines(tmp_path / "list.txt", comments + [f"photo{index} {index % 3} {index % 2}" for index in range(21)])
    with pytest.raises(InputError, match=r"(?s)--label-column 2 .*--label-column 3 "):
        audit_colours(tmp_path)
    assert audited(tmp_path, label_column="2") == (21, 0, 1)


def test_a_column_of_actual_classes_rivals_one_headed_label(tmp_path):
    paths = write_images(tmp_path, "images/{index}.png")
    rows = [f"{path},{index % 3},{index % 2}" for index, path in enumerate(paths)]
    write_lines(tmp_path / "data.csv", ["image,actual,label", *rows])
    with pytest.raises(InputError, match="--label-column actual"):
        audit_colours(tmp_path)
