"""The clean predictions, and the checks on them."""

from functools import partial

import numpy as np

from freqaudit import stats
from freqaudit.audits.checks.chance import Ints, doubt_of_skill, sign_of_blindness
from freqaudit.audits.checks.label_matching import check_class_order, check_name_order, check_synonyms
from freqaudit.audits.inputs import Inputs
from freqaudit.audits.notes import Caution
from freqaudit.audits.request import Request
from freqaudit.base.errors import AuditError, FatalError, InputError, describe
from freqaudit.contract.probe import Run
from freqaudit.contract.results import Baseline
from freqaudit.engine.sweeps.columns import batch_table
from freqaudit.engine.sweeps.jobs import Fetch, Items
from freqaudit.engine.sweeps.keys import key_of
from freqaudit.engine.sweeps.run import StoredRun
from freqaudit.stats import Metric

_AGREEMENT_IMAGES = 200
_IMAGES_TO_TELL = 10
_ROUNDING = 1e-6


def measure_baseline(run: StoredRun, inputs: Inputs, request: Request) -> tuple[Baseline, list[str]]:
    """With the notes that the clean predictions call for."""
    try:
        run.run_clean_images()
    except FatalError:
        raise
    except Exception as error:
        raise AuditError(f"On the clean images, {describe(error)}.") from error
    # With no labels this is 1 by definition, not an estimate.
    exact = Metric(value=1.0, low=1.0, high=1.0, n=len(run))
    if not run.info.has_classes:
        return Baseline(accuracy=exact, pipeline_agreement=None), _check_embeddings(run, inputs)
    blindness = _sign_of_blindness(run, check_logits=request.check_sample)
    if not request.half_trained:
        _check_matching(run, inputs, is_blind=blindness is not None)
    if blindness and not request.allow_chance and inputs.model.head:
        raise InputError(
            f"{blindness} So the backbone's embedding does not tell these classes apart, with up to "
            f"{inputs.shots} images of each. Raise --shots, or pass --no-labels to measure how far it shifts."
        )
    if blindness and not request.allow_chance:
        raise InputError(
            f"{blindness} Either the labels do not match the model's classes (see --label-map), the preprocessing "
            "is wrong, or the model is untrained (pass --allow-chance)."
        )
    notes: list[str] = [Caution(f"{blindness} So small drops are no sign of a robust model.")] if blindness else []
    if not blindness and run.info.labelled:
        doubt = doubt_of_skill(run.labels, run.predictions, len(run.model.class_names))
        notes += [Caution(doubt)] if doubt else []
    if not blindness and _has_one_answer(run):
        answer = run.model.class_names[run.predictions[0]]
        note = f"The model gives every image the class {answer!r}, so the results are about that class alone."
        notes.append(Caution(note))
    if agreement := _pipeline_agreement(run) if inputs.pixels.enlargement else None:
        pipeline = "the assumed pipeline" if "base preprocessing" in inputs.model.assumptions else "its own pipeline"
        notes.append(
            f"{_about_enlarging(run)} The clean predictions equal those of {pipeline} on "
            f"{agreement.value_text('percent')} of {agreement.n} images."
        )
    accuracy = stats.rate(run.predictions == run.labels).metric(better="higher") if run.info.labelled else exact
    return Baseline(accuracy=accuracy, pipeline_agreement=agreement), notes


def _check_embeddings(run: StoredRun, inputs: Inputs) -> list[str]:
    """A shift is a share of the distance between different images, so there must be one."""
    if len(run) < 2:
        raise InputError("A backbone without labels needs two images or more, to set a shift against their distance.")
    if (usual := run.distances.mean()) < _ROUNDING**2:
        raise InputError("The backbone gives the same embedding whatever the image.")
    shift = (
        "A shift is one minus the cosine between an image's changed and clean embeddings, over the mean of that "
        f"between different images of the sample, which is {usual:.3g}."
    )
    return [shift, *[_about_enlarging(run)] * (inputs.pixels.enlargement is not None)]


def _about_enlarging(run: Run) -> str:
    return (
        f"The probes worked at {run.shape[0]}×{run.shape[1]} pixels, below the model's input size, and the images "
        "were then enlarged with its own kernel and crop."
    )


def _check_matching(run: Run, inputs: Inputs, *, is_blind: bool) -> None:
    match, sample = inputs.classes.match, inputs.pixels.sample
    if match is None or sample.split.classes is None:
        return
    outputs = np.array([group[0] for group in inputs.classes.groups])
    found = sample.split.classes[sample.rows], sample.split.class_names, outputs[run.labels], outputs[run.predictions]
    if match.by_index:
        check_class_order(*found)
    names = dict(zip(outputs.tolist(), run.model.class_names, strict=True))
    check_synonyms(match.by_synonym, *found, names, partial(_rank_of_label, run))
    # Prompts and a few-shot head are made from the dataset's names, so those can't be out of order.
    has_own_names = not (run.model.is_zero_shot or inputs.model.head)
    if inputs.classes.matched_by == "name" and has_own_names and not is_blind:
        check_name_order(*found, names)


def _rank_of_label(run: Run, positions: list[int]) -> Ints:
    batch = run.batch(positions)
    return (batch.clean_logits > batch.clean_logits.gather(1, batch.labels[:, None])).sum(dim=1).cpu().numpy()


def _sign_of_blindness(run: Run, *, check_logits: bool) -> str | None:
    if run.info.labelled and (sign := sign_of_blindness(run.labels, run.predictions, run.model.class_names)):
        return sign
    # Images of one class rightly get one answer, but not the same logits.
    if check_logits and _has_one_answer(run):
        logits = run.batch(list(range(_IMAGES_TO_TELL))).clean_logits
        if logits.allclose(logits[:1], rtol=_ROUNDING, atol=0):
            return "The model gives the same logits whatever the image."
    return None


def _has_one_answer(run: Run) -> bool:
    return len(run) >= _IMAGES_TO_TELL and len(set(run.predictions.tolist())) == 1


def _pipeline_agreement(run: StoredRun) -> Metric:
    """How often our enlargement gives the same clean prediction as the model's own preprocessing."""
    chosen = run.generator("pipeline-agreement").permutation(len(run))[:_AGREEMENT_IMAGES]

    def predict(items: Items) -> Fetch:
        logits = run.model(run.sample.pixels.load_through_pipeline(chosen[items].tolist()))
        return batch_table([{"prediction": logits.argmax(dim=1)}], items)

    key = key_of(run.sample.key, run.model.precision, "pipeline", chosen.tobytes())
    theirs = run.sample.jobs.complete(key, len(chosen), predict, run.model)
    return stats.rate(np.array(theirs["prediction"]) == run.predictions[chosen]).metric()
