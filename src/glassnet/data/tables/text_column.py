"""A dictionary-encoded column of text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glassnet.data.name_matching import normalize_text
from glassnet.data.tables.numbers import NUMERIC_MISSING_MARKERS, NumberFormat, ParsedNumbers, parse_numbers
from glassnet.utils.locks import cached_property

UNCALCULATED_FORMULA = "#UNCALCULATED!"
"""The text of a workbook's cell that has a formula and no stored value."""


@dataclass(frozen=True)
class TextColumn:
    """Row `i` holds `texts[codes[i]]`."""

    texts: list[str]
    codes: NDArray[np.integer]
    number_format: NumberFormat

    @classmethod
    def from_cells(cls, cells: Sequence[str], number_format: NumberFormat) -> "TextColumn":
        codes = {text: code for code, text in enumerate(sorted(set(cells)))}
        row_codes = np.fromiter(map(codes.__getitem__, cells), np.intp, len(cells))
        return cls(list(map(normalize_text, codes)), row_codes, number_format)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: NDArray[np.intp]) -> "TextColumn":
        """Select rows, and remove the texts that no longer occur."""
        used_codes, codes = np.unique(self.codes[rows], return_inverse=True)
        return TextColumn([self.texts[code] for code in used_codes.tolist()], codes, self.number_format)

    @cached_property
    def is_missing(self) -> NDArray[np.bool_]:
        """For each text, whether it denotes a missing value among numbers or dates."""
        return np.array([text.lower() in NUMERIC_MISSING_MARKERS for text in self.texts])

    @cached_property
    def numbers(self) -> ParsedNumbers:
        return parse_numbers(self.texts, self.count_texts(), self.number_format)

    def count_texts(self, rows: NDArray[np.intp] | slice = slice(None)) -> NDArray[np.intp]:
        return np.bincount(self.codes[rows], minlength=len(self.texts))

    def get_text(self, row: int) -> str:
        return self.texts[int(self.codes[row])]

    def to_list(self) -> list[str]:
        return [self.texts[code] for code in self.codes.tolist()]


RawColumn = NDArray[Any] | TextColumn
"""A scanned column: floats with NaN for missing values if all its cells are unformatted numbers, and otherwise text."""
