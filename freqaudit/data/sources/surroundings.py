"""What lies beside a folder or an archive of images, and may hold their labels."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from freqaudit.data.labels.in_tables import TableFiles
from freqaudit.data.labels.labelling import Unread
from freqaudit.data.listing import LABEL_SUFFIXES, NAMED_FOR_LABELS, Contents, Folder, contents_of, stem_of


@dataclass(frozen=True)
class Surroundings:
    """What lies beside a folder or an archive of images, and belongs to the same dataset."""

    tables: TableFiles = field(default_factory=dict)
    unopened: list[Unread] = field(default_factory=list)
    """Files that might hold labels, and that are not opened unless they are named."""
    loose_images: int = 0
    """The number of images that lie beside the archives, and so are in no split."""
    stems_in_other_splits: frozenset[str] = frozenset()
    """The stems of a few images in the other splits' archives, which a table beside them could mean as well."""

    def tables_with_those_in(self, folder: Folder, contents: Contents) -> TableFiles:
        """Return these tables and the folder's. Of two with one name, the folder's is taken."""
        in_folder = {name: partial(folder.fetched, name) for name in contents.label_tables}
        return {**self.tables, **in_folder}


def surroundings_of(path: Path) -> Surroundings:
    """Return what lies beside the path that the user named.

    Only a table of the same stem is the dataset's: `train.csv` for `train/` or `train.zip`. No other file is opened.
    """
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
    return Surroundings(tables={file.name: file.absolute for file in namesakes}, unopened=unopened)


def surroundings_of_archives(folder: Folder, around_folder: Surroundings) -> Surroundings:
    """Return what the folder holds beside its archives, together with what lies around the folder."""
    contents = contents_of(folder)
    archives_of_labels = [file for file in contents.archives if NAMED_FOR_LABELS.search(file) or ".csv" in file]
    unopened = [
        Unread(file, "unpack it, or save the labels as CSV") for file in contents.annotations + archives_of_labels
    ]
    return Surroundings(
        tables=around_folder.tables_with_those_in(folder, contents),
        unopened=around_folder.unopened + unopened,
        loose_images=len(contents.images),
    )
