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
from freqaudit.base.errors import FatalError, InputError, listing, refusing, unknown
from freqaudit.base.files import replace_files
from freqaudit.base.records import Record
from freqaudit.data.listing import Folder, contents_of, has_spreadsheets, is_folder_of_images
from freqaudit.data.sources.image_files import image_file_splits
from freqaudit.data.sources.packed import Layout, config_with_classes, declares_configs, script_refusal
from freqaudit.data.sources.stream import Streaming
from freqaudit.data.split import DataSource, Splits, StoredSplit, splits_in_memory

_CONVERSION = "refs/convert/parquet"
_CONVERTED_FILE = re.compile(r"(?P<config>[^/]+)/(?P<partial>partial-)?(?P<split>[^/]+?)(-part\d+)?/\d{4}\.parquet")
_SECONDS_TO_ANSWER = 30
_DOWNLOADS_AT_ONCE = 8

log = logging.getLogger(__name__)


class _Repository(Record):
    """What the Hub said of a dataset. With no layout, it is a folder of images."""

    id: str
    commit: str
    files: list[str]
    layout: Layout | None = None

    @property
    def url(self) -> str:
        return f"hf://datasets/{self.id}@{self.commit}/"

    @property
    def cache(self) -> Path:
        return Path(constants.HF_HUB_CACHE, f"datasets--{self.id.replace('/', '--')}", "snapshots", self.commit)

    def download(self, files: list[str]) -> list[str]:
        """Cached files need no network, since the commit is known."""
        names = [file.removeprefix(self.url) for file in files]
        missing = [name for name in sorted(set(names) & set(self.files)) if not (self.cache / name).exists()]
        bars = partial(tqdm, disable=True) if len(missing) > _DOWNLOADS_AT_ONCE else None
        get = partial(hf_hub_download, self.id, repo_type="dataset", revision=self.commit, tqdm_class=bars)
        with refusing(f"The dataset {self.id} can't be downloaded"):
            thread_map(get, missing, max_workers=_DOWNLOADS_AT_ONCE, desc="downloading", disable=not bars or None)
        return [str(self.cache / name) for name in names]

    def open(self, file: str) -> IO[bytes]:
        return xopen(self.url + file, "rb")

    def folder(self) -> Folder:
        return Folder(self.cache, self.files, self.download, self.open)


def open_hub_dataset(name: str, streaming: Streaming) -> DataSource:
    repo_id, _, revision = name.partition("@")
    try:
        repository = _ask_the_hub(repo_id, revision or None, streaming.request.config)
    except Exception as error:
        if not hub_is_unreachable(error) or (source := _cached(repo_id, revision, streaming)) is None:
            raise
        log.warning("The Hub can't be reached, so this is the cached %s, at %s.", repo_id, source.revision)
        return source
    content = repository.model_dump_json().encode()
    memos = [_memo(repo_id, known_as, streaming.request.config) for known_as in (revision, repository.commit)]
    with suppress(FatalError):  # A shared cache may be read-only.
        replace_files(dict.fromkeys(memos, content), memos[0].parent)
    return _source(repository, streaming)


def _ask_the_hub(repo_id: str, revision: str | None, config: str | None) -> _Repository:
    repository = _list(repo_id, revision)
    if (script := f"{repository.id.split('/')[-1]}.py") in repository.files:
        if revision not in (None, "main"):
            raise script_refusal(script, "the Hub converts only a dataset's latest revision")
        try:
            repository = _list(repo_id, _CONVERSION)
        except RevisionNotFoundError:
            raise script_refusal(script, "the Hub has no Parquet conversion of it") from None
    layout = _converted_layout(repository, config)
    folder = repository.folder()
    has_configs = "README.md" in repository.files and declares_configs(folder.fetched("README.md"))
    if layout is None and not has_configs:
        if is_folder_of_images(folder, contents := contents_of(folder)):
            return repository
        layout = Layout.by_names(folder, contents, config, repository.url, has_tables=has_spreadsheets(contents))
    if layout is None:
        config = config or (config_with_classes(folder.fetched("README.md")) if has_configs else None)
        builder = datasets.load_dataset_builder(repository.id, config, revision=repository.commit)
        if not builder.config.data_files:  # On a failure it falls back on its latest cached revision, unasked.
            raise ConnectionError("the dataset's files could not be listed")
        layout = Layout.of(builder, folder, repository.url, is_declared=has_configs)
    return repository.model_copy(update={"layout": layout})


def _list(repo_id: str, revision: str | None) -> _Repository:
    info = HfApi().dataset_info(repo_id, revision=revision, timeout=_SECONDS_TO_ANSWER)
    assert info.sha is not None
    files = HfApi().list_repo_files(info.id, repo_type="dataset", revision=info.sha)
    return _Repository(id=info.id, commit=info.sha, files=sorted(files))


def _converted_layout(repository: _Repository, config: str | None) -> Layout | None:
    """The Hub's conversions have no card: their files are `CONFIG/SPLIT/0000.parquet`."""
    found = [_CONVERTED_FILE.fullmatch(file) for file in repository.files if not file.startswith(".")]
    if not found or not all(found):
        return None
    configs: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for match in filter(None, found):
        configs[match["config"]][match["split"]].append(repository.url + match.string)
    if config is None and len(configs) > 1 and "default" not in configs:
        raise InputError(f"The dataset has the configs {listing(configs)}. Choose one with --config.")
    chosen = config or ("default" if "default" in configs else next(iter(configs)))
    if chosen not in configs:
        raise unknown("config", chosen, configs)
    return Layout(builder="parquet", config=chosen, files=configs[chosen])


def _source(repository: _Repository, streaming: Streaming) -> DataSource:
    if (layout := repository.layout) is None:
        return DataSource(
            repository.id, "hub", image_file_splits(repository.folder(), streaming.request), repository.commit
        )
    splits: Splits = layout.splits(repository.folder(), streaming, repository.download)
    for name, files in layout.files.items():
        if any(f"/partial-{name}/" in file for file in files):
            splits[name] = StoredSplit(splits[name].load, partial="The Hub has converted only the start of this split")
    return DataSource(repository.id, "hub", splits, repository.commit, layout.config)


def _memo(repo_id: str, revision: str, config: str | None) -> Path:
    key = digest(repo_id, "" if revision == "main" else revision, config or "")
    return Path(constants.HF_ASSETS_CACHE, "freqaudit", "datasets", f"{key:032x}.json")


def _cached(repo_id: str, revision: str, streaming: Streaming) -> DataSource | None:
    with suppress(OSError, ValueError):
        memo = _memo(repo_id, revision, streaming.request.config).read_bytes()
        return _source(_Repository.model_validate_json(memo), streaming)
    if constants.HF_HUB_OFFLINE:  # Then `datasets` opens what a plain load_dataset left, without trying the network.
        with suppress(OSError, ValueError):
            builder = datasets.load_dataset_builder(repo_id, streaming.request.config)
            if revision in ("", "main", builder.hash):
                return DataSource(
                    repo_id, "hub", splits_in_memory(builder.as_dataset()), builder.hash, builder.config.name
                )
    return None
