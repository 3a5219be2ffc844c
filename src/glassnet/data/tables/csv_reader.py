"""Delimited text as rows of cells. Chardet detects the encoding, and CleverCSV the dialect."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from glassnet.data.compression import open_decompressed
from glassnet.data.errors import DataError, translate_read_errors
from glassnet.data.name_matching import normalize_column_name, normalize_text

MAX_FILE_BYTES = 32 * 2**30
_MAX_LINE_LENGTH = 2**24
_BLOCK_SIZE = 2**16
_SAMPLE_LINE_COUNT = 50
_OTHER_FORMAT = re.compile(
    r'\s*(?:(?P<JSON>\[?\s*\{\s*")|(?P<HTML><!doctype html|<html)|(?P<XML><\?xml)|(?P<PDF>%PDF))', re.I
)
_COMMON_DELIMITERS = ",;\t|"
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "euc-kr", "gb18030", "big5hkscs"),
)
# A table has little natural language, so code pages often tie. This prior favors the most common one.
_CONFIDENCE_PRIORS = {"Windows-1252": 0.007}


@dataclass(frozen=True)
class CsvFile:
    path: Path
    encoding: str
    delimiter: str = ","
    quote: str = '"'
    escape: str | None = None

    @classmethod
    def detect(cls, path: Path, expected_names: Sequence[str]) -> "CsvFile":
        """Detect the encoding and the dialect. `expected_names` are the columns that the caller will read."""
        encoding = _detect_encoding(path)
        with _open_text(path, encoding) as file:
            lines = file.read(_BLOCK_SIZE).replace("\0", "").split("\n")
            if len(lines) > 2 and file.read(1):
                del lines[-1]  # it is incomplete
        lines = [line for line in lines if line.strip()][:_SAMPLE_LINE_COUNT]
        if not lines:
            return cls(path, encoding)
        sample = "\n".join(lines)
        if match := _OTHER_FORMAT.match(sample):
            raise DataError(
                f"{path} holds {match.lastgroup}, not a table. Save the table as CSV, a workbook or Parquet."
            )
        if len(expected_names) == 1 and _is_column_name(lines[0], expected_names[0]):
            # In a file of one column, a decimal comma or a space is not a delimiter.
            return cls(path, encoding, "\t")
        # Spaces and colons occur in most text and times, so they are candidates only if common delimiters are rare.
        is_common = sum(map(_has_common_delimiter, lines)) > len(lines) / 2
        if is_common and (delimiter := _find_unambiguous_delimiter(lines)):
            return cls(path, encoding, delimiter)
        import clevercsv  # takes 0.2 s: it classifies all of Unicode on import

        with translate_read_errors(path, "a table", clevercsv.Error):
            dialect = clevercsv.Detector().detect(sample, _COMMON_DELIMITERS if is_common else None)
        if dialect is None or not dialect.delimiter:
            return cls(path, encoding)
        # The first quotes may come after the sample, and a backslash is the only escape that programs write.
        quote = "'" if dialect.quotechar == "'" else '"'
        return cls(path, encoding, dialect.delimiter, quote, "\\" if dialect.escapechar == "\\" else None)

    def transcode_to_utf8(self, temp_directory: Path) -> Path:
        """Return the path of the contents as uncompressed UTF-8, which is a copy unless the file is in that form."""
        with open_decompressed(self.path) as file:
            if isinstance(file, io.BufferedReader) and self.encoding in ("utf-8", "utf-8-sig"):
                return self.path
        copy_path = temp_directory / "utf8.csv"
        with _open_text(self.path, self.encoding) as text, copy_path.open("wb") as copy:
            while block := text.read(_BLOCK_SIZE):
                copy.write(block.encode())
                if copy.tell() > MAX_FILE_BYTES:
                    raise DataError(
                        f"{self.path} decompresses to more than {MAX_FILE_BYTES // 2**30} GiB. Use part of it."
                    )
        return copy_path

    def iter_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's number, as a spreadsheet shows it, and its cells."""
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_LINE_LENGTH))
        row_number = 0
        with _open_text(self.path, self.encoding) as file:
            lines = map(self._trim_line, iter(lambda: file.readline(_MAX_LINE_LENGTH), ""))
            options = {"delimiter": self.delimiter, "quotechar": self.quote, "escapechar": self.escape}
            rows = csv.reader(lines, skipinitialspace=True, strict=True, **options)  # type: ignore[arg-type]
            try:
                for row_number, cells in enumerate(rows, 1):
                    yield row_number, cells
            except csv.Error as error:
                raise DataError(
                    f"{self.path}, row {row_number + 1:,}: a quotation mark is not closed at the end of its cell "
                    f"({error}). Correct the row, or save the file again from a spreadsheet."
                ) from error

    def _trim_line(self, line: str) -> str:
        if len(line) == _MAX_LINE_LENGTH:
            raise DataError(
                f"{self.path} has a line over the limit of {_MAX_LINE_LENGTH:,} characters. Check that it is a table."
            )
        return line.rstrip("\n ") + "\n" if line.endswith((" \n", " ")) else line


@contextmanager
def _open_text(path: Path, encoding: str) -> Iterator[io.TextIOWrapper]:
    with translate_read_errors(path, "a table"), open_decompressed(path) as file:
        try:
            yield io.TextIOWrapper(file, encoding)  # type: ignore[arg-type]
        except UnicodeError as error:
            raise DataError(
                f"{path} has bytes that are invalid in its detected encoding, {encoding}. Save it again as UTF-8."
            ) from error


def _has_common_delimiter(line: str) -> bool:
    return any(delimiter in line for delimiter in _COMMON_DELIMITERS)


def _find_unambiguous_delimiter(lines: list[str]) -> str | None:
    """Return the only common delimiter in `lines`, or in their header if that gives all rows the same length."""
    sample = "\n".join(lines)
    delimiters = [delimiter for delimiter in _COMMON_DELIMITERS if delimiter in sample]
    header_delimiters = [delimiter for delimiter in delimiters if delimiter in lines[0]]
    if len(header_delimiters) == 1 and len(set(map(len, csv.reader(lines, delimiter=header_delimiters[0])))) == 1:
        delimiters = header_delimiters
    has_other_quoting = re.search(rf"\\|(^|[{''.join(delimiters)}]) *'", sample, re.M)
    return delimiters[0] if len(delimiters) == 1 and not has_other_quoting else None


def _is_column_name(line: str, name: str) -> bool:
    if _has_common_delimiter(line):
        return normalize_text(line).strip('"') == name
    return normalize_column_name(line) == normalize_column_name(name)


def _detect_encoding(path: Path) -> str:
    with translate_read_errors(path, "a table"), open_decompressed(path) as file:
        # Leading ASCII does not identify the encoding, unless it has NUL bytes, which indicate UTF-16.
        while (block := file.read(_BLOCK_SIZE)) and block.isascii() and b"\0" not in block:
            pass
        sample = block + file.read(_BLOCK_SIZE)
    if not sample:
        return "utf-8"
    import chardet  # slow to import

    results = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_ENCODINGS)
    best_result = max(
        results, key=lambda result: result["confidence"] + _CONFIDENCE_PRIORS.get(result["encoding"] or "", 0)
    )
    encoding = best_result["encoding"]
    if encoding is None:
        raise DataError(f"{path} is not text, a workbook or Parquet. If it is an archive, extract it first.")
    return encoding.lower()
