"""Writes the study's page. Every number and verdict in it comes from the runs."""

from pathlib import Path

import claims
import design
import jinja2
import numpy as np
import pandas as pd
import recipes
import runs
from figures import figures
from long_waves import LEARNT

from freqaudit.report.markdown import escape


def write_page(reports, scale, data, folder):
    audits = {
        name: {recipe: runs.Audits(reports[name], recipe) for recipe in runs.recipes_of(reports[name])}
        for name in ("objects", "student", "few-images", "bands-alone", "faces", "large-faces")
    }
    scores = _c_scores(data, audits["objects"]["plain"].class_names)
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"cell": _cell, "value": _value, "first_clear": _first_clear, "text": escape}
    environment.filters |= {"count": "{:,}".format, "learnt": _learnt}
    template = environment.from_string(Path(__file__).with_name("page.md.jinja").read_text(encoding="utf-8"))
    (folder / "study").mkdir(exist_ok=True)
    with np.errstate(divide="ignore", invalid="ignore"):  # A network at chance loses nothing, and so has no shape.
        page = template.render(
            design=design, recipes=recipes, runs=runs, scale=scale, reports=reports, audits=audits, scores=scores,
            claims=claims.claims(reports, audits, scores), is_default=scale == design.Scale(), processor=_processor(),
        )  # fmt: skip
        for name, png in figures(reports, audits, scores):
            (folder / "study" / f"{name}.png").write_bytes(png)
    (folder / "study.md").write_text(page, encoding="utf-8")
    return folder / "study.md"


def _c_scores(data, class_names):
    """By class, or none for other classes than CIFAR-10's."""
    scores = pd.read_csv(data / "reference/cifar10-class-cscores.csv", index_col="name")["mean_cscore"].to_dict()
    return scores if scores.keys() == set(class_names) else {}


def _value(measure, unit="number"):
    return measure.estimate().metric().value_text(unit)


def _cell(measure, unit="number"):
    return f"{_value(measure, unit)} ({measure.estimate().metric().interval_text(unit)})"


def _first_clear(measure):
    """The epoch from which the interval stays above zero."""
    is_clear = measure.estimate().low > 0
    return np.flatnonzero(~is_clear).max(initial=-1) + 2 if is_clear[-1] else "Never"


def _learnt(wave, report):
    (rows,) = report.rows.values()
    return f"{rows.loc[rows['wave'] == wave.name, LEARNT].mean():.1%}"


def _processor():
    lines = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "a CPU")
