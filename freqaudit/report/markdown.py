"""The model-card section."""

import re
import shlex
from functools import cache, partial
from typing import Any

import jinja2

from freqaudit.base.public_names import stand_ins
from freqaudit.base.redaction import redact
from freqaudit.contract.results import Results
from freqaudit.contract.section import Figure
from freqaudit.report import reference, summary
from freqaudit.report.figure_text import caption_with_key
from freqaudit.report.front import Parts, front
from freqaudit.report.public import public_results
from freqaudit.report.recipe import END_MARKER, Recipe

# An underscore within a word is plain text already, and ids are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|$~&#]|(?<![^\W_])_|_(?![^\W_])")
_COMMAND_WIDTH = 76
_WORDS_IN_TITLES = 13
FIGURES = "figures"


def figure_path(probe: str, figure: Figure, folder: str = FIGURES) -> str:
    return f"{folder}/{probe}_{figure.name}.png"


def render_section(results: Results, figures_in: str = FIGURES) -> str:
    """With its markers, the first of which holds the recipe."""
    body = render_body(results, figures_in)
    return f"{Recipe.of(public_results(results), redact(body)).start_marker()}\n\n{body}\n{END_MARKER}\n"


def render_body(results: Results, figures_in: str = FIGURES) -> str:
    results = public_results(results)
    whole = Parts.of(results)
    render = partial(render_markdown, results=results, summary=summary, path=partial(figure_path, folder=figures_in))
    if results.experiment:
        return render("experiment", whole=whole)
    shown = front(results, lambda parts: _unfolded_words(render("front", shown=parts, folded=whole.without(parts))))
    return render("section", shown=shown, folded=whole.without(shown))


def _unfolded_words(markdown: str) -> int:
    """With those that the titles of the folded blocks take."""
    return _WORDS_IN_TITLES + sum(any(map(str.isalnum, word)) for word in markdown.split())


def render_markdown(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.md.jinja").render(values)


@cache
def _environment() -> jinja2.Environment:
    """Every value is escaped, so that it stays text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("freqaudit.report"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: value if isinstance(value, _Markdown) else escape(str(value)),
    )
    environment.globals |= {"reference": reference, "caption_with_key": caption_with_key}
    environment.globals |= {"public": public_results, "stand_ins": stand_ins}
    environment.filters |= {"markdown": _Markdown, "shell": _shell_block, "settings": summary.settings_text}
    return environment


class _Markdown(str):
    """Text that the template must not escape."""


def escape(text: str) -> str:
    # Character references, because the Hub reads backslash-bracket as the start of a formula.
    return _MARKUP.sub(lambda match: f"&#{ord(match.group())};", re.sub(r"\s+", " ", text))


def _shell_block(words: list[str]) -> _Markdown:
    lines = [""]
    for index, word in enumerate(words):
        next_word = "".join(words[index + 1 : index + 2])
        if word.startswith("--") and len(lines[-1]) + len(word) + len(next_word) > _COMMAND_WIDTH:
            lines.append(" ")
        lines[-1] += f" {shlex.quote(word)}"
    command = " \\\n".join(lines).strip()
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    return _Markdown(f"{fence}sh\n{command}\n{fence}")
