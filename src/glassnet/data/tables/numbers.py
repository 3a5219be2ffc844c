"""Parsing formatted numbers: `1,234.5`, `1.234,5`, `(12)`, `−3`, `$5`, `12%`, `39 mm`."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MISSING_MARKERS = frozenset(("", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"))
"""Lowercase text that denotes a missing value in any column."""
NUMERIC_MISSING_MARKERS = MISSING_MARKERS | {
    *("-", "--", "–", "—", ".", "..", "...", "n.a.", "nat", "none", "nil", "missing", "unknown"),
    *("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
}
"""The additional markers may be categories, but are missing values among numbers and dates."""

_CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹₩₽]"
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+−]?) ?(?P<currency>(?:{_CURRENCY})?) ?(?P<inner_sign>[-−]?)"
    r"(?P<digits>[0-9](?:[0-9.,'’ ]*[0-9])?[.]?|[.,][0-9]+)(?P<exponent>(?:[eE][-+]?[0-9]+)?)(?P<trailing_sign>-?)"
    r" ?(?P<unit>(?:[%$€£¥₹₩₽]|°? ?[^\W\d_]{1,8}(?:/[^\W\d_]{1,4})?[23]?|°)?)(?(open)\))"
)
# Groups of two digits are Indian, as in 12,34,567.
_GROUPED_DIGITS = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{group}'’ ][0-9]{{2}})*(?:[{group}'’ ][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
    )
    for mark, group in (".,", ",.")
}
_TO_FLOAT_LITERAL = {mark: str.maketrans(mark, ".", f"{group}'’ ") for mark, group in (".,", ",.")}
_MULTIPLIERS = "k", "K", "M", "B", "bn"
_DIGITS_TO_ONES = str.maketrans("23456789", "1" * 8)
_UNFORMATTED = {mark: re.compile(rf"[-+]?[0-9]*[{mark}]?[0-9]+(?:[eE][-+]?[0-9]+)?") for mark in ".,"}
ZERO_PADDED = re.compile(r"0[0-9]+")


class _ParsedCell(NamedTuple):
    """A cell's value with a decimal point and with a decimal comma; NaN where that format is invalid."""

    with_point: float
    with_comma: float
    unit: str = ""


_NOT_A_NUMBER = _ParsedCell(math.nan, math.nan)


@dataclass(frozen=True)
class NumberFormat:
    """The decimal mark of a file, which resolves cells such as `1,234` that have two interpretations."""

    decimal_mark: str = "."
    ambiguous_marks: str = ""
    """The marks about which the file gives no evidence."""
    has_decimal_points: bool = False

    @classmethod
    def infer(cls, rows: Iterable[list[str]], delimiter: str | None) -> "NumberFormat":
        cells = set().union(*rows)
        # Cells that differ only in their digits give the same evidence, so each pattern is parsed once.
        patterns = Counter(cell.translate(_DIGITS_TO_ONES) for cell in cells if "," in cell or "." in cell)
        point_count, comma_count = 0, 0
        for pattern, count in patterns.items():
            parsed = _parse_cell(pattern)
            if math.isnan(parsed.with_comma) and not math.isnan(parsed.with_point):
                point_count += count
            elif math.isnan(parsed.with_point) and not math.isnan(parsed.with_comma):
                comma_count += count
        if point_count != comma_count:
            return cls("." if point_count > comma_count else ",", "", point_count > 0)
        # The semicolon is the delimiter of locales with a decimal comma, where a point may group thousands.
        return cls(".", {",": "", ";": ".,"}.get(delimiter or "", ","), point_count > 0)

    def is_unformatted(self, cell: str) -> bool:
        """Return whether `cell` is missing, or is a number with no unit, grouping or zero padding."""
        if _UNFORMATTED[self.decimal_mark].fullmatch(cell):
            return not ZERO_PADDED.fullmatch(cell)
        return cell.lower() in NUMERIC_MISSING_MARKERS

    def parse_unformatted(self, cells: Sequence[str], dtype: type[np.floating]) -> NDArray[np.floating]:
        """Return correctly rounded numbers, and NaN for missing cells. Raise `ValueError` for any other cell."""
        values = dict.fromkeys(cells, math.nan)
        for cell in values:
            text = cell.strip(" ")
            if text.lower() not in NUMERIC_MISSING_MARKERS:
                if not self.is_unformatted(text) or ("." in text and "." in self.ambiguous_marks):
                    raise ValueError(f"{cell!r} is not an unformatted number.")
                values[cell] = float(text.replace(",", "."))
        numbers = np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))
        if dtype is np.float32 and any(map(_may_round_twice, values.values())):
            raise ValueError("A number cannot be rounded to float32 through float64.")
        return numbers.astype(dtype)


@dataclass(frozen=True)
class ParsedNumbers:
    values: NDArray[np.float64]
    """For each text; NaN where it is not a number in the column's format and unit."""
    unit: str
    is_percentage: NDArray[np.bool_]
    is_ambiguous: NDArray[np.bool_]
    """True for a text whose value depends on a decimal mark that nothing determines."""


def is_number(cell: str, *, allow_unit: bool = False) -> bool:
    """Return whether `cell` is a number in some format. The percent sign is not a unit."""
    parsed = _parse_cell(cell.strip())
    return parsed is not _NOT_A_NUMBER and (allow_unit or parsed.unit in ("", "%"))


def parse_numbers(texts: Sequence[str], counts: NDArray[np.integer], number_format: NumberFormat) -> ParsedNumbers:
    """Parse a column's distinct `texts`, which occur `counts` times, with one decimal mark and one unit."""
    parsed_cells = [_parse_cell(text) for text in texts]
    unit = _choose_unit(parsed_cells, counts.tolist())
    # Next to 1.2K, 850 without a suffix is in another unit. Zero is the same in any unit.
    allowed_units = (unit,) if unit.lstrip("$€£¥₹₩₽") in _MULTIPLIERS else (unit, "", "%")
    parsed_cells = [
        parsed if parsed.unit in allowed_units or parsed.with_point == 0 else _NOT_A_NUMBER for parsed in parsed_cells
    ]
    with_point, with_comma = np.array([parsed[:2] for parsed in parsed_cells]).T
    is_percentage = np.array([parsed.unit == "%" for parsed in parsed_cells])
    is_ambiguous = np.zeros(len(texts), bool)

    if point_majority := counts @ np.isnan(with_comma) - counts @ np.isnan(with_point):
        return ParsedNumbers(with_point if point_majority > 0 else with_comma, unit, is_percentage, is_ambiguous)
    for index in np.flatnonzero((with_point != with_comma) & ~np.isnan(with_point) & ~np.isnan(with_comma)).tolist():
        is_ambiguous[index] = any(mark in texts[index] for mark in number_format.ambiguous_marks)
    values = with_point if number_format.decimal_mark == "." else with_comma
    return ParsedNumbers(values, unit, is_percentage, is_ambiguous)


def _may_round_twice(value: float) -> bool:
    """Return whether `value` is halfway between two float32 numbers, or is outside their normal range."""
    mantissa, exponent = math.frexp(value)
    return mantissa * 2**24 % 1 == 0.5 or abs(exponent) > 125


def _choose_unit(parsed_cells: Sequence[_ParsedCell], counts: Sequence[int]) -> str:
    """Return the most frequent unit of the nonzero numbers. A currency symbol takes precedence over no unit."""
    unit_counts: Counter[str] = Counter()
    for parsed, count in zip(parsed_cells, counts, strict=True):
        if parsed is not _NOT_A_NUMBER and parsed.with_point != 0:
            unit_counts["" if parsed.unit == "%" else parsed.unit] += count
    if any(re.fullmatch(_CURRENCY, unit) for unit in unit_counts):
        del unit_counts[""]
    return max(unit_counts, key=unit_counts.__getitem__, default="")


def _parse_cell(text: str) -> _ParsedCell:
    text = unicodedata.normalize("NFKC", text)
    match = _NUMBER.fullmatch(text)
    if not match:
        is_infinite = text.lower().lstrip("+-−") in ("inf", "infinity", "∞")
        return _ParsedCell(math.inf, math.inf) if is_infinite else _NOT_A_NUMBER
    parenthesis, sign, currency, inner_sign, digits, exponent, trailing_sign, unit = match.groups()
    is_negative = parenthesis or inner_sign or trailing_sign or sign in ("-", "−")
    # A workbook stores 12% as 0.12, and its CSV export must give the same numbers.
    divisor = (100 if unit == "%" else 1) * (-1 if is_negative else 1)
    with_point, with_comma = (
        float(digits.translate(_TO_FLOAT_LITERAL[mark]) + exponent) / divisor
        if _GROUPED_DIGITS[mark].fullmatch(digits)
        else math.nan
        for mark in ".,"
    )
    if math.isnan(with_point) and math.isnan(with_comma):
        return _NOT_A_NUMBER
    return _ParsedCell(with_point, with_comma, currency + unit)
