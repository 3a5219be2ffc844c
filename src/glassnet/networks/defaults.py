"""Default recipes, which depend on the image size and the number of samples."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from glassnet.data import Dataset
from glassnet.networks.catalog import get
from glassnet.networks.ensemble_defaults import build_ensemble_recipe
from glassnet.networks.recipe import Recipe, Stage
from glassnet.networks.table_defaults import build_table_recipe
from glassnet.networks.transfer import build_transfer_recipe, select_backbone
from glassnet.networks.validation import is_table, validate_hyperparameters
from glassnet.utils.validation import lookup_by_name

_MAX_FINAL_FEATURE_MAP_SIZE = 7  # stages are added until the feature maps are no larger
_MIN_STRIDED_IMAGE_SIZE = 96  # from this size on, the first convolution has a stride of 2
_MAX_LOW_RESOLUTION = 32
_SMALL_DATASET_SIZE = 2_000
PLAIN_NETWORK_FIELDS = {"hidden", "normalization", "scaling"}


def choose(data: Dataset, recipe: str | None = None, model: str | None = None, **hyperparameters: Any) -> Recipe:
    """Returns the named recipe, or the default for `data`, overridden with the `hyperparameters` that are not `None`.

    `model` is "mlp" or "cnn". The default for images is "cnn", unless `hidden` is set. The default for a table is an
    ensemble, unless `model`, `hidden`, `normalization` or `scaling` is set without `members`. The default for photos is
    a pretrained backbone, unless `backbone` is "none", or `model` or a hyperparameter of the layers is set without it.
    """
    overrides = {name: value for name, value in hyperparameters.items() if value is not None}
    backbone = select_backbone(data, recipe, model, overrides)
    overrides.pop("backbone", None)
    if backbone:
        is_cnn = False
    elif model is not None:
        is_cnn = lookup_by_name("model", model, {"mlp": False, "cnn": True})
    elif recipe is not None:
        is_cnn = bool(get(recipe).stages)
    else:
        is_cnn = data.is_images and "hidden" not in overrides
    if is_cnn and not data.is_images:
        raise ValueError(
            f"A convolutional network needs images, but the samples have shape {data.train.x.shape[1:]}. "
            "Use the model 'mlp', or a recipe of dense layers."
        )
    if recipe is not None:
        base_recipe = get(recipe)
    elif backbone:
        base_recipe = build_transfer_recipe(backbone, data)
    elif is_table(data) and overrides.get("members", model is None and PLAIN_NETWORK_FIELDS.isdisjoint(overrides)):
        base_recipe = build_ensemble_recipe(data, clip_targets=overrides.get("clip_targets", True))
        if base_recipe.loss == "poisson" and overrides.get("link", "log") != "log":
            base_recipe = replace(base_recipe, loss="squared_error")
    else:
        base_recipe = _build_cnn_recipe(data) if is_cnn else _build_mlp_recipe(data, overrides)
    stages = (base_recipe.stages or _build_stages(data)) if is_cnn else ()
    result = replace(base_recipe, stages=stages).overridden(**overrides)
    validate_hyperparameters(result, data, overrides)
    return resolve_loss(result, data)


def resolve_loss(recipe: Recipe, data: Dataset) -> Recipe:
    """Returns `recipe` with the loss that it trains with on `data`."""
    return recipe if data.classes else replace(recipe, loss=recipe.regression_loss)


def _build_stages(data: Dataset) -> tuple[Stage, ...]:
    image_size = max(data.train.x.shape[1:3])
    filters = 16 if _is_small_high_resolution_dataset(data) else 32
    stages = [Stage(filters, 5, strides=2) if image_size >= _MIN_STRIDED_IMAGE_SIZE else Stage(filters)]
    feature_map_size = math.ceil(image_size / 2 / stages[0].strides)
    while feature_map_size > _MAX_FINAL_FEATURE_MAP_SIZE or len(stages) < 2:
        stages.append(Stage(min(2 * stages[-1].filters, 256)))
        feature_map_size = math.ceil(feature_map_size / 2)
    return tuple(stages)


def _is_small_high_resolution_dataset(data: Dataset) -> bool:
    """Such data scores higher with half the filters, 4 times the epochs and larger shifts, in the same time."""
    return len(data.train) < _SMALL_DATASET_SIZE and min(data.train.x.shape[1:3]) > _MAX_LOW_RESOLUTION


def _build_cnn_recipe(data: Dataset) -> Recipe:
    max_epochs, shift_divisor = (120, 8) if _is_small_high_resolution_dataset(data) else (30, 16)
    shift = min(data.train.x.shape[1:3]) // shift_divisor
    return replace(
        _build_image_recipe(data, total_sample_count=240_000, max_epochs=max_epochs),
        name="default cnn",
        hidden=(128,),
        normalization="batch",
        dropout=0.2,
        augment={"shift": shift, "fill": "edge"} if shift else {},
        learning_rate=0.004,
    )


def _build_mlp_recipe(data: Dataset, overrides: dict[str, Any]) -> Recipe:
    if not data.is_images:
        return build_table_recipe(data.train.x.shape, data.task, overrides.get("hidden"), overrides.get("activation"))
    return replace(
        _build_image_recipe(data, total_sample_count=600_000, max_epochs=60),
        name="default mlp",
        hidden=(256, 128),
        dropout=0.1 if data.task == "classification" else 0.0,
        learning_rate=0.003,
    )


def _build_image_recipe(data: Dataset, total_sample_count: int, max_epochs: int) -> Recipe:
    """`total_sample_count` is the approximate number of samples to train on, over all epochs."""
    sample_count = len(data.train)
    return Recipe(
        "default",
        optimizer="adamw",
        schedule="one-cycle",
        batch_size=32 if sample_count < 10_000 else 64,
        epochs=min(max(round(total_sample_count / sample_count), 3), max_epochs),
        validation_split=0.1 if sample_count >= 50 else 0.0,
    )
