"""Says where two results first differ, beyond float rounding. An empty text means that they do not."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from freqaudit.contract.section import Section

_RELATIVE, _ABSOLUTE = 1e-3, 1e-4


def row_difference(first: pd.DataFrame, second: pd.DataFrame) -> str:
    if list(first.columns) != list(second.columns):
        return f"its columns are {list(second.columns)}, not {list(first.columns)}"
    if len(first) != len(second):
        return f"it gives {len(second):,} rows, not {len(first):,}"
    for column in first.columns:
        ours, theirs = first[column].to_numpy(), second[column].to_numpy()
        same = (ours == theirs) | (pd.isna(ours) & pd.isna(theirs))
        if ours.dtype.kind == theirs.dtype.kind == "f":  # Against the column's own scale, however small that is.
            scale = np.abs(ours[np.isfinite(ours)]).max(initial=0)
            same |= np.isclose(ours, theirs, rtol=_RELATIVE, atol=_ABSOLUTE * scale)
        if not same.all():
            row = int(same.argmin())
            where = f"image {first['id'].iloc[row]}" if "id" in first else f"row {row}"
            return f"the column {column!r} has {theirs[row]} for {where}, not {ours[row]}"
    return ""


def section_difference(first: Section, second: Section) -> str:
    ours, theirs = (dict(_leaves(own.model_dump(include=set(Section.model_fields)), "")) for own in (first, second))
    for path in ours | theirs:
        one, other = ours.get(path), theirs.get(path)
        are_floats = isinstance(one, float) and isinstance(other, float)
        if one != other and not (are_floats and math.isclose(one, other, rel_tol=_RELATIVE, abs_tol=_ABSOLUTE)):  # type: ignore[arg-type]
            return f"its section has {other!r} as {path[1:]}, not {one!r}"
    return ""


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict | list | tuple):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(item, f"{path}.{key}")
