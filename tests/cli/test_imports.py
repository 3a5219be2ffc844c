"""A short command's time is mostly imports, so it must not import what it does not use."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.slow

LIST_MODULES = """
import atexit, sys
atexit.register(lambda: print(*sys.modules))
from glassnet.__main__ import main
main()
"""
UNUSED_IN_PREDICTION = {
    *("chardet", "duckdb", "joblib", "llvmlite.binding", "numpy.ma", "numpy.random", "psutil", "python_calamine"),
    *("pandas", "rich", "scipy.ndimage", "sklearn", "torch", "glassnet.cli.train", "glassnet.baselines"),
    *("glassnet.diagnosis", "glassnet.networks.build", "glassnet.report", "glassnet.training.recorder"),
    *("glassnet.optim", "glassnet.recording", "glassnet.runs.manifest", "glassnet.training.state"),
}


def list_imported_modules(*arguments):
    output = subprocess.check_output([sys.executable, "-c", LIST_MODULES, *arguments], text=True)
    return set(output.splitlines()[-1].split())


def test_help_does_not_import_numpy():
    modules = list_imported_modules("--help")
    assert "glassnet.cli" in modules
    assert "numpy" not in modules


def test_one_row_needs_no_compiler_database_or_training_code(command, tmp_path):
    rows = [f"{index / 7:.2f},{'abc'[index % 3]},{index % 2}\n" for index in range(60)]
    (tmp_path / "train.csv").write_text("size,kind,y\n" + "".join(rows))
    (tmp_path / "row.csv").write_text("size,kind\n1.5,b\n")
    result = command.run_text("train", tmp_path / "train.csv", "--target", "y", "--out", tmp_path / "run")
    assert "ensemble" in result.output
    modules = list_imported_modules("predict", tmp_path / "run", tmp_path / "row.csv")
    assert "glassnet.data.tables.transform" in modules
    assert not modules & {*UNUSED_IN_PREDICTION, "PIL", "glassnet.data.tables.dates"}


def test_one_image_needs_no_compiler_or_training_code(command, tmp_path):
    command.run_text("train", "digits", "--steps", 1, "--out", tmp_path / "run")
    Image.fromarray(np.loadtxt(["0 0 0 255 255 0 0 0"] * 8, np.uint8)).save(tmp_path / "one.png")
    modules = list_imported_modules("predict", tmp_path / "run", tmp_path / "one.png")
    assert "PIL" in modules
    assert not modules & UNUSED_IN_PREDICTION
