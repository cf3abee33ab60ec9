"""The summaries that `freqaudit run` and `freqaudit compare` print."""

import shlex
from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from freqaudit.cli.console import plain_console, simple_table
from freqaudit.comparison import tables
from freqaudit.comparison.comparison import Comparison
from freqaudit.comparison.folder import CSV, MARKDOWN
from freqaudit.comparison.gate import GateResult
from freqaudit.contract.results import ProbeRecord, Results
from freqaudit.report import summary
from freqaudit.report.layout import PAGE, SECTION
from freqaudit.report.report import Report
from freqaudit.report.subject import subject_of

if TYPE_CHECKING:
    from freqaudit.audits.plan import Plan

_CHECKPOINTS_SHOWN = 3


def print_plan(model: str, plan: "Plan") -> None:
    """Print what each step of a model's audit would cost, and how precise it would be."""
    console = plain_console()
    height, width = plan.shape
    console.print(model, style="bold")
    console.print(
        f"{plan.images:,} images at {height}×{width} pixels; batch size {plan.batch_size}; processes {plan.processes}."
    )
    table = simple_table("Step", *(Column(name, justify="right") for name in ("Passes", "Time", "Within")))
    for step, seconds in plan.seconds.items():
        within = f"±{100 * plan.within[step]:.1f}" if step in plan.within else ""
        table.add_row(step, f"{plan.passes.get(step, 0):,}", _duration_text(seconds), within)
    table.add_row("in all", f"{sum(plan.passes.values()):,}", _duration_text(sum(plan.seconds.values())), "")
    console.print(table)
    console.print(
        "Times are from running each probe briefly. “Within” is how far, at most, the 95% intervals of its headline "
        "rates and drops will reach, in points. Nothing was written."
    )


def print_report(report: Report) -> None:
    """Print a run's findings, its summary table, and where its files are."""
    console = plain_console()
    results = report.results
    console.print(subject_of(results).title, style="bold")
    console.print(f"{_introduction(results)}\n")
    for warning in summary.warnings(results):
        console.print(f"Warning. {warning}\n", style="bold")
    console.print(_bullets(_finding(name, probe) for name, probe in results.probes.items()))
    table = simple_table("Measure", Column("Value", justify="right"), "95% interval")
    for headline in summary.headline_metrics(results):
        table.add_row(*headline.cells)
    console.print(table)
    for note in results.notes:
        console.print(f"Note: {note}")
    _print_next_steps(console, report)


def print_comparison(comparison: Comparison) -> None:
    """Print a comparison's verdict, its tables of values and of differences, and where its files are."""
    console = plain_console()
    shown_models = comparison.shown(_CHECKPOINTS_SHOWN)
    values = tables.values(comparison, shown_models)
    differences = tables.differences(comparison, shown_models)
    verdict = comparison.verdict
    console.print(comparison.title, style="bold")
    if verdict:
        console.print(_bullets(verdict.splitlines()), "")
    sample = summary.sample_text(comparison.first.results)
    console.print(f"Measured on {sample}, with 95% intervals.{tables.about_left_out(comparison, values)}")
    console.print(_table_of_models(values))
    console.print(f"Differences from {values.columns[0]}", style="bold")
    console.print(tables.about(comparison, differences))
    console.print(_table_of_models(differences))
    for note in comparison.notes:
        console.print(f"Note: {note}")
    for name in shown_models:
        console.print(f"The run of {name} is in {comparison.reports[name].folder}", soft_wrap=True)
    if comparison.trajectory:
        console.print(f"{MARKDOWN} and {PAGE} plot every metric over training.")
    console.print(f"{MARKDOWN}, {CSV} and {PAGE} are in {comparison.folder}", soft_wrap=True)


def print_gate(comparison: Comparison, gate: GateResult) -> None:
    """Print whether the second of two runs is worse than the first, and what was checked."""
    console = plain_console()
    old_name, new_name = comparison.reports
    if gate.regressions:
        console.print(f"\nFailed: {new_name} is worse than {old_name}.", style="bold")
    else:
        console.print(f"\nPassed: this sample does not show {new_name} to be worse than {old_name}.", style="bold")
    for regression in gate.regressions:
        console.print(f"- {regression}", soft_wrap=True)
    console.print(f"Checked: {', '.join(gate.checked)}.", soft_wrap=True)
    for reason in gate.not_checked:
        console.print(f"Not checked: {reason}", soft_wrap=True)


def _introduction(results: Results) -> str:
    """Return the sentences that say what a run was measured on, and what its numbers mean."""
    sentences = [f"Measured on {summary.sample_text(results)}."]
    about_training = subject_of(results).about_training
    if about_training:
        sentences.append(about_training)
    if not results.model.has_classes:
        sentences.append(summary.ABOUT_SHIFT)
    return " ".join(sentences)


def _print_next_steps(console: Console, report: Report) -> None:
    """Print where a saved run's files are, and the command to go on with."""
    folder = report.folder
    if folder is None:
        return
    console.print(f"The model-card section is in {folder / SECTION}", soft_wrap=True)
    if report.examples:
        console.print(f"The full report, with example images, is {folder / PAGE}", soft_wrap=True)
    else:
        console.print(f"The full report is {folder / PAGE}", soft_wrap=True)
    if report.results.dataset.origin == "built-in":
        console.print(f"\n{summary.DEMONSTRATION}", style="bold")
        console.print(f"  {shlex.join(summary.real_audit_command(report.results))}", soft_wrap=True)
    else:
        quoted_folder = shlex.quote(str(folder))
        console.print(f"To add it to a card: freqaudit card {quoted_folder} --into README.md", soft_wrap=True)


def _finding(name: str, probe: ProbeRecord) -> str:
    """Return a probe's finding. If it measured nothing, the line names the probe."""
    if probe.error:
        return f"{name} failed: {probe.error}."
    if probe.needs_classes:
        return f"{summary.probe_title(name)}. {probe.finding}"
    return probe.finding


def _duration_text(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _bullets(lines: Iterable[str]) -> Table:
    """Return a list whose long lines wrap clear of their dashes."""
    table = Table.grid(padding=(0, 1))
    for line in lines:
        table.add_row("-", line)
    return table


def _table_of_models(grid: tables.Grid) -> Table:
    """Return a table with a row for each measure and a column for each model."""
    columns = [Column(Text(name), justify="right", overflow="fold") for name in grid.columns]
    table = simple_table("Measure", *columns)
    for label, cells in grid.rows:
        table.add_row(label, *map(_cell_text, cells))
    return table


def _cell_text(cell: tables.Cell) -> Text:
    """Return a value above its interval, in bold if it is a clear difference."""
    value_style = "bold" if cell.is_clear else ""
    return Text.assemble((cell.value, value_style), (f"\n{cell.interval}", "dim"))
