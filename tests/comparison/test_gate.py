"""`--fail-if-worse` passes only what was measured in both runs and is not worse."""

import random
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import invoke

import freqaudit
from freqaudit import Headline, InputError, Metric, Report, Section, stats

IMAGES = 400
RATES = {"good": 0.9, "poor": 0.3}  # So far apart that no interval leaves it in doubt.
PROBLEMS = ["failed", "missing", "other version"]
STATES = {
    "sharpness": ["good", "poor", "untested", *PROBLEMS],  # More of it is better.
    "blunders": ["good", "poor", "untested", *PROBLEMS],  # Less of it is better.
    "shortcuts": ["good", "poor", "untested", *PROBLEMS],  # It only warns.
    "spectrum": ["good", *PROBLEMS],  # It has nothing to judge.
}
# What each --measure asks for, written out so that the oracle needs no matching of patterns.
ASKS_FOR = {
    "accuracy": "accuracy",
    "sharpness": "sharpness",
    "sharpness.rate": "sharpness",
    "blunders.r*": "blunders",
    "blund*": "blunders",
    "shortcuts": "shortcuts",
    "shortcuts.*": "shortcuts",
    "spectrum": "spectrum",
}


@cache
def rate(share, better=None):
    return stats.rate(np.arange(IMAGES) < share * IMAGES).metric(better=better)


def section(probe, state):
    if state == "failed":
        return Section(finding="This probe failed, so it has no result.")
    if state == "untested":
        return Section(finding="Not tested.", metrics={"rate": Metric.undefined("not tested", 0)})
    if probe == "shortcuts":
        warnings = {"dog": "It depends on stripes."} if state == "poor" else {}
        return Section(finding="Tested.", metrics={"count": Metric(value=len(warnings), n=IMAGES)}, warnings=warnings)
    share = RATES.get(state, RATES["good"])
    metrics = {"sharpness": rate(share, "higher"), "blunders": rate(1 - share, "lower"), "spectrum": rate(share)}
    headline = Headline(metric="rate", label=probe, unit="percent")
    return Section(finding="Measured.", metrics={"rate": metrics[probe]}, headlines=[headline])


@pytest.fixture(scope="module")
def run_with(finished_run):
    """Makes a run from the state of its accuracy and of each probe. Any that is not given is good."""
    like = finished_run.results

    def run_with(name, *, labelled=True, accuracy="good", **states):
        probes = {}
        for probe, state in (dict.fromkeys(STATES, "good") | states).items():
            if state != "missing":
                # No installed probe has these versions, so the rows are not summarised again.
                about = {"version": 901 if state == "other version" else 900}
                about["error"] = "ValueError: no" if state == "failed" else None
                probes[probe] = like.probes["shortcuts"].model_copy(update=dict(section(probe, state)) | about)
        changes = {
            "model": like.model.model_copy(update={"id": name}),
            "dataset": like.dataset.model_copy(update={"labelled": labelled}),
            "baseline": like.baseline.model_copy(update={"accuracy": rate(RATES[accuracy])}),
            "probes": probes,
        }
        rows = {probe: pd.DataFrame({"id": range(IMAGES)}) for probe, record in probes.items() if not record.error}
        return Report(like.model_copy(update=changes), rows)

    return run_with


@pytest.fixture
def gate(tmp_path, monkeypatch):
    """Runs the command on two runs, which it puts into `runs/` under their models' names."""
    monkeypatch.setattr("freqaudit.comparison.folder.comparison_files", lambda comparison: {})  # Drawing is slow.

    def gate(old, new, *measures, named=("runs/old", "runs/new")):
        for run in (old, new):
            folder = tmp_path / "runs" / run.results.model.id
            (folder / "rows").mkdir(parents=True, exist_ok=True)
            (folder / "results.json").write_text(run.results.model_dump_json())
            for probe, rows in run.rows.items():
                rows.to_parquet(folder / "rows" / f"{probe}.parquet")
        options = [word for measure in measures for word in ("--measure", measure)]
        folders = [tmp_path / name for name in named]
        done = invoke("compare", *folders, "--fail-if-worse", "--out", tmp_path / "compared", *options)
        return done.exit_code, " ".join(done.output.split())

    return gate


def right_status(old, new, measures, labelled):
    """The oracle. It sees only the states from which the runs were made."""

    def can_be_compared(subject):
        states = old[subject], new[subject]
        return "failed" not in states and "missing" not in states and states.count("other version") != 1

    if not labelled or not any(map(can_be_compared, STATES)):
        return 2
    for measure in measures:  # A name that neither run has a value for is refused as a slip.
        subject = ASKS_FOR[measure]
        states = {old[subject], new[subject]}
        if states == {"missing"} or (states == {"untested"} and ".r" in measure):
            return 2
    if measures:
        asked = [ASKS_FOR[measure] for measure in measures]
    else:
        asked = [subject for subject in old if {old[subject], new[subject]} not in ({"missing"}, {"untested"})]
        if can_be_compared("spectrum"):
            asked.remove("spectrum")
    measured = [
        subject
        for subject in asked
        if can_be_compared(subject) and subject != "spectrum" and "untested" not in (old[subject], new[subject])
    ]
    if any(new[subject] == "poor" and old[subject] != "poor" for subject in measured):
        return 1
    return 0 if measured == asked else 2


def random_states(rng):
    states = {probe: "good" if rng.random() < 0.7 else rng.choice(choices) for probe, choices in STATES.items()}
    return states | {"accuracy": "good" if rng.random() < 0.9 else "poor"}


def status_from_python(old, new, measures):
    try:
        return 1 if freqaudit.compare([old, new]).regressions(measures) else 0
    except InputError:
        return 2


@pytest.mark.slow
def test_random_pairs_pass_only_if_all_that_was_asked_for_was_measured_in_both_and_is_not_worse(run_with, gate):
    rng, seen = random.Random(0), Counter()
    for _ in range(400):
        old, other = random_states(rng), random_states(rng)
        new = {subject: rng.choice([old[subject], other[subject]]) for subject in old}
        measures, labelled = rng.sample(list(ASKS_FOR), rng.choice([0, 0, 1, 2])), rng.random() < 0.95
        runs = run_with("old", labelled=labelled, **old), run_with("new", labelled=labelled, **new)
        right = right_status(old, new, measures, labelled)
        assert status_from_python(*runs, measures) == right, (old, new, measures)
        if seen[right] < 4:  # The command is slower, so it gets only the first few of each status.
            status, printed = gate(*runs, *measures)
            assert (status, "Passed" in printed) == (right, right == 0), printed
        seen[right] += 1
    assert min(seen[status] for status in (0, 1, 2)) >= 15


def test_a_pass_says_what_was_checked_and_what_was_not(run_with, gate):
    status, printed = gate(run_with("old", shortcuts="untested"), run_with("new", shortcuts="untested"))
    assert status == 0
    assert printed.endswith(
        "Passed: this sample does not show new to be worse than old. "
        "Checked: accuracy, sharpness.rate, blunders.rate. "
        "Not checked: shortcuts was not tested in full for old or new. "
        "Not checked: spectrum has no headline that says which way is better."
    )


@pytest.mark.parametrize("pattern", ["*", "*.*", "*a*", "s*.rate"])
def test_a_wildcard_does_not_pass_over_a_probe_that_failed(run_with, gate, pattern):
    status, printed = gate(run_with("old", sharpness="failed"), run_with("new", sharpness="failed"), pattern)
    assert status == 2
    assert "sharpness is left out: it failed for 'old', 'new'" in printed
    assert gate(run_with("old"), run_with("new"), pattern)[0] == 0


@pytest.mark.parametrize(("probe", "reason"), [("shortcuts", "was not tested"), ("robust-ratio", "has no headline")])
def test_real_probes_that_judged_nothing_do_not_pass_by_name(finished_run, probe, reason):
    comparison = freqaudit.compare([finished_run, finished_run])
    assert comparison.regressions() == []
    with pytest.raises(InputError, match=f"{probe} {reason}"):
        comparison.regressions(["accuracy", probe])


def changed(run, **probe_fields):
    probes = run.results.probes | {"shortcuts": run.results.probes["shortcuts"].model_copy(update=probe_fields)}
    return replace(run, results=run.results.model_copy(update={"probes": probes}))


def test_an_incomplete_search_passes_nothing_but_its_warnings_count(run_with):
    partly_tested = changed(run_with("new"), is_incomplete=True)
    assert status_from_python(run_with("old", shortcuts="poor"), partly_tested, []) == 2
    assert status_from_python(run_with("old"), changed(partly_tested, warnings={"cat": "Stripes."}), []) == 1


def test_a_model_with_fewer_classes_to_tell_apart_does_not_pass(run_with):
    def with_labels(run, labels):
        return replace(run, rows={probe: rows.assign(label=labels) for probe, rows in run.rows.items()})

    labels = np.arange(IMAGES) % 4
    old = with_labels(run_with("old"), labels)
    assert status_from_python(old, with_labels(run_with("new"), 3 - labels), []) == 0
    assert status_from_python(old, with_labels(run_with("new"), labels // 2), []) == 2


def test_a_folder_of_runs_does_not_say_which_is_the_old_one(run_with, gate, tmp_path):
    old, new = run_with("old"), run_with("new", accuracy="poor")
    assert gate(old, new)[0] == 1
    status, printed = gate(old, new, named=["runs"])
    assert status == 2
    assert f"freqaudit compare {tmp_path / 'runs/old'} {tmp_path / 'runs/new'} --fail-if-worse" in printed
    with pytest.raises(InputError, match="which is the old one"):
        freqaudit.compare([tmp_path / "runs"]).regressions()


def test_without_labels_no_model_is_called_better(run_with, gate, tmp_path):
    old, new = run_with("old", labelled=False, sharpness="poor"), run_with("new", labelled=False)
    status, printed = gate(old, new)
    assert status == 2
    assert "--fail-if-worse needs labels" in printed
    assert freqaudit.compare([old, new]).verdict.startswith("Without labels, no model can be called better.")
    assert "does better" not in printed

    section = invoke("card", tmp_path / "runs/new", "--beside", tmp_path / "runs/old").stdout
    assert "Without labels, neither can be called better." in section
    assert "higher: +60.0" in section
    assert "better:" not in section
