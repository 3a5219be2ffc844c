"""Per-sample scores, of shape (sample_count,), whose mean is a metric. Paired comparisons of models need them."""

from __future__ import annotations

import numpy as np

from glassnet.graph.node import Array
from glassnet.metrics.regression import compute_constant_pinball_loss, compute_pinball_losses, compute_variance

MAX_RELATIVE_ERROR = 1e30
"""Replaces a squared error that is not finite, in units of the targets' variance."""


def compute_sample_accuracy(labels: Array, predictions: Array, *, is_balanced: bool = False) -> Array:
    """With `is_balanced`, the samples are weighted so that every class contributes equally."""
    _, class_indices, class_counts = np.unique(labels, return_inverse=True, return_counts=True)
    weights = len(labels) / len(class_counts) / class_counts[class_indices] if is_balanced else 1.0
    return np.asarray((predictions == labels) * weights)


def compute_sample_r2(targets: Array, predictions: Array) -> Array:
    """The mean is `compute_r2(targets, predictions)`, unless the targets are constant."""
    with np.errstate(all="ignore"):
        squared_errors = np.square(predictions.astype(np.float64).reshape(targets.shape) - targets)
        variance = max(compute_variance(targets).mean(), 1 / MAX_RELATIVE_ERROR)
        relative_errors = squared_errors.reshape(len(targets), -1).mean(1) / variance
    return np.asarray(1 - np.nan_to_num(relative_errors, nan=MAX_RELATIVE_ERROR, posinf=MAX_RELATIVE_ERROR))


def compute_sample_regression_scores(targets: Array, predictions: Array, quantile: float | None) -> Array:
    """The mean is R², or for the prediction of a `quantile` D²: the fraction of the pinball loss that is explained."""
    if quantile is None:
        return compute_sample_r2(targets, predictions)
    losses = compute_pinball_losses(targets, predictions.reshape(targets.shape), quantile)
    return 1 - losses / compute_constant_pinball_loss(targets, quantile)
