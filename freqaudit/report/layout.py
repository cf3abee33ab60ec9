"""The files of a run's folder."""

from pathlib import Path

from freqaudit.base.errors import InputError, listing, refusing
from freqaudit.base.redaction import redact
from freqaudit.contract.results import Results

RESULTS = "results.json"
SECTION = "section.md"
PAGE = "report.html"
EXAMPLES = "examples.parquet"
SUMMARY_FILES = (SECTION, PAGE, EXAMPLES, RESULTS)
WITH_IMAGES = (PAGE, EXAMPLES)
"""The files that hold images of the dataset."""


def rows_path(probe: str) -> str:
    """Return the path of a probe's rows within a run's folder."""
    return f"rows/{probe}.parquet"


def load_results(folder: Path) -> Results:
    """Return the results in a folder that the user named, or raise an `InputError` that says what is wrong with it."""
    if not (folder / RESULTS).is_file():
        runs = sorted(file.parent for file in folder.glob(f"*/{RESULTS}"))
        hint = "Name the --out of `freqaudit run`."
        if runs:
            hint = f"Name one of those within it: {listing(runs)}."
        raise InputError(f"{folder} is not a run's folder: it has no {RESULTS}. {hint}")
    with refusing(f"{folder / RESULTS} can't be read", "If a later freqaudit wrote it, upgrade."):
        return read_results(folder)


def read_results(folder: Path) -> Results:
    """Return the results in a folder. Raises `OSError` or `ValueError` if they are missing or not valid."""
    return Results.model_validate_json((folder / RESULTS).read_bytes())


def results_file(results: Results) -> bytes:
    """Return the content of results.json."""
    return redact(f"{results.model_dump_json(indent=1)}\n").encode()
