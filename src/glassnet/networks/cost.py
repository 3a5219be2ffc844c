"""Selects the array backend for training that is too short to amortize a compile.

The estimate depends only on the recipe and the data's size, so results never depend on the state of the compile cache.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import pairwise

from glassnet.backends.devices import Backend, select_backend
from glassnet.data import Preprocessing
from glassnet.networks.recipe import Recipe

# Costs of the array backend on one typical core, for the forward and backward passes together.
_SECONDS_PER_LAYER = 50e-6  # in each step
_SECONDS_PER_WEIGHT = 6e-9  # in each step
_SECONDS_PER_MULTIPLICATION = 0.12e-9
_SECONDS_PER_ACTIVATION = 6e-9
_CONVOLUTION_COST_FACTOR = 4  # for the copies of im2col and col2im
_SECONDS_PER_BACKBONE_IMAGE = 0.03  # scaled down by the ratio of the usual compile time to that of a backbone
_COMPILE_SECONDS = 0.25  # the break-even time of a first fit; later fits find the code in the cache
_MAX_EXPECTED_EPOCHS = 80  # a larger max_iter is often a limit that is not reached
_PREDICTION_COST_FRACTION = 0.4  # of the forward and backward passes together


def estimate_array_backend_seconds(
    recipe: Recipe, sample_count: int, input_shape: tuple[int, ...], output_count: int
) -> float:
    """Estimates the training time without building the graph. `input_shape` has no batch dimension."""
    if recipe.backbone:
        return sample_count * _SECONDS_PER_BACKBONE_IMAGE
    layers = list_layer_dimensions(recipe, input_shape, output_count)
    if recipe.members:  # an embedding costs about as much as a dense layer from the knots of each feature
        feature_count, width = input_shape[0], recipe.members * recipe.embedding_size
        dense_layers = list_layer_dimensions(recipe, (feature_count * recipe.embedding_size,), output_count)
        layers = [(recipe.bins, feature_count * width, 1)]
        layers += [(fan_in, recipe.members * units, 1) for fan_in, units, _ in dense_layers]
    step_seconds = sum(_SECONDS_PER_LAYER + fan_in * units * _SECONDS_PER_WEIGHT for fan_in, units, _ in layers)
    sample_seconds = sum(
        pixel_count * units * (fan_in * _SECONDS_PER_MULTIPLICATION + _SECONDS_PER_ACTIVATION)
        for fan_in, units, pixel_count in layers
    )
    if recipe.stages:
        sample_seconds *= _CONVOLUTION_COST_FACTOR
    epoch_seconds = math.ceil(sample_count / recipe.batch_size) * step_seconds + sample_count * sample_seconds
    return min(recipe.epochs or 1, _MAX_EXPECTED_EPOCHS) * epoch_seconds


def list_layer_dimensions(recipe: Recipe, input_shape: tuple[int, ...], output_count: int) -> list[tuple[int, ...]]:
    """Each layer's (fan-in, units, output pixel count). A dense layer has one pixel."""
    pixel_count, channel_count = math.prod(input_shape[:-1]), input_shape[-1]
    layers: list[tuple[int, ...]] = []
    for stage in recipe.stages:
        pixel_count = max(pixel_count // stage.strides**2, 1)
        layers += [(stage.size**2 * channel_count, stage.filters, pixel_count)] * stage.repeats
        pixel_count, channel_count = max(pixel_count // 4, 1), stage.filters
    widths = [pixel_count * channel_count, *recipe.hidden, output_count]
    return layers + [(fan_in, units, 1) for fan_in, units in pairwise(widths)]


def select_backend_for_samples(
    recipe: Recipe, preprocessing: Preprocessing, sample_count: int, batch_size: int
) -> Backend:
    """`sample_count` is the number of samples in all batches."""
    recipe, output_count = replace(recipe, epochs=1, batch_size=max(batch_size, 1)), len(preprocessing.target.classes)
    seconds = estimate_array_backend_seconds(recipe, sample_count, preprocessing.shape, output_count or 1)
    return select_backend_for_duration(_PREDICTION_COST_FRACTION * seconds)


def select_backend_for_duration(seconds: float) -> Backend:
    """Returns the backend for a model whose past and planned training takes `seconds` on the array backend."""
    return "array" if seconds < _COMPILE_SECONDS else select_backend(None, None)
