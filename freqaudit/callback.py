"""`FrequencyAuditCallback`, for transformers' Trainer."""

import copy
import functools
import itertools
import logging
import os
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
from torch import nn
from transformers import Trainer, TrainerCallback

from freqaudit.api import audit
from freqaudit.audits import single
from freqaudit.audits.checks.trainer_inputs import difference_from, evaluation_inputs
from freqaudit.audits.request import Request
from freqaudit.base.errors import InputError, describe, listing, warn
from freqaudit.cards.local import plan_edit
from freqaudit.comparison.comparison import compare
from freqaudit.engine.ranks.group import Ranks, joined
from freqaudit.models.loaders.load import load_model
from freqaudit.models.weights import weights_hash
from freqaudit.options import Options
from freqaudit.registry.selection import discover
from freqaudit.report.layout import RESULTS
from freqaudit.report.report import Report

_DEFAULT_OPTIONS: dict[str, Any] = {"limit": 128, "progress": False}
_SET_BY_THE_CALLBACK = {
    "model",
    "out",
    "overwrite",
    "dry_run",
    "time",
    "processes",
    "device",
    "checkpoints",
    "step",
    "training",
}
_FOLDER = "_freqaudit"  # The Trainer uploads nothing that begins with "_", and run folders hold dataset images.

log = logging.getLogger(__name__)


class FrequencyAuditCallback(TrainerCallback):  # type: ignore[misc]
    """A small audit at each evaluation, and one at the end for the model card.

        trainer.add_callback(FrequencyAuditCallback(trainer))

    It takes the Trainer because callbacks are not given one, and only the Trainer reaches all of its loggers.
    `dataset` is by default its `eval_dataset`. `options` are those of `freqaudit.audit`, and `final` changes them
    for the last audit.
    """

    def __init__(
        self, trainer: Trainer, dataset: Any = None, *, final: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        if not isinstance(trainer, Trainer):
            raise InputError("Make the Trainer first, then: trainer.add_callback(FrequencyAuditCallback(trainer)).")
        if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled or trainer.accelerator.parallelism_config:
            raise InputError("The callback needs the whole model on each rank. Audit the saved checkpoints instead.")
        final = dict(final or {})
        reserved = sorted(_SET_BY_THE_CALLBACK & {*options, *final})
        if reserved:
            raise InputError(f"The callback sets {listing(reserved)} itself. Leave that out.")
        self._trainer = trainer
        self._dataset = _evaluation_images(trainer) if dataset is None else dataset
        self._options = _DEFAULT_OPTIONS | options
        self._final_options = self._options | final
        self._last_audited: tuple[int, str] | None = None
        """The step and the weights' hash at the latest evaluation's audit, which is not made twice."""
        self._final_weights: str | None = None
        """The hash of the weights that `report` is about."""
        self.folder: Path | None = None
        """Holds `steps/`, with a run for each evaluation, and `final/`."""
        self.report: Report | None = None
        """The audit at the end of training."""

        write_card = trainer.create_model_card

        @functools.wraps(write_card)
        def write_card_with_section(*args: Any, **kwargs: Any) -> None:
            write_card(*args, **kwargs)
            self._add_section()

        # create_model_card writes README.md anew, also within push_to_hub, and no event comes between that and the
        # upload. So only a wrapper around it can put the section back in time.
        trainer.create_model_card = write_card_with_section

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Refuse bad input now, while no training can be lost."""
        self.report = None
        self._last_audited = None
        with self._joined() as ranks:
            self.folder = ranks.from_main(self._choose_folder(resumed=state.global_step > 0))
            self._check(self._options, ranks)
            if self._final_options != self._options:
                self._check(self._final_options, ranks)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Make a small audit, and log its metrics."""
        step = state.global_step
        report = None
        with self._logging_any_failure(f"The audit at step {step}"), self._joined() as ranks:
            model = self._snapshot(ranks)
            step_and_weights = (step, weights_hash(model))
            # With several evaluation sets, the Trainer calls this method once for each, and one audit is enough.
            if step_and_weights != self._last_audited:
                self._last_audited = step_and_weights
                # Outside training nothing is stored: the weights may be those of another step, such as the best one.
                storage = self._options_to_store(step) if self._trainer.is_in_train else {}
                report = self._audit(model, self._options | {"allow_chance": True}, **storage)
        if report:
            self._trainer.log(dict(_log_entries(report)))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Make the audit for the card, and plot the earlier ones against their steps."""
        assert self.folder is not None
        with self._logging_any_failure("The final audit"), self._joined() as ranks:
            model = self._snapshot(ranks)
            self.report = self._audit(model, self._final_options, out=self.folder / "final", overwrite=True)
            self._final_weights = weights_hash(model)
        self._add_section()
        steps = self.folder / "steps"
        with self._logging_any_failure("Plotting the audits"), _keeping_random_states(self._device):
            if self._trainer.is_world_process_zero() and len(list(steps.glob(f"*/{RESULTS}"))) > 1:
                compare([steps], out=steps, plugins=self._options.get("plugins", ()))

    def _check(self, options: dict[str, Any], ranks: Ranks) -> None:
        """Refuse whatever an audit with these options would, and preprocessing that is unlike the Trainer's."""
        request = Request.of(self._completed(options), model=self._snapshot(ranks))
        single.check(request)
        with ranks.together():  # A random transform may differ enough on one rank alone.
            self._check_preprocessing(request, was_chosen="preprocessing" in options or "processor" in options)

    def _check_preprocessing(self, request: Request, *, was_chosen: bool) -> None:
        """Refuse a Trainer that prepares images unlike the audit, since one card would then give two accuracies.

        If the audit's preprocessing `was_chosen` by the user, only warn.
        """
        pairs = evaluation_inputs(self._trainer.eval_dataset, self._trainer.data_collator)
        if not pairs:
            warn(
                "The audit's preprocessing was not checked against the Trainer's, whose eval_dataset does not hold "
                "both images and their pixel_values. Make sure that the two prepare images alike."
            )
            return
        loaded, _ = load_model(request.for_the_loader(), request.plugins)
        difference = difference_from(loaded.transform, pairs)
        if difference is None:
            return
        problem = f"The Trainer evaluates on other pixel_values than the audit would use: {difference}."
        if not was_chosen:
            raise InputError(
                f"{problem} Give the Trainer a processing_class that does what the dataset's transform does, since it "
                "is saved with the model. Or tell the callback which to audit: preprocessing=freqaudit.Preprocessing"
                "(size, mean, std) for the transform, or processor=trainer.processing_class for the processor."
            )
        warn(f"{problem} So their accuracies may differ.")

    def _add_section(self) -> None:
        """Put the final audit into the Trainer's card, if it is still of these weights."""
        if self.report is None or not self._trainer.is_world_process_zero():
            return
        try:
            if weights_hash(self._model) != self._final_weights:
                raise InputError("the weights have changed since they were audited")
            plan_edit(Path(self._trainer.args.output_dir), self.report.results).apply()
        except Exception as error:
            log.warning("The section was not added to the card: %s. It is in %s.", describe(error), self.report.folder)

    def _audit(self, model: nn.Module, options: dict[str, Any], **storage: Any) -> Any:
        return audit(model, **self._completed(options), **storage)

    def _completed(self, options: dict[str, Any]) -> dict[str, Any]:
        """Return the options with what the Trainer supplies: the dataset, the device and by default the processor."""
        defaults = {} if "preprocessing" in options else {"processor": self._trainer.processing_class}
        supplied = {"settings": _lighter_settings(options), "dataset": self._dataset, "device": str(self._device)}
        return defaults | options | supplied

    @property
    def _device(self) -> torch.device:
        device: torch.device = self._trainer.args.device
        return device if device.type == "cuda" else torch.device("cpu")

    @property
    def _model(self) -> nn.Module:
        """The Trainer's model without the wrappers of DDP, torch.compile and PEFT, which rename its weights."""
        model = self._trainer.accelerator.unwrap_model(self._trainer.model, keep_torch_compile=False)
        return model.get_base_model() if hasattr(model, "get_base_model") else model

    def _snapshot(self, ranks: Ranks) -> nn.Module:
        """Return a copy of the model that shares its weights, and has the main rank's buffers.

        Each rank's batch norms keep their own statistics, and the main rank's are those that get saved.
        """
        shared_weights = {id(weight): weight for weight in self._model.parameters()}
        snapshot = copy.deepcopy(self._model, memo=shared_weights)
        main_ranks_buffers = ranks.from_main([buffer.cpu() for buffer in snapshot.buffers()])
        with torch.no_grad():
            for buffer, value in zip(snapshot.buffers(), main_ranks_buffers, strict=True):
                buffer.copy_(value)
        return snapshot

    def _options_to_store(self, step: int) -> dict[str, Any]:
        """Return the options that save an audit as a step of this training."""
        assert self.folder is not None
        # A training is named after its output folder: `output/_freqaudit-2` gives the name `output-2`.
        training = f"{self.folder.parent}{self.folder.name.removeprefix(_FOLDER)}"
        return {"step": step, "training": training, "out": self.folder / "steps" / f"step-{step}", "overwrite": True}

    def _choose_folder(self, *, resumed: bool) -> Path:
        """Return the latest folder if resumed, and else a new one, so that two trainings are never plotted as one."""
        free = Path(os.path.abspath(self._trainer.args.output_dir), _FOLDER)
        latest = free
        numbers = itertools.count(2)
        while free.exists():
            latest = free
            free = free.with_name(f"{_FOLDER}-{next(numbers)}")
        return latest if resumed else free

    @contextmanager
    def _joined(self) -> Iterator[Ranks]:
        with _keeping_random_states(self._device), joined(str(self._device)) as ranks:
            yield ranks

    @contextmanager
    def _logging_any_failure(self, work: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._trainer.is_world_process_zero():
                log.warning("%s failed, and the Trainer goes on: %s.", work, describe(error))


@contextmanager
def _keeping_random_states(device: torch.device) -> Iterator[None]:
    """Afterwards, put back every random state that training may draw from."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _lighter_settings(options: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the user's settings, on top of each installed probe's defaults for the callback."""
    settings = dict(options.get("settings") or {})
    given_as_objects = {getattr(probe, "name", None) for probe in options.get("probes") or ()}
    plugin_files = Options.of({"plugins": options.get("plugins", ())}).plugins
    for name, installed in discover(plugin_files).items():
        lighter = installed.item.callback_settings
        if lighter and name not in given_as_objects:  # An object brings its own settings.
            settings[name] = {**lighter, **settings.get(name, {})}
    return settings


def _evaluation_images(trainer: Trainer) -> datasets.DatasetDict:
    """Return the Trainer's evaluation images, under a name for the card."""
    held_out = trainer.eval_dataset
    if not isinstance(held_out, datasets.Dataset):
        raise InputError(
            "The Trainer's eval_dataset is not a single datasets.Dataset. Give the callback a dataset of images: a Hub "
            "id, a folder or a datasets.Dataset."
        )
    # Both parts of a train_test_split keep the name "train", which the card would take for images seen in training.
    name = str(held_out.split or "train")
    if name.startswith("train") or not name.isalnum():
        name = "evaluation"
    return datasets.DatasetDict({name: held_out})


def _log_entries(report: Report) -> Iterator[tuple[str, float]]:
    """Yield the key and the number of each metric, and of both ends of its interval.

    The keys begin with "eval_", so that loggers put them beside the evaluation's own metrics.
    """
    results = report.results
    metrics = {"accuracy": results.baseline.accuracy} if results.dataset.labelled else {}
    for probe_name, probe in results.probes.items():
        metrics |= {f"{probe_name}/{name}": metric for name, metric in probe.metrics.items()}
    for name, metric in metrics.items():
        for suffix, number in (("", metric.value), ("_low", metric.low), ("_high", metric.high)):
            if number is not None:
                yield f"eval_freqaudit/{name}{suffix}", float(number)
