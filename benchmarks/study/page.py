"""Writes the study's page and its figures. Every number and verdict in it comes from the runs."""

from pathlib import Path

import design
import jinja2
import numpy as np
import pandas as pd
from claims import PATHS, Audits, claims, control, waves_of
from freqaudit_noise_fitting.experiment import NoiseFitting
from freqaudit_noise_fitting.measures import Measure

from freqaudit import Chart, Figure, Series
from freqaudit.report.figures import render_png

PLAIN_RUNS = {
    "plain": f"{design.IMAGES:,} images",
    "few-images": f"{design.FEW_IMAGES:,} images",
    "augmented": f"{design.IMAGES:,} images, augmented",
    "lossless": f"{design.FEW_IMAGES:,} lossless images",
}


def write_page(reports, docs):
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"cell": _cell, "first_clear": _first_clear, "upturn": _upturn}
    environment.globals |= {"waves_of": waves_of}
    environment.globals |= {"control": control}
    page = environment.from_string(Path(__file__).with_name("page.md.jinja").read_text(encoding="utf-8")).render(
        design=design,
        reports=reports,
        claims=claims(reports),
        audits={label: Audits(reports[name]) for name, label in PLAIN_RUNS.items()},
        processor=_processor(),
    )
    (docs / "study").mkdir(exist_ok=True)
    for name, png in _figures(reports).items():
        (docs / "study" / f"{name}.png").write_bytes(png)
    (docs / "study.md").write_text(page, encoding="utf-8")


def _cell(measure, unit="number"):
    metric = measure.estimate().metric()
    return f"{metric.value_text(unit)} ({metric.interval_text(unit)})"


def _first_clear(measure):
    """The epoch from which the interval stays above zero."""
    unclear = np.flatnonzero(~(measure.estimate().low > 0))
    epoch = unclear.max(initial=-1) + 2
    return epoch if epoch <= design.EPOCHS else "Never"


def _upturn(wave):
    curve = wave.by_epoch["noise_fitting"].estimate().value
    return curve[-1] - curve.min()


def _processor():
    lines = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "a CPU")


def _figures(reports):
    figures = {}
    for name in ("radial", "directions"):
        probe = reports[name].results.probes[NoiseFitting.name]
        figures[name] = render_png(probe.figures[0], probe.tables, 2, key=True)
    light, heavy = waves_of(reports["radial"]), waves_of(reports["weight-decay"])
    decays = {f"Weight decay {design.WEIGHT_DECAY}": light, f"Weight decay {10 * design.WEIGHT_DECAY}": heavy}
    figures["weight-decay"] = _curves(
        range(1, design.EPOCHS + 1),
        {f"Fit, {wave.label}": {name: own[wave].by_epoch["fit"] for name, own in decays.items()} for wave in heavy},
        y_label="Share of the wave",
    )
    epochs = sorted(reports["plain"].rows[design.Plain.name]["epoch"].unique())
    audits = [Audits(reports["plain"], epoch) for epoch in epochs]
    kinds = {"Within a class": "within_class", "Between classes": "between_class"}

    def over_epochs(name):
        return Measure(np.stack([own.mean(name).values for own in audits], axis=-1))

    figures["paths"] = _curves(
        epochs,
        {
            f"{own.capitalize()} paths": {label: over_epochs(f"{kind} {own}") for label, kind in kinds.items()}
            for own in PATHS
        },
        y_label="Roughness",
    )
    return figures


def _curves(epochs, panels, y_label):
    tables, charts = {}, []
    for title, curves in panels.items():
        columns = {
            key: own for name, measure in curves.items() for key, own in measure.estimate().columns(name).items()
        }
        tables[title] = pd.DataFrame({"epoch": epochs} | columns).to_dict("records")
        series = [Series.of(name, name) for name in curves]
        charts.append(
            Chart(
                table=title, x="epoch", series=series, title=title, x_label="Epoch", y_label=y_label, y_unit="percent"
            )
        )
    return render_png(Figure(name="curves", caption="", panels=charts), tables, 2, key=True)
