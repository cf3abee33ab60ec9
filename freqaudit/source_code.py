"""A digest of source files, so that rows measured by other code are never taken for this code's."""

import hashlib
import sys
from pathlib import Path


def source_digest(module_name: str, *, whole_package: bool = False) -> str:
    """Of the module's file, or of every file in its top package. A notebook has none."""
    folders = getattr(sys.modules.get(module_name.partition(".")[0]), "__path__", []) if whole_package else []
    files = [file for folder in folders for file in sorted(Path(folder).rglob("*.py"))]
    own_file = Path(getattr(sys.modules.get(module_name), "__file__", None) or "")
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files or [own_file] if file.is_file())).hexdigest()
