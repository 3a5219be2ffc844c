"""Trains and scores the folds of cross-validation, and derives the recipe of the final model from them."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from glassnet.backends.execution_config import ExecutionConfig
from glassnet.data import Dataset, Part
from glassnet.data.folds import load_fold, split_folds
from glassnet.data.split_plan import reassign_time_blocks
from glassnet.graph.node import Array
from glassnet.metrics import compute_baseline_metrics
from glassnet.metrics.baseline import compute_constant_prediction
from glassnet.metrics.drift import widen_for_drift
from glassnet.metrics.regression import compute_regression_metrics
from glassnet.metrics.scoring import Scores, compute_scores
from glassnet.metrics.thresholds import DecisionRule
from glassnet.networks import Recipe, fit, make_model
from glassnet.networks.calibration import calibrate_model
from glassnet.networks.holdout import predict_holdout
from glassnet.runs.baselines import (
    BaselinePredictions,
    compare_baselines,
    start_baselines,
)
from glassnet.runs.cluster import map_unordered
from glassnet.runs.manifest import BaselineMode, CrossValidation, FoldSummary
from glassnet.training import DivergenceError
from glassnet.training.scoring import convert_outputs
from glassnet.utils.atomic_write import write_atomically


@dataclass(frozen=True)
class _FoldResult:
    summary: FoldSummary
    outputs: Array
    predictions: Array
    """As `compute_scores` takes them."""
    rule: DecisionRule
    best_step_fraction: float
    baselines: BaselinePredictions


def cross_validate(
    recipe: Recipe,
    data: Dataset,
    fold_count: int,
    output_path: Path,
    *,
    seed: int,
    execution: ExecutionConfig,
    baseline_mode: BaselineMode,
    client: Any,
    on_fold: Callable[[FoldSummary], object],
) -> tuple[CrossValidation, Recipe]:
    """Returns the scores and the recipe to train on all samples, and writes the out-of-fold outputs.

    If `data` has a test set, the scores are validation scores, and the baselines are left to the test set.
    """
    fold_indices = split_folds(data, fold_count)
    tasks = ((number, load_fold(data, indices)) for number, indices in enumerate(fold_indices, 1))
    train_fold = partial(train_glassnet_fold, recipe, seed, execution, "none" if data.test else baseline_mode)
    results = []
    for result in map_unordered(train_fold, tasks, client):
        on_fold(result.summary)
        results.append(result)
    results.sort(key=lambda result: result.summary.number)

    indices = np.concatenate([fold["test"] for fold in fold_indices])
    order = np.argsort(indices)

    def pool(arrays: Sequence[Any]) -> Array:
        return np.concatenate(arrays)[order]

    scored = reassign_time_blocks(data.train.take(indices[order]))
    y, predictions = data.preprocessing.target.to_indices(scored.y), pool([result.predictions for result in results])
    rule = replace(results[0].rule, threshold=None)
    quantile = recipe.predicted_quantile
    scores = compute_scores(y, predictions, scored.groups, rule, quantile=quantile)
    scores = widen_for_drift(scores, predictions, scored)
    summaries = tuple(result.summary for result in results)
    losses, sample_counts = zip(*((fold.scores["loss"], fold.sample_count) for fold in summaries), strict=True)
    scores |= Scores({"loss": statistics.fmean(losses, sample_counts)})
    if any(result.rule.threshold is not None for result in results):  # each fold has selected its own
        decisions = np.eye(2)[pool([result.rule.select_classes(result.predictions) for result in results])]
        scores |= compute_scores(y, decisions, scored.groups, replace(rule, threshold=0.5), include_ranking=False)

    pooled_baselines: BaselinePredictions = []
    for fold_baselines in zip(*(result.baselines for result in results), strict=True):
        failure = next((baseline for baseline in fold_baselines if baseline[1] is None), None)
        pooled_baselines.append(failure or (fold_baselines[-1][0], pool([array for _, array in fold_baselines])))
    baseline_scores, baselines = compare_baselines(
        pooled_baselines, recipe, y, predictions, scored.groups, rule, scores
    )
    if data.test:
        scores = scores.add_prefix("val_")
    else:
        scores = scores.add_prefix("test_") | _score_constant_baseline(data, fold_indices, quantile) | baseline_scores

    with write_atomically(output_path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, indices=indices[order], outputs=pool([result.outputs for result in results]))
    final_recipe = _build_final_recipe(recipe, statistics.median(result.best_step_fraction for result in results))
    return CrossValidation(fold_count, summaries, scores.values, scores.intervals, baselines), final_recipe


def read_out_of_fold(path: Path, data: Dataset) -> tuple[Part, Array]:
    """Returns the samples that cross-validation scored, and their outputs as `Model.activations` gives them."""
    with np.load(path) as arrays:
        return reassign_time_blocks(data.train.take(arrays["indices"])), arrays["outputs"]


def train_glassnet_fold(
    recipe: Recipe, seed: int, execution: ExecutionConfig, baseline_mode: BaselineMode, task: tuple[int, Dataset]
) -> _FoldResult:
    """Dask's dashboard labels the task with this function's name."""
    (number, data), error = task, None
    assert data.test
    model = make_model(recipe, data, seed=seed, **vars(execution))
    with start_baselines(recipe, data, baseline_mode) as wait_for_baselines:
        try:
            fit(model, replace(recipe, plots_test=False), data, record=False)
        except DivergenceError as divergence:
            error = divergence.event
        if data.classes:
            calibrate_model(model, recipe, data, predict_holdout(model, recipe, data) if recipe.threshold else None)
        outputs, target = model.activations(data.test.x), model.objective.targets[0]
        scores = model.evaluate(data.test.x, data.test.y, outputs=outputs)
        y, predictions = convert_outputs(target, data.test.y, outputs)
        if recipe.predicted_quantile is not None:
            scores |= compute_regression_metrics(y, predictions, recipe.predicted_quantile)
        summary = FoldSummary(number, len(data.test), scores, error)
        best_step_fraction = (model.history.best_step or model.step) / model.step if model.step else 1.0
        return _FoldResult(
            summary, outputs, predictions, target.decision_rule, best_step_fraction, wait_for_baselines()
        )


def _score_constant_baseline(
    data: Dataset, fold_indices: Sequence[Mapping[str, Array]], quantile: float | None
) -> Scores:
    """Each fold predicts the most common class, or the mean or `quantile`, of its own training samples."""
    targets = [(data.train.y[fold["train"]], data.train.y[fold["test"]]) for fold in fold_indices]
    if data.classes:
        accuracies = [compute_baseline_metrics(data.task, *pair)["accuracy"] for pair in targets]
        values = {"accuracy": statistics.fmean(accuracies, [len(test_y) for _, test_y in targets])}
    else:
        constants = [
            np.broadcast_to(compute_constant_prediction(train_y, quantile), test_y.shape) for train_y, test_y in targets
        ]
        values = compute_regression_metrics(
            np.concatenate([test_y for _, test_y in targets]), np.concatenate(constants), quantile
        )
    return Scores(values).add_prefix("baseline_")


def _build_final_recipe(recipe: Recipe, best_step_fraction: float) -> Recipe:
    """No samples are held out. In place of early stopping, training lasts as long as was best in the folds."""
    # An ensemble trains on all samples already, and fine-tuning needs held-out ones to decide whether it is kept.
    if not recipe.validation_split or recipe.members or recipe.fine_tune:
        return recipe
    recipe = replace(recipe, validation_split=0.0, keep_best=False)
    # A schedule now decays within the shorter run, which halves its mean learning rate.
    fraction = best_step_fraction if recipe.schedule == "constant" else min(1.0, 2 * best_step_fraction)
    if recipe.steps:
        return replace(recipe, steps=math.ceil(recipe.steps * fraction))
    return replace(recipe, epochs=max(1, round(recipe.epoch_count * fraction)))
