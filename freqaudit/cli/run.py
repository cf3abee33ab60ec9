"""`freqaudit run`."""

import time
from typing import Annotated, Any

import typer

from freqaudit.cli.exit_status import fail_for_probes, reporting_errors
from freqaudit.cli.options import Debug, as_keywords, with_options
from freqaudit.options import Options

_MODELS = "A Hub id, ID@REVISION, a folder, or a Trainer's output folder. Several are compared."


@with_options()
def run(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help=_MODELS)], debug: Debug = False, **options: Any
) -> None:
    """Audit a classifier, and write a section for its model card. Run it again to go on after an interruption."""
    with reporting_errors(debug=debug):
        options = {"out": True} | as_keywords(options, debug=debug)
        asked = Options.of(options)  # A slip is refused before the slow imports.
        options["since"] = time.time()  # So that --time counts the slow imports.
        from freqaudit.api import audit
        from freqaudit.audits.checkpoints import models_in
        from freqaudit.cli.terminal import print_comparison, print_plan, print_report
        from freqaudit.engine.ranks.group import is_main
        from freqaudit.report.report import Report

        outcome: Any = audit(models if models[1:] else models[0], **options)
        if not is_main():
            return
        if asked.dry_run:
            names = [own for name in models for own in models_in(name, asked.plugins, checkpoints=asked.checkpoints)]
            for name, plan in zip(names, outcome if names[1:] else [outcome], strict=True):
                print_plan(str(name), plan)
        elif isinstance(outcome, Report):
            print_report(outcome)
            fail_for_probes(outcome.failures)
        else:
            print_comparison(outcome)
            reports = outcome.reports.items()
            fail_for_probes({f"{probe} on {name}": e for name, own in reports for probe, e in own.failures.items()})
