"""Rejects a hyperparameter that would have no effect on the data or the network."""

from __future__ import annotations

from collections.abc import Collection

from glassnet.data import Dataset
from glassnet.metrics.thresholds import parse_threshold
from glassnet.model.decisions import find_positive_index
from glassnet.networks.heads import LINKS
from glassnet.networks.recipe import Recipe
from glassnet.networks.scaler_statistics import compute_robust_scaler, needs_centering
from glassnet.networks.scaling import SCALING_METHODS
from glassnet.utils.validation import lookup_by_name, validate_float, validate_int

_REGRESSION_LOSSES = "squared_error, absolute_error, poisson or quantile"


def is_table(data: Dataset) -> bool:
    return data.train.x.ndim == 2


def validate_hyperparameters(recipe: Recipe, data: Dataset, names: Collection[str]) -> None:
    """Raises `ValueError` if one of `names`, the fields of `recipe` that the user has set, cannot take effect."""
    if recipe.has_regression_loss == bool(data.classes) and ("loss" in names or data.classes):
        losses = "cross_entropy or binary_cross_entropy" if data.classes else _REGRESSION_LOSSES
        raise ValueError(
            f"loss={recipe.loss!r} is incompatible with the task {data.task!r}. Use {losses}, or another task."
        )
    lookup_by_name("link", recipe.link, dict.fromkeys(LINKS))
    if recipe.members:
        _validate_ensemble(recipe, data)
    for name in names:
        if reason := find_conflict(name, recipe, data):
            raise ValueError(f"{name}={getattr(recipe, name)!r} would have no effect, because {reason}. Omit it.")
    if recipe.fine_tune and not (recipe.backbone and (data.validation or recipe.validation_split)):
        raise ValueError("fine_tune needs a backbone, and a validation set to decide whether its result is kept.")
    if not set(recipe.skips) <= set(range(block_count := len(recipe.stages) + len(recipe.hidden))):
        raise ValueError(f"skips={recipe.skips} must be indices below {block_count}, the number of hidden blocks.")
    if recipe.stop_step is not None:
        validate_int("stop_step", recipe.stop_step)
    for change in recipe.changes:
        validate_int("The step of a change", change.step, min_value=0)
        validate_float("The learning_rate of a change", change.learning_rate or 0)
        validate_float("The dropout of a change", change.dropout or 0, upper_bound=1)
    if recipe.threshold is not None:
        parse_threshold(recipe.threshold)
    if recipe.positive_class is not None and len(data.classes) == 2:
        find_positive_index(recipe.positive_class, data.classes, data.class_names)


def _validate_ensemble(recipe: Recipe, data: Dataset) -> None:
    for name in ("members", "embedding_size", "bins"):
        validate_int(name, getattr(recipe, name), min_value=2 if name == "bins" else 1)
    if not (is_table(data) or recipe.backbone):
        raise ValueError(f"members={recipe.members} applies to a table or to the head of a backbone. Omit it.")
    if field := find_unsupported_field(recipe):
        raise ValueError(f"An ensemble does not support {field}={getattr(recipe, field)!r}. Omit that, or members.")


def find_unsupported_field(recipe: Recipe) -> str | None:
    """Normalization would share weights among the members of an ensemble, and embeddings need scaled features."""
    if recipe.members and recipe.normalization != "none":
        return "normalization"
    if recipe.members and recipe.skips:
        return "skips"
    if recipe.members and recipe.fine_tune:  # the shared backbone would train on each member's held-out samples
        return "fine_tune"
    return "scaling" if recipe.members and recipe.scaling == "none" else None


def find_conflict(name: str, recipe: Recipe, data: Dataset) -> str | None:
    """Returns why the field `name` of `recipe` cannot take effect on `data`, if it cannot."""
    value = getattr(recipe, name)
    if not value or value in ("none", "linear"):  # a disabled hyperparameter never conflicts with the data
        return None
    compute_scaler = lookup_by_name("scaling", recipe.scaling, SCALING_METHODS)
    has_holdout = data.validation or recipe.validation_split
    match name:
        case "scaling" | "gain_pace" if data.is_images:
            return "it applies to a table's features, and this data is images"
        case "gain_pace" if compute_scaler is None:
            return "it applies to scaled features, and scaling is 'none'"
        case "gain_pace" if compute_scaler is compute_robust_scaler and not recipe.members:
            if not needs_centering(data.train.x, compute_robust_scaler(data.train.x)):
                return "it does not apply to wide rows of mostly zeros"
        case "augment" | "stages" if not data.is_images:
            return "it applies to images, and this data has none"
        case "label_smoothing" | "class_weight" if not data.classes:
            return "it applies to classes, and this is a regression"
        case "backbone_directory" if not recipe.backbone:
            return "this network has no backbone"
        case "fine_tune_epochs" | "fine_tune_learning_rate" if not recipe.fine_tune:
            return "it applies with fine_tune"
        case "link" if value != "identity" and data.classes:
            return "it applies to a regression"
        case "clip_targets" if data.classes or not is_table(data):
            return "it applies to a regression on a table"
        case "link" if value != "log" and recipe.loss == "poisson":
            return "loss='poisson' always has the link 'log'"
        case "quantile" if recipe.loss != "quantile":
            return "it applies to loss='quantile'"
        case "embedding_size" | "bins" if not recipe.members or recipe.backbone:
            return "it applies to the embeddings of a table's ensemble, and this network has none"
        case "early_stopping" if not recipe.keep_best:
            return "it applies with keep_best"
        case "dropout" if not recipe.hidden:
            return "dropout follows each hidden dense layer, and this network has none"
        case "activation" | "normalization" if not (recipe.hidden or recipe.stages):
            return "this network has no hidden layer"
        case "validation_split" if data.validation:
            return "the data has its own validation set"
        case "keep_best" if not has_holdout:
            return "there is no validation set to select the best weights on"
        case "threshold" | "positive_class" if len(data.classes) != 2:
            return "it applies to a classification with two classes"
        case "threshold" if isinstance(parse_threshold(value), str) and not has_holdout:
            return "there is no validation set to select the threshold on"
        case "plots_test" if not data.test:
            return "there is no test set"
    return None
