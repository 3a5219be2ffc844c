"""The titles and number formats of scores, which the terminal and the report share."""

from __future__ import annotations

from collections.abc import Collection

from glassnet.metrics.confidence import ConfidenceInterval
from glassnet.utils.text import format_number

SCORE_TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "auc": "AUC",
    "average_precision": "average precision",
    "calibration_error": "calibration error",
    "pinball_loss": "pinball loss",
    "coverage": "coverage",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
}
"""In the order of display."""


def list_displayed_scores(names: Collection[str]) -> list[str]:
    """R², RMSE and MAE would penalize the prediction of a quantile for its intended offset, so they are omitted."""
    if "pinball_loss" in names:
        return ["pinball_loss", "coverage"]
    return [name for name in SCORE_TITLES if name in names]


def select_main_scores(names: Collection[str]) -> list[str]:
    """Returns those of `names`, such as "val_r2", that are an accuracy, a D², or an R² for which there is no D²."""
    return [
        name
        for name in names
        if name.endswith(("accuracy", "d2")) or (name.endswith("r2") and f"{name.removesuffix('r2')}d2" not in names)
    ]


def describe_constant_prediction(quantile: float | None) -> str:
    return {None: "always the mean", 0.5: "always the median"}.get(quantile, f"always the {quantile} quantile")


def format_score(name: str, value: float) -> str:
    """`name` may have a prefix, as in "val_accuracy"."""
    if name.endswith(("accuracy", "coverage")) or name in ("precision", "recall"):
        return f"{value:.2%}"
    if name.endswith(("auc", "average_precision", "calibration_error", "f1", "r2", "d2")) and abs(value) < 10:
        return f"{round(value, 4) + 0:.4f}"  # adding 0 turns -0.0 into 0.0
    return format_number(value)


def format_interval(name: str, interval: ConfidenceInterval) -> str:
    return " to ".join(format_score(name, limit) for limit in interval)
