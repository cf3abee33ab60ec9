"""What speed rests on, by counting. benchmarks/speed.py does the timing."""

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from support import LIGHT, Logits, assert_same_audit, invoke, recorded_logits, textures
from torch import nn

import freqaudit
from freqaudit import Report
from freqaudit.engine.images import cache
from freqaudit.engine.sweeps import jobs
from freqaudit.testing import audit_pixels, image_dataset


@pytest.fixture
def decodes(monkeypatch):
    opened, real = Counter(), Image.open

    def counting(file):
        image = real(file)
        if image.format == "PNG":  # A probe opens JPEG files of its own.
            opened[file.getvalue()] += 1
        return image

    monkeypatch.setattr(Image, "open", counting)
    return opened


@pytest.mark.slow
@pytest.mark.parametrize("resolution", [None, 16])
def test_each_image_is_decoded_once(resolution, timm_folder, images_folder, decodes):
    freqaudit.audit(timm_folder, images_folder, settings=LIGHT, resolution=resolution, device="cpu")
    assert list(decodes.values()) == [1] * 23


@pytest.mark.slow
def test_images_that_do_not_fit_the_cache_give_the_same_result(timm_folder, images_folder, decodes, monkeypatch):
    cached = freqaudit.audit(timm_folder, images_folder, settings=LIGHT, device="cpu")
    decodes.clear()
    monkeypatch.setattr(cache, "MOST_BYTES", 10 * 3 * 32 * 32)
    assert_same_audit(cached, freqaudit.audit(timm_folder, images_folder, settings=LIGHT, device="cpu"))
    assert list(decodes.values()).count(1) == 10


def test_batches_are_filled_across_perturbations():
    module, sizes = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), []
    module.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    settings = {"band-importance": {"bands": 11}}
    audit_pixels(module, image_dataset(textures(1)), probes=["band-importance"], settings=settings, batch_size=4)
    assert sizes[-3:] == [4, 4, 3]


def test_each_gives_every_tensor_its_own_logits_whatever_their_sizes():
    class Uneven(Logits):
        def measure(self, batch, model):
            variants = [
                torch.rand(count, 3, side, side) for count, side in [(3, 32), (0, 32), (9, 32), (2, 20), (0, 32)]
            ]
            for images, logits in zip(variants, model.each(variants), strict=True):
                torch.testing.assert_close(logits, images.mean(dim=(2, 3)))
            yield {"checked": True}

    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    assert audit_pixels(module, image_dataset(textures(1)), probes=[Uneven()], batch_size=5).failures == {}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_is_not_synchronised_for_each_batch(timm_folder, images_folder, monkeypatch):
    attempt = jobs._attempt

    def forbidding_waits(compute, items, *others):
        # A sweep's first batch, of one image, also copies its masks to the device.
        torch.cuda.set_sync_debug_mode("error" if len(items) > 1 else "default")
        try:
            return attempt(compute, items, *others)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(jobs, "_attempt", forbidding_waits)
    assert freqaudit.audit(timm_folder, images_folder, settings=LIGHT, device="cuda:0", batch_size=4).failures == {}


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_is_recorded_and_kept_from_probes_that_require_fp32(
    precision, timm_folder, images_folder, tmp_path
):
    options = {"probes": [Logits(), "interpolation-spectrum"], "settings": LIGHT, "no_labels": True, "out": tmp_path}
    full = freqaudit.audit(timm_folder, images_folder, **options)
    half = freqaudit.audit(timm_folder, images_folder, precision=precision, **options)
    assert 1e-5 < np.abs(recorded_logits(half) - recorded_logits(full)).max() < 0.2
    assert half.results.probes["interpolation-spectrum"] == full.results.probes["interpolation-spectrum"]
    assert half.results.run.forward_passes == 23  # The fp32 rows were reused, and only those.
    assert (half.results.run.precision, half.results.probes["logits"].precision) == (precision, precision)
    assert f"--precision {precision}" in half.section
    assert "**interpolation-spectrum** (version 1; in fp32" in half.section


@pytest.mark.slow
def test_a_dry_run_counts_the_passes_and_writes_nothing(timm_folder, images_folder, tmp_path):
    command = ["run", timm_folder, "--dataset", images_folder, "--device", "cpu", "--out", tmp_path / "run"]
    done = invoke(*command, "--dry-run")
    assert (done.exit_code, list(tmp_path.iterdir())) == (0, [])
    table = {
        line.split()[0]: line.partition("±")[0].split()[-2] for line in done.stdout.splitlines() if line.count(":") == 2
    }
    assert [table[name] for name in ("clean", "band-importance", "robust-ratio", "fourier-sensitivity")] == [
        "23",
        "115",
        "0",
        "345",
    ]
    assert invoke(*command).exit_code == 0
    assert int(table["in"].replace(",", "")) == pytest.approx(
        Report.load(tmp_path / "run").results.run.forward_passes, rel=0.05
    )


ALLOCATION = """
import ctypes, sys, torch, freqaudit, freqaudit.cli
if sys.argv[1] == "command":
    sys.argv[1:] = ["probes"]
    try: freqaudit.cli.main()
    except SystemExit: pass
else:
    threads = torch.get_num_threads()
    freqaudit.audit(sys.argv[2], probes=["band-importance"], limit=3)
    assert torch.get_num_threads() == threads
block = torch.empty(2**27, dtype=torch.uint8)
start, end = (int(n, 16) for n in next(l for l in open("/proc/self/maps") if "[heap]" in l).split()[0].split("-"))
libc = ctypes.CDLL(None); libc.sbrk.restype = ctypes.c_void_p
print(start <= block.data_ptr() < libc.sbrk(0))
"""


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux")
@pytest.mark.parametrize(("caller", "keeps_memory"), [("command", "True"), ("python", "False")])
@pytest.mark.slow
def test_only_the_command_retunes_the_allocator(caller, keeps_memory, timm_folder):
    done = subprocess.run([sys.executable, "-c", ALLOCATION, caller, timm_folder], capture_output=True, text=True)
    assert done.stdout.split()[-1:] == [keeps_memory], done.stderr
