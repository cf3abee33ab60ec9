"""What a section embeds so that its audit can be repeated. Read from a card, it is a stranger's text."""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from freqaudit.base.records import NAME_PATTERN, Record
from freqaudit.contract.results import LOCAL_PROCESSOR, Origin, Results
from freqaudit.options import Precision, RecordedOptions
from freqaudit.report.statements import checksum, statements

END_MARKER = "<!-- freqaudit:end -->"
HUB_ID = r"(?:\w[\w.-]*/)?\w[\w.-]*"
_PINNED = re.compile(rf"{HUB_ID}@[0-9a-f]{{40}}", re.ASCII)
_ENDS_A_COMMENT = re.compile(r"[<>&]|(?<=-)-")


class _Source(Record):
    id: str
    origin: Origin
    revision: str | None

    @property
    def on_hub(self) -> str | None:
        return f"{self.id}@{self.revision}" if self.origin == "hub" else None

    @model_validator(mode="after")
    def _check_pinned(self) -> Self:
        if self.on_hub and not _PINNED.fullmatch(self.on_hub):
            raise ValueError("it must be a Hub id with a full commit")
        return self


class _Model(_Source):
    weights_hash: str
    template: str | None
    shots_hash: str | None = None
    shots_stored_hash: str | None = None


class _Dataset(_Source):
    config: str | None
    split: str | None
    content_hash: str
    stored_hash: str | None = None
    label_map: dict[str, list[str]] | None
    fingerprint: str | None = None


class _Probe(Record):
    version: int
    package: str | None
    settings: dict[str, Any]


def _split(text: Any) -> Any:
    return text.split() if isinstance(text, str) else text


class Recipe(Record):
    format: Literal[1]
    freqaudit: str
    model: _Model
    dataset: _Dataset
    seed: int
    precision: Precision
    options: RecordedOptions
    probes: dict[Annotated[str, Field(pattern=NAME_PATTERN)], _Probe]
    experiment: str | None = None
    beside: "Recipe | None" = None
    """That of a reference model's column."""
    checksums: Annotated[list[str], BeforeValidator(_split), PlainSerializer(" ".join)] = []
    """Of each statement in the section, as it was written."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        processor = self.options.processor
        if processor not in (None, LOCAL_PROCESSOR) and not _PINNED.fullmatch(processor or ""):
            raise ValueError("the processor must be a Hub id with a full commit")
        if self.beside and self.beside.beside:
            raise ValueError("a reference can't have one of its own")
        return self

    @classmethod
    def of(cls, results: Results, body: str) -> Self:
        dataset = results.dataset.model_copy(update={"fingerprint": results.dataset.fingerprint_for_cards})
        probes = {name: probe for name, probe in results.probes.items() if not probe.error}
        return cls(
            format=1,
            freqaudit=results.run.versions["freqaudit"],
            model=_Model.model_validate(results.model, from_attributes=True),
            dataset=_Dataset.model_validate(dataset, from_attributes=True),
            seed=results.run.seed,
            precision=results.run.precision,
            options=results.run.options,
            probes={name: _Probe.model_validate(probe, from_attributes=True) for name, probe in probes.items()},
            experiment=results.experiment.name if results.experiment else None,
            beside=cls.of(results.beside.results, "") if results.beside else None,
            checksums=list(map(checksum, statements(body))),
        )

    def _stated(self) -> dict[str, Any]:
        options = self.options.model_dump(mode="json")  # In full, since a later release may have other defaults.
        beside = {"beside": self.beside._stated()} if self.beside else {}
        return self.model_dump(mode="json", exclude_defaults=True) | {"options": options} | beside

    def start_marker(self) -> str:
        text = json.dumps(self._stated(), separators=(",", ":"))
        text = _ENDS_A_COMMENT.sub(lambda match: f"\\u{ord(match.group()):04x}", text)
        return f"<!-- freqaudit:start {text} -->"
