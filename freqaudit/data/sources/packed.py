"""Loads the splits of a packed dataset, given its layout."""

import glob
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import datasets

from freqaudit.base.errors import InputError, listing
from freqaudit.data.labels.of_packed_rows import listed_class_names
from freqaudit.data.listing import Folder, contents_of, local_folder
from freqaudit.data.other_formats import no_images_refusal
from freqaudit.data.sources.archive_splits import UNDIVIDED, first_stems, folders_for
from freqaudit.data.sources.archives import unpacked
from freqaudit.data.sources.arrays import array_splits
from freqaudit.data.sources.copies import cache_for
from freqaudit.data.sources.image_files import image_file_splits
from freqaudit.data.sources.packed_layout import ARCHIVES, ARRAYS, PackedLayout
from freqaudit.data.sources.stream import Streaming
from freqaudit.data.sources.surroundings import Surroundings, surroundings_of_archives
from freqaudit.data.sources.tars import check_tars, check_tars_once
from freqaudit.data.split import Splits, SplitTable, StoredSplit
from freqaudit.options import Options

Download = Callable[[list[str]], list[str]]
"""Returns the local paths of some of a layout's files, after downloading any that are missing."""


def packed_splits(
    layout: PackedLayout,
    folder: Folder,
    streaming: Streaming,
    *,
    download: Download = list,
    around: Surroundings | None = None,
) -> Splits:
    """Return each split, not yet loaded. `around` is what lies beside the path that the user named."""
    files = layout.files_by_split(streaming.request.split)
    if layout.builder == ARRAYS:
        (array_file,) = download(files[UNDIVIDED])
        return array_splits(Path(array_file))
    # Zips are unpacked here, since the library would label their images by the folder that the archive is in.
    has_zips = any(file.endswith(".zip") for file in chain.from_iterable(files.values()))
    if layout.builder == ARCHIVES or (layout.builder == "imagefolder" and has_zips):
        return _ArchiveReader(
            files=files, folder=folder, download=download, around=around or Surroundings(), request=streaming.request
        ).splits()
    return _LibraryReader(files=files, folder=folder, download=download, layout=layout, streaming=streaming).splits()


@dataclass(frozen=True)
class _ArchiveReader:
    """Unpacks a split's archives, and reads them as a folder of image files."""

    files: dict[str, list[str]]
    """The archives of each split."""
    folder: Folder
    download: Download
    around: Surroundings
    request: Options

    def splits(self) -> Splits:
        """Return the splits. If the archives' names give only one, it is unpacked now, since it may hold several."""
        if len(self.files) == 1:
            (split,) = self.files
            return self._splits_within(split)
        return {split: StoredSplit(partial(self._load, split)) for split in self.files}

    def _load(self, split: str) -> SplitTable:
        """Return the rows of one of several splits, whose archives must not be divided further."""
        within = self._splits_within(split)
        if len(within) > 1:
            raise InputError(f"One archive of the dataset holds the splits {listing(within)}. Unpack it first.")
        (stored,) = within.values()
        return stored.load()

    def _splits_within(self, split: str) -> Splits:
        """Unpack the split's archives, and return the splits that their files form."""
        archives = self.download(self.files[split])
        around = self._surroundings(split)
        unpacked_folder = local_folder(unpacked(archives, folders_for(archives)))
        splits = image_file_splits(
            unpacked_folder, self.request, around=around, name=split or None, is_one_of_several=len(self.files) > 1
        )
        if not splits:
            raise no_images_refusal(Path(archives[0]).name, contents_of(unpacked_folder))
        return splits

    def _surroundings(self, split: str) -> Surroundings:
        """Return what lies beside the split's archives. The other splits' are looked into only if there are tables."""
        around = surroundings_of_archives(self.folder, self.around)
        if not around.tables:
            return around
        other_archives = []
        for name, archives in self.files.items():
            if name != split:
                other_archives += archives
        return replace(around, stems_in_other_splits=first_stems(self.folder, other_archives))


@dataclass(frozen=True)
class _LibraryReader:
    """Reads a split's files with a builder of the `datasets` library, whole or as a stream."""

    files: dict[str, list[str]]
    """The files of each split."""
    folder: Folder
    download: Download
    layout: PackedLayout
    streaming: Streaming

    def splits(self) -> Splits:
        load = self._load_streamed if self.streaming.request.streaming else self._load_whole
        return {
            split or None: StoredSplit(load=partial(load, files), peek=partial(self._peek, files))
            for split, files in self.files.items()
        }

    def _load_whole(self, files: list[str]) -> SplitTable:
        local_files = self.download(files)
        check_tars_once(local_files)
        table = self._open(local_files, cache_dir=str(cache_for(local_files)))
        return SplitTable(table, class_names=listed_class_names(self.folder))

    def _load_streamed(self, files: list[str]) -> SplitTable:
        rows = self.streaming.sample(self._open(files, streaming=True))
        # The library ends a cut tar without an error, so a stream that seems to have been read whole is checked.
        if rows.partial is None:
            check_tars(files)
        return replace(rows, class_names=listed_class_names(self.folder))

    def _peek(self, files: list[str]) -> SplitTable:
        return self.streaming.peek(self._open(files[:1], streaming=True))

    def _open(self, files: list[str], **options: Any) -> Any:
        """Return the dataset in these files, which the library calls `train` whatever split they are.

        The files are named one by one because, given the repository and `split=`, it would download every split.
        """
        layout = self.layout
        features = datasets.Features.from_dict(layout.features) if layout.features else None
        patterns = [glob.escape(file) for file in files]
        return datasets.load_dataset(
            layout.builder, data_files=patterns, split="train", features=features, **layout.options, **options
        )
