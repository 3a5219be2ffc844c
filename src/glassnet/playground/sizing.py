"""What depends on the size of the data and the network: defaults, limits, the backend and the evaluation interval."""

from __future__ import annotations

import math
from dataclasses import replace

from glassnet.backends import Backend, select_backend
from glassnet.data import Dataset
from glassnet.data.toy_datasets import TOY_DATASETS
from glassnet.networks import Recipe, Stage, choose
from glassnet.networks.cost import estimate_array_backend_seconds, list_layer_dimensions
from glassnet.networks.defaults import resolve_loss
from glassnet.playground.config import EMPTY_RECIPE
from glassnet.utils.memory_limits import require_memory
from glassnet.utils.validation import validate_int

BOUNDARY_GRID_SIZE = 100
MAX_BLOCK_COUNT = 24
MAX_STEP_COUNT = 10**7
_MIN_LARGE_SAMPLE_COUNT = 10_000
_MAX_ARRAY_STEP_SECONDS = 0.003  # a faster step keeps up with the default speed, so a compile would only delay it
_EVALUATION_COUNT = 100
_MIN_SAMPLES_PER_EVALUATION = 50_000  # for large data, so that evaluations take about 5% of the time
_BYTES_PER_WEIGHT = 64  # with the optimizer's state, the gradient, and the copies that recording and resuming hold
_BYTES_PER_ACTIVATION = 24  # before and after the activation function, with their gradients
_PROBE_SAMPLE_COUNT = 256
_DEFAULT_RECIPE = replace(EMPTY_RECIPE, learning_rate=0.01, batch_size=32, steps=3000)


def is_large(data: Dataset) -> bool:
    return len(data.train) >= _MIN_LARGE_SAMPLE_COUNT


def is_planar(data: Dataset) -> bool:
    """Whether this is a toy dataset of one or two features."""
    return data.source in TOY_DATASETS and not data.is_images


def build_default_recipe(data: Dataset) -> Recipe:
    if is_planar(data):
        return replace(_DEFAULT_RECIPE, hidden=(16, 16, 16), activation="tanh", scaling="none")
    if data.is_images:
        recipe = replace(_DEFAULT_RECIPE, stages=(Stage(8, 5), Stage(16)), hidden=(64,), learning_rate=0.003)
        return replace(recipe, batch_size=64, steps=5000) if is_large(data) else replace(recipe, steps=1000)
    recipe = convert_epochs_to_steps(choose(data, model="mlp", hidden=(64, 64)), data)
    return replace(recipe, keep_best=False, init=None, l2=float(f"{recipe.l2:.1g}"), optimizer_settings={})


def convert_epochs_to_steps(recipe: Recipe, data: Dataset) -> Recipe:
    step_count = recipe.steps or recipe.epoch_count * math.ceil(len(data.train) / recipe.batch_size)
    return replace(recipe, epochs=None, steps=step_count)


def select_default_speed(recipe: Recipe, data: Dataset) -> int | None:
    """Steps per second, or `None` for no limit. Small data would otherwise be trained before it could be watched."""
    return None if is_large(data) else 300 if (recipe.steps or 0) > 1500 else 100


def complete_recipe(recipe: Recipe, data: Dataset) -> Recipe:
    """Returns the recipe to train with. Raises `ValueError` or `MemoryError` before anything is allocated."""
    _validate_sizes(recipe, data)
    recipe = convert_epochs_to_steps(resolve_loss(recipe, data), data)
    interval = math.ceil((recipe.steps or 1) / _EVALUATION_COUNT)
    if is_large(data):
        interval = max(interval, _MIN_SAMPLES_PER_EVALUATION // recipe.batch_size)
    return replace(recipe, evaluate_every=interval)


def _validate_sizes(recipe: Recipe, data: Dataset) -> None:
    if recipe.stages and not data.is_images:
        raise ValueError("Convolutional layers need images. Remove them, or choose other data.")
    if len(recipe.hidden) + sum(stage.repeats for stage in recipe.stages) > MAX_BLOCK_COUNT:
        raise ValueError(f"The playground draws at most {MAX_BLOCK_COUNT} hidden layers. Remove one.")
    if validate_int("steps", 1 if recipe.steps is None else recipe.steps) > MAX_STEP_COUNT:
        raise ValueError(f"steps must be at most {MAX_STEP_COUNT:,}, got {recipe.steps:,}.")
    validate_int("batch_size", recipe.batch_size)
    for units in recipe.hidden:
        validate_int("The number of units", units)
    for stage in recipe.stages:
        for name in ("filters", "size", "repeats", "strides"):
            validate_int(f"A convolution's {name}", getattr(stage, name))

    shape = data.preprocessing.shape
    layers = list_layer_dimensions(recipe, shape, len(data.classes) or 1)
    weight_count = sum(fan_in * units for fan_in, units, _ in layers)
    sample_count = max(min(recipe.batch_size, len(data.train)), _PROBE_SAMPLE_COUNT)
    sample_count = max(sample_count, BOUNDARY_GRID_SIZE**2 if shape == (2,) else 0)
    activation_count = sample_count * sum(units * pixel_count for _, units, pixel_count in layers)
    require_memory(
        _BYTES_PER_WEIGHT * weight_count + _BYTES_PER_ACTIVATION * activation_count,
        f"This network of {weight_count:,} weights",
        "Use fewer units or filters, or a smaller batch size.",
    )


def select_training_backend(recipe: Recipe, data: Dataset) -> Backend:
    """It depends on no timing and not on the speed control, since the backends round differently."""
    batch_size, output_count = min(recipe.batch_size, len(data.train)), len(data.classes) or 1
    step_seconds = estimate_array_backend_seconds(recipe, batch_size, data.preprocessing.shape, output_count)
    return "array" if step_seconds < _MAX_ARRAY_STEP_SECONDS and not is_large(data) else select_backend(None, None)
