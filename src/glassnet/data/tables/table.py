"""An open table of any format, from which DuckDB scans whole columns."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray

from glassnet.data.errors import DataError, translate_read_errors
from glassnet.data.name_matching import normalize_column_name, normalize_text
from glassnet.data.scaler import requires_float64
from glassnet.data.tables.duckdb_utils import open_database
from glassnet.data.tables.numbers import NumberFormat
from glassnet.data.tables.summary_rows import find_summary_rows, is_summary_label
from glassnet.data.tables.text_column import UNCALCULATED_FORMULA, RawColumn, TextColumn
from glassnet.data.tables.text_rows import TextRows
from glassnet.utils.cores import count_usable_cores
from glassnet.utils.locks import cached_property
from glassnet.utils.text import format_count, format_list, quote_text

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from glassnet.data.tables.parquet_reader import ParquetRows

T = TypeVar("T")

_MIN_PARALLEL_BYTES = 2**20
_FETCH_COLUMN_COUNT = 16
_MAX_REPORTED_ERRORS = 20


@dataclass
class Table:
    path: Path | str
    """For messages."""
    file: Path
    header: list[str]
    """As in the file: empty text for a column with no name."""
    names: list[str]
    head: list[list[str]]
    """The first data rows."""
    number_format: NumberFormat
    rows: TextRows | ParquetRows
    """Loads the data rows into DuckDB, as the columns c0, c1, …."""
    notices: list[str]
    temp_directory: Path
    numeric_names: Collection[str] = ()
    """The columns that the file stores as numbers and not as text."""
    skips_summary_rows: bool = False
    hashed_names: list[str] = field(default_factory=list, init=False)
    """The columns that the next scan hashes for `read_hashes`, which saves that a scan of its own."""
    _hashes: dict[str, NDArray[np.float64]] = field(default_factory=dict, init=False)
    _row_count: int = field(default=0, init=False)
    _data_rows: NDArray[np.intp] | None = field(default=None, init=False)
    """The indices of the scanned rows that remain, if any were skipped."""

    @cached_property
    def sample(self) -> dict[str, list[str]]:
        """`head` by column."""
        return {name: [cells[index] for cells in self.head] for index, name in enumerate(self.names)}

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.names:
            names[normalize_column_name(name)].append(name)
        return dict(names)

    def find_column(self, name: str) -> str | None:
        """Return the column of this name, or else the only one that differs in case, spacing or punctuation."""
        if normalize_text(name) in self.sample:
            return normalize_text(name)
        candidates = self._names_by_key.get(normalize_column_name(name), [])
        return candidates[0] if len(candidates) == 1 else None

    def require_columns(self, names: Sequence[str], purpose: str) -> list[str]:
        matches = {name: self.find_column(name) for name in names}
        if missing := [name for name, match in matches.items() if match is None]:
            matched = set(matches.values())
            unmatched = {normalize_column_name(name): name for name in self.names if name not in matched}
            close_matches = difflib.get_close_matches(normalize_column_name(missing[0]), unmatched, 1, 0.7)
            hint = f" Did you mean {quote_text(unmatched[close_matches[0]])}?" if close_matches else ""
            raise DataError(
                f"{self.path} has no column {format_list(missing)} {purpose}. "
                f"Its columns are {format_list(self.names, 20)}.{hint}"
            )
        return [matches[name] or name for name in names]

    def get_row_numbers(self, rows: NDArray[np.intp]) -> NDArray[np.int64] | None:
        """Return the number that a spreadsheet shows for each of `rows`, unless that needs another pass."""
        numbers = self.rows.get_row_numbers(self._row_count)
        return None if numbers is None else numbers[rows if self._data_rows is None else self._data_rows[rows]]

    def describe_cell(self, row: int, name: str) -> str:
        """Format the location of a cell for a message."""
        return f"{self.path}, row {self._find_row_number(row):,}, column {quote_text(name)}"

    def read_columns(
        self, names: Sequence[str], *, as_text: Collection[str] = (), as_float64: Collection[str] = ()
    ) -> dict[str, RawColumn]:
        """Read unformatted numbers as float32, or as float64 where they need it, and all other columns as text."""
        sql_types = {
            name: "DOUBLE" if name in as_float64 or self._may_need_float64(name) else "FLOAT"
            for name in names
            if name not in as_text and all(map(self.number_format.is_unformatted, self.sample[name]))
        }
        is_first_read = not self._row_count
        # The label of a subtotal may be in a column that the caller does not need.
        label_names = [
            name
            for name in self.names
            if self.skips_summary_rows and is_first_read and name not in names
            if any(map(is_summary_label, self.sample[name]))
        ]
        columns = self._scan_columns([*names, *label_names], sql_types)

        # Later rows may contradict the sample.
        numbers = {name: values for name, values in columns.items() if not isinstance(values, TextColumn)}
        text_names = [name for name, values in numbers.items() if np.isinf(values).any()]
        float64_names = [
            name
            for name, values in numbers.items()
            if name not in text_names and sql_types[name] == "FLOAT" and _has_float32_precision_loss(values)
        ]
        if text_names or float64_names:
            columns |= self._scan_columns(text_names + float64_names, dict.fromkeys(float64_names, "DOUBLE"))

        if self.skips_summary_rows and is_first_read:
            self._skip_rows(find_summary_rows(columns.values()))
        return {name: columns[name] if self._data_rows is None else columns[name][self._data_rows] for name in names}

    def read_hashes(self, name: str) -> NDArray[np.float64]:
        """Return a hash of each cell, or NaN if it is missing. For identifiers, this is much faster than text."""
        if name not in self._hashes:
            self.hashed_names.append(name)
            self._scan_columns([], {})
        return self._hashes[name] if self._data_rows is None else self._hashes[name][self._data_rows]

    def parse_columns(self, parse: Callable[[str, RawColumn], T], columns: Mapping[str, RawColumn]) -> dict[str, T]:
        """Call `parse(name, column)` for each column, and report all the columns that fail in one error."""
        results, errors = {}, []
        for name, column in columns.items():
            try:
                self._validate_formulas(name, column)
                results[name] = parse(name, column)
            except DataError as error:
                errors.append(str(error))
                if len(errors) == _MAX_REPORTED_ERRORS:
                    errors.append("Further columns were not checked.")
                    break
        if errors:
            raise DataError("\n".join(errors))
        return results

    def _validate_formulas(self, name: str, column: RawColumn) -> None:
        if isinstance(column, TextColumn) and UNCALCULATED_FORMULA in column.texts:
            row = int(np.argmax(column.codes == column.texts.index(UNCALCULATED_FORMULA)))
            raise DataError(
                f"{self.describe_cell(row, name)} has a formula with no stored value. "
                "Open the workbook in a spreadsheet program, recalculate it and save it."
            )

    def _find_row_number(self, row: int) -> int:
        index = row if self._data_rows is None else int(self._data_rows[row])
        numbers = self.rows.get_row_numbers(self._row_count)
        return self.rows.find_row_number(index) if numbers is None else int(numbers[index])

    def _skip_rows(self, is_summary: NDArray[np.bool_]) -> None:
        if is_summary.any():
            self.notices.append(
                f"{self.path}: skipped {format_count(int(is_summary.sum()), 'row')} of totals, "
                f"from row {self._find_row_number(int(is_summary.argmax())):,}."
            )
            self._data_rows = np.flatnonzero(~is_summary)

    def _may_need_float64(self, name: str) -> bool:
        """Return whether the sample has no number, or long numbers with a small relative range."""
        cells = [cell.replace(",", ".") for cell in self.sample[name][:100] if cell[-1:].isdigit()]
        if not any(len(cell) > 7 for cell in cells):
            return not cells
        values = np.array([float(cell) for cell in cells])
        return bool(values.min() == values.max()) or requires_float64(values)

    def _scan_columns(self, names: Sequence[str], sql_types: Mapping[str, str]) -> dict[str, RawColumn]:
        """Read the columns that are in `sql_types` as numbers of that type, and the others as text."""
        has_hashes = self._hashes.keys() >= set(self.hashed_names)
        if has_hashes and isinstance(self.rows, TextRows) and self.rows.columns:
            cells = dict(zip(self.names, self.rows.columns, strict=True))
            with suppress(ValueError):  # DuckDB's parser decides about unusual numbers
                self._row_count = len(self.rows.columns[0])
                return {name: self._convert_cells(cells[name], sql_types.get(name)) for name in names}
        import duckdb

        keys = {name: f"c{index}" for index, name in enumerate(self.names)}
        casts = [f"{self._format_cast(name, keys[name], sql_types.get(name))} AS {keys[name]}" for name in names]
        hash_keys = {name: f"hash_{keys[name]}" for name in self.hashed_names if name not in self._hashes}
        casts += [f"{_format_hash(keys[name])} AS {hash_key}" for name, hash_key in hash_keys.items()]
        thread_count = count_usable_cores() if self.file.stat().st_size > _MIN_PARALLEL_BYTES else 1
        columns: dict[str, RawColumn] = {}
        with (
            translate_read_errors(self.path, "a table", duckdb.Error),
            open_database(self.temp_directory, thread_count) as database,
        ):
            self.rows.load_cells(database, ", ".join(casts))
            ((self._row_count,),) = database.execute("SELECT count(*) FROM cells").fetchall()
            for name, hash_key in hash_keys.items():
                self._hashes[name] = database.execute(f"SELECT {hash_key} FROM cells").fetchnumpy()[hash_key]
            numeric_names = list(sql_types)
            for start in range(0, len(numeric_names), _FETCH_COLUMN_COUNT):
                batch = numeric_names[start : start + _FETCH_COLUMN_COUNT]
                arrays = database.execute(f"SELECT {', '.join(keys[name] for name in batch)} FROM cells").fetchnumpy()
                columns |= {name: np.asarray(arrays[keys[name]]) for name in batch}
            for name in names:
                if name not in sql_types:
                    columns[name] = self._fetch_text(database, keys[name])
        return columns

    def _convert_cells(self, cells: Sequence[str], sql_type: str | None) -> RawColumn:
        if sql_type is None:
            return TextColumn.from_cells(cells, self.number_format)
        return self.number_format.parse_unformatted(cells, np.float32 if sql_type == "FLOAT" else np.float64)

    def _fetch_text(self, database: DuckDBPyConnection, key: str) -> TextColumn:
        database.execute(f"CREATE OR REPLACE TYPE texts AS ENUM (SELECT DISTINCT {key} FROM cells ORDER BY 1)")
        texts = database.execute("SELECT unnest(enum_range(NULL::texts)) AS text").fetchnumpy()["text"]
        codes = database.execute(f"SELECT enum_code({key}::texts) AS code FROM cells").fetchnumpy()["code"]
        return TextColumn([normalize_text(text) for text in texts], np.asarray(codes), self.number_format)

    def _format_cast(self, name: str, key: str, sql_type: str | None) -> str:
        """Return SQL for a column as text, or as numbers with infinity for each cell that needs the full parser."""
        if sql_type is None:
            return f"coalesce({key}::VARCHAR, '')"
        number = key
        if name not in self.numeric_names:
            rejections = [f"contains({key}, '_')"]  # DuckDB would read 1_2 as 12
            if self.number_format.decimal_mark == "," or "." in self.number_format.ambiguous_marks:
                rejections.append(f"contains({key}, '.')")  # the point may be a thousands separator
            if _are_fixed_width_digits(self.sample[name]):
                rejections.append(f"starts_with({key}, '0')")  # zero-padded codes may come after the sample
            if self.number_format.decimal_mark == ",":
                number = f"replace({key}, ',', '.')"
            number = f"CASE WHEN NOT ({' OR '.join(rejections)}) THEN {number} END"
        is_missing = f"{key} IS NULL OR list_contains(getvariable('missing_markers'), lower(trim({key}::VARCHAR)))"
        return (
            f"coalesce(TRY_CAST({number} AS {sql_type}), "
            f"CASE WHEN {is_missing} THEN 'nan'::{sql_type} ELSE 'inf'::{sql_type} END)"
        )


def _format_hash(key: str) -> str:
    """Return SQL for the 53 bits of a hash that fit in a float64."""
    text = f"lower(trim({key}::VARCHAR))"
    is_missing = f"{key} IS NULL OR list_contains(getvariable('missing_markers'), {text})"
    return f"CASE WHEN {is_missing} THEN 'nan'::DOUBLE ELSE (hash({text}) >> 11)::DOUBLE END"


def _are_fixed_width_digits(cells: list[str]) -> bool:
    digits = list(filter(None, cells))
    return all(map(str.isdigit, digits)) and len(set(map(len, digits))) == 1 and len(digits[0]) > 2


def _has_float32_precision_loss(values: NDArray[np.float32]) -> bool:
    sample = values[:: 1 + len(values) // 2000]
    sample = sample[~np.isnan(sample)]
    return len(sample) > 0 and requires_float64(sample)
