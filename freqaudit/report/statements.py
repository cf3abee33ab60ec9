"""What a section says, statement by statement, whatever its line breaks and spacing."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from markdown_it import MarkdownIt
from markdown_it.token import Token

from freqaudit.base.digests import digest

CELLS = " | "
_LONGEST = 20_000


def statements(markdown: str) -> Iterator[str]:
    """Each heading, paragraph, list item, table row, figure and block of code. HTML stays, since it can hide text."""
    row: list[str] | None = None
    for token in _parse(markdown):
        text = "".join(map(_words, token.children or [])) if token.type == "inline" else token.content
        text = " ".join(text.replace("\\\n", " ").split())[:_LONGEST]
        if token.type == "tr_open":
            row = []
        elif token.type == "tr_close" and row is not None:
            text, row = CELLS.join(row), None
        if row is not None and token.type == "inline":
            row.append(text)
        elif text:
            yield text


def figure_links(markdown: str) -> list[str]:
    parts = (part for token in _parse(markdown) for part in token.children or [])
    return [str(part.attrs["src"]) for part in parts if part.type == "image"]


def checksum(statement: str) -> str:
    """A recipe lists those of its section, which shows what was edited since. It is no defence against forgery."""
    return f"{digest(statement) % 16**6:06x}"


def _parse(markdown: str) -> list[Token]:
    return MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)


def _words(part: Token) -> str:
    if part.type == "image":  # Its folder depends on where the section was put.
        return f"[{part.content}: {PurePosixPath(str(part.attrs['src'])).name}]"
    return part.content or {"softbreak": " ", "hardbreak": " ", "s_open": "~~", "s_close": "~~"}.get(part.type, "")
