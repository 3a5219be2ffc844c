import csv
import io

import pytest

from glassnet.data import load_data
from glassnet.data.tables import readers, text_rows


@pytest.fixture(params=["in memory", "normalized copy", "direct scan"])
def all_scan_modes(request, monkeypatch):
    """Large files are scanned directly, and their sample covers few rows. No mode may change the result."""
    if request.param != "in memory":
        monkeypatch.setattr(text_rows, "_MAX_IN_MEMORY_BYTES", 0)
    if request.param == "direct scan":
        monkeypatch.setattr(text_rows, "_MIN_DIRECT_SCAN_BYTES", 40)
        monkeypatch.setattr(readers, "_MAX_SAMPLE_ROWS", 3)


@pytest.fixture
def write_rows(write):
    def write_csv(rows, name="table.csv"):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        return write(text.getvalue(), name)

    return write_csv


@pytest.fixture
def load_columns(write_rows):
    """Load columns, each repeated to at least 40 rows, with the target `y` and no test split."""

    def load(options=None, **columns):
        columns = {name: list(cells) for name, cells in {**columns, "y": columns.get("y", "ab")}.items()}
        row_count = max(40, *map(len, columns.values()))
        rows = [[cells[row % len(cells)] for cells in columns.values()] for row in range(row_count)]
        return load_data(write_rows([list(columns), *rows]), "y", **{"test_fraction": 0, **(options or {})})

    return load
