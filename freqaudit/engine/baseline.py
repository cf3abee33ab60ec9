"""The clean predictions, and the checks on them."""

from functools import partial

import numpy as np

from freqaudit import stats
from freqaudit.engine import checks
from freqaudit.engine.chance import Ints, sign_of_blindness
from freqaudit.engine.columns import batch_table
from freqaudit.engine.jobs import Fetch, Items
from freqaudit.engine.keys import key_of
from freqaudit.engine.prepare import Prepared
from freqaudit.engine.run import Run
from freqaudit.errors import AuditError, FatalError, InputError, describe
from freqaudit.request import Request
from freqaudit.results import Baseline
from freqaudit.section import Metric

_AGREEMENT_IMAGES = 200
_IMAGES_TO_TELL = 10
_ROUNDING = 1e-6


def measure_baseline(prepared: Prepared, request: Request) -> tuple[Baseline, list[str]]:
    """With the notes that the clean predictions call for."""
    run = prepared.run
    try:
        correct = run.predictions == run.labels
    except FatalError:
        raise
    except Exception as error:
        raise AuditError(f"On the clean images, {describe(error)}.") from error
    if not request.half_trained:
        _check_matching(prepared)
    blindness = _sign_of_blindness(run, check_logits=request.data.check_sample)
    if blindness and not request.allow_chance:
        raise InputError(
            f"{blindness} Either the labels do not match the model's classes (see --label-map), the preprocessing "
            "is wrong, or the model is untrained (pass --allow-chance)."
        )
    notes = [f"{blindness} So small drops are no sign of a robust model."] if blindness else []
    if not blindness and _has_one_answer(run):
        answer = run.model.class_names[run.predictions[0]]
        notes.append(f"The model gives every image the class {answer!r}, so the results are about that class alone.")
    # With no labels this is 1 by definition, not an estimate.
    exact = Metric(value=1.0, low=1.0, high=1.0, n=len(run))
    return Baseline(
        accuracy=stats.rate(correct).metric() if run.info.labelled else exact,
        pipeline_agreement=_pipeline_agreement(prepared) if prepared.pixels.enlargement else None,
    ), notes


def _check_matching(prepared: Prepared) -> None:
    run, match, sample = prepared.run, prepared.classes.match, prepared.pixels.sample
    if match is None or sample.split.classes is None:
        return
    outputs = np.array([group[0] for group in prepared.classes.groups])
    found = sample.split.classes[sample.rows], sample.split.class_names, outputs[run.labels], outputs[run.predictions]
    if match.by_index:
        checks.check_class_order(*found)
    names = dict(zip(outputs.tolist(), run.model.class_names, strict=True))
    checks.check_synonyms(match.by_synonym, *found, names, partial(_rank_of_label, run))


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


def _pipeline_agreement(prepared: Prepared) -> Metric:
    """How often our enlargement gives the same clean prediction as the model's own preprocessing."""
    run = prepared.run
    chosen = run.generator("pipeline-agreement").permutation(len(run))[:_AGREEMENT_IMAGES]

    def predict(items: Items) -> Fetch:
        logits = run.model(prepared.pixels.load_through_pipeline(chosen[items].tolist()))
        return batch_table([{"prediction": logits.argmax(dim=1)}], items)

    key = key_of(prepared.inputs_key, run.model.precision, "pipeline", chosen.tobytes())
    theirs = prepared.jobs.complete(key, len(chosen), predict)
    return stats.rate(np.array(theirs["prediction"]) == run.predictions[chosen]).metric()
