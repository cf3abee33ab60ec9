"""The program that `launch` runs for each rank."""

import os
import pickle
import signal
import sys
import threading
from pathlib import Path

from freqaudit.errors import portable, refusing
from freqaudit.redaction import redact_logs
from freqaudit.tuning import tune_process


def main(exchange: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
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
    from freqaudit.engine import ranks

    with refusing("Other processes can't import your classes", "Define them in a module, or use processes=1."):
        work, device = pickle.loads((exchange / "request").read_bytes())
    place = ranks.join(ranks.choose_device(device), (exchange / "rendezvous").as_uri())
    report = work(place)
    if place.is_main:
        (exchange / "report").write_bytes(pickle.dumps(report))
    ranks.leave()


def _exit_with_parent() -> None:
    """Standard input is a pipe from the parent, and closes however the parent ends."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
