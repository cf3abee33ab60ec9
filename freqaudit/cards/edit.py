"""What a card and the files beside it should become, given a run's results."""

import difflib
import re
from dataclasses import dataclass

from freqaudit.cards.card import BOM, Card, audited_dataset
from freqaudit.cards.model_index import with_entries
from freqaudit.errors import InputError
from freqaudit.redaction import redact
from freqaudit.report.markdown import render_section
from freqaudit.report.recipe import END_MARKER
from freqaudit.report.report import figure_files
from freqaudit.results import Results
from freqaudit.seeding import digest


@dataclass(frozen=True)
class Edit:
    before: str
    after: str
    folder: str
    """Of the figures, beside the card. Each dataset has its own."""
    figures: dict[str, bytes]
    stale: list[str]
    """Figures of ours that only the replaced section showed."""

    def diff(self, name: str) -> str:
        old, new = (text.splitlines() for text in (self.before, self.after))
        return "\n".join(difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm=""))


def edit_card(card: Card, results: Results) -> Edit:
    folder = figures_folder(results)
    figures = {
        path: png for name, probe in results.probes.items() for path, png in figure_files(name, probe, folder).items()
    }
    after = edited_text(card, results)
    shown = re.findall(rf"{re.escape(folder)}/[a-z0-9-]+_[a-z0-9-]+\.png", "".join(own.body for own in card.sections))
    return Edit(card.text, after, folder, figures, sorted({path for path in shown if path not in after}))


def edited_text(card: Card, results: Results) -> str:
    section = redact(render_section(results, figures_folder(results))).rstrip("\n").replace("\n", card.newline)
    return with_entries(Card.parse(_with_section(card, results, section)), results)


def figures_folder(results: Results) -> str:
    name, config, split = audited_dataset(results)
    kind = [results.experiment.name] if results.experiment else []
    key = [name, config, split, *kind]
    words = re.findall(r"[a-z0-9]+", " ".join(filter(None, [*kind, name.rpartition("/")[2], config, split])).lower())
    return f"freqaudit/{'-'.join([*words, ''])[:48]}{digest(*map(str, key)) % 16**6:06x}"


def _with_section(card: Card, results: Results, section: str) -> str:
    text, newline = card.text, card.newline
    for wanted in ((audited_dataset(results), results.experiment and results.experiment.name), (None, None)):
        for placed in card.sections:
            if (placed.dataset, placed.experiment) == wanted:
                return text[: placed.start] + section + text[placed.end :]
    if card.sections:
        end = card.sections[-1].end
        return text[:end] + 2 * newline + section + text[end:]
    if not Card.parse(f"{text}\n\n<!-- freqaudit:start -->\n{END_MARKER}").sections:
        fences = [n for n, line in enumerate(text.splitlines(), 1) if line.lstrip().startswith(("```", "~~~"))]
        raise InputError(f"The code fence on line {fences[-1]} never closes, and would hide the section. Close it.")
    breaks = len(re.findall(r"\r\n|\r|\n", text[len(text.rstrip("\r\n")) :]))
    gap = newline * (2 - breaks) if text.removeprefix(BOM) else ""
    return text + gap + section + newline
