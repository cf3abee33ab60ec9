"""The summary that `freqaudit run` prints."""

import shlex
from datetime import timedelta
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from freqaudit.engine.plan import Plan
from freqaudit.report import summary
from freqaudit.report.report import SECTION
from freqaudit.results import Results


def print_plan(plan: Plan) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    height, width = plan.shape
    console.print(
        f"{plan.images:,} images at {height}×{width} pixels; batch size {plan.batch_size}; processes {plan.processes}."
    )
    table = Table(
        "Step", *(Column(name, justify="right") for name in ("Passes", "Time")), box=box.SIMPLE_HEAD, pad_edge=False
    )
    steps = [(name, plan.passes.get(name, 0), seconds) for name, seconds in plan.seconds.items()]
    for name, passes, seconds in [*steps, ("in all", sum(plan.passes.values()), sum(plan.seconds.values()))]:
        table.add_row(name, f"{passes:,}", str(timedelta(seconds=round(seconds))))
    console.print(table)
    console.print("Times are estimates, from timing the model on these images. Nothing was written.")


def print_summary(results: Results, folder: Path) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"Frequency bias of {results.model.id}", style="bold")
    console.print(f"Measured on {summary.sample_text(results)}.\n")
    findings = Table.grid(padding=(0, 1))
    for name, probe in results.probes.items():
        findings.add_row("-", f"{name} failed: {probe.error}." if probe.error else probe.finding)
    console.print(findings)
    table = Table("Measure", Column("Value", justify="right"), "95% interval", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in summary.table_rows(results):
        table.add_row(*row)
    console.print(table)
    for note in results.notes:
        console.print(f"Note: {note}")
    console.print(f"The model-card section is in {folder / SECTION}", soft_wrap=True)
    if results.dataset.origin == "built-in":
        console.print(f"\n{summary.DEMONSTRATION}", style="bold")
        console.print(f"  {shlex.join(summary.real_audit_command(results))}", soft_wrap=True)
