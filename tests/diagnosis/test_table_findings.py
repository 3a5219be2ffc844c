"""The findings for grouped rows, for a table of one column, and for a quantile regression."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import d2_pinball_score

import glassnet as gn
from glassnet import nn, optim, recipes

pytestmark = pytest.mark.slow

OPTIONS = {"members": 2, "backend": "array"}
VALUES, NOISE = np.random.default_rng(0).normal(size=(2, 400))
CATEGORIES = np.random.default_rng(1).choice(list("abc"), 400)


def list_kinds(model, **options):
    return [finding.kind for finding in gn.diagnose(model, **options)]


@pytest.mark.parametrize("feature_count", [3, 50])
def test_group_effects_are_not_underfitting(feature_count, tmp_path):
    rng, groups = np.random.default_rng(3), np.repeat(np.arange(40), 15)
    x = rng.normal(size=(40, feature_count))[groups] + 0.1 * rng.normal(size=(600, feature_count))
    y = 3 * rng.normal(size=40)[groups] + rng.normal(size=600)
    regressor = gn.TabularRegressor(**OPTIONS).fit(x, y, groups=groups)
    regressor.model_.save(tmp_path / "model.safetensors")
    for model in (regressor, tmp_path / "model.safetensors"):
        assert not gn.diagnose(model).is_healthy
        assert set(list_kinds(model)) <= {"too_little_data", "overfitting"}


def test_undertrained_model_of_grouped_rows_is_still_reported():
    regressor = gn.TabularRegressor(learning_rate_init=1e-7, max_iter=5, **OPTIONS)
    regressor.fit(np.c_[VALUES, NOISE], VALUES + 0.5 * NOISE, groups=np.arange(400) // 10)
    assert list_kinds(regressor)[0] == "learning_rate_too_low"


@pytest.mark.parametrize(
    ("table", "y"),
    [
        ({"kind": CATEGORIES, "row_id": np.arange(400)}, 5.0 * (CATEGORIES == "a") + 0.01 * NOISE),
        ({"value": np.where(NOISE > 1, np.nan, VALUES)}, np.where(NOISE > 1, 0, 2 * VALUES)),
        ({"date": np.datetime64("2020-01-01") + np.arange(400)}, 2.0 * np.arange(400) + NOISE),
        ({"price": np.exp(VALUES).round(2)}, VALUES + 0.3 * NOISE),
        ({"a": VALUES * (NOISE < 1), "b": NOISE * (NOISE < 1)}, VALUES + NOISE),
    ],
    ids=["category", "missing", "date", "rounded", "zero rows"],
)
def test_narrow_table_has_no_leakage(table, y):
    assert "leakage" not in list_kinds(gn.TabularRegressor(max_iter=5, **OPTIONS).fit(table, y))


def test_leaking_category_is_scored_and_dropped_as_one_column():
    frame = pd.DataFrame({"noise": NOISE, "kind": CATEGORIES})
    classifier = gn.TabularClassifier(max_iter=10, **OPTIONS).fit(frame, CATEGORIES == "a")
    assert "x = x.drop(columns='kind')" in gn.diagnose(classifier)[0].advice
    assert classifier.model_.recording.facts.score_without_leakage < 0.75


@pytest.mark.parametrize("quantile", [0.1, 0.95])
def test_quantile_regression_is_judged_by_d2(quantile, tmp_path, capsys):
    x, y = VALUES[:, None], VALUES + NOISE
    model = gn.Model(nn.Dense(1), nn.quantile_loss(quantile), optim.Adam(0.05), seed=0, backend="array")
    model.fit(x, y, epochs=20, validation_split=0.5, verbose=True)
    assert "val d2" in (progress := capsys.readouterr().err)
    assert "r2" not in progress
    assert gn.diagnose(model).is_healthy
    model.save(tmp_path / "model.safetensors")
    weights = np.abs(NOISE)
    expected = d2_pinball_score(y, model.predict(x), alpha=quantile, sample_weight=weights)
    assert gn.load(tmp_path / "model.safetensors").evaluate(x, y, weights)["d2"] == pytest.approx(expected, abs=1e-3)
    assert "Validation D²" in gn.write_report(model, tmp_path / "report.html").read_text("utf-8")


def test_undertrained_quantile_run_is_reported_with_d2(tmp_path):
    data = gn.load_data({"a": VALUES, "b": NOISE, "y": 2 * VALUES + NOISE}, target="y")
    recipe = recipes.choose(data, hidden=(16,), loss="quantile", quantile=0.9, learning_rate=1e-7, epochs=5)
    run = recipes.new_run(recipe, data, tmp_path / "run", backend="array")
    run.train()
    finding = gn.diagnose(run, experiments=True)[0]
    assert finding.kind == "learning_rate_too_low"
    assert "D²" in finding.evidence
    assert 0.5 < max(trial.score or 0 for trial in finding.trials) < 1
