"""Totals and column descriptions are skipped, and rows that only resemble them are kept."""

import numpy as np
import pandas as pd
import pytest

from glassnet.data import load_data, read_inputs

HEADER = ["shop", "visitors", "revenue"]
RANDOM = np.random.default_rng(0)
SHOPS = [
    [shop, int(RANDOM.integers(20, 900)), round(RANDOM.uniform(100, 5000), 2)]
    for shop in np.repeat(["north", "south", "east", "west"], 6).tolist()
]
GROUPS = [SHOPS[start : start + 6] for start in range(0, 24, 6)]


def sum_rows(label, rows):
    return [label, sum(row[1] for row in rows), round(sum(row[2] for row in rows), 2)]


SUBTOTALS = [row for group in GROUPS for row in [*group, sum_rows("Subtotal", group)]]
LAYOUTS = {
    "subtotals": SUBTOTALS,
    "subtotals and a grand total": [*SUBTOTALS, sum_rows("Grand Total", SHOPS)],
    "subtotals and an unlabeled total": [*SUBTOTALS, sum_rows("", SHOPS)],
    "subtotals above groups": [row for group in GROUPS for row in [sum_rows(f"{group[0][0]} total", group), *group]],
    "two levels": [
        *(*SUBTOTALS[:14], sum_rows("Region total", SHOPS[:12])),
        *(*SUBTOTALS[14:], sum_rows("Region total", SHOPS[12:])),
    ],
    "a total at the top": [sum_rows("Total", SHOPS), *SHOPS],
    "a labeled total that is not a sum": [*SHOPS, ["Grand total:", "", 2500.5]],
    "a total of one column": [*SHOPS, ["", "", sum_rows("", SHOPS)[2]]],
    **{label: [*SHOPS, sum_rows(label, SHOPS)] for label in ("Total (all shops)", "Total general", "", "All", "合計")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_of_totals_are_skipped_with_a_notice(write_rows, all_scan_modes, layout):
    rows = [HEADER, *LAYOUTS[layout]]
    data = load_data(write_rows(rows), "revenue", test_fraction=0)
    assert [rows[number - 1] for number in data.train.rows] == SHOPS
    assert data.train.y.tolist() == [row[2] for row in SHOPS]
    assert data.preprocessing.columns[0].categories == ("east", "north", "south", "west")
    assert "of totals" in data.notices[0]


def test_subtotals_are_found_in_a_frame_with_currencies_and_a_dropped_label_column():
    frame = pd.DataFrame(SUBTOTALS, columns=HEADER)
    frame["revenue"] = frame["revenue"].map("${:,.2f}".format)
    data = load_data(frame, "revenue", drop=["shop"], test_fraction=0)
    assert data.train.y.tolist() == [row[2] for row in SHOPS]


def test_total_rows_are_skipped_in_new_files_but_predicted_in_data_frames(write_rows):
    path = write_rows([HEADER, *SUBTOTALS])
    data = load_data(path, "revenue", test_fraction=0)
    np.testing.assert_array_equal(read_inputs(path, data.preprocessing).x, data.train.x)
    assert len(read_inputs(pd.read_csv(path), data.preprocessing).x) == len(SUBTOTALS)


@pytest.mark.parametrize(
    "rows",
    [
        [*SHOPS, ["Total", 310, 2500.5]],
        [["Total" if index % 2 else "Shell", 2020, row[2]] for index, row in enumerate(SHOPS)],
        [["Total" if index % 5 == 4 else row[0], index % 3, row[2]] for index, row in enumerate(SHOPS)],
        [[row[0], 2**index, row[2]] for index, row in enumerate(SHOPS)],
        [*SHOPS, ["west", 10**6, 10.0**7]],
        [*SHOPS, ["Total Recall", 5000, 2500.5]],
        [*SHOPS, ["Dim Sum House", "", 2500.5]],
    ],
    ids=["a shop called Total", "a brand", "small integers", "doubling values", "an outlier", "a title", "a name"],
)
def test_rows_without_sums_are_retained(write_rows, rows):
    data = load_data(write_rows([HEADER, *rows]), "revenue", test_fraction=0)
    assert (len(data.train), data.notices) == (len(rows), ())


QUESTIONS = ["How old are you?", "Rate us from 1 to 5", "Would you return?"]
IMPORT_IDS = [f'{{"ImportId":"QID{index}"}}' for index in range(3)]
RESPONSES = [[20 + row * 7 % 40, row % 5 + 1, ("yes", "no")[row % 2]] for row in range(30)]


@pytest.mark.parametrize(
    "subheaders",
    [[QUESTIONS, IMPORT_IDS], [QUESTIONS], [IMPORT_IDS], [["-", "---", ""]], [QUESTIONS, ["years", "stars", ""]]],
)
def test_the_extra_header_rows_of_a_survey_are_skipped(write_rows, subheaders):
    path = write_rows([["Q1", "Q2", "Q3"], *subheaders, *RESPONSES])
    for source in (path, pd.read_csv(path)):
        data = load_data(source, "Q3", test_fraction=0)
        assert (data.classes, data.train.x.tolist()) == (("no", "yes"), [row[:2] for row in RESPONSES])
        assert "column descriptions" in data.notices[0]


def test_a_first_row_of_rare_categories_is_data(write_rows):
    rows = [["purple", "huge", "maybe"], *[["red", "small", "yes"], ["blue", "large", "no"]] * 10]
    assert len(load_data(write_rows([["a", "b", "y"], *rows]), "y", test_fraction=0).train) == 21
