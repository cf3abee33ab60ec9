"""Plugins as their authors meet them: the manual's code, the scaffold, single files and faults."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
import torchvision
from safetensors.torch import save_file
from support import PROJECT, assert_same_audit, install_plugin, invoke, logits_of, run_module

import freqaudit
from freqaudit import InputError, Report
from freqaudit.registry.selection import CORE_PROBES, discover, select

BLUR, MIRROR, DIM, TEST, LOADER, COMMAND = re.findall(
    r"```python\n(.*?)```", (PROJECT / "docs/plugins.md").read_text(), re.DOTALL
)
LINEAR_LOADER = """
import torch
from safetensors.torch import load_file
from freqaudit import ModelLoader, Preprocessing, hookimpl

class Linear(ModelLoader):
    name = "linear"
    files = ("linear.safetensors", "config.json")

    def load(self, location, request):
        module = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3, False))
        module[2].load_state_dict(load_file(location.file("linear.safetensors")))
        return Preprocessing(32, (0, 0, 0), (1, 1, 1)).applied_to(module, "linear", ["red", "green", "blue"])

@hookimpl
def freqaudit_model_loaders():
    return [Linear]
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site")
    return tmp_path / "site"


@pytest.fixture
def run(timm_folder, images_folder, tmp_path):
    def run(*options, status=0):
        done = invoke(
            "run", timm_folder, "--dataset", images_folder, "--out", tmp_path / "run", "--device", "cpu", *options
        )
        assert done.exit_code == status, done.output
        return done.stderr if status else Report.load(tmp_path / "run")

    return run


@pytest.mark.slow
def test_the_built_in_probes_and_loaders_come_through_the_hooks(finished_run):
    ours = f"freqaudit {version('freqaudit')}"
    assert {probe.package for probe in finished_run.results.probes.values()} == {ours}
    assert finished_run.results.model.loader == ours


def test_the_manuals_first_probe_is_short_and_is_found_when_installed(site, run):
    assert len(BLUR.splitlines()) <= 25
    install_plugin(site, "freqaudit-blur", BLUR)
    report = run("--probe", "blur", "--set", "blur.radii=[1,2]")
    result = report.results.probes["blur"]
    assert (result.package, result.settings, result.metrics["drop_2"].n) == (
        "freqaudit-blur 1.2",
        {"radii": [1, 2]},
        23,
    )
    assert "from freqaudit-blur 1.2" in report.section
    assert select(None, {}, demo=False).names == list(CORE_PROBES)
    assert select(["all"], {}, demo=False).names[: len(CORE_PROBES) + 1] == [*CORE_PROBES, "blur"]
    assert "Did you mean 'blur'" in run("--probe", "blurr", status=2)
    assert "Did you mean 'radii'" in run("--probe", "blur", "--set", "blur.radi=1", status=2)


def test_the_manuals_chart_is_drawn_from_each_levels_mean(run, tmp_path):
    (tmp_path / "dim.py").write_text(DIM)
    report = run("--plugin", tmp_path / "dim.py", "--probe", "dim")
    means = report.rows["dim"].groupby("brightness")["fall"].mean().to_dict()
    assert {row["brightness"]: row["fall"] for row in report.results.probes["dim"].tables["falls"]} == pytest.approx(
        means
    )
    assert (report.folder / "figures" / "dim_falls.png").is_file()


@pytest.mark.slow
def test_the_manuals_test_passes_on_a_probe_that_no_file_defines():
    notebook = {"__name__": "__main__"}
    exec(BLUR + TEST, notebook)
    assert notebook["test_blur_is_sound"]() is None  # It raises for a fault.


@pytest.mark.slow
def test_a_file_runs_on_every_rank_and_an_edit_is_measured_afresh(run, tmp_path):
    file = tmp_path / "my probe.py"
    file.write_text(MIRROR)
    assert select(None, {}, demo=False, files=[file]).names == [*CORE_PROBES, "mirror"]
    options = ["--plugin", file, "--probe", "mirror"]
    first = run(*options, "--processes", 2)
    assert first.results.probes["mirror"].package.startswith("my probe.py ")
    assert str(tmp_path) not in first.section
    again = run(*options)
    assert again.results.run.forward_passes == 0
    assert_same_audit(first, again)

    written = file.stat()
    file.write_text(MIRROR.replace("flip(3)", "flip(1)"))
    os.utime(file, ns=(written.st_atime_ns, written.st_mtime_ns))  # As if within the same second.
    edited = run(*options)
    assert edited.results.run.forward_passes == 23
    assert edited.rows["mirror"]["shift"].mean() > 2 * first.rows["mirror"]["shift"].mean()


def test_a_files_probe_is_compared_and_verified_with_that_file(run, tmp_path, timm_folder, images_folder):
    (file := tmp_path / "mirror.py").write_text(MIRROR)
    folder = run("--plugin", file, "--probe", "mirror").folder
    assert "†" not in invoke("compare", folder, folder, "--plugin", file, "--out", tmp_path / "both").stdout
    verify = ["verify", folder / "section.md", "--model", timm_folder, "--dataset", images_folder]
    assert "mirror is not installed" in invoke(*verify).stderr
    assert invoke(*verify, "--plugin", file).exit_code == 0


@pytest.mark.slow
def test_a_probe_that_is_edited_in_a_notebook_is_measured_afresh(timm_folder, images_folder, tmp_path):
    def passes(source, **variables):
        notebook = {"__name__": "__main__", **variables}
        exec(source, notebook)
        report = freqaudit.audit(timm_folder, images_folder, probes=[notebook["Mirror"]()], out=tmp_path, device="cpu")
        return report.results.run.forward_passes

    by_variable = MIRROR.replace("flip(3)", "flip(AXIS)")
    assert [passes(MIRROR), passes(MIRROR), passes(by_variable, AXIS=2), passes(by_variable, AXIS=1)] == [46, 0, 23, 23]


FAULTS = [
    ("broken", "import no_such_module", "no_such_module"),
    ("exits", "raise SystemExit(3)", "SystemExit"),
    ("misspelt", BLUR.replace("freqaudit_probes", "freqaudit_probe"), "Did you mean 'freqaudit_probes'"),
    ("unmarked", BLUR.replace("@hookimpl", ""), "needs the decorator"),
    ("nameless", BLUR.replace('name = "blur"', ""), "needs a `name`"),
    ("usurper", BLUR.replace('"blur"', '"robust-ratio"'), "freqaudit has that name"),
    ("empty", "", "no"),
]


@pytest.mark.parametrize(("name", "source", "cause"), FAULTS, ids=[fault[0] for fault in FAULTS])
def test_a_faulty_package_is_named_once_and_the_others_work(site, caplog, name, source, cause):
    install_plugin(site, f"a-{name}", source)
    install_plugin(site, "freqaudit-blur", BLUR)
    for _ in range(2):
        assert [discover()[name].plugin.package for name in ("robust-ratio", "blur")] == ["freqaudit", "freqaudit-blur"]
    (message,) = caplog.messages
    assert f"a-{name}" in message
    assert cause in message


@pytest.mark.parametrize(("name", "source", "cause"), FAULTS, ids=[fault[0] for fault in FAULTS])
def test_a_faulty_file_is_refused(run, tmp_path, name, source, cause):
    (tmp_path / f"{name}.py").write_text(source)
    message = run("--plugin", tmp_path / f"{name}.py", status=2)
    assert f"{name}.py" in message
    assert cause in message


@pytest.mark.slow
def test_a_loader_takes_what_the_built_in_ones_do_not(site, tmp_path, timm_folder, images_folder):
    install_plugin(site, "a-linear", LINEAR_LOADER)
    (tmp_path / "mine").mkdir()
    save_file({"weight": torch.eye(3)}, tmp_path / "mine" / "linear.safetensors")

    def audit(model):
        return freqaudit.audit(model, images_folder, probes=["band-importance"], processes=1).results

    for name in (tmp_path / "mine", f"linear:{tmp_path / 'mine'}"):
        results = audit(name)
        assert (results.model.id, results.model.loader, results.baseline.accuracy.value) == ("mine", "a-linear 1.2", 1)
    assert audit(timm_folder).model.library == "timm"
    with pytest.raises(InputError, match="Did you mean 'linear'"):
        audit("linaer:x")


@pytest.mark.slow
def test_the_manuals_loader_gives_torchvisions_logits(tmp_path, images_folder, monkeypatch):
    """With random weights, put where torchvision looks before it downloads."""
    weights, module = torchvision.models.SqueezeNet1_1_Weights.DEFAULT, torchvision.models.squeezenet1_1().eval()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    torch.save(module.state_dict(), tmp_path / "hub" / "checkpoints" / weights.url.rpartition("/")[2])
    (tmp_path / "loader.py").write_text(LOADER)
    options = {"no_labels": True, "resolution": 224, "plugins": [tmp_path / "loader.py"], "device": "cpu"}
    ours = logits_of("torchvision:squeezenet1_1", images_folder, **options)
    images = torchvision.datasets.ImageFolder(images_folder, weights.transforms())
    with torch.no_grad():
        assert ours == pytest.approx(module(torch.stack([image for image, _ in images])).numpy(), abs=1e-4)


@pytest.mark.slow
def test_a_plugins_command_runs_and_a_broken_one_costs_nothing(site, finished_run):
    install_plugin(site, "freqaudit-count", COMMAND, entry_point="commands")
    install_plugin(site, "a-usurper", COMMAND.replace("count_probes", "verify"), entry_point="commands")
    install_plugin(site, "a-heavy", "import torch\n" + COMMAND.replace("count_probes", "heavy"))
    env = {"PYTHONPATH": str(site)}
    helped = run_module("freqaudit", "--help", env=env | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "count-probes" in helped.stdout
    assert "a-usurper was left out" in helped.stderr
    assert not re.search(r"\| +torch$", helped.stderr, re.MULTILINE)
    assert run_module("freqaudit", "heavy", finished_run.folder, env=env).stdout == "6\n"
    refused = run_module("freqaudit", "count-probes", site, env=env)
    assert (refused.returncode, "Traceback" in refused.stderr) == (2, False)


@pytest.mark.slow
def test_a_scaffold_installs_passes_its_tests_and_lands_in_a_card(site, tmp_path, run, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert invoke("new-plugin", "soft-focus").exit_code == 0
    install = ["install", "--no-deps", "--no-build-isolation", "--no-index", "--target", site, "./freqaudit-soft-focus"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    tested = run_module("pytest", "freqaudit-soft-focus", cwd=tmp_path, env={"PYTHONPATH": str(site)})
    assert "2 passed" in tested.stdout, tested.stdout
    report = run("--probe", "soft-focus")
    assert invoke("card", report.folder, "--into", "README.md").exit_code == 0
    assert "**Soft focus.**" in Path("README.md").read_text()
    assert json.loads((report.folder / "results.json").read_text())["probes"]["soft-focus"]["package"].endswith("0.1.0")


@pytest.mark.parametrize("name", ["My Probe", "../up", "robust-ratio", "all", "kept"])
def test_a_scaffold_needs_a_free_and_proper_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("freqaudit-kept").mkdir()
    assert invoke("new-plugin", name).exit_code == 2
    assert [path.name for path in tmp_path.rglob("*")] == ["freqaudit-kept"]


def test_the_reference_names_all_of_the_public_api():
    reference = (PROJECT / "docs" / "plugin-api.md").read_text()
    assert [name for name in dir(freqaudit) if not re.search(rf"`@?{name}\b", reference)] == []
