"""The command lists probes, refuses bad input in one line, starts without torch, and offers every option."""

import inspect
import os
import pty
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from support import LIGHT_OPTIONS, PROJECT, invoke, run_module
from typer.testing import CliRunner

import freqaudit
from freqaudit import InputError
from freqaudit.cli import app
from freqaudit.options import Option, Options, flag, mark
from freqaudit.registry.selection import CORE_PROBES


def test_probes_lists_each_with_its_settings():
    listed = invoke("probes").stdout
    assert all(name in listed for name in CORE_PROBES)
    assert "directions=15" in listed
    described = invoke("probes", "interpolation-spectrum").stdout
    assert "Cost:" in described
    assert "count as high" in described
    assert invoke("probes", "nope").exit_code == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--probe band-importanse", "Did you mean 'band-importance'?"),
        ("--set band-importance.band=3", "Did you mean 'bands'?"),
        ("--set bands=3", "PROBE.SETTING=VALUE"),
        ("--set band-importance.bands=1", "band-importance.bands=1: Input should be greater"),
        ("--set band-importance.edges=9,4", "edges must increase"),
        ("--set band-importance.edges=4,400", "radii 1 to 32"),
        ("--set fourier-sensitivity.directions=many", "'all'"),
        ("--set fourier-sensitivity.norm=inf", "finite"),
        ("--limit 0", "--limit"),
        ("--limit some", "--limit"),
        ("--batch-size 0", "--batch-size"),
        ("--resolution 64", "above the model's input size"),
        ("--device tpu", "cpu, cuda or cuda:N"),
        ("--device cuda:99", "torch sees"),
        ("--split test", "need a --dataset"),
        ("--dataset ./nowhere", "./nowhere is not a folder"),
        ("--dataset .", "has no images"),
        ("--template photo", "needs one {}"),
        ("--template a_{}", "for zero-shot models"),
        ("--dataset . --label-map map.csv", "not a file"),
        ("--processes 100000", "limit of"),
        ("--set band-importance.bands=257", "less than or equal to 256"),
        ("--set fourier-sensitivity.directions=100001", "less than or equal to 100000"),
        ("--set interpolation-spectrum.step=1e-9", "limit of 10,000 points"),
        ("--restrict-classes", "labelled dataset"),
    ],
)
def test_bad_input_is_refused_in_one_line_and_writes_nothing(options, cause, timm_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = invoke("run", timm_folder, "--device", "cpu", *options.split())
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_debug_shows_the_traceback(tmp_path):
    done = invoke("run", tmp_path, "--debug")
    assert done.exit_code == 2
    assert "Traceback" in done.stderr
    assert "not a folder with a config.json" in done.stderr


def test_help_does_not_import_torch():
    done = run_module("freqaudit", "run", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "--dataset" in done.stdout
    assert "typer" in done.stderr
    assert "torch" not in done.stderr


@pytest.mark.slow
def test_a_built_wheel_runs_the_demonstration_with_a_progress_bar(timm_folder, tmp_path):
    built = run_module("hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=PROJECT)
    assert built.returncode == 0, built.stderr
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    assert (tmp_path / "site" / "freqaudit" / "data" / "demo" / "CREDITS.md").is_file()

    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "freqaudit", "run", timm_folder, *LIGHT_OPTIONS]
    env = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    with subprocess.Popen(command, cwd=tmp_path / "site", env=env, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        drawn = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(screen, 4096):
                drawn += chunk
        printed = process.stdout.read().decode()
    os.close(screen)
    assert process.returncode == 0, drawn
    assert b"interpolation-spectrum" in drawn
    assert b" left" in drawn
    assert "95% interval" in printed
    assert "This is a demonstration" in printed
    assert "--dataset HUB_ID_OR_FOLDER" in printed
    assert (tmp_path / "site" / "freqaudit-runs" / "tiny-resnet--built-in-sample" / "section.md").is_file()


def test_every_option_is_in_the_help_the_manual_and_the_signature_of_audit():
    helped = CliRunner().invoke(app, ["run", "--help"], env={"COLUMNS": "200"}).stdout
    manual = "".join((PROJECT / "docs" / page).read_text() for page in ("command-line.md", "python.md"))
    for name in Options.model_fields:
        assert (flag(name) in helped) == bool(mark(name, Option))
        assert f"`{flag(name).rstrip('=')}" in manual
    assert inspect.signature(freqaudit.audit).parameters.keys() == {"model", *Options.model_fields}


def test_a_misspelt_keyword_is_refused_with_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'limit'"):
        freqaudit.audit("any", limt=3)


def test_values_as_python_users_have_them_are_taken():
    given = {"seed": np.int64(3), "class_names": np.array(["a", "b"]), "device": torch.device("cpu"), "probes": "all"}
    options = Options.of(
        given | {"dataset": "any", "pixel_range": np.array([0, 9]), "limit": np.int64(5), "out": "~/a"}
    )
    assert (options.seed, options.class_names, options.device, options.probes) == (3, ["a", "b"], "cpu", ["all"])
    assert (options.pixel_range, options.limit, options.out) == ((0, 9), 5, Path.home() / "a")
