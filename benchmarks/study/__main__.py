"""Sets the papers' claims beside what a small network does on CIFAR-10, and writes docs/study.md.

    python benchmarks/study [FOLDER]

It takes about an hour on two cores. The runs are kept in FOLDER, and an interrupted study goes on from them.
"""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "benchmarks"))

from design import carry_out  # noqa: E402
from inputs import data_folder  # noqa: E402

from freqaudit.base.allocator import tune_process  # noqa: E402

if __name__ == "__main__":
    tune_process()
    reports = carry_out(data_folder(), Path(sys.argv[1] if sys.argv[1:] else "freqaudit-runs/study"))
    from page import write_page

    write_page(reports, ROOT / "docs")
