"""Datasets that are packed into files: Parquet, WebDataset, archives, arrays, and whatever a card's configs name."""

import dataclasses
import glob
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import datasets
from huggingface_hub import DatasetCard

from freqaudit.base.errors import InputError, listing, unknown
from freqaudit.base.records import Record
from freqaudit.data.listing import ARCHIVE_SUFFIXES, Contents, Folder, contents_of, folder_of, local_folder, tables_hold
from freqaudit.data.sources.archives import cache_for, is_webdataset, unpacked
from freqaudit.data.sources.arrays import array_splits
from freqaudit.data.sources.folders import folder_splits
from freqaudit.data.sources.stream import Streaming
from freqaudit.data.sources.tars import check_tars, check_tars_once
from freqaudit.data.split import Splits, SplitTable, StoredSplit
from freqaudit.data.split_names import use_of
from freqaudit.data.tables import read_text
from freqaudit.options import Options

_ARCHIVES, _ARRAYS, _UNDIVIDED = "archives", "arrays", ""
_CLASS_NAMES = "classnames.txt"


class Layout(Record):
    """Which files make each split of one config, and how to read them."""

    builder: str
    config: str
    files: dict[str, list[str]]
    features: dict[str, Any] | None = None
    options: dict[str, Any] = {}

    @classmethod
    def by_names(cls, folder: Folder, contents: Contents, config: str | None, prefix: str) -> Self | None:
        """For the files that the library does not read rightly. `prefix` makes a file's name its address."""
        archives = [file for file in contents.others if file.lower().endswith(ARCHIVE_SUFFIXES)]
        arrays = {Path(file).stem: prefix + file for file in contents.others if file.lower().endswith(".npz")}
        if not (archives or arrays) or tables_hold(1, folder, contents):
            return None
        if not archives:
            if config is None and len(arrays) > 1:
                raise InputError(f"The dataset has the configs {listing(arrays)}. Choose one with --config.")
            if config not in (None, *arrays):
                raise unknown("config", str(config), arrays)
            config = config or next(iter(arrays))
            return cls(builder=_ARRAYS, config=config, files={_UNDIVIDED: [arrays[config]]})
        if config not in (None, "default"):
            raise unknown("config", str(config), ["default"])
        has_shards = any(Path(file).name == "nshards.txt" for file in contents.label_tables)
        if not (has_shards or archives[0].lower().endswith(".zip")):
            with folder.open(archives[0]) as first:
                if is_webdataset(first):
                    return None
        files = defaultdict(list)
        for archive in archives:
            files[use_of(folder_of(archive)) or use_of(Path(archive).name) or _UNDIVIDED].append(prefix + archive)
        if len(files) > 1:  # Such as a development kit beside the splits.
            files.pop(_UNDIVIDED, None)
        return cls(builder="webdataset" if has_shards else _ARCHIVES, config="default", files=files)

    @classmethod
    def of(cls, builder: datasets.DatasetBuilder, *, is_declared: bool) -> Self:
        """`is_declared` if a card's configs name the files. Otherwise the library guessed them."""
        config = builder.config
        if builder.name == "imagefolder" and not is_declared:  # It goes by the commonest suffix.
            raise InputError(
                "The dataset holds image files beside tables or archives, and either could be the data. Move one "
                "kind away, or name the files under `configs` in its README.md."
            )
        general = {field.name for field in dataclasses.fields(datasets.BuilderConfig)} | {"features"}
        own = (field for field in dataclasses.fields(config) if field.name not in general)
        features = getattr(config, "features", None) or builder.info.features
        return cls(
            builder=builder.name,
            config=config.name,
            files={str(split): list(files) for split, files in config.data_files.items()},
            features=features.to_dict() if features else None,
            options={field.name: value for field in own if (value := getattr(config, field.name)) != field.default},
        )

    def splits(self, folder: Folder, streaming: Streaming, download: Callable[[list[str]], list[str]] = list) -> Splits:
        def named(rows: SplitTable) -> SplitTable:
            if _CLASS_NAMES not in folder.files:
                return rows
            return replace(
                rows,
                class_names=[line.strip() for line in read_text(folder.fetched(_CLASS_NAMES)).strip().splitlines()],
            )

        def whole(split: str) -> SplitTable:
            files = download(self.files[split])
            check_tars_once(files)
            return named(SplitTable(self._load(split, files, cache_dir=str(cache_for(files)))))

        def streamed(split: str) -> SplitTable:
            rows = streaming.sample(self._load(split, self.files[split], streaming=True))
            if rows.partial is None:  # A cut shard would pass for a whole one.
                check_tars(self.files[split])
            return named(rows)

        def peek(split: str) -> SplitTable:
            return streaming.peek(self._load(split, self.files[split][:1], streaming=True))

        def unpack(split: str) -> Splits:
            return _in_archives(download(self.files[split]), split or None, folder, streaming.request)

        if self.builder == _ARRAYS:
            return array_splits(Path(*download(self.files[_UNDIVIDED])))
        # The library's own reader labels a zipped image by the folder that the archive is in.
        has_zips = any(file.endswith(".zip") for files in self.files.values() for file in files)
        if self.builder == _ARCHIVES or (self.builder == "imagefolder" and has_zips):
            if len(self.files) == 1:
                return unpack(*self.files)
            return {split: StoredSplit(partial(lambda name: _only(unpack(name)), split)) for split in self.files}
        load = streamed if streaming.request.streaming else whole
        return {split or None: StoredSplit(partial(load, split), partial(peek, split)) for split in self.files}

    def _load(self, split: str, files: list[str], **options: Any) -> Any:
        """Given the repository and `split=`, load_dataset would download every split."""
        features = datasets.Features.from_dict(self.features) if self.features else None
        patterns, split = [glob.escape(file) for file in files], split or "train"
        return datasets.load_dataset(
            self.builder, data_files={split: patterns}, split=split, features=features, **self.options, **options
        )


def declares_configs(card: Path) -> bool:
    return card.is_file() and bool(DatasetCard.load(card, ignore_metadata_errors=True).data.get("configs"))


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


def _in_archives(archives: list[str], split: str | None, around: Folder, request: Options) -> Splits:
    beside = {name: partial(around.fetched, name) for name in contents_of(around).label_tables}
    # The library calls an undivided dataset "train", and commands that were written for it say so.
    name = split or ("train" if request.split == "train" else None)
    if not (splits := folder_splits(local_folder(unpacked(archives)), request, beside=beside, name=name)):
        raise InputError(f"{Path(archives[0]).name} holds no image files.")
    return splits


def _only(splits: Splits) -> SplitTable:
    if len(splits) > 1:
        raise InputError(f"One archive of the dataset holds the splits {listing(splits)}. Unpack it first.")
    return next(iter(splits.values())).load()
