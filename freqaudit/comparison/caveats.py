"""What a reader should know of runs that can be compared: how else they differ, and their own notes."""

import json
import re
from collections.abc import Iterator, Mapping

from freqaudit.comparison.requirements import differ, each_value_text
from freqaudit.contract.notes import Note
from freqaudit.contract.results import ModelRecord, Results
from freqaudit.report.subject import subject_of
from freqaudit.report.summary import setting_text, settings_text

_RESIZING_SETTING = re.compile("size|crop|interpolation|resample")
_ABOUT_SHIFTS = (
    "These are backbones, without labels. “Shift” is how far a change moves an embedding: 100% is as far as different "
    "images are apart."
)
_DEMONSTRATION = "This is a demonstration on a few unlabelled photographs, with lighter settings."


def caveats(runs: Mapping[str, Results], notes_of_runs: list[str]) -> Iterator[str]:
    """Yield the notes for a comparison of these runs: first how the runs differ, and then `notes_of_runs`."""
    first = next(iter(runs.values()))
    yield from _resizing_differences(runs)
    yield from _task_differences(runs)
    yield from _training_differences(runs)
    if not first.model.has_classes:
        yield _ABOUT_SHIFTS
    yield from notes_of_runs
    if first.dataset.origin == "built-in":
        yield _DEMONSTRATION


def _resizing_differences(runs: Mapping[str, Results]) -> Iterator[str]:
    """Yield a note that says how each model resizes images, if they do not all see the same pixels."""
    groups: dict[str, list[str]] = {}
    for run, results in runs.items():
        groups.setdefault(results.model.resizing_hash, []).append(run)
    if len(groups) > 1:
        resizing = {", ".join(group): _resizing_text(runs[group[0]].model) for group in groups.values()}
        yield (
            "The models resize images differently, so they see other pixels, and a frequency is not quite the same "
            f"detail to each. That may cause part of a difference. {each_value_text(resizing)}."
        )


def _resizing_text(model: ModelRecord) -> str:
    """Return those of the model's preprocessing settings that bear on resizing."""
    # A timm model that Transformers loads has its settings under "data_config".
    settings = model.preprocessing.get("data_config") or model.preprocessing
    return settings_text({name: value for name, value in settings.items() if _RESIZING_SETTING.search(name)})


def _task_differences(runs: Mapping[str, Results]) -> Iterator[str]:
    """Yield a note each if the runs differ in their number of classes, their precision or their label map."""
    class_counts = {run: results.model.classes for run, results in runs.items()}
    if differ(class_counts):
        yield f"The models choose among different numbers of classes ({each_value_text(class_counts)})."
    precisions = {run: results.run.precision for run, results in runs.items()}
    if differ(precisions):
        yield f"The models ran in different precisions ({each_value_text(precisions)})."
    label_maps = {run: json.dumps(results.dataset.label_map) for run, results in runs.items()}
    if differ(label_maps):
        yield "The runs used different label maps."


def _training_differences(runs: Mapping[str, Results]) -> Iterator[str]:
    """Yield a note for each way in which another run trained its networks otherwise than the first did."""
    terms_by_run = {run: subject_of(results).training_terms for run, results in runs.items()}
    for term in next(iter(terms_by_run.values())):
        values = {run: terms.get(term) for run, terms in terms_by_run.items()}
        if differ({run: str(value) for run, value in values.items()}):
            rounded = {run: setting_text(value) for run, value in values.items()}
            yield f"The runs differ in {term.replace('_', ' ')} ({each_value_text(rounded)})."


def merged_notes(runs: Mapping[str, Results]) -> list[str]:
    """Return the runs' notes, each once. One that only some of the runs have begins with their names.

    A note's share is a percentage that it states, such as the clean accuracy. Notes that differ only in their share
    become one, with the range of the shares.
    """
    groups: dict[str, dict[str, Note | str]] = {}  # It holds the notes by their text without its share, then by run.
    for run, results in runs.items():
        for note in _notes_with_their_shares(results):
            key = note if isinstance(note, str) else _text_with_share(note, "")
            groups.setdefault(key, {})[run] = note
    merged = []
    for group in groups.values():
        text = _merged_text(list(group.values()))
        merged.append(text if len(group) == len(runs) else f"{', '.join(group)}: {text}")
    return merged


def _notes_with_their_shares(results: Results) -> list[Note | str]:
    """Return the run's notes: the record of each that has a share, and the text of any other.

    A run that was stored without records has only texts.
    """
    records = {note.text: note for note in results.note_records or [] if "share" in note.data}
    return [records.get(text, text) for text in results.notes]


def _merged_text(alike: list[Note | str]) -> str:
    """Return one text for notes that differ in nothing but their share, if they have one."""
    first = alike[0]
    if isinstance(first, str):
        return first
    shares = [str(note.data["share"]) for note in alike if isinstance(note, Note)]
    shares.sort(key=lambda share: float(share.removesuffix("%")))
    lowest, highest = shares[0], shares[-1]
    if lowest == highest:
        return first.text
    return _text_with_share(first, f"{lowest} to {highest}")


def _text_with_share(note: Note, share: str) -> str:
    """Return the text that the note would have with another share."""
    return Note(kind=note.kind, data=note.data | {"share": share}).text
