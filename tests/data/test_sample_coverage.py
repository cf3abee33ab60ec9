"""A sample holds all of its split, each photograph once, and says if the model was trained on some."""

import shutil

import numpy as np
import pytest
from support import CLASSES, audit_colours, coloured_images, save_image, write_folder

from freqaudit import InputError


def test_roboflows_variants_of_a_photograph_count_once(tmp_path):
    pixels, names = coloured_images(27)
    for index, (image, name) in enumerate(zip(pixels, names, strict=True)):
        save_image(tmp_path / name / f"photo{index % 9}_jpg.rf.{index:032x}.png", image)
    report = audit_colours(tmp_path)
    photographs = report.rows["logits"]["id"].str.partition(".rf.")[0]
    assert (len(photographs), photographs.nunique()) == (9, 9)
    assert "the 27 files are variants of 9 photographs" in " ".join(report.results.notes)


def test_test_files_that_are_in_the_training_split_are_counted(tmp_path):
    pixels, names = coloured_images(24)
    write_folder(tmp_path / "train", pixels[:12], names[:12])
    write_folder(tmp_path / "test", pixels[12:], names[12:])
    assert audit_colours(tmp_path).results.cautions == []
    for file in sorted(tmp_path.glob("test/*/*.png"))[:5]:
        shutil.copy(file, tmp_path / "train" / file.parent.name / f"copy of {file.name}")
    (caution,) = audit_colours(tmp_path).results.cautions
    assert caution.startswith("5 of these 12 images are also in the training split")


def test_one_archive_for_each_class_is_read_whole_whatever_the_classes_are_called(tmp_path):
    pixels, names = coloured_images(12)
    write_folder(tmp_path / "loose", pixels, names)
    renamed = dict(zip(CLASSES, ["bullet_train", "test_tube", "bus"], strict=True))
    for name, new_name in renamed.items():
        shutil.make_archive(tmp_path / "packed" / new_name, "zip", tmp_path / "loose" / name)
    results = audit_colours(tmp_path / "packed", class_names=list(renamed.values())).results
    assert (results.dataset.images, results.dataset.skipped, results.baseline.accuracy.value) == (12, 0, 1)


@pytest.mark.parametrize(("suffix", "kind"), [("dcm", "DICOM"), ("jxl", "JPEG XL")])
def test_a_folder_of_images_that_cant_be_read_says_what_they_are(tmp_path, suffix, kind):
    for name in CLASSES:
        (tmp_path / name).mkdir()
        (tmp_path / name / f"a.{suffix}").write_bytes(np.random.default_rng(0).bytes(200))
    with pytest.raises(InputError, match=kind):
        audit_colours(tmp_path)
