"""Tells segmentation masks from the images that they belong to, since many datasets keep both in one folder."""

import re

from freqaudit.data.listing import folder_of, stem_of

_MASK = r"(mask|trimap|seg|segmentation)s?"
# This matches folders such as `masks` or `train_seg`.
_FOLDER_OF_MASKS = re.compile(rf"(.*[_ -])?{_MASK}", re.IGNORECASE)
# This matches folders such as `images`, `raw_scans` or `JPEGImages`.
_FOLDER_OF_IMAGES = re.compile(r"(.*[_ -]|jpeg)?(image|img|photo|scan)s?", re.IGNORECASE)
# This matches stems such as `a_mask` or `a_mask_2`, which are masks of the image `a`.
_STEM_OF_A_MASK = re.compile(rf"(?P<image>.+?)[_ -]{_MASK}([_ -]?\d+)?", re.IGNORECASE)
# Paths are searched for this first, so that most datasets never need the slower patterns above.
_MAY_NAME_A_MASK = re.compile("mask|trimap|seg", re.IGNORECASE)


def masks_among(files: list[str]) -> set[str]:
    """Return the image files that are masks: `a_mask.png` beside `a.png`, or `masks/a.png` for `images/a.jpg`.

    A name alone is not enough, since `mask` may be a class. There must also be an image that the mask is of.
    """
    suspects = [file for file in files if _MAY_NAME_A_MASK.search(file)]
    if not suspects:
        return set()
    folders_and_stems = {(folder_of(file), stem_of(file)) for file in files}
    folders = {folder_of(file) for file in files}
    kinds = {folder: _kind_of_folder(folder) for folder in folders}
    stems_of_images = {stem for folder, stem in folders_and_stems if kinds[folder] == "images"}

    masks = set()
    for file in suspects:
        folder, stem = folder_of(file), stem_of(file)
        named_as_a_mask = _STEM_OF_A_MASK.fullmatch(stem)
        image_stem = named_as_a_mask["image"] if named_as_a_mask else stem
        lies_beside_its_image = named_as_a_mask and (folder, image_stem) in folders_and_stems
        lies_apart_from_its_image = kinds[folder] == "masks" and image_stem in stems_of_images
        if lies_beside_its_image or lies_apart_from_its_image:
            masks.add(file)
    return masks


def _kind_of_folder(folder: str) -> str | None:
    """Return "images" or "masks" if a part of the path is named for one of them, or else None.

    The outermost such part decides, so `images/mask` holds the images of a class called `mask`.
    """
    for name in folder.split("/"):
        if _FOLDER_OF_MASKS.fullmatch(name):
            return "masks"
        if _FOLDER_OF_IMAGES.fullmatch(name):
            return "images"
    return None
