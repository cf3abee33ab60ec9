"""shortcuts' verdicts, warnings, table and figure."""

import math
from typing import Any

import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, SampleInfo, Section, fourier, stats
from freqaudit.probes.shortcuts.design import FEWEST_IMAGES
from freqaudit.probes.shortcuts.search import FROM_MODEL

RELIED_ON, IN_THE_DATA, NONE_FOUND, TOO_FEW = "relied on", "in the data", "none found", "too few images"
_LEAST_RELIANCE = 0.1
_STANDS_FAR_OUT = 1.5  # Standard deviations.
_FEW_WITHOUT_GRADIENT = 0.1  # Of a class's searched images. The others then still guide the search.
_MOST_BARS, _MOST_NAMED = 10, 3
_BARS = {"with": "As they are", "without": "Faint pattern replaced", "expected": "Expected of any such change"}
_NUMBERS = [f"{name}{limit}" for name in ("lost", "gained") for limit in ("", "_low", "_high")]
_METHOD = (
    f"In each class of {FEWEST_IMAGES} or more images, a third are searched for frequencies that hold about "
    f"{FROM_MODEL:.0%} of the variance or less, and that set the class apart or drive the model. The other images swap "
    "those with another class's. A class relies on them if its recall falls, or other classes' images are given to it, "
    f"by clearly over {100 * _LEAST_RELIANCE:.0f} points more than swapping explains. The intervals hold for all the "
    "classes together."
)
_GUIDE = (
    "Each class's suspected pattern is replaced by what an image of another class has at the same frequencies. That "
    "does some harm to any class, which the third bar allows for. If the second is much shorter, the model recognises "
    "the class by something faint. "
    "Look at the examples to tell whether that belongs to the object, or to how the images were made."
)


def summarize_classes(rows: pd.DataFrame) -> Section:
    info = SampleInfo.of(rows)
    by_class = rows.groupby(["label", "class_name"], as_index=False)["clean_correct"].agg(images="size", recall="mean")
    table = by_class.rename(columns={"class_name": "class"}).set_index("label").assign(verdict=TOO_FEW)
    if "control" not in rows:
        need = f"{FEWEST_IMAGES} images of a class and {FEWEST_IMAGES} of others"
        need += f", and no class has over {most}" if (most := table["images"].max()) < FEWEST_IMAGES else ""
        reason = f"it needs {need if info.labelled else 'labels'}"
        table = table.assign(**dict.fromkeys([*_NUMBERS, "u", "v"]))[: len(table) * info.labelled].reset_index()
        metrics = dict.fromkeys(("classes_relying", "max_lost"), Metric.undefined("not tested", 0))
        return Section(finding=f"Not tested: {reason}.", method=_METHOD, metrics=metrics, tables={"classes": table})

    patterns = rows.dropna(subset="form").drop_duplicates("label").set_index("label").sort_index()
    tested = rows.dropna(subset="donor_label").filter(regex="label|correct|pattern_|control")
    tested["has_the_models"] = tested["donor_label"].map(patterns["proposed_by"]) == "model"
    found, flagged = _judge(tested, patterns)
    in_data = patterns.index[patterns["separation"] > _STANDS_FAR_OUT].difference(flagged)
    for labels, verdict in ((patterns.index, NONE_FOUND), (in_data, IN_THE_DATA), (flagged, RELIED_ON)):
        table.loc[labels, "verdict"] = verdict
    patterns.update(
        patterns.loc[in_data].filter(regex="^data_").rename(columns=lambda name: name.removeprefix("data_"))
    )
    words = pd.Series({label: _in_words(own, info.shape) for label, own in patterns.iterrows()})
    table = table.join(found[_NUMBERS]).join(patterns[["u", "v"]]).assign(pattern=words[[*flagged, *in_data]])

    value, low, high = found.dropna(subset="lost")[_NUMBERS[:3]].to_numpy().T
    lost = stats.Estimate(value, low, high, len(tested), level=stats.simultaneous(len(patterns)))
    metrics = {
        "classes_relying": Metric(value=len(flagged), n=len(tested), reason="a count"),
        "max_lost": lost.maximum(),
    }
    shown = found.sort_values("lost", ascending=False, kind="stable")[:_MOST_BARS].sort_index()
    shown.update(shown.filter(like="expected").clip(0, 1))
    bars = shown.assign(place=range(len(shown)), name=table["class"].str.partition(",")[0].str[:20])
    chart = Chart(
        table="recalls", x="place", ticks="name", style="bars", x_label="", y_label="Recall", y_unit="percent",
        series=_BARS, title="Does a class need a faint pattern?",
    )  # fmt: skip
    caption = "Each class's recall with and without its suspected pattern, with 95% intervals."
    without_gradient = _share_without_gradient(patterns)
    return Section(
        finding=_finding(table, flagged, in_data, metrics["max_lost"], without_gradient),
        is_incomplete=without_gradient > _FEW_WITHOUT_GRADIENT,
        warnings={table["class"][label]: _warning(table.loc[label], found.loc[label]) for label in flagged},
        method=_METHOD,
        metrics=metrics,
        headlines=[Headline(metric="classes_relying", label="Classes that depend on a faint pattern", unit="integer")],
        figures=[Figure(name="recalls", caption=caption, guide=_GUIDE, panels=[chart])],
        tables={"classes": table.reset_index(), "recalls": bars.drop(columns=_NUMBERS)},
    )


def _judge(tested: pd.DataFrame, patterns: pd.DataFrame) -> tuple[pd.DataFrame, list[int]]:
    """Each class's measures, and the classes that rely on their pattern.

    Every class differs from one that has a pattern. So once one is flagged, the rest are judged without its images.
    """
    level, settled = stats.simultaneous(len(patterns)), {}
    found = {label: _measures(label, tested, level) for label in patterns.index}
    while clear := [label for label, own in found.items() if max(own["lost_low"], own["gained_low"]) > _LEAST_RELIANCE]:
        # Of two classes, each is the other's opposite, and the one with stripes is the one to name.
        first = max(clear, key=lambda c: (patterns["form"][c] != "texture", found[c]["lost"] + found[c]["gained"]))
        settled[first] = found.pop(first)
        involved = (tested["label"] == first) | (tested["donor_label"] == first)
        changed, tested = set(tested.loc[involved, ["label", "donor_label"]].to_numpy().ravel()), tested[~involved]
        found |= {label: _measures(label, tested, level) for label in found if label in changed}
    return pd.DataFrame.from_dict(found | settled, orient="index").sort_index(), list(settled)


def _measures(label: int, tested: pd.DataFrame, level: float) -> dict[str, float]:
    own, others = tested[tested["label"] == label], tested[tested["donor_label"] == label]
    if own.empty or others.empty:
        return dict.fromkeys(_NUMBERS, math.nan)
    before, after, given = own["clean_correct"], own["pattern_replaced"] == label, others["pattern_added"] == label
    # The model's proposals are all of one size, so their controls are pooled, which narrows the interval.
    is_pooled = tested["has_the_models"] & (tested["label"] != label) & others["has_the_models"].any()
    control = tested[is_pooled] if is_pooled.any() else others
    unharmed = control["clean_correct"], control["control"] == control["label"]
    from_swapping = stats.drop(unharmed[0], unharmed[1], level)
    estimates = {"lost": stats.difference(stats.drop(before, after, level), from_swapping)}
    estimates |= {"gained": stats.drop(given, others["control"] == label, level)}
    estimates |= {"with": stats.rate(before), "without": stats.rate(after), "given": stats.rate(given)}
    estimates["expected"] = stats.difference(estimates["with"], stats.drop(unharmed[0], unharmed[1]))
    return {column: float(x) for name, estimate in estimates.items() for column, x in estimate.columns(name).items()}


def _in_words(pattern: Any, shape: tuple[int, int]) -> str:
    spacing = fourier.spacing_text(pattern["spacing"])
    if pattern["form"] == "texture":
        if pattern["power_ratio"] < 0.6:
            return f"a lack of detail about {spacing} pixels in size, as from blur or compression"
        if pattern["power_ratio"] > 1.6:
            return f"extra grain about {spacing} pixels in size, as from sensor noise or sharpening"
        return f"a texture about {spacing} pixels in size, as from compression"
    strength = f"of about ±{max(1, round(pattern['amplitude']))} grey levels"
    if pattern["form"] == "checks":
        return f"a checkerboard of {shape[1] / 2 / pattern['v']:.2g}-pixel squares, {strength}"
    angle = math.degrees(math.atan2(abs(pattern["u"]) / shape[0], pattern["v"] / shape[1]))
    direction = "vertical" if angle < 15 else "horizontal" if angle > 75 else "diagonal"
    return f"{direction} stripes {spacing} pixels apart, {strength}"


def _warning(about: Any, found: Any) -> str:
    taken = f", and {found['given']:.0%} of other images with it are taken for that class"
    taken = taken if found["gained_low"] > _LEAST_RELIANCE else ""
    return (
        f"The class {_name(about['class'])} depends on a faint pattern: {about['pattern']}. Its recall is "
        f"{found['with']:.0%} with the pattern and {found['without']:.0%} without{taken}. "
        "Check how its images were made, then retrain with the pattern in every class or in none."
    )


def _share_without_gradient(patterns: pd.DataFrame) -> float:
    """Return it for the class that it is highest in. Rows from 0.3 do not say."""
    return float(patterns["without_gradient"].max()) if "without_gradient" in patterns else 0.0


def _finding(table: pd.DataFrame, flagged: list[int], in_data: Any, largest: Metric, without_gradient: float) -> str:
    count = int((table["verdict"] != TOO_FEW).sum())
    tested = f"{count:,} class{'es' * (count > 1)}" + (
        f" with {FEWEST_IMAGES} or more images" if count < len(table) else ""
    )
    if flagged:
        finding = f"Of {tested}, {_names(table['class'][flagged])} depend{'s' * (len(flagged) == 1)} on a faint pattern"
    elif without_gradient > _FEW_WITHOUT_GRADIENT:  # The bound below holds only for what the search would find.
        finding = f"Only partly tested: none found in {tested}"
    else:
        finding = (
            f"None found in {tested}, though one worth up to {100 * (largest.high or 0):.0f} points could be missed"
        )
    if len(in_data):
        first = table.loc[in_data[0]]
        others = f" ({len(in_data) - 1} more have one too)" if len(in_data) > 1 else ""
        finding += (
            f"; images of {_name(first['class'])} share {first['pattern']}, which the model is not shown to use{others}"
        )
    if without_gradient > _FEW_WITHOUT_GRADIENT:
        return (
            f"{finding}. The model's gradient was missing, zero or not finite for up to {without_gradient:.0%} of a "
            "class's searched images, so a pattern that does not stand out in the images themselves could be missed."
        )
    return f"{finding}."


def _name(name: str) -> str:
    return f"“{name.partition(',')[0][:40]}”"


def _names(names: pd.Series) -> str:
    return ", ".join(map(_name, names[:_MOST_NAMED])) + (
        f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    )
