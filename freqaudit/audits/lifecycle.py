"""What audits and experiments share: they start ranks, hold a folder, record how they ran, and save a report."""

import platform
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from torch import nn

from freqaudit.audits.request import Request
from freqaudit.base.files import scratch_folder
from freqaudit.contract.results import LOCAL_LABELS, DatasetRecord, ModelRecord, RunRecord
from freqaudit.engine.ranks import group
from freqaudit.engine.ranks.group import Ranks
from freqaudit.engine.ranks.launch import launch
from freqaudit.engine.sweeps.store import Store
from freqaudit.report.identity import Identity
from freqaudit.report.report import Report, summary_files
from freqaudit.report.run_folder import RunFolder, refuse_if_in_use

_RECORDED_PACKAGES = ("freqaudit", "torch", "torchvision", "timm", "transformers", "datasets", "numpy", "pillow")


def on_every_rank(work: Callable[[Ranks], Report], request: Request) -> Report:
    """In this process, among those of a launcher, or in new ones. Returns the main rank's report."""
    with group.joined(request.device) as ranks:
        if isinstance(request.out, Path) and ranks.is_main:
            refuse_if_in_use(request.out)
        if (count := processes_for(request)) > ranks.count:
            return launch(work, request.device, count)
        return work(ranks)


def processes_for(request: Request) -> int:
    asked = request.processes
    if group.launched_processes() == 1 and isinstance(request.model, nn.Module):
        asked = asked or 1  # Its owner may be using the other GPUs.
    return group.count_processes(asked, group.choose_device(request.device))


@dataclass(frozen=True)
class Output:
    store: Store
    """Where every rank keeps its finished work."""
    folder: RunFolder | None
    """Only the main rank has it, and only if files were asked for."""

    def on_trial(self) -> AbstractContextManager[None]:
        return self.folder.on_trial() if self.folder else nullcontext()

    def save(self, report: Report, probe_files: dict[str, bytes], used_keys: Collection[str]) -> Report:
        if self.folder is None:
            return report
        self.folder.save(probe_files | summary_files(report), used_keys)
        return replace(report, folder=self.folder.path)


@contextmanager
def holding_output(request: Request, identity: Identity, ranks: Ranks) -> Iterator[Output]:
    with ExitStack() as stack:
        folder, store = None, Store(stack.enter_context(scratch_folder()))
        with ranks.together():
            if request.out is not None and ranks.is_main:
                folder = stack.enter_context(closing(RunFolder(request.out, identity, overwrite=request.overwrite)))
            if request.out is not None:
                store = ranks.from_main(Store(folder.store) if folder else store)
        yield Output(store, folder)


def recorded_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _RECORDED_PACKAGES}


def for_publication(request: Request, dataset: DatasetRecord) -> Request:
    """With the dataset as it was found, and no local path."""
    return request.changed(
        dataset=None if dataset.origin == "built-in" else pinned(dataset, "DATASET_FOLDER"),
        config=None if dataset.config == "default" else dataset.config,
        split=dataset.split,
        labels=request.labels and (dataset.labels_file or LOCAL_LABELS),
        label_map=dataset.label_map and "LABEL_MAP_FILE",
    )


def pinned(record: ModelRecord | DatasetRecord, placeholder: str) -> str:
    return f"{record.id}@{record.revision}" if record.origin == "hub" else placeholder


def run_record(published: Request, command: list[str], ranks: Ranks, own_passes: int, seconds: float) -> RunRecord:
    return RunRecord(
        seed=published.seed,
        precision=published.precision,
        device=ranks.device_name,
        processes=ranks.count,
        forward_passes=sum(ranks.gather([own_passes])),
        seconds=seconds,
        versions=recorded_versions(),
        options=published.recorded(),
        command=command,
    )
