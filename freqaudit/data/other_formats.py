"""Tells a user what the files are in a dataset that has no readable image, and how to make images of them."""

from collections import Counter
from collections.abc import Iterable
from pathlib import PurePosixPath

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


def explain_other_files(files: Iterable[str]) -> str:
    """Return sentences that say what the commonest kind of these files is and what to do, or "" for no files.

    They give a suffix and a count, but no file's name.
    """
    counts = Counter(map(_suffix, files))
    if not counts:
        return ""
    for suffix, count in counts.most_common():
        for suffixes, kind, advice in _FORMATS:
            if suffix in suffixes:
                return f"It holds {_counted(count, suffix)}, and freqaudit does not read {kind}. {advice}"
    suffix, count = counts.most_common(1)[0]
    return f"It holds {_counted(count, suffix)}, which Pillow can't open. Convert any images among them to PNG."


def _suffix(file: str) -> str:
    name = file.lower()
    return ".nii.gz" if name.endswith(".nii.gz") else PurePosixPath(name).suffix


def _counted(count: int, suffix: str) -> str:
    noun = "file" if count == 1 else "files"
    return f"{count:,} {suffix} {noun}" if suffix else f"{count:,} {noun} without a suffix"
