"""What a card and the files beside it should become, given a run's results."""

import difflib
import re
from dataclasses import dataclass

from freqaudit.base.digests import digest
from freqaudit.base.errors import InputError, listing
from freqaudit.base.redaction import redact
from freqaudit.cards.card import BOM, Card, DatasetKey, Placed
from freqaudit.cards.model_index import stated_values, with_entries
from freqaudit.contract.results import Results
from freqaudit.report.layout import RESULTS
from freqaudit.report.markdown import render_section
from freqaudit.report.recipe import END_MARKER
from freqaudit.report.report import figure_files
from freqaudit.report.statements import checksum, figure_links, statements

_OUR_FIGURE = re.compile(r"(freqaudit/[a-z0-9-]+)/[a-z0-9-]+_[a-z0-9-]+\.png")


@dataclass(frozen=True)
class Edit:
    before: str
    after: str
    folder: str
    """Of the figures, beside the card. Each dataset has its own."""
    figures: dict[str, bytes]
    stale: list[str]
    """Files of ours that only the replaced section needed. Some may not exist."""
    remarks: list[str]
    """What the card loses, or keeps though it might be taken for the same."""

    def diff(self, name: str) -> str:
        old, new = (text.splitlines() for text in (self.before, self.after))
        return "\n".join(difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm=""))


def edit_card(card: Card, results: Results, *, overwrite: bool = False) -> Edit:
    folder, replaced = figures_folder(results), _place_for(card, results)
    if replaced and not overwrite:
        _refuse_to_lose_edits(replaced)
    figures = {
        path: png for name, probe in results.probes.items() for path, png in figure_files(name, probe, folder).items()
    }
    after = edited_text(card, results)
    shown = [
        found for link in figure_links(replaced.body if replaced else "") if (found := _OUR_FIGURE.fullmatch(link))
    ]
    stale = {found[0] for found in shown if found[0] not in after}
    stale |= {f"{found[1]}/{RESULTS}" for found in shown if found[1] not in after}
    remarks = _remarks(card, Card.parse(after), replaced, results) if after != card.text else []
    return Edit(card.text, after, folder, figures, sorted(stale), remarks)


def edited_text(card: Card, results: Results) -> str:
    section = redact(render_section(results, figures_folder(results))).rstrip("\n").replace("\n", card.newline)
    replaced = _place_for(card, results)
    earlier = replaced.dataset if replaced else None
    return with_entries(Card.parse(_with_section(card, replaced, section)), results, earlier)


def figures_folder(results: Results) -> str:
    name, config, split, fingerprint = DatasetKey.of(results)
    kind = [results.experiment.name] if results.experiment else []
    key = [name, config, split, *kind, *filter(None, [fingerprint])]
    words = re.findall(r"[a-z0-9]+", " ".join(filter(None, [*kind, name.rpartition("/")[2], config, split])).lower())
    return f"freqaudit/{'-'.join([*words, ''])[:48]}{digest(*map(str, key)) % 16**6:06x}"


def _place_for(card: Card, results: Results) -> Placed | None:
    """The section on the same dataset, or else markers that the owner left for one."""
    same = (placed for placed in card.sections if placed.is_on_the_data_of(results))
    return next(same, next((placed for placed in card.sections if not placed.recipe), None))


def _refuse_to_lose_edits(placed: Placed) -> None:
    ours = placed.stated("checksums")
    if placed.recipe and not ours:  # It is from before 0.3, so there is no telling.
        return
    if edits := [statement for statement in statements(placed.body) if checksum(statement) not in str(ours).split()]:
        raise InputError(
            f"The section on line {placed.line} holds text that freqaudit did not write: {listing(edits, 2)}. Move it "
            "outside the markers, or pass --overwrite."
        )


def _remarks(before: Card, after: Card, replaced: Placed | None, results: Results) -> list[str]:
    key = DatasetKey.of(results)
    if not (replaced and replaced.dataset):
        kept = [placed for placed in before.sections if placed.dataset and placed.dataset.has_the_names_of(key)]
        return [
            f"The section on line {placed.line} stays: its dataset is also called {key.id!r}, but has other images."
            for placed in kept
            if not (results.experiment or placed.stated("experiment"))
        ]
    model = replaced.stated("model", "id")
    weights = str(replaced.stated("model", "weights_hash"))
    is_same_kind = weights.partition(":")[0] == results.model.weights_hash.partition(":")[0]
    other = " (with other weights)" * (is_same_kind and weights != results.model.weights_hash)
    remarks = [f"This replaces the section on line {replaced.line}, an audit of {model!r}{other} on {key.id!r}."]
    repeated = {name for name, probe in results.probes.items() if not probe.error}
    if probes := [name for name in replaced.stated("probes") or () if name not in repeated]:
        remarks.append(f"It drops the results of {listing(probes)}.")
    if replaced.stated("beside") and not results.beside:
        remarks.append(f"It drops the column of {replaced.stated('beside', 'model', 'id')!r}.")
    old, new = ({kind for kind, *_ in stated_values(*pair)} for pair in ((before, replaced.dataset), (after, key)))
    if old - new and not results.experiment:
        remarks.append(f"It drops {listing(sorted(old - new), 20)} from model-index.")
    return remarks


def _with_section(card: Card, replaced: Placed | None, section: str) -> str:
    text, newline = card.text, card.newline
    if replaced:
        return text[: replaced.start] + section + text[replaced.end :]
    if card.sections:
        end = card.sections[-1].end
        return text[:end] + 2 * newline + section + text[end:]
    if not Card.parse(f"{text}\n\n<!-- freqaudit:start -->\n{END_MARKER}").sections:
        fences = [n for n, line in enumerate(text.splitlines(), 1) if line.lstrip().startswith(("```", "~~~"))]
        raise InputError(f"The code fence on line {fences[-1]} never closes, and would hide the section. Close it.")
    breaks = len(re.findall(r"\r\n|\r|\n", text[len(text.rstrip("\r\n")) :]))
    gap = newline * (2 - breaks) if text.removeprefix(BOM) else ""
    return text + gap + section + newline
