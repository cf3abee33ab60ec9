"""How a comparison merges the notes of its runs."""

from dataclasses import replace

import pytest
from support import FORMATS

import freqaudit
from freqaudit import Report
from freqaudit.comparison.caveats import merged_notes
from freqaudit.comparison.reference import with_reference
from freqaudit.contract.notes import note
from freqaudit.report.public import public_results


@pytest.fixture(scope="module")
def stored():
    return Report.load(FORMATS / "1")


def noting(report, *notes, has_records=True):
    changes = {"notes": [item.text for item in notes], "note_records": list(notes) if has_records else None}
    return replace(report, results=report.results.model_copy(update=changes | {"cautions": None}))


def at_chance(share, classes=3):
    return note("as good as guessing", share=share, images=9, classes=classes)


@pytest.mark.slow
def test_notes_that_differ_only_in_a_share_become_one(stored):
    runs = [noting(stored, at_chance(share)) for share in ("98.4%", "100.0%", "96.9%")]
    assert freqaudit.compare(runs).notes == [at_chance("96.9% to 100.0%").text]


def test_a_note_that_only_some_runs_have_names_them(stored):
    notes = {"a": at_chance("30.0%"), "b": at_chance("30.0%", classes=4), "c": at_chance("30.0%")}
    runs = {name: noting(stored, item, note("copies kept")).results for name, item in notes.items()}
    assert merged_notes(runs) == [f"a, c: {notes['a'].text}", note("copies kept").text, f"b: {notes['b'].text}"]


def test_runs_without_records_share_only_equal_notes(stored):
    notes = {"a": at_chance("30.0%"), "b": at_chance("31.0%")}
    runs = {name: noting(stored, note("copies kept"), item, has_records=False).results for name, item in notes.items()}
    assert merged_notes(runs) == [note("copies kept").text, f"a: {notes['a'].text}", f"b: {notes['b'].text}"]


def test_a_reference_brings_only_its_other_cautions_and_no_record_is_published(stored):
    ours, theirs = noting(stored, note("copies kept")), noting(stored, note("copies kept"), at_chance("30.0%"))
    results, _ = with_reference(ours, theirs, {})
    assert results.beside.notes == [f"The reference: {at_chance('30.0%').text}"]
    public = public_results(results)
    assert (public.note_records, public.beside.results.note_records) == (None, None)
