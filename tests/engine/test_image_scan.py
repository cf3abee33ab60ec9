"""What the scan keeps of each image, and the two hashes that it gives a sample."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from support import logits_of

from freqaudit.data import decode
from freqaudit.data.sample import draw_sample
from freqaudit.data.sources.find import open_dataset
from freqaudit.engine.images import cache
from freqaudit.engine.images.scan import scan
from freqaudit.engine.progress import ProgressBar
from freqaudit.engine.ranks.group import Ranks
from freqaudit.options import Options


def scanned(folder):
    request = Options(dataset=folder)
    sample = draw_sample(open_dataset(request)[0], "all", 0)
    return scan(sample, request, Ranks(torch.device("cpu")), lambda row, image: None, ProgressBar(show=False))


@pytest.mark.slow
@pytest.mark.parametrize("images_that_fit", [10, 30])
def test_a_pixel_range_holds_once_the_cache_is_full(timm_folder, images_folder, monkeypatch, images_that_fit):
    options = {"pixel_range": (20, 220), "device": "cpu"}
    expected = logits_of(timm_folder, images_folder, **options)
    monkeypatch.setattr(cache, "MOST_BYTES", images_that_fit * 3 * 32 * 32)
    np.testing.assert_array_equal(logits_of(timm_folder, images_folder, **options), expected)


def test_another_decoder_changes_the_content_hash_but_not_the_stored_one(images_folder, monkeypatch):
    ours, real = scanned(images_folder), decode.decode
    monkeypatch.setattr(decode, "decode", lambda stored: real(stored).point(lambda level: level ^ 1))
    theirs = scanned(images_folder)
    assert theirs.content_hash != ours.content_hash
    assert theirs.stored_hash == ours.stored_hash


def test_the_stored_hash_follows_bytes_ids_and_labels(images_folder, tmp_path):
    folder = shutil.copytree(images_folder, tmp_path / "copy")
    first = scanned(folder)
    assert first.stored_hash == scanned(images_folder).stored_hash
    Image.open(folder / "red/00.png").save(folder / "red/00.png", compress_level=0)
    saved_again = scanned(folder)
    assert saved_again.content_hash == first.content_hash
    (folder / "red/00.png").rename(folder / "red/000.png")
    assert len({first.stored_hash, saved_again.stored_hash, scanned(folder).stored_hash}) == 3

    flat = shutil.copytree(images_folder / "red", tmp_path / "flat")
    hashes = set()
    for label in ("cat", "dog"):
        rows = "".join(f"{file.name},{label}\n" for file in flat.glob("*.png"))
        (flat / "metadata.csv").write_text("file_name,label\n" + rows)
        hashes.add(scanned(flat).stored_hash)
    assert len(hashes) == 2


def test_each_file_is_opened_once(images_folder, monkeypatch):
    opened, real = Counter(), decode.xopen
    monkeypatch.setattr(decode, "xopen", lambda path, mode: opened.update([path]) or real(path, mode))
    scanned(images_folder)
    assert list(opened.values()) == [1] * 23
