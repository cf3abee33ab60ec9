"""The clean predictions, and the checks on them."""

import numpy as np

from freqaudit import stats
from freqaudit.engine import checks
from freqaudit.engine.columns import batch_table
from freqaudit.engine.jobs import Fetch, Items
from freqaudit.engine.keys import key_of
from freqaudit.engine.prepare import Prepared
from freqaudit.errors import AuditError, FatalError, describe
from freqaudit.results import Baseline
from freqaudit.section import Metric

_AGREEMENT_IMAGES = 200


def measure_baseline(prepared: Prepared, *, allow_chance: bool, half_trained: bool) -> Baseline:
    run, match, sample = prepared.run, prepared.classes.match, prepared.pixels.sample
    try:
        correct = run.predictions == run.labels
    except FatalError:
        raise
    except Exception as error:
        raise AuditError(f"On the clean images, {describe(error)}.") from error
    if match and match.by_index and not half_trained:
        assert sample.split.classes is not None
        outputs = np.array([group[0] for group in prepared.classes.groups])
        classes = sample.split.classes[sample.rows]
        checks.check_class_order(classes, sample.split.class_names, outputs[run.labels], outputs[run.predictions])
    if match and not allow_chance:
        checks.check_above_chance(correct, len(run.model.class_names))
    # With no labels this is 1 by definition, not an estimate.
    exact = Metric(value=1.0, low=1.0, high=1.0, n=len(run))
    return Baseline(
        accuracy=stats.rate(correct).metric() if match else exact,
        pipeline_agreement=_pipeline_agreement(prepared) if prepared.pixels.enlargement else None,
    )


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
