"""`--within`: how many images make the widest headline interval narrow enough."""

import math

from freqaudit.audits import plan
from freqaudit.audits.inputs import Inputs
from freqaudit.audits.request import Request
from freqaudit.audits.sizing.size import FEWEST_IMAGES, Size, Sizing, probes_at
from freqaudit.audits.trials import TRIAL_IMAGES, on_trial, trial_of
from freqaudit.base.errors import InputError, warn
from freqaudit.base.files import scratch_folder
from freqaudit.contract.results import Results
from freqaudit.data.sample import draw_sample, drawn_rows
from freqaudit.engine.images.scan import scan
from freqaudit.engine.ranks.group import Ranks
from freqaudit.engine.sweeps.store import Store
from freqaudit.report.summary import headline_metrics


def size_for_precision(request: Request, ranks: Ranks) -> Sizing:
    """Return a size that leaves enough images, once copies and unreadable files are skipped.

    The widest interval on n images is ±c/√n, so ±`within` takes n = (c / within)².
    """
    assert request.within is not None
    with on_trial(request, ranks) as inputs, scratch_folder() as scratch:
        run = inputs.start_run(Store(scratch))
        probes = probes_at(Size(images=TRIAL_IMAGES), request, inputs.selection, run)
        most_levels = max(plan.rival_levels(probes, run).values(), default=1)
        width_in_points = 100 * plan.width_factor(most_levels)
        needed = math.ceil((width_in_points / request.within) ** 2)

        def refusal(count: int, which: str) -> InputError:
            # This is the width that `count` images give, rounded up to a tenth of a point.
            possible = math.ceil(10 * width_in_points / count**0.5) / 10
            return InputError(
                f"The split has too few images for --within {request.within:g}: that may take {needed:,}, and it has "
                f"{count:,} {which}. With --limit all, that many will be within {possible:g} points."
            )

        available = len(drawn_rows(inputs.pixels.sample.split, "all", request.seed))
        if needed > available:
            raise refusal(available, "in all")
        limit = max(needed, min(FEWEST_IMAGES, available))
        allowance = 2
        while (kept := _images_kept(limit, request, inputs)) < needed:
            if limit == available:
                raise refusal(kept, "that are readable and not copies")
            # So far, it took limit / kept draws to keep one image. Copies grow commoner as a sample grows, so the
            # shortfall is drawn `allowance` times over. That doubles each round, so that there are few rounds.
            limit = min(available, limit + math.ceil(allowance * (needed - kept) * limit / kept))
            allowance *= 2
        return Sizing(Size(images=limit), trials={0: trial_of(inputs)})


def warn_of_wider_intervals(results: Results, within: float) -> None:
    """Warn of each headline that did not come within so many points, since the size was chosen before any result.

    A drop is less certain than was allowed for if the change also puts right many images that were wrong.
    """
    for headline in headline_metrics(results):
        metric = headline.metric
        if headline.unit not in ("percent", "points"):
            continue
        if metric.value is None or metric.low is None or metric.high is None:
            continue
        reach = 100 * max(metric.high - metric.value, metric.value - metric.low)
        if round(reach, 1) > within:
            needed = math.ceil(results.dataset.images * (reach / within) ** 2)
            warn(
                f"For {results.model.id}, “{headline.label}” is only within {reach:.1f} points. For {within:g}, pass "
                f"about --limit {needed}."
            )


def _images_kept(limit: int, request: Request, inputs: Inputs) -> int:
    """Return how many images an audit would measure under this limit."""
    sample = draw_sample(inputs.pixels.sample.split, limit, request.seed)
    sample.fetch()
    return len(scan(sample, request, inputs.ranks, lambda row, image: None, inputs.progress).sample)
