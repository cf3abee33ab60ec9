"""Says where two results first differ, beyond float rounding. An empty text means that they do not."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from freqaudit.contract.section import Section

_RELATIVE_TOLERANCE = 1e-3
_ABSOLUTE_TOLERANCE = 1e-4


def row_difference(first: pd.DataFrame, second: pd.DataFrame) -> str:
    """Return a clause that says where the second table first differs, or an empty text."""
    if list(first.columns) != list(second.columns):
        return f"its columns are {list(second.columns)}, not {list(first.columns)}"
    if len(first) != len(second):
        return f"it gives {len(second):,} rows, not {len(first):,}"
    for column in first.columns:
        expected = first[column].to_numpy()
        actual = second[column].to_numpy()
        agrees = _cells_agree(expected, actual)
        if not agrees.all():
            row = int(agrees.argmin())
            where = f"image {first['id'].iloc[row]}" if "id" in first else f"row {row}"
            return f"the column {column!r} has {actual[row]} for {where}, not {expected[row]}"
    return ""


def _cells_agree(expected: NDArray[Any], actual: NDArray[Any]) -> NDArray[np.bool_]:
    """Return, for each row of two columns, whether its cells are equal, both missing, or floats that are close."""
    agrees = (expected == actual) | (pd.isna(expected) & pd.isna(actual))
    if expected.dtype.kind == actual.dtype.kind == "f":
        # The absolute tolerance is scaled by the column's largest value, so that tiny numbers do not all agree.
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        agrees |= np.isclose(expected, actual, rtol=_RELATIVE_TOLERANCE, atol=_ABSOLUTE_TOLERANCE * scale)
    return agrees


def section_difference(first: Section, second: Section) -> str:
    """Return a clause that says where the second section first differs, or an empty text."""
    expected = _values_by_path(first)
    actual = _values_by_path(second)
    for path in expected | actual:
        if not _values_agree(expected.get(path), actual.get(path)):
            return f"its section has {actual.get(path)!r} as {path}, not {expected.get(path)!r}"
    return ""


def _values_agree(expected: Any, actual: Any) -> bool:
    if isinstance(expected, float) and isinstance(actual, float):
        return math.isclose(expected, actual, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE)
    return expected == actual


def _values_by_path(section: Section) -> dict[str, Any]:
    """Return every number and text of the section, by a path such as `metrics.accuracy.low`."""
    fields = section.model_dump(include=set(Section.model_fields))  # A stored record has more than its section.
    return {".".join(path): value for path, value in _leaves(fields)}


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each plain value within nested dicts and lists, after the keys that lead to it."""
    if not isinstance(value, dict | list | tuple):
        yield path, value
        return
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in children:
        yield from _leaves(child, (*path, str(key)))
