import json

import numpy as np
import pytest
from click.testing import CliRunner

from glassnet.cli import app


class CommandRunner:
    """Runs the command in this process. Every method but `run` uses the array backend, which needs no compile."""

    def run(self, *arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    def run_text(self, *arguments):
        report_options = ["--no-report"] if arguments[0] == "train" else []
        return self.run(*arguments, "--backend", "array", *report_options)

    def run_json(self, *arguments):
        result = self.run_text(*arguments, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def run_error(self, *arguments):
        result = self.run_text(*arguments, "--json")
        message = json.loads(result.stdout)["error"]
        assert result.exit_code == 1
        assert result.stderr.endswith(f"Error: {message}\n")
        return message


@pytest.fixture(scope="session")
def command():
    return CommandRunner()


@pytest.fixture
def work_directory(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def data_path(work_directory):
    x = np.random.default_rng(0).normal(size=(200, 4))
    np.savez("rows.npz", x=x, y=(x[:, 0] + x[:, 1] > 0).astype(int))
    return "rows.npz"
