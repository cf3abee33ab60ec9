"""What an audit is of, so that one run can tell whether it may take another's place."""

import json
import re
from collections.abc import Mapping
from typing import Any, Self

from freqaudit.base.errors import listing
from freqaudit.base.records import Record
from freqaudit.base.redaction import redact
from freqaudit.contract.results import DatasetRecord, ModelRecord, OutputFingerprint, Results


class Identity(Record):
    name: str
    model: str
    dataset: str
    content_hash: str
    sampling: str
    view: str
    """How the model's outputs and the images were read."""
    probes: dict[str, str]
    outputs: OutputFingerprint | None = None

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
            outputs=model.outputs,
        )

    @classmethod
    def of_results(cls, results: Results) -> Self:
        probes = {name: (probe.version, probe.settings) for name, probe in results.probes.items() if not probe.error}
        return cls.of(results.model, results.dataset, results.run.seed, results.run.precision, probes)

    def other_subject(self, earlier: Self) -> str | None:
        if earlier.model != self.model or (self.outputs and self.outputs.contradicts(earlier.outputs)):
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
