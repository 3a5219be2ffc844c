"""Clips the few extreme regression targets that would otherwise dominate the loss and the scaling of all others."""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np

from glassnet.data import Dataset, Part
from glassnet.graph.node import Array
from glassnet.networks.recipe import Recipe
from glassnet.utils.text import format_count, format_number

_MIN_SAMPLE_COUNT = 30  # of targets other than the median
_MIN_OUTLIER_LIMIT, _MAX_OUTLIER_LIMIT, _SAMPLES_PER_OUTLIER = 2, 10, 100
_MIN_GAP_RATIO = 4.0  # of an outlier's distance from the median to the largest distance of the other targets
_MIN_FEATURE_MARGIN = 0.5  # beyond the other samples' range, as a fraction of it
_MAX_CHANCE_PROBABILITY = 0.001


def clip_dataset_targets(recipe: Recipe, data: Dataset, *, warn: bool = False) -> Dataset:
    """Returns `data` as `recipe` trains on it. The test set is never changed."""
    if not recipe.clip_targets or data.classes or data.train.x.ndim != 2:
        return data

    def clip_split(split: Part) -> Part:
        return replace(split, y=clip_target_outliers(split.x, split.y, "clip_targets=False" if warn else None))

    return replace(data, train=clip_split(data.train), validation=data.validation and clip_split(data.validation))


def clip_target_outliers(x: Array, y: Array, opt_out: str | None = None) -> Array:
    """Returns `y`, with isolated outliers that no feature accounts for clipped to the range of the other targets.

    `x` has shape (sample_count, feature_count), and `y` has (sample_count,) or (sample_count, target_count).
    With `opt_out`, the setting that disables the clipping, a warning lists the outliers.
    """
    if not isinstance(x, np.ndarray):  # the check of the features would densify a sparse matrix
        return y
    clipped = y.copy()
    for targets in clipped.reshape(len(y), -1).T:
        indices = _find_isolated_targets(targets)
        if indices.size and (indices := _exclude_predictable_samples(x, indices)).size:
            inliers = np.delete(targets, indices)
            low, high = inliers.min(), inliers.max()
            if opt_out:
                values = "; ".join(map(format_number, np.sort(targets[indices])))
                warnings.warn(
                    f"The targets have {format_count(len(indices), 'outlier')} ({values}) that no feature accounts "
                    f"for. Training clips them to the range of the others, {format_number(low)} to "
                    f"{format_number(high)}. Check those rows, or set {opt_out} to train on them unchanged.",
                    stacklevel=2,
                )
            targets[indices] = targets[indices].clip(low, high)
    return clipped


def _find_isolated_targets(targets: Array) -> Array:
    """Returns the indices beyond the lowest gap among the targets that are furthest from the median."""
    distances = np.abs(targets - np.median(targets))
    if (sample_count := np.count_nonzero(distances)) < _MIN_SAMPLE_COUNT:
        return np.empty(0, np.intp)
    max_count = int(np.clip(sample_count // _SAMPLES_PER_OUTLIER, _MIN_OUTLIER_LIMIT, _MAX_OUTLIER_LIMIT))
    largest = np.sort(np.partition(distances, -max_count - 1)[-max_count - 1 :])
    is_gap = largest[1:] / _MIN_GAP_RATIO > largest[:-1]
    return np.flatnonzero(distances > largest[is_gap.argmax()]) if is_gap.any() else np.empty(0, np.intp)


def _exclude_predictable_samples(x: Array, indices: Array) -> Array:
    """Returns those of `indices` whose features are ordinary. An unusual sample may truly have an extreme target."""
    outlier_x, is_inlier = x[indices], np.ones((len(x), 1), bool)
    is_inlier[indices] = False
    # The samples may share a tail of one feature, such as a rare category, that chance would not put them all in.
    tail_fraction = min((x >= outlier_x.min(0)).mean(0).min(), (x <= outlier_x.max(0)).mean(0).min())
    if len(indices) > 1 and 2 * x.shape[1] * tail_fraction ** len(indices) < _MAX_CHANCE_PROBABILITY:
        return indices[:0]
    low, high = x.min(0, where=is_inlier, initial=x.max()), x.max(0, where=is_inlier, initial=x.min())
    margin = _MIN_FEATURE_MARGIN * (high - low)
    return np.asarray(indices[((low - margin <= outlier_x) & (outlier_x <= high + margin)).all(1)])
