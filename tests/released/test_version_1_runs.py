"""Runs and searches that release 0.1.0 wrote open for ever. If a test fails, fix the code and never the fixtures."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner

import glassnet as gn
from glassnet.cli import app
from glassnet.diagnosis import Fix
from glassnet.tuning import repair

FIXTURES = Path(__file__).parent / "version_1"
ORIGINAL_DIRECTORY = "/tmp/glassnet-fixtures"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text("utf-8"))
FINISHED = ["classifier", "regressor", "images", "search"]


@pytest.fixture(autouse=True)
def working_copy(tmp_path, monkeypatch):
    """Copies the fixtures to the working directory, and points their stored data paths at the copy."""
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    for path in [*tmp_path.glob("*/run.json"), *tmp_path.glob("*/search.json")]:
        path.write_text(path.read_text("ascii").replace(ORIGINAL_DIRECTORY, tmp_path.resolve().as_posix()), "ascii")
    monkeypatch.chdir(tmp_path)


def run_command(*arguments):
    result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def assert_outputs_match(actual, name):
    np.testing.assert_allclose(np.ravel(actual), np.ravel(EXPECTED[name]["outputs"]), rtol=2e-4, atol=1e-5)


def predict_with_command(directory, name):
    result = run_command("predict", directory, EXPECTED[name]["source"], "--backend", "array")
    return result.get("probabilities") or result["predictions"]


@pytest.mark.parametrize("name", EXPECTED)
def test_command_predicts_as_released(name):
    assert_outputs_match(predict_with_command(name, name), name)


@pytest.mark.parametrize("name", FINISHED)
def test_model_predicts_as_released_after_saving_again(name):
    gn.load(name).save("copy.safetensors")
    model = gn.load("copy.safetensors", backend="array")
    x = gn.data.read_inputs(EXPECTED[name]["source"], model.preprocessing).x
    assert_outputs_match(model.predict(x) if name == "regressor" else model.predict_proba(x), name)


@pytest.mark.parametrize("name", FINISHED)
def test_onnx_export_predicts_as_released(name):
    gn.export_onnx(gn.load(name), "exported.onnx", columns=False)
    session = onnxruntime.InferenceSession("exported.onnx")
    (session_input,) = session.get_inputs()
    x = gn.data.read_inputs(EXPECTED[name]["source"], gn.load(name).preprocessing).x
    dtype = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(uint8)": np.uint8}[session_input.type]
    outputs = session.run(None, {session_input.name: x.astype(dtype)})
    assert_outputs_match(next(output for output in outputs if output.dtype.kind == "f"), name)


@pytest.mark.parametrize("name", FINISHED)
def test_run_keeps_its_split_and_test_score(name):
    run, expected = gn.recipes.open_run(name), EXPECTED[name]
    assert dict(run.results) == expected["results"]
    assert {"train": len(run.data.train), "test": len(run.data.test)} == expected["row_counts"]
    loss = run_command("evaluate", name, "--backend", "array")["loss"]
    assert loss == pytest.approx(expected["results"]["test_loss"], rel=1e-4)


@pytest.mark.parametrize("name", [*FINISHED, "interrupted_classifier"])
def test_report_is_written_with_the_data(name):
    result = CliRunner().invoke(app, ["report", name], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    page = Path(name, "report.html").read_text("utf-8")
    assert "Worst mistakes" in page
    assert "was trained on" not in result.stderr


@pytest.mark.parametrize("name", ["classifier", "regressor", "images"])
def test_interrupted_run_resumes_to_the_released_result(name):
    result = run_command("train", "--resume", f"interrupted_{name}", "--no-report")
    assert result["test_loss"] == pytest.approx(EXPECTED[name]["results"]["test_loss"], rel=1e-3)
    assert_outputs_match(predict_with_command(f"interrupted_{name}", name), name)


@pytest.mark.parametrize("name", FINISHED)
def test_resuming_a_finished_run_changes_no_score(name):
    result = run_command("train", "--resume", name, "--no-report")
    assert result["test_loss"] == EXPECTED[name]["results"]["test_loss"]


def test_interrupted_search_keeps_its_trials_and_finishes():
    stored_trials = json.loads(Path("interrupted_search/search.json").read_text("ascii"))["trials"]
    run_command("tune", "--resume", "interrupted_search", "--backend", "array", "--no-report")
    trials = json.loads(Path("interrupted_search/search.json").read_text("ascii"))["trials"]
    assert (len(stored_trials), len(trials)) == (2, 4)
    assert [trial["scores"] for trial in trials[:2]] == [trial["scores"] for trial in stored_trials]
    assert len(predict_with_command("interrupted_search", "search")) == len(EXPECTED["search"]["outputs"])


def test_repeating_the_call_resumes_an_interrupted_search():
    data, resumed_trials = gn.load_data("data/customers.csv", "churned"), []
    options = {"epochs": 3, "space": {"width": [8, 16]}, "backend": "array", "report": False}
    gn.tune(data, trials=4, out="interrupted_search", on_trial=resumed_trials.append, **options)
    assert [trial.number for trial in resumed_trials] == [2, 3]


@pytest.mark.parametrize("name", ["classifier", "regressor", "images"])
def test_a_repair_keeps_the_preprocessing_and_prints_a_valid_command(name, monkeypatch):
    run = gn.recipes.open_run(name, backend="array")
    finding = gn.Finding("underfitting", "here", "1", (Fix("try", {"learning_rate": 0.01}),))
    monkeypatch.setattr(repair, "diagnose", lambda run: [finding])
    monkeypatch.setattr(repair.RepairAttempt, "is_better_than", lambda self, other: True)
    repaired = repair.repair(run, "repaired", tries=1).run
    assert repaired.preprocessing == run.preprocessing
    assert gn.recipes.open_run("repaired").data.checksum == run.data.checksum
    assert run_command(*shlex.split(repaired.command)[1:], "--no-report")["settings"]["learning_rate"] == 0.01
