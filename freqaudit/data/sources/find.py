"""Finds a dataset on the Hub, on disk or in memory, and picks its split."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import datasets

from freqaudit.base.errors import InputError, listing, refusing, unknown
from freqaudit.base.files import scratch_folder
from freqaudit.base.quiet import quiet_libraries
from freqaudit.data.listing import ARCHIVE_SUFFIXES, Folder, contents_of, is_folder_of_images, local_folder
from freqaudit.data.sources.folders import folder_splits
from freqaudit.data.sources.hub import open_hub_dataset
from freqaudit.data.sources.packed import Layout, config_with_classes, declares_configs, script_refusal
from freqaudit.data.sources.stream import Streaming
from freqaudit.data.split import DataSource, Split, Splits, StoredSplit, read_split, splits_in_memory
from freqaudit.data.split_names import HELD_OUT, TRAINING, split_word, use_of
from freqaudit.options import Options

DEMO_FOLDER = Path(__file__).parents[1] / "demo"


def open_dataset(request: Options, scratch: Path | None = None) -> tuple[Split, DataSource]:
    """A stream is read into files. Give `scratch` to keep them there, for other processes to open."""
    name = request.dataset if isinstance(request.dataset, str | os.PathLike) else "in memory"
    with quiet_libraries(), refusing(f"The dataset {name} can't be loaded"), scratch_folder() as own:
        source = _find(Streaming(request, scratch or own))
        if request.config and not source.config:
            raise InputError("This dataset has no configs. Leave --config out.")
        split = _choose_split(source.splits, request)
        if (request.labels or request.label_column) and not split.has_labels:
            tables = "; ".join(f"{name}: {why}" for name, why in split.labellings.unused.items())
            asked = (
                f"--labels {Path(request.labels).name}" if request.labels else f"--label-column {request.label_column}"
            )
            where = f"the split {split.name}" if split.name else "the dataset"
            raise InputError(
                f"{asked} labels no image of {where}. {f'{tables}.' if tables else split.labellings.absence}"
            )
        return split, source


def open_training_split(source: DataSource, request: Options, asked: str | None, validation: Split) -> Split:
    """`validation` itself, if there is no other split to train on."""
    names = [name for name in source.splits if name is not None]
    if asked is not None and asked not in names:
        raise unknown("split", asked, names)
    name = asked or next(iter(_named_for(TRAINING, names)), validation.name)
    with quiet_libraries(), refusing(f"The split {name} can't be loaded"):
        return validation if name == validation.name else read_split(name, source.splits[name].rows(), request)


def _find(streaming: Streaming) -> DataSource:
    dataset = streaming.request.dataset
    if dataset is None:
        return DataSource("built-in sample", "built-in", folder_splits(local_folder(DEMO_FOLDER), streaming.request))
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
    folder, config = local_folder(path), streaming.request.config
    if has_configs := declares_configs(path / "README.md"):
        config = config or config_with_classes(path / "README.md")
    elif is_folder_of_images(folder, contents := contents_of(folder)):
        return DataSource(path.name, "local", folder_splits(folder, streaming.request, contents))
    elif own := Layout.by_names(folder, contents, config, os.path.join(path, "")):
        return DataSource(path.name, "local", own.splits(folder, streaming), config=own.config)
    if (script := path / f"{path.name}.py").is_file():
        raise script_refusal(script.name, "this folder has no conversion")
    try:
        builder = datasets.load_dataset_builder(str(path), config)
    except FileNotFoundError as error:
        if (path / "README.md").is_file():  # Its configs may name what is missing.
            raise
        raise InputError(f"The dataset {path} has no images: it holds no image, Parquet or tar file.") from error
    layout = Layout.of(builder, is_declared=has_configs)
    return DataSource(path.name, "local", layout.splits(folder, streaming), config=layout.config)


def _find_file(path: Path, streaming: Streaming) -> DataSource:
    """Of the files around it, only tables count."""
    around = Folder(path.parent, [file.name for file in path.parent.iterdir() if file.is_file()])
    alone = Folder(path.parent, [path.name])
    layout = Layout.by_names(alone, contents_of(alone), streaming.request.config, os.path.join(path.parent, ""))
    builder = "parquet" if path.suffix.lower() == ".parquet" else "webdataset"
    layout = layout or Layout(builder=builder, config="default", files={use_of(path.name) or "": [str(path)]})
    return DataSource(path.name, "local", layout.splits(around, streaming), config=layout.config)


def _choose_split(splits: Splits, request: Options) -> Split:
    """A labelled held-out split; failing that the labelled training split, and then an unlabelled held-out one."""
    names = [name for name in splits if name is not None]
    if request.split is not None and request.split not in names:
        raise unknown("split", request.split, names)
    if request.split is not None or len(splits) == 1:
        candidates = [request.split or next(iter(splits))]
    else:
        candidates = [*_named_for(HELD_OUT, names)]
    if not candidates:
        raise InputError(f"None of the splits {listing(names)} is for validation or test. Choose with --split.")
    tried = []
    for name in candidates:
        split = read_split(name, splits[name].rows(), request)
        if split.has_labels or request.no_labels or (split.classes is None and request.split):
            return split
        tried.append(split)
    labelled = [name for name in names if name not in candidates and _looks_labelled(name, splits[name], request)]
    if request.split is None and len(labelled) == 1 and split_word(labelled[0]) in TRAINING:
        training = read_split(labelled[0], splits[labelled[0]].rows(), request)
        unused = {
            name: why for split in tried for name, why in split.labellings.unused.items() if "not name" not in why
        }
        if isinstance(training.ids[0], str):
            unused |= {
                f"the split {split.name}": "it has no labels, which --labels FILE can give" for split in tried[:1]
            }
        return replace(training, labellings=replace(training.labellings, unused=unused | training.labellings.unused))
    if without_column := [split for split in tried if split.classes is None]:
        return without_column[0]
    raise InputError(
        f"Every label is withheld in {listing(name or 'the dataset' for name in candidates)}. Pass --no-labels"
        + (f", or choose a labelled split with --split: {listing(labelled)}." if labelled else ".")
    )


def _named_for(words: tuple[str, ...], names: list[str]) -> list[str]:
    """In the order of `words`. Of `test_a` and `test_b` neither is taken, since only the user knows which is meant."""
    exact = [name for word in words for name in names if name.lower() == word]
    alike = ([name for name in names if split_word(name) == word] for word in words)
    return exact or [own[0] for own in alike if len(own) == 1]


def _looks_labelled(name: str, stored: StoredSplit, request: Options) -> bool:
    with suppress(InputError):
        return read_split(name, (stored.peek or stored.load)(), request).has_labels
    return False
