"""An .npz file reads the same however its images and labels are laid out, and is not held in memory."""

import pickle
import tracemalloc

import datasets
import numpy as np
import pyarrow as pa
import pytest
from support import CLASSES, Logits, brightest_channel

import freqaudit
from freqaudit import InputError
from freqaudit.data.sources import arrays

NUMBERS = np.arange(12) % 3
PIXELS = np.random.default_rng(0).integers(0, 156, (12, 16, 16, 3)) + 100 * np.eye(3, dtype=int)[NUMBERS, None, None]
PIXELS = PIXELS.astype(np.uint8)
NAMES = ["rouge foncé", "green", "blue"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


@pytest.fixture
def audit(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_BYTES_AT_ONCE", 5 * PIXELS[0].nbytes)

    def run(images, labels, class_names=CLASSES, **options):
        np.savez_compressed(tmp_path / "set.npz", x_test=images, y_test=labels)
        preprocessing = freqaudit.Preprocessing(16, (0,) * 3, (1,) * 3)
        options |= {"preprocessing": preprocessing, "class_names": class_names, "probes": [Logits()]}
        results = freqaudit.audit(brightest_channel(), tmp_path / "set.npz", **options).results
        assert (results.dataset.images, results.baseline.accuracy.value) == (12, 1)
        return results.dataset.content_hash

    return run


@pytest.mark.parametrize("kind", [float, bool, np.uint8])
def test_one_hot_labels(audit, kind):
    assert audit(PIXELS, np.eye(3, dtype=kind)[NUMBERS]) == audit(PIXELS, NUMBERS)


def test_labels_as_bytes(audit):
    text = np.array(NAMES)[NUMBERS]
    assert audit(PIXELS, np.char.encode(text, "utf-8"), NAMES) == audit(PIXELS, text, NAMES)


@pytest.mark.parametrize("row", [[1, 1, 0], [0, 0, 0], [0.8, 0.1, 0.1]])
def test_rows_that_are_not_one_hot_are_refused(audit, row):
    labels = np.eye(3)[NUMBERS]
    labels[4] = row
    with pytest.raises(InputError, match="one class for each image"):
        audit(PIXELS, labels)


@pytest.mark.slow
@pytest.mark.parametrize(
    "images",
    [
        PIXELS / 255,
        PIXELS.astype(np.float32),
        PIXELS.astype(np.int64),
        (PIXELS / 255).transpose(0, 3, 1, 2),
        (PIXELS.astype(np.uint16) * 257).astype(">u2"),
        np.asfortranarray(PIXELS),
    ],
)
def test_colour_images_of_any_type_and_order(audit, images):
    assert audit(images, NUMBERS) == audit(PIXELS, NUMBERS)


def test_normalised_floats_need_their_range(audit):
    with pytest.raises(InputError, match="--pixel-range"):
        audit(PIXELS / 127.5 - 1, NUMBERS)
    assert audit(PIXELS / 127.5 - 1, NUMBERS, pixel_range=(-1, 1)) == audit(PIXELS, NUMBERS)


def test_the_images_are_neither_held_in_memory_nor_sent_between_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_BYTES_AT_ONCE", 500_000)
    images = np.zeros((800, 128, 128, 3), np.uint8)
    np.savez(tmp_path / "set.npz", x_test=images, y_test=np.arange(800) % 3)
    held_by_arrow = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        table = arrays.array_splits(tmp_path / "set.npz")["test"].load().table
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(table) == 800
    assert peak + pa.total_allocated_bytes() - held_by_arrow < images.nbytes / 4
    assert len(pickle.dumps(table)) < images.nbytes / 100


def test_integers_that_would_wrap_are_refused(tmp_path):
    np.savez(tmp_path / "wide.npz", images=PIXELS.astype(np.uint32) * 2**24, labels=NUMBERS)
    with pytest.raises(InputError, match="more than 31 bits"):
        arrays.array_splits(tmp_path / "wide.npz")[None].rows()
