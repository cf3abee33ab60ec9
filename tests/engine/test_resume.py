"""No work is lost, and no row is reused for other inputs."""

import hashlib
import itertools
import json
import math
import multiprocessing.connection
import os
import random
import resource
import shutil
import signal
import sys
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import (
    LIGHT,
    LIGHT_OPTIONS,
    PROJECT,
    Logits,
    assert_same_audit,
    files_in,
    install_plugin,
    invoke,
    run_module,
    save_image,
    textures,
)

import freqaudit
from freqaudit import AuditError, InputError, Report
from freqaudit.engine.sweeps import jobs
from freqaudit.engine.sweeps.store import Store
from freqaudit.report.layout import SUMMARY_FILES
from freqaudit.testing import WaveDetector, audit_pixels, image_dataset

# Real processes that start at once, since the libraries are imported before the fork.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["freqaudit.api", "freqaudit.probes", "support"])


def _command(arguments, largest_file, after_each_write):
    """Run the command so that it writes after every batch, and so that its batches don't depend on the machine."""
    from freqaudit.cli import main

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A test run in the background inherits "ignore".
    jobs.time = SimpleNamespace(monotonic=itertools.count(step=1e-6).__next__)
    jobs._SECONDS_BETWEEN_WRITES = 0
    if after_each_write:
        _call_after_each_write(after_each_write)
    if largest_file:  # Writes then fail as they do on a full disk.
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    sys.argv = ["freqaudit", *map(str, arguments)]
    main()


def _call_after_each_write(callback):
    """Have the run call back with the number of its writes so far. Polling its folder would depend on timing."""
    add = Store.add
    writes = itertools.count(1)

    def add_and_call(*arguments):
        file = add(*arguments)
        callback(next(writes))
        return file

    Store.add = add_and_call


def start(*arguments, largest_file=None, after_each_write=None):
    process = PROCESSES.Process(target=_command, args=(arguments, largest_file, after_each_write))
    process.start()
    return process


def record_in(shared, writes):
    shared.value = writes


def signal_itself(writes, *, number, at_write):
    if writes == at_write:
        signal.raise_signal(number)


def die_soon(writes, *, at_write, steps_later):
    """Kill this process so many calls and returns after a write, wherever in the code that is."""
    if writes != at_write:
        return
    steps = itertools.count()

    def count_down(*_):
        if next(steps) == steps_later:
            signal.raise_signal(signal.SIGKILL)

    sys.setprofile(count_down)


def report_and_hang(connection, writes):
    connection.send(writes)
    threading.Event().wait()


def stored_parts(out):
    return set(out.glob("rows/_resume/*/*.parquet"))


@pytest.fixture(scope="module")
def unbroken(timm_folder, images_folder):
    return freqaudit.audit(timm_folder, images_folder, settings=LIGHT, device="cpu")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def command(timm_folder, images_folder, out):
    return ["run", timm_folder, "--dataset", images_folder, "--device", "cpu", "--out", out, *LIGHT_OPTIONS]


@pytest.fixture
def audit(timm_folder, images_folder, out):
    def audit(model=timm_folder, dataset=images_folder, **options):
        return freqaudit.audit(model, dataset, **{"probes": [Logits()], "out": out, "device": "cpu"} | options)

    return audit


@pytest.mark.slow
def test_a_run_killed_at_ten_random_moments_always_resumes_to_the_same_result(command, out, unbroken):
    rng = random.Random(0)
    saved = []
    writes = PROCESSES.RawValue("i")
    start(*command, "--batch-size", 3, after_each_write=partial(record_in, writes)).join()
    for tenth in range(10):
        shutil.rmtree(out)
        last = math.ceil((tenth + rng.random()) / 10 * writes.value)
        die = partial(die_soon, at_write=last, steps_later=rng.randrange(5000))
        process = start(*command, "--batch-size", 3, after_each_write=die)
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert invoke(*command, "--batch-size", rng.choice([1, 3, 16])).exit_code == 0
        resumed = Report.load(out)
        assert_same_audit(unbroken, resumed)
        saved.append(unbroken.results.run.forward_passes - resumed.results.run.forward_passes)
    assert min(saved) > 0
    assert len(set(saved)) > 5


@pytest.mark.slow
def test_a_run_goes_on_with_another_number_of_processes(command, out, unbroken):
    die = partial(signal_itself, number=signal.SIGKILL, at_write=30)
    process = start(*command, "--batch-size", 3, after_each_write=die)
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert invoke(*command, "--processes", 2).exit_code == 0
    assert_same_audit(unbroken, Report.load(out))
    assert 0 < Report.load(out).results.run.forward_passes < unbroken.results.run.forward_passes
    assert invoke(*command).exit_code == 0
    assert Report.load(out).results.run.forward_passes == 0


def test_ctrl_c_keeps_even_the_rows_that_were_not_due_to_be_written(audit):
    class Interrupted(Logits):
        def measure(self, batch, model):
            if "INTERRUPT" in os.environ and batch.positions[0] >= 7:
                raise KeyboardInterrupt
            yield {"top": model(batch.images).argmax(dim=1)}

    probe = Interrupted()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INTERRUPT", "1")
        with pytest.raises(KeyboardInterrupt):
            audit(probes=[probe], batch_size=1)
    assert audit(probes=[probe]).results.run.forward_passes == 23 - 7


@pytest.mark.parametrize("fault", ["ctrl-c", "full while measuring", "full while saving"])
@pytest.mark.slow
def test_after_a_fault_the_same_command_goes_on(fault, command, out, unbroken):
    causes = {
        "ctrl-c": {"after_each_write": partial(signal_itself, number=signal.SIGINT, at_write=10)},
        "full while measuring": {"largest_file": 4000},
        "full while saving": {"largest_file": 40_000},
    }
    process = start(*command, **causes[fault])
    process.join()
    assert process.exitcode == (130 if fault == "ctrl-c" else 1)
    assert files_in(out).keys() <= {".gitignore"}
    done = invoke(*command)
    assert "passes are stored already" in done.stderr
    assert_same_audit(unbroken, Report.load(out))
    assert (Report.load(out).results.run.forward_passes == 0) == (fault == "full while saving")
    assert not list(out.rglob("*.draft"))


def test_slow_work_is_stored_every_few_seconds_whatever_the_batch_size(audit, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(jobs, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def measure(batch, model):
        clock[0] += 0.6 * len(batch)
        yield {"size": len(batch)}

    class Slow(Logits):
        def collect(self, run):
            return run.sweep(measure)

    assert audit(probes=[Slow()], batch_size=64).rows["logits"]["size"].max() == 4


@pytest.mark.slow
def test_damaged_parts_are_measured_again(audit, out):
    first = audit(probes=["band-importance"])
    for index, file in enumerate(sorted(stored_parts(out))):
        content = file.read_bytes()
        file.write_bytes(content[:100] if index % 2 else content[:60] + bytes(40) + content[100:])
    again = audit(probes=["band-importance"])
    assert_same_audit(first, again)
    assert again.results.run.forward_passes == first.results.run.forward_passes


@pytest.mark.slow
def test_adding_a_probe_runs_only_that_probe(audit):
    def passes(*probes, **settings):
        return audit(probes=probes, settings=LIGHT | {"band-importance": settings}).results.run.forward_passes

    assert passes("fourier-sensitivity") == 23 + 23 * 6
    assert passes("fourier-sensitivity", "band-importance") == 23 * 5
    assert passes("fourier-sensitivity", "band-importance", "robust-ratio") == 0
    assert passes("fourier-sensitivity", "band-importance", bands=4) == 23 * 4
    assert passes("fourier-sensitivity", "band-importance") == 0  # The replaced results were not lost.


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    config["pretrained_cfg"] |= changes.pop("pretrained_cfg", {})
    (folder / "config.json").write_text(json.dumps(config | changes))


@pytest.mark.parametrize("change", ["weights", "normalisation", "activation", "class names", "pixels", "seed", "size"])
@pytest.mark.slow
def test_changed_inputs_never_reuse_rows(change, audit, timm_folder, images_folder, tmp_path):
    model, images = shutil.copytree(timm_folder, tmp_path / "model"), shutil.copytree(images_folder, tmp_path / "data")
    options = {"probes": ["fourier-sensitivity"], "settings": LIGHT, "allow_chance": True}
    if change == "class names":
        options["label_map"] = {name: name for name in ("red", "green", "blue")}  # Or the swap would be refused.
    audit(model, images, **options)
    if change == "weights":
        weights = load_file(model / "model.safetensors")
        save_file(weights | {"fc.bias": weights["fc.bias"] + torch.arange(3)}, model / "model.safetensors")
    elif change == "normalisation":
        edit_config(model, pretrained_cfg={"std": [0.3] * 3})
    elif change == "activation":
        edit_config(model, model_args={"act_layer": "gelu"})
    elif change == "class names":
        edit_config(model, label_names=["green", "red", "blue"])
    elif change == "pixels":
        times = (images / "red" / "00.png").stat()
        save_image(images / "red" / "00.png", textures(1, seed=9)[0])
        os.utime(images / "red" / "00.png", ns=(times.st_atime_ns, times.st_mtime_ns))
    else:
        options |= {"seed": 1} if change == "seed" else {"resolution": 16}
    again = audit(model, images, overwrite=True, **options)
    assert again.results.run.forward_passes >= 23 * 6
    assert_same_audit(again, audit(model, images, out=None, **options))


def test_live_modules_without_weights_are_told_apart(out):
    def passes(*arguments):
        images, options = image_dataset(textures(3)), {"probes": [Logits()], "out": out, "overwrite": True}
        return audit_pixels(WaveDetector(*arguments), images, **options).results.run.forward_passes

    assert [passes(1, 2, 0.1), passes(1, 2, 0.1), passes(1, 3, 0.1)] == [3, 0, 3]


@pytest.mark.slow
def test_an_edited_probe_is_measured_again_and_another_process_reuses_the_rest(command, out, tmp_path):
    source = (PROJECT / "docs" / "plugins.md").read_text().split("```")[1].removeprefix("python")
    command += ["--probe", "blur", "--probe", "band-importance"]
    passes = []
    for text in (source, source.replace("<= radius", "< radius / 4")):
        shutil.rmtree(tmp_path / "site", ignore_errors=True)
        (tmp_path / "site").mkdir()
        install_plugin(tmp_path / "site", "freqaudit-blur", text)
        done = run_module("freqaudit", *command, env={"PYTHONPATH": str(tmp_path / "site")})
        assert done.returncode == 0, done.stderr
        passes.append(Report.load(out).results.run.forward_passes)
    assert passes == [23 * (1 + 4 + 5), 23 * 4]


class TestTheFolder:
    @pytest.mark.slow
    def test_in_use_is_refused_even_with_overwrite(self, command, out, audit):
        receiver, sender = PROCESSES.Pipe(duplex=False)
        process = start(*command, after_each_write=partial(report_and_hang, sender))
        try:
            assert multiprocessing.connection.wait([receiver, process.sentinel]) == [receiver]
            with pytest.raises(InputError, match="in use by another run"):
                audit(overwrite=True)
        finally:
            process.kill()
            process.join()
        assert audit().folder == out

    @pytest.mark.slow
    def test_of_another_model_or_dataset_needs_overwrite(self, audit, out, timm_folder, images_folder, tmp_path):
        audit(probes=["band-importance"])
        (out / "figures" / "mine.png").write_text("mine")
        before, parts = files_in(out), stored_parts(out)
        model, images = tmp_path / timm_folder.name, tmp_path / images_folder.name
        edit_config(shutil.copytree(timm_folder, model), pretrained_cfg={"std": [0.3] * 3})
        save_image(shutil.copytree(images_folder, images) / "red" / "00.png", textures(1, seed=9)[0])
        with pytest.raises(InputError, match=r"another model.*--overwrite"):
            audit(model)
        with pytest.raises(InputError, match=r"another dataset.*--overwrite"):
            audit(dataset=images)
        assert files_in(out) == before
        audit(dataset=images, overwrite=True)
        assert files_in(out).keys() == {
            *SUMMARY_FILES,
            "rows/logits.parquet",
            "figures/mine.png",
            ".freqaudit-run.json",
            ".gitignore",
        }
        assert parts.isdisjoint(stored_parts(out))

    @pytest.mark.slow
    def test_takes_another_sample_of_the_same_dataset_with_a_warning(self, audit, caplog):
        audit(limit=7)
        assert audit(limit=11).results.dataset.images == 11
        assert "will be replaced" in caplog.text
        assert audit(limit=7).results.run.forward_passes == 0

    @pytest.mark.slow
    def test_is_protected_when_it_was_copied_without_its_stored_rows(self, audit, out):
        audit()
        shutil.rmtree(out / "rows" / "_resume")
        with pytest.raises(InputError, match="another dataset"):
            audit(dataset=None)
        with pytest.raises(InputError, match=r"another sample.*--overwrite"):  # No stored rows could bring it back.
            audit(limit=7)
        assert audit().folder == out

    @pytest.mark.slow
    @pytest.mark.parametrize("also_lost", [[], [".freqaudit-run.json"]], ids=["a clone", "an older folder"])
    def test_keeps_an_edited_file_without_its_stored_rows(self, also_lost, audit, out):
        audit()
        shutil.rmtree(out / "rows" / "_resume")
        for name in also_lost:
            (out / name).unlink()
        (out / "section.md").write_text(edited := (out / "section.md").read_text() + "My own analysis")
        with pytest.raises(InputError, match=r"'section.md'.*--overwrite"):
            audit()
        assert (out / "section.md").read_text() == edited

    @pytest.mark.slow
    def test_measures_a_part_again_whichever_of_its_bytes_is_damaged(self, audit, out):
        whole = audit()
        for place in (10, -12, -300):
            for part in stored_parts(out):
                content = bytearray(part.read_bytes())
                content[place] ^= 1
                part.write_bytes(content)
            again = audit()
            assert again.results.run.forward_passes == 23
            assert_same_audit(whole, again)

    def test_of_the_last_release_takes_the_same_audit_again(self, audit, out):
        first = audit()
        results, claim = (json.loads((out / name).read_text()) for name in ("results.json", "rows/_resume/claim.json"))
        del results["model"]["outputs"], claim["identity"]["outputs"]
        (out / "results.json").write_text(json.dumps(results))
        (out / "rows/_resume/claim.json").write_text(json.dumps(claim | {"files": {}}))
        written = {name: [hashlib.sha256(content).hexdigest()] for name, content in files_in(out).items()}
        (out / ".freqaudit-run.json").write_text(json.dumps(written))
        assert audit(limit=7).results.model.outputs == first.results.model.outputs

    @pytest.mark.slow
    @pytest.mark.parametrize("name", ["results.json", "section.md", "rows/logits.parquet"])
    @pytest.mark.parametrize("edited", [False, True], ids=["theirs", "edited"])
    def test_keeps_files_that_we_did_not_write(self, name, edited, audit, out):
        if edited:
            audit()
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text("mine")
        with pytest.raises(InputError, match=f"'{name}', which freqaudit did not write.*--overwrite"):
            audit()
        assert (out / name).read_text() == "mine"
        with pytest.raises(InputError, match="not a folder"):
            audit(out=out / name / "run")

    @pytest.mark.slow
    def test_by_default_makes_way_with_a_number(self, audit, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        reports = [audit(out=True, limit=limit) for limit in (5, 7, 5, 7)]
        assert [report.folder.name for report in reports] == ["tiny-resnet--colours", "tiny-resnet--colours-2"] * 2
        assert [report.results.run.forward_passes for report in reports] == [5, 7, 0, 0]

    @pytest.mark.slow
    def test_is_left_as_it_was_by_a_late_refusal(self, audit, out):
        wrong = {"label_map": {"red": "green", "green": "blue", "blue": "red"}}
        with pytest.raises(InputError, match="chance level"):
            audit(**wrong)
        assert not out.exists()
        audit()
        with pytest.raises(InputError, match="chance level"):
            audit(overwrite=True, **wrong)
        assert audit().results.run.forward_passes == 0

    def test_is_not_held_by_a_model_that_gave_nan(self, out):
        with pytest.raises(AuditError, match="On the clean images, the model gave NaN"):
            audit_pixels(WaveDetector(1, 1, np.nan), image_dataset(textures(3)), out=out)
        assert not out.exists()
