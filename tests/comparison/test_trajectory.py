"""Checkpoints of a training, on disk and as revisions on a stand-in Hub."""

import json
import shutil

import pandas as pd
import pytest
import transformers
from fine_tuning import PROCESSOR, STEPS, colours, make_trainer
from hub_client import client_of, run_command
from stand_in_hub import serve
from support import CLASSES, Logits, files_in, invoke, small_vit

import freqaudit
from freqaudit import InputError, Report
from freqaudit.audits.checkpoints import named_checkpoint
from freqaudit.contract.results import Checkpoint

PATHS = "interpolation-spectrum"
FEW_PAIRS = {"probes": [PATHS], "settings": {PATHS: {"pairs": 4}}, "progress": False}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("training")
    make_trainer(root / "colour-net", eval_strategy="no").train()
    colours(23, seed=2).save_to_disk(root / "colours")
    return root / "colour-net", root / "colours"


@pytest.fixture
def copied(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / "copy")


def pairs_of(report):
    return report.rows[PATHS][["kind", "id", "partner_id"]].drop_duplicates().to_numpy().tolist()


@pytest.mark.slow
def test_a_trainers_folder_gives_every_metric_against_the_step(trained, tmp_path):
    probes = ["--probe", "band-importance", "--probe", PATHS, "--set", f"{PATHS}.pairs=4"]
    done = invoke("run", trained[0], "--dataset", trained[1], *probes, "--out", tmp_path)
    assert done.exit_code == 0, done.output
    assert "Frequency bias at 3 checkpoints of colour-net" in done.stdout
    page = (tmp_path / "comparison.md").read_text()
    for name in ("clean_images", "band-importance", PATHS):
        assert f"(figures/{name}_over-training.png)" in page
    assert not [name for name, text in files_in(tmp_path).items() if str(trained[0].parent).encode() in text]

    comparison = freqaudit.compare([tmp_path])
    runs = {name: report.results for name, report in comparison.reports.items()}
    assert list(runs) == [f"checkpoint-{step}" for step in STEPS]
    assert len({results.dataset.content_hash for results in runs.values()}) == 1
    assert all(pairs_of(report) == pairs_of(comparison.first) for report in comparison.reports.values())
    plotted = comparison.trajectory.charts(runs, PATHS)
    assert [panel.title for panel in plotted.figures[0].panels] == list(runs["checkpoint-8"].probes[PATHS].metrics)
    for row, step in zip(plotted.tables["steps of separation"], STEPS, strict=True):
        metric = runs[f"checkpoint-{step}"].probes[PATHS].metrics["separation"]
        assert (row["x"], row["y0"], row["y0_low"], row["y0_high"]) == (step, metric.value, metric.low, metric.high)
    alone = freqaudit.audit(trained[0] / "checkpoint-16", trained[1], **FEW_PAIRS, allow_chance=True)
    assert alone.results.probes[PATHS] == runs["checkpoint-16"].probes[PATHS]


@pytest.mark.slow
def test_without_labels_the_last_checkpoint_chooses_the_pairs(trained, copied):
    make_trainer(copied).save_model(copied / "checkpoint-0")
    comparison = freqaudit.audit(copied, trained[1], no_labels=True, **FEW_PAIRS)
    first, last = (
        freqaudit.audit(copied / f"checkpoint-{n}", trained[1], no_labels=True, **FEW_PAIRS) for n in (0, 24)
    )
    assert pairs_of(first) != pairs_of(last)
    assert all(pairs_of(report) == pairs_of(last) for report in comparison.reports.values())
    assert comparison.difference("checkpoint-24", "checkpoint-0", PATHS, "separation").paired
    with pytest.raises(InputError, match="places from 0 to 22"):
        freqaudit.audit(*trained, probes=[PATHS], settings={PATHS: {"within_class": [[0, 23]]}})


@pytest.mark.slow
def test_only_the_last_checkpoint_must_beat_chance(tmp_path, trained):
    untrained = make_trainer(tmp_path).model
    untrained.classifier[1].bias.data[0] = 100
    images = colours(90, seed=3)
    for steps, is_refused in [((0, 24), False), ((24, 100), True)]:
        folder = tmp_path / str(is_refused)
        shutil.copytree(trained[0] / "checkpoint-24", folder / "checkpoint-24")
        untrained.save_pretrained(folder / f"checkpoint-{sum(steps) - 24}")
        PROCESSOR.save_pretrained(folder)  # Beside the checkpoints, and not in that one.
        if is_refused:
            with pytest.raises(InputError, match="chance level"):
                freqaudit.audit(folder, images, probes=[Logits()])
        else:
            assert freqaudit.audit(folder, images, probes=[Logits()]).first.results.baseline.accuracy.value == 1 / 3


@pytest.mark.slow
def test_an_early_checkpoint_may_confuse_classes_that_are_matched_by_index(trained, tmp_path):
    model = transformers.AutoModelForImageClassification.from_pretrained(trained[0] / "checkpoint-24")
    model.config.id2label = {index: f"LABEL_{index}" for index in range(3)}
    for step in (2, 1):
        model.save_pretrained(tmp_path / f"checkpoint-{step}")
        for weight in model.classifier.parameters():
            weight.data = weight.data.roll(1, 0)
    images = colours(60, seed=3).map(lambda name: {"label": str(CLASSES.index(name))}, input_columns="label")
    options = {"probes": [Logits()], "processor": PROCESSOR}
    with pytest.raises(InputError, match="wrong order"):
        freqaudit.audit(tmp_path / "checkpoint-1", images, allow_chance=True, **options)
    early, last = freqaudit.audit(tmp_path, images, **options).reports.values()
    assert early.results.baseline.accuracy.value < 0.1 < 0.9 < last.results.baseline.accuracy.value


@pytest.mark.slow
def test_a_folder_with_the_final_model_gives_that_unless_checkpoints_are_asked_for(trained, copied, caplog):
    shutil.copytree(copied / "checkpoint-24", copied, dirs_exist_ok=True)
    assert isinstance(freqaudit.audit(copied, trained[1], probes=[Logits()]), Report)
    assert "To audit its 3 checkpoints, pass --checkpoints" in caplog.text
    assert len(freqaudit.audit(copied, trained[1], probes=[Logits()], checkpoints=True).reports) == 3
    with pytest.raises(InputError, match="--checkpoints takes a Trainer's output folder"):
        freqaudit.audit(copied / "checkpoint-8", checkpoints=True)


@pytest.mark.slow
def test_checkpoints_left_by_an_earlier_training_are_refused(trained, copied):
    make_trainer(copied, eval_strategy="no", max_steps=8, learning_rate=0.001).train()
    with pytest.raises(InputError, match="checkpoint-8 and checkpoint-16 are from different trainings"):
        freqaudit.audit(copied, trained[1])


def at(report, training, step):
    model = report.results.model.model_copy(update={"checkpoint": Checkpoint.of(training, f"step-{step}", step)})
    return Report(report.results.model_copy(update={"model": model}), report.rows)


def test_each_training_is_a_curve_of_its_own_and_many_checkpoints_stay_readable():
    report = freqaudit.audit(
        small_vit(),
        colours(5, seed=0),
        processor=type(PROCESSOR)(size=64),
        probes=[Logits()],
        no_labels=True,
        step=3,
    )
    assert report.results.model.checkpoint.step == 3
    assert freqaudit.compare([at(report, "a/out", 1), at(report, "b/out", 2)]).trajectory is None
    two = freqaudit.compare([at(report, name, step) for name in ("a/out", "b/out") for step in (20, 10)])
    assert [len(runs) for runs in two.trajectory.trainings.values()] == [2, 2]
    assert [two.trajectory.position(run) for run in two.trajectory.trainings["out (2)"]] == [10, 20]
    many = freqaudit.compare([at(report, "out", step) for step in range(41)])
    assert many.shown(5) == [f"step-{step}" for step in (0, 10, 20, 30, 40)]
    with pytest.raises(InputError, match="2 to 24 models or 200 checkpoints, not 41"):
        freqaudit.compare([at(report, f"out-{number}", 1) for number in range(41)])


@pytest.mark.parametrize(
    ("revision", "step"),
    [
        ("step1000", 1000),
        ("checkpoint-20", 20),
        ("run2-Step_5", 5),
        ("step10k", None),
        ("step1.5k", None),
        ("v2", None),
    ],
)
def test_a_step_is_read_from_a_revisions_name_only_where_it_is_plain(revision, step):
    assert named_checkpoint(f"owner/model@{revision}").step == step


@pytest.mark.slow
def test_hub_revisions_get_their_steps_from_names_commits_or_the_trainers_state(trained, tmp_path):
    with serve() as hub, client_of(hub, tmp_path / "hf") as client:

        def publish(step, branch, with_state=False):
            files = files_in(trained[0] / f"checkpoint-{step}")
            kept = {name: files[name] for name in files if name.endswith((".safetensors", "config.json"))}
            state = {"trainer_state.json": json.dumps({"global_step": step}).encode()} if with_state else {}
            return hub.publish("owner/net", kept | state, branch)

        def steps(*revisions):
            out = tmp_path / revisions[0]
            models = [f"owner/net@{revision}".removesuffix("@main") for revision in revisions]
            command = ["run", *models, "--dataset", trained[1], "--probe", "robust-ratio", "--out", out]
            status, printed, messages = client.submit(run_command, command).result()
            assert status == 0, messages
            return printed, pd.read_csv(out / "comparison.csv").drop_duplicates("model")["step"].tolist()

        publish(8, "step-8"), publish(24, "main", with_state=True)
        commit = publish(16, "middle")
        printed, _ = steps("middle", "main")
        assert "at 2 revisions of net" in printed
        hub.titles[commit] = "Training in progress, step 16"
        printed, found = steps(commit, "step-8", "main")
        assert ("at 3 checkpoints of net" in printed, found) == (True, [16, 8, 24])
