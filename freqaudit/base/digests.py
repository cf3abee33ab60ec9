"""Digests that are the same in every process: of keys, for random draws, and of source files."""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np


def digest(*key: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(json.dumps(key).encode(), digest_size=16).digest())


def generator(*key: int | str) -> np.random.Generator:
    return np.random.default_rng(digest(*key))


def source_digest(module_name: str, *, whole_package: bool = False) -> str:
    """Of the module's file, or of every file in its top package. A notebook has none."""
    folders = getattr(sys.modules.get(module_name.partition(".")[0]), "__path__", []) if whole_package else []
    files = [file for folder in folders for file in sorted(Path(folder).rglob("*.py"))]
    own_file = Path(getattr(sys.modules.get(module_name), "__file__", None) or "")
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files or [own_file] if file.is_file())).hexdigest()
