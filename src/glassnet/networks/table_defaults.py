"""The default hyperparameters for tables, which the command and the estimators share.

They derive from RealMLP (Holzmüller et al., 2024), and were selected on validation data.
"""

from __future__ import annotations

import math
from dataclasses import replace

from glassnet.data.labels import Task
from glassnet.networks.recipe import Recipe

BASE_TABLE_RECIPE = Recipe(
    "default mlp",
    scaling="robust",
    gain_pace=10.0,
    hidden=(128, 128),
    init="lecun",
    optimizer="adam",
    optimizer_settings={"beta2": 0.95},
    schedule="cosine",
    validation_split=0.1,
    keep_best=True,
)
"""The defaults that do not depend on the data."""

_DROPOUT_RATES = {"classification": 0.2, "regression": 0.1}
_NARROW_LAYER_WIDTH = 32  # a narrower layer has no redundancy for dropout, and needs larger weight updates
_MIN_DEEP_LAYER_COUNT = 4  # from this depth on, the initializer must match the activation
_MIN_WIDE_FEATURE_COUNT = 300
_MIN_LARGE_SAMPLE_COUNT = 10_000
_MIN_SPLIT_SAMPLE_COUNT = 50


def build_table_recipe(
    shape: tuple[int, ...], task: Task, hidden: tuple[int, ...] | None = None, activation: object = None
) -> Recipe:
    """Returns the defaults for training data of shape (sample_count, ...), adapted to `hidden` and `activation`."""
    sample_count, feature_count = shape[0], math.prod(shape[1:])
    hidden = BASE_TABLE_RECIPE.hidden if hidden is None else hidden
    is_large = sample_count >= _MIN_LARGE_SAMPLE_COUNT
    is_narrow = min(hidden, default=0) < _NARROW_LAYER_WIDTH
    is_linear = not hidden or activation in ("linear", "identity")
    learning_rate = 0.008 if is_large else 0.02 if is_narrow else 0.004
    l2 = min(60 / sample_count**1.5, 0.01)
    if feature_count >= _MIN_WIDE_FEATURE_COUNT:
        # A unit's output changes by the sum of its weight updates, and the network overfits sooner.
        learning_rate = learning_rate / 4 if is_narrow else 0.002
        l2 = max(l2, 20 / max(sample_count, 50_000))
    return replace(
        BASE_TABLE_RECIPE,
        scaling="standard" if is_linear else BASE_TABLE_RECIPE.scaling,  # a linear network cannot invert the soft clip
        hidden=hidden,
        init=BASE_TABLE_RECIPE.init if len(hidden) < _MIN_DEEP_LAYER_COUNT else None,
        dropout=0.0 if is_narrow else _DROPOUT_RATES[task],
        clip_targets=task == "regression",
        l2=l2,
        learning_rate=learning_rate,
        batch_size=256 if is_large else 128 if sample_count >= 2_000 else 64,
        epochs=min(max(round(1_600_000 / sample_count), 5), 60),
        validation_split=BASE_TABLE_RECIPE.validation_split if sample_count >= _MIN_SPLIT_SAMPLE_COUNT else 0.0,
    )
