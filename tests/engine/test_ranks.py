"""Real processes. A result must not depend on how the work was split."""

import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import datasets
import psutil
import pytest
import torch
from support import HELPERS, LIGHT, LIGHT_OPTIONS, assert_same_audit, run_module

import freqaudit
from freqaudit import InputError, Report
from freqaudit.engine.ranks import launch
from freqaudit.engine.ranks.group import count_processes

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


@pytest.fixture(scope="module")
def inputs(timm_folder, images_folder):
    return timm_folder, images_folder


@pytest.fixture(scope="module")
def alone(inputs):
    report = freqaudit.audit(*inputs, settings=LIGHT, device="cpu")
    assert report.results.dataset.images == 23
    assert 0 < report.rows["fourier-sensitivity"]["correct"].mean() < 1  # Else there is nothing to compare.
    return report


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [1, 5, 64])
def test_batch_size_changes_nothing(inputs, alone, batch_size):
    assert_same_audit(alone, freqaudit.audit(*inputs, settings=LIGHT, device="cpu", batch_size=batch_size))


def test_other_probes_change_nothing_but_the_seed_does(inputs, alone):
    for name in ("robust-ratio", "fourier-sensitivity"):
        single = freqaudit.audit(*inputs, probes=[name], settings=LIGHT, device="cpu")
        assert single.results.probes[name] == alone.results.probes[name]
    reseeded = freqaudit.audit(*inputs, probes=[name], settings=LIGHT, device="cpu", seed=1)
    assert not reseeded.rows[name]["u"].equals(alone.rows[name]["u"])


@pytest.mark.parametrize(
    "launcher",
    [
        "freqaudit run --processes 2",
        "torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 "
        "--local-addr 127.0.0.1 -m freqaudit run",
        "accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 -m freqaudit run",
    ],
    ids=["own", "torchrun", "accelerate"],
)
@pytest.mark.slow
def test_two_cpu_ranks_give_the_result_of_one(launcher, inputs, alone, tmp_path):
    options = ["--dataset", inputs[1], "--device", "cpu", "--batch-size", 5, "--out", tmp_path, *LIGHT_OPTIONS]
    done = run_module(*launcher.split(), inputs[0], *options, env=LOOPBACK)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Frequency bias of") == 1
    together = Report.load(tmp_path)
    assert together.results.run.processes == 2
    assert_same_audit(alone, together)
    assert together.results.run.forward_passes == alone.results.run.forward_passes


@pytest.mark.slow
class TestUnderALauncher:
    @pytest.fixture(scope="class")
    @staticmethod
    def folder(inputs, tmp_path_factory):
        folder = tmp_path_factory.mktemp("ranks")
        images = datasets.load_dataset("imagefolder", data_dir=inputs[1], split="train")
        images.map(lambda row: {"image": row["image"].copy()}).to_parquet(folder / "stream" / "test.parquet")
        launcher = "--nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
        script = HELPERS / "launched_rank.py"
        done = run_module(
            "torch.distributed.run", *launcher.split(), script, *inputs, folder / "stream", folder, env=LOOPBACK
        )
        assert done.returncode == 0, done.stderr
        return folder

    @pytest.fixture
    def seen(self, folder):
        ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
        return {name: [rank.get(name) for rank in ranks] for name in ranks[0] | ranks[1]}

    def test_two_gpus_talk_over_gloo_and_give_the_result_of_one_cpu(self, folder, seen, alone):
        assert (seen["ran on"], seen["backends"]) == (["cuda (pretend)"] * 2, [["gloo"]] * 2)
        assert_same_audit(alone, Report.load(folder / "gpus"))

    def test_one_rank_of_a_machine_opens_the_dataset(self, seen):
        assert (seen["listings"], seen["streamed"]) == ([1, 0], [23, 23])

    def test_a_refusal_on_one_rank_ends_all_with_its_cause(self, seen):
        assert seen["model"] == ["./absent is not a folder with a config.json. Name a saved model or a Hub id."] * 2
        assert [message[:18] for message in seen["device"]] == ["There is no cuda:5"] * 2

    def test_the_callers_own_group_may_come_later_and_is_not_used(self, seen):
        assert (seen["left as it was"], seen["beside a group"], seen["total"]) == ([True] * 2, [2, 2], [2, 2])

    def test_each_rank_decodes_on_its_share_of_the_cores(self, seen):
        assert seen["threads"] == [6, 6]


def test_ranks_meet_on_loopback_whatever_it_is_called_and_leave_stdin_alone(monkeypatch, tmp_path):
    def at(address):
        return [SimpleNamespace(address=address)]

    interfaces = {"Ethernet": at("192.0.2.7"), "Loopback Pseudo-Interface 1": at("127.0.0.1")}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    monkeypatch.setattr(subprocess, "Popen", lambda command, **options: options)
    options = launch._start(tmp_path, 0, 2)
    assert (options["env"]["GLOO_SOCKET_IFNAME"], options["stdin"]) == (
        "Loopback Pseudo-Interface 1",
        subprocess.DEVNULL,
    )


@pytest.mark.slow
def test_a_rank_may_have_no_image(inputs):
    options = {"limit": 1, "resolution": 16, "device": "cpu"}
    assert_same_audit(freqaudit.audit(*inputs, **options), freqaudit.audit(*inputs, processes=2, **options))


PARENT_THAT_DIES = """
import os, signal, sys, threading
from freqaudit.engine.ranks import launch

parent, moment = os.getpid(), sys.argv[1]

def work_for_ever(ranks):
    ranks.meet()
    if moment == "while they work" and ranks.is_main:
        os.kill(parent, signal.SIGKILL)
    threading.Event().wait()

if moment == "while they start":
    launch._wait = lambda *_: signal.raise_signal(signal.SIGKILL)
launch.launch(work_for_ever, "cpu", 2)
"""
SECONDS_BEFORE_GIVING_UP = 600  # Only a test that fails waits for this.


@pytest.mark.parametrize("moment", ["while they start", "while they work"])
@pytest.mark.slow
def test_ranks_end_when_their_parent_is_killed(moment, tmp_path):
    command = [sys.executable, "-c", PARENT_THAT_DIES, moment]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, start_new_session=True) as parent:
        try:
            # The ranks inherit the pipe, so it closes only when the last of them has ended.
            parent.communicate(timeout=SECONDS_BEFORE_GIVING_UP)
        except BaseException:
            os.killpg(parent.pid, signal.SIGKILL)
            raise
    assert parent.returncode == -signal.SIGKILL


def test_the_default_is_one_process_for_each_visible_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    assert [count_processes(None, torch.device(name)) for name in ("cuda", "cuda:1", "cpu")] == [4, 1, 1]
    with pytest.raises(InputError, match="5 processes need a GPU each"):
        count_processes(5, torch.device("cuda"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_every_gpu_together_gives_the_result_of_the_cpu(inputs, alone):
    report = freqaudit.audit(*inputs, settings=LIGHT)
    assert report.results.run.device.startswith("cuda")
    assert report.results.run.processes == torch.cuda.device_count()
    assert_same_audit(alone, report)
