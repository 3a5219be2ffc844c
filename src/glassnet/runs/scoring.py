"""The scores of a finished run: on its held-out samples, and on its test set beside the baselines."""

from __future__ import annotations

from glassnet.data import Dataset
from glassnet.graph.node import Array
from glassnet.metrics import compute_baseline_metrics
from glassnet.metrics.drift import widen_for_drift
from glassnet.metrics.scoring import Scores, compute_scores
from glassnet.model import Model
from glassnet.networks import Recipe
from glassnet.networks.holdout import HoldoutPredictions
from glassnet.runs.baselines import BaselinePredictions, compare_baselines
from glassnet.runs.manifest import BaselineSummary
from glassnet.training.fine_tuning_outcome import OUTCOME_KEY
from glassnet.training.scoring import convert_outputs, score_outputs


def score_holdout(model: Model, recipe: Recipe, holdout: HoldoutPredictions | None) -> Scores:
    """The keys start with "val_"."""
    saved_step = model.history.best_step or model.step
    evaluation = next(evaluation for evaluation in model.history.evaluations if evaluation.step == saved_step)
    scores = Scores({name: value for name, value in evaluation.metrics.items() if name.startswith("val_")})
    if (outcome := model.history.settings.get(OUTCOME_KEY)) and outcome["kept"]:
        scores = Scores(outcome["after"]).add_prefix("val_")
    if holdout is None:
        return scores
    target = model.objective.targets[0]
    holdout_scores = score_outputs(
        target, holdout.y, holdout.outputs, holdout.groups, include_ranking=False, quantile=recipe.predicted_quantile
    )
    return scores | holdout_scores.add_prefix("val_")


def score_test_set(
    model: Model, recipe: Recipe, data: Dataset, outputs: Array, baselines: BaselinePredictions
) -> tuple[Scores, tuple[BaselineSummary, ...]]:
    """`outputs` are the model's for `data.test`. The keys start with "test_", "baseline_" or a baseline's name."""
    assert data.test
    target, groups = model.objective.targets[0], data.test.groups
    y, predictions = convert_outputs(target, data.test.y, outputs)
    scores = compute_scores(y, predictions, groups, target.decision_rule, quantile=recipe.predicted_quantile)
    scores = widen_for_drift(scores, predictions, data.test)
    scores |= Scores(model.evaluate(data.test.x, data.test.y, outputs=outputs))
    constant_scores = Scores(compute_baseline_metrics(data.task, data.train.y, data.test.y, recipe.predicted_quantile))
    baseline_scores, summaries = compare_baselines(
        baselines, recipe, y, predictions, groups, target.decision_rule, scores
    )
    return scores.add_prefix("test_") | constant_scores.add_prefix("baseline_") | baseline_scores, summaries
