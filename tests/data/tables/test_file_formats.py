"""A table gives the same arrays however it was saved, or else a message that names the cause."""

import csv
import gzip
import io
import os
import re
import sys

import duckdb
import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from glassnet.data import DataError, load_data, read_examples, read_inputs
from glassnet.data.tables import duckdb_utils

ROWS = [["size", "weight", "town", "y"]] + [
    [
        f"{index * 1.5 - 9:.1f}",
        f"{900 + 137 * index**2}",
        ("São Tomé", "España", "Zürich, Nord")[index % 3],
        "ab"[index % 2],
    ]
    for index in range(12)
]
EXPECTED_X = [[index * 1.5 - 9, 900 + 137 * index**2, *np.eye(3)[(1, 0, 2)[index % 3]]] for index in range(12)]
NUMBER = re.compile(r"-?\d+(\.\d+)?")


def format_csv(rows, number=str, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n", **dialect})
    writer.writerows([number(cell) if NUMBER.fullmatch(cell) else cell for cell in row] for row in rows)
    return text.getvalue()


def use_decimal_comma(number):
    return number.replace(".", ",")


def group_digits(number, marks):
    return format(float(number) if "." in number else int(number), ",").translate(str.maketrans(",.", marks))


def format_workbook(rows, origin=(0, 0), notes=False):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"strings_to_numbers": True, "in_memory": True}) as book:
        if notes:
            book.add_worksheet("Notes").write_column(0, 0, ["About"] * 5000)
        sheet = book.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(origin[0] + index, origin[1], row)
    return file.getvalue()


COMMON_FORMATS = {
    "semicolons and decimal commas": lambda rows: format_csv(rows, use_decimal_comma, delimiter=";"),
    "tabs and Windows line ends": lambda rows: format_csv(rows, delimiter="\t", lineterminator="\r\n"),
    "a title and empty rows": lambda rows: format_csv(
        [["Report, 2024"], [], *rows[:5], [""] * len(rows[0]), [" "], *rows[5:]]
    ),
    "missing-value markers": lambda rows: format_csv([[cell or "NA" for cell in row] for row in rows]),
    "UTF-16": lambda rows: format_csv(rows, delimiter="\t").encode("utf-16"),
    "a workbook": format_workbook,
}
RARE_FORMATS = {
    "plain": format_csv,
    "a byte-order mark": lambda rows: format_csv(rows).encode("utf-8-sig"),
    "Windows-1252": lambda rows: format_csv(rows).encode("cp1252"),
    "old Mac line ends": lambda rows: format_csv(rows, lineterminator="\r"),
    "mixed line ends": lambda rows: format_csv(rows).replace("\n", "\r\n", 4),
    "pipes, all quoted": lambda rows: format_csv(rows, delimiter="|", quoting=csv.QUOTE_ALL),
    "spaces": lambda rows: format_csv(rows, delimiter=" "),
    "a space after each separator": lambda rows: format_csv(rows, delimiter=";").replace(";", "; "),
    "a separator at the end of each row": lambda rows: format_csv([[*row, ""] for row in rows]),
    "quoted decimal commas": lambda rows: format_csv(rows, use_decimal_comma),
    "thousands commas": lambda rows: format_csv(rows, lambda number: group_digits(number, ",.")),
    "thousands points": lambda rows: format_csv(rows, lambda number: group_digits(number, ".,"), delimiter=";"),
    "thousands spaces": lambda rows: format_csv(rows, lambda number: group_digits(number, "\u202f,"), delimiter=";"),
    "accountants' numbers": lambda rows: format_csv(
        rows, lambda number: f"(${number[1:]})" if number[0] == "-" else f"${number}"
    ),
    "a row of totals": lambda rows: format_csv([*rows, ["Total", "99999", "", ""]]),
    "a row of units": lambda rows: format_csv([rows[0], ["cm", "kg", "", ""], *rows[1:]]),
    "details as wide as the table": lambda rows: format_csv([["By", "Ana", "Unit", "Sales"], [], *rows]),
    "footnotes": lambda rows: format_csv([*rows, [], ["Source: our survey", "", "", ""], ["All rights reserved"]]),
    "Excel's separator line": lambda rows: "sep=;\n" + format_csv(rows, delimiter=";"),
    "line breaks and NULs in text": lambda rows: format_csv(rows).replace("São Tomé", '"São\nTomé\0"', 1),
    "line breaks in the title and the header": lambda rows: format_csv(
        [["A\ntitle"], [], ["size\n", *rows[0][1:]], *rows[1:]]
    ),
    "gzipped": lambda rows: gzip.compress(format_csv(rows).encode()),
    "a workbook with notes and margins": lambda rows: format_workbook([["Report"], [], *rows], (2, 1), notes=True),
}


@pytest.mark.parametrize("format_name", COMMON_FORMATS | RARE_FORMATS)
def test_every_file_format_gives_the_same_values(write, all_scan_modes, format_name):
    data = load_data(
        write((COMMON_FORMATS | RARE_FORMATS)[format_name](ROWS), "it's [a] table.csv"), "y", test_fraction=0
    )
    np.testing.assert_array_equal(data.train.x, EXPECTED_X)
    assert data.train.y.tolist() == ["a", "b"] * 6
    assert data.preprocessing.columns[2].categories == ("España", "São Tomé", "Zürich, Nord")


@pytest.mark.parametrize(
    ("name", "target"), [("penguins", "species"), ("titanic", "survived"), ("mpg", "mpg"), ("diamonds", "cut")]
)
@pytest.mark.slow
def test_the_real_tables_are_equal_in_every_format(shared_data, tmp_path, write, name, target):
    rows = list(csv.reader(io.StringIO((shared_data / "tables" / f"{name}.csv").read_text())))[:1500]
    path = write(format_csv(rows), "clean.csv")
    clean = load_data(path, target)
    duckdb.execute(f"COPY (FROM read_csv(?)) TO '{tmp_path / 'table.parquet'}'", [str(path)])
    for saved in (
        tmp_path / "table.parquet",
        *(write(save(rows), format_name) for format_name, save in COMMON_FORMATS.items()),
    ):
        data = load_data(saved, target)
        assert data.preprocessing == clean.preprocessing, saved
        np.testing.assert_array_equal(data.train.x, clean.train.x)
        np.testing.assert_array_equal(data.test.y, clean.test.y)


def test_a_data_frame_is_read_as_its_file_is(write):
    days = pd.date_range("2024-01-01", periods=12, freq="41D")
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0]).astype({"size": float, "weight": "Int64", "town": "category"})
    frame = frame.assign(day=days, Day=days.day > 15).mask(lambda cells: cells.isin([900, "España"]))
    frame["band"], frame[7] = pd.cut(frame["size"], 2), days.to_period("M")
    data, saved = load_data(frame, "y"), load_data(write(frame.to_csv(index=False)), "y")
    assert load_data(frame, "y", drop=[7]).preprocessing.columns[-1].kind == "dropped"
    assert data.preprocessing == saved.preprocessing
    np.testing.assert_array_equal(data.train.x, saved.train.x)
    new = frame.iloc[data.test.rows - 1, ::-1]
    np.testing.assert_array_equal(read_inputs(new, data.preprocessing).x, data.test.x)
    np.testing.assert_array_equal(read_examples(new, data.preprocessing).y, data.test.y)
    with pytest.raises(DataError, match="<data frame> has no column 'size'"):
        read_inputs(frame.drop(columns="size"), data.preprocessing)
    with pytest.raises(DataError, match="data frame, which is not stored"):
        load_data(**vars(data.origin))
    with pytest.raises(TypeError, match="not from ndarray"):
        load_data(data.train.x)


@pytest.mark.parametrize("gap", [[], [[]]])
def test_row_numbers_are_correct_or_absent(write, all_scan_modes, gap):
    rows = [["Report"], *replace_cell(2, 3, "")[:6], *gap, *ROWS[6:], [], []]
    data = load_data(write(format_csv(rows)), "y")
    if data.test.rows is None:
        assert gap
    else:
        assert [float(rows[number - 1][1]) for number in data.test.rows] == data.test.x[:, 1].tolist()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Windows has no such pipes")
def test_a_pipe_is_rejected_because_it_cannot_be_read_twice(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(DataError, match="is a pipe"):
        load_data(tmp_path / "pipe", "y")


def test_a_byte_order_mark_does_not_hide_a_target_in_the_first_column(write):
    assert load_data(write(format_csv([row[::-1] for row in ROWS]).encode("utf-8-sig")), "y").classes == ("a", "b")


def test_a_semicolon_file_with_a_comma_in_every_cell(write):
    data = load_data(write("a;b\n" + "".join(f"{index},5;{index},25\n" for index in range(9))), "b", test_fraction=0)
    assert (data.train.x[8, 0], data.train.y[8]) == (8.5, 8.25)


@pytest.mark.parametrize("delimiter", ";\t|")
def test_a_regular_file_is_read_without_the_slow_import_of_clevercsv(write, monkeypatch, delimiter):
    monkeypatch.setitem(sys.modules, "clevercsv", None)
    text = "a;b\n" + "".join(f"{index},5;{index},25\n" for index in range(9))
    data = load_data(write(text.replace(";", delimiter)), "b", test_fraction=0)
    assert (data.train.x[8, 0], data.train.y[8]) == (8.5, 8.25)


def test_a_cell_may_hold_any_line_break():
    data = load_data({"town": ["a\rb", "c\nd", "e\r\nf"] * 10, "y": ["u", "v"] * 15}, "y")
    assert data.preprocessing.columns[0].categories == ("a b", "c d", "e f")


def test_a_file_with_no_header_loses_no_row(write):
    data = load_data(write(format_csv(ROWS[1:])), "column4", test_fraction=0)
    np.testing.assert_array_equal(data.train.x, EXPECTED_X)


def test_late_non_ascii_characters_determine_encoding(write):
    text = "town,note,y\n" + f"Oslo,{'x' * 2000},1\nBern,,2\n" * 600 + "São Tomé,,1\n" * 3
    data = load_data(write(text.encode("cp1252")), "y")
    assert data.preprocessing.columns[0].categories == ("Bern", "Oslo", "São Tomé")


def test_concatenated_files_may_repeat_header(write, all_scan_modes):
    data = load_data(write(format_csv(ROWS[:5]) + format_csv([ROWS[0], *ROWS[5:]])), "y", test_fraction=0)
    np.testing.assert_array_equal(data.train.x, EXPECTED_X)
    assert "row 6, which repeats the header" in data.notices[0]


def test_a_merged_cell_is_in_each_of_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "merged.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(2, 2, ["region", "y"])
        sheet.merge_range(3, 2, 5, 2, "North")
        sheet.write_column(6, 2, ["South", None])
        sheet.write_column(3, 3, list("ababa"))
    data = load_data(tmp_path / "merged.xlsx", "y", test_fraction=0)
    assert data.train.x.tolist() == [[1, 0, 0]] * 3 + [[0, 1, 0], [0, 0, 1]]


def test_an_empty_line_in_a_table_of_one_column_is_a_row(write, all_scan_modes):
    data = load_data(write("a,y\n1,u\n2,v\n4,u\n"), "y", test_fraction=0)
    assert read_inputs(write("a\n5\n\n7\n\n"), data.preprocessing).x.ravel().tolist() == [5, 2, 7]


def test_sigint_during_scan_raises_keyboard_interrupt(tmp_path):
    with pytest.raises(KeyboardInterrupt), duckdb_utils.open_database(tmp_path):
        raise RuntimeError("Query interrupted")  # as DuckDB reports the signal


def replace_cell(row, column, cell):
    rows = [list(cells) for cells in ROWS]
    rows[row][column] = cell
    return rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("size,y\n", "no rows below its header"),
        (bytes(range(256)) * 20, "is not text"),
        ('[{"a": 1, "y": 2}]', "holds JSON, not a table"),
        ("<!DOCTYPE html>\n<p>Sign in, please</p>", "holds HTML, not a table"),
        (b"PK\x03\x04" + b"PK\x05\x06" + bytes(18), "is a zip archive"),
        ("a,b,y\n" + "r,1,2,u\n" * 5, "row 2 has 4 cells but the table has 3 columns"),
        (b"PAR1 and no more", "cannot be read as a Parquet file"),
        (format_workbook(ROWS)[:900], "cannot be read as a workbook"),
        (
            format_csv([["Title"], [], *replace_cell(9, 1, "about 12")]),
            "row 12, column 'weight': 'about 12' is not a number",
        ),
        (
            format_workbook(replace_cell(9, 1, "about 12"), (3, 2)),
            "row 13, column 'weight': 'about 12' is not a number",
        ),
        (format_csv(replace_cell(9, 1, "12 kg")), "row 10, column 'weight': '12 kg' is not a number"),
        (format_csv(replace_cell(9, 0, "inf")), "row 10, column 'size': 'inf' is infinite"),
        (format_csv(replace_cell(9, 0, "1e40")), "row 10, column 'size': '1e40' is infinite, or too large"),
        (format_csv([*ROWS, ["1", "2", "Paris", "France", "a"]]), "row 14 has 5 cells but the table has 4 columns"),
        (format_csv([*ROWS, ["1", "2"]]), "row 14 has 2 cells but the table has 4 columns"),
        (format_csv(ROWS) + '1,2,Rome,"a\n1,2,Rome,b\n', "row 14: a quotation mark is not closed"),
        ("a;y\n950;1\n1.250;2\n3.400;1\n", "row 3, column 'a': '1.250' could have a decimal mark or a thousands"),
        ("day,y\n01/02/2024,1\n03/04/2024,2\n", "row 2, column 'day': '01/02/2024' could have the day or the month"),
        ("y,a,y\n1,2,1\n2,3,2\n", "two columns called 'y'"),
        ("a,b\n1,2\n", "no column 'y' to use as the target. Its columns are 'a', 'b'"),
        (",".join(f"c{index}" for index in range(10_001)) + "\n", "10,001 columns; the limit is 10,000"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_bad_input_is_reported_with_its_location_and_cause(write, all_scan_modes, content, message):
    with pytest.raises(DataError, match=rf"table\.csv.*{re.escape(message)}"):
        load_data(write(content), "y")


def test_repeated_header_late_in_large_file_is_skipped(write):
    half = "kind,color,y\n" + "".join(f"kind {row % 7},color {row % 5},class {row % 2}\n" for row in range(30_000))
    data = load_data(write(half * 2), "y", test_fraction=0)
    assert (len(data.train), len(data.classes)) == (60_000, 2)


def test_columns_named_by_numbers_are_found_in_a_file_without_the_target(write):
    rows = [f"{row * 1.5},{row % 7}.5,{row % 3}.5" for row in range(20)]
    data = load_data(write("400,410,420,y\n" + "".join(f"{row},{'ab'[row > '2']}\n" for row in rows)), "y")
    assert read_inputs(write("\n".join(["400,410,420", *rows]), "new.csv"), data.preprocessing).x.shape == (20, 3)


@pytest.mark.parametrize("currency", ["", "$"])
def test_thousands_and_unitless_numbers_are_distinct_units(write, currency):
    counts = [f"{currency}{row}.5K" for row in range(40)] + ["850"]
    with pytest.raises(DataError, match="'850'"):
        load_data(
            write(format_csv([["views", "y"], *([count, "ab"[row % 2]] for row, count in enumerate(counts))])), "y"
        )


@pytest.mark.parametrize(
    "cells",
    [("£12.50", "£3.20"), ("12 °C", "15 °C"), ("it’s", "don’t"), ("Genève", "Basel"), ("Tromsø", "Århus"), ("½", "µ")],
)
def test_windows_1252_gives_the_same_as_utf_8(write, cells):
    text = "a,y\n" + "".join(f"{cells[row % 2]},{row % 3}\n" for row in range(40))
    expected = load_data(write(text), "y").preprocessing
    assert load_data(write(text.encode("cp1252")), "y").preprocessing == expected
    inputs = read_inputs(write(f"a\n{cells[0]}\n".encode("cp1252")), expected)
    np.testing.assert_array_equal(inputs.x, read_inputs({"a": cells[0]}, expected).x)


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1254", ("Muğla", "Şanlıurfa")),
        ("cp1250", ("Białystok", "Częstochowa")),
        ("cp1251", ("Казань", "Москва")),
        ("cp932", ("大阪", "東京")),
    ],
)
def test_other_scripts_are_detected(write, encoding, towns):
    text = "town,y\n" + "".join(f"{towns[row % 2]},{row % 3}\n" for row in range(40))
    assert load_data(write(text.encode(encoding)), "y").preprocessing.columns[0].categories == towns


@pytest.mark.parametrize("header", ["%,#,y", "$;€;y", "+\t-\ty"])
def test_column_names_may_be_symbols(write, header):
    text = header + "\n" + "1,2,u\n3,5,v\n".replace(",", header[1]) * 3
    assert load_data(write(text), "y", test_fraction=0).train.x[:2].tolist() == [[1, 2], [3, 5]]


@pytest.mark.parametrize("indices", [[1], [0], [4, 9], range(1, 13), range(0, 13, 2)])
def test_a_stray_trailing_delimiter_is_ignored(write, all_scan_modes, indices):
    rows = [[*row, ""] if index in indices else row for index, row in enumerate(ROWS)]
    np.testing.assert_array_equal(load_data(write(format_csv(rows)), "y", test_fraction=0).train.x, EXPECTED_X)


@pytest.mark.parametrize("index", [1, 9])
def test_a_line_of_three_megabytes_is_read(write, index):
    rows = [[*row, "note"] for row in ROWS]
    rows[index][-1] = "word " * 600_000
    np.testing.assert_array_equal(
        load_data(write(format_csv(rows)), "y", drop=["note"], test_fraction=0).train.x, EXPECTED_X
    )


def test_a_few_polish_words_among_numbers_select_windows_1250(write):
    towns = ("Katowice", "Lublin", "Radom", "Warszawa", "Łódź")
    text = "miasto,a,b,y\n" + "".join(f"{towns[row % 5]},{row / 10},{row * 7 % 90}.5,{row % 2}\n" for row in range(500))
    assert load_data(write(text.encode("cp1250")), "y").preprocessing.columns[0].categories == towns
