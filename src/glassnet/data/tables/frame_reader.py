"""Writing an in-memory table as Parquet, so that it is read exactly as its file would be."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from glassnet.data.errors import DataError
from glassnet.data.sources import FRAME_NAME
from glassnet.data.tables.duckdb_utils import quote_literal, write_csv_scan
from glassnet.data.tables.durations import format_duration
from glassnet.data.tables.parquet_reader import format_duration_sql
from glassnet.utils.text import format_count, format_list, quote_text

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SCALAR_TYPES = frozenset([str, float, int, bool, type(None)])
_NUMERIC_DTYPES = frozenset(map(np.dtype, ["f8", "f4", "i8", "i4", "i2", "i1", "u1"]))


def write_parquet(database: DuckDBPyConnection, table: Any, path: Path) -> list[str]:
    """Write `table`, and return its column names."""
    columns = table.columns if hasattr(table, "columns") else to_columns(table)
    if not len(columns):
        raise DataError(f"{FRAME_NAME} has no columns.")
    if hasattr(table, "iloc"):
        _write_pandas(database, table, path)
    elif hasattr(table, "write_parquet"):
        _write_polars(table, path)
    elif all(map(_is_numeric_array, columns.values())):
        arrays = {f"c{index}": np.ascontiguousarray(array) for index, array in enumerate(columns.values())}
        database.register("frame", arrays).execute(f"COPY frame TO {quote_literal(str(path))}")
    else:
        _write_as_text(database, list(columns.values()), path)
    return list(map(str, columns))


def _write_pandas(database: DuckDBPyConnection, frame: Any, path: Path) -> None:
    frame = frame.set_axis([f"c{index}" for index in range(frame.shape[1])], axis=1)
    # DuckDB lacks most of these types, and would guess the type of an object column from a sample.
    needs_text = frame.dtypes.astype(str).str.match("object|category|period|interval|Sparse")
    frame = frame.astype(dict.fromkeys(frame.columns[needs_text], "string"))
    expressions = {key: key for key in frame}
    # An interval in Parquet has neither a sign nor microseconds.
    for key in frame.columns[[dtype.kind == "m" for dtype in frame.dtypes]]:
        frame[key] = (frame[key].dt.total_seconds() * 1e6).round()
        expressions[key] = f"{format_duration_sql(key)} AS {key}"
    database.register("frame", frame)
    database.execute(f"COPY (SELECT {', '.join(expressions.values())} FROM frame) TO {quote_literal(str(path))}")


def _write_polars(frame: Any, path: Path) -> None:
    if names := [name for name, dtype in frame.schema.items() if str(dtype) == "Object"]:
        raise DataError(f"{FRAME_NAME} has Python objects in {format_list(names)}. Convert them to text or numbers.")
    frame.write_parquet(path, compression="uncompressed")


def to_columns(table: Any) -> dict[Any, Any]:
    """Convert a list of dicts, a dict of columns, or a dict of scalars, which is one row, to lists or arrays."""
    if not isinstance(table, Mapping):
        names = dict.fromkeys(name for record in table for name in record)
        return {name: [record.get(name) for record in table] for name in names}
    columns = {name: _to_cells(values) for name, values in table.items()}
    first_name = next(iter(columns), None)
    for name, cells in columns.items():
        if len(cells) != len(columns[first_name]):
            raise DataError(
                f"{FRAME_NAME}, column {quote_text(name)} has {format_count(len(cells), 'value')}, but "
                f"{quote_text(first_name)} has {len(columns[first_name]):,}. All columns must have the same length."
            )
    return columns


def _is_numeric_array(values: Any) -> bool:
    return type(values) is np.ndarray and values.ndim == 1 and values.dtype in _NUMERIC_DTYPES


def _to_cells(values: Any) -> Any:
    if type(values) in _SCALAR_TYPES:  # faster than the checks below
        return [values]
    if _is_numeric_array(values):
        return values
    if isinstance(values, Mapping):  # as `DataFrame.to_dict()` gives them
        return list(values.values())
    is_scalar = isinstance(values, str) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
    return [values] if is_scalar else list(values)


def _write_as_text(database: DuckDBPyConnection, columns: list[list[Any]], path: Path) -> None:
    rows = (map(format_cell, row) for row in zip(*columns, strict=True))
    scan = write_csv_scan(path.with_suffix(".csv"), rows, len(columns))
    database.execute(f"COPY (FROM {scan}) TO {quote_literal(str(path))}")


def format_cell(value: object) -> str:
    if isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]").item()
    if isinstance(value, timedelta):
        return format_duration(timedelta(seconds=value.total_seconds()))
    text = str(value)
    return "" if value is None or text == "NaT" else text
