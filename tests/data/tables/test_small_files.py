"""A small text file is read without DuckDB, with the result of a scan."""

import numpy as np
import pytest

from glassnet.data import DataError, load_data, read_inputs
from glassnet.data.tables import text_rows

NUMBER_CELLS = ["1", "-2.5", " 3 ", "1e3", "1e50", "1e-42", "", "NA", "1,5", "1.234", "007", "$5", "1_2", "abc"]
# In float64 this is halfway between two float32 numbers, and would then be rounded down.
NUMBER_CELLS.append("1.0000000596046448")
CATEGORY_CELLS = ["red", " Red ", "blue", "", "grün", "3"]


def read_outcome(path, preprocessing):
    try:
        inputs = read_inputs(path, preprocessing)
    except DataError as error:
        return str(error)
    return inputs.x.dtype, inputs.x.tolist(), inputs.notices


@pytest.fixture
def training_path(write):
    rows = "".join(f"{index * 0.37:.2f},{CATEGORY_CELLS[index % 6]},{index % 2}\n" for index in range(40))
    return write("size,color,y\n" + rows, "train.csv")


def test_training_data_has_the_checksum_of_a_scan(training_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("glassnet.data.tables.table.open_database", None)
        data = load_data(training_path, "y")
    monkeypatch.setattr(text_rows, "_MAX_IN_MEMORY_BYTES", 0)
    expected = load_data(training_path, "y")
    assert (data.checksum, data.preprocessing) == (expected.checksum, expected.preprocessing)
    np.testing.assert_array_equal(data.train.x, expected.train.x)


@pytest.mark.parametrize("delimiter", ",;")
def test_new_rows_have_the_features_notices_and_errors_of_a_scan(delimiter, training_path, write, monkeypatch):
    preprocessing, rng = load_data(training_path, "y").preprocessing, np.random.default_rng(0)
    for cell in NUMBER_CELLS:
        numbers = [cell, *rng.choice(NUMBER_CELLS[:4], 2)]
        lines = [f'"{number}"{delimiter}"{rng.choice(CATEGORY_CELLS)}"{delimiter}0\n\n' for number in numbers]
        path = write(f"size{delimiter}color{delimiter}y\n" + "".join(lines), "new.csv")
        with monkeypatch.context() as patch:
            patch.setattr(text_rows, "_MAX_IN_MEMORY_BYTES", 0)
            expected = read_outcome(path, preprocessing)
        np.testing.assert_equal(read_outcome(path, preprocessing), expected)
