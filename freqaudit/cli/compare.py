"""`freqaudit compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from freqaudit.cli.exit_status import reporting_errors
from freqaudit.cli.options import Debug, option, with_options


@with_options("plugins")
def compare(
    run_dirs: Annotated[
        list[Path], typer.Argument(help="Runs on one sample, or folders of them. The others are set against the first.")
    ],
    out: Annotated[Path | None, option("Output", "By default, a folder under freqaudit-runs/.", "DIR")] = None,
    overwrite: Annotated[
        bool, option("Output", "Replace files in that folder that freqaudit did not write.", name="--overwrite")
    ] = False,
    debug: Debug = False,
    **options: Any,
) -> None:
    """Set finished runs side by side, with paired intervals on their differences. Checkpoints are plotted by step."""
    with reporting_errors(debug=debug):
        from freqaudit.cli.terminal import print_comparison
        from freqaudit.comparison import compare

        plugins = options["plugins"]
        print_comparison(compare.compare(run_dirs, out=out or True, overwrite=overwrite, plugins=plugins or ()))
