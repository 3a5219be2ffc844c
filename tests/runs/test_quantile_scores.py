"""A model of a quantile is scored by its pinball loss, against baselines that predict the same quantile."""

import numpy as np
import pytest
from sklearn.metrics import mean_pinball_loss

import glassnet as gn
from glassnet import recipes
from glassnet.baselines.boosting import predict_with_boosting
from glassnet.baselines.linear import predict_with_linear_model
from glassnet.baselines.problem import BaselineProblem
from glassnet.cli.score_display import format_run_scores
from glassnet.metrics.scoring import compute_scores
from glassnet.metrics.thresholds import DEFAULT_DECISION_RULE
from glassnet.runs.baselines import compare_baselines
from glassnet.runs.manifest import BaselineSummary


def generate_samples(count):
    x, noise = np.random.default_rng(0).normal(size=(2, count))
    return x[:, None], 2 * x + noise


@pytest.mark.parametrize("cv", [None, 2])
def test_run_shows_the_pinball_loss_and_the_coverage(tmp_path, cv):
    x, y = generate_samples(100)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    data = gn.load_data(tmp_path / "data.npz", test_fraction=0 if cv else 0.2)
    recipe = recipes.choose(data, hidden=(), epochs=2, loss="quantile", quantile=0.9)
    run = recipes.new_run(recipe, data, tmp_path / "run", backend="array", cv=cv)
    run.train(baselines="none")

    samples, outputs = run.load_out_of_fold() or (data.test, run.test_outputs)
    assert run.results["test_pinball_loss"] == pytest.approx(mean_pinball_loss(samples.y, outputs, alpha=0.9))
    assert run.results["test_coverage"] == np.mean(samples.y <= outputs.ravel())
    lower, upper = run.scores.intervals["test_pinball_loss"]
    assert lower < run.results["test_pinball_loss"] < upper
    assert run.results["baseline_coverage"] > 0.7
    text = "\n".join(format_run_scores(run))
    assert "pinball loss" in text
    assert "always the 0.9 quantile" in text
    assert "r2" not in text


def test_baselines_predict_the_quantile():
    x, y = generate_samples(2000)
    problem = BaselineProblem(x[:1000], y[:1000], x[1000:], 0, quantile=0.9)
    assert np.mean(y[1000:] <= predict_with_linear_model(problem)) == pytest.approx(0.9, abs=0.03)
    assert np.mean(y[1000:] <= predict_with_boosting(problem, 40)) == pytest.approx(0.9, abs=0.1)  # it overfits


def get_verdict(recipe, y, baseline_predictions, predictions):
    baselines = [(BaselineSummary("linear", ""), baseline_predictions)]
    scores = compute_scores(y, predictions, quantile=recipe.predicted_quantile)
    _, (summary,) = compare_baselines(baselines, recipe, y, predictions, None, DEFAULT_DECISION_RULE, scores)
    return summary.verdict


def test_pinball_loss_decides_the_verdict():
    x, y = generate_samples(500)
    recipe, means = recipes.Recipe("quantile", loss="quantile", quantile=0.9), 2 * x[:, 0]
    assert get_verdict(recipe, y, means, means + 1.28) is None
    assert get_verdict(recipe, y, means + 1.28, means).startswith("The linear model beats the network: pinball loss")


def test_rounding_errors_give_no_verdict():
    recipe, (x, y) = recipes.Recipe("mean", loss="squared_error"), generate_samples(50)
    assert get_verdict(recipe, y, x[:, 0], (1 - 1e-7) * x[:, 0]) is None
    y = np.full(50, 3.5)
    assert get_verdict(recipe, y, y, y + 2e-7) is None
