"""Digests that are the same in every process: of keys, for random draws, and of source files."""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np


def digest(*key: int | str) -> int:
    """Return a 128-bit number that depends only on the key."""
    return int.from_bytes(hashlib.blake2b(json.dumps(key).encode(), digest_size=16).digest())


def generator(*key: int | str) -> np.random.Generator:
    """Return a random generator that is seeded by the key."""
    return np.random.default_rng(digest(*key))


def source_digest(module_name: str, *, whole_package: bool = False) -> str:
    """Return the hash of an imported module's file, or of every file in its top package.

    A notebook has no file, and gets the hash of nothing.
    """
    files = _files_of_top_package(module_name) if whole_package else []
    if not files:
        module_file = getattr(sys.modules.get(module_name), "__file__", None)
        files = [Path(module_file)] if module_file else []
    sources = [file.read_bytes() for file in files if file.is_file()]
    return hashlib.sha256(b"\0".join(sources)).hexdigest()


def _files_of_top_package(module_name: str) -> list[Path]:
    """Return the Python files of the package that the module is in. A module in no package gives none."""
    top_package = sys.modules.get(module_name.partition(".")[0])
    folders = getattr(top_package, "__path__", [])
    return [file for folder in folders for file in sorted(Path(folder).rglob("*.py"))]
