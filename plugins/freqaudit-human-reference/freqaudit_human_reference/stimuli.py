"""The cue-conflict images of Geirhos et al. (2019), each with the shape of one category and the texture of another."""

import hashlib
import re
import tarfile
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from huggingface_hub import cached_assets_path

from freqaudit import InputError

_IN_THE_REPOSITORY = "stimuli/style-transfer-preprocessed-512"
_MEMBER = re.compile(rf"[^/]+/{_IN_THE_REPOSITORY}/([a-z]+/[a-z0-9-]+\.png)")
_NAME = re.compile(r"(?P<shape>[a-z]+)\d+-(?P<image>(?P<texture>[a-z]+)\d+)\.png")
_SECONDS_TO_ANSWER = 60
_WAY_OUT = "Name a copy of rgeirhos/texture-vs-shape with --set shape-bias.stimuli=FOLDER."


def cues(name: str) -> tuple[str, str, str]:
    """The shape's category, the texture's, and which image gave the texture: `cat3-elephant1.png` has a cat's shape."""
    found = _NAME.search(name)
    assert found is not None
    return found["shape"], found["texture"], found["image"]


def digest_of(files: dict[str, Path]) -> str:
    hashes = (name.encode() + hashlib.sha256(file.read_bytes()).digest() for name, file in files.items())
    return hashlib.sha256(b"".join(hashes)).hexdigest()


def images_in(folder: Path) -> dict[str, Path]:
    return dict(sorted((file.relative_to(folder).as_posix(), file) for file in folder.glob("*/[!.]*.png")))


@dataclass(frozen=True)
class Stimuli:
    archive: str
    digest: str
    """Of every image's name and hash."""

    def files(self, copy: Path | None) -> dict[str, Path]:
        """From the user's copy, or else downloaded once. They are checked either way."""
        folder = copy.expanduser() if copy else self.downloaded()
        files = images_in(folder / _IN_THE_REPOSITORY) or images_in(folder)
        if digest_of(files) != self.digest:
            found = f"{len(files):,} images that differ from them" if files else "no folders of PNG files"
            remedy = _WAY_OUT if copy else "Delete that folder, and they will be downloaded again."
            raise InputError(f"shape-bias needs the images that people saw, but {folder} holds {found}. {remedy}")
        return files

    def downloaded(self) -> Path:
        folder = cached_assets_path("freqaudit", "shape-bias") / self.digest[:16]
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                with TemporaryDirectory(dir=folder.parent) as scratch:
                    self.unpack(draft := Path(scratch, "images"))
                    if digest_of(images_in(draft)) != self.digest:
                        raise InputError(f"The images in {self.archive} do not have their known hashes. {_WAY_OUT}")
                    draft.rename(folder)
        return folder

    def unpack(self, folder: Path) -> None:
        try:
            with (
                urllib.request.urlopen(self.archive, timeout=_SECONDS_TO_ANSWER) as response,
                tarfile.open(fileobj=response, mode="r|gz") as archive,
            ):
                for member in archive:
                    if (found := _MEMBER.fullmatch(member.name)) and member.isfile():
                        content = archive.extractfile(member)
                        assert content is not None
                        (folder / found[1]).parent.mkdir(parents=True, exist_ok=True)
                        (folder / found[1]).write_bytes(content.read())
        except (OSError, HTTPException, tarfile.TarError) as error:
            raise InputError(
                f"shape-bias can't download its images from {self.archive}: {error}. {_WAY_OUT}"
            ) from error


PUBLISHED = Stimuli(
    "https://codeload.github.com/rgeirhos/texture-vs-shape/tar.gz/ccd0c01d42c0a8a834e90ec141e7f24fa915dc23",
    "79edb22d5854b27cb3d7995a05cd301f5fc7206cf24124d4a8944c44128bfc82",
)
