"""The tables that lie beside the path that the user named. Only one of the same stem is the dataset's."""

from contextlib import suppress
from pathlib import Path

from freqaudit.data.labels.labelling import Unread
from freqaudit.data.listing import LABEL_SUFFIXES, NAMED_FOR_LABELS, stem_of
from freqaudit.data.sources.image_files import Surroundings


def surroundings_of(path: Path) -> Surroundings:
    """Return the table `train.csv` for `train/` or `train.zip`. No other file there is opened."""
    stem = path.name if path.is_dir() else stem_of(path.name)
    tables: list[Path] = []
    with suppress(PermissionError):
        tables = sorted(file for file in path.parent.iterdir() if file.suffix.lower() in LABEL_SUFFIXES)
    namesakes = [file for file in tables if file.stem.casefold() == stem.casefold() and file.is_file()]
    unopened = [
        Unread(str(file), "it lies outside the dataset")
        for file in tables
        if file not in namesakes and NAMED_FOR_LABELS.search(file.name)
    ]
    return Surroundings({file.name: file.absolute for file in namesakes}, unopened)
