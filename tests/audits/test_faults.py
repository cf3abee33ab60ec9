"""Out of memory, probes that raise, and ranks that die."""

import json
import os
import signal

import psutil
import pytest
import torch
from support import LIGHT, Logits, assert_same_audit, install_plugin, invoke, textures, workers_of
from torch import nn

import freqaudit
from freqaudit import AuditError, Chart, Figure, InputError, Report, Section, Series
from freqaudit.testing import audit_pixels, image_dataset


class Cramped(nn.Module):
    def __init__(self, room):
        super().__init__()
        self.room = room

    def forward(self, images):
        if len(images) > self.room:
            torch.empty(2**60, dtype=torch.uint8)  # The allocator's real error.
        return 50 * images[:, :, :3, :3].mean(dim=(2, 3))


@pytest.mark.slow
def test_out_of_memory_halves_the_batch_and_goes_on(caplog):
    images = image_dataset(textures(23))
    assert_same_audit(*(audit_pixels(Cramped(room), images, settings=LIGHT, batch_size=16) for room in (16, 3)))
    assert [message[-2:] for message in caplog.messages] == ["8.", "4.", "2."]


@pytest.mark.slow
def test_an_fft_that_runs_out_of_memory_halves_the_batch_too():
    class Transforms(Logits):
        def measure(self, batch, model):
            if len(batch) > 2:
                raise RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED")
            yield {"size": model.batch_size}

    report = audit_pixels(Cramped(16), image_dataset(textures(11)), probes=[Transforms()], batch_size=8)
    assert report.rows["logits"]["size"].tolist() == [8] + [2] * 10


@pytest.mark.slow
def test_a_probe_that_never_fits_fails_alone_and_leaves_the_batch_size_as_it_was():
    class Greedy(Logits):
        name = "greedy"

        def measure(self, batch, model):
            raise torch.OutOfMemoryError("CUDA out of memory")

    class Size(Logits):
        def measure(self, batch, model):
            yield {"size": model.batch_size}

    report = audit_pixels(Cramped(16), image_dataset(textures(3)), probes=[Greedy(), Size()], batch_size=16)
    assert "even with one image at a time" in str(report.failures["greedy"])
    assert report.rows["logits"]["size"].tolist() == [16] * 3


class Faulty(Logits):
    name = "faulty"
    stage: str
    rank: str = "0"

    def fail_in(self, stage):
        if stage == self.stage and os.environ.get("RANK", "0") == self.rank:
            raise ZeroDivisionError(f"in {stage}, reading /home/someone/private/notes.txt")

    def resolve(self, run):
        self.fail_in("resolve")
        return self

    def collect(self, run):
        self.fail_in("collect")
        return run.sweep(self.measure)

    def measure(self, batch, model):
        self.fail_in("measure")
        if self.stage == "die" and os.environ["RANK"] == self.rank:
            os.kill(os.getpid(), signal.SIGKILL)
        yield {"fine": True}

    def summarize(self, rows):
        self.fail_in("summarize")
        chart = Chart(table="t", x="x", series=[Series(y="y", low="y", high="x")], x_label="", y_label="")
        tables = {"t": [{"x": 1, "y": "text" if self.stage == "draw" else 1}]}
        return Section(finding="Fine.", tables=tables, figures=[Figure(name="f", caption="", panels=[chart])])


@pytest.fixture(scope="module")
def audit(timm_folder, images_folder):
    return lambda *probes, **options: freqaudit.audit(
        timm_folder, images_folder, probes=probes, device="cpu", **options
    )


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["resolve", "collect", "measure", "summarize", "draw"])
def test_a_probe_that_raises_does_not_cost_the_others_their_results(stage, audit, tmp_path):
    assert list(audit(Faulty(stage=stage), "band-importance", out=tmp_path).failures) == ["faulty"]
    stored = Report.load(tmp_path)
    assert stored.results.probes["band-importance"] == audit("band-importance").results.probes["band-importance"]
    assert (list(stored.rows), list(stored.failures)) == (["band-importance"], ["faulty"])
    assert "**Faulty.** This probe failed" in stored.section
    assert "notes.txt" not in stored.section
    assert stage == "draw" or f"ZeroDivisionError: in {stage}, reading …/notes.txt" in str(stored.failures["faulty"])


@pytest.mark.slow
def test_a_failed_probe_gives_exit_status_1(timm_folder, tmp_path, monkeypatch):
    source = "from freqaudit import Probe, hookimpl\nclass Empty(Probe): name = 'empty'\n"
    install_plugin(tmp_path, "freqaudit-empty", source + "@hookimpl\ndef freqaudit_probes(): return [Empty]")
    monkeypatch.syspath_prepend(tmp_path)
    command = ["run", timm_folder, "--probe", "empty", "--probe", "band-importance", "--out", tmp_path / "run"]
    done = invoke(*command, "--device", "cpu")
    assert done.exit_code == 1
    assert "empty failed: NotImplementedError" in done.stdout
    assert "Traceback" not in done.stderr
    assert json.loads((tmp_path / "run" / "results.json").read_text())["probes"]["band-importance"]["metrics"]
    assert "raise NotImplementedError" in invoke(*command, "--device", "cpu", "--debug").stderr


class FaultyToo(Faulty):
    name = "faulty-too"


@pytest.mark.slow
def test_a_probe_that_raises_on_one_rank_leaves_the_ranks_in_step(audit):
    probes = Faulty(stage="measure", rank="1"), FaultyToo(stage="collect", rank="1"), "band-importance"
    report = audit(*probes, processes=2)
    assert [str(error)[:29] for error in report.failures.values()] == [
        "ZeroDivisionError: in measure",
        "ZeroDivisionError: in collect",
    ]
    metrics = (r.results.probes["band-importance"].metrics["max_drop"] for r in (report, audit("band-importance")))
    assert next(metrics) == next(metrics)


@pytest.mark.slow
def test_a_rank_that_dies_ends_the_run_with_no_orphan_and_its_rows_are_kept(audit, tmp_path):
    with pytest.raises(AuditError, match="Process 1 was killed by signal 9"):
        audit("band-importance", Faulty(stage="die", rank="1"), processes=2, out=tmp_path)
    assert not workers_of(psutil.Process())
    assert audit("band-importance", out=tmp_path).results.run.forward_passes == 0


@pytest.mark.slow
def test_too_many_passes_are_refused_before_any_is_made(tmp_path):
    images_seen = []

    class Counting(Cramped):
        def forward(self, images):
            images_seen.append(len(images))
            return super().forward(images)

    images = image_dataset(textures(1600, (8, 8)))
    size = freqaudit.Preprocessing(512, mean=(0,) * 3, std=(1,) * 3)
    options = {"limit": "all", "resolution": 512, "settings": {"fourier-sensitivity": {"directions": "all"}}}
    with pytest.raises(InputError, match=r"limit is 200,000,000.*fourier-sensitivity"):
        freqaudit.audit(Counting(1), images, preprocessing=size, out=tmp_path / "run", **options)
    assert 0 < sum(images_seen) < 20  # Only the few that the model is checked with.
    assert not (tmp_path / "run").exists()


def test_too_many_pixels_are_refused():
    with pytest.raises(InputError, match=r"2049×2049 images, and the limit"):
        freqaudit.audit(Cramped(1), preprocessing=freqaudit.Preprocessing(2049, mean=(0,) * 3, std=(1,) * 3))


def test_a_token_in_a_probes_error_or_settings_is_in_no_output(audit, tmp_path, caplog):
    token = "hf_" + "aB3" * 12

    class Careless(Logits):
        key: str = token

        def measure(self, batch, model):
            raise OSError(f"{self.key} at https://me:hunter22@mirror.example/a?X-Amz-Signature=0123456789abcdef")

    report = audit(Careless(), out=tmp_path)
    stored = [file.read_bytes().decode("latin-1") for file in tmp_path.rglob("*") if file.is_file()]
    everything = " ".join([report.section, caplog.text, *report.failures["logits"].__notes__, *stored])
    assert "mirror.example" in everything
    assert not [secret for secret in (token, "hunter22", "0123456789abcdef") if secret in everything]
