import io
import shutil

import datasets
import numpy as np
import pytest
from PIL import Image
from support import save_image, textures

import freqaudit
from freqaudit import InputError
from freqaudit.data.decode import UnreadableImage, decode
from freqaudit.data.sample import draw_sample
from freqaudit.data.sources import open_dataset
from freqaudit.request import DataRequest
from freqaudit.testing import image_dataset


def opened(dataset, **options):
    return open_dataset(DataRequest(dataset, **options))[0]


def labels_of(split):
    return {i: split.class_names[c] if c >= 0 else None for i, c in zip(split.ids, split.classes, strict=True)}


def folder(root, *files):
    for file in files:
        save_image(root / file, np.zeros((8, 8, 3)))
    return root


def small(labels):
    return image_dataset(textures(len(labels), (8, 8)), labels)


def test_a_folder_keeps_every_image_whatever_the_names(tmp_path):
    kept = ["dog/test_1.png", "dog/b.JPEG", "bullet_train/a.png", "train/a.png", "café noir/a b.png"]
    folder(tmp_path, *kept, "stray.png", "__MACOSX/dog/a.png", "dog/._a.png")
    (tmp_path / "dog" / "Thumbs.db").write_bytes(b"x")
    split = opened(tmp_path)
    assert labels_of(split) == {file: file.split("/")[0] for file in kept}
    assert (split.name, split.strays) == (None, 1)


def test_a_folder_of_splits_gives_the_held_out_one(tmp_path):
    split = opened(folder(tmp_path, "train/cat/a.png", "val/cat/b.png", "val/dog/images/c.png", "test/d.png"))
    assert (split.name, labels_of(split)) == ("val", {"val/cat/b.png": "cat", "val/dog/images/c.png": "dog"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,label\na.png,cat\nx/b.png,NA\n"),
        ("metadata.csv", "\ufeffFile_Name;Label\r\n\r\na.png; cat\r\n;\r\nx\\b.png;NA\r\n"),
        ("metadata.jsonl", '{"file_name": "a.png", "label": "cat"}\n{"file_name": "x/b.png", "label": "NA"}\n'),
    ],
)
def test_metadata_files_give_the_labels(tmp_path, name, text):
    (folder(tmp_path, "a.png", "x/b.png") / name).write_bytes(text.encode())
    assert labels_of(opened(tmp_path)) == {"a.png": "cat", "x/b.png": "NA"}


def test_parquet_and_saved_datasets_open_at_a_labelled_held_out_split(tmp_path):
    splits = datasets.DatasetDict(train=small([0, 1]), validation=small([-1, -1]), test=small([1, 0, -1]))
    splits.save_to_disk(tmp_path / "saved")
    for name, table in splits.items():
        table.to_parquet(tmp_path / "repo" / "data" / f"{name}-00000-of-00001.parquet")
    for source in (splits, tmp_path / "saved", tmp_path / "repo"):
        split = opened(source)
        assert (split.name, labels_of(split)) == ("test", {0: "1", 1: "0", 2: None})
    with pytest.raises(InputError, match=r"withheld in 'validation'.*'test'"):
        opened(splits, split="validation")
    with pytest.raises(InputError, match="Did you mean 'test'"):
        opened(splits, split="tset")


def test_columns_are_found_by_type_and_a_tie_is_refused():
    table = small(["a", "b"]).rename_columns({"image": "img", "label": "fine_label"})
    assert opened(table).class_names == ["a", "b"]
    table = table.add_column("coarse_label", ["c", "c"])
    with pytest.raises(InputError, match=r"'fine_label', 'coarse_label'.*--label-column"):
        opened(table)
    assert opened(table, label_column="coarse_label").class_names == ["c"]
    with pytest.raises(InputError, match="no column of images"):
        opened(table.remove_columns("img"))
    with pytest.raises(InputError, match="no images"):
        opened(table.select([]))


def test_a_sample_is_random_seeded_and_nested():
    split = opened(image_dataset(np.zeros((400, 1, 1, 3)), [0] * 200 + [1] * 200))
    rows = draw_sample(split, 100, seed=0).rows
    assert 35 < split.classes[rows].sum() < 65
    assert rows == draw_sample(split, 100, seed=0).rows != draw_sample(split, 100, seed=1).rows
    assert set(draw_sample(split, 20, seed=0).rows) < set(rows)


def stored(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return {"bytes": buffer.getvalue(), "path": None}


@pytest.mark.parametrize("mode", ["L", "P", "1", "LA", "RGBA", "CMYK"])
def test_every_mode_becomes_rgb(mode):
    image = decode(stored(Image.new("RGB", (4, 4), "white").convert(mode), "TIFF"))
    assert (image.mode, image.getpixel((0, 0))) == ("RGB", (255, 255, 255))


def test_16_bit_images_are_scaled():
    assert decode(stored(Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)))).getpixel((0, 0)) == (100, 100, 100)


def test_exif_orientation_is_applied_once():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode(stored(Image.new("RGB", (8, 4)), "JPEG", exif=exif)).size == (4, 8)


@pytest.mark.parametrize(("size", "cause"), [((10_000, 10_000), "pixel limit"), ((1, 500), "one side")])
def test_huge_and_elongated_images_are_unreadable(size, cause):
    with pytest.raises(UnreadableImage, match=cause):
        decode(stored(Image.new("1", size)))


def test_unreadable_images_are_listed_and_too_many_refused(timm_folder, images_folder, tmp_path):
    damaged = shutil.copytree(images_folder, tmp_path / "damaged")
    (damaged / "red" / "00.png").write_bytes((damaged / "red" / "00.png").read_bytes()[:200])
    results = freqaudit.audit(timm_folder, damaged, probes=["band-importance"]).results
    assert (results.dataset.images, results.dataset.skipped) == (22, 1)
    assert results.dataset.unreadable == {"red/00.png": "truncated or damaged"}
    assert "Images skipped: 1 unreadable." in results.notes
    (damaged / "red" / "03.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"2 of 23 .* red/03\.png: empty or not an image"):
        freqaudit.audit(timm_folder, damaged)
