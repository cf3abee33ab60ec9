"""An archive is read whole or refused, and its copy is its own, private, and made once."""

import bz2
import gzip
import hashlib
import io
import lzma
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import datasets
import pytest
from PIL import Image

from freqaudit import InputError
from freqaudit.data.sources import copies, tars
from freqaudit.data.sources.archives import cache_for, unpacked
from freqaudit.data.sources.find import open_dataset
from freqaudit.options import Options

COMPRESSIONS = {"tar": bytes, "tar.gz": gzip.compress, "tar.bz2": bz2.compress, "tar.xz": lzma.compress}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return tmp_path / "cache"


def png(level):
    file = io.BytesIO()
    Image.new("L", (32, 32), level).save(file, "PNG", compress_level=0)
    return file.getvalue()


FOLDERS = {f"{'ab'[index % 2]}/{index}.png": png(index) for index in range(80)}
SHARD = {}
for index in range(80):
    SHARD |= {f"{index}.png": png(index), f"{index}.cls": b"%d" % (index % 2)}


def tar_of(members, link_type=tarfile.SYMTYPE):
    """Text in place of a file's bytes is the target of a link."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = link_type, content
                tar.addfile(member)
            else:
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return file.getvalue()


def saved(path, content):
    path.write_bytes(content)
    return str(path)


def files_of(archive):
    folder = unpacked([archive], [""])
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def damaged_copies(whole, member):
    with tarfile.open(fileobj=io.BytesIO(whole)) as tar:
        at = tar.getmembers()[member].offset
    return {
        "cut between members": whole[:at],
        "cut in a header": whole[: at + 100],
        "cut in a file": whole[: at + 600],
        "one byte of a header": whole[: at + 5] + b"?" + whole[at + 6 :],
        "a header of zeros": whole[:at] + bytes(512) + whole[at + 512 :],
        "a hole": whole[:at] + bytes(8192) + whole[at + 8192 :],
        "a download that stopped": whole[: at + 600].ljust(len(whole), b"\0"),
    }


@pytest.mark.slow
@pytest.mark.parametrize("suffix", COMPRESSIONS)
@pytest.mark.parametrize("member", [10, 70])
def test_a_damaged_tar_is_refused(tmp_path, cache, suffix, member):
    for content in damaged_copies(tar_of(FOLDERS), member).values():
        archive = saved(tmp_path / f"set.{suffix}", COMPRESSIONS[suffix](content))
        with pytest.raises(InputError, match=rf"set\.{suffix} .*damaged"):
            open_dataset(Options(dataset=archive))
    assert not list(cache.rglob("*.png"))


@pytest.mark.parametrize("suffix", ["tar.gz", "tar.bz2", "tar.xz"])
def test_damage_to_the_compression_is_refused(tmp_path, suffix):
    whole = COMPRESSIONS[suffix](tar_of(FOLDERS))
    assert files_of(saved(tmp_path / f"set.{suffix}", whole)) == FOLDERS
    wrong_checksum = whole[:-6] + bytes([whole[-6] ^ 255]) + whole[-5:]
    for content in (whole[: len(whole) // 2], whole[:-3], wrong_checksum):
        with pytest.raises(InputError, match=rf"set\.{suffix}"):
            unpacked([saved(tmp_path / f"set.{suffix}", content)], [""])


@pytest.mark.slow
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_a_damaged_webdataset_shard_is_refused(tmp_path, suffix, streaming):
    whole = tar_of(SHARD)
    archive = saved(tmp_path / f"test.{suffix}", COMPRESSIONS[suffix](whole))
    assert len(open_dataset(Options(dataset=archive, streaming=streaming))[0].ids) == 80
    for content in damaged_copies(whole, 100).values():
        saved(Path(archive), COMPRESSIONS[suffix](content))
        with pytest.raises(InputError, match=r"damaged|unexpected end of data"):
            open_dataset(Options(dataset=archive, streaming=streaming))


@pytest.mark.skipif(not shutil.which("tar"), reason="needs the tar command")
@pytest.mark.parametrize("blocks", [1, 20, 126, 128, 2048])
def test_what_the_tar_command_writes_is_whole(tmp_path, blocks):
    folder = unpacked([saved(tmp_path / "first.tar", tar_of(FOLDERS))], [""])
    subprocess.run(["tar", "-b", str(blocks), "-cf", tmp_path / "set.tar", "-C", folder, "."], check=True)
    assert files_of(str(tmp_path / "set.tar")) == FOLDERS


def test_every_length_of_padding_is_whole():
    for blocks in range(21):
        with tars.whole_tar(io.BytesIO(tar_of({"a": bytes(512 * blocks)})), "set.tar") as tar:
            assert tar.getnames() == ["a"]


def test_files_of_one_size_and_time_have_their_own_copies(tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "_SECONDS_IN_A_TICK", 0)
    first, second = (saved(tmp_path / f"{level}.tar", tar_of({"a/0.png": png(level)})) for level in (1, 2))
    real_stat, shared = Path.stat, os.stat(first)
    monkeypatch.setattr(Path, "stat", lambda path, **how: shared if path.suffix == ".tar" else real_stat(path, **how))
    assert [files_of(first), files_of(second)] == [{"a/0.png": png(1)}, {"a/0.png": png(2)}]


def test_a_file_that_is_rewritten_with_its_old_time_gets_a_new_copy(tmp_path):
    for level in (1, 2):
        archive = saved(tmp_path / "set.tar", tar_of({"a/0.png": png(level)}))
        os.utime(archive, (0, 0))
        assert files_of(archive) == {"a/0.png": png(level)}


def test_an_unchanged_file_is_not_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "_SECONDS_IN_A_TICK", 0)
    files = [saved(tmp_path / "test.tar", tar_of(SHARD))]
    folder = cache_for(files)
    tars.check_tars_once(files)
    monkeypatch.delattr(hashlib, "file_digest")
    monkeypatch.delattr(tars, "check_tars")
    tars.check_tars_once(files)
    assert cache_for(files) == folder


def test_the_copy_is_private_and_made_once(tmp_path, cache):
    archive = saved(tmp_path / "set.tar", tar_of(FOLDERS))
    folder = unpacked([archive], [""])
    os.chmod(archive, 0o600)
    assert unpacked([archive], [""]) == unpacked([shutil.copy(archive, tmp_path / "copy.tar")], [""]) == folder
    assert len(list(cache.rglob("*.png"))) == len(FOLDERS)
    for path in (*(cache / "freqaudit").iterdir(), *folder.rglob("*")):
        assert path.stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_what_a_killed_run_left_is_removed_by_the_next(tmp_path, cache):
    dies_midway = (
        "import os, shutil, sys; from freqaudit.data.sources.archives import unpacked;"
        "shutil.copyfileobj = lambda *files: os._exit(9); unpacked(sys.argv[1:], [''])"
    )
    command = [sys.executable, "-c", dies_midway, saved(tmp_path / "set.tar", tar_of(FOLDERS))]
    assert subprocess.run(command, env=os.environ | {"HF_DATASETS_CACHE": str(cache)}).returncode == 9
    assert [file.name for file in cache.rglob("*.png")] == ["0.png"]
    unpacked([saved(tmp_path / "other.tar", tar_of({"a/other.png": png(0)}))], [""])
    assert [file.name for file in cache.rglob("*.png")] == ["other.png"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_zip_names_without_the_flag_for_utf8(tmp_path, encoding):
    name = "café".encode(encoding)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(f"{'X' * len(name)}/a.png", b"1")
        archive.writestr("├⌐/flagged.png", b"2")
    content = file.getvalue().replace(b"X" * len(name) + b"/", name + b"/")
    assert files_of(saved(tmp_path / "set.zip", content)) == {"café/a.png": b"1", "├⌐/flagged.png": b"2"}


def test_links_to_files_folders_and_links_become_copies(tmp_path):
    members = {
        "val/cat": "../store/cats",
        "val/dog/1.png": "../../shortcut/2.png",
        "shortcut": "store/cats",
        "./store/cats/1.png": b"1",
        "store/cats/2.png": "../2.png",
        "store/cats/up": "..",
        "store/2.png": b"2",
    }
    found = files_of(saved(tmp_path / "set.tar", tar_of(members)))
    assert (found["val/cat/1.png"], found["val/cat/2.png"], found["val/dog/1.png"]) == (b"1", b"2", b"2")
    assert not any(name.startswith("store/cats/up") for name in found)
    hard = tar_of({"./a/1.png": b"1", "./b/1.png": "./a/1.png"}, tarfile.LNKTYPE)
    assert files_of(saved(tmp_path / "hard.tar", hard)) == {"a/1.png": b"1", "b/1.png": b"1"}


@pytest.mark.parametrize(
    ("links", "cause"),
    [({"a": "b", "b": "a"}, "in a circle"), ({"a": "../x"}, "outside it"), ({"../a": "x"}, "outside")],
)
def test_links_that_lead_nowhere_are_refused(tmp_path, links, cause):
    with pytest.raises(InputError, match=cause):
        unpacked([saved(tmp_path / "set.tar", tar_of({"x": b"1"} | links))], [""])


def test_a_compressed_tar_with_links_is_decompressed_once(tmp_path, monkeypatch):
    links = {f"val/{name}": f"../../{name}" for name in reversed(FOLDERS)}
    archive = saved(tmp_path / "set.tar.gz", gzip.compress(tar_of(FOLDERS | links)))
    rewinds, rewind = [], gzip._GzipReader._rewind
    monkeypatch.setattr(gzip._GzipReader, "_rewind", lambda reader: rewinds.append(rewind(reader)))
    assert files_of(archive) == FOLDERS | {f"val/{name}": content for name, content in FOLDERS.items()}
    assert not rewinds
