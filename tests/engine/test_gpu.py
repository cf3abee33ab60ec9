"""The GPU path, on a pretend GPU: nothing breaks CUDA's rules, and the host does not wait for each batch."""

from typing import ClassVar

import numpy as np
import pytest
import torch
import transformers
from accelerate.state import AcceleratorState
from fine_tuning import make_trainer
from gpu_checks import assert_same_on_a_gpu_with_no_wait_for_each_batch
from support import LIGHT, Logits, small_vit, textures
from zero_shot_models import labelled, small_zero_shot

import freqaudit
from freqaudit import FrequencyAuditCallback
from freqaudit.registry.selection import discover
from freqaudit.testing import image_dataset, pretend_gpu

SETTINGS = LIGHT | {"critical-band": {"steps": 1}, "fourier-sensitivity": {"directions": 16}}


class TestThePretendGpu:
    RAISES: ClassVar = {
        "mixes": lambda there: there + torch.ones(3),
        "reads with NumPy": lambda there: np.asarray(there),
        "indexes the host's": lambda there: torch.ones(3)[there.long()],
        "uses the host's generator": lambda there: torch.rand(3, device=there.device, generator=torch.Generator()),
        "reads a copy too soon": lambda there: there.to("cpu", non_blocking=True).numpy(),
        "has weights on the host": lambda there: torch.nn.Linear(3, 1)(there),
    }
    WAITS: ClassVar = {
        "cpu": lambda there: there.cpu(),
        "item": lambda there: there.sum().item(),
        "if": lambda there: bool(there.any()),
        "mask": lambda there: there[there > 0],
        "list of indices": lambda there: there[[0, 1]],
        "plain copy": lambda there: torch.ones(3).to(there.device),
        "unpinned copy": lambda there: torch.ones(3).to(there.device, non_blocking=True),
        "new tensor": lambda there: torch.tensor([1.0], device=there.device),
    }

    @pytest.mark.parametrize("case", RAISES)
    def test_raises_for_code_that(self, case):
        with pretend_gpu(), pytest.raises((RuntimeError, TypeError), match=r"(?i)cuda|gpu"):
            self.RAISES[case](torch.ones(3, device="cuda"))

    @pytest.mark.parametrize("case", WAITS)
    def test_counts_a_wait_at_its_line(self, case):
        with pretend_gpu() as gpu:
            self.WAITS[case](torch.ones(3, device="cuda"))
        assert gpu.waits == {f"{__file__}:{self.WAITS[case].__code__.co_firstlineno}": 1}

    def test_allows_what_cuda_does(self):
        with pretend_gpu() as gpu:
            there = torch.ones(3).pin_memory().to("cuda", non_blocking=True) * torch.tensor(2.0)
            copy = there[1:].to("cpu", non_blocking=True)
            assert (there.device, gpu.waits) == (torch.device("cuda:0"), {})
            torch.cuda.synchronize()
            assert copy.tolist() == [2, 2]


@pytest.mark.slow
@pytest.mark.usefixtures("one_write_a_sweep")
class TestOnIt:
    @pytest.mark.parametrize("probe", discover())
    def test_every_probe(self, probe, timm_folder, images_folder):
        assert_same_on_a_gpu_with_no_wait_for_each_batch(
            timm_folder, images_folder, probes=[probe], settings=SETTINGS, limit=11
        )

    def test_enlarged_images_grouped_classes_and_the_pictures(self, tmp_path):
        images, processor = image_dataset(textures(7), list("abababa")), transformers.ViTImageProcessor(size=64)
        options = {"processor": processor, "label_map": {"a": [0, 1], "b": 2}, "allow_chance": True, "settings": LIGHT}
        assert_same_on_a_gpu_with_no_wait_for_each_batch(small_vit(), images, **options)
        with pretend_gpu():
            report = freqaudit.audit(small_vit(), images, out=tmp_path, **options | {"probes": ["all"]})
        assert report.examples
        assert not report.failures

    @pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
    def test_a_zero_shot_model(self, kind):
        model, processor = small_zero_shot(kind)
        options = {"processor": processor, "probes": [Logits(), "band-importance"], "allow_chance": True}
        assert_same_on_a_gpu_with_no_wait_for_each_batch(model, labelled(), **options)

    def test_a_dry_run(self, timm_folder, images_folder):
        with pretend_gpu():
            planned = freqaudit.audit(timm_folder, images_folder, batch_size=8, dry_run=True)
        assert planned.passes["band-importance"] == 115

    def test_the_callback(self, tmp_path, caplog):
        def train(batch_size):
            AcceleratorState._reset_state(reset_partial_state=True)
            with pretend_gpu() as gpu:
                quick = {"max_steps": 2, "eval_steps": 2, "save_strategy": "no", "dataloader_pin_memory": False}
                trainer = make_trainer(tmp_path / str(batch_size), use_cpu=False, optim="sgd", **quick)
                callback = FrequencyAuditCallback(trainer, settings=LIGHT, allow_chance=True, batch_size=batch_size)
                trainer.add_callback(callback)
                trainer.train()
                assert trainer.model.device == gpu.device
            assert callback.report.results.run.device == "cuda (pretend)"
            assert not callback.report.failures
            assert any("eval_freqaudit/accuracy" in entry for entry in trainer.state.log_history)
            return gpu.waits

        try:
            assert train(64) >= train(4)
        finally:
            AcceleratorState._reset_state(reset_partial_state=True)
        assert "failed" not in caplog.text


def test_the_parent_of_a_comparison_on_several_gpus_touches_none(
    timm_folder, cropping_folder, images_folder, monkeypatch
):
    def launch(work, device, processes):
        raise KeyboardInterrupt(processes)

    monkeypatch.setattr("freqaudit.audits.lifecycle.launch", launch)
    with pretend_gpu(index=7) as gpu, pytest.raises(KeyboardInterrupt, match="8"):
        freqaudit.audit([timm_folder, cropping_folder], images_folder)
    assert (gpu.operations, gpu.waits) == (0, {})
