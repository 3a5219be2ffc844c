"""Fits a linear model and gradient boosting to a run's training data, and compares them with its network."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

from glassnet.baselines.boosting import DEFAULT_ROUND_COUNT, predict_with_boosting
from glassnet.baselines.budget import ProblemSize, plan_boosting, plan_linear_model
from glassnet.baselines.linear import MAX_CATEGORY_COUNT, predict_with_linear_model
from glassnet.baselines.problem import BaselineProblem, count_outputs
from glassnet.baselines.process import start_worker
from glassnet.data import Dataset
from glassnet.graph.node import Array
from glassnet.metrics.comparison import compare_predictions
from glassnet.metrics.formatting import SCORE_TITLES, format_score
from glassnet.metrics.scoring import Scores, compute_scores
from glassnet.metrics.thresholds import DecisionRule
from glassnet.networks import Recipe
from glassnet.networks.cost import estimate_array_backend_seconds
from glassnet.runs.manifest import BaselineMode, BaselineSummary

_MIN_BUDGET_SECONDS = 0.9  # of one core, mostly while the compiler leaves the others idle
_BUDGET_SAMPLE_SECONDS = 1.5e-6  # a fraction of what reading a row and training on it take
_BUDGET_FRACTION = 0.025  # of the array backend's training time, which is about a tenth of the compiled code's
_LINEAR_BUDGET_FRACTION = 0.2
_TITLES = {"linear": "The linear model", "boosting": "Gradient boosting"}


BaselinePredictions = list[tuple[BaselineSummary, Array | None]]
"""Each model's test predictions, as `compute_scores` takes them, or `None` if it was not fitted."""


@contextmanager
def start_baselines(recipe: Recipe, data: Dataset, mode: BaselineMode) -> Iterator[Callable[[], BaselinePredictions]]:
    """Starts to fit the models in the background, and yields a function that waits for their predictions."""
    if mode == "none" or not data.test or data.train.x.ndim != 2 or data.train.y.ndim != 1:
        yield list
        return
    summaries, jobs = _plan_jobs(recipe, data, mode)
    with start_worker(list(jobs.values())) if jobs else nullcontext(list) as wait_for_results:

        def collect_predictions() -> BaselinePredictions:
            results = dict(zip(jobs, wait_for_results(), strict=True))
            return [
                (replace(summary, description=f"not fitted: {result}"), None)
                if isinstance(result := results.get(summary.name), str)
                else (summary, result)
                for summary in summaries
            ]

        yield collect_predictions


def _plan_jobs(
    recipe: Recipe, data: Dataset, mode: BaselineMode
) -> tuple[list[BaselineSummary], dict[str, Callable[[], Array]]]:
    sample_count = len(data.train) + len(data.validation or ())
    linear_count, boosting_count, round_count = sample_count, sample_count, DEFAULT_ROUND_COUNT
    if mode == "auto":
        seconds, size = _compute_budget_seconds(recipe, data), _measure_problem(data, sample_count)
        linear_count = plan_linear_model(size, seconds * _LINEAR_BUDGET_FRACTION)
        round_count, boosting_count = plan_boosting(size, seconds * (1 - _LINEAR_BUDGET_FRACTION))
    rounds = "" if round_count == DEFAULT_ROUND_COUNT else f", cut to {round_count} rounds"
    quantile = recipe.predicted_quantile
    models: dict[str, tuple[Callable[[BaselineProblem], Array], int, str]] = {
        "linear": (predict_with_linear_model, linear_count, f"{'logistic' if data.classes else 'ridge'} regression"),
        "boosting": (partial(predict_with_boosting, round_count=round_count), boosting_count, f"LightGBM{rounds}"),
    }
    problems = {count: _build_problem(data, count, quantile) for count in {linear_count, boosting_count} - {0}}
    summaries, jobs = [], dict[str, Callable[[], Array]]()
    for name, (predict, count, description) in models.items():
        if count:
            jobs[name] = partial(predict, problems[count])
            description += f", on a subsample of {count:,} of {sample_count:,} rows" if count < sample_count else ""
        else:
            description = "not fitted: it would take too long without --baselines full"
        summaries.append(BaselineSummary(name, description))
    return summaries, jobs


def _measure_problem(data: Dataset, sample_count: int) -> ProblemSize:
    columns, feature_count = data.preprocessing.used_columns, data.train.x.shape[1]
    return ProblemSize(
        sample_count,
        len(data.test or ()),
        count_outputs(len(data.classes)),
        feature_count + sum(min(len(column.rare_categories), MAX_CATEGORY_COUNT) for column in columns),
        min(feature_count, 2 * len(columns) or feature_count),
    )


def _build_problem(data: Dataset, sample_count: int, quantile: float | None) -> BaselineProblem:
    """Draws `sample_count` of the training and validation samples."""
    assert data.test
    parts = [data.train, *([data.validation] if data.validation else [])]
    is_selected = np.random.default_rng(0).permutation(sum(map(len, parts))) < sample_count
    selections = list(zip(parts, np.split(is_selected, [len(data.train)]), strict=False))
    x = np.concatenate([part.x[mask] for part, mask in selections])
    y = data.preprocessing.target.to_indices(np.concatenate([part.y[mask] for part, mask in selections]))

    # A column's rare categories share one feature, which holds a fraction of their capacity.
    test_x, categorical_indices, start = np.array(data.test.x), [], 0
    for column in data.preprocessing.used_columns:
        if column.rare_categories:
            categorical_indices.append(index := start + len(column.categories))
            x[:, index] *= column.rare_capacity
            test_x[:, index] *= column.rare_capacity
        start += len(column.features)
    return BaselineProblem(x, y, test_x, len(data.classes), tuple(categorical_indices), quantile)


def _compute_budget_seconds(recipe: Recipe, data: Dataset) -> float:
    processed_count, output_count = recipe.count_processed_samples(len(data.train)), len(data.classes) or 1
    # One input for each column, since an estimate for one-hot features would be far above an embedding's time.
    shape = (len(data.preprocessing.used_columns) or data.train.x.shape[1],)
    seconds = estimate_array_backend_seconds(replace(recipe, epochs=1), processed_count, shape, output_count)
    return max(seconds * _BUDGET_FRACTION, _MIN_BUDGET_SECONDS + len(data.train) * _BUDGET_SAMPLE_SECONDS)


def compare_baselines(
    baselines: BaselinePredictions,
    recipe: Recipe,
    y: Array,
    predictions: Array,
    groups: Array | None,
    rule: DecisionRule,
    network_scores: Scores,
) -> tuple[Scores, tuple[BaselineSummary, ...]]:
    """Returns the baselines' scores and verdicts. The arrays and `rule` are those that gave `network_scores`."""
    scores, summaries = Scores(), []
    metric, quantile = _select_comparison_metric(recipe, network_scores), recipe.predicted_quantile
    for summary, baseline_predictions in baselines:
        if baseline_predictions is not None:
            # The network's threshold does not suit another model's probabilities.
            baseline_scores = compute_scores(
                y, baseline_predictions, groups, replace(rule, threshold=None), quantile=quantile
            )
            scores |= baseline_scores.add_prefix(f"{summary.name}_")
            values = baseline_scores.values.get(metric, math.nan), network_scores.values.get(metric, math.nan)
            # On constant regression targets, only rounding errors would decide.
            if all(map(math.isfinite, values)) and (predictions.ndim > y.ndim or np.ptp(y) > 0):
                is_better, is_significant = compare_predictions(
                    metric, y, baseline_predictions, predictions, groups, quantile or 0.5
                )
                if is_better and format_score(metric, values[0]) != format_score(metric, values[1]):
                    verdict = _format_verdict(summary.name, metric, values, is_significant)
                    summary = replace(summary, verdict=verdict, is_significant=is_significant)
                if metric == "auc":
                    summary = replace(summary, description=f"{summary.description}; compared by AUC")
        summaries.append(summary)
    return scores, tuple(summaries)


def _select_comparison_metric(recipe: Recipe, network_scores: Scores) -> str:
    if "pinball_loss" in network_scores.values:
        return "pinball_loss"
    if "rmse" in network_scores.values:
        return "rmse" if recipe.predicted_quantile is None else "mae"
    # A threshold or class weights give up accuracy on purpose.
    return "accuracy" if recipe.threshold is None and recipe.class_weight in (None, "none") else "auc"


def _format_verdict(name: str, metric: str, values: tuple[float, float], is_significant: bool) -> str:
    comparison = " against ".join(format_score(metric, value) for value in values)
    outcome = "beats the network" if is_significant else "is ahead of the network, but within the noise"
    return f"{_TITLES[name]} {outcome}: {SCORE_TITLES[metric]} {comparison}."
