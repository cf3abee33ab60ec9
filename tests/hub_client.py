"""Runs the command against a stand-in Hub. The clients read HF_ENDPOINT at import, so it gets a process of its own."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import pytest
from support import invoke

import freqaudit.api  # noqa: F401  Imported later, the libraries would log to the first command's closed stream.
from freqaudit.base.redaction import redact_logs

TOKEN = "mirror-secret-0123456789"


def _start_client():
    redact_logs()
    time.sleep = lambda seconds: None  # The clients wait half a minute between them before giving up.


def run_command(arguments):
    done = invoke(*arguments)
    return done.exit_code, done.stdout, done.stderr


@contextmanager
def client_of(hub, home, **env):
    env = {"HF_ENDPOINT": hub.endpoint, "HF_HOME": home, "HF_HUB_CACHE": home / "hub", "HF_TOKEN": TOKEN} | env
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_client) as client:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (env | {"HF_UPDATE_DOWNLOAD_COUNTS": 0, "HF_HUB_DISABLE_TELEMETRY": 1}).items():
                patch.setenv(name, str(value))
            client.submit(int).result()
        yield client
