"""The summaries that `freqaudit run` and `freqaudit compare` print."""

import shlex
from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING

from rich import box
from rich.table import Column, Table
from rich.text import Text

from freqaudit.cli.text import plain_console
from freqaudit.comparison import tables
from freqaudit.comparison.comparison import Comparison
from freqaudit.comparison.folder import CSV, MARKDOWN
from freqaudit.comparison.gate import GateResult
from freqaudit.contract.results import ProbeRecord
from freqaudit.report import summary
from freqaudit.report.layout import PAGE, SECTION
from freqaudit.report.report import Report

if TYPE_CHECKING:
    from freqaudit.audits.plan import Plan

_CHECKPOINTS_SHOWN = 3


def print_plan(model: str, plan: "Plan") -> None:
    console = plain_console()
    height, width = plan.shape
    console.print(model, style="bold")
    console.print(
        f"{plan.images:,} images at {height}×{width} pixels; batch size {plan.batch_size}; processes {plan.processes}."
    )
    table = Table(
        "Step",
        *(Column(name, justify="right") for name in ("Passes", "Time", "Within")),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )
    steps = [(name, plan.passes.get(name, 0), seconds) for name, seconds in plan.seconds.items()]
    for name, passes, seconds in [*steps, ("in all", sum(plan.passes.values()), sum(plan.seconds.values()))]:
        table.add_row(
            name,
            f"{passes:,}",
            str(timedelta(seconds=round(seconds))),
            f"±{100 * plan.within[name]:.1f}" if name in plan.within else "",
        )
    console.print(table)
    console.print(
        "Times are from running each probe briefly. “Within” is how far, at most, the 95% intervals of its headline "
        "rates and drops will reach, in points. Nothing was written."
    )


def print_report(report: Report) -> None:
    """The findings, the summary table, and where the files are."""
    results, folder, console = report.results, report.folder, plain_console()
    console.print(summary.title(results), style="bold")
    trained = f" {summary.training_text(results)}" if results.experiment else ""
    shift = "" if results.model.has_classes else f" {summary.ABOUT_SHIFT}"
    console.print(f"Measured on {summary.sample_text(results)}.{trained}{shift}\n")
    for warning in summary.warnings(results):
        console.print(f"Warning. {warning}\n", style="bold")
    probes = results.probes.items()
    console.print(_bullets(_finding(name, own) for name, own in probes))
    table = Table("Measure", Column("Value", justify="right"), "95% interval", box=box.SIMPLE_HEAD, pad_edge=False)
    for measure in summary.measures(results):
        table.add_row(*measure.cells)
    console.print(table)
    for note in results.notes:
        console.print(f"Note: {note}")
    if folder is None:
        return
    console.print(f"The model-card section is in {folder / SECTION}", soft_wrap=True)
    console.print(
        f"The full report{', with example images,' * bool(report.examples)} is {folder / PAGE}", soft_wrap=True
    )
    if results.dataset.origin != "built-in":
        console.print(
            f"To add it to a card: freqaudit card {shlex.quote(str(folder))} --into README.md", soft_wrap=True
        )
    else:
        console.print(f"\n{summary.DEMONSTRATION}", style="bold")
        console.print(f"  {shlex.join(summary.real_audit_command(results))}", soft_wrap=True)


def print_comparison(comparison: Comparison) -> None:
    console = plain_console()
    shown = comparison.shown(_CHECKPOINTS_SHOWN)
    values, differences = tables.values(comparison, shown), tables.differences(comparison, shown)
    console.print(comparison.title, style="bold")
    if verdict := comparison.verdict:
        console.print(_bullets(verdict.splitlines()), "")
    sample = summary.sample_text(comparison.first.results)
    console.print(f"Measured on {sample}, with 95% intervals.{tables.about_left_out(comparison, values)}")
    console.print(_table(values))
    console.print(f"Differences from {values.columns[0]}", style="bold")
    console.print(tables.about(comparison, differences))
    console.print(_table(differences))
    for note in comparison.notes:
        console.print(f"Note: {note}")
    for name in shown:
        console.print(f"The run of {name} is in {comparison.reports[name].folder}", soft_wrap=True)
    if comparison.trajectory:
        console.print(f"{MARKDOWN} and {PAGE} plot every metric over training.")
    console.print(f"{MARKDOWN}, {CSV} and {PAGE} are in {comparison.folder}", soft_wrap=True)


def print_gate(comparison: Comparison, result: GateResult) -> None:
    console, (old, new) = plain_console(), comparison.reports
    if result.regressions:
        console.print(f"\nFailed: {new} is worse than {old}.", style="bold")
    else:
        console.print(f"\nPassed: this sample does not show {new} to be worse than {old}.", style="bold")
    for regression in result.regressions:
        console.print(f"- {regression}", soft_wrap=True)
    console.print(f"Checked: {', '.join(result.checked)}.", soft_wrap=True)
    for reason in result.not_checked:
        console.print(f"Not checked: {reason}", soft_wrap=True)


def _finding(name: str, probe: ProbeRecord) -> str:
    if probe.error:
        return f"{name} failed: {probe.error}."
    return f"{summary.probe_title(name)}. {probe.finding}" if probe.needs_classes else probe.finding


def _bullets(lines: Iterable[str]) -> Table:
    table = Table.grid(padding=(0, 1))
    for line in lines:
        table.add_row("-", line)
    return table


def _table(grid: tables.Grid) -> Table:
    columns = (Column(Text(name), justify="right", overflow="fold") for name in grid.columns)
    table = Table("Measure", *columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for label, cells in grid.rows:
        texts = (Text.assemble((cell.value, "bold" * cell.is_clear), (f"\n{cell.interval}", "dim")) for cell in cells)
        table.add_row(label, *texts)
    return table
