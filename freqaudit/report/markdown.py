"""The model-card section, and the rendering of every Markdown template."""

import re
import shlex
from functools import cache, partial
from itertools import zip_longest
from typing import Any

import jinja2

from freqaudit.base.public_names import stand_ins
from freqaudit.base.redaction import redact
from freqaudit.contract.results import Results
from freqaudit.contract.section import Figure
from freqaudit.report import reference, summary
from freqaudit.report.figure_text import caption_with_key
from freqaudit.report.front import Parts, choose_front
from freqaudit.report.public import public_results
from freqaudit.report.recipe import END_MARKER, Recipe
from freqaudit.report.subject import subject_of

# This matches each character that Markdown could take for markup. It leaves out an underscore between two letters or
# digits, which is plain text already, and which ids are full of.
_MARKUP = re.compile(r"[\\`*\[\]<>|$~&#]|(?<![^\W_])_|_(?![^\W_])")
_COMMAND_WIDTH = 76
_WORDS_IN_TITLES_OF_FOLDED_BLOCKS = 13
FIGURES = "figures"


def figure_path(probe: str, figure: Figure, folder: str = FIGURES) -> str:
    """Return the path of a figure's file, relative to the Markdown that shows it."""
    return f"{folder}/{probe}_{figure.name}.png"


def render_section(results: Results, figures_in: str = FIGURES) -> str:
    """Return the section between its two markers, the first of which holds the recipe."""
    body = render_body(results, figures_in)
    recipe = Recipe.of(public_results(results), redact(body))
    return f"{recipe.start_marker()}\n\n{body}\n{END_MARKER}\n"


def render_body(results: Results, figures_in: str = FIGURES) -> str:
    """Return the section without its markers. It is made from the public results, so it has no private name."""
    results = public_results(results)
    subject = subject_of(results)
    whole = Parts.of(results)

    def render(template: str, shown: Parts) -> str:
        return render_markdown(
            template,
            results=results,
            subject=subject,
            shown=shown,
            folded=whole.without(shown),
            path=partial(figure_path, folder=figures_in),
        )

    front_template = subject.front_template
    if front_template is None:
        return render(subject.section_template, shown=whole)

    def count_unfolded_words(front: Parts) -> int:
        return _count_words(render(front_template, shown=front)) + _WORDS_IN_TITLES_OF_FOLDED_BLOCKS

    return render(subject.section_template, shown=choose_front(results, count_unfolded_words))


def _count_words(markdown: str) -> int:
    """Return the number of words that have a letter or a digit, which leaves out markup such as a table's bars."""
    return sum(any(map(str.isalnum, word)) for word in markdown.split())


def render_markdown(template: str, **values: Any) -> str:
    """Return templates/TEMPLATE.md.jinja, filled in with these values."""
    return _environment().get_template(f"{template}.md.jinja").render(values)


class _Markdown(str):
    """Text that the template must not escape."""


@cache
def _environment() -> jinja2.Environment:
    """Return an environment that escapes every value, so that it stays text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("freqaudit.report"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: value if isinstance(value, _Markdown) else escape(str(value)),
    )
    environment.globals |= {
        "caption_with_key": caption_with_key,
        "public": public_results,
        "reference": reference,
        "stand_ins": stand_ins,
        "summary": summary,
    }
    environment.filters |= {"markdown": _Markdown, "shell": _shell_block, "settings": summary.settings_text}
    return environment


def escape(text: str) -> str:
    """Return the text on one line, with nothing in it that Markdown would take for markup."""
    one_line = re.sub(r"\s+", " ", text)
    # It escapes with character references such as &#91;, since the Hub reads a backslash before a bracket as the start
    # of a formula.
    return _MARKUP.sub(lambda match: f"&#{ord(match.group())};", one_line)


def _shell_block(words: list[str]) -> _Markdown:
    """Return a command as a block of code, whose fence is longer than any run of backticks within it."""
    command = _wrapped_command(words)
    most_backticks = max(map(len, re.findall("`+", command)), default=0)
    fence = "`" * max(3, most_backticks + 1)
    return _Markdown(f"{fence}sh\n{command}\n{fence}")


def _wrapped_command(words: list[str]) -> str:
    """Return the command quoted for a shell, with a new line before each option that would not fit with its value."""
    lines = [""]
    for word, next_word in zip_longest(words, words[1:], fillvalue=""):
        if word.startswith("--") and len(lines[-1]) + len(word) + len(next_word) > _COMMAND_WIDTH:
            lines.append(" ")  # The space indents the continued line.
        lines[-1] += f" {shlex.quote(word)}"
    return " \\\n".join(lines).strip()
