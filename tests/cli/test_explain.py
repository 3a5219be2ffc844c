"""`glassnet explain`, and the explanations in a report, for the default model of a table with known effects."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import glassnet as gn
from glassnet import recipes, report
from glassnet.cli import app
from glassnet.report.explanation_section import build_explanation_section
from glassnet.report.label_errors import build_label_error_table
from glassnet.report.source import ReportSource

pytestmark = pytest.mark.slow
FLIPPED_COUNT = 4


def run_explain(*arguments):
    return CliRunner().invoke(app, ["explain", *map(str, arguments), "--backend", "array"], catch_exceptions=False)


@pytest.fixture(scope="module")
def table():
    """The first rows are certain cases with the wrong label."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"noise": rng.normal(size=500), "plan": rng.choice(["basic", "<b>plus"], 500)})
    frame["usage"] = rng.normal(size=500)
    frame.loc[: FLIPPED_COUNT - 1, ["plan", "usage"]] = "basic", -1.5
    frame["churned"] = np.where(3 * frame.usage + 2 * (frame.plan != "basic") > 1, "yes", "no")
    frame.loc[: FLIPPED_COUNT - 1, "churned"] = "yes"
    return frame.round(3)


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("explain")
    table.to_csv(directory / "rows.csv", index=False)
    data = gn.load_data(directory / "rows.csv", target="churned")
    run = recipes.new_run(
        recipes.choose(data, members=3, validation_split=0.33, epochs=8), data, directory / "run", backend="array"
    )
    run.train(baselines="none")
    return run


def test_json_has_importances_and_attributions_that_add_up(run, table, tmp_path):
    table.drop(columns="churned")[10:13].to_csv(tmp_path / "new.csv", index=False)
    result = json.loads(run_explain(run.path, tmp_path / "new.csv", "--json").stdout)
    assert list(result["importance"]) == ["usage", "plan", "noise"]
    assert result["importance_intervals"]["usage"][0] > result["importance_intervals"]["noise"][1]
    assert set(result["effects"]["plan"]["values"]) == {"basic", "<b>plus"}
    totals = [row["base_value"] + sum(row["attributions"].values()) for row in result["rows"]]
    assert totals == pytest.approx(run.model.predict_proba(table[10:13])[:, 1], abs=1e-5)


def test_a_row_is_numbered_as_in_the_training_file(run, table):
    probability = run.model.predict_proba(table[20:21])[0, 0]
    assert f"Row 22: P(no) is {probability:.1%}" in run_explain(run.path, "--row", 22, "--class", "no").stdout
    assert "There is no row 999" in run_explain(run.path, "--row", 999).stderr


def test_the_report_ranks_columns_and_lists_the_flipped_labels(run):
    section = build_explanation_section(ReportSource(run))
    assert section["importance"].spec["params"][0]["value"] == ["usage", "plan", "noise"]
    assert "&lt;b&gt;plus" in section["effects"][1].to_svg()
    assert len(section["attributions"]) == 2
    rows = build_label_error_table(ReportSource(run))["rows"]
    assert {row[0] for row in rows[:FLIPPED_COUNT]} == {f"row {index + 2}" for index in range(FLIPPED_COUNT)}


def test_the_graph_of_an_ensemble_shows_one_member(run):
    chart = report.graph(run)
    lines = {box["name"]: box["lines"][1:] for box in chart.spec["data"][0]["values"]}
    _, input_count, unit_count = run.model.weights["dense_1/kernel"].shape
    assert lines["embedding"][-1] == f"size {input_count}"
    assert lines["dense_1"][-1] == f"{input_count}×{unit_count}"
    assert "average" not in lines
    assert "3 members" in chart.caption
    assert sorted(report.first_weights(run).spec["params"][0]["value"]) == ["noise", "plan", "usage"]


def test_an_estimator_is_explained_from_a_raw_frame(table):
    x, y = table.drop(columns="churned"), table.churned
    classifier = gn.TabularClassifier(members=2, max_iter=15, backend="array", random_state=0).fit(x[:200], y[:200])
    explanation = gn.explain(classifier, (x[200:], y[200:]), seconds=0.05)
    assert list(explanation.importance) == ["usage", "plan", "noise"]
    total = explanation.base_value + sum(explanation.attributions(x[:2]).values())
    assert total == pytest.approx(classifier.predict_proba(x[:2])[:, 1], abs=1e-5)
