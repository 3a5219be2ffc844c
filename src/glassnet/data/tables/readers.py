"""Opening a file or an in-memory table as a `Table`."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress, islice
from pathlib import Path

from glassnet.data.errors import DataError, translate_read_errors, validate_array_size
from glassnet.data.name_matching import normalize_column_name
from glassnet.data.sources import Source
from glassnet.data.tables.csv_reader import MAX_FILE_BYTES, CsvFile
from glassnet.data.tables.duckdb_utils import open_database
from glassnet.data.tables.header_detection import RowLayout, count_subheader_rows, make_unique_names
from glassnet.data.tables.numbers import NumberFormat
from glassnet.data.tables.table import Table
from glassnet.data.tables.text_rows import TextRows
from glassnet.utils.text import format_list

_MAX_SAMPLE_ROWS = 1000
_MAX_SAMPLE_CELLS = 50_000
_PARQUET_SIGNATURE = b"PAR1"
_WORKBOOK_SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


@contextmanager
def open_table(
    source: Source,
    expected_names: Sequence[str],
    reader_version: int,
    notices: list[str],
    *,
    keep_rows: bool = False,
) -> Iterator[Table]:
    """Open a table by its contents, whatever its suffix.

    `expected_names` help to find the sheet and the header. With `keep_rows`, no row of an in-memory table is skipped.
    """
    skips_rows = reader_version > 1 and not (keep_rows and source.path is None)
    with tempfile.TemporaryDirectory(prefix="glassnet-") as directory:
        if source.path and _read_signature(source.path) != _PARQUET_SIGNATURE:
            table = _open_text(source.path, expected_names, reader_version, notices, Path(directory))
        else:
            table = _open_parquet(source, skips_rows, reader_version, notices, Path(directory))
        if not table.head:
            raise DataError(f"{table.path} has no rows below its header, {format_list(table.names)}.")
        table.skips_summary_rows = skips_rows
        yield table


def _read_signature(path: Path) -> bytes:
    with translate_read_errors(path, "a table"), path.open("rb") as file:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise DataError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**30} GiB. Use part of it.")
        return file.read(4)


def _open_text(
    path: Path,
    expected_names: Sequence[str],
    reader_version: int,
    notices: list[str],
    directory: Path,
) -> Table:
    keys = set(map(normalize_column_name, expected_names))
    if is_workbook := _read_signature(path) in _WORKBOOK_SIGNATURES:
        from glassnet.data.tables.excel_reader import Worksheet
    file = Worksheet.select(path, keys, notices) if is_workbook else CsvFile.detect(path, expected_names)
    layout = RowLayout.detect(path, file.iter_rows, reader_version, keys, notices)
    names = make_unique_names(path, layout.header, notices)
    head = [list(map(str.strip, cells)) for _, cells in islice(layout.iter_data_rows([]), _get_sample_size(names))]
    rows, delimiter = TextRows(layout, notices, directory), None
    if isinstance(file, CsvFile):
        if not file.encoding.startswith("utf"):
            notices.append(f"{path} was read as {file.encoding}. If any letters look wrong, save it as UTF-8.")
        rows.enable_direct_scan(file)
        delimiter = file.delimiter
    number_format = NumberFormat.infer(head, delimiter)
    return Table(path, path, layout.header, names, head, number_format, rows, notices, directory)


def _open_parquet(source: Source, skips_rows: bool, reader_version: int, notices: list[str], directory: Path) -> Table:
    """Open a Parquet file, or an in-memory table after writing it as one."""
    import duckdb

    from glassnet.data.tables.frame_reader import write_parquet
    from glassnet.data.tables.parquet_reader import ParquetRows

    path, file = source.path or source.name, source.path or directory / "frame.parquet"
    format_name = "a Parquet file" if source.path else "a table"
    with translate_read_errors(path, format_name, duckdb.Error), open_database(directory) as database:
        frame_header = [] if source.path else write_parquet(database, source.frame, file)
        rows = ParquetRows.open(database, file)
        header = frame_header or (rows.duckdb_names if reader_version == 1 else rows.header)
        names = make_unique_names(path, header, notices)
        validate_array_size(path, (rows.row_count, len(names)), 4)
        head = rows.read_head(database, _get_sample_size(names))
    if skips_rows:
        rows = replace(rows, skip_count=count_subheader_rows(path, head, reader_version, notices))
        head = head[rows.skip_count :]
    # Typed numbers always have a decimal point, whatever the text columns use.
    number_format = NumberFormat(has_decimal_points=NumberFormat.infer(head, ",").has_decimal_points)
    numeric_names = set(compress(names, rows.is_numeric))
    return Table(path, file, header, names, head, number_format, rows, notices, directory, numeric_names)


def _get_sample_size(names: Sequence[str]) -> int:
    return min(_MAX_SAMPLE_ROWS, max(20, _MAX_SAMPLE_CELLS // len(names)))
