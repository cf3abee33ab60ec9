"""A model card's text, and where its front matter and our sections lie in it."""

import json
import re
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Self

from markdown_it import MarkdownIt

from freqaudit.base.errors import InputError, refusing
from freqaudit.base.limits import MOST_CARD_BYTES
from freqaudit.base.public_names import public_name
from freqaudit.contract.results import Results
from freqaudit.report.public import public_dataset

README = "README.md"
BOM = "\ufeff"
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_START = re.compile(r" {0,3}<!--\s*freqaudit:start(?P<recipe>(?:\s.*)?)-->\s*")
_END = re.compile(r" {0,3}<!--\s*freqaudit:end\s*-->\s*")
_OPENS_A_MARKER = re.compile(r" {0,3}<!--\s*freqaudit:(start|end)\b")


class DatasetKey(NamedTuple):
    id: str
    config: str | None
    split: str | None
    fingerprint: str | None
    """None on the Hub, where the id says which it is, and in sections from before 0.3."""

    @classmethod
    def of(cls, results: Results) -> Self:
        dataset = public_dataset(results.dataset)
        return cls(dataset.id, _named(dataset.config), dataset.split, dataset.fingerprint_for_cards)

    def has_the_names_of(self, other: Self) -> bool:
        """Return whether the id, config and split are the same. Up to 0.3, a section had no stand-ins for them."""
        return self.id == other.id and all(
            public_name(str(ours)) == public_name(str(theirs))
            for ours, theirs in ((self.config, other.config), (self.split, other.split))
        )


def _named(config: str | None) -> str | None:
    return None if config == "default" else config


@dataclass(frozen=True)
class Placed:
    """One of our sections. Its span runs from the first marker to the last, without the final line break."""

    start: int
    end: int
    line: int
    recipe: str
    """Not yet validated. Empty if the owner only marked a place for a section."""
    body: str

    def stated(self, *path: str) -> Any:
        """A part of the recipe, or None."""
        with refusing(f"The recipe in the marker on line {self.line} is damaged", "Restore it, or delete the section."):
            return reduce(lambda part, key: (part or {}).get(key), path, json.loads(self.recipe or "{}"))

    @property
    def dataset(self) -> DatasetKey | None:
        name, config, split, fingerprint = (self.stated("dataset", part) for part in DatasetKey._fields)
        return DatasetKey(name, _named(config), split, fingerprint) if self.recipe else None

    def is_on_the_data_of(self, results: Results) -> bool:
        """An experiment's section stands beside the audit of the same dataset."""
        ours, theirs = self.dataset, DatasetKey.of(results)
        if not ours or not ours.has_the_names_of(theirs):
            return False
        is_same_kind = self.stated("experiment") == (results.experiment and results.experiment.name)
        has_the_same_sample = self.stated("dataset", "content_hash") == results.dataset.content_hash
        return is_same_kind and (ours.fingerprint == theirs.fingerprint or has_the_same_sample)


@dataclass(frozen=True)
class Card:
    text: str
    front_matter: tuple[int, int] | None
    """The span between its two lines of dashes."""
    sections: list[Placed]

    @classmethod
    def read(cls, file: Path) -> Self:
        with refusing(f"The card {file} can't be read", "It must be a UTF-8 text file."):
            if (size := file.stat().st_size) > MOST_CARD_BYTES:
                raise InputError(f"The card has {size:,} bytes, and the limit is {MOST_CARD_BYTES:,}.")
            return cls.parse(file.read_bytes().decode())

    @classmethod
    def parse(cls, text: str) -> Self:
        lines = _LINE.findall(text.removeprefix(BOM))
        offsets = list(accumulate(map(len, lines), initial=int(text.startswith(BOM))))
        fences = _front_matter_lines(lines)
        first = fences[1] + 1 if fences else 0
        span = (offsets[fences[0] + 1], offsets[fences[1]]) if fences else None
        return cls(text, span, _sections(lines, offsets, first))

    @property
    def newline(self) -> str:
        found = re.search(r"\r\n|\r|\n", self.text)
        return found.group() if found else "\n"


def _front_matter_lines(lines: list[str]) -> tuple[int, int] | None:
    """As the Hub's client finds it: only white space may come first."""
    opening = next((index for index, line in enumerate(lines) if line.strip()), None)
    if opening is None or lines[opening].strip() != "---":
        return None
    for index in range(opening + 1, len(lines)):
        if lines[index].rstrip() == "---":
            return opening, index
    raise InputError(f"The card's front matter opens on line {opening + 1} and never closes. Add a line of ---.")


def _sections(lines: list[str], offsets: list[int], first: int) -> list[Placed]:
    blocks = MarkdownIt().disable("inline").parse("".join(lines[first:]))
    code = (range(*block.map) for block in blocks if block.type in ("fence", "code_block") and block.map)
    quoted = {first + index for span in code for index in span}
    sections, opened, recipe = [], None, ""
    for index, line in enumerate(lines[first:], first):
        if index in quoted or not _OPENS_A_MARKER.match(line):
            continue
        if start := _START.fullmatch(line):
            if opened is not None:
                break
            opened, recipe = index, start["recipe"].strip()
        elif not _END.fullmatch(line):
            raise InputError(f"The freqaudit marker on line {index + 1} must be whole, and alone on its line.")
        elif opened is None:
            raise InputError(f"The card has a freqaudit:end marker on line {index + 1} with no start. Delete it.")
        else:
            end = offsets[index] + len(line.rstrip("\r\n"))
            sections.append(Placed(offsets[opened], end, opened + 1, recipe, "".join(lines[opened + 1 : index])))
            opened = None
    if opened is not None:
        raise InputError(
            f"The card has a freqaudit:start marker on line {opened + 1} with no end. Add <!-- freqaudit:end --> "
            "where that section ends."
        )
    return sections
