"""The program that `launch` runs for each rank."""

import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from freqaudit.base.allocator import tune_process
from freqaudit.base.errors import portable, refusing
from freqaudit.base.redaction import redact_logs

_SECONDS_BETWEEN_LOOKS = 0.2


def main(exchange: Path, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()
    redact_logs()
    tune_process()
    try:
        _work(exchange)
    except Exception as error:
        draft = exchange / f"draft-{os.environ['RANK']}"
        draft.write_bytes(pickle.dumps(portable(error)))
        draft.rename(exchange / f"error-{os.environ['RANK']}")
        os._exit(1)  # A normal exit may wait for the other ranks.


def _work(exchange: Path) -> None:
    from freqaudit.engine.ranks.group import joined

    with refusing("Other processes can't import your classes", "Define them in a module, or use processes=1."):
        work, device = pickle.loads((exchange / "request").read_bytes())
    with joined(device, str(exchange / "rendezvous")) as place:
        result = work(place)
    if place.is_main:
        (exchange / "result").write_bytes(pickle.dumps(result))


def _exit_with(pid: int) -> None:
    """It polls. On Windows, a thread that waits on a pipe from the parent would block the import of NumPy."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
