"""Reads each sampled image once, before the model runs, to learn which are usable and how large."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass

from freqaudit.data.decode import UnreadableImage
from freqaudit.data.sample import Sample
from freqaudit.engine.ranks import Ranks
from freqaudit.errors import InputError
from freqaudit.limits import MOST_UNREADABLE


@dataclass(frozen=True)
class Scan:
    sample: Sample
    """The readable images."""
    sizes: list[tuple[int, int]]
    """Height and width."""
    unreadable: dict[str, str]
    content_hash: str


def scan(sample: Sample, ranks: Ranks, advance: Callable[[int], None]) -> Scan:
    readable, failed = [], []
    for position in ranks.share(len(sample)):
        try:
            image = sample.image(position)
        except UnreadableImage as error:
            failed.append((position, str(error)))
        else:
            readable.append((position, (image.height, image.width), hashlib.sha256(image.tobytes()).hexdigest()))
        advance(ranks.count)
    readable = sorted(ranks.gather(readable))
    unreadable = {str(sample.id(position)): cause for position, cause in sorted(ranks.gather(failed))}
    if len(unreadable) > MOST_UNREADABLE * len(sample):
        examples = "; ".join(f"{name}: {cause}" for name, cause in list(unreadable.items())[:3])
        raise InputError(
            f"{len(unreadable)} of {len(sample)} sampled images can't be read, which is over "
            f"{MOST_UNREADABLE:.0%} ({examples}). Repair or remove them."
        )
    content = [(sample.id(p), size, pixels, _class_name(sample, p)) for p, size, pixels in readable]
    return Scan(
        Sample(sample.split, [sample.rows[position] for position, _, _ in readable]),
        [size for _, size, _ in readable],
        unreadable,
        f"sha256:{hashlib.sha256(json.dumps(content).encode()).hexdigest()}",
    )


def _class_name(sample: Sample, position: int) -> str | None:
    index = sample.dataset_class(position)
    return None if index is None else sample.split.class_names[index]
