"""A dataset of image files, divided into splits by its folders or by its tables.

Every image is in one of the splits, or is counted as skipped in each of them.
"""

import uuid
from collections import defaultdict
from dataclasses import replace
from functools import partial

import datasets
import pyarrow as pa

from freqaudit.base.errors import InputError, listing, refusing, unknown_name_error
from freqaudit.data.labels.in_folders import FOLDERS_COLUMN, folder_labellings
from freqaudit.data.labels.in_tables import LabelTables, TablesOfSplit
from freqaudit.data.labels.labelling import Labelling, Unread
from freqaudit.data.labels.of_image_files import candidates_for_files, rows_to_keep
from freqaudit.data.labels.table_join import ImageIndex
from freqaudit.data.listing import Contents, Folder, contents_of, folder_of, is_archive_name, name_of, stem_of
from freqaudit.data.masks import masks_among
from freqaudit.data.sources.archives import first_images_in
from freqaudit.data.sources.folders import folder_layout
from freqaudit.data.sources.surroundings import Surroundings
from freqaudit.data.split import SkippedFiles, Splits, SplitTable, StoredSplit
from freqaudit.data.split_names import ALL_IMAGES, names_of_splits, use_of
from freqaudit.data.unread_splits import named_for_splits
from freqaudit.options import Options

# By default, splits from tables are ignored if they cover a smaller share of the images than this. A stray table of
# numbers may name a few numbered images by chance.
_FEWEST_LISTED = 0.05


def image_file_splits(
    folder: Folder,
    request: Options,
    *,
    contents: Contents | None = None,
    around: Surroundings | None = None,
    name: str | None = None,
    is_one_of_several: bool = False,
) -> Splits:
    """Return the folder's splits, or one called `name` if it is not divided.

    A folder that `is_one_of_several` splits is not divided further by its tables.
    """
    contents = contents or contents_of(folder)
    if not contents.images:
        return {}
    files = _ImageFiles(folder, request, contents=contents, around=around or Surroundings(), name=name)
    if not is_one_of_several:
        files.divide_by_tables()
    return {split: StoredSplit(partial(files.read, split)) for split in sorted(files.images_by_split, key=str)}


class _ImageFiles:
    """A folder's images, with the split that each is in. Masks are in none."""

    def __init__(
        self, folder: Folder, request: Options, *, contents: Contents, around: Surroundings, name: str | None
    ) -> None:
        self._folder = folder
        self._request = request
        self._around = around
        self._masks = masks_among(contents.images)
        if self._masks:
            contents = replace(contents, images=[image for image in contents.images if image not in self._masks])
        self._contents = contents

        self._layout = folder_layout(contents, name)
        split_of = self._layout.split_of
        self._split_folders = {split for split in split_of.values() if split is not None}
        self.images_by_split: dict[str | None, list[str]] = defaultdict(list)
        for image in contents.images:
            if folder_of(image) in split_of:
                self.images_by_split[split_of[folder_of(image)]].append(image)
        self._is_divided_by_tables = False

        index = ImageIndex(
            contents.images,
            use_of_folder=lambda subfolder: use_of(split_of.get(subfolder)),
            stems_in_other_splits=around.stems_in_other_splits,
        )
        self._tables = LabelTables(around.tables_with_those_in(folder, contents), index, request)

    def divide_by_tables(self) -> None:
        """Let the tables give the splits, if the folders don't."""
        if len(self.images_by_split) > 1:
            return
        ((name, images),) = self.images_by_split.items()
        if self._request.split == ALL_IMAGES:
            self.images_by_split = {ALL_IMAGES: images}
            return
        splits = self._tables.splits()
        if not splits or (name is not None and len(splits) == 1):
            return
        listed_count = len(set().union(*splits.values()))
        is_asked_for = self._request.split is not None or self._request.labels is not None
        if listed_count < _FEWEST_LISTED * len(images) and not is_asked_for:
            return
        if 2 * listed_count < len(images) and not is_asked_for:
            raise InputError(
                f"The dataset's tables give a split to only {listed_count:,} of its {len(images):,} images. Choose "
                f"with --split: {listing(splits)} for the images that they list, or {ALL_IMAGES!r} for every image."
            )
        self.images_by_split = dict(splits.items())
        self._is_divided_by_tables = True

    def read(self, split: str | None) -> SplitTable:
        """Return the split's images, with the candidates for their labels and a count of the files left out."""
        self._refuse_packed_images(split)
        use = None if self._is_divided_by_tables else use_of(split)
        in_tables = self._tables.for_split(self.images_by_split[split], use, partial(self._is_elsewhere, split))
        missing = [] if self._is_divided_by_tables else in_tables.missing_files
        images = sorted(self.images_by_split[split] + missing)
        in_no_split = self._count_in_no_split(missing)

        request = self._request
        is_chosen_by_a_list = request.labels is not None and in_tables.are_only_lists
        if is_chosen_by_a_list:
            listed = sorted(set(in_tables.tables[0].cells.index))
            in_no_split += len(images) - len(listed)
            images = listed
            # The list chose the images, and their labels are wherever they would be without it.
            request = request.model_copy(update={"labels": None})

        by_level = self._folder_labellings(images)
        candidates = candidates_for_files(
            images,
            request,
            by_level=by_level,
            in_tables=self._tables.candidates(in_tables, images),
            unopened=self._unopened_files(),
        )
        rows = rows_to_keep(len(images), candidates, by_level, ignores_labels=request.no_labels)
        paths = [images[row] for row in rows]
        may_hide_splits = split is None and not is_chosen_by_a_list
        return SplitTable(
            self._dataset_of(paths, in_tables),
            ids=paths,
            skipped=SkippedFiles(
                without_a_label=len(images) - len(paths),
                in_no_split=in_no_split,
                masks=sum(not self._is_elsewhere(split, mask) for mask in self._masks),
                not_images=len(self._other_files(split)),
            ),
            fetch=self._folder.fetch,
            candidates=candidates.of_rows(rows),
            training_files=self._training_files(split),
            unread_splits=self._files_named_for_splits() if may_hide_splits else [],
        )

    def _count_in_no_split(self, missing: list[str]) -> int:
        """Return how many images no split has. `missing` are files that a table lists, and that are not there."""
        in_some_split = set().union(*self.images_by_split.values()) - set(missing)
        return max(len(self._contents.images) - len(in_some_split), 0) + self._around.loose_images

    def _files_named_for_splits(self) -> list[str]:
        """Return the tables and annotations that might divide the images, by their names."""
        files = named_for_splits(self._contents.label_tables + self._contents.annotations)
        return [file for file in files if not self._tables.is_within_a_class(file)]

    def _folder_labellings(self, images: list[str]) -> dict[int, Labelling]:
        """Return a labelling of these images for each level of folders that could be the classes."""
        with_images = set(map(folder_of, self._contents.images))
        in_all_splits = {place for folder, place in self._layout.places.items() if folder in with_images}
        return folder_labellings(images, self._layout.places, in_all_splits)

    def _unopened_files(self) -> list[Unread]:
        """Return the files in or beside the folder that might hold labels, and that are not opened."""
        unopened = list(self._around.unopened)
        if self._contents.annotations:
            examples = listing(self._contents.annotations, 2)
            unopened.append(Unread(examples, "freqaudit does not read such files; save the labels as CSV"))
        return unopened

    def _dataset_of(self, paths: list[str], in_tables: TablesOfSplit) -> datasets.Dataset:
        """Return a dataset with a column `image` that points to these files, and any column of groups."""
        prefix = self._folder.prefix
        files = pa.array([prefix + path for path in paths], pa.string())
        no_bytes = pa.nulls(len(paths), pa.binary())
        columns = {"image": pa.StructArray.from_arrays([no_bytes, files], ["bytes", "path"])}
        if self._request.group_column:
            columns[self._request.group_column] = self._groups(paths, in_tables, self._request.group_column)
        return datasets.Dataset(pa.table(columns), fingerprint=uuid.uuid4().hex)

    def _groups(self, paths: list[str], in_tables: TablesOfSplit, column: str) -> pa.Array:
        """Return each image's group, from a table's column or, if there is no table, from its class folder."""
        if in_tables.tables:
            return pa.array(in_tables.groups(paths, column), from_pandas=True)
        places = [self._layout.places[folder_of(path)] for path in paths]
        known_columns = [FOLDERS_COLUMN] if all(places) else []
        if column not in known_columns:
            raise unknown_name_error("column", column, known_columns)
        return pa.array([place[0] for place in places])

    def _is_elsewhere(self, split: str | None, path: str) -> bool:
        """Return whether a file lies within the folder of another split."""
        if len(self.images_by_split) <= 1 or self._is_divided_by_tables:
            return False
        other_splits = self._split_folders - {split}
        return not other_splits.isdisjoint(path.split("/")[:-1])

    def _other_files(self, split: str | None) -> list[str]:
        """Return the split's files that are no images, archives or tables, and might have been meant as images."""
        others = [file for file in self._contents.others if not is_archive_name(file)]
        if self._is_divided_by_tables or split == ALL_IMAGES:
            return others
        return [file for file in others if self._layout.split_of.get(folder_of(file), "") == split]

    def _refuse_packed_images(self, split: str | None) -> None:
        """Refuse an archive among the images, unless it holds none, or only those that were unpacked from it."""
        archives = self._contents.archives
        if not archives:
            return
        unpacked_names = set(map(name_of, self._contents.images))
        is_held_out = split is not None and use_of(split) != "train"
        for archive in archives:
            stem = stem_of(archive)
            is_for_training = bool(names_of_splits([stem])) and use_of(stem) == "train"
            if self._is_elsewhere(split, archive) or (is_for_training and is_held_out):
                continue
            with refusing(f"{archive} lies among the images, and can't be read"), self._folder.open(archive) as file:
                packed_images = first_images_in(file, archive)
            if any(name_of(image) not in unpacked_names for image in packed_images):
                raise InputError(
                    f"{archive} lies among the image files, and holds others that are not unpacked. Unpack it, move "
                    "it away, or name it or a folder with --dataset."
                )

    def _training_files(self, split: str | None) -> list[str]:
        """Return the paths of the training images, which are later searched for copies of this split's images.

        The list is empty if the dataset is on the Hub, or if this split is itself for training.
        """
        if self._folder.open_remote or use_of(split) == "train":
            return []
        prefix = self._folder.prefix
        files = []
        for name, images in self.images_by_split.items():
            if use_of(name) == "train":
                files += [prefix + image for image in images]
        return files
