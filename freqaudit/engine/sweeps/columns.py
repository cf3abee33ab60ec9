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
"""The column that holds the number of each row's image, or pair, within its sweep."""

_ADDED_BY_ENGINE = {"id", "partner_id", "label", "class_name", "clean_correct", ITEM}
_SAME_COLUMNS = "every yield of a sweep must have the same columns"


def batch_table(yielded: Iterable[Columns], items: NDArray[np.int64]) -> Callable[[], pa.Table]:
    """Take all that a probe yields for a batch, and return a function that makes one table of it.

    That function may be called once the device has done its work.
    """
    # The values are copied, since a probe may reuse its buffers.
    yields = [{name: _copy(values) for name, values in columns.items()} for columns in yielded]
    return partial(_table_of_yields, yields, items)


def join_tables(tables: list[pa.Table]) -> pa.Table:
    """Return the rows of all the tables, sorted by item, and within an item in the order in which they were yielded."""
    tables = [table for table in tables if table.num_rows]
    if not tables:
        return pa.table({ITEM: np.zeros(0, dtype=np.int64)})
    if any(set(table.column_names) != set(tables[0].column_names) for table in tables):
        raise AuditError(_SAME_COLUMNS)
    return pa.concat_tables(tables, promote_options="permissive").sort_by(ITEM)


def _copy(values: Any) -> Any:
    return to_host(values) if isinstance(values, Tensor) else np.array(values)


def _table_of_yields(yields: list[dict[str, Any]], items: NDArray[np.int64]) -> pa.Table:
    parts = [_full_columns(columns, items) for columns in yields]
    if not parts:
        return pa.table({})
    names = parts[0].keys()
    if any(part.keys() != names for part in parts):
        raise AuditError(_SAME_COLUMNS)
    return pa.table({name: np.concatenate([part[name] for part in parts]) for name in names})


def _full_columns(columns: Columns, items: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
    """Return one yield as arrays of equal length, ITEM among them. A scalar is repeated in every row."""
    reserved = sorted(columns.keys() & _ADDED_BY_ENGINE)
    if reserved:
        raise AuditError(f"the columns {reserved} are added by the engine; give yours other names")
    arrays = {name: values.numpy() if isinstance(values, Tensor) else values for name, values in columns.items()}
    if "batch_index" in arrays:  # The probe says which image each row is for. Otherwise there is a row for each.
        items = items[arrays.pop("batch_index")].reshape(-1)
    full = {ITEM: items}
    for name, array in arrays.items():
        if array.shape == ():
            full[name] = np.full(items.shape, array)
        elif array.shape == items.shape:
            full[name] = array
        else:
            raise AuditError(f"the column {name!r} has shape {array.shape}, and must be a scalar or {items.shape}")
    return full
