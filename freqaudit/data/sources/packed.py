"""Datasets that are packed into files: Parquet, WebDataset, archives, arrays, and whatever a card's configs name."""

import dataclasses
import glob
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import datasets
from huggingface_hub import DatasetCard

from freqaudit.base.errors import InputError, listing, unknown
from freqaudit.base.public_names import find_name, require_name
from freqaudit.base.records import Record
from freqaudit.data.labels.labelling import Unread
from freqaudit.data.labels.text_rows import read_text
from freqaudit.data.listing import (
    ARCHIVE_SUFFIXES,
    NAMED_FOR_LABELS,
    Contents,
    Folder,
    contents_of,
    local_folder,
    stem_of,
    tables_hold,
)
from freqaudit.data.other_formats import explain_other_files
from freqaudit.data.sources.archive_splits import (
    UNDIVIDED,
    archives_by_split,
    could_be_shards,
    first_stems,
    folders_for,
)
from freqaudit.data.sources.archives import is_webdataset, unpacked
from freqaudit.data.sources.arrays import array_splits
from freqaudit.data.sources.copies import cache_for
from freqaudit.data.sources.image_files import Surroundings, image_file_splits
from freqaudit.data.sources.stream import Streaming
from freqaudit.data.sources.tars import check_tars, check_tars_once
from freqaudit.data.split import Splits, SplitTable, StoredSplit
from freqaudit.data.split_names import ALL_IMAGES
from freqaudit.options import Options

_ARCHIVES, _ARRAYS = "archives", "arrays"
_OTHER_FILES = "other"
_CLASS_NAMES = "classnames.txt"


class Layout(Record):
    """Which files make each split of one config, and how to read them."""

    builder: str
    config: str
    files: dict[str, list[str]]
    features: dict[str, Any] | None = None
    options: dict[str, Any] = {}
    unassigned: list[str] = []
    """Files of images that the library put in no split."""

    @classmethod
    def by_names(
        cls, folder: Folder, contents: Contents, config: str | None, prefix: str, *, has_tables: bool
    ) -> Self | None:
        """Return the layout of files that the library does not read rightly, or None if it does.

        `prefix` makes a file's name its address. `has_tables` if a table beside the files might label their images.
        """
        archives = [file for file in contents.others if file.lower().endswith(ARCHIVE_SUFFIXES)]
        arrays = {stem_of(file): prefix + file for file in contents.others if file.lower().endswith(".npz")}
        if not (archives or arrays) or tables_hold(1, folder, contents.tables):
            return None
        if not archives:
            if config is None and len(arrays) > 1:
                raise InputError(f"The dataset has the configs {listing(arrays)}. Choose one with --config.")
            config = next(iter(arrays)) if config is None else require_name("config", config, arrays)
            return cls(builder=_ARRAYS, config=config, files={UNDIVIDED: [arrays[config]]})
        if config not in (None, "default"):
            raise unknown("config", str(config), ["default"])
        has_shards = any(Path(file).name == "nshards.txt" for file in contents.label_tables)
        if not (has_shards or archives[0].lower().endswith(".zip")):
            with folder.open(archives[0]) as first:
                if is_webdataset(first, may_be_bare=could_be_shards(archives) and not has_tables):
                    return None
        by_split = archives_by_split(folder, archives)
        files = {split: [prefix + archive for archive in found] for split, found in by_split.items()}
        return cls(builder="webdataset" if has_shards else _ARCHIVES, config="default", files=files)

    @classmethod
    def of(cls, builder: datasets.DatasetBuilder, folder: Folder, prefix: str, *, is_declared: bool) -> Self:
        """Return the library's layout. `is_declared` if a card's configs name the files, which it otherwise guesses."""
        config = builder.config
        if builder.name == "imagefolder" and not is_declared:  # It goes by the commonest suffix.
            raise InputError(
                "The dataset holds image files beside tables or archives, and either could be the data. Move one "
                "kind away, or name the files under `configs` in its README.md."
            )
        general = {field.name for field in dataclasses.fields(datasets.BuilderConfig)} | {"features"}
        options = {
            field.name: getattr(config, field.name)
            for field in dataclasses.fields(config)
            if field.name not in general and getattr(config, field.name) != field.default
        }
        features = getattr(config, "features", None) or builder.info.features
        files = {str(split): list(found) for split, found in config.data_files.items()}
        unassigned = [] if is_declared else _unassigned(folder, [file for found in files.values() for file in found])
        return cls(
            builder=builder.name,
            config=config.name,
            files=files,
            features=features.to_dict() if features else None,
            options=options,
            unassigned=[prefix + file for file in unassigned],
        )

    def splits(
        self,
        folder: Folder,
        streaming: Streaming,
        download: Callable[[list[str]], list[str]] = list,
        around: Surroundings | None = None,
    ) -> Splits:
        """Return each split, not yet loaded. `around` is what lies beside the path that the user named."""
        files = self._files_by_split(streaming.request)

        def named(rows: SplitTable) -> SplitTable:
            if _CLASS_NAMES not in folder.files:
                return rows
            lines = read_text(folder.fetched(_CLASS_NAMES)).strip().splitlines()
            return replace(rows, class_names=[line.strip() for line in lines])

        def whole(split: str) -> SplitTable:
            local = download(files[split])
            check_tars_once(local)
            return named(SplitTable(self._load(local, cache_dir=str(cache_for(local)))))

        def streamed(split: str) -> SplitTable:
            rows = streaming.sample(self._load(files[split], streaming=True))
            if rows.partial is None:  # A cut shard would pass for a whole one.
                check_tars(files[split])
            return named(rows)

        def peek(split: str) -> SplitTable:
            return streaming.peek(self._load(files[split][:1], streaming=True))

        def unpack(split: str) -> Splits:
            archives = download(files[split])
            beside = _beside_archives(folder, around or Surroundings())
            if beside.tables:
                others = [file for name, found in files.items() if name != split for file in found]
                beside = replace(beside, stems_in_other_splits=first_stems(folder, others))
            unpacked_folder = local_folder(unpacked(archives, folders_for(archives)))
            splits = image_file_splits(
                unpacked_folder, streaming.request, around=beside, name=split or None, is_one_of_several=len(files) > 1
            )
            if not splits:
                raise no_images_refusal(Path(archives[0]).name, contents_of(unpacked_folder))
            return splits

        def unpack_one(split: str) -> SplitTable:
            splits = unpack(split)
            if len(splits) > 1:
                raise InputError(f"One archive of the dataset holds the splits {listing(splits)}. Unpack it first.")
            return next(iter(splits.values())).load()

        if self.builder == _ARRAYS:
            return array_splits(Path(*download(files[UNDIVIDED])))
        # The library's own reader labels a zipped image by the folder that the archive is in.
        has_zips = any(file.endswith(".zip") for found in files.values() for file in found)
        if self.builder == _ARCHIVES or (self.builder == "imagefolder" and has_zips):
            if len(files) == 1:
                return unpack(*files)
            return {split: StoredSplit(partial(unpack_one, split)) for split in files}
        load = streamed if streaming.request.streaming else whole
        return {split or None: StoredSplit(partial(load, split), partial(peek, split)) for split in files}

    def _files_by_split(self, request: Options) -> dict[str, list[str]]:
        if not self.unassigned:
            return self.files
        if request.split is None:
            raise InputError(
                f"By their names, some of the files are in no split, such as {Path(self.unassigned[0]).name}. "
                f"Choose with --split: {listing(self.files)}, {_OTHER_FILES!r} for those files, or {ALL_IMAGES!r}."
            )
        assigned = [file for found in self.files.values() for file in found]
        return self.files | {_OTHER_FILES: self.unassigned, ALL_IMAGES: assigned + self.unassigned}

    def _load(self, files: list[str], **options: Any) -> Any:
        """Return the dataset in these files. Given the repository and `split=`, the library downloads every split."""
        features = datasets.Features.from_dict(self.features) if self.features else None
        patterns = [glob.escape(file) for file in files]
        return datasets.load_dataset(
            self.builder, data_files=patterns, split="train", features=features, **self.options, **options
        )


def declares_configs(card: Path) -> bool:
    return card.is_file() and bool(DatasetCard.load(card, ignore_metadata_errors=True).data.get("configs"))


def declared_config(card: Path, given: str) -> str:
    """Return the card's config that `given` means, or `given` itself for the library to refuse."""
    configs = DatasetCard.load(card, ignore_metadata_errors=True).data.get("configs")
    return find_name(given, [str(config.get("config_name")) for config in configs]) or given


def config_with_classes(card: Path) -> str | None:
    """Of several configs with no default, the only one that has a class for each image, such as SVHN's digits."""
    about = DatasetCard.load(card, ignore_metadata_errors=True).data
    infos, configs = about.get("dataset_info"), about.get("configs")
    if not isinstance(infos, list) or any(own.get("default") or own.get("config_name") == "default" for own in configs):
        return None
    kinds = ((info, feature.get("dtype")) for info in infos for feature in info.get("features", []))
    names = {info.get("config_name") for info, kind in kinds if isinstance(kind, dict) and "class_label" in kind}
    return names.pop() if len(names) == 1 else None


def script_refusal(script: str, reason: str) -> InputError:
    return InputError(
        f"The dataset is made by a loading script, {script}, which `datasets` no longer runs, and {reason}. "
        "Name a copy of it in Parquet or as image folders."
    )


def no_images_refusal(name: str, contents: Contents) -> InputError:
    cause = explain_other_files(contents.others + contents.annotations) or "It holds no image, Parquet or tar file."
    return InputError(f"{name} has no images that can be read. {cause}")


def _unassigned(folder: Folder, assigned: list[str]) -> list[str]:
    """Return the files of the same kind as the library's, and with images, that it put in no split."""
    contents = contents_of(folder)
    suffixes = {Path(file).suffix for file in assigned}
    tails = {"/".join(file.split("/")[-depth:]) for file in assigned for depth in range(1, file.count("/") + 1)}
    left = [file for file in contents.tables + contents.others if Path(file).suffix in suffixes and file not in tails]
    tables = [file for file in left if file in contents.tables]
    return left if tables_hold(1, folder, tables) else [file for file in left if file not in tables]


def _beside_archives(folder: Folder, around: Surroundings) -> Surroundings:
    """Return what the dataset holds beside its archives, with what lies `around` the dataset."""
    contents = contents_of(folder)
    tables = {name: partial(folder.fetched, name) for name in contents.label_tables}
    packed = [file for file in contents.others if file.lower().endswith(ARCHIVE_SUFFIXES)]
    unopened = contents.annotations + [file for file in packed if NAMED_FOR_LABELS.search(file) or ".csv" in file]
    unread = [Unread(file, "unpack it, or save the labels as CSV") for file in unopened]
    return Surroundings({**around.tables, **tables}, around.unopened + unread, len(contents.images))
