"""How long listing a folder and joining its table of labels takes, as the images grow tenfold.

Usage: python benchmarks/listing.py [IMAGES]

The files are empty, since no image is opened before the sample is drawn.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from freqaudit.data.sample import draw_sample
from freqaudit.data.sources.find import open_dataset
from freqaudit.options import Options

most = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
with TemporaryDirectory() as scratch:
    for count in (most // 10, most):
        (root := Path(scratch, str(count), "images")).mkdir(parents=True)
        names = [f"{number * 2654435761 % 2**32:08x}" for number in range(count)]
        for name in names:
            (root / f"{name}.jpg").touch()
        rows = "".join(f"{name},class {number % 1000}\n" for number, name in enumerate(names))
        (root.parent / "labels.csv").write_text(f"id,breed\n{rows}")
        started = time.perf_counter()
        split, _ = open_dataset(Options(dataset=root.parent))
        assert len(split.used_classes) == 1000
        assert len(draw_sample(split, 1000, 0)) == 1000
        print(f"{count:>10,} images: {time.perf_counter() - started:.1f} s", flush=True)
