"""shortcuts' verdicts, warnings, table and figure."""

from collections.abc import Sequence

import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, SampleInfo, Section, stats
from freqaudit.probes.shortcuts.contrast import MODEL_BUDGET
from freqaudit.probes.shortcuts.design import FEWEST_IMAGES
from freqaudit.probes.shortcuts.pattern import Pattern
from freqaudit.probes.shortcuts.reliance import LEAST_RELIANCE, RELIANCE_COLUMNS, judge_classes
from freqaudit.probes.wording import short_name

RELIED_ON = "relied on"
IN_THE_DATA = "in the data"
NONE_FOUND = "none found"
TOO_FEW = "too few images"

_STANDS_FAR_OUT = 1.5  # A pattern is in the data if its class stands over this many standard deviations from the rest.
# If no more than this share of a class's searched images lack a gradient, the others still guide the search.
_FEW_WITHOUT_GRADIENT = 0.1
_MOST_BARS = 10
_MOST_NAMED = 3
_BARS = {"with": "As they are", "without": "Faint pattern replaced", "expected": "Expected of any such change"}
_METHOD = (
    f"In each class of {FEWEST_IMAGES} or more images, a third are searched for frequencies that hold about "
    f"{MODEL_BUDGET:.0%} of the variance or less, and that set the class apart or drive the model. The other images "
    "swap those with another class's. A class relies on them if its recall falls, or other classes' images are "
    f"given to it, by clearly over {100 * LEAST_RELIANCE:.0f} points more than swapping explains. The intervals hold "
    "for all the classes together."
)
_GUIDE = (
    "Each class's suspected pattern is replaced by what an image of another class has at the same frequencies. That "
    "does some harm to any class, which the third bar allows for. If the second is much shorter, the model recognises "
    "the class by something faint. "
    "Look at the examples to tell whether that belongs to the object, or to how the images were made."
)


def summarize_classes(rows: pd.DataFrame) -> Section:
    """Return the section, with a verdict on each class and a warning for each that relies on a pattern."""
    info = SampleInfo.of(rows)
    classes = _class_table(rows)
    if "control" not in rows:  # The swaps' columns exist only if some class could be tested.
        return _untested_section(classes, info)

    # Every row of a tested class repeats its pattern's columns, such as `form`. Only tested images have a donor.
    patterns = rows.dropna(subset="form").drop_duplicates("label").set_index("label").sort_index()
    tested = rows.dropna(subset="donor_label")
    measures, flagged = judge_classes(tested, patterns)
    only_in_data = patterns.index[patterns["separation"] > _STANDS_FAR_OUT].difference(flagged).tolist()
    patterns = _with_the_datas_pattern(patterns, only_in_data)

    classes.loc[patterns.index, "verdict"] = NONE_FOUND
    classes.loc[only_in_data, "verdict"] = IN_THE_DATA
    classes.loc[flagged, "verdict"] = RELIED_ON
    descriptions = pd.Series({label: Pattern.from_row(row).in_words(info.shape) for label, row in patterns.iterrows()})
    classes = classes.join(measures[RELIANCE_COLUMNS]).join(patterns[["u", "v"]])
    classes["pattern"] = descriptions[[*flagged, *only_in_data]]

    max_lost = _max_lost(measures, images=len(tested))
    without_gradient = _share_without_gradient(patterns)
    return Section(
        finding=_finding(classes, flagged, only_in_data, max_lost=max_lost, without_gradient=without_gradient),
        is_incomplete=without_gradient > _FEW_WITHOUT_GRADIENT,
        warnings={classes["class"][label]: _warning(classes.loc[label], measures.loc[label]) for label in flagged},
        method=_METHOD,
        metrics={"classes_relying": Metric(value=len(flagged), n=len(tested), reason="a count"), "max_lost": max_lost},
        headlines=[Headline(metric="classes_relying", label="Classes that depend on a faint pattern", unit="integer")],
        figures=[_recalls_figure()],
        tables={"classes": classes.reset_index(), "recalls": _recalls_table(measures, classes)},
    )


def _class_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each class's name, number of images and recall, by its label, with the verdict of an untested class."""
    by_class = rows.groupby(["label", "class_name"], as_index=False)["clean_correct"].agg(images="size", recall="mean")
    return by_class.rename(columns={"class_name": "class"}).set_index("label").assign(verdict=TOO_FEW)


def _untested_section(classes: pd.DataFrame, info: SampleInfo) -> Section:
    """Return the section for a sample in which no class could be tested, which says what it would need."""
    table = classes.assign(**dict.fromkeys([*RELIANCE_COLUMNS, "u", "v"])).reset_index()
    largest_class = classes["images"].max()
    if not info.labelled:
        finding = "Not tested: it needs labels."
        table = table.head(0)
    elif largest_class < FEWEST_IMAGES:
        finding = (
            f"Not tested: it needs {FEWEST_IMAGES} images of a class and {FEWEST_IMAGES} of others, "
            f"and no class has over {largest_class}."
        )
    else:
        finding = f"Not tested: it needs {FEWEST_IMAGES} images of a class and {FEWEST_IMAGES} of others."
    metrics = dict.fromkeys(("classes_relying", "max_lost"), Metric.undefined("not tested", 0))
    return Section(finding=finding, method=_METHOD, metrics=metrics, tables={"classes": table})


def _with_the_datas_pattern(patterns: pd.DataFrame, labels: list[int]) -> pd.DataFrame:
    """Return `patterns`, in which these classes have the data's proposal in place of the one that was swapped."""
    from_data = patterns.loc[labels].filter(regex="^data_").rename(columns=lambda name: name.removeprefix("data_"))
    patterns = patterns.copy()
    patterns.update(from_data)
    return patterns


def _max_lost(measures: pd.DataFrame, images: int) -> Metric:
    """Return the largest `lost` of any class. Its interval is not widened, since theirs are simultaneous."""
    value, low, high = measures.dropna(subset="lost")[["lost", "lost_low", "lost_high"]].to_numpy().T
    return stats.Estimate(value, low, high, n=images, level=stats.simultaneous(len(measures))).maximum()


def _share_without_gradient(patterns: pd.DataFrame) -> float:
    """Return the highest share of any class's searched images that had no usable gradient."""
    if "without_gradient" not in patterns:  # Rows from 0.3 do not say.
        return 0.0
    return float(patterns["without_gradient"].max())


def _recalls_table(measures: pd.DataFrame, classes: pd.DataFrame) -> pd.DataFrame:
    """Return the figure's bars, for the classes that lose most."""
    shown = measures.sort_values("lost", ascending=False, kind="stable").head(_MOST_BARS).sort_index()
    shown.update(shown.filter(like="expected").clip(0, 1))
    names = [short_name(name, most_letters=20) for name in classes.loc[shown.index, "class"]]
    return shown.assign(place=range(len(shown)), name=names).drop(columns=RELIANCE_COLUMNS)


def _recalls_figure() -> Figure:
    chart = Chart(
        table="recalls",
        x="place",
        ticks="name",
        style="bars",
        series=_BARS,
        title="Does a class need a faint pattern?",
        x_label="",
        y_label="Recall",
        y_unit="percent",
    )
    caption = "Each class's recall with and without its suspected pattern, with 95% intervals."
    return Figure(name="recalls", caption=caption, guide=_GUIDE, panels=[chart])


def _warning(flagged_class: pd.Series, measures: pd.Series) -> str:
    """Return the warning for one class, from its row of the class table and its row of `judge_classes`' measures."""
    recall_with = measures["with"]
    recall_without = measures["without"]
    pattern_attracts_other_images = measures["gained_low"] > LEAST_RELIANCE
    if pattern_attracts_other_images:
        share_taken_for_it = measures["given"]
        evidence = (
            f"Its recall is {recall_with:.0%} with the pattern and {recall_without:.0%} without, and "
            f"{share_taken_for_it:.0%} of other images with it are taken for that class."
        )
    else:
        evidence = f"Its recall is {recall_with:.0%} with the pattern and {recall_without:.0%} without."
    return (
        f"The class {_quoted(flagged_class['class'])} depends on a faint pattern: {flagged_class['pattern']}. "
        f"{evidence} Check how its images were made, then retrain with the pattern in every class or in none."
    )


def _finding(
    classes: pd.DataFrame, flagged: list[int], only_in_data: list[int], *, max_lost: Metric, without_gradient: float
) -> str:
    """Return the finding: what the model relies on, what is only in the data, and what could not be searched."""
    tested = _tested_classes_in_words(classes)
    is_incomplete = without_gradient > _FEW_WITHOUT_GRADIENT
    names = classes.loc[flagged, "class"].tolist()
    if len(names) == 1:
        on_reliance = f"Of {tested}, {_quoted(names[0])} depends on a faint pattern"
    elif names:
        on_reliance = f"Of {tested}, {_first_few(names)} depend on a faint pattern"
    elif is_incomplete:  # The bound below holds only for what the search would find.
        on_reliance = f"Only partly tested: none found in {tested}"
    else:
        points = 100 * (max_lost.high or 0)
        on_reliance = f"None found in {tested}, though one worth up to {points:.0f} points could be missed"

    if only_in_data:
        sentences = [f"{on_reliance}; {_clause_on_the_data(classes.loc[only_in_data])}."]
    else:
        sentences = [f"{on_reliance}."]
    if is_incomplete:
        sentences.append(
            f"The model's gradient was missing, zero or not finite for up to {without_gradient:.0%} of a class's "
            "searched images, so a pattern that does not stand out in the images themselves could be missed."
        )
    return " ".join(sentences)


def _tested_classes_in_words(classes: pd.DataFrame) -> str:
    """Return how many classes were tested, such as "3 classes with 30 or more images"."""
    count = int((classes["verdict"] != TOO_FEW).sum())
    counted = "1 class" if count == 1 else f"{count:,} classes"
    if count == len(classes):
        return counted
    return f"{counted} with {FEWEST_IMAGES} or more images"


def _clause_on_the_data(classes: pd.DataFrame) -> str:
    """Return a clause on classes whose images share a pattern that the model is not shown to use."""
    first = classes.iloc[0]
    clause = f"images of {_quoted(first['class'])} share {first['pattern']}, which the model is not shown to use"
    if len(classes) == 1:
        return clause
    return f"{clause} ({len(classes) - 1} more have one too)"


def _quoted(class_name: str) -> str:
    return f"“{short_name(class_name, most_letters=40)}”"


def _first_few(class_names: Sequence[str]) -> str:
    """Return the first few names, quoted, and the number of any others."""
    named = ", ".join(_quoted(name) for name in class_names[:_MOST_NAMED])
    if len(class_names) <= _MOST_NAMED:
        return named
    return f"{named} and {len(class_names) - _MOST_NAMED} more"
