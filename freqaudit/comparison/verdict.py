"""Says in words which model is better at what, and what the sample can't tell."""

from dataclasses import dataclass
from math import comb

from freqaudit import stats
from freqaudit.comparison.interface import ComparisonLike
from freqaudit.report import summary
from freqaudit.report.differences import can_be_ranked, clearly_better_or_worse, ranks_models
from freqaudit.report.summary import HeadlineMetric

_ABOUT_CONFIDENCE = "These statements hold together with 95% confidence, so the tables may show a few more differences."


@dataclass(frozen=True)
class Ruling:
    """One line of a verdict."""

    opening: str
    """Who leads, as in "A does better on:". The files show it in bold."""
    measures: str
    """The headlines on which they lead."""


@dataclass(frozen=True)
class Verdict:
    """What a comparison opens with."""

    warnings: list[tuple[str, str]]
    """Each is a model's name and one of its warnings."""
    rulings: list[Ruling]
    about: str
    """The sentences that the files put beneath the rulings."""

    def __str__(self) -> str:
        lines = [f"Warning for {model}. {warning}" for model, warning in self.warnings]
        lines += [f"{ruling.opening} {ruling.measures}" for ruling in self.rulings]
        return "\n".join(lines)


_WITHOUT_LABELS = Ruling(
    "Without labels, no model can be called better.",
    "Each is only set against its own answers on unchanged images, and an untrained one can score best.",
)


def verdict_on(comparison: ComparisonLike) -> Verdict:
    """Return the models' warnings, and who leads on which headlines."""
    models, about_checkpoints = _judged_models(comparison)
    warnings = [(model, text) for model in models for text in summary.warnings(comparison.reports[model].results)]
    if not can_be_ranked(comparison.first.results):
        return Verdict(warnings, [_WITHOUT_LABELS], about="To rank them, audit them on a labelled dataset.")
    about = f"{about_checkpoints} {_ABOUT_CONFIDENCE}" if about_checkpoints else _ABOUT_CONFIDENCE
    return Verdict(warnings, _rulings(comparison, models), about=about)


def _judged_models(comparison: ComparisonLike) -> tuple[list[str], str | None]:
    """Return the runs that the verdict is about and, if they are only some checkpoints, a sentence that says which."""
    if comparison.trajectory is None:
        return list(comparison.reports), None
    trainings = list(comparison.trajectory.trainings.values())
    if len(trainings) > 1:
        return [runs[-1] for runs in trainings], "This is about the last checkpoint of each training."
    runs = trainings[0]
    return [runs[0], runs[-1]], "This is about the first and the last."


def _rulings(comparison: ComparisonLike, models: list[str]) -> list[Ruling]:
    """Return a ruling for each set of models that leads on some headline, with the smallest sets first.

    The intervals are widened for the number of differences, which is one for every two models on every headline. That
    makes all the rulings hold together with 95% confidence.
    """
    headlines = [
        headline
        for headline in comparison.headlines()
        if ranks_models(headline) and _all_have_an_interval(comparison, models, headline)
    ]
    level = stats.simultaneous(max(1, len(headlines)) * comb(len(models), 2))
    phrases_by_leaders: dict[tuple[str, ...], list[str]] = {}
    for headline in headlines:
        leaders, beaten = _leaders_and_beaten(comparison, models, headline, level)
        leaders_in_given_order = tuple(model for model in models if model in leaders)
        phrase = _phrase(comparison, headline, leaders, beaten)
        phrases_by_leaders.setdefault(leaders_in_given_order, []).append(phrase)
    return [
        Ruling(opening=_opening(leaders, len(models)), measures=f"{'; '.join(phrases_by_leaders[leaders])}.")
        for leaders in sorted(phrases_by_leaders, key=len)
    ]


def _all_have_an_interval(comparison: ComparisonLike, models: list[str], headline: HeadlineMetric) -> bool:
    metrics = [comparison.metrics(model, headline.probe).get(headline.name) for model in models]
    return all(metric is not None and metric.low is not None for metric in metrics)


def _leaders_and_beaten(
    comparison: ComparisonLike, models: list[str], headline: HeadlineMetric, level: float
) -> tuple[list[str], list[str]]:
    """Return the leaders on this headline and the beaten models, as two lists that each have their best first.

    The leaders are the model with the best value, and those that it does not clearly beat at this confidence level.
    """
    better = headline.metric.better
    values = {model: comparison.metrics(model, headline.probe)[headline.name].value or 0 for model in models}
    best, *others = sorted(models, key=values.__getitem__, reverse=better == "higher")
    leaders = [best]
    beaten = []
    for model in others:
        lead = comparison.difference(best, model, headline.probe, headline.name, level).metric
        if clearly_better_or_worse(lead, better) == "better":
            beaten.append(model)
        else:
            leaders.append(model)
    return leaders, beaten


def _phrase(comparison: ComparisonLike, headline: HeadlineMetric, leaders: list[str], beaten: list[str]) -> str:
    """Return the headline as a ruling lists it, as in "clean accuracy (90.1% to 89.5%, against 80.2% or worse)"."""

    def value_text(model: str) -> str:
        return comparison.metrics(model, headline.probe)[headline.name].value_text(headline.unit)

    label = _without_initial_capital(headline.label)
    if not beaten:
        return label
    best_value, worst_leading_value = value_text(leaders[0]), value_text(leaders[-1])
    leading = best_value if best_value == worst_leading_value else f"{best_value} to {worst_leading_value}"
    if len(beaten) == 1:
        return f"{label} ({leading}, against {value_text(beaten[0])})"
    return f"{label} ({leading}, against {value_text(beaten[0])} or worse)"


def _without_initial_capital(label: str) -> str:
    """Return the label as it stands within a sentence. A first word such as "JPEG" keeps its capitals."""
    second_letter = label[1:2]
    if second_letter.islower():
        return label[0].lower() + label[1:]
    return label


def _opening(leaders: tuple[str, ...], model_count: int) -> str:
    """Return the words that open the ruling in favour of these leaders."""
    if len(leaders) == model_count:
        return "This sample can't tell them apart on:"
    if len(leaders) > 1:
        return f"{', '.join(leaders[:-1])} and {leaders[-1]} lead, and can't be told apart, on:"
    if model_count == 2:
        return f"{leaders[0]} does better on:"
    return f"{leaders[0]} does best on:"
