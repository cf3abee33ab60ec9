"""A model card's text, and where its front matter and our sections lie in it."""

import json
import re
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Self

from markdown_it import MarkdownIt

from freqaudit.base.errors import InputError, refusing
from freqaudit.base.limits import MOST_CARD_BYTES
from freqaudit.base.public_names import public_name
from freqaudit.contract.results import Results
from freqaudit.report.public import public_dataset
from freqaudit.report.subject import subject_of

README = "README.md"
BOM = "\ufeff"
LINE_BREAK = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_START_MARKER = re.compile(r" {0,3}<!--\s*freqaudit:start(?P<recipe>(?:\s.*)?)-->\s*")
_END_MARKER = re.compile(r" {0,3}<!--\s*freqaudit:end\s*-->\s*")
_OPENS_A_MARKER = re.compile(r" {0,3}<!--\s*freqaudit:(start|end)\b")


class DatasetKey(NamedTuple):
    """What tells one dataset from another in a card, which has a section and `model-index` entries for each."""

    id: str
    config: str | None
    """The name of the dataset's config, or None for the default one."""
    split: str | None
    fingerprint: str | None
    """What tells local datasets of one name apart. It is None for one on the Hub, and in a section from before 0.3."""

    @classmethod
    def of(cls, results: Results) -> Self:
        """Return the key of a run's dataset, with only the names that may be published."""
        dataset = public_dataset(results.dataset)
        return cls(
            id=dataset.id,
            config=config_unless_default(dataset.config),
            split=dataset.split,
            fingerprint=dataset.fingerprint_for_cards,
        )

    def has_the_names_of(self, other: Self) -> bool:
        """Return whether the id, config and split are the same.

        Configs and splits are compared by their public names, since a section from up to 0.3 has the real ones.
        """
        return (
            self.id == other.id
            and public_name(str(self.config)) == public_name(str(other.config))
            and public_name(str(self.split)) == public_name(str(other.split))
        )


def config_unless_default(config: str | None) -> str | None:
    return None if config == "default" else config


@dataclass(frozen=True)
class CardSection:
    """One of our sections, as it stands in a card."""

    start: int
    """Where its start marker begins in the card's text."""
    end: int
    """Where its end marker ends, before the line break."""
    line: int
    """The number of the start marker's line, from 1."""
    recipe: str
    """The JSON in the start marker, not yet validated. It is empty if the owner only marked a place for a section."""
    body: str
    """The Markdown between the two markers."""

    def recipe_value(self, *keys: str) -> Any:
        """Return the part of the recipe that these keys lead to, or None if it has no such part."""
        with refusing(f"The recipe in the marker on line {self.line} is damaged", "Restore it, or delete the section."):
            value = json.loads(self.recipe or "{}")
            for key in keys:
                if not value:
                    return None
                value = value.get(key)
            return value

    @property
    def dataset(self) -> DatasetKey | None:
        """The dataset that the recipe names, or None if there is no recipe."""
        if not self.recipe:
            return None
        return DatasetKey(
            id=self.recipe_value("dataset", "id"),
            config=config_unless_default(self.recipe_value("dataset", "config")),
            split=self.recipe_value("dataset", "split"),
            fingerprint=self.recipe_value("dataset", "fingerprint"),
        )

    def is_replaced_by(self, results: Results) -> bool:
        """Return whether the run's section should take this one's place.

        Both must be audits, or both the same experiment, so an experiment's section stands beside an audit's. Their
        datasets must have the same names, and either the same fingerprint or the same sample.
        """
        section_dataset = self.dataset
        run_dataset = DatasetKey.of(results)
        if section_dataset is None or not section_dataset.has_the_names_of(run_dataset):
            return False
        if self.recipe_value("experiment") != subject_of(results).experiment_name:
            return False
        has_the_same_sample = self.recipe_value("dataset", "content_hash") == results.dataset.content_hash
        return section_dataset.fingerprint == run_dataset.fingerprint or has_the_same_sample


@dataclass(frozen=True)
class Card:
    """A model card, with the places in its text that we may edit."""

    text: str
    front_matter: tuple[int, int] | None
    """Where the YAML between the two lines of dashes starts and ends in the text, or None if there is none."""
    sections: list[CardSection]

    @classmethod
    def read(cls, file: Path) -> Self:
        with refusing(f"The card {file} can't be read", "It must be a UTF-8 text file."):
            size = file.stat().st_size
            if size > MOST_CARD_BYTES:
                raise InputError(f"The card has {size:,} bytes, and the limit is {MOST_CARD_BYTES:,}.")
            return cls.parse(file.read_bytes().decode())

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the card with this text. Raise `InputError` if its front matter or a marker is left open."""
        lines = _LINE.findall(text.removeprefix(BOM))
        first_offset = len(BOM) if text.startswith(BOM) else 0
        line_offsets = list(accumulate(map(len, lines), initial=first_offset))
        dash_lines = _find_front_matter(lines)
        if dash_lines is None:
            front_matter = None
            body_start = 0
        else:
            opening, closing = dash_lines
            front_matter = (line_offsets[opening + 1], line_offsets[closing])
            body_start = closing + 1
        return cls(text, front_matter, _find_sections(lines, line_offsets, body_start))

    @property
    def newline(self) -> str:
        """The card's first line break, which our own lines copy."""
        line_break = LINE_BREAK.search(self.text)
        return line_break.group() if line_break else "\n"


def _find_front_matter(lines: list[str]) -> tuple[int, int] | None:
    """Return the indices of the lines of dashes that open and close the front matter, or None if there is none.

    Only white space may come before the front matter, which is the rule of the Hub's client too.
    """
    opening = next((index for index, line in enumerate(lines) if line.strip()), None)
    if opening is None or lines[opening].strip() != "---":
        return None
    for index in range(opening + 1, len(lines)):
        if lines[index].rstrip() == "---":
            return opening, index
    raise InputError(f"The card's front matter opens on line {opening + 1} and never closes. Add a line of ---.")


def _find_sections(lines: list[str], line_offsets: list[int], body_start: int) -> list[CardSection]:
    """Return a section for each pair of markers, from the line with the index `body_start` on.

    `line_offsets` says where each line starts in the card's text.
    """
    sections = []
    start_index = None  # It is the index of the start marker's line, while that marker awaits its end.
    recipe = ""
    for index in _marker_lines(lines, body_start):
        start_marker = _START_MARKER.fullmatch(lines[index])
        if start_marker:
            if start_index is not None:
                raise _missing_end_marker(start_index + 1)
            start_index = index
            recipe = start_marker["recipe"].strip()
            continue
        if not _END_MARKER.fullmatch(lines[index]):
            raise InputError(f"The freqaudit marker on line {index + 1} must be whole, and alone on its line.")
        if start_index is None:
            raise InputError(f"The card has a freqaudit:end marker on line {index + 1} with no start. Delete it.")
        section = CardSection(
            start=line_offsets[start_index],
            end=line_offsets[index] + len(lines[index].rstrip("\r\n")),
            line=start_index + 1,
            recipe=recipe,
            body="".join(lines[start_index + 1 : index]),
        )
        sections.append(section)
        start_index = None
    if start_index is not None:
        raise _missing_end_marker(start_index + 1)
    return sections


def _marker_lines(lines: list[str], body_start: int) -> list[int]:
    """Return the indices of the lines that open one of our markers, apart from those that a code block quotes."""
    in_code: set[int] = set()
    for block in MarkdownIt().disable("inline").parse("".join(lines[body_start:])):
        if block.type in ("fence", "code_block") and block.map:
            block_start, block_end = block.map
            in_code.update(range(body_start + block_start, body_start + block_end))
    return [
        index for index in range(body_start, len(lines)) if index not in in_code and _OPENS_A_MARKER.match(lines[index])
    ]


def _missing_end_marker(start_line: int) -> InputError:
    return InputError(
        f"The card has a freqaudit:start marker on line {start_line} with no end. Add <!-- freqaudit:end --> "
        "where that section ends."
    )
