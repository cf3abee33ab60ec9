"""`freqaudit new-plugin`."""

import re
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from freqaudit.base.errors import InputError
from freqaudit.base.files import replace_files
from freqaudit.cli.exit_status import reporting_errors

_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")
_LONGEST_NAME = 40


def new_plugin(name: Annotated[str, typer.Argument(help="The probe's name, such as my-blur.")]) -> None:
    """Write a package, freqaudit-NAME, with a working probe and its tests."""
    with reporting_errors():
        name = name.removeprefix("freqaudit-")
        folder = Path(f"freqaudit-{name}")
        _check_name(name, folder)
        contents = {folder / path: text.encode() for path, text in _render_package(name).items()}
        replace_files(contents, folder)
    typer.echo(
        f"Wrote {folder}. To install it, test it and run it:\n\n"
        f'  pip install -e "./{folder}[test]"\n'
        f"  pytest {folder}\n"
        f"  freqaudit run timm/resnet18.a1_in1k --probe {name}"
    )


def _check_name(name: str, folder: Path) -> None:
    """Raise `InputError` if the probe's name is malformed or taken, or if its package's folder exists."""
    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise InputError(
            f"A probe's name has up to {_LONGEST_NAME} lower-case letters, digits and hyphens, and starts with a "
            f"letter, as my-blur does. {name!r} does not."
        )
    if folder.exists():
        raise InputError(f"{folder} exists already. Choose another name, or another folder to work in.")
    from freqaudit.registry.selection import ALL, discover

    if name in (ALL, *discover()):
        raise InputError(f"The name {name!r} is taken. Choose another.")


def _render_package(name: str) -> dict[str, str]:
    """Return the text of each file in the package for a probe of this name, by its path in the package's folder."""
    import jinja2

    module = f"freqaudit_{name.replace('-', '_')}"
    # With "Audit" at its end, the class's name is never a keyword or one of its file's imports.
    class_name = f"{name.title().replace('-', '')}Audit"
    values = {"name": name, "module": module, "class_name": class_name, "version": version("freqaudit")}
    templates = {
        "pyproject.toml": "pyproject.toml.jinja",
        "README.md": "README.md.jinja",
        f"{module}/__init__.py": "probe.py.jinja",
        f"tests/test_{module}.py": "test.py.jinja",
    }
    loader = jinja2.PackageLoader("freqaudit.cli", "scaffold")
    environment = jinja2.Environment(loader=loader, keep_trailing_newline=True)
    return {path: environment.get_template(template).render(values) for path, template in templates.items()}
