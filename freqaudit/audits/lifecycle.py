"""What audits and experiments share: they start ranks, hold a folder, record how they ran, and save a report."""

import platform
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from torch import nn

from freqaudit.audits.request import Request
from freqaudit.base.files import scratch_folder
from freqaudit.contract.results import LOCAL_LABELS, DatasetRecord, ModelRecord, OutputFingerprint, RunRecord
from freqaudit.engine.ranks import group
from freqaudit.engine.ranks.group import Ranks
from freqaudit.engine.ranks.launch import launch
from freqaudit.engine.sweeps.store import Store
from freqaudit.report.identity import Identity
from freqaudit.report.report import Report, summary_files
from freqaudit.report.run_folder import RunFolder, refuse_if_in_use

_RECORDED_PACKAGES = ("freqaudit", "torch", "torchvision", "timm", "transformers", "datasets", "numpy", "pillow")


def on_every_rank(work: Callable[[Ranks], Report], request: Request) -> Report:
    """Do the work in this process, among those of a launcher, or in new ones. Return the main rank's report."""
    with group.joined(request.device) as ranks:
        if isinstance(request.out, Path) and ranks.is_main:
            refuse_if_in_use(request.out)
        processes = processes_for(request)
        if processes > ranks.count:
            return launch(work, request.device, processes)
        return work(ranks)


def processes_for(request: Request) -> int:
    """Return how many processes the request will run on."""
    asked = request.processes
    if asked is None and group.launched_processes() == 1 and isinstance(request.model, nn.Module):
        asked = 1  # The owner of a live module may be using the other GPUs.
    return group.count_processes(asked, group.choose_device(request.device))


@dataclass(frozen=True)
class Output:
    """Where a run keeps its work, and where its files go."""

    ranks: Ranks
    store: Store
    """Where every rank keeps its finished work."""
    folder: RunFolder | None
    """Only the main rank has it, and only if files were asked for."""
    model_outputs: OutputFingerprint | None
    """The model's outputs as the folder knows them, for the keys of its stored rows."""

    def claim(self) -> None:
        """Make the folder this run's, now that its inputs have passed their checks. Every rank must call it."""
        with self.ranks.together():
            if self.folder is not None:
                self.folder.claim()

    def save(self, report: Report, probe_files: dict[str, bytes], used_keys: Collection[str]) -> Report:
        """Write the report's files, if any were asked for, and return it with its folder."""
        if self.folder is None:
            return report
        self.folder.save(probe_files | summary_files(report), used_keys)
        return replace(report, folder=self.folder.path)


@contextmanager
def holding_output(request: Request, identity: Identity, ranks: Ranks) -> Iterator[Output]:
    """Yield the run's output, with its folder locked. Without --out, work is kept in a temporary folder."""
    with ExitStack() as stack:
        store = Store(stack.enter_context(scratch_folder()))
        folder = None
        model_outputs = None
        with ranks.together():
            if request.out is not None and ranks.is_main:
                folder = stack.enter_context(RunFolder(request.out, identity, overwrite=request.overwrite))
                store = Store(folder.store)
                model_outputs = folder.model_outputs
            if request.out is not None:
                store, model_outputs = ranks.from_main((store, model_outputs))
        yield Output(ranks, store, folder, model_outputs)


def recorded_versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that could change a result."""
    return {"python": platform.python_version()} | {name: version(name) for name in _RECORDED_PACKAGES}


def for_publication(request: Request, dataset: DatasetRecord) -> Request:
    """Return the request as it may be published: with the dataset's commit, config and split, as they were found.

    Placeholders stand for the local paths of the dataset, the table of labels and the label map.
    """
    labels = None
    if request.labels:
        labels = dataset.labels_file or LOCAL_LABELS
    return request.changed(
        dataset=None if dataset.origin == "built-in" else pinned(dataset, "DATASET_FOLDER"),
        config=None if dataset.config == "default" else dataset.config,
        split=dataset.split,
        labels=labels,
        label_map="LABEL_MAP_FILE" if dataset.label_map else None,
    )


def pinned(record: ModelRecord | DatasetRecord, placeholder: str) -> str:
    """Return `ID@COMMIT` for what is on the Hub, and the placeholder for anything else."""
    return f"{record.id}@{record.revision}" if record.origin == "hub" else placeholder


def run_record(
    published: Request, *, command: list[str], ranks: Ranks, passes_on_this_rank: int, seconds: float
) -> RunRecord:
    """Return the record of how a run was made. Every rank must ask together."""
    return RunRecord(
        seed=published.seed,
        precision=published.precision,
        device=ranks.device_name,
        processes=ranks.count,
        forward_passes=sum(ranks.gather([passes_on_this_rank])),
        seconds=seconds,
        versions=recorded_versions(),
        options=published.recorded(),
        command=command,
    )
