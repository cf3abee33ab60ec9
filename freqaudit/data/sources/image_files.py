"""A dataset of image files, divided into splits by its folders or by its tables.

Every image is in one of the splits, or is counted as skipped in each of them.
"""

import os
import uuid
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial

import datasets
import numpy as np
import pyarrow as pa

from freqaudit.base.errors import InputError, listing, refusing, unknown
from freqaudit.data.labels.in_folders import folder_labellings
from freqaudit.data.labels.in_tables import LabelTables, SplitTables, TableFiles
from freqaudit.data.labels.labelling import Candidates, Labelling, Unread
from freqaudit.data.labels.of_image_files import candidates_for_files
from freqaudit.data.labels.table_join import ImageIndex
from freqaudit.data.listing import ARCHIVE_SUFFIXES, Contents, Folder, contents_of, folder_of, stem_of
from freqaudit.data.masks import masks_among
from freqaudit.data.sources.archives import first_images_in
from freqaudit.data.sources.folders import folder_layout
from freqaudit.data.split import SkippedFiles, Splits, SplitTable, StoredSplit
from freqaudit.data.split_names import ALL_IMAGES, names_of_splits, use_of
from freqaudit.data.unread_splits import named_for_splits
from freqaudit.options import Options

_FEWEST_LISTED = 0.05  # A stray table of numbers may name a few numbered images by chance.


@dataclass(frozen=True)
class Surroundings:
    """What lies beside a folder or an archive of images, and belongs to the same dataset."""

    tables: TableFiles = field(default_factory=dict)
    unopened: list[Unread] = field(default_factory=list)
    """Files that might hold labels, and that are not opened unless they are named."""
    loose_images: int = 0
    stems_in_other_splits: frozenset[str] = frozenset()
    """Of a few images in the archives of the other splits, which a table beside them could mean as well."""


def image_file_splits(
    folder: Folder,
    request: Options,
    contents: Contents | None = None,
    around: Surroundings | None = None,
    name: str | None = None,
    *,
    is_one_of_several: bool = False,
) -> Splits:
    """Return the folder's splits, or one called `name` if it is not divided.

    A folder that `is_one_of_several` splits is not divided further by its tables.
    """
    contents = contents or contents_of(folder)
    if not contents.images:
        return {}
    files = _ImageFiles(folder, contents, around or Surroundings(), name, request)
    if not is_one_of_several:
        files.divide_by_tables()
    return {split: StoredSplit(partial(files.read, split)) for split in sorted(files.images, key=str)}


class _ImageFiles:
    def __init__(
        self, folder: Folder, contents: Contents, around: Surroundings, name: str | None, request: Options
    ) -> None:
        self._folder = folder
        self._masks = masks_among(contents.images)
        if self._masks:
            contents = replace(contents, images=[image for image in contents.images if image not in self._masks])
        self._contents = contents
        self._around = around
        self._request = request
        self._layout = folder_layout(contents, name)
        self.images: dict[str | None, list[str]] = defaultdict(list)
        """The images of each split."""
        for image in contents.images:
            if folder_of(image) in self._layout.split_of:
                self.images[self._layout.split_of[folder_of(image)]].append(image)
        self._is_divided_by_tables = False
        tables = {name: partial(folder.fetched, name) for name in contents.label_tables}
        index = ImageIndex(
            contents.images, lambda folder: use_of(self._layout.split_of.get(folder)), around.stems_in_other_splits
        )
        self._tables = LabelTables({**around.tables, **tables}, index, request)

    def divide_by_tables(self) -> None:
        """Let the tables give the splits, if the folders don't."""
        if len(self.images) > 1:
            return
        ((name, images),) = self.images.items()
        if self._request.split == ALL_IMAGES:
            self.images = {ALL_IMAGES: images}
            return
        splits = self._tables.splits()
        if not splits or (name is not None and len(splits) == 1):
            return
        listed = len(set().union(*splits.values()))
        is_asked_for = self._request.split is not None or self._request.labels is not None
        if listed < _FEWEST_LISTED * len(images) and not is_asked_for:
            return
        if 2 * listed < len(images) and not is_asked_for:
            raise InputError(
                f"The dataset's tables give a split to only {listed:,} of its {len(images):,} images. Choose with "
                f"--split: {listing(splits)} for the images that they list, or {ALL_IMAGES!r} for every image."
            )
        self.images = dict(splits.items())
        self._is_divided_by_tables = True

    def read(self, split: str | None) -> SplitTable:
        self._refuse_packed_images(split)
        use = None if self._is_divided_by_tables else use_of(split)
        in_tables = self._tables.for_split(self.images[split], use, partial(self._is_elsewhere, split))
        missing = [] if self._is_divided_by_tables else in_tables.missing_files
        images = sorted(self.images[split] + missing)
        unlisted = 0
        is_chosen_by_a_list = self._request.labels is not None and in_tables.are_only_lists
        if is_chosen_by_a_list:
            listed = sorted(set(in_tables.tables[0].cells.index))
            images, unlisted = listed, len(images) - len(listed)
        by_level = self._folder_labellings(images)
        candidates = self._candidates(images, by_level, in_tables)

        is_labelled = np.any([labelling.labelled for labelling in candidates.labellings], axis=0)
        if self._request.no_labels and 1 in by_level:
            is_labelled = by_level[1].labelled
        elif self._request.no_labels or not is_labelled.any():
            is_labelled = np.ones(len(images), dtype=bool)
        rows = np.flatnonzero(is_labelled)
        paths = [images[row] for row in rows]
        columns = {"image": self._stored(paths)}
        if self._request.group_column:
            columns[self._request.group_column] = self._groups(paths, in_tables)

        in_no_split = len(self._contents.images) - len(set().union(*self.images.values()) - set(missing))
        return SplitTable(
            datasets.Dataset(pa.table(columns), fingerprint=uuid.uuid4().hex),
            ids=paths,
            skipped=SkippedFiles(
                without_a_label=len(images) - len(paths),
                in_no_split=max(in_no_split, 0) + unlisted + self._around.loose_images,
                masks=sum(not self._is_elsewhere(split, mask) for mask in self._masks),
                not_images=len(self._other_files(split)),
            ),
            fetch=self._folder.fetch,
            candidates=replace(candidates, labellings=[found.of_rows(rows) for found in candidates.labellings]),
            training_files=self._training_files(split),
            unread_splits=self._files_named_for_splits() if split is None and not is_chosen_by_a_list else [],
        )

    def _files_named_for_splits(self) -> list[str]:
        files = named_for_splits(self._contents.label_tables + self._contents.annotations)
        return [file for file in files if not self._tables.is_within_a_class(file)]

    def _folder_labellings(self, images: list[str]) -> dict[int, Labelling]:
        folders = set(map(folder_of, self._contents.images))
        in_all_splits = {place for folder, place in self._layout.places.items() if folder in folders}
        return folder_labellings(images, self._layout.places, in_all_splits)

    def _candidates(self, images: list[str], by_level: dict[int, Labelling], in_tables: SplitTables) -> Candidates:
        unopened = list(self._around.unopened)
        if self._contents.annotations:
            what = listing(self._contents.annotations, 2)
            unopened.append(Unread(what, "freqaudit does not read such files; save the labels as CSV"))
        request = self._request
        if request.labels is not None and in_tables.are_only_lists:
            # It chose the images, and their labels are wherever they would be without it.
            request = request.model_copy(update={"labels": None})
        return candidates_for_files(images, by_level, self._tables.candidates(in_tables, images), unopened, request)

    def _stored(self, paths: list[str]) -> pa.Array:
        root = os.path.join(self._folder.root, "")
        files = pa.array([root + path for path in paths], pa.string())
        return pa.StructArray.from_arrays([pa.nulls(len(paths), pa.binary()), files], ["bytes", "path"])

    def _groups(self, paths: list[str], in_tables: SplitTables) -> pa.Array:
        column = str(self._request.group_column)
        if in_tables.tables:
            return pa.array(self._tables.groups(in_tables, paths, column), from_pandas=True)
        tops = [self._layout.places[folder_of(path)][:1] for path in paths]
        if column != "label" or not all(tops):
            raise unknown("column", column, ["label"] if all(tops) else [])
        return pa.array([top[0] for top in tops])  # That is what `datasets` calls the class folders.

    def _is_elsewhere(self, split: str | None, path: str) -> bool:
        """Return whether a file lies within the folder of another split."""
        others = {name for name in self._layout.split_of.values() if name not in (None, split)}
        return len(self.images) > 1 and not self._is_divided_by_tables and not others.isdisjoint(path.split("/")[:-1])

    def _other_files(self, split: str | None) -> list[str]:
        """Return the split's files that are no images, archives or tables, and might have been meant as images."""
        others = [file for file in self._contents.others if not file.lower().endswith(ARCHIVE_SUFFIXES)]
        if self._is_divided_by_tables or split == ALL_IMAGES:
            return others
        return [file for file in others if self._layout.split_of.get(folder_of(file), "") == split]

    def _refuse_packed_images(self, split: str | None) -> None:
        """Refuse an archive among the images, unless it holds none, or only those that were unpacked from it."""
        archives = [file for file in self._contents.others if file.lower().endswith(ARCHIVE_SUFFIXES)]
        names = {image.rpartition("/")[2] for image in self._contents.images} if archives else set()
        for archive in archives:
            stem = stem_of(archive)
            is_for_training = names_of_splits([stem]) and use_of(stem) == "train" and split is not None
            if self._is_elsewhere(split, archive) or (is_for_training and use_of(split) != "train"):
                continue
            with refusing(f"{archive} lies among the images, and can't be read"), self._folder.open(archive) as file:
                packed = first_images_in(file, archive)
            if any(image.rpartition("/")[2] not in names for image in packed):
                raise InputError(
                    f"{archive} lies among the image files, and holds others that are not unpacked. Unpack it, move "
                    "it away, or name it or a folder with --dataset."
                )

    def _training_files(self, split: str | None) -> list[str]:
        if self._folder.open_remote or use_of(split) == "train":
            return []
        root = os.path.join(self._folder.root, "")
        return [root + image for name, images in self.images.items() if use_of(name) == "train" for image in images]
