"""This process's place among the ranks. The only module that imports Accelerate."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from freqaudit import limits
from freqaudit.errors import AuditError, FatalError, InputError, describe, portable

T = TypeVar("T")

# Ranks meet once a sweep, and on a large sample the fastest may wait long for the slowest.
_PATIENCE = timedelta(hours=24)


class _Failed(BaseException):
    """A rank's error, on its way to the others. A probe's `except Exception` must not stop it."""


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    index: int = 0
    count: int = 1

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
        try:
            gathered = list(gather_object(items))
        except RuntimeError as error:
            raise FatalError(f"Process {self.index} lost contact with another: {describe(error)}.") from error
        for item in gathered:
            if isinstance(item, _Failed):
                raise item
        return gathered

    def from_main(self, value: T) -> T:
        return self.gather([value] if self.is_main else [])[0]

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
                self.gather([])
        except _Failed as failed:
            raise failed.args[0] from None


def launched_processes() -> int:
    """How many ranks a launcher started, this one among them; 1 without a launcher."""
    return int(os.environ.get("WORLD_SIZE", "1"))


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
    if device.type == "cuda" and count > gpus and (launched == 1 or device.index is not None):
        raise InputError(f"{count} processes need a GPU each, and {device} has {gpus}. Lower --processes.")
    if device.type == "cpu" and launched == 1 and count > limits.MOST_CPU_PROCESSES:
        raise InputError(f"--processes {count} is over this machine's limit of {limits.MOST_CPU_PROCESSES}. Lower it.")
    return count


def join(device: torch.device, rendezvous: str | None = None) -> Ranks:
    """Meet the other ranks, if a launcher started any."""
    expected = launched_processes()
    if expected == 1:
        return Ranks(device)  # Accelerate's state is process-wide, so leave it to the caller.
    # A plain PartialState() on the CPU would make every process its own main one.
    options = {"init_method": rendezvous, "rank": int(os.environ["RANK"]), "world_size": expected}
    state = PartialState(cpu=device.type == "cpu", timeout=_PATIENCE, **(options if rendezvous else {}))
    if state.num_processes != expected:
        raise AuditError(f"The launcher started {expected} processes, but Accelerate sees {state.num_processes}.")
    return Ranks(state.device, state.process_index, expected)


def leave() -> None:
    """Close the process group, at the end of a process that has one."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
