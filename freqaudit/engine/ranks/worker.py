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
from freqaudit.base.errors import picklable_copy, refusing
from freqaudit.base.redaction import redact_logs

_SECONDS_BETWEEN_LOOKS = 0.2


def main(exchange: Path, parent: int) -> None:
    """Do the work that the folder `exchange` holds, and leave the result or the error there."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_exit_when_process_ends, args=[parent], daemon=True).start()
    redact_logs()
    tune_process()
    try:
        _work(exchange)
    except Exception as error:
        rank = os.environ["RANK"]
        draft = exchange / f"draft-{rank}"  # It is renamed once it is whole, so the parent never reads half an error.
        draft.write_bytes(pickle.dumps(picklable_copy(error)))
        draft.rename(exchange / f"error-{rank}")
        os._exit(1)  # A normal exit may wait for the other ranks.


def _work(exchange: Path) -> None:
    from freqaudit.engine.ranks.group import joined

    with refusing("Other processes can't import your classes", "Define them in a module, or use processes=1."):
        work, device = pickle.loads((exchange / "request").read_bytes())
    with joined(device, str(exchange / "rendezvous")) as ranks:
        result = work(ranks)
    if ranks.is_main:
        (exchange / "result").write_bytes(pickle.dumps(result))


def _exit_when_process_ends(pid: int) -> None:
    """Wait for the parent to end, and then end this process.

    It polls, since on Windows a thread that waits on a pipe from the parent would block the import of NumPy.
    """
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
