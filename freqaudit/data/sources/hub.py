"""Datasets on the Hub: pinned to one commit, downloaded only as far as needed, and remembered for use offline."""

import logging
import re
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

import datasets
from datasets.utils.file_utils import xopen
from huggingface_hub import HfApi, constants, hf_hub_download
from huggingface_hub.errors import RevisionNotFoundError
from tqdm.auto import tqdm
from tqdm.contrib.concurrent import thread_map

from freqaudit.base.diagnosis import hub_is_unreachable
from freqaudit.base.digests import digest
from freqaudit.base.errors import FatalError, refusing, unknown_name_error
from freqaudit.base.files import replace_files
from freqaudit.base.records import Record
from freqaudit.data.listing import Folder, contents_of, has_spreadsheets, is_folder_of_images, name_of
from freqaudit.data.other_formats import script_refusal
from freqaudit.data.sources.card_configs import config_with_classes, declares_configs
from freqaudit.data.sources.image_files import image_file_splits
from freqaudit.data.sources.packed import packed_splits
from freqaudit.data.sources.packed_layout import (
    PackedLayout,
    layout_by_names,
    layout_of_builder,
    several_configs_refusal,
)
from freqaudit.data.sources.stream import Streaming
from freqaudit.data.split import DataSource, StoredSplit, splits_in_memory

_CONVERSION_REVISION = "refs/convert/parquet"
# This matches paths such as `default/test/0000.parquet` or `default/partial-train-part1/0003.parquet`.
_CONVERTED_FILE = re.compile(r"(?P<config>[^/]+)/(?P<partial>partial-)?(?P<split>[^/]+?)(-part\d+)?/\d{4}\.parquet")
_SECONDS_TO_ANSWER = 30
_DOWNLOADS_AT_ONCE = 8

log = logging.getLogger(__name__)


class _Repository(Record):
    """What the Hub said of a dataset. With no layout, it is a folder of images."""

    id: str
    commit: str
    files: list[str]
    layout: PackedLayout | None = None

    @property
    def url(self) -> str:
        return f"hf://datasets/{self.id}@{self.commit}/"

    @property
    def cache(self) -> Path:
        """Return the folder in which the Hub's client keeps the files of this commit."""
        return Path(constants.HF_HUB_CACHE, f"datasets--{self.id.replace('/', '--')}", "snapshots", self.commit)

    def download(self, files: list[str]) -> list[str]:
        """Return the local paths of these names or URLs. Cached files need no network, since the commit is known."""
        names = [file.removeprefix(self.url) for file in files]
        missing = [name for name in sorted(set(names) & set(self.files)) if not (self.cache / name).exists()]
        # Many files share one progress bar, and a few get one each. `disable=None` shows it only in a terminal.
        if len(missing) > _DOWNLOADS_AT_ONCE:
            bar_of_a_file = partial(tqdm, disable=True)
            hides_shared_bar = None
        else:
            bar_of_a_file = None
            hides_shared_bar = True
        download_one = partial(
            hf_hub_download, self.id, repo_type="dataset", revision=self.commit, tqdm_class=bar_of_a_file
        )
        with refusing(f"The dataset {self.id} can't be downloaded"):
            thread_map(
                download_one, missing, max_workers=_DOWNLOADS_AT_ONCE, desc="downloading", disable=hides_shared_bar
            )
        return [str(self.cache / name) for name in names]

    def open(self, file: str) -> IO[bytes]:
        return xopen(self.url + file, "rb")

    def folder(self) -> Folder:
        return Folder(self.cache, self.files, fetch=self.download, open_remote=self.open)


def open_hub_dataset(name: str, streaming: Streaming) -> DataSource:
    """Return the dataset `OWNER/NAME` or `OWNER/NAME@REVISION`, from the cache if the Hub can't be reached."""
    repo_id, _, revision = name.partition("@")
    config = streaming.request.config
    try:
        repository = _ask_the_hub(repo_id, revision or None, config)
    except Exception as error:
        if not hub_is_unreachable(error):
            raise
        source = _cached_source(repo_id, revision, streaming)
        if source is None:
            raise
        log.warning("The Hub can't be reached, so this is the cached %s, at %s.", repo_id, source.revision)
        return source
    content = repository.model_dump_json().encode()
    memos = [_memo_path(repo_id, known_as, config) for known_as in (revision, repository.commit)]
    with suppress(FatalError):  # A shared cache may be read-only.
        replace_files(dict.fromkeys(memos, content), memos[0].parent)
    return _source_of(repository, streaming)


def _ask_the_hub(repo_id: str, revision: str | None, config: str | None) -> _Repository:
    """Return the repository with its layout. For a dataset that a script loads, it is the Hub's conversion."""
    repository = _list_repository(repo_id, revision)
    script = f"{name_of(repository.id)}.py"
    if script in repository.files:
        if revision not in (None, "main"):
            raise script_refusal(script, "the Hub converts only a dataset's latest revision")
        try:
            repository = _list_repository(repo_id, _CONVERSION_REVISION)
        except RevisionNotFoundError:
            raise script_refusal(script, "the Hub has no Parquet conversion of it") from None
    return repository.model_copy(update={"layout": _layout_of(repository, config)})


def _layout_of(repository: _Repository, config: str | None) -> PackedLayout | None:
    """Return the layout of the repository's files, or None if it is a folder of images."""
    layout = _layout_of_conversion(repository, config)
    if layout is not None:
        return layout
    folder = repository.folder()
    if "README.md" in repository.files and declares_configs(folder.fetched("README.md")):
        config = config or config_with_classes(folder.fetched("README.md"))
        return _ask_the_library(repository, config, is_declared=True)
    contents = contents_of(folder)
    if is_folder_of_images(folder, contents):
        return None
    has_tables = has_spreadsheets(contents)
    layout = layout_by_names(folder, contents, config=config, prefix=repository.url, has_tables=has_tables)
    if layout is not None:
        return layout
    return _ask_the_library(repository, config or None, is_declared=False)


def _ask_the_library(repository: _Repository, config: str | None, *, is_declared: bool) -> PackedLayout:
    """Return the layout that the `datasets` library finds. `is_declared` says that the card has configs."""
    builder = datasets.load_dataset_builder(repository.id, config, revision=repository.commit)
    # If the library can't list the files, it silently falls back on its latest cached revision, and names no files.
    if not builder.config.data_files:
        raise ConnectionError("the dataset's files could not be listed")
    return layout_of_builder(builder, repository.folder(), prefix=repository.url, is_declared=is_declared)


def _list_repository(repo_id: str, revision: str | None) -> _Repository:
    """Return the commit that the revision stands for now, and its files."""
    info = HfApi().dataset_info(repo_id, revision=revision, timeout=_SECONDS_TO_ANSWER)
    assert info.sha is not None
    files = HfApi().list_repo_files(info.id, repo_type="dataset", revision=info.sha)
    return _Repository(id=info.id, commit=info.sha, files=sorted(files))


def _layout_of_conversion(repository: _Repository, config: str | None) -> PackedLayout | None:
    """Return the layout of one of the Hub's conversions to Parquet, or None if the repository is not one.

    They have no card: their files are `CONFIG/SPLIT/0000.parquet`.
    """
    configs: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for file in repository.files:
        if file.startswith("."):
            continue
        match = _CONVERTED_FILE.fullmatch(file)
        if match is None:
            return None
        configs[match["config"]][match["split"]].append(repository.url + file)
    if not configs:
        return None
    if config is None and len(configs) > 1 and "default" not in configs:
        raise several_configs_refusal(configs)
    default = "default" if "default" in configs else next(iter(configs))
    chosen = config or default
    if chosen not in configs:
        raise unknown_name_error("config", chosen, configs)
    return PackedLayout(builder="parquet", config=chosen, files=configs[chosen])


def _source_of(repository: _Repository, streaming: Streaming) -> DataSource:
    """Return the repository's dataset, in which a split is marked if the Hub has converted only a part of it."""
    layout = repository.layout
    if layout is None:
        splits = image_file_splits(repository.folder(), streaming.request)
        return DataSource(repository.id, "hub", splits, revision=repository.commit)
    splits = packed_splits(layout, repository.folder(), streaming, download=repository.download)
    for name, files in layout.files.items():
        if any(f"/partial-{name}/" in file for file in files):
            splits[name] = StoredSplit(splits[name].load, partial="The Hub has converted only the start of this split")
    return DataSource(repository.id, "hub", splits, revision=repository.commit, config=layout.config)


def _memo_path(repo_id: str, revision: str, config: str | None) -> Path:
    """Return the file that remembers what the Hub said of this dataset, for use offline."""
    key = digest(repo_id, "" if revision == "main" else revision, config or "")
    return Path(constants.HF_ASSETS_CACHE, "freqaudit", "datasets", f"{key:032x}.json")


def _cached_source(repo_id: str, revision: str, streaming: Streaming) -> DataSource | None:
    """Return the dataset as an earlier audit, or else `load_dataset`, left it in the cache. Return None if neither."""
    config = streaming.request.config
    with suppress(OSError, ValueError):
        memo = _memo_path(repo_id, revision, config).read_bytes()
        return _source_of(_Repository.model_validate_json(memo), streaming)
    if constants.HF_HUB_OFFLINE:  # Then `datasets` opens what a plain load_dataset left, without trying the network.
        with suppress(OSError, ValueError):
            builder = datasets.load_dataset_builder(repo_id, config)
            if revision in ("", "main", builder.hash):
                splits = splits_in_memory(builder.as_dataset())
                return DataSource(repo_id, "hub", splits, revision=builder.hash, config=builder.config.name)
    return None
