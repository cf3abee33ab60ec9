"""Finds a dataset on the Hub, on disk or in memory, and picks its split."""

import os
from pathlib import Path

import datasets

from freqaudit.base.errors import InputError, refusing
from freqaudit.base.files import scratch_folder
from freqaudit.base.public_names import require_name
from freqaudit.base.quiet import quiet_libraries
from freqaudit.data.listing import (
    ARCHIVE_SUFFIXES,
    Folder,
    contents_of,
    has_spreadsheets,
    is_folder_of_images,
    local_folder,
)
from freqaudit.data.sources.beside import surroundings_of
from freqaudit.data.sources.hub import open_hub_dataset
from freqaudit.data.sources.image_files import image_file_splits
from freqaudit.data.sources.packed import (
    Layout,
    config_with_classes,
    declared_config,
    declares_configs,
    no_images_refusal,
    script_refusal,
)
from freqaudit.data.sources.split_choice import choose_split, divided_by_column, named_for
from freqaudit.data.sources.stream import Streaming
from freqaudit.data.split import DataSource, Split, StoredSplit, read_split, splits_in_memory
from freqaudit.data.split_names import TRAINING, use_of
from freqaudit.options import Options

DEMO_FOLDER = Path(__file__).parents[1] / "demo"


def open_dataset(request: Options, scratch: Path | None = None) -> tuple[Split, DataSource]:
    """Return the split to audit, and its dataset. Call the split's `with_chosen_labels` before using its labels.

    A stream is read into files. Give `scratch` to keep them there, for other processes to open.
    """
    name = request.dataset if isinstance(request.dataset, str | os.PathLike) else "in memory"
    with quiet_libraries(), refusing(f"The dataset {name} can't be loaded"), scratch_folder() as temporary:
        source = _find(Streaming(request, scratch or temporary))
        if request.config and not source.config:
            raise InputError("This dataset has no configs. Leave --config out.")
        source = divided_by_column(source, request)
        return choose_split(source.splits, request), source


def open_training_split(source: DataSource, request: Options, asked: str | None, validation: Split) -> Split:
    """Return the split to train on, which is `validation` itself if there is no other."""
    names = [name for name in source.splits if name is not None]
    if asked is None:
        name = next(iter(named_for(TRAINING, names)), validation.name)
    else:
        name = require_name("split", asked, names)
    if name == validation.name:
        return validation
    with quiet_libraries(), refusing(f"The split {name} can't be loaded"):
        return read_split(name, source.splits[name].rows(), request)


def _find(streaming: Streaming) -> DataSource:
    dataset = streaming.request.dataset
    if dataset is None:
        splits = image_file_splits(local_folder(DEMO_FOLDER), streaming.request)
        return DataSource("built-in sample", "built-in", splits)
    if isinstance(dataset, datasets.Dataset | datasets.DatasetDict):
        return DataSource("dataset in memory", "memory", splits_in_memory(dataset))
    if isinstance(dataset, datasets.IterableDataset):
        stream = StoredSplit(lambda: streaming.sample(dataset))
        return DataSource("dataset in memory", "memory", {str(dataset.split) if dataset.split else None: stream})
    if not isinstance(dataset, str | os.PathLike):
        raise InputError(f"The dataset must be a Hub id, a path or a datasets.Dataset, not a {type(dataset)}.")
    name = os.fspath(dataset)
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if name and path.is_dir():
        return _find_local(path, streaming)
    if path.is_file() and path.name.lower().endswith((*ARCHIVE_SUFFIXES, ".npz", ".parquet")):
        return _find_file(path, streaming)
    if path.exists() or name.startswith((".", "/", "~")):
        raise InputError(
            f"{name or 'An empty --dataset'} is not a folder, an archive or an .npz file. Name one, or a Hub id."
        )
    return open_hub_dataset(name, streaming)


def _find_local(path: Path, streaming: Streaming) -> DataSource:
    if (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
        return DataSource(path.name, "local", splits_in_memory(datasets.load_from_disk(str(path))))
    folder, config, prefix = local_folder(path), streaming.request.config, os.path.join(path, "")
    contents, around = contents_of(folder), surroundings_of(path)
    has_configs = declares_configs(path / "README.md")
    layout = None
    if has_configs:
        config = declared_config(path / "README.md", config) if config else config_with_classes(path / "README.md")
    elif is_folder_of_images(folder, contents):
        return DataSource(path.name, "local", image_file_splits(folder, streaming.request, contents, around))
    else:
        has_tables = has_spreadsheets(contents) or bool(around.tables) or streaming.request.labels is not None
        layout = Layout.by_names(folder, contents, config, prefix, has_tables=has_tables)
    if layout is None:
        script = path / f"{path.name}.py"
        if script.is_file():
            raise script_refusal(script.name, "this folder has no conversion")
        has_archives = any(file.lower().endswith(ARCHIVE_SUFFIXES) for file in contents.others)
        if not (has_configs or has_archives or contents.tables) and contents.others:
            raise no_images_refusal(f"The dataset {path}", contents)
        try:
            builder = datasets.load_dataset_builder(str(path), config)
        except FileNotFoundError as error:
            if has_configs:  # They may name what is missing.
                raise
            raise no_images_refusal(f"The dataset {path}", contents) from error
        layout = Layout.of(builder, folder, prefix, is_declared=has_configs)
    return DataSource(path.name, "local", layout.splits(folder, streaming, around=around), config=layout.config)


def _find_file(path: Path, streaming: Streaming) -> DataSource:
    alone, around, prefix = Folder(path.parent, [path.name]), surroundings_of(path), os.path.join(path.parent, "")
    has_tables = bool(around.tables) or streaming.request.labels is not None
    layout = Layout.by_names(alone, contents_of(alone), streaming.request.config, prefix, has_tables=has_tables)
    if layout is None:
        builder = "parquet" if path.suffix.lower() == ".parquet" else "webdataset"
        layout = Layout(builder=builder, config="default", files={use_of(path.name) or "": [str(path)]})
    return DataSource(path.name, "local", layout.splits(alone, streaming, around=around), config=layout.config)
