"""`freqaudit compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from freqaudit.base.errors import InputError
from freqaudit.cli.exit_status import FAILURE, SUCCESS, reporting_errors
from freqaudit.cli.options import Debug, option, set_log_level, with_options

_FAIL_HELP = (
    "For CI: exit with 1 if the second of two runs is clearly worse than the first, or has a new shortcut, and with 2 "
    "if that can't be checked."
)
_MEASURE_HELP = "Check only this: accuracy, a probe, or a pattern such as 'image-quality.accuracy_jpeg_*'. Repeatable."
_MARGIN_HELP = "Fail only if it is clearly worse by more than this many percentage points. By default, 0."


@with_options("plugins")
def compare(
    run_dirs: Annotated[
        list[Path], typer.Argument(help="Runs on one sample, or folders of them. The others are set against the first.")
    ],
    out: Annotated[Path | None, option("Output", "By default, a folder under freqaudit-runs/.", "DIR")] = None,
    overwrite: Annotated[
        bool, option("Output", "Replace files in that folder that freqaudit did not write.", name="--overwrite")
    ] = False,
    fail_if_worse: Annotated[bool, option("Checking", _FAIL_HELP, name="--fail-if-worse")] = False,
    measure: Annotated[list[str] | None, option("Checking", _MEASURE_HELP, "NAME")] = None,
    margin: Annotated[float | None, option("Checking", _MARGIN_HELP, "POINTS")] = None,
    debug: Debug = False,
    **options: Any,
) -> None:
    """Set finished runs side by side, with paired intervals on their differences. Checkpoints are plotted by step."""
    with reporting_errors(debug=debug):
        set_log_level(debug=debug)
        if not fail_if_worse and (measure or margin is not None):
            raise InputError("--measure and --margin are for --fail-if-worse. Add that, or leave them out.")
        from freqaudit.cli.terminal import print_comparison, print_gate
        from freqaudit.comparison.comparison import compare as compare_runs
        from freqaudit.comparison.gate import run_gate

        # Without --out, `out=True` has the files written into the default folder.
        comparison = compare_runs(run_dirs, out=out or True, overwrite=overwrite, plugins=options["plugins"] or ())
        print_comparison(comparison)
        if not fail_if_worse:
            return
        gate = run_gate(comparison, measure or (), margin or 0)
        print_gate(comparison, gate)
    raise typer.Exit(FAILURE if gate.regressions else SUCCESS)
