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
"""Given a path from the card's folder, the file if it is there."""

_COARSE = (120, 48)
_CLEAR_CHANGE = 40  # Grey levels.
# Shares of the cells. In the gallery, up to three flipped predictions change 3%, and another model 3% to 34%.
_MOST_CHANGED, _MOST_CHANGED_BY_FLIPS = 0.01, 0.04
_MOST_PIXELS = 25_000_000


@dataclass(frozen=True)
class _Picture:
    cells: NDArray[np.int16]
    software: str | None

    @classmethod
    def of(cls, file: Path | io.BytesIO) -> Self:
        with Image.open(file, formats=["PNG"]) as image:
            if image.width * image.height > _MOST_PIXELS:
                raise ValueError("it is too large")
            cells = np.asarray(image.convert("RGB").resize(_COARSE, Image.Resampling.BOX), dtype=np.int16)
            return cls(cells, image.info.get("Software"))

    def share_changed(self, other: Self) -> float:
        return float((np.abs(self.cells - other.cells).max(axis=2) > _CLEAR_CHANGE).mean())


def check_figures(body: str, fresh: Results, find: FindFile, *, is_exact_repeat: bool) -> Iterator[Check]:
    """A link to a file that is not there shows nothing, and so nothing false."""
    links = {link: PurePosixPath(link) for link in figure_links(body)}
    outside = [link for link, path in links.items() if path.is_absolute() or ".." in path.parts or {*":\\"} & {*link}]
    yield from (Check("Figure", link, "It is not beside the card.", "not checked") for link in outside)
    files = {link: file for link in links if link not in outside and (file := find(link))}
    drawn = {
        PurePosixPath(path).name: _Picture.of(io.BytesIO(png))
        for name, probe in (fresh.probes.items() if files else ())
        for path, png in figure_files(name, probe).items()
    }
    for link, file in files.items():
        if links[link].name in drawn:  # If not, the check of the text has said so.
            yield Check("Figure", link, *_judge(file, links[link].name, drawn, is_exact_repeat=is_exact_repeat))


def _judge(file: Path, name: str, drawn: dict[str, _Picture], *, is_exact_repeat: bool) -> tuple[str, Verdict]:
    try:
        shown = _Picture.of(file)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):  # Such as a Git LFS pointer.
        return "The file can't be read as a PNG figure.", "not checked"
    allowed = _MOST_CHANGED if is_exact_repeat else _MOST_CHANGED_BY_FLIPS
    if shown.share_changed(drawn[name]) <= allowed:
        return "The same picture.", "holds"
    if others := [other for other, picture in drawn.items() if shown.share_changed(picture) <= allowed]:
        return f"The file shows {others[0]}.", "differs"
    return "Another picture.", "differs" if is_exact_repeat and shown.software == drawn[
        name
    ].software else "not checked"
