"""Cut the built-in sample from its source photographs. freqaudit/data/demo/CREDITS.md names them.

Usage: python scripts/make_demo_sample.py FOLDER

FOLDER holds, at any depth, the unpacked scikit-image wheel and Debian's libjxl-testdata package.
"""

import sys
from pathlib import Path

from PIL import Image

SIDE = 256
OUT = Path(__file__).parents[1] / "freqaudit" / "data" / "demo"

# Square crops as (left, top, side). A photograph's views overlap, so that a model gives some of them
# one class and interpolation-spectrum has within-class pairs.
VIEWS = {
    "astronaut": ("astronaut.png", [(0, 0, 512), (20, 0, 420), (90, 60, 420)]),
    "blossom": ("u76c0g_bliznaca_srgb8.png", [(0, 0, 500), (100, 40, 400), (30, 110, 380)]),
    "camera": ("camera.png", [(0, 0, 512), (60, 40, 440), (110, 100, 400)]),
    "cat": ("chelsea.png", [(20, 0, 300), (90, 0, 300), (120, 30, 270)]),
    "coast": ("cvo9xd_keong_macan_srgb8.png", [(0, 0, 500), (0, 100, 400), (120, 120, 380)]),
    "coffee": ("coffee.png", [(90, 0, 400), (130, 0, 330), (40, 10, 380)]),
    "rocket": ("rocket.jpg", [(110, 0, 427), (170, 100, 320), (213, 30, 390)]),
    "tulips": ("tmshre_riaphotographs_srgb8.png", [(0, 0, 500), (140, 80, 360), (20, 90, 400)]),
}


def main(sources: Path) -> None:
    for name, (file_name, crops) in VIEWS.items():
        photograph = Image.open(next(sources.rglob(file_name))).convert("RGB")
        for number, (left, top, side) in enumerate(crops, start=1):
            view = photograph.resize((SIDE, SIDE), Image.Resampling.LANCZOS, (left, top, left + side, top + side))
            # Lossless, since lossy formats discard the high frequencies that the probes look at.
            Image.frombytes("RGB", view.size, view.tobytes()).save(OUT / f"{name}-{number}.webp", lossless=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
