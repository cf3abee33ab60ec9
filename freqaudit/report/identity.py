"""What an audit is of, so that one run can tell whether it may take another's place."""

import json
import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field

from freqaudit.base.errors import listing
from freqaudit.base.records import Record
from freqaudit.base.redaction import redact
from freqaudit.contract.results import DatasetRecord, ModelRecord, Results


class Identity(Record):
    name: str
    model: str
    dataset: str
    content_hash: str
    sampling: str
    view: str
    """How the model's outputs and the images were read."""
    probes: dict[str, str]
    former_model: str | None = Field(None, exclude=True)
    """What a folder from before 0.3 calls the same model."""

    @classmethod
    def of(
        cls, model: ModelRecord, dataset: DatasetRecord, seed: int, precision: str, probes: Mapping[str, Any]
    ) -> Self:
        """`probes` gives each probe's version and settings."""
        names = (re.sub(r"[^\w.]+", "-", record.id.split("/")[-1]).strip("-.")[:60] for record in (model, dataset))
        return cls(
            name="--".join(names),
            model=_text(model.weights_hash, model.preprocessing),
            dataset=_text(dataset.id, dataset.revision, dataset.config, dataset.split, dataset.rows),
            content_hash=dataset.content_hash,
            sampling=_text(seed, dataset.sampled, dataset.labelled, dataset.label_map, dataset.partial),
            view=_text(model.classes, model.template, dataset.shape, precision, *[model.shots_hash] * bool(model.head)),
            probes={name: _text(probe) for name, probe in probes.items()},
        )

    @classmethod
    def of_results(cls, results: Results) -> Self:
        probes = {name: (probe.version, probe.settings) for name, probe in results.probes.items() if not probe.error}
        return cls.of(results.model, results.dataset, results.run.seed, results.run.precision, probes)

    def also_known_by(self, former_hash: str, model: ModelRecord) -> Self:
        return self.model_copy(update={"former_model": _text(former_hash, model.preprocessing)})

    def other_subject(self, earlier: Self) -> str | None:
        if earlier.model not in (self.model, self.former_model):
            return "an audit of another model"
        # The same way of sampling gives the same images, unless the data changed under its name.
        resampled = earlier.dataset == self.dataset and earlier.sampling != self.sampling
        if earlier.content_hash != self.content_hash and not resampled:
            return "an audit of another dataset"
        return None

    def would_not_repeat(self, earlier: Self) -> str | None:
        if (earlier.content_hash, earlier.sampling, earlier.view) != (self.content_hash, self.sampling, self.view):
            return "results for another sample or other options"
        if lost := [name for name, probe in earlier.probes.items() if self.probes.get(name) != probe]:
            return f"results of {listing(lost)} that this run does not repeat"
        return None


def _text(*values: Any) -> str:
    return redact(json.dumps(values, sort_keys=True))  # As in results.json.
