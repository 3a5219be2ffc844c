"""R², RMSE and MAE, and the scores of a quantile regression."""

from __future__ import annotations

import numpy as np

from glassnet.graph.node import Array

_MIN_LOSS = 1e-30


def compute_variance(targets: Array, weights: Array | None = None) -> Array:
    """Returns the variance of each output of `targets`, which has shape (sample_count, ...)."""
    if weights is None:
        return np.asarray(targets.var(0, np.float64))
    return np.asarray(np.average(np.square(targets - np.average(targets, 0, weights)), 0, weights))


def summarize_errors(mse: Array, mae: Array, variance: Array, scale: Array | float = 1.0) -> dict[str, float]:
    """Returns "r2", "rmse" and "mae" from each output's mean errors and variance, measured in units of `scale`.

    R² weights the outputs by their variance, so a nearly constant output cannot dominate it. As in scikit-learn,
    constant targets score 1 if they are predicted exactly, and 0 if not.
    """
    max_scale = float(np.abs(scale).max())
    relative_scale = np.abs(scale) / max_scale  # squaring the scale itself could overflow
    mean_mse, mean_variance = (float(np.mean(squares * relative_scale**2)) for squares in (mse, variance))
    return {
        "r2": 1 - mean_mse / mean_variance if mean_variance > 0 else float(mean_mse == 0),
        "rmse": mean_mse**0.5 * max_scale,
        "mae": float(np.mean(mae * relative_scale)) * max_scale,
    }


def compute_pinball_losses(targets: Array, predictions: Array, quantile: float) -> Array:
    """Returns each sample's mean loss, in the units of `targets`, which has shape (sample_count, ...)."""
    residuals = np.subtract(targets, predictions, dtype=np.float64).reshape(len(targets), -1)
    return np.asarray(np.maximum(quantile * residuals, (quantile - 1) * residuals).mean(1))


def compute_constant_pinball_loss(targets: Array, quantile: float, weights: Array | None = None) -> float:
    """Returns the mean loss of the best constant prediction. It is the denominator of D², and is never 0."""
    constant = np.quantile(targets, quantile, axis=0, method="inverted_cdf", weights=weights)
    return float(np.average(compute_pinball_losses(targets, constant, quantile), weights=weights)) or _MIN_LOSS


def compute_regression_metrics(targets: Array, predictions: Array, quantile: float | None = None) -> dict[str, float]:
    """Returns "r2", "rmse" and "mae". `predictions` must broadcast against `targets`, of shape (sample_count, ...).

    A `quantile` other than the median, which the MAE scores, adds "pinball_loss" and "coverage".
    """
    scale = float(np.abs(targets).max()) or 1.0
    errors = np.abs(np.subtract(predictions, targets, dtype=np.float64)) / scale
    variance = compute_variance(np.divide(targets, scale, dtype=np.float64))
    metrics = summarize_errors(np.square(errors).mean(0), errors.mean(0), variance, scale)
    if quantile is not None and quantile != 0.5:
        metrics["pinball_loss"] = float(compute_pinball_losses(targets, predictions, quantile).mean())
        metrics["coverage"] = float(np.mean(targets <= predictions))
    return metrics


def compute_r2(targets: Array, predictions: Array) -> float:
    return compute_regression_metrics(targets, predictions)["r2"]
