"""Runs the command against a stand-in Hub. The clients read HF_ENDPOINT at import, so it gets a process of its own."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import pytest
from huggingface_hub import constants, hf_hub_download
from support import invoke

import freqaudit.api  # noqa: F401  Imported later, the libraries would log to the first command's closed stream.
from freqaudit import InputError, ModelRequest
from freqaudit.base.redaction import redact_logs
from freqaudit.models.loaders.load import load_model

TOKEN = "mirror-secret-0123456789"


def _start_client():
    redact_logs()
    time.sleep = lambda seconds: None  # The clients wait half a minute between them before giving up.


def run_command(arguments):
    done = invoke(*arguments)
    return done.exit_code, done.stdout, done.stderr


def download(repo, files):
    for file in files:
        hf_hub_download(repo, file)


def image_mean_of(repo, offline=False, **options):
    """Return the mean in the loaded model's preprocessing, or the message that refuses the model."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", offline)
        patch.setenv("HF_HUB_OFFLINE", str(int(offline)))  # PEFT reads the variable itself.
        try:
            return load_model(ModelRequest(repo, **options))[0].preprocessing["image_mean"]
        except InputError as refusal:
            return str(refusal)


@contextmanager
def client_of(hub, home, **env):
    env = {"HF_ENDPOINT": hub.endpoint, "HF_HOME": home, "HF_HUB_CACHE": home / "hub", "HF_TOKEN": TOKEN} | env
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_client) as client:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (env | {"HF_UPDATE_DOWNLOAD_COUNTS": 0, "HF_HUB_DISABLE_TELEMETRY": 1}).items():
                patch.setenv(name, str(value))
            client.submit(int).result()
        yield client
