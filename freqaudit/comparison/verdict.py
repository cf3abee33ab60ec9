"""Says in words which model is better at what, and what the sample can't tell."""

from dataclasses import dataclass
from math import comb

from freqaudit import stats
from freqaudit.comparison.side_by_side import SideBySide
from freqaudit.report import summary
from freqaudit.report.summary import Measure


@dataclass(frozen=True)
class Ruling:
    opening: str
    measures: str


@dataclass(frozen=True)
class Verdict:
    warnings: list[tuple[str, str]]
    """Each with its model."""
    rulings: list[Ruling]
    about: str

    def __str__(self) -> str:
        lines = [f"Warning for {model}. {warning}" for model, warning in self.warnings]
        return "\n".join(lines + [f"{ruling.opening} {ruling.measures}" for ruling in self.rulings])


_WITHOUT_LABELS = Ruling(
    "Without labels, no model can be called better.",
    "Each is only set against its own answers on unchanged images, and an untrained one can score best.",
)


def _judged_measures(comparison: SideBySide, models: list[str]) -> list[Measure]:
    """The headlines that say which way is better, and that all of these models have."""

    def is_defined(row: Measure) -> bool:
        metrics = (comparison.metrics(model, row.probe).get(row.name) for model in models)
        return all(metric is not None and metric.low is not None for metric in metrics)

    return [row for row in comparison.headlines() if row.judged and row.metric.better and is_defined(row)]


def verdict(comparison: SideBySide) -> Verdict:
    models, about_checkpoints = _judged_models(comparison)
    warnings = [(model, text) for model in models for text in summary.warnings(comparison.reports[model].results)]
    if not comparison.first.results.dataset.labelled:
        return Verdict(warnings, [_WITHOUT_LABELS], "To rank them, audit them on a labelled dataset.")
    measures = _judged_measures(comparison, models)
    level = stats.simultaneous(max(1, len(measures)) * comb(len(models), 2))
    by_leaders: dict[tuple[str, ...], list[str]] = {}
    for row in measures:
        leaders, text = _leaders(comparison, models, row, level)
        by_leaders.setdefault(leaders, []).append(text)
    rulings = [
        Ruling(_opening(leaders, len(models)), f"{'; '.join(by_leaders[leaders])}.")
        for leaders in sorted(by_leaders, key=len)
    ]
    about = "These statements hold together with 95% confidence, so the tables may show a few more differences."
    return Verdict(warnings, rulings, " ".join([*about_checkpoints, about]))


def _judged_models(comparison: SideBySide) -> tuple[list[str], list[str]]:
    """Return the runs that the verdict is about and, if they are only some checkpoints, a sentence that says which."""
    if comparison.trajectory is None:
        return list(comparison.reports), []
    trainings = list(comparison.trajectory.trainings.values())
    if len(trainings) > 1:
        return [runs[-1] for runs in trainings], ["This is about the last checkpoint of each training."]
    return [trainings[0][0], trainings[0][-1]], ["This is about the first and the last."]


def _leaders(comparison: SideBySide, models: list[str], row: Measure, level: float) -> tuple[tuple[str, ...], str]:
    """The best model with those that it does not clearly beat, and the measure in words."""
    own = {model: comparison.metrics(model, row.probe)[row.name] for model in models}
    best, *others = sorted(models, key=lambda model: own[model].value or 0, reverse=row.metric.better == "higher")
    beaten = [model for model in others if comparison.difference(best, model, row.probe, row.name, level).is_clear]
    label = row.label[:1].lower() + row.label[1:] if row.label[1:2].islower() else row.label
    if beaten:
        rest = "" if len(models) == 2 else " or worse" * (len(beaten) > 1)
        worst_leader = next(model for model in reversed([best, *others]) if model not in beaten)
        values = dict.fromkeys(own[model].value_text(row.unit) for model in (best, worst_leader))
        label += f" ({' to '.join(values)}, against {own[beaten[0]].value_text(row.unit)}{rest})"
    return tuple(model for model in models if model not in beaten), label


def _opening(leaders: tuple[str, ...], count: int) -> str:
    if len(leaders) == count:
        return "This sample can't tell them apart on:"
    if len(leaders) == 1:
        return f"{leaders[0]} does {'better' if count == 2 else 'best'} on:"
    return f"{', '.join(leaders[:-1])} and {leaders[-1]} lead, and can't be told apart, on:"
