"""Archives and arrays give the results of the folder that they hold."""

import io
import tarfile
import zipfile

import datasets
import numpy as np
import pytest
from PIL import Image
from support import CLASSES, Logits, recorded_logits

import freqaudit
from freqaudit import InputError
from freqaudit.base import limits
from freqaudit.data import decode


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "data").mkdir()
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def files(images_folder):
    return {file.relative_to(images_folder).as_posix(): file for file in sorted(images_folder.glob("*/*"))}


@pytest.fixture(scope="module")
def same_as_the_folder(timm_folder, images_folder):
    expected = freqaudit.audit(timm_folder, images_folder, probes=[Logits()])

    def check(dataset, split, **options):
        report = freqaudit.audit(timm_folder, dataset, probes=[Logits()], **options)
        assert (report.results.dataset.split, report.results.baseline.accuracy.value) == (split, 1)
        ours, theirs = (np.sort(recorded_logits(own), axis=0) for own in (report, expected))
        np.testing.assert_allclose(ours, theirs, atol=1e-5)

    return check


def pack(path, members):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
            member.size = len(content) if member.isfile() else 0
            archive.addfile(member, io.BytesIO(content) if member.isfile() else None)
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "inside", "split"),
    [("set.tar.gz", "set/val/", "val"), ("imagenet-r.tar", "./imagenet-r/", None), ("test.zip", "", "test")],
)
def test_an_archive_of_class_folders(same_as_the_folder, files, tmp_path, name, inside, split):
    archive = pack(tmp_path / "data" / name, {inside + path: file.read_bytes() for path, file in files.items()})
    same_as_the_folder(archive, split)
    same_as_the_folder(archive.parent, split)


def test_an_archive_for_each_split_beside_a_table(same_as_the_folder, files, tmp_path):
    pack(tmp_path / "data" / "train.zip", {f"train/{file.name}": file.read_bytes() for file in files.values()})
    pack(tmp_path / "data" / "test.zip", {"test/x.png": files["red/00.png"].read_bytes()})
    (tmp_path / "data" / "labels.csv").write_text(
        "id,breed\n" + "".join(f"{f.stem},{f.parent.name}\n" for f in files.values())
    )
    same_as_the_folder(tmp_path / "data", "train")


@pytest.mark.parametrize("kind", ["tar", "zip"])
@pytest.mark.parametrize(
    "name", ["../../../../out.png", "a/../../../../../out.png", "{tmp}/out.png", "..\\..\\out.png"]
)
def test_nothing_is_written_outside_the_cache(timm_folder, tmp_path, cache, kind, name):
    archive = pack(tmp_path / "data" / f"set.{kind}", {"cat/a.png": b"x", name.format(tmp=tmp_path): b"x"})
    with pytest.raises(InputError, match="outside its folder"):
        freqaudit.audit(timm_folder, archive)
    assert not list(tmp_path.rglob("*.png"))


def test_a_link_is_followed_only_within_the_archive(same_as_the_folder, files, timm_folder, tmp_path):
    members = {path: file.read_bytes() for path, file in files.items()}
    linked = members | {".store/x": members["red/00.png"], "red/00.png": "../.store/x"}
    same_as_the_folder(pack(tmp_path / "data" / "inner.tar", linked), None)
    with pytest.raises(InputError, match="link to a file outside it"):
        freqaudit.audit(timm_folder, pack(tmp_path / "outer.tar", members | {"red/00.png": str(files["red/00.png"])}))


@pytest.mark.parametrize(("limit", "kind"), [("MOST_UNPACKED_BYTES", "zip"), ("MOST_UNPACKED_FILES", "tgz")])
def test_an_archive_past_a_limit_is_refused_and_leaves_nothing(timm_folder, tmp_path, cache, monkeypatch, limit, kind):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(InputError, match="the limit, 3"):
        freqaudit.audit(timm_folder, pack(tmp_path / f"set.{kind}", {f"cat/{n}.png": b"xx" for n in range(9)}))
    assert not list(cache.rglob("*.png"))


def test_medmnists_arrays(same_as_the_folder, files, timm_folder, tmp_path):
    pixels = np.stack([Image.open(file) for file in files.values()])
    labels = np.array([[CLASSES.index(file.parent.name)] for file in files.values()], np.uint8)
    np.savez(
        file := tmp_path / "data" / "pathmnist.npz",
        train_images=pixels[:2],
        train_labels=labels[:2],
        val_images=pixels,
        val_labels=labels,
    )
    same_as_the_folder(file, "val")
    same_as_the_folder(file.parent, "val")
    np.savez(file, x_test=pixels.transpose(0, 3, 1, 2), y_test=labels[:, 0])
    same_as_the_folder(file, "test")
    for arrays, cause in [
        ({"test_images": np.zeros((3, 8, 8, 8), np.uint8)}, "shape"),
        ({"test_images": pixels, "test_labels": np.ones((23, 14))}, "one class for each image"),
        ({"test_images": np.array([None])}, "allow_pickle"),
    ]:
        np.savez(file, **arrays)
        with pytest.raises(InputError, match=cause):
            freqaudit.audit(timm_folder, file)


def test_heic_photos_are_read_where_their_package_is_installed(files, timm_folder, tmp_path, monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    for path, file in files.items():
        (tmp_path / "data" / path).parent.mkdir(exist_ok=True)
        pillow_heif.from_pillow(Image.open(file)).save(tmp_path / "data" / f"{path}.HEIC", quality=-1, chroma=444)
    assert freqaudit.audit(timm_folder, tmp_path / "data", probes=[Logits()]).results.baseline.accuracy.value == 1
    monkeypatch.setattr(decode, "_can_read_heic", lambda: False)
    with pytest.raises(InputError, match="pip install pillow-heif"):
        freqaudit.audit(timm_folder, tmp_path / "data")
