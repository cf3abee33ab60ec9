"""`check_probe` passes the core probes, and names each fault."""

import itertools

import numpy as np
import pytest
import torch

from freqaudit import Probe, Section, stats
from freqaudit.registry.selection import CORE_PROBES, discover
from freqaudit.testing import check_probe

pytestmark = pytest.mark.slow

REMEMBERED = {}


class Sound(Probe):
    name = "brightness"

    def measure(self, batch, model):
        yield {"value": batch.images.mean(dim=(1, 2, 3))}

    def summarize(self, rows):
        return Section(finding="Measured.", metrics={"mean": stats.bootstrap(rows["value"], seed=0).metric()})


class Raises(Sound):
    def measure(self, batch, model):
        yield {"value": {}["key"]}


class ChangesImages(Sound):
    def measure(self, batch, model):
        batch.images *= 0.5
        return super().measure(batch, model)


class ChangesWeights(Sound):
    def measure(self, batch, model):
        model.module.head.bias.zero_()
        return super().measure(batch, model)


class Unseeded(Sound):
    def measure(self, batch, model):
        yield {"value": np.random.default_rng().random(len(batch))}


class UsesTheBatchMean(Sound):
    def measure(self, batch, model):
        yield {"value": (batch.images - batch.images.mean(dim=0)).std(dim=(1, 2, 3))}


class UsesACpuTensor(Sound):
    def measure(self, batch, model):
        yield {"value": (batch.images * torch.ones(3, 1, 1)).mean(dim=(1, 2, 3))}


class ReadsEachBatch(Sound):
    def measure(self, batch, model):
        yield {"value": batch.images.cpu().numpy().mean(axis=(1, 2, 3))}


class SummarisesFromMemory(Sound):
    def collect(self, run):
        rows = super().collect(run)
        REMEMBERED["images"] = len(run)
        return rows

    def summarize(self, rows):
        return Section(finding=f"There are {REMEMBERED['images']} images.")


class CountsImages(Sound):
    def collect(self, run):
        REMEMBERED["counter"] = itertools.count()
        return super().collect(run)

    def measure(self, batch, model):
        yield {"value": torch.tensor([next(REMEMBERED["counter"]) for _ in batch.ids])}


class CollectsASideEffect(Sound):
    def collect(self, run):
        REMEMBERED["height"] = 1
        rows = super().collect(run)
        return rows.assign(value=rows["value"] / REMEMBERED["height"])

    def measure(self, batch, model):
        REMEMBERED["height"] = batch.shape[0]
        return super().measure(batch, model)


def test_a_probe_that_makes_a_gpu_wait_passes_with_a_warning():
    with pytest.warns(
        UserWarning, match=r"brightness makes a GPU wait for each batch, at \S+test_check_probe.py:\d+\."
    ):
        check_probe(ReadsEachBatch())


@pytest.mark.filterwarnings("error:.*makes a GPU wait")
@pytest.mark.parametrize("name", CORE_PROBES)
def test_the_core_probes_are_sound(name):
    assert check_probe(discover()[name].item).rows[name]["id"].nunique() > 5


@pytest.mark.parametrize(
    ("probe", "message"),
    [
        (Raises, "fails: KeyError: 'key'"),
        (ChangesImages, "changes its inputs. It alters batch.images. Work on a copy"),
        (ChangesWeights, "changes its inputs. It alters the model's head.bias"),
        (Unseeded, "gives another result each time.*batch.generators"),
        (UsesTheBatchMean, "depends on the batch size. With batches of 1.*the column 'value' has .* for image 1"),
        (UsesACpuTensor, "does not work on a GPU.*on the same device.*batch.on_device"),
        (SummarisesFromMemory, "does not summarise from its stored rows.*'There are 6 images.' as finding"),
        (CountsImages, "depends on how the images are shared among processes. On two processes, the column 'value'"),
        (CollectsASideEffect, "does not survive a resume. With all of its rows stored, the column 'value'"),
    ],
)
def test_a_fault_is_named_in_the_authors_terms(probe, message):
    with pytest.raises(AssertionError, match=f"^brightness {message}"):
        check_probe(probe())
