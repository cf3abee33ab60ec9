"""This process's place among the ranks. The only module that imports Accelerate."""

import itertools
import os
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
from torch import distributed

from freqaudit.base import limits
from freqaudit.base.errors import AuditError, FatalError, InputError, describe, portable

T = TypeVar("T")

# Ranks meet once a sweep, and on a large sample the fastest may wait long for the slowest.
_PATIENCE = timedelta(hours=24)
_TIME_TO_START = timedelta(minutes=30)

_groups: list[Any] = []
"""The gloo group of the ranks, while they are joined."""
_meetings = itertools.count()
_is_alone = ContextVar("is_alone", default=False)


class _Failed(BaseException):
    """A rank's error, on its way to the others. A probe's `except Exception` must not stop it."""


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    index: int = 0
    count: int = 1
    first_on_machine: int = 0
    """The index of this machine's first rank."""

    @property
    def is_main(self) -> bool:
        return self.index == 0

    @property
    def device_name(self) -> str:
        return f"cuda ({torch.cuda.get_device_name(self.device)})" if self.device.type == "cuda" else "cpu"

    def share(self, total: int) -> range:
        """This rank's items. They are not padded to equal length, so none is counted twice."""
        return range(self.index, total, self.count)

    def gather(self, items: list[T]) -> list[T]:
        """Every rank's items, on every rank."""
        if self.count == 1:
            return items
        of_each: list[Any] = [None] * self.count
        try:
            distributed.all_gather_object(of_each, items, _groups[-1])
        except RuntimeError as error:
            raise FatalError(f"Process {self.index} lost contact with another: {describe(error)}.") from error
        gathered = [item for own in of_each for item in own]
        for item in gathered:
            if isinstance(item, _Failed):
                raise item
        return gathered

    def from_main(self, value: T) -> T:
        return self.gather([value] if self.is_main else [])[0]

    def meet(self) -> None:
        """Wait for the others. Within `together`, this is where a rank learns that another has failed."""
        self.gather([])

    def once_a_machine(self, work: Callable[[], T]) -> T:
        """Each machine's first rank does the work, and sends the others there its result. That may name local files."""
        if self.count == 1:
            return work()
        is_first = self.index == self.first_on_machine
        results = dict(self.gather([(self.index, pickle.dumps(work()))] if is_first else []))
        result: T = pickle.loads(results[self.first_on_machine])
        self.meet()
        return result

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block raises on any rank, it raises the same on all, and they stay in step.

        The failing rank sends its error in place of whatever the others gather next.
        """
        try:
            try:
                yield
            except Exception as error:
                if self.count == 1 or isinstance(error, FatalError):
                    raise
                self.gather([_Failed(portable(error))])
            else:
                self.meet()
        except _Failed as failed:
            raise failed.args[0] from None


def launched_processes() -> int:
    """How many ranks a launcher started, this one among them; 1 without a launcher."""
    return 1 if _is_alone.get() else int(os.environ.get("WORLD_SIZE", "1"))


@contextmanager
def alone() -> Iterator[None]:
    """For work that only this rank does. An audit within the block does not join the other ranks."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def is_main() -> bool:
    return launched_processes() == 1 or os.environ.get("RANK", "0") == "0"


def choose_device(name: str | None) -> torch.device:
    if name is None:
        cpu_asked = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("true", "1")
        return torch.device("cuda" if torch.cuda.is_available() and not cpu_asked else "cpu")
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise InputError(f"--device takes cpu, cuda or cuda:N, not {name!r}.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no {name}: torch sees {torch.cuda.device_count()} GPUs. Try --device cpu.")
    return device


def count_processes(asked: int | None, device: torch.device) -> int:
    """How many ranks should run: by default, one for each visible GPU."""
    launched = launched_processes()
    if launched > 1 and asked not in (None, launched):
        raise InputError(f"The launcher started {launched} processes, but --processes asks for {asked}.")
    gpus = torch.cuda.device_count() if device.type == "cuda" and device.index is None else 1
    count = launched if launched > 1 else asked or gpus
    if device == torch.device("cuda") and launched == 1 and count > gpus:
        raise InputError(f"{count} processes need a GPU each, and there are {gpus}. Lower --processes.")
    if launched == 1 and count > max(gpus, limits.MOST_CPU_PROCESSES):
        raise InputError(f"--processes {count} is over this machine's limit of {limits.MOST_CPU_PROCESSES}. Lower it.")
    return count


@contextmanager
def joined(device: str | None, meeting_file: str | None = None) -> Iterator[Ranks]:
    """This process among the ranks that a launcher started, if any. What the block raises on one, it raises on all."""
    count = launched_processes()
    if count == 1:
        yield Ranks(choose_device(device))
        return
    is_outermost = not _groups
    with _gloo_group(count, meeting_file) if is_outermost else nullcontext():
        index, local_index = distributed.get_rank(), int(os.environ.get("LOCAL_RANK", "0"))
        with Ranks(torch.device("cpu"), index, count).together() if is_outermost else nullcontext():
            chosen = choose_device(device)
            if chosen == torch.device("cuda"):
                chosen = torch.device("cuda", local_index % torch.cuda.device_count())
            if chosen.type == "cuda":
                torch.cuda.set_device(chosen)
            yield Ranks(chosen, index, count, index - local_index)


@contextmanager
def _gloo_group(count: int, meeting_file: str | None) -> Iterator[None]:
    """Ranks exchange only pickles, so they talk over gloo on every device, and never over a Trainer's NCCL group."""
    from accelerate import PartialState

    is_ours = not distributed.is_initialized()
    if is_ours:
        store = distributed.PrefixStore(f"freqaudit {next(_meetings)}", _store(meeting_file))
        # Left to itself, Accelerate would start NCCL on GPUs, and on the CPU make every process its own main one.
        state = PartialState(cpu=True, backend="gloo", store=store, timeout=_TIME_TO_START)
        if state.num_processes != count:
            raise AuditError(f"The launcher started {count} processes, but Accelerate sees {state.num_processes}.")
    _groups.append(distributed.new_group(backend="gloo", timeout=_PATIENCE))
    try:
        yield
    finally:
        group = _groups.pop()
        distributed.destroy_process_group(None if is_ours else group)
        if is_ours:  # Accelerate's state is the whole process's, and a Trainer that comes later must make its own.
            PartialState._reset_state()


@cache
def _store(meeting_file: str | None) -> Any:
    """Where the ranks find each other. The main rank may be its host, so it lasts as long as the process."""
    if meeting_file:
        return distributed.FileStore(meeting_file, launched_processes())
    return next(distributed.rendezvous("env://", timeout=_TIME_TO_START))[0]
