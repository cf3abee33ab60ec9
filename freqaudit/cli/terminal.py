"""The summary that `freqaudit run` prints."""

import shlex
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from freqaudit.report import summary
from freqaudit.report.report import SECTION
from freqaudit.results import Results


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
