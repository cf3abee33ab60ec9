"""Turns what probes yield into one table, in an order that does not depend on batches or ranks."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from freqaudit.base.devices import to_host
from freqaudit.base.errors import AuditError
from freqaudit.contract.probe import Columns

ITEM = "_item"
_ADDED_BY_ENGINE = {"id", "partner_id", "label", "class_name", "clean_correct", ITEM}
_SAME_COLUMNS = "every yield of a sweep must have the same columns"


def batch_table(yielded: Iterable[Columns], items: NDArray[np.int64]) -> Callable[[], pa.Table]:
    """Run the probe on a batch. The table may be asked for once the device has done its work.

    ITEM holds each row's image, or pair, within the sweep.
    """
    # Copies, since a probe may reuse its buffers.
    held = [{name: _copy(values) for name, values in columns.items()} for columns in yielded]
    return partial(_table, held, items)


def join_tables(tables: list[pa.Table]) -> pa.Table:
    """Rows by item, and within an item as they were yielded."""
    tables = [table for table in tables if table.num_rows]
    if not tables:
        return pa.table({ITEM: np.zeros(0, dtype=np.int64)})
    if any(set(table.column_names) != set(tables[0].column_names) for table in tables):
        raise AuditError(_SAME_COLUMNS)
    return pa.concat_tables(tables, promote_options="permissive").sort_by(ITEM)


def _copy(values: Any) -> Any:
    return to_host(values) if isinstance(values, Tensor) else np.array(values)


def _table(held: list[dict[str, Any]], items: NDArray[np.int64]) -> pa.Table:
    parts = [_to_arrays(columns, items) for columns in held]
    if any(part.keys() != parts[0].keys() for part in parts):
        raise AuditError(_SAME_COLUMNS)
    return pa.table({name: np.concatenate([part[name] for part in parts]) for name in (parts[0] if parts else ())})


def _to_arrays(columns: Columns, items: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
    if reserved := sorted(columns.keys() & _ADDED_BY_ENGINE):
        raise AuditError(f"the columns {reserved} are added by the engine; give yours other names")
    arrays = {name: values.numpy() if isinstance(values, Tensor) else values for name, values in columns.items()}
    owners = items[arrays.pop("batch_index")].reshape(-1) if "batch_index" in arrays else items
    for name, array in arrays.items():
        if array.shape not in ((), owners.shape):
            raise AuditError(f"the column {name!r} has shape {array.shape}, and must be a scalar or {owners.shape}")
    return {ITEM: owners} | {name: a if a.shape else np.full(owners.shape, a) for name, a in arrays.items()}
