"""Our Markdown as a notebook shows it, with its figures in place."""

from collections.abc import Mapping

from markdown_it import MarkdownIt

from freqaudit.base.redaction import redact
from freqaudit.report.html import embedded


def for_notebook(markdown: str, figures: Mapping[str, bytes]) -> str:
    parser = MarkdownIt().enable("table")
    tokens = parser.parse(redact(markdown))
    for image in (part for token in tokens for part in token.children or [] if part.type == "image"):
        image.attrs |= {"src": embedded(figures[str(image.attrs["src"])], "png"), "style": "width: min(100%, 50rem)"}
    # These classes keep Jupyter from reading a name with dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{parser.renderer.render(tokens, parser.options, {})}</div>'
