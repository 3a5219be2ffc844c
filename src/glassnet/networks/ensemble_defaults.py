"""The default hyperparameters of the table ensemble, which depend on the data's size and on its target."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glassnet.data import Dataset
from glassnet.graph.node import Array
from glassnet.networks.recipe import Recipe
from glassnet.networks.target_outliers import clip_dataset_targets

ENSEMBLE_NAME = "default ensemble"
_MIN_SKEWNESS = 0.75
_MAX_MEAN_RATIOS = {"log": 5.0, "nonnegative": 100.0}  # to the standard deviation; beyond, 0 is irrelevant
_MIN_SPLIT_SAMPLE_COUNT = 50
_MAX_FOLD_FRACTION, _MAX_FOLD_SIZE = 1 / 8, 1_000  # larger folds would only slow the evaluations
_UNVALIDATED_STEP_COUNT = 256
_MAX_NARROW_COLUMN_COUNT = 100


class _SizeClass(NamedTuple):
    min_sample_count: int
    members: int
    hidden: tuple[int, ...]
    bins: int
    batch_size: int
    learning_rate: float
    step_count: int
    """The limit if early stopping does not end the training sooner."""


# With more samples, a member's capacity matters more than the variance that further members remove.
_SIZE_CLASSES = (
    _SizeClass(200_000, 4, (256, 128), 110, 512, 0.006, 0),
    _SizeClass(8_000, 8, (128, 64), 110, 256, 0.008, 2048),
    _SizeClass(2_000, 8, (128, 64), 46, 128, 0.005, 1536),
    _SizeClass(0, 8, (128, 64), 46, 64, 0.005, 1024),
)


def build_ensemble_recipe(data: Dataset, *, clip_targets: bool = True) -> Recipe:
    sample_count = len(data.train)
    size = next(size for size in _SIZE_CLASSES if sample_count >= size.min_sample_count)
    is_split = sample_count >= _MIN_SPLIT_SAMPLE_COUNT
    step_count = size.step_count if is_split or data.validation else _UNVALIDATED_STEP_COUNT
    recipe = Recipe(
        ENSEMBLE_NAME,
        members=size.members,
        bins=size.bins,
        scaling="robust",
        gain_pace=10.0,
        hidden=size.hidden,
        dropout=0.1 if data.classes else 0.05,
        init="he",
        output_init="normal:0.03",
        optimizer="adamw",
        optimizer_settings={"beta2": 0.95, "weight_decay": 0.03},
        learning_rate=size.learning_rate,
        average=0.999,
        batch_size=size.batch_size,
        epochs=max(round(step_count / math.ceil(sample_count / size.batch_size)), _get_min_epochs(sample_count)),
        validation_split=float(f"{min(_MAX_FOLD_FRACTION, _MAX_FOLD_SIZE / sample_count):.3g}") if is_split else 0.0,
        keep_best=True,
        early_stopping=True,
    )
    column_count = len(data.preprocessing.used_columns) or data.preprocessing.shape[0]
    if column_count > _MAX_NARROW_COLUMN_COUNT:
        # The first dense layer dominates the time, and each of its units changes by the sum of many updates.
        embedding_size = max(recipe.embedding_size * _MAX_NARROW_COLUMN_COUNT // column_count, 1)
        recipe = replace(recipe, embedding_size=embedding_size, bins=14, learning_rate=0.003)
    if data.classes:
        return replace(recipe, label_smoothing=0.02)
    recipe = replace(recipe, clip_targets=clip_targets)
    link = select_link(clip_dataset_targets(recipe, data).train.y)
    return replace(recipe, link=link, loss="poisson" if link == "log" else "squared_error")


def _get_min_epochs(sample_count: int) -> int:
    """Falls from 10 to 3 as the table grows from 100,000 to a million rows."""
    return min(max(round(math.sqrt(1e7 / sample_count)), 3), 10)


def select_link(y: Array) -> str:
    """Returns "log" for right-skewed targets without a negative value, and "nonnegative" for others without one."""
    if y.min() < 0 or y.min() == y.max():
        return "identity"
    values = y.reshape(len(y), -1) / y.max()  # so that no power overflows
    mean, std = values.mean(0), values.std(0)
    is_skewed = np.mean((values - mean) ** 3, 0) > _MIN_SKEWNESS * std**3
    if np.all(is_skewed & (mean < _MAX_MEAN_RATIOS["log"] * std)):
        return "log"
    return "nonnegative" if np.all(mean < _MAX_MEAN_RATIOS["nonnegative"] * std) else "identity"
