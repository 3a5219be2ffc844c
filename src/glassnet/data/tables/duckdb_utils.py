"""DuckDB connections, and SQL fragments for files and text.

Importing DuckDB takes longer than predicting for a small file, which does not need it. No module imports it eagerly.
"""

from __future__ import annotations

import csv
import glob
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glassnet.data.tables.numbers import NUMERIC_MISSING_MARKERS

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_DEFAULT_LINE_BYTES = 2_000_000


@contextmanager
def open_database(temp_directory: Path, thread_count: int = 1) -> Iterator[DuckDBPyConnection]:
    """Open a database for one job, because DuckDB releases its memory only when it is closed."""
    import duckdb

    config: dict[str, Any] = {
        "threads": thread_count,
        "temp_directory": str(temp_directory),
        "autoinstall_known_extensions": False,
    }
    markers = ", ".join(map(quote_literal, sorted(NUMERIC_MISSING_MARKERS)))
    with duckdb.connect(config=config) as database:
        try:
            # In a notebook without ipywidgets, the bar is already off, and DuckDB rejects any value.
            with suppress(duckdb.InvalidInputException):
                database.execute("SET enable_progress_bar = false")
            # These scans gain nothing from the optimizer, which takes seconds for hundreds of columns.
            database.execute("PRAGMA disable_optimizer")
            yield database.execute(f"SET VARIABLE missing_markers = [{markers}]")
        except RuntimeError as error:
            if str(error) != "Query interrupted":  # DuckDB's report of SIGINT
                raise
            database.interrupt()
            raise KeyboardInterrupt from None


def format_csv_scan(path: Path, column_count: int, delimiter: str, options: str) -> str:
    """Return SQL that reads a UTF-8 file as the text columns c0, c1, …, with further `options` of `read_csv`."""
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(column_count))
    return (
        f"read_csv({quote_path(path)}, auto_detect = false, header = false, hive_partitioning = false, {options}, "
        f"""delim = {quote_literal(delimiter)}, quote = '"', escape = '"', columns = {{{columns}}})"""
    )


def write_csv_scan(path: Path, rows: Iterable[Iterable[object]], column_count: int) -> str:
    """Write `rows` as a regular CSV file, and return SQL that reads it as the text columns c0, c1, …."""
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        # Before Python 3.13, a line break in a cell is quoted only if it occurs in the line terminator, CRLF.
        max_line_length = max(map(csv.writer(file).writerow, rows), default=0)
    max_line_bytes = max(_DEFAULT_LINE_BYTES, 4 * max_line_length)
    return format_csv_scan(path, column_count, ",", f"new_line = '\\r\\n', max_line_size = {max_line_bytes}")


def quote_path(path: Path) -> str:
    """Quote a path to read. DuckDB would expand brackets and asterisks in it as a glob."""
    return quote_literal(glob.escape(str(path.resolve())))


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
