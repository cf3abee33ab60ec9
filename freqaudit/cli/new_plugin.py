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
        if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
            raise InputError(
                f"A probe's name has up to {_LONGEST_NAME} lower-case letters, digits and hyphens, and starts with a "
                f"letter, as my-blur does. {name!r} does not."
            )
        folder = Path(f"freqaudit-{name}")
        if folder.exists():
            raise InputError(f"{folder} exists already. Choose another name, or another folder to work in.")
        from freqaudit.registry.selection import ALL, discover

        if name in (ALL, *discover()):
            raise InputError(f"The name {name!r} is taken. Choose another.")
        replace_files({folder / file: text.encode() for file, text in _files(name).items()}, folder)
    typer.echo(
        f"Wrote {folder}. To install it, test it and run it:\n\n"
        f'  pip install -e "./{folder}[test]"\n  pytest {folder}\n'
        f"  freqaudit run timm/resnet18.a1_in1k --probe {name}"
    )


def _files(name: str) -> dict[str, str]:
    import jinja2

    module = f"freqaudit_{name.replace('-', '_')}"
    # With "Audit", no name gives a keyword or one of the file's imports.
    values = {"name": name, "module": module, "title": f"{name.title().replace('-', '')}Audit"}
    templates = jinja2.Environment(loader=jinja2.PackageLoader("freqaudit.cli", "scaffold"), keep_trailing_newline=True)
    sources = {"pyproject.toml": "pyproject.toml", "README.md": "README.md"}
    sources |= {f"{module}/__init__.py": "probe.py", f"tests/test_{module}.py": "test.py"}
    return {
        file: templates.get_template(f"{source}.jinja").render(values, version=version("freqaudit"))
        for file, source in sources.items()
    }
