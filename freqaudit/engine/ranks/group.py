"""This process's place among the ranks. The only module that imports Accelerate."""

import itertools
import os
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
from torch import distributed

from freqaudit.base import limits
from freqaudit.base.errors import AuditError, FatalError, InputError, describe, picklable_copy

T = TypeVar("T")

# Ranks meet once a sweep, and on a large sample the fastest may wait long for the slowest.
_PATIENCE = timedelta(hours=24)
_TIME_TO_START = timedelta(minutes=30)

_groups: list[Any] = []
"""Holds the gloo group of the ranks while they are joined, and is empty otherwise."""
_meetings = itertools.count()
"""Gives a new number each time that the ranks join. It prefixes their keys in the store, which outlives a meeting."""
_is_alone = ContextVar("is_alone", default=False)


class _Failed(BaseException):
    """A rank's error, on its way to the others. A probe's `except Exception` must not stop it."""


@dataclass(frozen=True)
class Ranks:
    """This process's place among those that share the work, and its means of talking to them.

    All ranks must call the methods that exchange anything in the same order.
    """

    device: torch.device
    index: int = 0
    """This rank's number. The main rank has 0."""
    count: int = 1
    first_on_machine: int = 0
    """The index of this machine's first rank."""

    @property
    def is_main(self) -> bool:
        return self.index == 0

    @property
    def device_name(self) -> str:
        """Return the device as a run's record names it."""
        if self.device.type == "cuda":
            return f"cuda ({torch.cuda.get_device_name(self.device)})"
        return "cpu"

    def share(self, total: int) -> range:
        """Return the indices of this rank's share of `total` items. Shares are not padded, so none is done twice."""
        return range(self.index, total, self.count)

    def gather(self, items: list[T]) -> list[T]:
        """Return every rank's items, on every rank."""
        if self.count == 1:
            return items
        items_by_rank: list[Any] = [None] * self.count
        try:
            distributed.all_gather_object(items_by_rank, items, _groups[-1])
        except RuntimeError as error:
            raise FatalError(f"Process {self.index} lost contact with another: {describe(error)}.") from error
        gathered = list(itertools.chain.from_iterable(items_by_rank))
        for item in gathered:
            if isinstance(item, _Failed):
                raise item
        return gathered

    def from_main(self, value: T) -> T:
        """Return the main rank's value, on every rank."""
        return self.gather([value] if self.is_main else [])[0]

    def meet(self) -> None:
        """Wait for the others. Within `together`, this is where a rank learns that another has failed."""
        self.gather([])

    def once_a_machine(self, work: Callable[[], T]) -> T:
        """Have only the first rank of each machine call `work`, and return its result on all that machine's ranks.

        The result may name local files, so it travels as bytes, and each rank unpickles only its own machine's.
        """
        if self.count == 1:
            return work()
        to_send = []
        if self.index == self.first_on_machine:
            to_send.append((self.index, pickle.dumps(work())))
        pickled_by_rank = dict(self.gather(to_send))
        result: T = pickle.loads(pickled_by_rank[self.first_on_machine])
        self.meet()  # The first rank must not go on, and remove those files, before the others have opened them.
        return result

    @contextmanager
    def together(self) -> Iterator[None]:
        """Keep the ranks in step: if the block raises on any of them, it raises the same on all.

        The failing rank sends its error in place of whatever the others gather next.
        """
        try:
            try:
                yield
            except Exception as error:
                if self.count == 1 or isinstance(error, FatalError):
                    raise
                self.gather([_Failed(picklable_copy(error))])
            else:
                self.meet()
        except _Failed as failed:
            raise failed.args[0] from None


def launched_processes() -> int:
    """Return how many ranks a launcher started, this one among them. Without a launcher, that is 1."""
    return 1 if _is_alone.get() else int(os.environ.get("WORLD_SIZE", "1"))


@contextmanager
def alone() -> Iterator[None]:
    """Mark work that only this rank does. An audit within the block does not join the other ranks."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def is_main() -> bool:
    """Return whether this is the main rank, which can be told before the ranks have joined."""
    return launched_processes() == 1 or os.environ.get("RANK", "0") == "0"


def choose_device(name: str | None) -> torch.device:
    """Return the device that --device names. By default, that is a GPU if there is one."""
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
    """Return how many ranks should run: by default, one for each visible GPU."""
    launched = launched_processes()
    if launched > 1:
        if asked not in (None, launched):
            raise InputError(f"The launcher started {launched} processes, but --processes asks for {asked}.")
        return launched
    takes_any_gpu = device == torch.device("cuda")  # "cuda:N" is not equal to it, and means one GPU.
    devices = torch.cuda.device_count() if takes_any_gpu else 1
    count = asked or devices
    if takes_any_gpu and count > devices:
        raise InputError(f"{count} processes need a GPU each, and there are {devices}. Lower --processes.")
    if count > max(devices, limits.MOST_CPU_PROCESSES):
        raise InputError(f"--processes {count} is over this machine's limit of {limits.MOST_CPU_PROCESSES}. Lower it.")
    return count


@contextmanager
def joined(device: str | None, meeting_file: str | None = None) -> Iterator[Ranks]:
    """Join the ranks that a launcher started, if any, and yield this process's place among them.

    What the block raises on one rank, it raises on all.
    """
    count = launched_processes()
    if count == 1:
        yield Ranks(choose_device(device))
    elif _groups:  # An outer block has joined them.
        yield _take_place(device, count)
    else:
        with _gloo_group(count, meeting_file):
            # The device is chosen within `together`, since only some ranks may refuse it.
            on_the_cpu = Ranks(torch.device("cpu"), index=distributed.get_rank(), count=count)
            with on_the_cpu.together():
                yield _take_place(device, count)


def _take_place(device_name: str | None, count: int) -> Ranks:
    """Return this rank's place among the joined ranks, and make its GPU, if it has one, the current one."""
    index = distributed.get_rank()
    index_on_machine = int(os.environ.get("LOCAL_RANK", "0"))
    device = choose_device(device_name)
    if device == torch.device("cuda"):
        device = torch.device("cuda", index_on_machine % torch.cuda.device_count())
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return Ranks(device, index=index, count=count, first_on_machine=index - index_on_machine)


@contextmanager
def _gloo_group(count: int, meeting_file: str | None) -> Iterator[None]:
    """Connect the ranks while the block runs.

    They exchange only pickles, so they talk over gloo on every device, and never over a Trainer's NCCL group.
    """
    from accelerate import PartialState

    starts_default_group = not distributed.is_initialized()
    if starts_default_group:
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
        distributed.destroy_process_group(None if starts_default_group else group)
        if starts_default_group:
            # Accelerate's state is the whole process's, and a Trainer that comes later must make its own.
            PartialState._reset_state()


@cache
def _store(meeting_file: str | None) -> Any:
    """Return the store in which the ranks find each other.

    The main rank may be hosting it for the others, so it is cached, to last as long as the process.
    """
    if meeting_file:
        return distributed.FileStore(meeting_file, launched_processes())
    store, _rank, _count = next(distributed.rendezvous("env://", timeout=_TIME_TO_START))
    return store
