"""What a section embeds so that its audit can be repeated. Read from a card, it is a stranger's text."""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from freqaudit.base.records import NAME_PATTERN, Record
from freqaudit.contract.results import LOCAL_PROCESSOR, Origin, Results
from freqaudit.options import Precision, RecordedOptions
from freqaudit.report.statements import checksum, statements
from freqaudit.report.subject import subject_of

END_MARKER = "<!-- freqaudit:end -->"
HUB_ID = r"(?:\w[\w.-]*/)?\w[\w.-]*"
_HUB_ID_WITH_COMMIT = re.compile(rf"{HUB_ID}@[0-9a-f]{{40}}", re.ASCII)
# This matches what is not safe within an HTML comment: angle brackets, ampersands, and a hyphen after another.
_ENDS_A_COMMENT = re.compile(r"[<>&]|(?<=-)-")


class _Source(Record):
    """Where a model or a dataset came from."""

    id: str
    origin: Origin
    revision: str | None

    @property
    def on_hub(self) -> str | None:
        """Its name as ID@COMMIT, or None if it is not from the Hub."""
        return f"{self.id}@{self.revision}" if self.origin == "hub" else None

    @model_validator(mode="after")
    def _check_that_the_commit_is_full(self) -> Self:
        if self.on_hub and not _HUB_ID_WITH_COMMIT.fullmatch(self.on_hub):
            raise ValueError("it must be a Hub id with a full commit")
        return self


class _Model(_Source):
    """The fields of a `ModelRecord` that tell whether a repeat has the same model."""

    weights_hash: str
    template: str | None
    shots_hash: str | None = None
    shots_stored_hash: str | None = None


class _Dataset(_Source):
    """The fields of a `DatasetRecord` that find the dataset, and tell whether a repeat has the same sample."""

    config: str | None
    split: str | None
    content_hash: str
    stored_hash: str | None = None
    label_map: dict[str, list[str]] | None
    fingerprint: str | None = None


class _Probe(Record):
    """The fields of a `ProbeRecord` that it takes to run the probe again."""

    version: int
    package: str | None
    settings: dict[str, Any]


def _split_at_spaces(text: Any) -> Any:
    """Return a text's words. Anything else is left as it is, for Pydantic to judge."""
    return text.split() if isinstance(text, str) else text


class Recipe(Record):
    """All that it takes to repeat a run. It stands as JSON in the marker that opens the run's section."""

    format: Literal[1]
    freqaudit: str
    """The release that made the run."""
    model: _Model
    dataset: _Dataset
    seed: int
    precision: Precision
    options: RecordedOptions
    probes: dict[Annotated[str, Field(pattern=NAME_PATTERN)], _Probe]
    experiment: str | None = None
    """The experiment's name, if the run was one."""
    beside: "Recipe | None" = None
    """The recipe of the reference model's run, if the section has a column for one."""
    checksums: Annotated[list[str], BeforeValidator(_split_at_spaces), PlainSerializer(" ".join)] = []
    """The checksum of each statement in the section, as it was written. In JSON they are one text, with spaces."""

    @model_validator(mode="after")
    def _check_processor_and_reference(self) -> Self:
        processor = self.options.processor
        if processor is not None and processor != LOCAL_PROCESSOR and not _HUB_ID_WITH_COMMIT.fullmatch(processor):
            raise ValueError("the processor must be a Hub id with a full commit")
        if self.beside and self.beside.beside:
            raise ValueError("a reference can't have one of its own")
        return self

    @classmethod
    def of(cls, results: Results, body: str) -> Self:
        """Return the recipe for a section with this body. It leaves out the probes that failed."""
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
            experiment=subject_of(results).experiment_name,
            # The reference has no section of its own, so its recipe has no body to take checksums of.
            beside=cls.of(results.beside.results, "") if results.beside else None,
            checksums=list(map(checksum, statements(body))),
        )

    def _as_json(self) -> dict[str, Any]:
        """Return the fields that a marker states: those that differ from their defaults, and every option."""
        stated = self.model_dump(mode="json", exclude_defaults=True)
        stated["options"] = self.options.model_dump(mode="json")  # A later release may have other defaults.
        if self.beside:
            stated["beside"] = self.beside._as_json()
        return stated

    def start_marker(self) -> str:
        """Return the HTML comment that opens the section. What could end a comment is escaped in its JSON."""
        text = json.dumps(self._as_json(), separators=(",", ":"))
        text = _ENDS_A_COMMENT.sub(lambda match: f"\\u{ord(match.group()):04x}", text)
        return f"<!-- freqaudit:start {text} -->"
