"""The model-card section."""

import json
import re
import shlex
from typing import Any

import jinja2

from freqaudit.report import summary
from freqaudit.results import Results
from freqaudit.section import Figure

# An underscore within a word is plain text already, and ids are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|$~&#]|(?<![^\W_])_|_(?![^\W_])")
_COMMAND_WIDTH = 76


def figure_path(probe: str, figure: Figure) -> str:
    return f"figures/{probe}_{figure.name}.png"


def render_section(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("freqaudit.report", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: value if isinstance(value, _Markdown) else _escape(str(value)),
    )
    environment.filters |= {"shell": _shell_block, "settings": _settings_text}
    template = environment.get_template("section.md.jinja")
    return template.render(results=results, summary=summary, figure_path=figure_path)


class _Markdown(str):
    """Text that the template must not escape."""


def _escape(text: str) -> str:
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


def _settings_text(settings: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            return f"({_settings_text(value)})"
        if isinstance(value, list | tuple):
            return f"({', '.join(map(text, value))})"
        return f"{value:.4g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)

    return ", ".join(f"{name} = {text(value)}" for name, value in settings.items() if value is not None)
