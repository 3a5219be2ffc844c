"""Scores a model on the data that the caller of `diagnose` provides."""

from __future__ import annotations

from typing import Any

import numpy as np

from glassnet.graph.node import Array
from glassnet.metrics.sample_scores import compute_sample_accuracy
from glassnet.recording.model_source import DataPair, ModelSource
from glassnet.utils.providers import get_provider


def evaluate_holdout(source: ModelSource, data: DataPair) -> dict[str, float] | None:
    """The metrics that `DiagnosisContext` takes. `None` if there is no score, or `data` is the training data."""
    profile, labels = source.recording.facts, None
    if source.monitor:
        if (predictions := get_provider("evaluate_module")(source.monitor, data)) is None:
            return None
        metrics, targets, labels = predictions.compute_metrics(), predictions.targets, predictions.outputs.argmax(1)
    else:
        predictor = source.require_predictor()
        if source.estimator is None:
            metrics = predictor.evaluate(*data)
        elif profile.quantile:  # the estimator's `score` is R²
            metrics = predictor.evaluate(source.estimator.model_rows(data[0]), data[1])
        else:
            metrics = dict.fromkeys(["accuracy", "r2"], source.estimator.score(*data))
        if profile.training_score is None:
            return None
        model: Any = source.estimator or predictor
        targets, target = np.asarray(data[1]), predictor.objective.targets[0]
        if profile.target_std:
            targets = target.scale(targets.astype(np.float64).reshape(len(targets), -1))
        elif profile.is_imbalanced and targets.ndim == 1:
            labels = model.predict(data[0])
    if _is_training_data(source, targets):
        return None
    if profile.target_std:
        metrics["target_mean"] = targets.mean()
    elif profile.is_imbalanced and labels is not None:
        metrics["balanced_accuracy"] = compute_sample_accuracy(targets, labels, is_balanced=True).mean()
    return {name: float(value) for name, value in metrics.items()} | {"sample_count": len(targets)}


def _is_training_data(source: ModelSource, targets: Array) -> bool:
    """The recording has no samples, so this compares the number and the distribution of the targets."""
    profile, fit_summary = source.recording.facts, source.recording.setup
    if len(targets) != fit_summary.training_sample_count or fit_summary.validation_sample_count:
        return False
    if profile.target_std:  # the mean is exact only if the profile covers all samples
        tolerance = 1e-4 if profile.sample_count == len(targets) else 0.1
        return bool(abs(targets.mean() - (profile.target_mean or 0)) <= tolerance * profile.target_std)
    fractions = np.sort(np.unique(targets, return_counts=True, axis=0)[1]) / len(targets)
    expected = sorted(filter(None, profile.class_fractions))
    return len(fractions) == len(expected) and bool(np.allclose(fractions, expected))
