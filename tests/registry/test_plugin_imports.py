"""What the packages under plugins/ import: only the public API, and no heavy library when they load."""

import ast
import os
import subprocess
import sys

import pytest
from support import PROJECT

import freqaudit

PACKAGES = sorted(file.parent for file in PROJECT.glob("plugins/*/freqaudit_*/__init__.py"))
PUBLIC_MODULES = {"fourier", "stats", "testing"}
# The built-in probes need torch too, so it costs nothing more.
HEAVY_LIBRARIES = {"accelerate", "datasets", "matplotlib", "open_clip", "peft", "timm", "torchvision", "transformers"}


def imported_paths(node):
    """Return the dotted names that a node of the syntax tree imports."""
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    return []


def is_private_attribute(node):
    return isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.startswith("__")


def test_our_plugins_use_only_the_public_api():
    files = [file for package in PACKAGES for file in package.glob("*.py")]
    assert len(files) >= 3
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            assert not is_private_attribute(node), f"{file}:{node.lineno}"
            for path in imported_paths(node):
                package, *parts = path.split(".")
                if package == "freqaudit" and parts:
                    assert parts[0] in {*dir(freqaudit), *PUBLIC_MODULES}, path


@pytest.mark.slow
def test_loading_our_plugins_imports_no_heavy_library():
    """Every command that looks for probes loads all of them."""
    names = [package.name for package in PACKAGES]
    assert "freqaudit_human_reference" in names
    # The sources go first, since the installed plugins may be older copies.
    search_path = [*(str(package.parent) for package in PACKAGES), os.environ.get("PYTHONPATH", "")]
    process = subprocess.run(
        [sys.executable, "-c", f"import sys, {', '.join(names)}; print(*sys.modules)"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert HEAVY_LIBRARIES & set(process.stdout.split()) == set()
