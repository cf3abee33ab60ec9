"""Shows other people's text in a terminal as text."""

from rich.console import Console


def plain_console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)
