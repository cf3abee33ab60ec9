"""What a section says, statement by statement, whatever its line breaks and spacing."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from markdown_it import MarkdownIt
from markdown_it.token import Token

from freqaudit.base.digests import digest

CELLS = " | "
"""Stands between the cells of a statement that is a table's row."""
_MOST_CHARACTERS = 20_000
# These tokens have no content, but change what a reader sees: line breaks, and the two ends of struck-out text.
_TEXT_OF_EMPTY_TOKENS = {"softbreak": " ", "hardbreak": " ", "s_open": "~~", "s_close": "~~"}


def statements(markdown: str) -> Iterator[str]:
    """Yield the text of each heading, paragraph, list item, table row, figure and block of code.

    HTML stays in the text, since it can hide what a reader would otherwise see.
    """
    cells: list[str] | None = None  # It collects the cells of a table's row, and is None outside a row.
    for token in _parse(markdown):
        if token.type == "tr_open":
            cells = []
        elif cells is None:
            text = _block_text(token)
            if text:
                yield text
        elif token.type == "inline":
            cells.append(_block_text(token))
        elif token.type == "tr_close":
            row = CELLS.join(cells)
            if row:
                yield row
            cells = None


def checksum(statement: str) -> str:
    """Return six hexadecimal digits for a statement.

    A recipe lists the checksums of its section's statements, so one that was edited since can be told. That is no
    defence against forgery.
    """
    return f"{digest(statement) % 16**6:06x}"


def figure_links(markdown: str) -> list[str]:
    """Return the path or address of every image that the Markdown shows."""
    return [str(image.attrs["src"]) for image in image_tokens(_parse(markdown))]


def image_tokens(tokens: list[Token]) -> Iterator[Token]:
    """Yield the images within parsed Markdown."""
    for token in tokens:
        for child in token.children or []:
            if child.type == "image":
                yield child


def _parse(markdown: str) -> list[Token]:
    return MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)


def _block_text(token: Token) -> str:
    """Return the token's text on one line, with single spaces. A command loses the backslashes that wrap it."""
    text = token.content
    if token.type == "inline":
        text = "".join(map(_inline_text, token.children or []))
    words = text.replace("\\\n", " ").split()
    return " ".join(words)[:_MOST_CHARACTERS]


def _inline_text(token: Token) -> str:
    """Return the text of a piece of a paragraph. An image gives its description and its file's name."""
    if token.type == "image":
        file_name = PurePosixPath(str(token.attrs["src"])).name  # Its folder depends on where the section was put.
        return f"[{token.content}: {file_name}]"
    return token.content or _TEXT_OF_EMPTY_TOKENS.get(token.type, "")
