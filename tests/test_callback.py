"""`FrequencyAuditCallback`, in real Trainer fine-tunes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers
from fine_tuning import PROCESSOR, STEPS, Careless, colours, make_trainer, training_state
from huggingface_hub import ModelCard
from huggingface_hub.utils import filter_repo_objects
from support import CLASSES, HELPERS, Logits, files_in, invoke, logits_of, recorded_logits, run_module, small_vit

import freqaudit
from freqaudit import FrequencyAuditCallback, InputError, Report
from freqaudit.audits.migration import has_weights
from freqaudit.models.weights import hash_with_names, named_weights_hash

pytestmark = pytest.mark.slow

QUICK = {"eval_strategy": "no", "save_strategy": "no"}


class Logger(transformers.TrainerCallback):
    """Stands where TensorBoard's does: before the callback, and told only of what the Trainer logs."""

    def __init__(self):
        self.entries = {}

    def on_log(self, args, state, control, logs, **_):
        self.entries.setdefault(state.global_step, {}).update(logs)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    colours(23, seed=2).save_to_disk(folder / "colours")
    trainer, logger = make_trainer(folder / "model"), Logger()
    trainer.add_callback(logger)
    probes = ["interpolation-spectrum", Careless()]
    callback = FrequencyAuditCallback(trainer, folder / "colours", probes=probes, final={"probes": None, "limit": 17})
    trainer.add_callback(callback)
    trainer.train()
    return trainer, callback, logger, training_state(trainer)


def test_training_is_as_it_would_have_been(tuned, tmp_path):
    plain = make_trainer(tmp_path)
    plain.train()
    assert tuned[3] == training_state(plain)


def test_each_evaluation_logs_the_audit_of_that_steps_weights(tuned):
    trainer, callback, logger, _ = tuned
    output = Path(trainer.args.output_dir)
    settings = {"interpolation-spectrum": {"pairs": 16}}
    for step in STEPS:
        again = freqaudit.audit(
            output / f"checkpoint-{step}", output.parent / "colours", probes=[*settings], settings=settings,
            allow_chance=True,
        ).results  # fmt: skip
        logged, separation = logger.entries[step], again.probes["interpolation-spectrum"].metrics["separation"]
        assert logged["eval_freqaudit/accuracy"] == again.baseline.accuracy.value
        assert logged["eval_freqaudit/interpolation-spectrum/separation"] == pytest.approx(separation.value)
        assert logged["eval_freqaudit/interpolation-spectrum/separation_low"] == pytest.approx(separation.low)
    assert pd.read_csv(callback.folder / "steps" / "comparison.csv")["step"].unique().tolist() == STEPS


def test_the_trainers_card_gets_a_section_that_verifies_and_no_image_would_be_uploaded(tuned):
    trainer, callback, *_ = tuned
    output = Path(trainer.args.output_dir)
    assert callback.report.results.dataset.images == 17
    trainer.save_model()
    trainer.create_model_card()
    card = ModelCard.load(output / "README.md")
    assert "### Training results" in card.text
    assert card.text.count("## Frequency bias") == 1
    assert "freqaudit.accuracy" in [result.metric_type for result in card.data.eval_results]
    verified = invoke("verify", output, "--dataset", output.parent / "colours")
    assert verified.exit_code == 0, verified.output
    uploaded = list(filter_repo_objects(files_in(output), ignore_patterns=["_*", "checkpoint-*"]))
    assert not [name for name in uploaded if name.endswith((".html", ".parquet"))]
    assert len([name for name in uploaded if name.endswith(".png")]) == 6


def test_two_ranks_train_as_they_would_have_and_audit_what_is_saved(tmp_path):
    launcher = "torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    script = HELPERS / "fine_tuning.py"
    done = run_module(
        *launcher.split(), "--local-addr", "127.0.0.1", script, tmp_path, env={"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(2))
    assert (first["with"], second["with"]) == (first["without"], second["without"])
    assert first["with"]["weights"] != second["with"]["weights"]  # Their batch norms differ.
    for step in STEPS:
        live = Report.load(tmp_path / "with" / "_freqaudit" / "steps" / f"step-{step}")
        saved = logits_of(tmp_path / "with" / f"checkpoint-{step}", colours(23, seed=2), allow_chance=True)
        assert live.results.run.processes == 2
        np.testing.assert_allclose(recorded_logits(live), saved, atol=1e-5)


def test_a_mixed_precision_training_is_audited_in_fp32_and_stays_mixed(tmp_path):
    trainer = make_trainer(tmp_path, bf16=True, **QUICK)
    trainer.add_callback(callback := FrequencyAuditCallback(trainer, probes=[Logits()]))
    trainer.train()
    trainer.save_model()
    exact = logits_of(tmp_path, colours(23, seed=2))
    np.testing.assert_allclose(recorded_logits(callback.report), exact, atol=1e-5)
    pixels = PROCESSOR(list(colours(23, seed=2)["image"]), return_tensors="pt").pixel_values
    assert np.abs(trainer.model.eval()(pixels).logits.detach().numpy() - exact).max() > 1e-3
    assert "training split" not in callback.report.section


def test_an_adapters_section_is_of_the_weights_that_it_saves(tmp_path):
    config = small_vit(id2label=dict(enumerate(CLASSES))).config
    config.image_size = 32
    transformers.ViTModel(config).save_pretrained(tmp_path / "backbone")
    base = transformers.ViTForImageClassification.from_pretrained(tmp_path / "backbone")
    adapter = peft.LoraConfig(
        r=2, target_modules="all-linear", exclude_modules="classifier", modules_to_save=["classifier"]
    )
    trainer = make_trainer(tmp_path / "adapter", peft.get_peft_model(base, adapter), **QUICK)
    trainer.add_callback(callback := FrequencyAuditCallback(trainer, probes=[Logits()], allow_chance=True))
    trainer.train()
    trainer.save_model()
    base.config.save_pretrained(tmp_path / "adapter")
    saved = freqaudit.audit(tmp_path / "adapter", colours(23, seed=2), probes=[Logits()], allow_chance=True)
    np.testing.assert_allclose(recorded_logits(callback.report), recorded_logits(saved), atol=1e-5)
    assert callback.report.results.model.weights_hash == saved.results.model.weights_hash
    live = trainer.model.get_base_model()
    as_first_released = hash_with_names(live.state_dict())
    assert as_first_released != named_weights_hash(live)
    assert has_weights(live, as_first_released)


def test_a_failed_audit_costs_no_training_and_changed_weights_get_no_section(tmp_path, caplog):
    trainer = make_trainer(tmp_path, save_strategy="no", eval_steps=16)
    trainer.add_callback(callback := FrequencyAuditCallback(trainer, probes=[Logits()]))
    (tmp_path / "_freqaudit").mkdir()  # An earlier training's.

    class Obstacle(transformers.TrainerCallback):
        def on_train_begin(self, *_, **__):
            callback.folder.mkdir()
            (callback.folder / "steps").touch()

    trainer.add_callback(Obstacle())
    assert trainer.train().global_step == STEPS[-1]
    assert "The audit at step 16 failed" in caplog.text
    assert callback.report.folder == tmp_path / "_freqaudit-2" / "final"
    assert "## Frequency bias" in (tmp_path / "README.md").read_text()
    with torch.no_grad():
        next(trainer.model.parameters()).mul_(2)
    trainer.create_model_card()
    assert "## Frequency bias" not in (tmp_path / "README.md").read_text()
    assert "the weights have changed" in caplog.text


def test_a_resumed_training_goes_on_in_the_same_trajectory(tmp_path):
    for steps, resumed in [(8, False), (16, True)]:
        trainer = make_trainer(tmp_path, max_steps=steps)
        trainer.add_callback(FrequencyAuditCallback(trainer, probes=[Logits()], allow_chance=True))
        trainer.train(resume_from_checkpoint=resumed)
    assert pd.read_csv(tmp_path / "_freqaudit" / "steps" / "comparison.csv")["step"].unique().tolist() == [8, 16]


def test_bad_input_is_refused_before_the_first_step(tmp_path):
    trainer = make_trainer(tmp_path)
    with pytest.raises(InputError, match="Make the Trainer first"):
        FrequencyAuditCallback(colours(3, seed=0))
    with pytest.raises(InputError, match="sets 'out' itself"):
        FrequencyAuditCallback(trainer, out=tmp_path)
    trainer.add_callback(FrequencyAuditCallback(trainer, probes=["band-importanse"]))
    with pytest.raises(InputError, match="Did you mean 'band-importance'"):
        trainer.train()
    assert trainer.state.global_step == 0
    trainer.eval_dataset = [{"pixel_values": None}]
    with pytest.raises(InputError, match="Give the callback a dataset"):
        FrequencyAuditCallback(trainer)
