"""Cut the built-in sample from its source photographs. freqaudit/data/demo/CREDITS.md names them.

Usage: python scripts/make_demo_sample.py FOLDER

FOLDER holds, at any depth, the unpacked scikit-image wheel and Debian's packages libjxl-testdata and
lomiri-wallpapers-16.04.
"""

import sys
from pathlib import Path

from PIL import Image, ImageOps

SIDE = 256
OUT = Path(__file__).parents[1] / "freqaudit" / "data" / "demo"

PHOTOGRAPHS = {
    "astronaut": "astronaut.png",
    "blossom": "u76c0g_bliznaca_srgb8.png",
    "brushes": "Picture_1A_by_freespace.jpg",
    "camera": "camera.png",
    "cat": "chelsea.png",
    "coast": "cvo9xd_keong_macan_srgb8.png",
    "coffee": "coffee.png",
    "coins": "coins.png",
    "daisy": "flower.png",
    "dandelions": "seeding_by_Clements_Engelhardt.jpg",
    "dogs": "friends_by_Aitzol_Berasategi.jpg",
    "drum": "Wine_by_Jakkub_Mede.jpg",
    "fig": "Picture_0B_by_freespace.jpg",
    "galaxies": "hubble_deep_field.jpg",
    "gravel": "gravel.png",
    "meadow": "aitzgorri_by_Aitzol_Berasategi.jpg",
    "peaks": "picosdeeuropa_by_Aitzol_Berasategi.jpg",
    "rocket": "rocket.jpg",
    "stream": "life_by_Aitzol_Berasategi.jpg",
    "sunset": "sunset_by_Aitzol_Berasategi.jpg",
    "tulips": "tmshre_riaphotographs_srgb8.png",
}
# So that ImageNet models give some photographs one class, and interpolation-spectrum has pairs within a class.
OFF_CENTRE = {"sunset": (1, 0.5)}


def main(sources: Path) -> None:
    for name, file_name in PHOTOGRAPHS.items():
        # Packages also hold thumbnails under the same name.
        source = max(sources.rglob(file_name), key=lambda file: file.stat().st_size)
        photograph, centre = Image.open(source).convert("RGB"), OFF_CENTRE.get(name, (0.5, 0.5))
        square = ImageOps.fit(photograph, (SIDE, SIDE), Image.Resampling.LANCZOS, centering=centre)
        # Lossless, since lossy formats discard the high frequencies that the probes look at.
        Image.frombytes("RGB", square.size, square.tobytes()).save(OUT / f"{name}.webp", lossless=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
