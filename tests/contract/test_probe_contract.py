"""The probe contract, as a plugin author meets it."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import Logits, brightest_channel, cosine, textures
from torch import nn

from freqaudit import AuditError, InputError, PerturbationProbe, RowsByImage
from freqaudit.testing import WaveDetector, audit_pixels, image_dataset


def test_a_perturbation_gets_its_drops_in_the_order_of_its_levels():
    class Adds(PerturbationProbe):
        name = "adds"
        level_name = "wave"

        def perturb(self, batch):
            yield "read", batch.images + 0.2 * batch.on_device(cosine(2, 3, batch.shape)[:, :, 0]).float()
            yield "ignored", batch.images + 0.2 * batch.on_device(cosine(3, 2, batch.shape)[:, :, 0]).float()

    model, images = WaveDetector(2, 3, 0.1), image_dataset(textures(11))
    result = audit_pixels(model, images, probes=[Adds()], batch_size=4).results.probes["adds"]
    assert [(row["level"], row["drop"]) for row in result.tables["levels"]] == [("read", 1), ("ignored", 0)]
    values = {name: metric.value for name, metric in result.metrics.items()}
    assert values == {"max_drop": 1, "drop_read": 1, "drop_ignored": 0, "min_accuracy": 0}
    assert result.finding == "Agreement falls from 100% to 0% at wave read, and is 100% at wave ignored."
    assert audit_pixels(model, images, probes=[Adds()], dry_run=True).passes["adds"] == 22


def test_a_probe_can_take_gradients_and_activations_while_the_weights_stay_frozen():
    class Gradient(Logits):
        def measure(self, batch, model):
            images = batch.images.clone().requires_grad_()
            with model.capture("0") as activations:
                logits = model(images)
            (gradient,) = torch.autograd.grad(batch.margin(logits).sum(), images)
            assert not any(weight.requires_grad for weight in model.module.parameters())
            assert not model(batch.images).requires_grad
            yield {"length": gradient.flatten(1).norm(dim=1), "first": torch.cat(activations)[:, 0]}

    module, pixels = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 2)), np.round(textures(5, (8, 8)) * 255) / 255
    with torch.inference_mode():
        rows = audit_pixels(module, image_dataset(pixels), probes=[Gradient()], batch_size=2).rows["logits"]
    assert rows["length"].tolist() == pytest.approx([module[1].weight.diff(dim=0).norm().item()] * 5, rel=1e-5)
    assert rows["first"].tolist() == pytest.approx(pixels[:, 0, 0, 0], abs=1e-6)


def test_a_reduction_of_one_layers_raw_calls_is_refused_and_not_ignored():
    class Reduces(Logits):
        def measure(self, batch, model):
            with model.capture("0", reduce=lambda name, output: output.mean(dim=1)):
                yield from super().measure(batch, model)

    report = audit_pixels(brightest_channel(), image_dataset(textures(3)), probes=[Reduces()])
    assert "needs a list of layers" in str(report.failures["logits"])


def test_several_layers_are_captured_with_a_row_for_each_image():
    class Layers(Logits):
        def measure(self, batch, model):
            with model.capture(["3", "1", "1:input", "2"], lambda name, output: output[:, 0]) as captured:
                list(model.each([batch.images, batch.images[:1], 1 - batch.images]))
            assert list(captured) == ["1:input", "1", "3"]
            with pytest.raises(AuditError, match="'2' runs 2 times"):
                captured["2"]
            yield {"inverted": captured["1:input"][-len(batch) :], "before_relu": captured["1"][: len(batch)]}

    relu, pixels = nn.ReLU(inplace=True), np.round(textures(7, (8, 8)) * 255) / 255
    module = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 2), relu, nn.Linear(2, 2), relu)
    module[1].bias.data -= 9
    rows = audit_pixels(module, image_dataset(pixels), probes=[Layers()], batch_size=4).rows["logits"]
    expected = module[:2](torch.tensor(pixels).permute(0, 3, 1, 2).float())[:, 0]
    assert rows["before_relu"].tolist() == pytest.approx(expected.tolist(), abs=1e-5)
    assert rows["inverted"].tolist() == pytest.approx(1 - pixels[:, 0, 0, 0], abs=1e-6)


@pytest.mark.parametrize(("columns", "cause"), [({"wide": np.zeros((3, 2))}, "shape"), ({"label": 1}, "added by")])
def test_bad_columns_are_explained(columns, cause):
    class Faulty(Logits):
        def measure(self, batch, model):
            yield columns

    report = audit_pixels(brightest_channel(), image_dataset(textures(3)), probes=[Faulty()])
    assert cause in str(report.failures["logits"])


def test_bad_settings_are_refused_before_any_probe_measures():
    class MustNotRun(Logits):
        def measure(self, batch, model):
            pytest.fail("measured")

    options = {"probes": [MustNotRun(), "band-importance"], "settings": {"band-importance": {"bands": 99}}}
    with pytest.raises(InputError, match="only 32 radii"):
        audit_pixels(brightest_channel(), image_dataset(textures(3)), **options)


def test_an_audit_leaves_the_callers_module_and_process_as_they_were():
    class Precision(Logits):
        def measure(self, batch, model):
            yield {"conv": torch.backends.cudnn.conv.fp32_precision, "dtype": str(model(batch.images).dtype)}

    module = nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), *brightest_channel())
    images, state = image_dataset(textures(3)), torch.get_rng_state()
    with torch.autocast("cpu"):
        rows = audit_pixels(module, images, probes=[Precision()]).rows["logits"]
    assert rows[["conv", "dtype"]].iloc[0].tolist() == ["ieee", "torch.float32"]
    assert torch.backends.cudnn.allow_tf32
    assert module.training
    assert module[0].weight.requires_grad
    assert module[1].num_batches_tracked == 0
    assert torch.equal(state, torch.get_rng_state())


def test_a_variant_that_is_made_in_pieces_gives_the_logits_of_the_whole():
    class InPieces(Logits):
        def measure(self, batch, model):
            shifts, sizes = torch.rand(37, 3, 1, 1), []

            def add(image, shift):
                sizes.append(len(shift))
                return image + shift

            made, whole = model.each([(add, batch.images, shifts), batch.images + shifts])
            yield {"gap": (made - whole).abs().max(), "largest": max(sizes), "made": len(made)}

    report = audit_pixels(brightest_channel(), image_dataset(textures(1)), probes=[InPieces()], batch_size=16)
    assert report.rows["logits"][["gap", "largest", "made"]].iloc[0].tolist() == [pytest.approx(0, abs=1e-6), 2, 37]


def test_rows_by_image_sorts_images_keeps_the_order_of_levels_and_refuses_gaps():
    rows = pd.DataFrame({"id": list("bbaa"), "level": [9, 1, 1, 9], "x": [1, 2, 3, 4], "clean_correct": [0, 0, 1, 1]})
    rows.attrs = {"labelled": True, "shape": (8, 8), "seed": 0, "classes": 2}
    by_image = RowsByImage(rows, "level")
    assert (by_image["x"].tolist(), by_image.clean.tolist()) == ([[4, 3], [1, 2]], [[1], [0]])
    for faulty in (rows[:3], rows.assign(level=1)):
        with pytest.raises(AuditError, match="exactly one row for each level"):
            RowsByImage(faulty, "level")


def test_work_that_cannot_be_hashed_says_that_it_will_not_resume(caplog):
    class Unhashable(Logits):
        def collect(self, run):
            return run.sweep(lambda batch, model, lock: self.measure(batch, model), lock=(n for n in ()))

    assert not audit_pixels(brightest_channel(), image_dataset(textures(3)), probes=[Unhashable()]).failures
    assert "can't be resumed" in caplog.text
