"""Reads each sampled image before the model runs, to see that the sample is what the user meant."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from PIL.Image import Image

from freqaudit.base.digests import digest
from freqaudit.base.errors import InputError
from freqaudit.base.limits import MOST_UNREADABLE
from freqaudit.data import decode
from freqaudit.data.decode import IN_ALPHA_ALONE, NEEDS_HEIF, Conversion, UnreadableImage
from freqaudit.data.pixel_ranges import Values, are_strays, settle_ranges
from freqaudit.data.sample import Sample
from freqaudit.engine.images.threads import in_threads
from freqaudit.engine.progress import ProgressBar
from freqaudit.engine.ranks.group import Ranks
from freqaudit.options import Options

_IMAGES_AT_ONCE = 64
_TINY_FILE_BYTES = 10_000  # Decoding these is mostly Python, in which threads only get in each other's way.
_NEARLY_BLACK = 31  # An image is nearly black if it has no value above this, of 255.
_MOST_NEARLY_BLACK = 0.9  # A sample is refused if more than this share of its images are nearly black.


@dataclass(frozen=True, slots=True)
class Seen:
    """What was noted of one image, once it was 8-bit RGB."""

    size: tuple[int, int]
    """Height and width."""
    digest: bytes
    """The SHA-256 of its pixels."""
    stored_digest: bytes
    """The SHA-256 of its file's bytes."""
    brightest: int
    """Its highest value in any channel, of 255."""
    flat_colour: tuple[int, ...] | None
    """Its colour, if it has only one."""
    was_transparent: bool
    had_frames: bool


@dataclass(frozen=True)
class Scan:
    """What reading a sample found."""

    sample: Sample
    """The readable images, each once."""
    seen: list[Seen]
    """What was noted of each image of `sample`, by position."""
    unreadable: dict[str, str]
    """The cause for each image that can't be read, by its id."""
    copies: int
    """How many readable images were left out as copies."""
    content_hash: str
    """A hash of the images' ids, labels and decoded pixels."""
    stored_hash: str
    """A hash of their ids, labels and files' bytes, which are the same whatever library decodes them."""

    def is_one_of(self, hashes: Collection[str]) -> bool:
        """Return whether either hash of these images is among `hashes`, which come from an earlier run's record."""
        return self.content_hash in hashes or self.stored_hash in hashes


def scan(
    sample: Sample,
    request: Options,
    ranks: Ranks,
    keep: Callable[[int, Image], None],
    progress: ProgressBar,
    *,
    apart_from: Scan | None = None,
) -> Scan:
    """Return what the sample holds. `keep` gets each image with its row, so that it need not be decoded again.

    If the request checks the sample, copies of an image count once. With `apart_from`, the images that are also in
    that scan are left out instead, and other copies stay. If the sample's conversion already has a range of values for
    some depth, that range is kept.
    """
    sample, outcomes = _read_at_one_scale(sample, request, ranks, keep, progress)
    unreadable = {str(sample.id(position)): cause for position, cause in outcomes.items() if isinstance(cause, str)}
    readable = {position: seen for position, seen in outcomes.items() if isinstance(seen, Seen)}
    kept = list(readable)
    if request.check_sample or not readable:  # A sample with no readable image is refused even without checks.
        _check_readable(unreadable, len(sample))
        _check_visible(list(readable.values()), request)
        kept = _one_of_each(sample, readable)
    if apart_from:
        taken = {image.digest for image in apart_from.seen}
        kept = [position for position, image in readable.items() if image.digest not in taken]
        if not kept:
            raise InputError("Every training image is a copy of a validation image.")
    sample = replace(sample, rows=[sample.rows[position] for position in kept])
    seen = [readable[position] for position in kept]
    return Scan(
        sample=sample,
        seen=seen,
        unreadable=unreadable,
        copies=len(readable) - len(kept),
        content_hash=_content_hash(sample, seen),
        stored_hash=_stored_hash(sample, seen),
    )


def _read_at_one_scale(
    sample: Sample, request: Options, ranks: Ranks, keep: Callable[[int, Image], None], progress: ProgressBar
) -> tuple[Sample, dict[int, Seen | Values | str]]:
    """Return the sample with its conversion to 8 bits settled, and what came of reading each image.

    The scale of images with more than 8 bits is the whole sample's, so they are read again once all have been seen.
    """
    known_ranges = sample.conversion.ranges
    sample = replace(sample, conversion=Conversion(known_ranges, request.background))
    outcomes = _read(sample, range(len(sample)), ranks, keep, progress.advance)
    deep = {position: values for position, values in outcomes.items() if isinstance(values, Values)}
    has_unapplied_range = request.pixel_range is not None and not known_ranges
    if not deep and not has_unapplied_range:
        return sample, outcomes

    must_fit = request.check_sample and not are_strays(list(deep.values()), len(sample))
    ranges = settle_ranges(list(deep.values()), request.pixel_range, must_fit=must_fit)
    sample = replace(sample, conversion=replace(sample.conversion, ranges={**ranges, **known_ranges}))
    to_read_again = list(deep) if deep else list(outcomes)  # Without deep images, --pixel-range is for all.
    return sample, outcomes | _read(sample, to_read_again, ranks, keep, advance=lambda count: None)


def _content_hash(sample: Sample, seen: list[Seen]) -> str:
    content = hashlib.sha256()
    for position, image in enumerate(seen):
        about = [sample.id(position), *image.size, sample.class_name(position)]
        content.update(json.dumps(about).encode() + image.digest)
    return f"sha256:{content.hexdigest()}"


def _stored_hash(sample: Sample, seen: list[Seen]) -> str:
    content = hashlib.sha256()
    for position, image in enumerate(seen):
        about = [sample.id(position), sample.class_name(position)]
        content.update(json.dumps(about).encode() + image.stored_digest)
    return f"sha256:{content.hexdigest()}"


def _read(
    sample: Sample,
    positions: Sequence[int],
    ranks: Ranks,
    keep: Callable[[int, Image], None],
    advance: Callable[[int], None],
) -> dict[int, Seen | Values | str]:
    """Share the images among the ranks to read, and return on every rank what came of each, by position.

    That is a `Seen` for an image that was converted to 8 bits, `Values` for a deeper one whose range is not settled
    yet, or the cause, as text, for one that can't be read.
    """

    def read(item: tuple[int, Any]) -> tuple[int, Seen | Values | str]:
        position, stored = item
        try:
            content = decode.read_stored(stored)
            original = decode.decode({"bytes": content, "path": None})
            if decode.depth_of(original) not in ("8-bit", *sample.conversion.ranges):
                return position, Values.of(original)
            image = sample.conversion.apply(original)
        except UnreadableImage as error:
            return position, str(error)
        keep(sample.rows[position], image)
        least, greatest = zip(*decode.extremes_of(image), strict=True)
        return position, Seen(
            size=(image.height, image.width),
            digest=hashlib.sha256(image.tobytes()).digest(),
            stored_digest=hashlib.sha256(content).digest(),
            brightest=max(greatest),
            flat_colour=least if least == greatest else None,
            was_transparent=decode.is_transparent(original),
            had_frames=decode.has_frames(original),
        )

    this_ranks_positions = [positions[index] for index in ranks.share(len(positions))]
    outcomes = []
    for start in range(0, len(this_ranks_positions), _IMAGES_AT_ONCE):
        chunk = this_ranks_positions[start : start + _IMAGES_AT_ONCE]
        files = sample.stored(chunk)
        are_tiny = all(file and file["bytes"] and len(file["bytes"]) < _TINY_FILE_BYTES for file in files)
        outcomes += in_threads(read, list(zip(chunk, files, strict=True)), worthwhile=not are_tiny)
        advance(len(chunk) * ranks.count)
    return dict(sorted(ranks.gather(outcomes)))


def _check_readable(unreadable: dict[str, str], sampled: int) -> None:
    """Refuse a sample with too many unreadable images, with advice for the commonest cause."""
    if len(unreadable) <= MOST_UNREADABLE * sampled:
        return
    causes = Counter(unreadable.values())
    drawings = causes[IN_ALPHA_ALONE]
    if 2 * drawings > len(unreadable):
        raise InputError(
            f"{drawings} of {sampled} sampled images are blank without their transparency, which models can't see. "
            "Name the colour to put behind them, such as --background white."
        )
    if 2 * causes[NEEDS_HEIF] > len(unreadable):
        raise InputError(
            f"{causes[NEEDS_HEIF]} of {sampled} sampled images are HEIC photos, which Pillow can't read by itself. "
            "Run: pip install pillow-heif"
        )
    examples = "; ".join(f"{name}: {cause}" for name, cause in list(unreadable.items())[:3])
    raise InputError(
        f"{len(unreadable)} of {sampled} sampled images can't be read, which is over "
        f"{MOST_UNREADABLE:.0%} ({examples}). Repair or remove them."
    )


def _check_visible(images: list[Seen], request: Options) -> None:
    """Refuse a sample that is mostly blank or nearly black, since the probes would have nothing to remove."""
    flat_colours = Counter(image.flat_colour for image in images if image.flat_colour)
    if flat_colours:
        colour, blank = flat_colours.most_common(1)[0]
        if 2 * blank > len(images):
            raise InputError(
                f"{blank} of {len(images)} sampled images are blank, all in RGB {colour}. "
                f"Check {_likely_causes_of_blanks(request)}."
            )
    brightest = sorted(image.brightest for image in images)[int(_MOST_NEARLY_BLACK * len(images))]
    if brightest <= _NEARLY_BLACK and request.pixel_range is None:
        raise InputError(
            f"The images are nearly black: nine in ten have no value above {brightest}, of 255. Say which values are "
            f"black and white, with --pixel-range 0,{max(brightest, 1)} or, if they are meant to be dark, 0,255."
        )


def _likely_causes_of_blanks(request: Options) -> str:
    options = {"--pixel-range": request.pixel_range, "--background": request.background}
    given = [name for name, value in options.items() if value]
    return " and ".join(given) if given else "the files, and --image-column"


def _one_of_each(sample: Sample, images: dict[int, Seen]) -> list[int]:
    """Return the position of one copy of each image, since more would narrow the intervals and add nothing.

    Of copies with the same label, the first is kept. If their labels differ, a hash of their ids chooses among the
    first of each label, so that no label is favoured.
    """
    # For each distinct image, by its size and digest, this holds the first position at which it has each label.
    first_by_label: dict[tuple[Any, ...], dict[str | None, int]] = defaultdict(dict)
    for position, image in images.items():
        first_by_label[image.size, image.digest].setdefault(sample.class_name(position), position)
    kept = []
    for copies in first_by_label.values():
        positions = list(copies.values())
        if len(positions) > 1:
            positions.sort(key=lambda position: digest(sample.id(position)))
        kept.append(positions[0])
    return sorted(kept)
