"""The base of all that is stored as JSON: frozen, strict about its keys, and without NaN."""

import math
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict

NAME_PATTERN = r"^[a-z0-9]+(-[a-z0-9]+)*$"  # These names become file names.


class Record(BaseModel):
    """A value that is stored as JSON. It can't be changed, and refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def _finite_or_none(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


Number = Annotated[int | float | None, AfterValidator(_finite_or_none)]
"""A number, with None in place of NaN and infinity, which JSON lacks."""
Cell = Annotated[bool | int | float | str | None, AfterValidator(_finite_or_none)]
"""A value in a table, with None in place of NaN and infinity."""
