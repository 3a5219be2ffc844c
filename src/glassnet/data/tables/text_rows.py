"""Loading the data rows of a delimited file or a worksheet into DuckDB."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from glassnet.data.tables.csv_reader import CsvFile
from glassnet.data.tables.duckdb_utils import format_csv_scan, quote_literal, write_csv_scan
from glassnet.data.tables.header_detection import VERSION_1_TOTAL, RowLayout, is_footnote
from glassnet.utils.locks import cached_property

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MIN_DIRECT_SCAN_BYTES = 2**20
_MAX_IN_MEMORY_BYTES, _MAX_IN_MEMORY_CELLS = 2**19, 50_000
_TAIL_BYTES = 2**16
_BLOCK_BYTES = 2**20


@dataclass
class TextRows:
    """DuckDB scans a normalized copy of the data rows, or a large file directly if it is regular.

    A small file is also held in memory.
    """

    layout: RowLayout
    notices: list[str]
    temp_directory: Path
    _direct_sql: str | None = field(default=None, init=False)
    _normalized_sql: str | None = field(default=None, init=False)
    _row_numbers: range | array[int] = field(default=range(0), init=False)

    def enable_direct_scan(self, file: CsvFile) -> None:
        """Avoid the normalized copy, which is written in Python, if the file is large and has a regular tail."""
        header = self.layout.header
        is_standard = (file.quote, file.escape) == ('"', None) and file.delimiter != " " and len(header) > 1
        if file.path.stat().st_size <= _MIN_DIRECT_SCAN_BYTES or not is_standard:
            return
        path = file.transcode_to_utf8(self.temp_directory)
        if self._has_irregular_tail(path, file.delimiter):
            return
        rows = format_csv_scan(path, len(header), file.delimiter, f"skip = {self.layout.last_header_row}")
        keys = ", ".join(f"c{index}" for index in range(len(header)))
        index, name = next(((index, name) for index, name in enumerate(header) if name), (0, ""))
        self._direct_sql = (
            f"(FROM {rows} WHERE CASE WHEN c{index} = {quote_literal(name)} THEN error('repeated header') "
            f"WHEN trim(c0) <> '' THEN true ELSE trim(concat({keys})) <> '' END)"
        )
        # With an empty row or a line break in a cell, there are fewer rows than these.
        self._row_numbers = range(self.layout.last_header_row + 1, _count_lines(path) + 1)

    def load_cells(self, database: DuckDBPyConnection, selection: str) -> None:
        """Create the temporary table `cells` from the SQL expressions in `selection`."""
        import duckdb

        query = f"CREATE TEMP TABLE cells AS SELECT {selection} FROM "
        if self._direct_sql:
            with suppress(duckdb.InvalidInputException):
                database.execute(query + self._direct_sql)
                return
            self._direct_sql = None  # normalizing either handles the irregular row or reports its number
        if self._normalized_sql is None:
            path = self.temp_directory / "normalized.csv"
            rows = zip(*self.columns, strict=True) if self.columns else self._iter_normalized_rows()
            self._normalized_sql = write_csv_scan(path, rows, len(self.layout.header))
        database.execute(query + self._normalized_sql)

    @cached_property
    def columns(self) -> list[tuple[str, ...]] | None:
        """The cells of each column, or None if the file is large enough to amortize the import of DuckDB and a scan."""
        if self._direct_sql or self.layout.path.stat().st_size > _MAX_IN_MEMORY_BYTES:
            return None
        # A compressed file's size does not bound its cell count.
        max_row_count = _MAX_IN_MEMORY_CELLS // len(self.layout.header)
        notices: list[str] = []
        numbered_rows = list(islice(self.layout.iter_data_rows(notices), max_row_count + 1))
        if len(numbered_rows) > max_row_count:
            return None
        self.notices += notices
        row_numbers, rows = zip(*numbered_rows, strict=True)
        self._row_numbers = array("q", row_numbers)
        return list(zip(*rows, strict=True))

    def get_row_numbers(self, row_count: int) -> NDArray[np.int64] | None:
        numbers = self._row_numbers
        if isinstance(numbers, range):
            return np.arange(numbers.start, numbers.stop) if len(numbers) == row_count else None
        return np.array(numbers, np.int64)

    def find_row_number(self, index: int) -> int:
        return next(islice(self.layout.iter_data_rows([]), index, None))[0]

    def _has_irregular_tail(self, path: Path, delimiter: str) -> bool:
        """Return whether the file ends with rows that DuckDB would accept and read differently."""
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
            tail = file.read().decode(errors="replace")
        rows = [line.split(delimiter) for line in tail.replace('"', "").splitlines()[1:][-20:]]
        has_total = self.layout.reader_version == 1 and any(
            VERSION_1_TOTAL.fullmatch(cell) for row in rows for cell in row
        )
        return has_total or f'{delimiter}  "' in tail or any(map(is_footnote, rows))

    def _iter_normalized_rows(self) -> Iterator[list[str]]:
        self._row_numbers = row_numbers = array("q")
        for row_number, cells in self.layout.iter_data_rows(self.notices):
            row_numbers.append(row_number)
            yield cells


def _count_lines(path: Path) -> int:
    """Count the lines up to the last that is not empty."""
    line_count, trailing_count = 1, 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            line_count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            text = block.rstrip(b"\r\n")
            trailing_count = block.count(b"\n", len(text)) + (0 if text else trailing_count)
    return line_count - trailing_count
