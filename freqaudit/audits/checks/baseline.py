"""The clean predictions, and the checks on them."""

from functools import partial

import numpy as np

from freqaudit import stats
from freqaudit.audits.checks.chance import Ints, doubt_of_skill, sign_of_blindness
from freqaudit.audits.checks.label_matching import Answers, check_class_order, check_name_order, check_synonyms
from freqaudit.audits.inputs import Inputs
from freqaudit.audits.request import Request
from freqaudit.base.errors import AuditError, FatalError, InputError, describe
from freqaudit.contract.notes import Note, note
from freqaudit.contract.probe import Run
from freqaudit.contract.results import Baseline
from freqaudit.engine.sweeps.columns import batch_table
from freqaudit.engine.sweeps.jobs import Fetch, Items
from freqaudit.engine.sweeps.keys import key_of
from freqaudit.engine.sweeps.run import StoredRun
from freqaudit.stats import Metric

_AGREEMENT_IMAGES = 200
"""On how many images, at most, our enlargement is compared with the model's own preprocessing."""
_IMAGES_TO_TELL = 10
"""How many images it takes for one and the same output on all of them to be suspicious."""
_ROUNDING = 1e-6
"""Outputs that differ by less than this share of their size count as the same."""


def measure_baseline(run: StoredRun, inputs: Inputs, request: Request) -> tuple[Baseline, list[Note]]:
    """Run the unchanged images, and refuse a set-up that their outputs show to be wrong.

    Return the clean accuracy, and the notes that those outputs call for.
    """
    try:
        run.run_clean_images()
    except FatalError:
        raise
    except Exception as error:
        raise AuditError(f"On the clean images, {describe(error)}.") from error
    if run.info.has_classes:
        return _baseline_of_predictions(run, inputs, request)
    return _baseline_of_embeddings(run, inputs)


def _baseline_of_predictions(run: StoredRun, inputs: Inputs, request: Request) -> tuple[Baseline, list[Note]]:
    """Return the baseline and the notes of a model with classes. Refuse wrongly matched classes, or a blind model."""
    blindness = _sign_of_blindness(run, check_logits=request.check_sample)
    if not request.half_trained:
        _check_matching(run, inputs, is_blind=blindness is not None)
    if blindness is not None and not request.allow_chance:
        raise _refusal_of_a_blind_model(blindness, inputs)
    notes = _doubts(run) if blindness is None else [blindness]

    agreement = None
    if inputs.pixels.enlargement:
        agreement = _pipeline_agreement(run)
        is_assumed = "base preprocessing" in inputs.model.assumptions
        kind = "agreement with an assumed pipeline" if is_assumed else "agreement with its pipeline"
        height, width = run.shape
        notes.append(note(kind, height=height, width=width, share=agreement.value_text("percent"), images=agreement.n))

    if run.info.labelled:
        accuracy = stats.rate(run.predictions == run.labels).metric(better="higher")
    else:
        accuracy = _agreement_with_itself(run)
    return Baseline(accuracy=accuracy, pipeline_agreement=agreement), notes


def _baseline_of_embeddings(run: StoredRun, inputs: Inputs) -> tuple[Baseline, list[Note]]:
    """Return the baseline and the notes of a backbone without labels.

    Refuse embeddings that don't differ, since a shift is a share of the distance between different images.
    """
    if len(run) < 2:
        raise InputError("A backbone without labels needs two images or more, to set a shift against their distance.")
    usual_distance = float(run.distances.mean())
    if usual_distance < _ROUNDING**2:
        raise InputError("The backbone gives the same embedding whatever the image.")
    notes = [note("what a shift is", usual_distance=usual_distance)]
    if inputs.pixels.enlargement is not None:
        height, width = run.shape
        notes.append(note("enlarged", height=height, width=width))
    return Baseline(accuracy=_agreement_with_itself(run), pipeline_agreement=None), notes


def _agreement_with_itself(run: Run) -> Metric:
    """Return the clean "accuracy" of a run without labels, which is 1 by definition and no estimate."""
    return Metric(value=1.0, low=1.0, high=1.0, n=len(run))


def _refusal_of_a_blind_model(blindness: Note, inputs: Inputs) -> InputError:
    if inputs.model.head:
        return InputError(
            f"{blindness.statement} So the backbone's embedding does not tell these classes apart, with up to "
            f"{inputs.shots} images of each. Raise --shots, or pass --no-labels to measure how far it shifts."
        )
    return InputError(
        f"{blindness.statement} Either the labels do not match the model's classes (see --label-map), the "
        "preprocessing is wrong, or the model is untrained (pass --allow-chance)."
    )


def _doubts(run: Run) -> list[Note]:
    """Return a caution if accuracy is near chance on too few images to be sure, and one if all answers are alike."""
    notes = []
    if run.info.labelled:
        doubt = doubt_of_skill(run.labels, run.predictions, len(run.model.class_names))
        if doubt is not None:
            notes.append(doubt)
    if _has_one_answer(run):
        notes.append(note("one answer", answer=run.model.class_names[run.predictions[0]]))
    return notes


def _check_matching(run: Run, inputs: Inputs, *, is_blind: bool) -> None:
    """Refuse classes that the clean predictions show to be matched to the wrong outputs."""
    match = inputs.classes.match
    sample = inputs.pixels.sample
    if match is None or sample.split.classes is None:
        return
    # The checks speak of the model's outputs, so a class that joins several is represented by its first.
    first_output_of_class = np.array([group[0] for group in inputs.classes.groups])
    answers = Answers(
        dataset_classes=sample.split.classes[sample.rows],
        dataset_names=sample.split.class_names,
        labels=first_output_of_class[run.labels],
        predictions=first_output_of_class[run.predictions],
        output_names=dict(zip(first_output_of_class.tolist(), run.model.class_names, strict=True)),
    )
    if match.by_index:
        check_class_order(answers)
    check_synonyms(answers, match.by_synonym, partial(_rank_of_label, run))
    # Prompts and a few-shot head are made from the dataset's names, so those can't be out of order.
    has_names_of_its_own = not (run.model.is_zero_shot or inputs.model.head)
    if inputs.classes.matched_by == "name" and has_names_of_its_own and not is_blind:
        check_name_order(answers)


def _rank_of_label(run: Run, positions: list[int]) -> Ints:
    """Return, for each of these images, how many classes have a higher logit than its label."""
    batch = run.batch(positions)
    logit_of_label = batch.clean_logits.gather(1, batch.labels[:, None])
    return (batch.clean_logits > logit_of_label).sum(dim=1).cpu().numpy()


def _sign_of_blindness(run: Run, *, check_logits: bool) -> Note | None:
    """Return what shows that the model's answers have nothing to do with the images, if anything does."""
    if run.info.labelled:
        sign = sign_of_blindness(run.labels, run.predictions, run.model.class_names)
        if sign is not None:
            return sign
    # Images of one class rightly get one answer, but not the same logits.
    if check_logits and _has_one_answer(run):
        logits = run.batch(list(range(_IMAGES_TO_TELL))).clean_logits
        if logits.allclose(logits[:1], rtol=_ROUNDING, atol=0):
            return note("constant logits")
    return None


def _has_one_answer(run: Run) -> bool:
    """Return whether the model gives every image the same class, and there are enough for that to be odd."""
    return len(run) >= _IMAGES_TO_TELL and len(set(run.predictions.tolist())) == 1


def _pipeline_agreement(run: StoredRun) -> Metric:
    """Return how often our enlargement gives the same clean prediction as the model's own preprocessing."""
    chosen = run.generator("pipeline-agreement").permutation(len(run))[:_AGREEMENT_IMAGES]

    def predict(items: Items) -> Fetch:
        logits = run.model(run.context.pixels.load_through_pipeline(chosen[items].tolist()))
        return batch_table([{"prediction": logits.argmax(dim=1)}], items)

    key = key_of(run.context.key, run.model.precision, "pipeline", chosen.tobytes())
    by_the_pipeline = run.context.jobs.complete(key, len(chosen), predict, run.model)
    return stats.rate(np.array(by_the_pipeline["prediction"]) == run.predictions[chosen]).metric()
