"""Starts ranks on this machine and waits for them.

They are fresh interpreters: forking can hang once OpenMP has run, and multiprocessing's spawn would
run the user's script again. They meet through a file, so no port is opened to the network.
"""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import cloudpickle
import psutil
import torch

from freqaudit.base.errors import AuditError, refusing
from freqaudit.engine.ranks.group import Ranks

T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 0.1


def launch(work: Callable[[Ranks], T], device: str | None, processes: int) -> T:
    """Start so many ranks, have each do `work`, and return the main rank's result."""
    with TemporaryDirectory(prefix="freqaudit-") as name:
        exchange = Path(name)  # The request, the result and any errors pass through files in it.
        with refusing("The model, dataset or probes can't be sent to other processes", "Use processes=1."):
            # Unlike pickle, cloudpickle can send classes that were defined in a notebook.
            (exchange / "request").write_bytes(cloudpickle.dumps((work, device)))
        workers: list[subprocess.Popen[bytes]] = []
        try:
            for rank in range(processes):
                workers.append(_start(exchange, rank, processes))
            _wait(workers, exchange)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
        return pickle.loads((exchange / "result").read_bytes())


def _start(exchange: Path, rank: int, processes: int) -> "subprocess.Popen[bytes]":
    """Start the process of one rank."""
    variables = {
        "RANK": rank,
        "LOCAL_RANK": rank,
        "WORLD_SIZE": processes,
        "LOCAL_WORLD_SIZE": processes,
        "OMP_NUM_THREADS": max(1, torch.get_num_threads() // processes),
        "TMPDIR": exchange,  # A rank that is killed can't clear its own scratch files.
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "freqaudit.engine.ranks.worker", str(exchange), str(os.getpid())],
        env=_loopback_variable() | dict(os.environ) | {name: str(value) for name, value in variables.items()},
        stdin=subprocess.DEVNULL,
    )


def _loopback_variable() -> dict[str, str]:
    """Return the variable that keeps gloo on the loopback interface, for which each system has its own name."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(entry.address == "127.0.0.1" for entry in addresses):
            return {"GLOO_SOCKET_IFNAME": name}
    return {}


def _wait(workers: "list[subprocess.Popen[bytes]]", exchange: Path) -> None:
    """Return when every rank has ended well, or raise as soon as one has failed."""
    while True:
        statuses = [worker.poll() for worker in workers]
        if all(status == 0 for status in statuses):
            return
        if any(status not in (None, 0) for status in statuses):
            raise _first_failure(statuses, exchange)
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _first_failure(statuses: list[int | None], exchange: Path) -> AuditError:
    """Return the error that came first, rather than the broken connections that it gives the other ranks."""
    for rank, status in enumerate(statuses):
        if status and not (exchange / f"error-{rank}").exists():
            return _death_without_an_error(rank, status)
    earliest = min(exchange.glob("error-*"), key=lambda file: file.stat().st_mtime_ns)
    error: AuditError = pickle.loads(earliest.read_bytes())
    return error


def _death_without_an_error(rank: int, status: int) -> AuditError:
    """Return the error for a rank that ended before it could say why."""
    if status < 0:
        ending = f"Process {rank} was killed by signal {-status}."
    else:
        ending = f"Process {rank} ended with status {status}."
    return AuditError(
        f"{ending} If it ran out of memory, lower --batch-size or --processes. "
        "Running again goes on from the stored rows."
    )
