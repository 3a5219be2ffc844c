import json

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner

from glassnet.cli import app

ONNX_DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(uint8)": np.uint8}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_command():
    """Returns the command's JSON result, which has the key "error" if it failed."""

    def run(*arguments):
        options = {"train": ["--no-report", "--backend", "array"], "export": []}.get(
            arguments[0], ["--backend", "array"]
        )
        result = CliRunner().invoke(app, [*map(str, arguments), *options, "--json"], catch_exceptions=False)
        return json.loads(result.stdout)

    return run


@pytest.fixture
def run_onnx():
    """Returns the first output for `x`, which is converted to the type that the file declares."""

    def run(path, x):
        session = onnxruntime.InferenceSession(path)
        (port,) = session.get_inputs()
        return session.run(None, {port.name: np.asarray(x, ONNX_DTYPES[port.type])})[0]

    return run
