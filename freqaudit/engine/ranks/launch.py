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


def launch(work: Callable[[Ranks], T], device: str | None, processes: int) -> T:
    """Every rank does `work`. Returns the main rank's result."""
    with TemporaryDirectory(prefix="freqaudit-") as name:
        exchange = Path(name)
        with refusing("The model, dataset or probes can't be sent to other processes", "Use processes=1."):
            (exchange / "request").write_bytes(cloudpickle.dumps((work, device)))  # It carries a notebook's classes.
        workers: list[subprocess.Popen[bytes]] = []
        try:
            workers.extend(_start(exchange, rank, processes) for rank in range(processes))
            _wait(workers, exchange)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
        return pickle.loads((exchange / "result").read_bytes())


def _start(exchange: Path, rank: int, processes: int) -> "subprocess.Popen[bytes]":
    place = {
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
        env=_on_loopback() | dict(os.environ) | {key: str(value) for key, value in place.items()},
        stdin=subprocess.DEVNULL,
    )


def _on_loopback() -> dict[str, str]:
    """Each system has its own name for that interface."""
    names = [name for name, own in psutil.net_if_addrs().items() if any(at.address == "127.0.0.1" for at in own)]
    return {"GLOO_SOCKET_IFNAME": names[0]} if names else {}


def _wait(workers: "list[subprocess.Popen[bytes]]", exchange: Path) -> None:
    while (statuses := [worker.poll() for worker in workers]) != [0] * len(workers):
        if any(statuses):
            raise _first_failure(statuses, exchange)
        time.sleep(0.1)


def _first_failure(statuses: list[int | None], exchange: Path) -> AuditError:
    """The cause, rather than the broken connections that it gives the other ranks."""
    for rank, status in enumerate(statuses):
        if status and not (exchange / f"error-{rank}").exists():
            how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            return AuditError(
                f"Process {rank} {how}. If it ran out of memory, lower --batch-size or --processes. "
                "Running again goes on from the stored rows."
            )
    earliest = min(exchange.glob("error-*"), key=lambda file: file.stat().st_mtime_ns)
    error: AuditError = pickle.loads(earliest.read_bytes())
    return error
