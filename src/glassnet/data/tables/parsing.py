"""Converting a column's cells to values of a given kind, with errors that locate the first invalid cell."""

import re
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from glassnet.data.column_spec import Column
from glassnet.data.errors import DataError
from glassnet.data.name_matching import BOOLEAN_VALUES, get_category_key, normalize_label
from glassnet.data.tables.numbers import MISSING_MARKERS
from glassnet.data.tables.text_column import RawColumn, TextColumn
from glassnet.utils.locks import import_lock
from glassnet.utils.text import format_count, format_list, quote_text


class TableContext(Protocol):
    """The members of `Table` that errors and notices need."""

    @property
    def path(self) -> object: ...
    @property
    def notices(self) -> list[str]: ...
    def describe_cell(self, row: int, name: str) -> str: ...


@dataclass(frozen=True)
class ParsedColumn:
    spec: Column
    """With the unit and the date order that were found in the cells."""
    values: NDArray[Any]
    """(rows,), with NaN for missing values."""
    is_percentage: bool = False


def parse_column(
    table: TableContext, name: str, column: RawColumn, spec: Column, advice_suffix: str = ""
) -> ParsedColumn:
    """Parse the column `name` as `spec` describes. `advice_suffix` is appended to the advice in an error message."""
    if not isinstance(column, TextColumn):
        return ParsedColumn(replace(spec, unit=""), column)
    parser = _ColumnParser(table, name, column, spec, advice_suffix)
    if spec.kind == "category":
        return ParsedColumn(spec, parser.parse_categories())
    if spec.kind == "boolean":
        return ParsedColumn(spec, parser.parse_booleans())
    if spec.kind == "duration":
        return parser.parse_durations()
    return parser.parse_dates() if spec.kind == "date" else parser.parse_numbers()


def encode_categories(column: TextColumn, spec: Column) -> NDArray[np.float32]:
    """Return each text's index into `spec.all_categories`: −1 if it is unknown, and NaN if it is missing."""
    keys = (get_category_key(text, spec.ignores_leading_zeros) for text in column.texts)
    values = np.array([spec.category_indices.get(key, -1) for key in keys], np.float32)
    values[(values < 0) & np.array([text.lower() in MISSING_MARKERS for text in column.texts])] = np.nan
    return values


def encode_booleans(column: TextColumn) -> NDArray[np.float32]:
    """Return 1 or 0 for each text, or NaN if it is neither yes nor no."""
    return np.array([BOOLEAN_VALUES.get(normalize_label(text).lower(), np.nan) for text in column.texts], np.float32)


def find_missing_labels(column: TextColumn) -> NDArray[np.bool_]:
    """Return, for each text, whether it denotes a missing value among categories."""
    is_missing = np.array([text.lower() in MISSING_MARKERS for text in column.texts])
    # Next to codes such as EU or ZA, NA is North America or Namibia.
    if "NA" in column.texts and any(re.fullmatch("(?!NA|NO)[A-Z]{2}|EMEA|APAC", text) for text in column.texts):
        is_missing &= np.array([text != "NA" for text in column.texts])
    return is_missing


@dataclass(frozen=True)
class _ColumnParser:
    table: TableContext
    name: str
    column: TextColumn
    spec: Column
    advice_suffix: str

    def parse_numbers(self) -> ParsedColumn:
        numbers = self.column.numbers
        self._reject_texts(
            numbers.is_ambiguous,
            "could have a decimal mark or a thousands separator, and nothing else in the file says which",
            "Write the numbers without thousands separators or with another number of decimals, or use a workbook.",
        )
        expected_format = f"a number in {numbers.unit}" if numbers.unit else "a number"
        self._reject_unparsed(numbers.values, expected_format, "Correct it or leave it empty")
        is_too_large = np.abs(numbers.values) > np.finfo(np.float32).max
        self._reject_texts(is_too_large, "is infinite, or too large for float32", "Correct it or leave it empty.")
        is_percentage = bool(numbers.is_percentage.any())
        lacks_percent_sign = (np.abs(numbers.values) > 0) & ~numbers.is_percentage
        if is_percentage and lacks_percent_sign.any() and self.spec.max_percentage is not None:
            value = numbers.values[self.column.codes[lacks_percent_sign[self.column.codes].argmax()]]
            reason = f"has no percent sign, unlike other cells, so it could mean {describe_percentages(value)}"
            self._reject_texts(lacks_percent_sign, reason, "Write each value of the column with a percent sign.")
        return ParsedColumn(replace(self.spec, unit=numbers.unit), numbers.values[self.column.codes], is_percentage)

    def parse_dates(self) -> ParsedColumn:
        texts = [
            "" if is_missing else text
            for text, is_missing in zip(self.column.texts, self.column.is_missing, strict=True)
        ]
        with import_lock:  # deferred, since compiling its patterns takes milliseconds
            from glassnet.data.tables.dates import parse_dates

        dates = parse_dates(texts, self.spec.day_first, self.spec.max_year)
        advice = "Write dates as 2024-12-31"
        reason = "could have the day or the month first, and no other date in the column says which"
        self._reject_texts(dates.is_ambiguous, reason, f"{advice}{self.advice_suffix}.")
        self._reject_unparsed(dates.values, "a date like the others", advice)
        return ParsedColumn(replace(self.spec, day_first=dates.day_first), dates.values[self.column.codes])

    def parse_durations(self) -> ParsedColumn:
        with import_lock:
            from glassnet.data.tables.durations import MINUTE_CLOCK_UNIT, has_minute_clocks, parse_duration

        unit = MINUTE_CLOCK_UNIT if has_minute_clocks(self.column.texts) else self.spec.unit
        days = np.array([0.0 if text == "0" else parse_duration(text, unit) for text in self.column.texts])
        self._reject_unparsed(days, "a duration", "Write durations with units, as in 2h 50m")
        return ParsedColumn(replace(self.spec, unit=unit), days[self.column.codes])

    def parse_booleans(self) -> NDArray[np.float32]:
        values = encode_booleans(self.column)
        self._warn_unknown(np.isnan(values) & ~self.column.is_missing, "neither yes nor no, and treated as missing")
        return np.take(values, self.column.codes)

    def parse_categories(self) -> NDArray[np.float32]:
        indices = encode_categories(self.column, self.spec)
        self._warn_unknown(indices < 0, "not among the categories learned in training, and treated as unknown")
        return np.take(indices, self.column.codes)

    def _reject_unparsed(self, values: NDArray[np.float64], expected_format: str, advice: str) -> None:
        is_invalid = np.isnan(values) & ~self.column.is_missing
        other_count = int(self.column.count_texts()[is_invalid].sum()) - 1
        count_suffix = f" (nor are {format_count(other_count, 'other cell')})" if other_count > 1 else ""
        self._reject_texts(is_invalid, f"is not {expected_format}{count_suffix}", f"{advice}{self.advice_suffix}.")

    def _reject_texts(self, is_invalid: NDArray[np.bool_], reason: str, advice: str) -> None:
        """Raise an error for the first row whose text is marked in `is_invalid`, if there is one."""
        if is_invalid.any():
            row = int(is_invalid[self.column.codes].argmax())
            location = self.table.describe_cell(row, self.name)
            raise DataError(f"{location}: {quote_text(self.column.get_text(row))} {reason}. {advice}")

    def _warn_unknown(self, is_unknown: NDArray[np.bool_], suffix: str) -> None:
        if is_unknown.any():
            texts = list(dict.fromkeys(self.column.texts[index] for index in np.flatnonzero(is_unknown)))
            rows = format_count(int(self.column.count_texts()[is_unknown].sum()), "row")
            self.table.notices.append(
                f"{self.table.path}, column {quote_text(self.name)} has {format_list(texts, 5)} in {rows}: {suffix}."
            )


def describe_percentages(value: float) -> str:
    """Format the two interpretations of a number without a percent sign among percentages."""
    return f"{value:,g}% or {100 * value:,g}%"
