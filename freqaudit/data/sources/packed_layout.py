"""Works out which files make each split of a packed dataset: one in Parquet, WebDataset, archives or arrays."""

import dataclasses
from collections.abc import Collection
from itertools import chain
from pathlib import Path
from typing import Any

import datasets

from freqaudit.base.errors import InputError, listing, unknown_name_error
from freqaudit.base.public_names import require_name
from freqaudit.base.records import Record
from freqaudit.data.listing import Contents, Folder, contents_of, stem_of, tables_hold_images
from freqaudit.data.sources.archive_splits import UNDIVIDED, archives_by_split, could_be_shards
from freqaudit.data.sources.archives import is_webdataset
from freqaudit.data.split_names import ALL_IMAGES

ARCHIVES = "archives"
ARRAYS = "arrays"
_OTHER_FILES = "other"


class PackedLayout(Record):
    """Which files make each split of one config, and how to read them. A file is given by its path or its URL."""

    builder: str
    """ARCHIVES or ARRAYS, which freqaudit reads itself, or the name of a builder of the `datasets` library."""
    config: str
    files: dict[str, list[str]]
    """The files of each split. A dataset without splits has only UNDIVIDED."""
    features: dict[str, Any] | None = None
    """The types of the columns, if the dataset states them."""
    options: dict[str, Any] = {}
    """The builder's settings that differ from its defaults."""
    unassigned: list[str] = []
    """Files of images that the library put in no split."""

    def files_by_split(self, asked_split: str | None) -> dict[str, list[str]]:
        """Return the files of each split.

        If some files are in no split, --split is required. Two splits are then added: `other` for those files, and
        `all` for every file.
        """
        if not self.unassigned:
            return self.files
        if asked_split is None:
            raise InputError(
                f"By their names, some of the files are in no split, such as {Path(self.unassigned[0]).name}. "
                f"Choose with --split: {listing(self.files)}, {_OTHER_FILES!r} for those files, or {ALL_IMAGES!r}."
            )
        assigned = list(chain.from_iterable(self.files.values()))
        return self.files | {_OTHER_FILES: self.unassigned, ALL_IMAGES: assigned + self.unassigned}


def layout_by_names(
    folder: Folder, contents: Contents, *, config: str | None, prefix: str, has_tables: bool
) -> PackedLayout | None:
    """Return the layout of archives or .npz files, or None for files that the `datasets` library reads rightly.

    `prefix` turns a file's name into its path or URL. `has_tables` says that a table might label the images.
    """
    archives = contents.archives
    arrays = {stem_of(file): prefix + file for file in contents.others if file.lower().endswith(".npz")}
    if not (archives or arrays) or tables_hold_images(folder, contents.tables):
        return None
    if not archives:
        return _layout_of_arrays(arrays, config)
    if config not in (None, "default"):
        raise unknown_name_error("config", str(config), ["default"])
    # A dataset with an `nshards.txt` is taken for a WebDataset, without a look into its archives.
    counts_its_shards = any(Path(file).name == "nshards.txt" for file in contents.label_tables)
    if not (counts_its_shards or archives[0].lower().endswith(".zip")):
        with folder.open(archives[0]) as first:
            if is_webdataset(first, may_be_bare=could_be_shards(archives) and not has_tables):
                return None
    files = {split: [prefix + name for name in names] for split, names in archives_by_split(folder, archives).items()}
    return PackedLayout(builder="webdataset" if counts_its_shards else ARCHIVES, config="default", files=files)


def layout_of_builder(
    builder: datasets.DatasetBuilder, folder: Folder, *, prefix: str, is_declared: bool
) -> PackedLayout:
    """Return the layout that the `datasets` library found.

    `is_declared` says that a card's configs name the files, which the library otherwise guesses.
    """
    # The library picks its builder by the commonest suffix, so here it would ignore the tables or archives.
    if builder.name == "imagefolder" and not is_declared:
        raise InputError(
            "The dataset holds image files beside tables or archives, and either could be the data. Move one "
            "kind away, or name the files under `configs` in its README.md."
        )
    config = builder.config
    features = getattr(config, "features", None) or builder.info.features
    files = {str(split): list(paths) for split, paths in config.data_files.items()}
    assigned = list(chain.from_iterable(files.values()))
    unassigned = [] if is_declared else _unassigned_files(folder, assigned)
    return PackedLayout(
        builder=builder.name,
        config=config.name,
        files=files,
        features=features.to_dict() if features else None,
        options=_changed_options(config),
        unassigned=[prefix + file for file in unassigned],
    )


def several_configs_refusal(configs: Collection[str]) -> InputError:
    return InputError(f"The dataset has the configs {listing(configs)}. Choose one with --config.")


def _layout_of_arrays(file_by_config: dict[str, str], config: str | None) -> PackedLayout:
    """Return the layout of one .npz file. Each is a config, named by its stem."""
    if config is not None:
        config = require_name("config", config, file_by_config)
    elif len(file_by_config) > 1:
        raise several_configs_refusal(file_by_config)
    else:
        (config,) = file_by_config
    return PackedLayout(builder=ARRAYS, config=config, files={UNDIVIDED: [file_by_config[config]]})


def _changed_options(config: datasets.BuilderConfig) -> dict[str, Any]:
    """Return the settings that only this kind of builder has, where they differ from its defaults."""
    general = {field.name for field in dataclasses.fields(datasets.BuilderConfig)} | {"features"}
    return {
        field.name: getattr(config, field.name)
        for field in dataclasses.fields(config)
        if field.name not in general and getattr(config, field.name) != field.default
    }


def _unassigned_files(folder: Folder, assigned: list[str]) -> list[str]:
    """Return the files of the same kind as the library's, and with images, that it put in no split."""
    contents = contents_of(folder)
    suffixes = {Path(file).suffix for file in assigned}
    # The library gives whole paths or URLs, and the folder only their ends.
    ends_of_assigned: set[str] = set()
    for file in assigned:
        parts = file.split("/")
        ends_of_assigned.update("/".join(parts[start:]) for start in range(1, len(parts)))
    same_kind = [file for file in contents.tables + contents.others if Path(file).suffix in suffixes]
    unassigned = [file for file in same_kind if file not in ends_of_assigned]
    tables = [file for file in unassigned if file in contents.tables]
    if tables_hold_images(folder, tables):
        return unassigned
    return [file for file in unassigned if file not in tables]
