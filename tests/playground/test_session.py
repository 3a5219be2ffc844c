"""Whatever the controls did, the copied Python and a saved run reproduce the playground's model."""

import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import glassnet as gn
from glassnet import recipes
from glassnet.cli import app
from glassnet.playground import exports, predictions, program

pytestmark = pytest.mark.slow


def call_export(function, session):
    return session.trainer.call(partial(function, session.trainer, session.data))


def assert_equal_weights(actual_model, expected_model):
    np.testing.assert_equal(dict(actual_model.weights), dict(expected_model.weights))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"schedule": "cosine", "dropout": 0.1, "normalization": "batch", "skips": [0, 1], "seed": 3},
        {"keep_best": True, "average": 0.9, "optimizer": "momentum"},
    ],
    ids=["default", "schedule", "keep_best"],
)
def test_program_and_saved_run_reproduce_paused_run_with_changes(settings, open_session, run_program):
    driver = open_session(steps=500, **settings)
    session = driver.session
    driver.advance_steps(7)
    session.configure({"learning_rate": 0.03})
    driver.advance_steps(6)
    session.configure({"dropout": 0.3})
    driver.wait_for_step(13)
    state = driver.advance_steps(9)

    namespace, metrics = run_program(call_export(program.format_program, session))
    assert_equal_weights(namespace["model"], session.trainer.model)
    assert state["progress"]["scores"]["Validation accuracy"] == f"{metrics['accuracy']:.2%}"
    run = recipes.open_run(call_export(exports.save_run, session))
    assert run.status == "finished"
    assert_equal_weights(run.model, session.trainer.model)
    result = CliRunner().invoke(app, [*shlex.split(run.command)[1:], "--out", "again", "--no-report"])
    assert result.exit_code == 0, result.output
    assert_equal_weights(gn.load("again"), session.trainer.model)


def test_compiled_run_is_reproduced_at_its_end(open_session, run_program):
    driver = open_session("shapes", steps=120, skips=[0])
    driver.advance_steps(3)
    driver.session.configure({"learning_rate": 0.01})
    driver.train_to_end()
    namespace, _ = run_program(call_export(program.format_program, driver.session))
    assert_equal_weights(namespace["model"], driver.session.trainer.model)
    assert_equal_weights(gn.load(call_export(exports.save_run, driver.session)), driver.session.trainer.model)


def test_first_dropout_and_more_steps_keep_the_weights(open_session):
    driver = open_session(steps=100)
    driver.advance_steps(20)
    for settings in ({"dropout": 0.5}, {"steps": 300}):
        previous_model = driver.session.trainer.model
        driver.session.configure(settings)
        driver.wait_for_step(20)
        assert_equal_weights(driver.session.trainer.model, previous_model)
    assert driver.train_to_end()["progress"]["step"] == 300


def test_diverged_run_is_saved_as_diverged(open_session):
    driver = open_session("curve", activation="relu", optimizer="sgd", learning_rate=100)
    assert driver.train_to_end()["progress"]["status"] == "diverged"
    assert recipes.open_run(call_export(exports.save_run, driver.session)).status == "diverged"


@pytest.mark.parametrize(
    ("name", "expected_title"),
    [
        ("depth", "Vanishing gradients"),
        ("overfitting", "Overfitting"),
        ("wiring", "Underfitting"),
        ("depth_cures", None),
    ],
)
def test_lesson_shows_its_effect(name, expected_title, open_session):
    driver = open_session()
    driver.session.select_preset(name)
    titles = [finding["title"] for finding in driver.train_to_end()["findings"]]
    assert titles[:1] == ([expected_title] if expected_title else [])


@pytest.mark.parametrize(
    ("name", "settings"),
    [("wiring", {"hidden": [8]}), ("valley", {"optimizer": "momentum"}), ("overfitting", {"l2": 0.01})],
)
def test_change_that_lesson_suggests_removes_its_finding(name, settings, open_session):
    driver = open_session()
    driver.session.select_preset(name)
    driver.session.configure(settings)
    assert not driver.train_to_end()["findings"]


def test_large_data_at_limited_speed_has_scores_before_first_evaluation(open_session):
    x = np.random.default_rng(0).normal(size=(16_000, 3))
    np.savetxt("large.csv", np.column_stack([x, x[:, 0] > 0]), "%g", ",", header="a,b,c,label", comments="")
    driver = open_session("large.csv", steps=10**6)
    initial_scores = driver.wait_for_step(0)["progress"]["scores"]
    driver.session.set_speed(1)
    driver.session.set_playing(True)
    state = driver.wait_until(lambda state: state["progress"]["scores"] != initial_scores)
    assert state["progress"]["status"] == "training"
    assert "–" not in state["progress"]["scores"].values()
    assert not driver.session.trainer.model.history.evaluations


def test_unedited_row_predicts_as_its_sample(open_session):
    lines = ["region,joined,spent,discount,time,duration,member,churned"]
    for index in range(60):
        spent = f"${index * 1.25}" if index % 3 else ""
        cells = "abc"[index % 3], f"2024-03-{index % 28 + 1:02}", spent, f"{index}%", f"{index % 24}:{index:02}:00"
        lines.append(",".join([*cells, f"{index}:{index:02}:30", "yes" if index % 4 else "no", str(index % 2)]))
    Path("sales.csv").write_text("\n".join(lines))
    driver = open_session("sales.csv")
    driver.advance_steps(5)
    model, data = driver.session.trainer.model, driver.session.trainer.data
    kinds = [column.kind for column in data.preprocessing.columns]
    assert kinds == ["category", "date", "number", "number", "date", "duration", "boolean"]
    for index, probabilities in enumerate(model.predict_proba(data.validation.x[:4])):
        cells = {field["name"]: field["value"] for field in predictions.describe_example(model, data, index)["fields"]}
        result = predictions.predict_row(model, data, cells)
        assert result["probabilities"][0][1] == pytest.approx(probabilities.max(), abs=1e-5)
        assert not result["notices"]


def test_only_inputs_are_sent_while_the_specification_is_unchanged(open_session):
    driver = open_session()
    driver.advance_steps(1)
    version = driver.session.store.version
    driver.advance_steps(1)
    update = driver.session.store.wait_for_changes(version, timeout=0).decode()
    assert '"chart/graph/data:boxes"' in update
    assert '"chart/graph"' not in update
    assert '"chart/boundary"' not in update


def test_command_prints_url_and_opens_browser(monkeypatch):
    calls = []
    for method_name in ("open_browser", "wait_until_interrupted"):
        method = partial(calls.append, method_name)
        monkeypatch.setattr(f"glassnet.report.local_server.LocalServer.{method_name}", staticmethod(method))
    assert "http://127.0.0.1:" in CliRunner().invoke(app, ["playground", "--no-browser"]).output
    assert CliRunner().invoke(app, ["playground", "xor"]).exit_code == 0
    assert calls == ["wait_until_interrupted", "open_browser", "wait_until_interrupted"]
    assert "There is no file or directory" in CliRunner().invoke(app, ["playground", "missing.csv"]).output
