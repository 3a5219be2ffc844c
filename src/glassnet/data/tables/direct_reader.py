"""Encoding an in-memory table for prediction without a Parquet file and DuckDB, whose fixed cost is many milliseconds.

Only the scan is replaced: parsing, notices and encoding are those of `transform`.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glassnet.data.column_spec import Column
from glassnet.data.errors import DataError
from glassnet.data.preprocessing import Preprocessing
from glassnet.data.sources import FRAME_NAME
from glassnet.data.tables.dates import to_timestamp
from glassnet.data.tables.durations import DAY_SECONDS
from glassnet.data.tables.frame_reader import format_cell, to_columns
from glassnet.data.tables.header_detection import is_generated_name, make_unique_names
from glassnet.data.tables.numbers import NumberFormat
from glassnet.data.tables.parsing import ParsedColumn
from glassnet.data.tables.text_column import RawColumn, TextColumn
from glassnet.data.tables.transform import build_new_features, parse_stored_column, report_imputation

_MAX_ROW_COUNT = 100_000  # beyond this, DuckDB factorizes text faster than Python
_MAX_CACHED_CELLS = 4096
_MAX_PLAIN_INTEGER = 1e15  # a larger float may be formatted with an exponent
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_TIME_DTYPE_KINDS = {"date": "M", "duration": "m"}
_NUMBER_TYPES = frozenset([float, int, np.float64, np.float32, np.int64, np.int32])
_CACHEABLE_TYPES = frozenset([str, bool, np.bool_, type(None), *_NUMBER_TYPES]) - {np.float32}


class _UnsupportedTableError(Exception):
    """The general reader is needed."""


@dataclass(frozen=True)
class _FrameContext:
    notices: list[str] = field(default_factory=list)
    path: str = FRAME_NAME

    def describe_cell(self, row: int, name: str) -> str:
        raise _UnsupportedTableError


class DirectReader:
    """Reads the tables of one fitted `Preprocessing`, and caches what consecutive calls have in common."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self.preprocessing, self._specs = preprocessing, preprocessing.used_columns
        self._offsets = [0, *accumulate(len(spec.features) for spec in self._specs)]
        self._dtype = np.float64 if any(spec.is_float64 for spec in self._specs) else np.float32
        # The first feature of such a column is its number, and any missing indicator is 0.
        self._is_plain_number = [spec.kind == "number" and not spec.max_percentage for spec in self._specs]
        self._last_match: tuple[list[Any], list[int]] = [], []
        self._cell_features: dict[tuple[int, type, object], NDArray[Any]] = {}

    def read_features(self, table: Any, notices: list[str]) -> NDArray[Any] | None:
        """Return the `x` of `read_inputs`, or None for formatted numbers, inexact column names and invalid tables."""
        with suppress(_UnsupportedTableError, DataError):
            is_pandas = hasattr(table, "iloc")
            if is_pandas or hasattr(table, "write_parquet"):
                header, row_count = table.columns.tolist() if is_pandas else table.columns, len(table)
            else:
                table = to_columns(table)
                header, row_count = list(table), len(next(iter(table.values()), ()))
            if self.preprocessing.is_images or not (header and 0 < row_count <= _MAX_ROW_COUNT):
                return None
            indices = self._match_columns(header)
            if row_count == 1:
                cells = _get_first_row(table)
                return self._encode_row([cells[index] for index in indices], notices)
            return self._encode_columns([table[header[index]] for index in indices], notices)
        return None

    def _match_columns(self, header: list[Any]) -> list[int]:
        """Return the index in `header` of each used column."""
        last_header, indices = self._last_match
        if header == last_header:
            return indices
        notices: list[str] = []
        names = make_unique_names(FRAME_NAME, list(map(str, header)), notices)
        name_indices = {name: index for index, name in enumerate(names)}
        is_positional = header == list(range(len(header))) or all(map(is_generated_name, names))
        if notices or is_positional or any(spec.name not in name_indices for spec in self._specs):
            raise _UnsupportedTableError
        indices = [name_indices[spec.name] for spec in self._specs]
        self._last_match = header, indices
        return indices

    def _encode_columns(self, columns: Sequence[Any], notices: list[str]) -> NDArray[Any]:
        context = _FrameContext()
        parsed = {
            spec.name: _parse_cells(context, spec, cells) for spec, cells in zip(self._specs, columns, strict=True)
        }
        x = build_new_features(context, self.preprocessing, parsed, np.arange(len(columns[0])))
        notices += context.notices
        return x

    def _encode_row(self, cells: Sequence[Any], notices: list[str]) -> NDArray[Any]:
        """NumPy's overhead for each column would exceed the network's time, so repeated cells are looked up."""
        row = np.zeros(self._offsets[-1], self._dtype)
        context, imputed_columns = _FrameContext(), {}
        for index, (spec, cell) in enumerate(zip(self._specs, cells, strict=True)):
            start, stop, cell_type = self._offsets[index], self._offsets[index + 1], type(cell)
            if self._is_plain_number[index] and cell_type in _NUMBER_TYPES and abs(cell) <= _FLOAT32_MAX:
                number = cell if spec.is_float64 else np.float32(cell)
                if number not in spec.missing_codes:
                    row[start] = number
                    continue
            is_nan = isinstance(cell, float) and math.isnan(cell)  # which would equal no key
            key = (index, cell_type, None if is_nan else cell) if cell_type in _CACHEABLE_TYPES else None
            if key and (features := self._cell_features.get(key)) is not None:
                row[start:stop] = features
                continue
            notice_count = len(context.notices)
            column = _parse_cells(context, spec, [cell])
            spec.encode(column.values, row[start:stop, None])
            if math.isnan(column.values[0]) and not spec.has_missing_indicator:
                imputed_columns[spec.name] = column
            elif key and len(context.notices) == notice_count:
                if len(self._cell_features) >= _MAX_CACHED_CELLS:
                    self._cell_features.clear()
                self._cell_features[key] = row[start:stop].copy()
        report_imputation(context, imputed_columns, slice(None))
        notices += context.notices
        return row[None]


def _get_first_row(table: Any) -> Sequence[Any]:
    if isinstance(table, dict):
        return [cells[0] for cells in table.values()]
    cells: Sequence[Any] = table.iloc[0].tolist() if hasattr(table, "iloc") else table.row(0)
    return cells


def _parse_cells(context: _FrameContext, spec: Column, cells: Any) -> ParsedColumn:
    return parse_stored_column(context, spec.name, _scan_cells(spec, cells), spec)


def _scan_cells(spec: Column, cells: Any) -> RawColumn:
    """`cells` is a series, an array or a list."""
    if spec.kind == "number":
        return _scan_numbers(cells, np.float64 if spec.is_float64 else np.float32)
    dtype_kind = None if isinstance(cells, list) else _TIME_DTYPE_KINDS.get(spec.kind)
    if dtype_kind and (times := np.asarray(cells)).dtype.kind == dtype_kind:
        microseconds = times.astype(f"{dtype_kind}8[us]").astype(np.int64)
        return np.where(np.isnat(times), np.nan, microseconds / 1e6 / DAY_SECONDS)
    cells = cells.to_list() if hasattr(cells, "to_list") else cells
    if spec.kind == "date" and all(isinstance(cell, datetime) and not _is_null(cell) for cell in cells):
        return np.array([to_timestamp(cell) / DAY_SECONDS for cell in cells])
    texts = [cell if type(cell) is str else _format_scalar(cell, spec) for cell in cells]
    return TextColumn.from_cells(texts, NumberFormat())


def _scan_numbers(cells: Any, dtype: type[np.floating]) -> NDArray[Any]:
    numbers: NDArray[Any] = np.array(cells, object) if isinstance(cells, list) else np.asarray(cells)
    if numbers.dtype == object:
        if not all(type(cell) in _NUMBER_TYPES or _is_null(cell) for cell in cells):
            raise _UnsupportedTableError
        numbers = np.array([math.nan if _is_null(cell) else cell for cell in cells])
    if numbers.dtype.kind not in "fiu" or (np.abs(numbers) > np.float32(_FLOAT32_MAX)).any():
        raise _UnsupportedTableError
    return numbers.astype(dtype, copy=False)


def _is_null(cell: object) -> bool:
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def _format_scalar(cell: Any, spec: Column) -> str:
    """Format the types whose text has the same meaning as that of pandas, polars and DuckDB."""
    if _is_null(cell):
        return ""
    if isinstance(cell, float | np.floating):
        is_supported = math.isnan(cell) or (cell.is_integer() and abs(float(cell)) < _MAX_PLAIN_INTEGER)
    elif isinstance(cell, date | np.datetime64):
        is_supported = spec.kind == "date"
    elif isinstance(cell, timedelta | np.timedelta64):
        is_supported = spec.kind == "duration"
    else:
        is_supported = isinstance(cell, str | int | np.integer | np.bool_)
    if not is_supported:
        raise _UnsupportedTableError
    return format_cell(cell)
