"""Sets the papers' claims beside what small networks do, and writes a page of the results.

Runs are kept in FOLDER, and an interrupted study goes on from them. With the default data and sizes the page is
docs/study.md. With others it is study.md beside their runs.
"""

import argparse
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "benchmarks"))

import timm  # noqa: E402
from design import Scale, carry_out  # noqa: E402
from inputs import data_folder  # noqa: E402
from page import write_page  # noqa: E402

from freqaudit import AuditError  # noqa: E402
from freqaudit.base.allocator import tune_process  # noqa: E402

_LEAST = {"images": 1000, "epochs": 2}


def read_options():
    parser = argparse.ArgumentParser("python benchmarks/study", description=__doc__)
    option = parser.add_argument
    option(
        "folder",
        nargs="?",
        type=Path,
        default=Path("freqaudit-runs/study"),
        metavar="FOLDER",
        help="(default: %(default)s)",
    )
    option("--dataset", help="a Hub id or a folder with labels, in place of CIFAR-10")
    option("--config", help="that dataset's config")
    option("--architecture", default=Scale.architecture, help="from timm or the plugin (default: %(default)s)")
    option("--images", type=int, default=Scale.images, help="how many to train on (default: %(default)s)")
    option("--epochs", type=int, default=Scale.epochs, help="of most trainings (default: %(default)s)")
    option("--no-flip", dest="flip", action="store_false", help="for images that a mirror changes, such as digits")
    option("--device", help="cpu, cuda or cuda:N (default: every GPU, or else the CPU)")
    options = vars(parser.parse_args())
    for name, least in _LEAST.items():
        if options[name] < least:
            parser.error(f"--{name} takes {least} or more, not {options[name]}.")
    if not timm.is_model(options["architecture"]):
        parser.error(f"--architecture takes one of timm's or of the plugin's, not {options['architecture']!r}.")
    return options.pop("folder"), options.pop("device"), Scale(**options)


if __name__ == "__main__":
    folder, device, scale = read_options()
    folder /= scale.name
    tune_process()
    try:
        reports = carry_out(scale, data_folder(), folder, device)
    except AuditError as error:
        sys.exit(f"Error: {error}")
    print(write_page(reports, scale, data_folder(), ROOT / "docs" if scale == Scale() else folder))
