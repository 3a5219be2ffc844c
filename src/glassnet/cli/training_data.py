"""Loads the data of a new run or search in the form that its network needs, while another thread prepares the code."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from importlib import import_module

import numpy as np

from glassnet.backends import select_backend
from glassnet.backends.execution_config import ExecutionConfig
from glassnet.cli.options import DataOptions
from glassnet.cli.recipe_options import RecipeOptions
from glassnet.data import Dataset
from glassnet.networks.transfer import (
    DEFAULT_BACKBONE,
    build_feature_model,
    compute_features,
    resolve_backbone,
    select_resize_option,
)

_WARM_UP_IMAGE_COUNT = 2
_TRAINING_MODULES = (
    *("glassnet.networks.defaults", "glassnet.networks.fine_tuning", "glassnet.model.fitting", "glassnet.backends.cpu"),
    *("glassnet.serialization.model", "glassnet.runs.scoring", "numpy.ma", "numpy.random", "psutil"),
)


def load_training_data(
    data_options: DataOptions, recipe_options: RecipeOptions, seed: int, execution: ExecutionConfig
) -> Dataset:
    """Reading data mostly releases the GIL, so the training code is imported, and a backbone compiled, meanwhile."""
    overrides = recipe_options.parse_overrides()
    backbone = resolve_backbone(recipe_options.recipe, recipe_options.model, overrides)
    is_native = select_backend(execution.backend, execution.device) == "native"
    with ThreadPoolExecutor(1) as pool:

        def compile_backbone(image_shape: tuple[int, ...]) -> None:
            if backbone and is_native:
                # The weights are fetched in this thread, so that a failed download stops the decoding from starting.
                name = DEFAULT_BACKBONE if backbone == "auto" else backbone
                model = build_feature_model(name, overrides.get("backbone_directory"), image_shape, execution)
                images = np.ones((_WARM_UP_IMAGE_COUNT, *image_shape), np.uint8)
                pool.submit(copy_context().run, compute_features, model, images)

        if is_native and not data_options.is_source_small:
            pool.map(import_module, _TRAINING_MODULES)
        options = replace(data_options, resize=data_options.resize or select_resize_option(backbone))
        data = options.load_dataset(seed, on_crop=compile_backbone)
    if data_options.resize and data.train.paths is None:
        raise ValueError(f"{data_options.source} is not a directory of images, so --resize cannot apply. Omit it.")
    return data
