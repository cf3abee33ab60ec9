"""The study's figures. They show measures alone, and never an image."""

import design
import pandas as pd
from claims import VARIANTS
from freqaudit_noise_fitting.experiment import NoiseFitting
from runs import Audits, stacked, waves_of

from freqaudit import Chart, Figure
from freqaudit.probes.interpolation_spectrum.summary import KINDS
from freqaudit.report.figures import render_png


def figures(reports, audits, c_scores):
    """Each one's name and PNG."""
    for name in ("radial", "directions"):
        probe = reports[name].results.probes[NoiseFitting.name]
        yield name, render_png(probe.figures[0], probe.tables, 2, key=True)
    yield "weight-decay", _drawn(_weight_decay(reports))
    yield "long", _drawn(_long(reports["long"]))
    yield "paths", _drawn(_paths(reports["objects"]))
    if c_scores:
        yield "coherence", _drawn(_coherence(audits["objects"]["plain"], c_scores))
    yield "shapes", _drawn(_shapes(audits))
    yield "faces", _drawn([_bars("Large faces: accuracy lost without the band", audits["large-faces"][design.BASE])])


def _weight_decay(reports):
    light, heavy = waves_of(reports["radial"]), waves_of(reports["weight-decay"])
    decays = {f"Weight decay {design.WEIGHT_DECAY}": light, f"Weight decay {10 * design.WEIGHT_DECAY}": heavy}
    for wave in heavy:
        fits = {name: own[wave].by_epoch["fit"] for name, own in decays.items()}
        yield _panel(f"Fit, {wave.label}", fits, "Epoch", "Share of the wave")


def _long(report):
    waves = waves_of(report)
    for wave, own in waves.items():
        curves = {"Trained with the wave": "noise_fitting", "Trained without it": "control_noise_fitting"}
        measures = {label: own.by_epoch[name] for label, name in curves.items()}
        yield _panel(
            f"Noise fitting, {wave.label}", measures, "Epoch", "Clean loss − loss on the wave", y_unit="number"
        )
    for title, name, y_label in (("Fit", "fit", "Share of the wave"), ("Test accuracy", "accuracy", "Accuracy")):
        yield _panel(title, {wave.label: own.by_epoch[name] for wave, own in waves.items()}, "Epoch", y_label)


def _paths(report):
    epochs = Audits(report, "plain").epochs
    audits = [Audits(report, "plain", epoch) for epoch in epochs]
    for variant, title in VARIANTS.items():
        curves = {label: stacked(own.mean(kind + variant) for own in audits) for kind, label in KINDS.items()}
        yield _panel(title, curves, "Epoch", "Roughness", places=epochs)


def _coherence(plain, c_scores):
    ranked = sorted(c_scores, key=c_scores.get)
    for variant, title in VARIANTS.items():
        roughness = {"Roughness": stacked(plain.roughness_of([name], variant) for name in ranked)}
        yield _panel(
            title, roughness, "Class, from lowest C-score to highest", "Roughness within it", ranked, style="points"
        )


def _shapes(audits):
    for run in ("objects", "faces"):
        shapes = {name: audits[run][name].shape() for name in design.FACTORS}
        bands = audits[run][design.BASE].bands
        yield _panel(run.capitalize(), shapes, "Band (cycles across the image)", "Share of the accuracy lost", bands)


def _bars(title, audits):
    drops = {"Drop": audits.drops()}
    return _panel(title, drops, "Band (cycles across the image)", "Points", audits.bands, style="bars", y_unit="points")


def _panel(title, measures, x_label, y_label, ticks=None, *, places=None, y_unit="percent", style="line"):
    """A chart and its table. Without `places`, the points stand at 1, 2 and so on."""
    table = pd.DataFrame({k: v for name, own in measures.items() for k, v in own.estimate().columns(name).items()})
    table = table.assign(place=places or table.index + 1, tick=ticks)
    series = {name: name if len(measures) > 1 else None for name in measures}
    chart = Chart(
        table=title, x="place", series=series, ticks="tick" if ticks else None,
        title=title, x_label=x_label, y_label=y_label, y_unit=y_unit, style=style,
    )  # fmt: skip
    return chart, table.to_dict("records")


def _drawn(panels):
    charts, tables = zip(*panels, strict=True)
    by_name = {chart.table: table for chart, table in zip(charts, tables, strict=True)}
    return render_png(Figure(name="study", caption="", panels=list(charts)), by_name, 2, key=len(charts[0].series) > 1)
