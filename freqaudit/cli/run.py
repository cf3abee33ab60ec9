"""`freqaudit run`."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from freqaudit.cli.exit_status import raise_if_probes_failed, reporting_errors
from freqaudit.cli.options import Debug, as_keywords, set_log_level, with_options
from freqaudit.options import Options

if TYPE_CHECKING:
    from freqaudit.comparison.comparison import Comparison
    from freqaudit.report.report import Report

_MODELS_HELP = "A Hub id, ID@REVISION, a folder, or a Trainer's output folder. Several are compared."


@with_options()
def run(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help=_MODELS_HELP)],
    debug: Debug = False,
    **options: Any,
) -> None:
    """Audit a classifier, and write a section for its model card. Run it again to go on after an interruption."""
    with reporting_errors(debug=debug):
        set_log_level(debug=debug)
        keywords: dict[str, Any] = {"out": True} | as_keywords(options)
        checked = Options.of(keywords)  # This refuses a mistaken option before the slow imports.
        keywords["since"] = time.time()  # The clock for --time starts here, so that it counts the slow imports.
        from freqaudit.api import audit
        from freqaudit.engine.ranks.group import is_main

        outcome: Any = audit(models if len(models) > 1 else models[0], **keywords)
        if not is_main():  # Of several ranks, only the main one prints.
            return
        if checked.dry_run:
            _show_plans(outcome, models, checked)
        else:
            _show_results(outcome)


def _show_plans(outcome: Any, models: list[str], options: Options) -> None:
    """Print each model's plan. A dry run's `outcome` is one plan, or a list of them if it was of several models."""
    from freqaudit.audits.checkpoints import models_in
    from freqaudit.cli.terminal import print_plan

    names = []
    for model in models:  # A Trainer's output folder may stand for several.
        names += models_in(model, options.plugins, checkpoints=options.checkpoints)
    plans = outcome if len(names) > 1 else [outcome]
    for name, plan in zip(names, plans, strict=True):
        print_plan(str(name), plan)


def _show_results(outcome: "Report | Comparison") -> None:
    """Print the summary of one model or of several, and then raise `AuditError` if a probe failed."""
    from freqaudit.cli.terminal import print_comparison, print_report
    from freqaudit.report.report import Report

    if isinstance(outcome, Report):
        print_report(outcome)
        raise_if_probes_failed(outcome.failures)
        return
    print_comparison(outcome)
    failures = {}
    for model, report in outcome.reports.items():
        for probe, error in report.failures.items():
            failures[f"{probe} on {model}"] = error
    raise_if_probes_failed(failures)
