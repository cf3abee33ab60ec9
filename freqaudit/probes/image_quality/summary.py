"""image-quality's metrics, table, figure and finding."""

from freqaudit import Chart, Figure, Headline, RowsByImage, Section

KINDS = {
    "jpeg": "JPEG quality {:g}",
    "shrink": "{:g}× shrinking",
    "blur": "{:g}-pixel blur",
    "noise": "noise of {:g}/255",
}
_MATTERS = 0.05
_METHOD = (
    "Each change is made to the 8-bit image that the model gets: Pillow's JPEG encoder, with 4:2:0 colour; its "
    "bicubic resize, down and up again; a Gaussian blur of that standard deviation; and clipped Gaussian noise."
)
_GUIDE = (
    "Each bar is the result with one change made to every image, at the size that the model sees, and the dashed line "
    "is the result without. JPEG quality 75 is the default of Pillow and libjpeg. Shrinking by 2 stands for an "
    "image that arrives with half the pixels across that the model takes. 10/255 is a deviation of 10 grey levels."
)
_BARS = Chart(
    table="levels", x="place", ticks="label", style="bars", series=[], y_unit="percent", x_label="", y_label=""
)


class _Levels:
    def __init__(self, by_image: RowsByImage) -> None:
        table = by_image.levels[["kind", "level"]]
        self.names = [f"{kind}_{level:g}" for kind, level in table.to_numpy()]
        self.words = [KINDS[kind].format(level) for kind, level in table.to_numpy()]
        self.table = table.assign(place=table.index, label=self.words)
        self.kinds = sorted(places.tolist() for places in table.groupby("kind").indices.values())
        """The places of each kind's levels."""
        self.middles = [places[(len(places) - 1) // 2] for places in self.kinds]


def summarize_shifts(by_image: RowsByImage) -> Section:
    levels, shift = _Levels(by_image), by_image.shift
    by_level, worst = by_image.level_metrics(levels.names), int(shift.value.argmax())
    labels = {f"shift_{levels.names[place]}": f"Shift with {levels.words[place]}" for place in levels.middles}
    chart = _BARS.showing("shift", "How far the embedding moves", "Shift")
    guide = _GUIDE.replace(", and the dashed line is the result without", "")
    return Section(
        finding=f"Of the changes tried, {levels.words[worst]} shifts the embedding most: {shift.value[worst]:.0%}.",
        method=_METHOD,
        metrics={name: by_level[name] for name in labels} | {"max_shift": shift.joint().maximum(better="lower")},
        level_metrics=by_level,
        headlines=[Headline(metric=name, label=label, unit="percent", lead=True) for name, label in labels.items()],
        figures=[
            Figure(
                name="shifts", caption="The shift under each change, with 95% intervals.", guide=guide, panels=[chart]
            )
        ],
        tables={"levels": levels.table.assign(**shift.columns("shift"))},
    )


def summarize_levels(by_image: RowsByImage) -> Section:
    score, accuracy, levels = by_image.info.score, by_image.accuracy, _Levels(by_image)
    names, words, kinds, middles = levels.names, levels.words, levels.kinds, levels.middles
    table = levels.table.assign(**accuracy.columns("accuracy"), **by_image.drops.columns("drop"))
    metrics = {f"accuracy_{names[place]}": accuracy.metric(place, better="higher") for place in middles}
    metrics["min_accuracy"] = accuracy.joint().minimum(better="higher")

    harmful = by_image.drops.joint().low > _MATTERS
    mildest = [words[own[0]] for places in kinds if (own := [place for place in places if harmful[place]])]
    lowest, points = f"{accuracy.value.min():.0%}", f"over {100 * _MATTERS:.0f} points of {score}"
    finding = f"No change tried clearly costs {points}; {words[accuracy.value.argmin()]} left least, {lowest}."
    if mildest:
        listed, several = " and ".join(filter(None, [", ".join(mildest[:-1]), mildest[-1]])), len(mildest) > 1
        finding = f"The mildest change{'s' * several} to clearly cost {points}: {listed}. "
        finding += "Avoid them, or train with them." if several else "Avoid it, or train with it."
    chart = _BARS.showing("accuracy", f"{score.title()} that is left", score.title(), y_marks=by_image.clean_mark)
    return Section(
        finding=finding,
        method=_METHOD,
        metrics=metrics,
        level_metrics=by_image.level_metrics(names),
        headlines=[
            Headline(
                metric=f"accuracy_{names[place]}",
                label=f"{score.title()} with {words[place]}",
                unit="percent",
                lead=True,
            )
            for place in middles
        ],
        figures=[
            Figure(
                name="levels",
                caption=f"The {score} under each change, with 95% intervals.",
                guide=_GUIDE,
                panels=[chart],
            )
        ],
        tables={"levels": table},
    )
