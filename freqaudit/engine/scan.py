"""Reads each sampled image once, before the model runs, to learn which are usable and how large."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from PIL.Image import Image

from freqaudit.data.decode import UnreadableImage, decode
from freqaudit.data.sample import Sample
from freqaudit.engine.ranks import Ranks
from freqaudit.engine.threads import in_threads
from freqaudit.errors import InputError
from freqaudit.limits import MOST_UNREADABLE

_IMAGES_AT_ONCE = 64
_TINY_FILE_BYTES = 10_000  # Decoding these is mostly Python, in which threads only get in each other's way.

Seen = tuple[int, int, bytes]
"""An image's height, width and digest."""


@dataclass(frozen=True)
class Scan:
    sample: Sample
    """The readable images."""
    sizes: list[tuple[int, int]]
    """Height and width."""
    unreadable: dict[str, str]
    content_hash: str


def scan(sample: Sample, ranks: Ranks, keep: Callable[[int, Image], None], advance: Callable[[int], None]) -> Scan:
    """`keep` gets each image with its row, so that it need not be decoded again."""

    def read(item: tuple[int, Any]) -> tuple[int, Seen | str]:
        position, stored = item
        try:
            image = decode(stored)
        except UnreadableImage as error:
            return position, str(error)
        keep(sample.rows[position], image)
        return position, (image.height, image.width, hashlib.sha256(image.tobytes()).digest())

    mine, share = [], ranks.share(len(sample))
    for start in range(0, len(share), _IMAGES_AT_ONCE):
        positions = share[start : start + _IMAGES_AT_ONCE]
        stored = sample.stored(positions)
        is_tiny = all(item and item["bytes"] and len(item["bytes"]) < _TINY_FILE_BYTES for item in stored)
        mine += in_threads(read, list(zip(positions, stored, strict=True)), worthwhile=not is_tiny)
        advance(len(positions) * ranks.count)
    outcomes = sorted(ranks.gather(mine))
    unreadable = {str(sample.id(position)): cause for position, cause in outcomes if isinstance(cause, str)}
    if len(unreadable) > MOST_UNREADABLE * len(sample):
        examples = "; ".join(f"{name}: {cause}" for name, cause in list(unreadable.items())[:3])
        raise InputError(
            f"{len(unreadable)} of {len(sample)} sampled images can't be read, which is over "
            f"{MOST_UNREADABLE:.0%} ({examples}). Repair or remove them."
        )
    readable = {position: seen for position, seen in outcomes if not isinstance(seen, str)}
    content = hashlib.sha256()
    for position, (height, width, pixels) in readable.items():
        content.update(
            json.dumps([sample.id(position), height, width, _class_name(sample, position)]).encode() + pixels
        )
    return Scan(
        Sample(sample.split, [sample.rows[position] for position in readable]),
        [(height, width) for height, width, _ in readable.values()],
        unreadable,
        f"sha256:{content.hexdigest()}",
    )


def _class_name(sample: Sample, position: int) -> str | None:
    index = sample.dataset_class(position)
    return None if index is None else sample.split.class_names[index]
