"""Builds and trains the model of a recipe, through the public API."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from glassnet import nn
from glassnet.backends import Backend
from glassnet.data import Dataset
from glassnet.data.config import SplitRule
from glassnet.data.split_plan import hold_out_validation
from glassnet.graph.node import Array
from glassnet.model import Model
from glassnet.networks.catalog import RECIPES
from glassnet.networks.changes import ChangeScheduler, DelayedDropout
from glassnet.networks.heads import (
    INVERSE_TEMPERATURE,
    Head,
    add_prior_and_temperature,
    build_classification_head,
    fit_regression_head,
)
from glassnet.networks.holdout import predict_holdout
from glassnet.networks.recipe import Recipe
from glassnet.networks.scaling import FeatureScale, FeatureScaling, fit_feature_scaling
from glassnet.networks.table_ensemble import assign_member_folds, build_ensemble_layers
from glassnet.networks.target_outliers import clip_dataset_targets
from glassnet.networks.temperature import TemperatureCalibration
from glassnet.networks.transfer import build_backbone_layers
from glassnet.networks.validation import validate_hyperparameters
from glassnet.nn.activations import NodeFunction, as_activation
from glassnet.nn.ensemble import MemberAverage, MemberBroadcast, MemberDense
from glassnet.nn.initializers import Initializer, as_initializer, get_default_initializer
from glassnet.training import Callback, EarlyStopping, History, Run
from glassnet.training.ensemble_stopping import EnsembleStopping
from glassnet.training.fit_config import EvaluationInterval
from glassnet.utils.validation import lookup_by_name

NORMALIZATIONS = {"none": None, "batch": nn.BatchNorm, "layer": nn.LayerNorm}
_HEAD_EVALUATION_COUNT = 12
_CLASS_WEIGHTS: dict[str, Any] = {"none": None, "balanced": "balanced"}
_NORMAL_INITIALIZERS = {"normal": nn.normal, "truncated_normal": nn.truncated_normal}


def make_model(
    recipe: Recipe,
    data: Dataset,
    *,
    network: NodeFunction | None = None,
    seed: int = 0,
    backend: Backend | None = None,
    threads: int | None = None,
    **options: Any,
) -> Model:
    """Builds an untrained model for `data`, which includes the scaling of its features and targets.

    `network` replaces the recipe's hidden layers and output layer. `options` are passed to `Model`.
    """
    data = clip_dataset_targets(recipe, data)
    x, y = data.train.x, data.train.y
    is_images = data.is_images or recipe.backbone is not None  # a search's trials get the backbone's features
    validate_hyperparameters(recipe, data, ())
    if len(data.classes) == 1:
        raise ValueError(f"Every sample has the label {data.classes[0]!r}. Classification needs at least 2 classes.")
    if recipe.augment and not is_images and recipe.augment != getattr(RECIPES.get(recipe.name), "augment", None):
        raise ValueError("The hyperparameter `augment` applies to images, and this data has none. Omit it.")
    if network and recipe.members:
        raise ValueError(f"network cannot be combined with members={recipe.members}. Set members=0 in the recipe.")
    if data.classes:
        head = build_classification_head(recipe, data.classes)
    else:
        head = fit_regression_head(recipe, y, is_scaled=is_images or recipe.scaling != "none")
    options |= {"seed": seed, "backend": backend, "threads": threads}
    if recipe.members and not recipe.backbone:
        if data.classes:
            head = add_prior_and_temperature(head, recipe, data.preprocessing.target.to_indices(y))
        layers = build_ensemble_layers(recipe, data, seed, build_trained_layers(recipe, x.shape[1:], head), head)
        return _create_model(recipe, x.shape[1:], layers, head, **options)
    scaling = None if is_images else fit_feature_scaling(recipe.scaling, x, y, is_regression=not data.classes)
    return assemble_model(recipe, x.shape[1:], scaling, head, network, **options)


def assemble_model(
    recipe: Recipe,
    input_shape: tuple[int, ...],
    scaling: FeatureScaling | None,
    head: Head,
    network: NodeFunction | None = None,
    **options: Any,
) -> Model:
    """Chains `scaling`, `network` or the layers of `recipe`, and `head`. `input_shape` has no batch dimension."""
    input_layers: list[NodeFunction] = [] if scaling is None else [scaling.build_layer()]
    # The gradient of the feature scales is dense, and on sparse inputs would dominate the step time.
    if scaling is not None and scaling.is_centered and recipe.gain_pace:
        input_layers.append(FeatureScale(recipe.gain_pace))
    if len(input_shape) == 3 and recipe.augment and not recipe.fine_tune:
        input_layers.append(nn.Augment(**recipe.augment))
    if len(input_shape) == 3 and recipe.backbone:
        input_layers += build_backbone_layers(recipe.backbone, recipe.backbone_directory, input_shape)
    if recipe.members:
        input_layers.append(MemberBroadcast(recipe.members))
    trained_layers = [network] if network else build_trained_layers(recipe, input_shape, head)
    return _create_model(recipe, input_shape, [*input_layers, *trained_layers, *head.layers], head, **options)


def build_trained_layers(recipe: Recipe, input_shape: tuple[int, ...], head: Head) -> list[NodeFunction]:
    """The hidden layers and the output layer."""
    initializer = _parse_initializer(recipe.output_init or recipe.init)
    dense_class = MemberDense if recipe.members else nn.Dense
    output_layer = dense_class(head.units, init=initializer, bias_init=recipe.bias_init + head.bias)
    return [*_build_hidden_layers(recipe, input_shape), output_layer]


def _create_model(
    recipe: Recipe, input_shape: tuple[int, ...], layers: Sequence[NodeFunction], head: Head, **options: Any
) -> Model:
    return Model(
        nn.Sequential(*layers, [MemberAverage()] if recipe.members else []),
        optimizer=recipe.make_optimizer(),
        l2=recipe.l2,
        l2_mean=recipe.l2_mean,
        average=recipe.average,
        images=len(input_shape) == 3,
        input_shape=input_shape,
        **head.options,
        **options,
    )


def fit_network(model: Model, recipe: Recipe, data: Dataset, callbacks: Sequence[Callback], **options: Any) -> History:
    """One stage of `fit`."""
    data = clip_dataset_targets(recipe, data, warn=bool(options.get("record", True)))  # not in each fold or trial
    folds = assign_member_folds(recipe, data, model.seed)
    if INVERSE_TEMPERATURE in model.weights:
        class_weights = _compute_mean_class_weights(recipe, data, options.get("sample_weight"))
        callbacks = [*callbacks, TemperatureCalibration(partial(predict_holdout, model, recipe, data), class_weights)]
    if recipe.changes or recipe.stop_step:
        callbacks = [*callbacks, ChangeScheduler(recipe)]
    if data.split.kind != "random":
        callbacks = [*callbacks, _SplitRuleRecorder(data.split)]
    if folds is None:
        data = hold_out_validation(data, recipe.validation_split, model.seed)
    keeps_best = recipe.keep_best and (data.validation is not None or recipe.validation_split)
    stopping = EarlyStopping(patience=sys.maxsize)
    if recipe.early_stopping and data.classes:
        stopping = EnsembleStopping.for_log_loss(len(data.train))
    elif recipe.early_stopping:
        stopping = EnsembleStopping(includes_mae=recipe.loss != "quantile")
    return model.fit(
        data.train.x,
        data.train.y,
        epochs=recipe.epochs,
        steps=recipe.steps,
        batch_size=recipe.batch_size,
        class_weight=lookup_by_name("class weight", recipe.class_weight or "none", _CLASS_WEIGHTS),
        validation_data=(data.validation.x, data.validation.y) if data.validation else None,
        validation_split=None if data.validation or folds is not None else recipe.validation_split,
        folds=folds,
        test_data=(data.test.x, data.test.y) if data.test and recipe.plots_test else None,
        evaluate_every=_select_evaluation_interval(recipe, len(data.train)),
        early_stopping=stopping if keeps_best else None,
        callbacks=callbacks,
        **options,
    )


class _SplitRuleRecorder(Callback):
    """Stores the split rule with the model, since the diagnosis of an estimator or of a `Model` has no `Dataset`."""

    def __init__(self, rule: SplitRule) -> None:
        self._rule = rule

    def on_start(self, run: Run) -> None:
        run.history.settings |= {"split": self._rule.kind, "split_column": self._rule.column}


def _select_evaluation_interval(recipe: Recipe, sample_count: int) -> EvaluationInterval | None:
    if recipe.evaluate_every or recipe.early_stopping:
        return recipe.evaluate_every or "geometric"
    # Evaluating an ensemble of heads takes longer than an epoch, and without `keep_best` only draws the curves.
    if recipe.backbone and recipe.members and recipe.epochs and not recipe.keep_best:
        return recipe.epochs // _HEAD_EVALUATION_COUNT * math.ceil(sample_count / recipe.batch_size) or None
    return None


def _compute_mean_class_weights(recipe: Recipe, data: Dataset, sample_weights: Array | None) -> Array:
    """Returns the mean weight of each class's samples in the loss."""
    indices, class_count = data.preprocessing.target.to_indices(data.train.y), len(data.classes)
    counts = np.maximum(np.bincount(indices, minlength=class_count), 1)
    is_balanced = recipe.class_weight not in (None, "none")
    return 1 / counts if is_balanced else np.bincount(indices, sample_weights, class_count) / counts


def _build_hidden_layers(recipe: Recipe, input_shape: tuple[int, ...]) -> Iterator[NodeFunction]:
    activation = as_activation(recipe.activation)
    normalization = lookup_by_name("normalization", recipe.normalization, NORMALIZATIONS)
    initializer = _parse_initializer(recipe.init) or get_default_initializer(activation)
    # Normalization precedes the activation, and has its own bias.
    layer_options: dict[str, Any] = {"bias": False} if normalization else {"activation": activation}
    layer_options |= {"init": initializer, "bias_init": recipe.bias_init}

    def build_block(layer: NodeFunction) -> list[NodeFunction]:
        return [layer, normalization(), activation] if normalization else [layer]

    def add_skip(index: int, layers: list[NodeFunction], shortcut: NodeFunction | None) -> list[NodeFunction]:
        return [nn.Residual(*layers, shortcut=shortcut, name=f"skip_{index + 1}")] if index in recipe.skips else layers

    spatial_shape, width = np.array(input_shape[:2]), input_shape[-1]
    for index, stage in enumerate(recipe.stages):
        layers, has_skip = [], index in recipe.skips
        for _ in range(stage.repeats):
            # "valid" padding would remove most of a small feature map.
            padding = stage.padding if spatial_shape.min() >= 2 * stage.size and not has_skip else "same"
            layers += build_block(nn.Conv2D(stage.filters, stage.size, stage.strides, padding, **layer_options))
            border_size = stage.size - 1 if padding == "valid" else 0
            spatial_shape = np.ceil((spatial_shape - border_size) / stage.strides)
        strides = stage.strides**stage.repeats
        projection = nn.Conv2D(stage.filters, 1, strides, bias=False)
        yield from add_skip(index, layers, None if (width, strides) == (stage.filters, 1) else projection)
        width = stage.filters
        padding = stage.padding if spatial_shape.min() >= 4 else "same"
        yield nn.MaxPool2D(2, padding=padding)
        spatial_shape = np.ceil(spatial_shape / 2) if padding == "same" else spatial_shape // 2
    if not recipe.members:
        yield nn.Flatten()
    dense_class = MemberDense if recipe.members else nn.Dense
    width = width if len(input_shape) == 1 else 0
    for index, units in enumerate(recipe.hidden, len(recipe.stages)):
        layers = build_block(dense_class(units, **layer_options))
        layers.append(DelayedDropout() if recipe.has_dropout and not recipe.dropout else nn.Dropout(recipe.dropout))
        yield from add_skip(index, layers, None if width == units else nn.Dense(units, bias=False))
        width = units


def _parse_initializer(spec: str | None) -> Initializer | None:
    if spec is None:
        return None
    if ":" not in spec:
        return as_initializer(spec)
    name, stddev = spec.split(":", 1)
    create_initializer = lookup_by_name("initializer with a standard deviation", name, _NORMAL_INITIALIZERS)
    try:
        return create_initializer(float(stddev))
    except ValueError:
        raise ValueError(f"The standard deviation in init={spec!r} must be a number >= 0, as in {name}:0.1.") from None
