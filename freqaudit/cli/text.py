"""Shows other people's text in a terminal as text."""

from rich.console import Console


def plain_console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def printable(text: str) -> str:
    """Without the control characters that could move the cursor or rewrite the screen."""
    return "".join(letter if letter.isprintable() or letter in "\t\n" else ascii(letter)[1:-1] for letter in text)
