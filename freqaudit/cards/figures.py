"""Sets the picture files that a card's section shows against those of a repeated audit."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from freqaudit.cards.claims import Check, Verdict
from freqaudit.contract.results import Results
from freqaudit.report.report import figure_files
from freqaudit.report.statements import figure_links

FindFile = Callable[[str], Path | None]
"""A function that takes a path from the card's folder, and returns the file, or None if it is not there."""

_THUMBNAIL_SIZE = (120, 48)
_CLEAR_CHANGE = 40  # A pixel has clearly changed if a channel moves by more than this, out of 255.
# Two thumbnails show the same picture if at most this share of their pixels has clearly changed. The first limit is for
# an exact repeat, and the second allows for predictions that other hardware flips. In the gallery's figures, up to
# three flipped predictions change 3% of the pixels, and another model changes 3% to 34%.
_MOST_CHANGED = 0.01
_MOST_CHANGED_BY_FLIPS = 0.04
_MOST_PIXELS = 25_000_000


@dataclass(frozen=True)
class _Thumbnail:
    """A figure at a scale so coarse that compressing it again does not show."""

    pixels: NDArray[np.int16]
    """The values from 0 to 255, as (height, width, RGB). They are signed, so that they can be subtracted."""
    software: str | None
    """The program and version that drew the figure, if its file says."""

    @classmethod
    def of(cls, file: Path | io.BytesIO) -> Self:
        with Image.open(file, formats=["PNG"]) as image:
            if image.width * image.height > _MOST_PIXELS:
                raise ValueError("it is too large")
            small = image.convert("RGB").resize(_THUMBNAIL_SIZE, Image.Resampling.BOX)
            return cls(np.asarray(small, dtype=np.int16), image.info.get("Software"))

    def share_changed(self, other: Self) -> float:
        """Return the share of the pixels at which the two clearly differ, in any channel."""
        largest_change = np.abs(self.pixels - other.pixels).max(axis=2)
        return float((largest_change > _CLEAR_CHANGE).mean())


def check_figures(body: str, results: Results, find_file: FindFile, *, is_exact_repeat: bool) -> Iterator[Check]:
    """Yield a check for each figure that a section shows, against the repeat's `results`.

    A link to a file that is not there gets none: it shows nothing, and so nothing false.
    """
    files = {}
    for link in dict.fromkeys(figure_links(body)):
        if not _stays_in_the_cards_folder(link):
            yield Check("Figure", link, "It is not beside the card.", "not checked")
            continue
        file = find_file(link)
        if file:
            files[link] = file
    if not files:
        return
    redrawn = _draw_thumbnails(results)
    for link, file in files.items():
        name = PurePosixPath(link).name
        if name in redrawn:  # A figure that the repeat lacks is reported by the check of the section's text.
            description, verdict = _judge_figure(file, name, redrawn, is_exact_repeat=is_exact_repeat)
            yield Check("Figure", link, description, verdict)


def _stays_in_the_cards_folder(link: str) -> bool:
    path = PurePosixPath(link)
    is_url_or_windows_path = ":" in link or "\\" in link
    return not (path.is_absolute() or ".." in path.parts or is_url_or_windows_path)


def _draw_thumbnails(results: Results) -> dict[str, _Thumbnail]:
    """Return a thumbnail of each figure of a run, by the name of its file."""
    thumbnails = {}
    for name, probe in results.probes.items():
        for path, png in figure_files(name, probe).items():
            thumbnails[PurePosixPath(path).name] = _Thumbnail.of(io.BytesIO(png))
    return thumbnails


def _judge_figure(
    file: Path, name: str, redrawn: dict[str, _Thumbnail], *, is_exact_repeat: bool
) -> tuple[str, Verdict]:
    """Return a sentence on what the file shows, and the verdict. It should show the figure `redrawn[name]`."""
    try:
        shown = _Thumbnail.of(file)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        # The card may still be true: a clone without Git LFS has a pointer in place of the picture.
        return "The file can't be read as a PNG figure.", "not checked"
    expected = redrawn[name]
    allowed = _MOST_CHANGED if is_exact_repeat else _MOST_CHANGED_BY_FLIPS
    if shown.share_changed(expected) <= allowed:
        return "The same picture.", "holds"
    for other_name, other in redrawn.items():
        if shown.share_changed(other) <= allowed:
            return f"The file shows {other_name}.", "differs"
    # Other numbers, or another release of Matplotlib, could honestly give another picture.
    should_be_the_same = is_exact_repeat and shown.software == expected.software
    verdict: Verdict = "differs" if should_be_the_same else "not checked"
    return "Another picture.", verdict
