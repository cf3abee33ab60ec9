"""What a card and the files beside it should become, given a run's results."""

import difflib
import re
from dataclasses import dataclass

from freqaudit.base.digests import digest
from freqaudit.base.errors import InputError, listing
from freqaudit.base.redaction import redact
from freqaudit.cards.card import BOM, LINE_BREAK, Card, CardSection, DatasetKey
from freqaudit.cards.model_index import stated_values, with_entries
from freqaudit.contract.results import Results
from freqaudit.report.layout import RESULTS
from freqaudit.report.markdown import render_section
from freqaudit.report.recipe import END_MARKER
from freqaudit.report.report import figure_files
from freqaudit.report.statements import checksum, figure_links, statements
from freqaudit.report.subject import subject_of

_OUR_FIGURE = re.compile(r"(?P<folder>freqaudit/[a-z0-9-]+)/[a-z0-9-]+_[a-z0-9-]+\.png")
_LONGEST_FOLDER_PREFIX = 48


@dataclass(frozen=True)
class Edit:
    """A change to a card and to the files beside it. Every path starts from the card's folder."""

    before: str
    """The card's text as it is."""
    after: str
    """The card's text with the new section and its entries."""
    figures_folder: str
    figures: dict[str, bytes]
    """The content of each figure's file, by its path."""
    stale_files: list[str]
    """The files of ours that only the replaced section needed. Some may not exist."""
    remarks: list[str]
    """Sentences on what the card loses, or on sections that stay though their datasets have the same name."""

    def diff(self, card_name: str) -> str:
        """Return the change to the card's text, as a unified diff."""
        lines = difflib.unified_diff(
            self.before.splitlines(),
            self.after.splitlines(),
            fromfile=f"a/{card_name}",
            tofile=f"b/{card_name}",
            lineterm="",
        )
        return "\n".join(lines)


def edit_card(card: Card, results: Results, *, overwrite: bool = False) -> Edit:
    """Return the edit that puts the run into the card. It takes `overwrite` to replace a section edited by hand."""
    replaced = _section_to_replace(card, results)
    if replaced and not overwrite:
        _refuse_to_lose_edits(replaced)
    folder = _figures_folder(results)
    figures: dict[str, bytes] = {}
    for name, probe in results.probes.items():
        figures |= figure_files(name, probe, folder)
    new_text = edited_text(card, results)
    return Edit(
        before=card.text,
        after=new_text,
        figures_folder=folder,
        figures=figures,
        stale_files=_stale_files(replaced, new_text) if replaced else [],
        remarks=_remarks(card, new_text, replaced, results),
    )


def edited_text(card: Card, results: Results) -> str:
    """Return the card's text with the run's section, and with its entries in `model-index`."""
    section_text = redact(render_section(results, _figures_folder(results)))
    section_text = section_text.rstrip("\n").replace("\n", card.newline)
    replaced = _section_to_replace(card, results)
    if replaced:
        text = card.text[: replaced.start] + section_text + card.text[replaced.end :]
        return with_entries(Card.parse(text), results, replaced_dataset=replaced.dataset)
    text = _with_section_added(card, section_text)
    return with_entries(Card.parse(text), results, replaced_dataset=None)


def _figures_folder(results: Results) -> str:
    """Return the folder for the run's figures, such as freqaudit/colours-7d7aa0.

    Its words are for a reader. The six hexadecimal digits after them give each section of a card a folder of its own.
    """
    dataset = DatasetKey.of(results)
    experiment = subject_of(results).experiment_name

    names = [experiment, dataset.id.rpartition("/")[2], dataset.config, dataset.split]
    words = re.findall(r"[a-z0-9]+", " ".join(name for name in names if name).lower())
    prefix = "".join(f"{word}-" for word in words)[:_LONGEST_FOLDER_PREFIX]

    identity = [dataset.id, str(dataset.config), str(dataset.split)]
    if experiment is not None:
        identity.append(experiment)
    if dataset.fingerprint:
        identity.append(dataset.fingerprint)
    return f"freqaudit/{prefix}{digest(*identity) % 16**6:06x}"


def _section_to_replace(card: Card, results: Results) -> CardSection | None:
    """Return the section on the run's dataset, or else the first markers that the owner left for one, or None."""
    for section in card.sections:
        if section.is_replaced_by(results):
            return section
    for section in card.sections:
        if not section.recipe:
            return section
    return None


def _refuse_to_lose_edits(section: CardSection) -> None:
    """Raise `InputError` if the section holds a statement that we did not write."""
    stated_checksums = section.recipe_value("checksums")
    if section.recipe and not stated_checksums:  # A recipe from before 0.3 has none, so edits can't be told.
        return
    our_checksums = str(stated_checksums or "").split()
    edits = [statement for statement in statements(section.body) if checksum(statement) not in our_checksums]
    if edits:
        raise InputError(
            f"The section on line {section.line} holds text that freqaudit did not write: {listing(edits, 2)}. Move it "
            "outside the markers, or pass --overwrite."
        )


def _with_section_added(card: Card, section_text: str) -> str:
    """Return the card's text with a section after our last one, or else at its end."""
    blank_line = 2 * card.newline
    if card.sections:
        end = card.sections[-1].end
        return card.text[:end] + blank_line + section_text + card.text[end:]
    _refuse_an_open_code_fence(card.text)
    return card.text + _gap_at_the_end(card) + section_text + card.newline


def _gap_at_the_end(card: Card) -> str:
    """Return the line breaks that the card lacks to end in a blank line. An empty card needs none."""
    if not card.text.removeprefix(BOM):
        return ""
    final_breaks = card.text[len(card.text.rstrip("\r\n")) :]
    missing_count = 2 - len(LINE_BREAK.findall(final_breaks))
    return card.newline * max(missing_count, 0)


def _refuse_an_open_code_fence(text: str) -> None:
    """Raise `InputError` if markers at the end of this text would lie within a code block."""
    with_markers = Card.parse(f"{text}\n\n<!-- freqaudit:start -->\n{END_MARKER}")
    if with_markers.sections:
        return
    numbered_lines = enumerate(text.splitlines(), 1)
    fences = [number for number, line in numbered_lines if line.lstrip().startswith(("```", "~~~"))]
    raise InputError(f"The code fence on line {fences[-1]} never closes, and would hide the section. Close it.")


def _stale_files(replaced: CardSection, new_text: str) -> list[str]:
    """Return the paths of our figures that the replaced section shows and the new text does not.

    If the new text no longer mentions a figure's folder, the results.json in that folder is among them too.
    """
    stale = set()
    for link in figure_links(replaced.body):
        figure = _OUR_FIGURE.fullmatch(link)
        if not figure:
            continue
        if link not in new_text:
            stale.add(link)
        if figure["folder"] not in new_text:
            stale.add(f"{figure['folder']}/{RESULTS}")
    return sorted(stale)


def _remarks(card: Card, new_text: str, replaced: CardSection | None, results: Results) -> list[str]:
    """Return what the owner should know of an edit: what it replaces and drops, or else which namesakes stay."""
    if new_text == card.text:
        return []
    if replaced is None or replaced.dataset is None:
        return _remarks_on_namesakes(card, results)

    remarks = [_remark_on_replacement(replaced, results)]
    finished_probes = {name for name, probe in results.probes.items() if not probe.error}
    dropped_probes = [name for name in replaced.recipe_value("probes") or () if name not in finished_probes]
    if dropped_probes:
        remarks.append(f"It drops the results of {listing(dropped_probes)}.")
    if replaced.recipe_value("beside") and not results.beside:
        remarks.append(f"It drops the column of {replaced.recipe_value('beside', 'model', 'id')!r}.")
    if subject_of(results).has_weights:  # Other runs leave `model-index` alone.
        old_entries = _metric_types(card, replaced.dataset)
        new_entries = _metric_types(Card.parse(new_text), DatasetKey.of(results))
        dropped_entries = sorted(old_entries - new_entries)
        if dropped_entries:
            remarks.append(f"It drops {listing(dropped_entries, 20)} from model-index.")
    return remarks


def _remarks_on_namesakes(card: Card, results: Results) -> list[str]:
    """Return a remark for each audit in the card that stays, though its dataset has the names of this audit's."""
    if not subject_of(results).has_weights:
        return []
    dataset = DatasetKey.of(results)
    remarks = []
    for section in card.sections:
        if section.dataset and section.dataset.has_the_names_of(dataset) and not section.recipe_value("experiment"):
            remarks.append(
                f"The section on line {section.line} stays: its dataset is also called {dataset.id!r}, but has other "
                "images."
            )
    return remarks


def _remark_on_replacement(replaced: CardSection, results: Results) -> str:
    model = replaced.recipe_value("model", "id")
    dataset = DatasetKey.of(results).id
    if _show_other_weights(str(replaced.recipe_value("model", "weights_hash")), results.model.weights_hash):
        return (
            f"This replaces the section on line {replaced.line}, an audit of {model!r} (with other weights) on "
            f"{dataset!r}."
        )
    return f"This replaces the section on line {replaced.line}, an audit of {model!r} on {dataset!r}."


def _show_other_weights(old_hash: str, new_hash: str) -> bool:
    """Return whether two hashes show that the weights differ.

    A hash names its kind before a colon. Hashes of two kinds differ even for the same weights, so they show nothing.
    """
    is_same_kind = old_hash.partition(":")[0] == new_hash.partition(":")[0]
    return is_same_kind and old_hash != new_hash


def _metric_types(card: Card, dataset: DatasetKey) -> set[str]:
    return {entry.metric_type for entry in stated_values(card, dataset)}
