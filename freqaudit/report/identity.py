"""What an audit is of, so that one run can tell whether it may take another's place."""

import json
import re
from collections.abc import Mapping
from typing import Any, Self

from freqaudit.base.errors import listing
from freqaudit.base.records import Record
from freqaudit.base.redaction import redact
from freqaudit.contract.results import DatasetRecord, ModelRecord, OutputFingerprint, Results

_LONGEST_NAME = 60


class Identity(Record):
    """What tells one audit from another. Its texts are only compared, never read."""

    name: str
    """The name of its folder, if the user gives none."""
    model: str
    dataset: str
    content_hash: str
    sampling: str
    """How the sample was drawn."""
    view: str
    """How the model's outputs and the images were read."""
    probes: dict[str, str]
    """Each probe's version and settings."""
    outputs: OutputFingerprint | None = None

    @classmethod
    def of(
        cls, model: ModelRecord, dataset: DatasetRecord, seed: int, precision: str, probes: Mapping[str, Any]
    ) -> Self:
        """Return the identity of an audit that is about to run. `probes` gives each one's version and settings."""
        view = [model.classes, model.template, dataset.shape, precision]
        if model.head:
            view.append(model.shots_hash)
        return cls(
            name=default_folder_name(model, dataset),
            model=_as_text(model.weights_hash, model.preprocessing),
            dataset=_as_text(dataset.id, dataset.revision, dataset.config, dataset.split, dataset.rows),
            content_hash=dataset.content_hash,
            sampling=_as_text(seed, dataset.sampled, dataset.labelled, dataset.label_map, dataset.partial),
            view=_as_text(*view),
            probes={name: _as_text(probe) for name, probe in probes.items()},
            outputs=model.outputs,
        )

    @classmethod
    def of_results(cls, results: Results) -> Self:
        """Return the identity of a finished audit, without the probes that failed."""
        probes = {name: (probe.version, probe.settings) for name, probe in results.probes.items() if not probe.error}
        return cls.of(results.model, results.dataset, results.run.seed, results.run.precision, probes)

    def other_subject(self, earlier: Self) -> str | None:
        """Return a phrase for a refusal if the earlier audit is of another model or dataset, and otherwise None."""
        has_other_outputs = self.outputs is not None and self.outputs.contradicts(earlier.outputs)
        if earlier.model != self.model or has_other_outputs:
            return "an audit of another model"
        # Other images mean another dataset, unless they were drawn from the same one in another way. If they were
        # drawn in the same way and still differ, the data has changed under its name.
        is_resampled = earlier.dataset == self.dataset and earlier.sampling != self.sampling
        if earlier.content_hash != self.content_hash and not is_resampled:
            return "an audit of another dataset"
        return None

    def would_not_repeat(self, earlier: Self) -> str | None:
        """Return a phrase for the earlier results that this audit would not give again, or None if there are none."""
        if (earlier.content_hash, earlier.sampling, earlier.view) != (self.content_hash, self.sampling, self.view):
            return "results for another sample or other options"
        not_repeated = [name for name, probe in earlier.probes.items() if self.probes.get(name) != probe]
        if not_repeated:
            return f"results of {listing(not_repeated)} that this run does not repeat"
        return None


def default_folder_name(model: ModelRecord, dataset: DatasetRecord) -> str:
    """Return `MODEL--DATASET`, without their owners and without what a file's name can't hold."""
    names = []
    for record in (model, dataset):
        without_owner = record.id.split("/")[-1]
        names.append(re.sub(r"[^\w.]+", "-", without_owner).strip("-.")[:_LONGEST_NAME])
    return "--".join(names)


def _as_text(*values: Any) -> str:
    """Return the values as JSON, with any secrets redacted.

    results.json is redacted too, so an audit that is about to run gives the same text as its stored results.
    """
    return redact(json.dumps(values, sort_keys=True))
