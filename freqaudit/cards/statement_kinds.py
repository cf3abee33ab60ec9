"""Tells the kinds of statement in a section apart: rows, findings, notes, and the lines about the first run.

A card is Markdown, and its recipe has only a checksum for each statement. So a statement's kind shows only in the label
that it opens with. Released cards have these labels, which makes them a part of the format, and only this module reads
them.
"""

from freqaudit.report.statements import CELLS
from freqaudit.report.summary import probe_title

_TABLE_HEADER = f"Measure{CELLS}"
_NOTE = "Note: "
_COMMAND = "freqaudit run "
_ABOUT_THE_FIRST_RUN = ("Model: ", "Preprocessing: ", "Run: ", "To repeat it", "This audit ran from Python", _COMMAND)


def is_row(statement: str) -> bool:
    return CELLS in statement


def is_table_header(statement: str) -> bool:
    return statement.startswith(_TABLE_HEADER)


def is_row_of(statement: str, measure_label: str) -> bool:
    return statement.startswith(" ".join(measure_label.split()) + CELLS)


def is_finding_of(statement: str, probe: str) -> bool:
    return statement.startswith(f"{probe_title(probe)}. ")


def is_note(statement: str) -> bool:
    return statement.startswith(_NOTE)


def is_command(statement: str) -> bool:
    """Return whether it is a command that runs an audit."""
    return statement.startswith(_COMMAND)


def is_heading_without_the_model(statement: str, heading: str) -> bool:
    """Return whether the statement is this heading, less the model's name at its end."""
    return heading.startswith(f"{statement} of ")


def are_same_line_about_the_first_run(statement: str, other: str) -> bool:
    """Return whether both open with the same label, and it is that of a line about how the first run was made.

    Such a line tells of that run's machine, its copy of the model or its command, so a repeat may word it otherwise.
    """
    return any(statement.startswith(label) and other.startswith(label) for label in _ABOUT_THE_FIRST_RUN)
