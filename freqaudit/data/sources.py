"""Finds a dataset on the Hub, on disk or in memory, and picks its split."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import datasets
from huggingface_hub import HfApi

from freqaudit.data.folders import folder_splits
from freqaudit.data.split import Rows, Split, read_split
from freqaudit.errors import InputError, listing, refusing, unknown
from freqaudit.request import DataRequest
from freqaudit.results import Origin

DEMO_FOLDER = Path(__file__).parent / "demo"
_HELD_OUT = ("validation", "valid", "val", "dev", "test", "testing", "eval")

Splits = dict[str | None, Callable[[], Rows]]


@dataclass(frozen=True)
class DataSource:
    id: str
    origin: Origin
    splits: Splits
    revision: str | None = None
    config: str | None = None


def open_dataset(request: DataRequest) -> tuple[Split, DataSource]:
    name = request.dataset if isinstance(request.dataset, str | os.PathLike) else "in memory"
    with refusing(f"The dataset {name} can't be loaded"):
        source = _find(request.dataset, request.config)
        if request.config and not source.config:
            raise InputError("This dataset has no configs. Leave --config out.")
        return _choose_split(source.splits, request), source


def _find(dataset: Any, config: str | None) -> DataSource:
    if dataset is None:
        return DataSource("built-in sample", "built-in", folder_splits(DEMO_FOLDER))
    if isinstance(dataset, datasets.Dataset | datasets.DatasetDict):
        return DataSource("dataset in memory", "memory", _loaded_splits(dataset))
    if not isinstance(dataset, str | os.PathLike):
        raise InputError(f"The dataset must be a Hub id, a path or a datasets.Dataset, not a {type(dataset)}.")
    name = os.fspath(dataset)
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if path.is_dir():
        return _find_local(path, config)
    if path.exists() or name.startswith((".", "/", "~")):
        raise InputError(f"{name} is not a folder. Name the dataset's folder or its Hub id.")
    repo, _, revision = name.partition("@")
    with refusing(
        f"{name} is not a folder, and can't be had from the Hub",
        "Check the id (OWNER/NAME) and the network; for a private or gated dataset, run `hf auth login`.",
    ):
        info = HfApi().dataset_info(repo, revision=revision or None)
    splits, config = _builder_splits(info.id, config, info.sha)
    return DataSource(info.id, "hub", splits, info.sha, config)


def _find_local(path: Path, config: str | None) -> DataSource:
    if (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
        return DataSource(path.name, "local", _loaded_splits(datasets.load_from_disk(str(path))))
    if splits := folder_splits(path):
        return DataSource(path.name, "local", splits)
    splits, config = _builder_splits(str(path), config, None)
    return DataSource(path.name, "local", splits, config=config)


def _loaded_splits(dataset: datasets.Dataset | datasets.DatasetDict) -> Splits:
    if isinstance(dataset, datasets.Dataset):
        return {str(dataset.split) if dataset.split else None: partial(Rows, dataset)}
    return {str(name): partial(Rows, table) for name, table in dataset.items()}


def _builder_splits(name: str, config: str | None, commit: str | None) -> tuple[Splits, str]:
    builder = datasets.load_dataset_builder(name, config, revision=commit)

    def load(split: str) -> Rows:
        # Given only `split=`, load_dataset downloads every split.
        files = {split: list(builder.config.data_files[split])}
        options = {"revision": commit, "features": builder.info.features, "verification_mode": "no_checks"}
        return Rows(datasets.load_dataset(name, config, data_files=files, split=split, **options))

    return {str(split): partial(load, str(split)) for split in builder.config.data_files}, builder.config.name


def _choose_split(splits: Splits, request: DataRequest) -> Split:
    names = [name for name in splits if name is not None]
    if request.split is not None and request.split not in names:
        raise unknown("split", request.split, names)
    if request.split is not None or len(splits) == 1:
        candidates = [request.split or next(iter(splits))]
    else:
        candidates = [name for held_out in _HELD_OUT for name in names if name.lower() == held_out]
    if not candidates:
        raise InputError(f"None of the splits {listing(names)} is for validation or test. Choose with --split.")
    tried = []
    for name in candidates:
        split = read_split(name, splits[name](), request)
        if split.has_labels or request.no_labels:
            return split
        tried.append(split)
    if without_column := [split for split in tried if split.classes is None]:
        return without_column[0]
    others = [name for name in names if name not in candidates]
    raise InputError(
        f"Every label is withheld in {listing(name or 'the dataset' for name in candidates)}. "
        + (f"Pass --no-labels, or choose from {listing(others)} with --split." if others else "Pass --no-labels.")
    )
