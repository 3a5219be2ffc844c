"""Excel and OpenDocument workbooks as rows of text."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from glassnet.data.errors import DataError, translate_read_errors
from glassnet.data.name_matching import normalize_column_name
from glassnet.data.tables.durations import format_duration
from glassnet.data.tables.text_column import UNCALCULATED_FORMULA
from glassnet.utils.text import format_count, format_list, quote_text

_MAX_DECOMPRESSED_BYTES = 4 * 2**30
# Calamine reports neither formulas nor hidden rows.
_FORMULA_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"([^>]*)><f\b[^>]*?(?:/>|>[^<]*</f>)(?:<v>([^<]*)</v>)?')
_HIDDEN_ROW = re.compile(rb'<row r="(\d+)"[^>]* hidden="(?:1|true)"')


@dataclass(frozen=True)
class Worksheet:
    cells: CalamineSheet
    merged_ranges: Sequence[tuple[tuple[int, int], tuple[int, int]]] = ()
    """The first and last (row, column) of each merged range."""
    uncalculated_cells: Sequence[tuple[int, int]] = ()

    @classmethod
    def select(cls, path: Path, expected_keys: Collection[str], notices: list[str]) -> "Worksheet":
        """Read the visible sheet that has the most expected column names, or else the most cells."""
        with translate_read_errors(
            path, "a workbook", CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError
        ):
            members = _list_archive(path)
            # Given a file object, calamine detects the format from the contents and not from the name.
            with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
                sheets = [
                    cls._read_sheet(workbook, sheet.name)
                    for sheet in workbook.sheets_metadata
                    if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
                ]
            sheets = [sheet for sheet in sheets if sheet.cells.height]
            if not sheets:
                raise DataError(f"{path} has no visible sheet that is not empty.")
            selected = max(
                sheets, key=lambda sheet: (sheet._count_names(expected_keys), sheet.cells.height * sheet.cells.width)
            )
            if other_names := [sheet.cells.name for sheet in sheets if sheet is not selected]:
                notices.append(
                    f"{path}: read the sheet {quote_text(selected.cells.name)}, and not {format_list(other_names)}."
                )
            return selected._inspect_xml(path, notices) if "xl/workbook.xml" in members else selected

    def iter_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's number and cells. An error such as `#DIV/0!` is empty; a merged cell fills all its rows."""
        first_column = self.cells.start[1] if self.cells.start else 0
        merges_by_row, formulas_by_row = defaultdict(list), defaultdict(list)
        for (top, left), (bottom, right) in self.merged_ranges:
            if left == right and 0 <= left - first_column < self.cells.width:
                merges_by_row[top].append((left - first_column, bottom))
        for row, column in self.uncalculated_cells:
            if 0 <= column - first_column < self.cells.width:
                formulas_by_row[row].append(column - first_column)
        open_merges: dict[int, tuple[str, int]] = {}
        for row, cells in enumerate(self.cells.iter_rows()):
            texts = list(map(_format_cell, cells))
            for column in formulas_by_row.get(row, ()):
                texts[column] = UNCALCULATED_FORMULA
            open_merges |= {column: (texts[column], bottom) for column, bottom in merges_by_row.get(row, ())}
            for column, (text, bottom) in open_merges.items():
                if row <= bottom:
                    texts[column] = text
            yield row + 1, texts

    @classmethod
    def _read_sheet(cls, workbook: CalamineWorkbook, name: str) -> "Worksheet":
        try:
            cells = workbook.get_sheet_by_name(name, load_merged_cells=True)
        except MergedCellsNotSupported:
            return cls(workbook.get_sheet_by_name(name, load_merged_cells=False))
        return cls(cells, cells.merged_cell_ranges)

    def _count_names(self, expected_keys: Collection[str]) -> int:
        # A sheet of notes may list the column names too, but in separate rows.
        rows = (cells for _, cells in islice(self.iter_rows(), 20))
        return max(len(set(map(normalize_column_name, cells)).intersection(expected_keys)) for cells in rows)

    def _inspect_xml(self, path: Path, notices: list[str]) -> "Worksheet":
        """Report the hidden rows of an .xlsx sheet, and return the sheet with its uncalculated formulas marked."""
        with zipfile.ZipFile(path) as archive:
            workbook_xml = archive.read("xl/workbook.xml")
            sheets = {sheet.get("name"): sheet for sheet in ElementTree.XML(workbook_xml).iterfind(".//{*}sheet")}
            (sheet_id,) = (value for key, value in sheets[self.cells.name].items() if key.endswith("}id"))
            relationships = ElementTree.XML(archive.read("xl/_rels/workbook.xml.rels"))
            target = {link.get("Id"): link.attrib["Target"] for link in relationships}[sheet_id]
            sheet_xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
        if hidden_rows := _HIDDEN_ROW.findall(sheet_xml):
            notices.append(
                f"{path}: read {format_count(len(hidden_rows), 'hidden row')}, from row {int(hidden_rows[0]):,}. "
                "Delete any rows that should not be used."
            )
        formulas = _FORMULA_CELL.findall(sheet_xml) if b"</f>" in sheet_xml else []
        # Libraries that cannot calculate store no value, or store 0 and request a recalculation on load.
        has_placeholders = b'fullCalcOnLoad="1"' in workbook_xml and all(cell[-1] in (b"", b"0") for cell in formulas)
        uncalculated_cells = [
            (int(row_number) - 1, _to_column_index(letters))
            for letters, row_number, attributes, value in formulas
            if has_placeholders or not (value or b't="str"' in attributes)
        ]
        return replace(self, uncalculated_cells=uncalculated_cells)


def _list_archive(path: Path) -> list[str]:
    """Return the members of a zipped workbook, after validating it. An .xls file has none."""
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        if not {"[Content_Types].xml", "content.xml"}.intersection(archive.namelist()):
            raise DataError(f"{path} is a zip archive. Extract it, and pass the table or directory inside.")
        if sum(member.file_size for member in archive.infolist()) > _MAX_DECOMPRESSED_BYTES:
            limit = _MAX_DECOMPRESSED_BYTES // 2**30
            raise DataError(f"{path} decompresses to more than the limit of {limit} GiB. Save it as CSV.")
        return archive.namelist()


def _to_column_index(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * int(26**power) for power, letter in enumerate(reversed(letters))) - 1


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return format_duration(value) if isinstance(value, timedelta) else str(value)
    text = repr(value).removesuffix(".0")
    # With exactly three decimals, the point could be taken for a thousands separator.
    return f"{text}0" if text[-4:-3] == "." and 1 <= abs(value) < 1000 else text
