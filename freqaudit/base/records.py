"""The base of all that is stored as JSON: frozen, strict about its keys, and without NaN."""

import math
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict

NAME_PATTERN = r"^[a-z0-9]+(-[a-z0-9]+)*$"  # These names become file names.


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def _finite_or_none(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


Number = Annotated[int | float | None, AfterValidator(_finite_or_none)]
Cell = Annotated[bool | int | float | str | None, AfterValidator(_finite_or_none)]
