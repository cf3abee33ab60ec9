"""The sections that a `PerturbationProbe` gets if it writes none of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from freqaudit.contract.outcome import SHIFT
from freqaudit.contract.rows import RowsByImage
from freqaudit.contract.section import Chart, Figure, Headline, Section
from freqaudit.stats import Floats, Metric


@dataclass(frozen=True)
class Naming:
    """A probe's own words, which go into its section."""

    change: str
    """What the probe does to an image, such as "motion blur"."""
    level: str
    """What a level is, such as "radius"."""
    method: str
    """The section's account of the method."""


def summarize_drops(rows: pd.DataFrame, naming: Naming) -> Section:
    """Return a section on the accuracy that is left and lost at each value of the column `level`."""
    by_image = RowsByImage(rows, "level")
    outcome = by_image.info.outcome
    levels = by_image.levels["level"].tolist()
    labels = [_value_text(level) for level in levels]
    table = pd.DataFrame({"place": range(len(levels)), "level": levels, "label": labels})

    level_metrics = _level_metrics(by_image, labels)
    drops = {name: metric for name, metric in level_metrics.items() if name.startswith("drop_")}
    metrics = {"max_drop": by_image.drops.maximum(better="lower")} | drops | outcome.worst(by_image)
    lowest = f"Lowest {outcome.name} with {naming.change}"
    largest_drop = f"Largest {outcome.name} drop from {naming.change} (points)"

    chart_of_what_is_left = _outcome_chart(by_image, x_label=upper_first(naming.level))
    chart_of_what_is_lost = chart_of_what_is_left.showing(
        "drop", f"{outcome.name.capitalize()} lost", "Drop (points)", y_unit="points", y_marks={}
    )
    caption = f"The {outcome.name} left and lost at each {naming.level}, with 95% intervals."
    return Section(
        finding=_finding_on_drops(by_image, naming.level, labels),
        method=naming.method,
        metrics=metrics,
        level_metrics=level_metrics,
        headlines=[
            Headline(metric="min_accuracy", label=lowest, unit="percent", lead=True),
            Headline(metric="max_drop", label=largest_drop, unit="points", judged=False),
        ],
        figures=[Figure(name="drops", caption=caption, panels=[chart_of_what_is_left, chart_of_what_is_lost])],
        tables={"levels": table.assign(**outcome.columns(by_image))},
    )


def summarize_shifts(rows: pd.DataFrame, naming: Naming) -> Section:
    """Return a section on the embedding's shift at each level. Any number of columns may name a level."""
    # The engine adds `id` and `apart`, and the shift is the result. Every other column came from `perturb`.
    level_columns = [column for column in rows if column not in ("id", "apart", SHIFT.column)]
    by_image = RowsByImage(rows, *level_columns)
    table = by_image.levels[level_columns]
    labels = [" ".join(map(_value_text, level)) for level in table.itertuples(index=False)]
    named_levels = table.rename(columns={"level": naming.level}).to_dict("records")
    level_metrics = _level_metrics(by_image, labels)
    chart = _outcome_chart(by_image, x_label=naming.level.capitalize() if level_columns == ["level"] else "")
    return Section(
        finding=_finding_on_shifts(by_image.shift.value, [level_in_words(level) for level in named_levels]),
        method=naming.method,
        metrics=SHIFT.worst(by_image) | level_metrics,
        level_metrics=level_metrics,
        headlines=[
            Headline(metric="max_shift", label=f"Largest shift from {naming.change}", unit="percent", lead=True)
        ],
        figures=[Figure(name="shifts", caption="The shift under each change, with 95% intervals.", panels=[chart])],
        tables={"levels": table.assign(place=table.index, label=labels, **SHIFT.columns(by_image))},
    )


def _level_metrics(by_image: RowsByImage, labels: list[str]) -> dict[str, Metric]:
    return by_image.level_metrics([label.replace(" ", "_") for label in labels])


def _outcome_chart(by_image: RowsByImage, x_label: str) -> Chart:
    """Return a chart with a bar for the outcome at each level."""
    outcome = by_image.info.outcome
    return Chart(
        table="levels",
        x="place",
        ticks="label",
        style="bars",
        series=outcome.metric_name,
        title=outcome.chart_title,
        x_label=x_label,
        y_label=outcome.name.capitalize(),
        y_unit="percent",
        y_marks=by_image.clean_mark,
    )


def _finding_on_drops(by_image: RowsByImage, level_name: str, labels: list[str]) -> str:
    score = by_image.info.outcome.name
    accuracy = by_image.accuracy.value
    is_clear_drop = by_image.drops.joint().low > 0
    if not is_clear_drop.any():
        return f"No {level_name} that was tried measurably lowers {score}; the lowest is {accuracy.min():.0%}."

    if len(labels) == 1:
        template = "{Score} falls from {clean:.0%} to {lowest:.0%} at {harshest}."
    elif is_clear_drop.all():
        template = (
            "{Score} falls from {clean:.0%} to {lowest:.0%} at {harshest}, and to {highest:.0%} even at {mildest}."
        )
    else:
        template = "{Score} falls from {clean:.0%} to {lowest:.0%} at {harshest}, and is {highest:.0%} at {mildest}."
    return template.format(
        Score=score.capitalize(),
        clean=by_image.clean.mean(),
        lowest=accuracy.min(),
        highest=accuracy.max(),
        harshest=f"{level_name} {labels[accuracy.argmin()]}",
        mildest=f"{level_name} {labels[accuracy.argmax()]}",
    )


def _finding_on_shifts(shifts: Floats, levels: list[str]) -> str:
    if len(levels) == 1:
        return f"The embedding shifts most at {levels[0]} ({shifts[0]:.1%})."
    return (
        f"The embedding shifts most at {levels[shifts.argmax()]} ({shifts.max():.1%}), "
        f"and least at {levels[shifts.argmin()]} ({shifts.min():.1%})."
    )


def level_in_words(level: Mapping[str, Any]) -> str:
    """Return the columns that name a level as text, such as "radius 8, angle 45"."""
    return ", ".join(f"{name} {_value_text(value)}" for name, value in level.items())


def upper_first(text: str) -> str:
    """Return `text` with a capital first letter. Unlike `str.capitalize`, it leaves the other letters alone."""
    return text[:1].upper() + text[1:]


def _value_text(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)
