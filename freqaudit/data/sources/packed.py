"""Datasets that the `datasets` library reads: Parquet, WebDataset, archives, and whatever a card's configs name."""

import dataclasses
import glob
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

import datasets
from huggingface_hub import DatasetCard

from freqaudit.base.digests import digest
from freqaudit.base.errors import InputError, listing
from freqaudit.base.records import Record
from freqaudit.data.sources.folders import folder_splits
from freqaudit.data.sources.listing import local_folder
from freqaudit.data.sources.stream import Streaming
from freqaudit.data.split import Splits, SplitTable, StoredSplit


class Layout(Record):
    """Which files make each split of one config, and how to read them."""

    builder: str
    config: str
    files: dict[str, list[str]]
    features: dict[str, Any] | None = None
    options: dict[str, Any] = {}

    @classmethod
    def of(cls, builder: datasets.DatasetBuilder, *, is_declared: bool) -> Self:
        """`is_declared` if a card's configs name the files. Otherwise the library guessed them."""
        config = builder.config
        has_zips = any(file.endswith(".zip") for files in config.data_files.values() for file in files)
        if builder.name == "imagefolder" and not (is_declared or has_zips):  # It goes by the commonest suffix.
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

    def splits(self, streaming: Streaming, download: Callable[[list[str]], list[str]] = list) -> Splits:
        def whole(split: str) -> SplitTable:
            files = download(self.files[split])
            return SplitTable(self._load(split, files, cache_dir=_cache_for(files)))

        def streamed(split: str) -> SplitTable:
            return streaming.sample(self._load(split, self.files[split], streaming=True))

        def peek(split: str) -> SplitTable:
            return streaming.peek(self._load(split, self.files[split][:1], streaming=True))

        def unzipped(split: str) -> Splits:
            return _unzip(download(self.files[split]))

        # The library's own reader labels a zipped image by the folder that the archive is in.
        if self.builder == "imagefolder" and any(f.endswith(".zip") for files in self.files.values() for f in files):
            if len(self.files) == 1 and None not in (inner := unzipped(*self.files)):
                return inner
            return {split: StoredSplit(partial(lambda name: _only(unzipped(name)), split)) for split in self.files}
        load = streamed if streaming.request.streaming else whole
        return {split: StoredSplit(partial(load, split), partial(peek, split)) for split in self.files}

    def _load(self, split: str, files: list[str], **options: Any) -> Any:
        """Given the repository and `split=`, load_dataset would download every split."""
        features = datasets.Features.from_dict(self.features) if self.features else None
        patterns = [glob.escape(file) for file in files]
        return datasets.load_dataset(
            self.builder, data_files={split: patterns}, split=split, features=features, **self.options, **options
        )


def declares_configs(card: Path) -> bool:
    return card.is_file() and bool(DatasetCard.load(card, ignore_metadata_errors=True).data.get("configs"))


def script_refusal(script: str, reason: str) -> InputError:
    return InputError(
        f"The dataset is made by a loading script, {script}, which `datasets` no longer runs, and {reason}. "
        "Name a copy of it in Parquet or as image folders."
    )


def _unzip(files: list[str]) -> Splits:
    if len(files) > 1:
        raise InputError("A split of the dataset is spread over several files, with zips among them. Unpack it first.")
    manager = datasets.DownloadManager(download_config=datasets.DownloadConfig(cache_dir=_cache_for(files)))
    if not (splits := folder_splits(local_folder(Path(manager.extract(files[0]))))):
        raise InputError(f"{Path(files[0]).name} holds no image files.")
    return splits


def _only(splits: Splits) -> SplitTable:
    if len(splits) > 1:
        raise InputError(f"One archive of the dataset holds the splits {listing(splits)}. Unpack it first.")
    return next(iter(splits.values())).load()


def _cache_for(files: list[str]) -> str:
    """The library knows a file by its name and modification time, which a copy or an archive can keep."""
    states = [(state.st_size, state.st_ctime_ns) for state in (Path(file).stat() for file in files)]
    return str(Path(datasets.config.HF_DATASETS_CACHE, "freqaudit", f"{digest(repr(states)):032x}"))
