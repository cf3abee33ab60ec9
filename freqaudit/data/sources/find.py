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
    Contents,
    Folder,
    contents_of,
    has_spreadsheets,
    is_folder_of_images,
    local_folder,
)
from freqaudit.data.other_formats import no_images_refusal, script_refusal
from freqaudit.data.sources.archive_splits import UNDIVIDED
from freqaudit.data.sources.card_configs import config_with_classes, declared_config, declares_configs
from freqaudit.data.sources.hub import open_hub_dataset
from freqaudit.data.sources.image_files import image_file_splits
from freqaudit.data.sources.packed import packed_splits
from freqaudit.data.sources.packed_layout import PackedLayout, layout_by_names, layout_of_builder
from freqaudit.data.sources.split_choice import choose_split, divided_by_column, named_for
from freqaudit.data.sources.stream import Streaming
from freqaudit.data.sources.surroundings import surroundings_of
from freqaudit.data.split import DataSource, Split, StoredSplit, read_split, split_name_of, splits_in_memory
from freqaudit.data.split_names import TRAINING, use_of
from freqaudit.options import Options

DEMO_FOLDER = Path(__file__).parents[1] / "demo"


def open_dataset(request: Options, scratch: Path | None = None) -> tuple[Split, DataSource]:
    """Return the split to audit, and its dataset. Call the split's `with_chosen_labels` before using its labels.

    A stream is read into files. Give `scratch` to keep them there, for other processes to open.
    """
    name = request.dataset if isinstance(request.dataset, str | os.PathLike) else "in memory"
    with quiet_libraries(), refusing(f"The dataset {name} can't be loaded"), scratch_folder() as temporary:
        source = _find_source(Streaming(request, scratch or temporary))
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


def _find_source(streaming: Streaming) -> DataSource:
    """Return the dataset that the request names: the built-in sample, an object, a path or a Hub id."""
    dataset = streaming.request.dataset
    if dataset is None:
        splits = image_file_splits(local_folder(DEMO_FOLDER), streaming.request)
        return DataSource("built-in sample", "built-in", splits)
    if isinstance(dataset, datasets.Dataset | datasets.DatasetDict):
        return DataSource("dataset in memory", "memory", splits_in_memory(dataset))
    if isinstance(dataset, datasets.IterableDataset):
        stream = StoredSplit(lambda: streaming.sample(dataset))
        return DataSource("dataset in memory", "memory", {split_name_of(dataset): stream})
    if not isinstance(dataset, str | os.PathLike):
        raise InputError(f"The dataset must be a Hub id, a path or a datasets.Dataset, not a {type(dataset)}.")
    name = os.fspath(dataset)
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if name and path.is_dir():
        return _source_in_folder(path, streaming)
    if path.is_file() and path.name.lower().endswith((*ARCHIVE_SUFFIXES, ".npz", ".parquet")):
        return _source_in_file(path, streaming)
    if path.exists() or name.startswith((".", "/", "~")):
        raise InputError(
            f"{name or 'An empty --dataset'} is not a folder, an archive or an .npz file. Name one, or a Hub id."
        )
    return open_hub_dataset(name, streaming)


def _source_in_folder(path: Path, streaming: Streaming) -> DataSource:
    """Return the dataset in a local folder: one from `save_to_disk`, one of image files, or a packed one."""
    if (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
        return DataSource(path.name, "local", splits_in_memory(datasets.load_from_disk(str(path))))
    request = streaming.request
    folder = local_folder(path)
    contents = contents_of(folder)
    around = surroundings_of(path)
    card = path / "README.md"
    layout: PackedLayout | None
    if declares_configs(card):
        config = declared_config(card, request.config) if request.config else config_with_classes(card)
        layout = _ask_the_library(folder, contents, config=config, is_declared=True)
    elif is_folder_of_images(folder, contents):
        return DataSource(path.name, "local", image_file_splits(folder, request, contents=contents, around=around))
    else:
        has_tables = has_spreadsheets(contents) or bool(around.tables) or request.labels is not None
        layout = layout_by_names(folder, contents, config=request.config, prefix=folder.prefix, has_tables=has_tables)
        if layout is None:
            layout = _ask_the_library(folder, contents, config=request.config, is_declared=False)
    return DataSource(path.name, "local", packed_splits(layout, folder, streaming, around=around), config=layout.config)


def _ask_the_library(folder: Folder, contents: Contents, *, config: str | None, is_declared: bool) -> PackedLayout:
    """Return the layout that the `datasets` library finds in a local folder. `is_declared` if its card has configs."""
    path = folder.root
    script = path / f"{path.name}.py"
    if script.is_file():
        raise script_refusal(script.name, "this folder has no conversion")
    if contents.others and not (is_declared or contents.archives or contents.tables):
        raise no_images_refusal(f"The dataset {path}", contents)
    try:
        builder = datasets.load_dataset_builder(str(path), config)
    except FileNotFoundError as error:
        if is_declared:  # The configs may name what is missing.
            raise
        raise no_images_refusal(f"The dataset {path}", contents) from error
    return layout_of_builder(builder, folder, prefix=folder.prefix, is_declared=is_declared)


def _source_in_file(path: Path, streaming: Streaming) -> DataSource:
    """Return the dataset in one archive, .npz file or Parquet file."""
    request = streaming.request
    folder = Folder(path.parent, [path.name])
    around = surroundings_of(path)
    has_tables = bool(around.tables) or request.labels is not None
    contents = contents_of(folder)
    layout = layout_by_names(folder, contents, config=request.config, prefix=folder.prefix, has_tables=has_tables)
    if layout is None:
        builder = "parquet" if path.suffix.lower() == ".parquet" else "webdataset"
        split = use_of(path.name) or UNDIVIDED
        layout = PackedLayout(builder=builder, config="default", files={split: [str(path)]})
    return DataSource(path.name, "local", packed_splits(layout, folder, streaming, around=around), config=layout.config)
