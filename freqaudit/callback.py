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
from freqaudit.comparison.compare import compare
from freqaudit.engine.ranks.group import Ranks, joined
from freqaudit.models.loaders.load import load_model
from freqaudit.models.weights import weights_hash
from freqaudit.options import Options
from freqaudit.registry.selection import discover
from freqaudit.report.layout import RESULTS
from freqaudit.report.report import Report

_SMALL: dict[str, Any] = {"limit": 128, "progress": False}
_OURS_TO_SET = {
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
        if taken := sorted(_OURS_TO_SET & {*options, *(final or {})}):
            raise InputError(f"The callback sets {listing(taken)} itself. Leave that out.")
        self._trainer = trainer
        self._dataset = _evaluation_images(trainer) if dataset is None else dataset
        self._options = _SMALL | options
        self._final_options = self._options | dict(final or {})
        self._last_audited: tuple[int, str] | None = None
        self._final_weights: str | None = None
        self.folder: Path | None = None
        """Holds `steps/`, with a run for each evaluation, and `final/`."""
        self.report: Report | None = None
        """The audit at the end of training."""

        write_card = trainer.create_model_card

        @functools.wraps(write_card)
        def write_card_with_section(*args: Any, **kwargs: Any) -> None:
            write_card(*args, **kwargs)
            self._add_section()

        # It writes README.md anew, also within push_to_hub, and no event comes between that and the upload.
        trainer.create_model_card = write_card_with_section

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Bad input is refused now, while no training can be lost."""
        self.report, self._last_audited = None, None
        with self._joined() as place:
            self.folder = place.from_main(self._choose_folder(resumed=state.global_step > 0))
            self._check(self._options, place)
            if self._final_options != self._options:
                self._check(self._final_options, place)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step, report = state.global_step, None
        with self._sparing_the_training(f"The audit at step {step}"), self._joined() as place:
            model = self._snapshot(place)
            if self._last_audited != (audited := (step, weights_hash(model))):  # Each evaluation set calls this.
                self._last_audited = audited
                # Outside training, the weights may be those of another step, such as the best one.
                stored = self._place(step) if self._trainer.is_in_train else {}
                report = self._audit(model, self._options | {"allow_chance": True}, **stored)
        if report:
            self._trainer.log(dict(_log_entries(report)))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        assert self.folder is not None
        with self._sparing_the_training("The final audit"), self._joined() as place:
            model = self._snapshot(place)
            self.report = self._audit(model, self._final_options, out=self.folder / "final", overwrite=True)
            self._final_weights = weights_hash(model)
        self._add_section()
        steps = self.folder / "steps"
        with self._sparing_the_training("Plotting the audits"), _undisturbed(self._device):
            if self._trainer.is_world_process_zero() and len(list(steps.glob(f"*/{RESULTS}"))) > 1:
                compare([steps], out=steps, plugins=self._options.get("plugins", ()))

    def _check(self, options: dict[str, Any], place: Ranks) -> None:
        request = Request.of(self._in_full(options), model=self._snapshot(place))
        single.check(request)
        with place.together():  # A random transform may differ enough on one rank alone.
            self._check_preprocessing(request, was_chosen="preprocessing" in options or "processor" in options)

    def _check_preprocessing(self, request: Request, *, was_chosen: bool) -> None:
        """Otherwise one card would give two accuracies: the Trainer's, and the audit's on other inputs."""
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
        if self.report is None or not self._trainer.is_world_process_zero():
            return
        try:
            if weights_hash(self._model) != self._final_weights:
                raise InputError("the weights have changed since they were audited")
            plan_edit(Path(self._trainer.args.output_dir), self.report.results).apply()
        except Exception as error:
            log.warning("The section was not added to the card: %s. It is in %s.", describe(error), self.report.folder)

    def _audit(self, model: nn.Module, options: dict[str, Any], **ours: Any) -> Any:
        return audit(model, **self._in_full(options), **ours)

    def _in_full(self, options: dict[str, Any]) -> dict[str, Any]:
        asked = options.get("settings") or {}
        objects = {getattr(probe, "name", None) for probe in options.get("probes") or ()}  # They bring their settings.
        installed = discover(Options.of({"plugins": options.get("plugins", ())}).plugins)
        light = {name: dict(found.item.callback_settings) for name, found in installed.items() if name not in objects}
        settings = {name: own | dict(asked.get(name, {})) for name, own in light.items() if own}
        processor = {} if "preprocessing" in options else {"processor": self._trainer.processing_class}
        ours = {"settings": dict(asked) | settings, "dataset": self._dataset, "device": str(self._device)}
        return processor | options | ours

    @property
    def _device(self) -> torch.device:
        device: torch.device = self._trainer.args.device
        return device if device.type == "cuda" else torch.device("cpu")

    @property
    def _model(self) -> nn.Module:
        """Without the wrappers of DDP, torch.compile and PEFT, which rename its weights."""
        model = self._trainer.accelerator.unwrap_model(self._trainer.model, keep_torch_compile=False)
        return model.get_base_model() if hasattr(model, "get_base_model") else model

    def _snapshot(self, place: Ranks) -> nn.Module:
        """The model as the main rank would save it: each rank's batch norms keep statistics of their own."""
        twin = copy.deepcopy(self._model, {id(weight): weight for weight in self._model.parameters()})
        theirs = place.from_main([buffer.cpu() for buffer in twin.buffers()])
        with torch.no_grad():
            for buffer, value in zip(twin.buffers(), theirs, strict=True):
                buffer.copy_(value)
        return twin

    def _place(self, step: int) -> dict[str, Any]:
        assert self.folder is not None
        training = f"{self.folder.parent}{self.folder.name.removeprefix(_FOLDER)}"
        return {"step": step, "training": training, "out": self.folder / "steps" / f"step-{step}", "overwrite": True}

    def _choose_folder(self, *, resumed: bool) -> Path:
        """A new training gets a new one, so that its steps are never plotted among another's."""
        latest = free = Path(os.path.abspath(self._trainer.args.output_dir), _FOLDER)
        numbers = itertools.count(2)
        while free.exists():
            latest, free = free, free.with_name(f"{_FOLDER}-{next(numbers)}")
        return latest if resumed else free

    @contextmanager
    def _joined(self) -> Iterator[Ranks]:
        with _undisturbed(self._device), joined(str(self._device)) as place:
            yield place

    @contextmanager
    def _sparing_the_training(self, work: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._trainer.is_world_process_zero():
                log.warning("%s failed, and the Trainer goes on: %s.", work, describe(error))


@contextmanager
def _undisturbed(device: torch.device) -> Iterator[None]:
    """Puts back every random state that training may draw from."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _evaluation_images(trainer: Trainer) -> datasets.DatasetDict:
    held_out = trainer.eval_dataset
    if not isinstance(held_out, datasets.Dataset):
        raise InputError(
            "The Trainer's eval_dataset is not a single datasets.Dataset. Give the callback a dataset of images: a Hub "
            "id, a folder or a datasets.Dataset."
        )
    # Both parts of a train_test_split keep the name "train", which the card would take for images seen in training.
    name = str(held_out.split or "train")
    return datasets.DatasetDict({name if name.isalnum() and not name.startswith("train") else "evaluation": held_out})


def _log_entries(report: Report) -> Iterator[tuple[str, float]]:
    """Loggers file what begins with "eval_" beside the evaluation's own metrics."""
    results = report.results
    metrics = {"accuracy": results.baseline.accuracy} if results.dataset.labelled else {}
    metrics |= {f"{name}/{key}": own for name, probe in results.probes.items() for key, own in probe.metrics.items()}
    for name, metric in metrics.items():
        for suffix, number in (("", metric.value), ("_low", metric.low), ("_high", metric.high)):
            if number is not None:
                yield f"eval_freqaudit/{name}{suffix}", float(number)
