"""Refuses a dataset that has no readable image, and tells the user what it holds and how to make images of that."""

from collections import Counter
from collections.abc import Iterable
from pathlib import PurePosixPath

from freqaudit.base.errors import InputError
from freqaudit.data.listing import Contents

# Each entry has a format's suffixes, what such files are called, and the advice on what to do with them.
_FORMATS = (
    (
        (".dcm", ".dicom", ".ima"),
        "DICOM",
        "Convert them to PNG, for example with pydicom or dcmj2pnm, in the window that the model was trained with.",
    ),
    ((".jxl",), "JPEG XL", "Convert them to PNG, for example with djxl."),
    ((".hif", ".heics", ".heifs"), "HEIF", "Rename them to end in .heic, and run: pip install pillow-heif"),
    (
        (".nii", ".nii.gz", ".nrrd", ".mha", ".mhd"),
        "medical volumes",
        "Save the slices that the model classifies as PNG files.",
    ),
    (
        (".svs", ".ndpi", ".mrxs", ".czi", ".nd2"),
        "slides or microscope stacks",
        "Save the tiles that the model classifies as PNG files.",
    ),
    (
        (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"),
        "raw camera files",
        "Develop them into PNG files, as was done for the model's training images.",
    ),
    ((".exr", ".hdr"), "high-dynamic-range images", "Convert them to PNG, as was done for the model's training."),
    ((".svg", ".pdf", ".eps"), "drawings or documents", "Render them as PNG files."),
    (
        (".avi", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm"),
        "videos",
        "Save frames as PNG files, for example with ffmpeg, and name each one's video with --group-column.",
    ),
    (
        (".npy", ".h5", ".hdf5", ".mat", ".pt", ".tfrecord", ".tfrecords"),
        "arrays or records",
        "Save the images as PNG files, or as one .npz file with the arrays test_images and test_labels.",
    ),
    ((".7z", ".rar", ".zst"), "archives other than zip or tar", "Unpack them, and name the folder."),
)


def no_images_refusal(name: str, contents: Contents) -> InputError:
    """Return the error for a folder or an archive in which no image was found."""
    cause = explain_other_files(contents.others + contents.annotations) or "It holds no image, Parquet or tar file."
    return InputError(f"{name} has no images that can be read. {cause}")


def script_refusal(script: str, reason: str) -> InputError:
    """Return the error for a dataset that only a script can load. `reason` says why no conversion serves instead."""
    return InputError(
        f"The dataset is made by a loading script, {script}, which `datasets` no longer runs, and {reason}. "
        "Name a copy of it in Parquet or as image folders."
    )


def explain_other_files(files: Iterable[str]) -> str:
    """Return sentences that say what the commonest kind of these files is and what to do, or "" for no files.

    A kind in `_FORMATS` is preferred to a commoner one that is not. The sentences give a suffix and a count, but no
    file's name.
    """
    counts = Counter(map(_suffix, files))
    if not counts:
        return ""
    for suffix, count in counts.most_common():
        for suffixes, kind, advice in _FORMATS:
            if suffix in suffixes:
                return f"It holds {_files_text(count, suffix)}, and freqaudit does not read {kind}. {advice}"
    suffix, count = counts.most_common(1)[0]
    return f"It holds {_files_text(count, suffix)}, which Pillow can't open. Convert any images among them to PNG."


def _suffix(file: str) -> str:
    name = file.lower()
    return ".nii.gz" if name.endswith(".nii.gz") else PurePosixPath(name).suffix


def _files_text(count: int, suffix: str) -> str:
    """Return words such as "3 .dcm files"."""
    noun = "file" if count == 1 else "files"
    return f"{count:,} {suffix} {noun}" if suffix else f"{count:,} {noun} without a suffix"
