"""Our Markdown as a notebook shows it, with its figures in place."""

from collections.abc import Mapping

from markdown_it import MarkdownIt

from freqaudit.base.redaction import redact
from freqaudit.report.html import data_url
from freqaudit.report.statements import image_tokens


def for_notebook(markdown: str, figures: Mapping[str, bytes]) -> str:
    """Return the Markdown as HTML that holds its pictures. `figures` has the PNG for each path that it links to."""
    parser = MarkdownIt().enable("table")
    tokens = parser.parse(redact(markdown))
    for image in image_tokens(tokens):
        png = figures[str(image.attrs["src"])]
        image.attrs |= {"src": data_url(png, "png"), "style": "width: min(100%, 50rem)"}
    html = parser.renderer.render(tokens, parser.options, {})
    # These classes keep Jupyter from reading a name with dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
