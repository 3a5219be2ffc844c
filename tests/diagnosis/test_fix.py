"""`glassnet diagnose`, and its `--fix`."""

import json
import shlex

import numpy as np
import pytest
from click.testing import CliRunner

from glassnet import recipes
from glassnet.cli import app
from glassnet.diagnosis import Finding, Fix, diagnose
from glassnet.diagnosis.format_advice import format_fix
from glassnet.recording import FitSummary
from glassnet.tuning import repair

pytestmark = pytest.mark.slow

TRAIN_COMMAND = "train rows.npz --out run --backend array --no-report --hidden 24,24 --epochs 12 --batch-size 64 "


@pytest.fixture(autouse=True)
def data_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(900, 4))
    np.savez("rows.npz", x=x, y=(x[:, 0] * x[:, 1] + x[:, 2] > 0) * 1)


def run_command(command_line, exit_code=0):
    result = CliRunner().invoke(app, shlex.split(command_line), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout) if "--json" in command_line else result.stdout


def read_run_files(directory):
    return {file.name: file.read_bytes() for file in recipes.open_run(directory).path.iterdir()}


def test_healthy_run_prints_one_line_and_is_not_retrained(tmp_path):
    run_command(TRAIN_COMMAND + "--learning-rate 0.02")
    assert run_command("diagnose run") == "Healthy: no fault found.\n"
    assert run_command("diagnose run --fix --json") == {
        "run": "run",
        "healthy": True,
        "findings": [],
        "fixed": False,
        "attempts": [],
    }
    assert not (tmp_path / "runs").exists()


def test_fix_creates_new_run_reproducible_by_its_command():
    training_result = run_command(TRAIN_COMMAND + "--learning-rate 1e-7 --json")
    original = read_run_files("run")
    result = run_command("diagnose run --fix --out fixed --no-report --json")
    assert result["findings"][0]["kind"] == "learning_rate_too_low"
    assert (result["fixed"], result["run"], result["original_run"]) == (True, "fixed", "run")
    assert result["before"] == pytest.approx(training_result["val_accuracy"])
    assert result["after"] == pytest.approx(result["val_accuracy"])
    assert result["test_accuracy"] > 0.85 > training_result["test_accuracy"]
    assert read_run_files("run") == original
    repeated_result = run_command(result["command"].removeprefix("glassnet") + " --backend array --no-report --json")
    assert repeated_result["test_accuracy"] == result["test_accuracy"]


def test_a_diverged_run_is_diagnosed_without_its_data_and_repaired_with_it(tmp_path):
    run_command(TRAIN_COMMAND + "--optimizer sgd --learning-rate 1e4 --schedule constant", exit_code=1)
    (tmp_path / "rows.npz").rename("away.npz")
    assert "1. The learning rate is too high" in run_command("diagnose run")
    assert "cannot be read again" in run_command("diagnose run --fix --json", exit_code=1)["error"]
    (tmp_path / "away.npz").rename("rows.npz")
    text = run_command("diagnose run --fix --out fixed")
    assert "Before:     diverged" in text
    assert (tmp_path / "fixed" / "report.html").exists()


def test_two_problems_are_fixed_in_turn_and_a_validation_split_is_added():
    run_command(TRAIN_COMMAND + "--init zeros --learning-rate 1e-7 --set validation_split=0 --set keep_best=false")
    result = run_command("diagnose run --fix --no-report --json")
    assert result["settings"]["validation_split"] > 0
    assert (result["settings"]["init"], result["settings"]["learning_rate"] > 1e-4) == ("he", True)
    assert result["after"] > 0.8


def mock_diagnosis(monkeypatch, *settings):
    finding = Finding("underfitting", "here", "1", tuple(Fix("try", changes) for changes in settings))
    monkeypatch.setattr(repair, "diagnose", lambda run: [finding] * (run.model.recording.setup.learning_rate < 1e-3))


def test_next_fix_is_tried_after_ineffective_fix(monkeypatch):
    run_command(TRAIN_COMMAND + "--learning-rate 1e-7")
    mock_diagnosis(monkeypatch, {"learning_rate": 2e-7}, {"learning_rate": 0.02}, {"learning_rate": 0.03})
    result = run_command("diagnose run --fix --no-report --json")
    assert [attempt["helped"] for attempt in result["attempts"][:2]] == [False, True]
    assert result["after"] == max(attempt["score"] for attempt in result["attempts"])


def test_failed_repair_is_reported_and_saves_no_run(monkeypatch, tmp_path):
    run_command(TRAIN_COMMAND + "--learning-rate 1e-7")
    mock_diagnosis(monkeypatch, {"learning_rate": 2e-7}, {"dropout": 0.3})
    assert "Nothing helped" in run_command("diagnose run --fix --out fixed")
    assert not (tmp_path / "fixed").exists()


def test_a_repair_never_overwrites_a_run_by_default():
    run_command(TRAIN_COMMAND + "--learning-rate 1e-7")
    run_command(TRAIN_COMMAND.replace("--out run", "--out other") + "--learning-rate 1e-7")
    assert "new run" in run_command("diagnose run --fix --out run --overwrite --json", exit_code=1)["error"]
    assert "already contains" in run_command("diagnose run --fix --out other --json", exit_code=1)["error"]


def test_suggested_options_match_applied_fix():
    settings = {"init": "he", "bias_init": 0.5, "hidden": (3, 2), "keep_best": True, "l2_mean": 0.1, "epochs": 1}
    fix = Fix("", settings | {"optimizer_settings": {"clip_norm": 1.0}, "class_weight": "balanced"})
    train_command = "train rows.npz --backend array --no-report --recipe softmax --json "
    run = recipes.open_run(run_command(train_command + format_fix(fix, "command", FitSummary()))["run"])
    assert run.recipe == repair.apply_fix(recipes.get("softmax"), fix)


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ("--init normal:30 --learning-rate 0.002", "bad_initialization"),
        ("--scaling robust --init normal:30 --learning-rate 0.002", "bad_initialization"),
        ("--optimizer sgd --learning-rate 5 --schedule constant", "exploding_gradients"),
    ],
)
def test_train_accepts_every_fix_for_a_network_with_no_hidden_layer(options, kind):
    x = np.random.default_rng(0).normal(size=(300, 4))
    y = x.sum(1) + x[:, 0] ** 2 if kind == "exploding_gradients" else x.sum(1) > 0
    np.savetxt("rows.csv", np.column_stack([x, y]), delimiter=",", header="a,b,c,d,y", comments="")
    command = f"train rows.csv --target y --hidden '' --backend array --no-report --epochs 3 {options}"
    CliRunner().invoke(app, shlex.split(f"{command} --out run"))
    findings = diagnose("run")
    assert kind in [finding.kind for finding in findings]
    for fix in repair.iterate_fixes(findings):
        assert "hidden" not in fix.hyperparameters
        result = CliRunner().invoke(app, shlex.split(f"{command} {format_fix(fix, 'command', FitSummary())}"))
        assert result.exit_code == 0 or "diverged" in result.output, result.output
