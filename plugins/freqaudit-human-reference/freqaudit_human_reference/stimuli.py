"""The cue-conflict images of Geirhos et al. (2019), each with the shape of one category and the texture of another."""

import hashlib
import re
import tarfile
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from filelock import FileLock

from freqaudit import InputError

_IN_THE_REPOSITORY = "stimuli/style-transfer-preprocessed-512"
_IMAGE_IN_THE_ARCHIVE = re.compile(rf"[^/]+/{_IN_THE_REPOSITORY}/(?P<name>[a-z]+/[a-z0-9-]+\.png)")
_IMAGE_NAME = re.compile(r"(?P<shape>[a-z]+)\d+-(?P<texture_image>(?P<texture>[a-z]+)\d+)\.png")
_SECONDS_TO_ANSWER = 60
_NAME_A_COPY = "Name a copy of rgeirhos/texture-vs-shape with --set shape-bias.stimuli=FOLDER."
_DELETE_THE_DOWNLOAD = "Delete that folder, and they will be downloaded again."


class Cues(NamedTuple):
    """What one image was made from."""

    shape: str
    """The category of its outline."""
    texture: str
    """The category of what was painted over that."""
    texture_image: str
    """Which of that category's images gave the texture."""

    @classmethod
    def of(cls, name: str) -> "Cues":
        """Return the cues in a file's name: `cat3-elephant1.png` has a cat's shape, and the texture of `elephant1`."""
        match = _IMAGE_NAME.search(name)
        assert match is not None
        return cls(**match.groupdict())

    @property
    def disagree(self) -> bool:
        return self.shape != self.texture


def images_in(folder: Path) -> dict[str, Path]:
    """Return the PNG files in the folder's subfolders, by names such as `cat/cat3-elephant1.png`, in order."""
    files = {file.relative_to(folder).as_posix(): file for file in folder.glob("*/[!.]*.png")}
    return dict(sorted(files.items()))


def digest_of(files: dict[str, Path]) -> str:
    """Return one hash of the names and contents of all the files."""
    hashes = (name.encode() + hashlib.sha256(file.read_bytes()).digest() for name, file in files.items())
    return hashlib.sha256(b"".join(hashes)).hexdigest()


_digests_by_file_states: dict[tuple[object, ...], str] = {}


def _remembered_digest_of(files: dict[str, Path]) -> str:
    """Return `digest_of(files)`, reading them only if this process has not hashed them as they now are.

    An audit asks for the images several times, and they take 137 MB. They are known by their inodes and not by their
    paths, so that a download is not hashed again once its folder has been renamed.
    """
    states = []
    for name, file in files.items():
        stat = file.stat()
        states.append((name, stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    key = tuple(states)
    if key not in _digests_by_file_states:
        _digests_by_file_states[key] = digest_of(files)
    return _digests_by_file_states[key]


@dataclass(frozen=True)
class Stimuli:
    """A set of images: where to download it, and how to recognise it."""

    archive: str
    """The address of a .tar.gz of the repository."""
    digest: str
    """What `digest_of` gives for its images."""

    def files(self, copy: Path | None) -> dict[str, Path]:
        """Return the images by name, from the user's copy or else from a download. They are checked either way."""
        folder = copy.expanduser() if copy else self.downloaded_folder()
        files = images_in(folder / _IN_THE_REPOSITORY)
        if not files:
            files = images_in(folder)
        if _remembered_digest_of(files) != self.digest:
            contents = f"{len(files):,} images that differ from them" if files else "no folders of PNG files"
            remedy = _NAME_A_COPY if copy else _DELETE_THE_DOWNLOAD
            raise InputError(f"shape-bias needs the images that people saw, but {folder} holds {contents}. {remedy}")
        return files

    def downloaded_folder(self) -> Path:
        """Return the images' folder in the cache, downloading them if need be. Only a whole download gets there."""
        from huggingface_hub import cached_assets_path  # It imports an HTTP client, which most commands do not need.

        folder = cached_assets_path("freqaudit", "shape-bias") / self.digest[:16]
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                with TemporaryDirectory(dir=folder.parent) as scratch:
                    draft = Path(scratch, "images")
                    self.download_into(draft)
                    if _remembered_digest_of(images_in(draft)) != self.digest:
                        raise InputError(f"The images in {self.archive} do not have their known hashes. {_NAME_A_COPY}")
                    draft.rename(folder)
        return folder

    def download_into(self, folder: Path) -> None:
        try:
            with (
                urllib.request.urlopen(self.archive, timeout=_SECONDS_TO_ANSWER) as response,
                tarfile.open(fileobj=response, mode="r|gz") as archive,
            ):
                _unpack_images(archive, folder)
        except (OSError, HTTPException, tarfile.TarError) as error:
            raise InputError(
                f"shape-bias can't download its images from {self.archive}: {error}. {_NAME_A_COPY}"
            ) from error


def _unpack_images(archive: tarfile.TarFile, folder: Path) -> None:
    """Write the archive's cue-conflict images into the folder, and nothing else."""
    for member in archive:
        match = _IMAGE_IN_THE_ARCHIVE.fullmatch(member.name)
        if match and member.isfile():
            content = archive.extractfile(member)
            assert content is not None
            file = folder / match["name"]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.read())


PUBLISHED = Stimuli(
    archive="https://codeload.github.com/rgeirhos/texture-vs-shape/tar.gz/ccd0c01d42c0a8a834e90ec141e7f24fa915dc23",
    digest="79edb22d5854b27cb3d7995a05cd301f5fc7206cf24124d4a8944c44128bfc82",
)
