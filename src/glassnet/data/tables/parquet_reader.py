"""Loading the rows of a Parquet file into DuckDB."""

from __future__ import annotations

import base64
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from glassnet.data.errors import translate_read_errors
from glassnet.data.tables.arrow_schema import read_duration_units
from glassnet.data.tables.duckdb_utils import quote_path
from glassnet.data.tables.durations import DAY_SECONDS

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|DECIMAL\([\d, ]*\)")


@dataclass(frozen=True)
class ParquetRows:
    sql: str
    """Numeric columns keep their types, and all others are text."""
    header: list[str]
    duckdb_names: list[str]
    """DuckDB adds a suffix to a name that differs from another only in case."""
    is_numeric: list[bool]
    row_count: int
    skip_count: int = 0

    @classmethod
    def open(cls, database: DuckDBPyConnection, path: Path) -> ParquetRows:
        scan = f"read_parquet({quote_path(path)}, hive_partitioning = false)"
        schema = database.execute(f"DESCRIBE FROM {scan}").fetchall()
        header = _read_column_names(database, path)
        tick_microseconds = _read_tick_microseconds(database, path)
        expressions = []
        for index, (_, sql_type, *_) in enumerate(schema):
            key = f"c{index}"
            if tick := tick_microseconds.get(index):
                expressions.append(format_duration_sql(f"{key} * {tick}::DOUBLE"))
            elif sql_type == "INTERVAL":
                expressions.append(format_duration_sql(f"epoch({key}) * 1e6"))
            else:
                expressions.append(key if _NUMERIC_TYPE.fullmatch(sql_type) else f"{key}::VARCHAR")
        keys = [f"c{index}" for index in range(len(header))]
        selection = ", ".join(f"{expression} AS {key}" for expression, key in zip(expressions, keys, strict=True))
        ((row_count,),) = database.execute(f"SELECT num_rows FROM parquet_file_metadata({quote_path(path)})").fetchall()
        return cls(
            f"SELECT {selection} FROM {scan} AS rows({', '.join(keys)})",
            header,
            [column[0] for column in schema],
            [expression == key for expression, key in zip(expressions, keys, strict=True)],
            row_count,
        )

    def read_head(self, database: DuckDBPyConnection, row_count: int) -> list[list[str]]:
        rows = database.execute(f"SELECT COLUMNS(*)::VARCHAR FROM ({self.sql} LIMIT {row_count})").fetchall()
        return [[(cell or "").strip() for cell in row] for row in rows]

    def load_cells(self, database: DuckDBPyConnection, selection: str) -> None:
        offset = f"OFFSET {self.skip_count}" if self.skip_count else ""
        database.execute(f"CREATE TEMP TABLE cells AS SELECT {selection} FROM ({self.sql} {offset})")

    def get_row_numbers(self, row_count: int) -> NDArray[np.int64]:
        return np.arange(row_count, dtype=np.int64) + self.find_row_number(0)

    def find_row_number(self, index: int) -> int:
        return self.skip_count + index + 1


def _read_column_names(database: DuckDBPyConnection, path: Path) -> list[str]:
    """Return the top-level names from the schema, which lists a tree in depth-first order."""
    names, nested_count = [], 0
    _, *fields = database.execute(f"SELECT name, num_children FROM parquet_schema({quote_path(path)})").fetchall()
    for name, child_count in fields:
        if nested_count:
            nested_count -= 1
        else:
            names.append(name)
        nested_count += child_count or 0
    return names


def _read_tick_microseconds(database: DuckDBPyConnection, path: Path) -> dict[int, float]:
    """Return the unit of each column that stores durations as integers, by column index."""
    query = f"SELECT value FROM parquet_kv_metadata({quote_path(path)}) WHERE key = 'ARROW:schema'"
    row = database.execute(query).fetchone()
    with translate_read_errors(path, "a Parquet file", ValueError, IndexError, struct.error):
        return read_duration_units(base64.b64decode(row[0])) if row else {}


def format_duration_sql(microseconds: str) -> str:
    """Return SQL for text such as `3 days` or `3 days 04:00:00`."""
    days = f"floor({microseconds} / {DAY_SECONDS}e6)"
    clock = f"(TIME '00:00:00' + to_microseconds(({microseconds} - {days} * {DAY_SECONDS}e6)::BIGINT))::VARCHAR"
    return f"{days}::BIGINT || replace(' days ' || {clock}, ' 00:00:00', '')"
