"""Turns what probes yield into one table, in an order that does not depend on batches or ranks."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from freqaudit.errors import AuditError
from freqaudit.probe import Columns

Arrays = dict[str, NDArray[Any]]

ITEM = "_item"
_ADDED_BY_ENGINE = {"id", "partner_id", "label", "class_name", "clean_correct", ITEM}


def to_arrays(columns: Columns, items: NDArray[np.int64]) -> Arrays:
    """One yield as equally long arrays. ITEM holds each row's image, or pair, within the sweep."""
    if reserved := sorted(columns.keys() & _ADDED_BY_ENGINE):
        raise AuditError(f"the columns {reserved} are added by the engine; give yours other names")
    # Copies, since a probe may reuse its buffers.
    arrays = {k: np.array(v.detach().cpu().numpy() if isinstance(v, Tensor) else v) for k, v in columns.items()}
    owners = items[arrays.pop("batch_index")].reshape(-1) if "batch_index" in arrays else items
    for name, array in arrays.items():
        if array.shape not in ((), owners.shape):
            raise AuditError(f"the column {name!r} has shape {array.shape}, and must be a scalar or {owners.shape}")
    return {ITEM: owners} | {name: np.broadcast_to(array, owners.shape) for name, array in arrays.items()}


def concatenate(parts: list[Arrays]) -> Arrays:
    if not parts:
        return {ITEM: np.zeros(0, dtype=np.int64)}
    if any(part.keys() != parts[0].keys() for part in parts):
        raise AuditError("every yield of a sweep must have the same columns")
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def to_table(parts: list[Arrays]) -> pd.DataFrame:
    """Rows by item, and within an item as they were yielded."""
    return pd.DataFrame(concatenate(parts)).sort_values(ITEM, kind="stable", ignore_index=True)
