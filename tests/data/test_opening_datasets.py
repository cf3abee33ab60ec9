"""Folders, tables and streams open at the right split, with the right images and labels."""

import io
import os
import re
import shutil

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from support import Logits, assert_same_audit, brightest_channel, save_image, textures
from torch import nn

import freqaudit
from freqaudit import InputError
from freqaudit.data.decode import Conversion, UnreadableImage, decode
from freqaudit.data.sample import draw_sample
from freqaudit.data.sources import stream
from freqaudit.data.sources.find import open_dataset
from freqaudit.options import Options
from freqaudit.testing import audit_pixels, image_dataset


def opened(dataset, **options):
    return open_dataset(Options(dataset=dataset, **options))[0]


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
    assert (split.name, split.skipped.total) == (None, 1)


def test_a_folder_of_splits_gives_the_held_out_one(tmp_path):
    split = opened(folder(tmp_path, "train/cat/a.png", "val/cat/b.png", "val/dog/images/c.png", "test/d.png"))
    assert (split.name, labels_of(split)) == ("val", {"val/cat/b.png": "cat", "val/dog/images/c.png": "dog"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,label\na.png,cat\nx/b.png,NA\n"),
        ("metadata.csv", "\ufeffFile_Name;Label\r\n\r\na.png; cat\r\n;\r\nx\\b.png;NA\r\n"),
        ("Metadata.CSV", "Our photos, 2026\n\nlabel\tFile name\t\ncat\t./a.png\t\nNA\tx/b.png\n"),
        ("metadata.csv", ",file_name,label\n0,a.png,cat\n1,x/b.png,NA\n"),
        ("metadata.jsonl", '{"file_name": "a.png", "label": "cat"}\n{"file_name": "x/b.png", "label": "NA"}\n'),
    ],
)
def test_metadata_files_give_the_labels(tmp_path, name, text):
    (folder(tmp_path, "a.png", "x/b.png") / name).write_bytes(text.encode())
    assert labels_of(opened(tmp_path)) == {"a.png": "cat", "x/b.png": "NA"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,label\nb.png,cat\n", "names none of the dataset's images"),
        ("file_name,label\na.png,tabby, tabby cat\n", "Line 2 .* 3 cells"),
        ("file_name,label\na.png,cat\na.png,dog\n", "more than one label, such as 'a.png'"),
        ("file_name,label,label\na.png,cat,dog\n", "more than one column 'label'"),
        ("file_name,label\n../a.png,cat\n", "outside the dataset"),
        ("file_name,label\n", "names none"),
    ],
)
def test_a_faulty_metadata_file_is_refused(text, cause, tmp_path):
    (folder(tmp_path, "a.png") / "metadata.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        opened(tmp_path).with_chosen_labels(None, Options())


def test_one_class_a_wrapping_folder_and_a_link_to_the_root_change_no_label(tmp_path):
    assert labels_of(opened(folder(tmp_path / "one", "cat/a.png"))) == {"cat/a.png": "cat"}
    root = folder(tmp_path / "wrapped", "data/cat/a.png", "data/dog/b.png")
    (root / "data" / "cat" / "loop").symlink_to(root)
    assert labels_of(opened(root)) == {"data/cat/a.png": "cat", "data/dog/b.png": "dog"}


def test_a_training_split_is_the_last_resort_and_is_noted():
    splits = datasets.DatasetDict(train=small([0, 1]), test=small([-1, -1]))
    size = freqaudit.Preprocessing(8, (0,) * 3, (1,) * 3)
    results = freqaudit.audit(brightest_channel(), splits, preprocessing=size, probes=[Logits()]).results
    assert results.dataset.split == "train"
    assert "come from a training split" in results.cautions[0]
    with pytest.raises(InputError, match="Choose with --split"):
        opened(datasets.DatasetDict(train=small([0]), extra=small([1])))


def test_rows_without_a_label_are_skipped_and_counted():
    results = audit_pixels(brightest_channel(), small([0, -1, None, 2, 1]), probes=[Logits()]).results
    assert (results.dataset.images, results.dataset.skipped) == (3, 2)


def test_a_parquet_file_that_changed_under_its_name_and_date_is_read_again(tmp_path):
    for labels in (["a", "b"], ["b", "a"]):
        small(labels).to_parquet(tmp_path / "test.parquet")
        os.utime(tmp_path / "test.parquet", (0, 0))
        assert list(labels_of(opened(tmp_path)).values()) == labels


def test_a_local_loading_script_is_refused_with_the_reason(tmp_path):
    (tmp_path / f"{tmp_path.name}.py").write_text("raise SystemExit")
    with pytest.raises(InputError, match=r"loading script.*no longer runs"):
        opened(tmp_path)


class TestAStream:
    @pytest.fixture
    def audit(self, tmp_path):
        """Four shards of 120 images, sorted by class, with two classes in each."""
        names = datasets.ClassLabel(names=list(map(str, range(8))))
        table = small(np.arange(480) // 60).cast_column("label", names)
        for index in range(4):
            table.shard(4, index).to_parquet(tmp_path / f"test-{index}.parquet")
        torch.manual_seed(0)
        model, size = nn.Sequential(nn.Flatten(), nn.Linear(192, 8)), freqaudit.Preprocessing(8, (0,) * 3, (1,) * 3)
        options = {"preprocessing": size, "probes": [Logits()], "limit": 41, "allow_chance": True}
        return lambda dataset=tmp_path, **more: freqaudit.audit(model, dataset, **options | more)

    def test_that_is_read_to_its_end_gives_the_same_sample(self, audit, tmp_path):
        assert_same_audit(audit(), audit(streaming=True))
        live = audit(datasets.load_dataset(str(tmp_path), split="test", streaming=True))
        assert live.results.dataset.content_hash == audit().results.dataset.content_hash

    def test_that_is_read_in_part_says_so_with_its_class_coverage(self, audit, monkeypatch):
        monkeypatch.setattr(stream, "STREAM_BYTES", 0)
        report = audit(streaming=True, limit=61)
        assert report.results.dataset.partial
        assert "a random 61 of the 200 images read from" in report.section
        assert re.search("Only part of the stream .* 4 of its 4 shards.* covers 4 of the 8 classes", report.section)


@pytest.mark.slow
def test_one_image_gives_undefined_intervals(timm_folder, images_folder, tmp_path):
    report = freqaudit.audit(timm_folder, images_folder, limit=1, out=tmp_path)
    assert not report.failures
    assert report.results.probes["fourier-sensitivity"].metrics["error_low"].low is None
    assert "too few images" in report.section


@pytest.mark.slow
@pytest.mark.parametrize("levels", [[0.5] * 4, [0, 0, 0.5, 1]], ids=["identical", "different"])
def test_constant_images_give_no_nan_and_identical_pairs_are_left_out(levels, tmp_path):
    images = image_dataset(np.ones((4, 16, 16, 3)) * np.reshape(levels, (4, 1, 1, 1)), [0, 0, 1, 1])
    report = audit_pixels(brightest_channel(), images, out=tmp_path)
    assert not report.failures
    assert not any(rows.isna().any(axis=None) for rows in report.rows.values())
    assert report.results.probes["interpolation-spectrum"].metrics["within_class"].n == (levels[2] != levels[3])
    assert not re.search(r"\bnan\b", report.section, re.IGNORECASE)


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
    with pytest.raises(InputError, match=r"(?s)--label-column fine_label .*--label-column coarse_label"):
        opened(table).with_chosen_labels(None, Options())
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
    image = Conversion().apply(decode(stored(Image.new("RGB", (4, 4), "white").convert(mode), "TIFF")))
    assert (image.mode, image.getpixel((0, 0))) == ("RGB", (255, 255, 255))


def test_16_bit_images_are_scaled():
    deep = decode(stored(Image.fromarray(np.full((4, 4), 100 * 257, np.uint16))))
    assert Conversion({"integer": (0, 65535)}).apply(deep).getpixel((0, 0)) == (100, 100, 100)


def test_exif_orientation_is_applied_once():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode(stored(Image.new("RGB", (8, 4)), "JPEG", exif=exif)).size == (4, 8)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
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
