"""Infers an `OutputSpec` from a network's output, the link of its loss, and the first targets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from glassnet.data.scaler import Scaler
from glassnet.graph import Node, Placeholder, ShapeError
from glassnet.graph.node import Array
from glassnet.graph.shapes import require_static_shape
from glassnet.nn.losses import Link
from glassnet.training.arrays import to_labels
from glassnet.training.input_spec import ModelInput
from glassnet.training.output_spec import PIXEL_SCALER, OutputSpec, are_soft_labels, format_labels


def infer_output_spec(
    output: Node, inputs: Sequence[ModelInput], link: Link | None, y: Any, classes: Any, scaler: Scaler | None
) -> OutputSpec:
    """`y` is `None` before the first fit. `link` is `None` for a custom loss, and is then inferred from `y` too."""
    if output.ndim < 2 or output.shape[0] is not None or None in output.shape[1:]:
        raise ShapeError(f"A network's output must have shape (batch_size, output_count), got {output.shape}.")
    shape, labels = require_static_shape(output.shape[1:]), None if y is None else to_labels(y)
    may_be_image = scaler is None and classes is None and link != "softmax"
    if labels is not None and may_be_image and _are_pixels(labels, shape, inputs):
        link = link or "identity"
        scaler = PIXEL_SCALER if link == "identity" and labels.dtype.kind != "f" else None
        classes = np.arange(2) if link == "sigmoid" and shape[-1] == 1 else None
        is_flat = shape[-1] == 1 and labels.ndim == len(shape)
        return OutputSpec(Placeholder((None, *shape), name="y"), link, classes, is_flat, scaler, is_image=True)

    if link is None:
        link = "softmax" if classes is not None or _are_class_labels(labels, shape) else "identity"
        if link == "identity" and labels is not None:
            shape = labels.shape[1:] or (1,)
    placeholder = Placeholder((None, *shape), name="y")
    is_flat = shape[-1] == 1 and (labels is None or labels.ndim == len(shape))
    if link == "identity":
        return OutputSpec(placeholder, link, None, is_flat, scaler)
    if link == "softmax" and shape[-1] == 1:
        raise ShapeError(
            "A softmax over one output is always 1. Use one unit per class in the last layer, or "
            "loss='binary_cross_entropy' for two classes, or loss='squared_error' for regression."
        )
    if labels is not None and labels.shape[1:] == shape and shape[-1] > 1:
        if link == "sigmoid":
            return OutputSpec(placeholder, link, None)
        labels = None
    if labels is not None and link == "sigmoid" and shape[-1] == 1 and are_soft_labels(labels):
        labels = None
    return OutputSpec(placeholder, link, _infer_classes(labels, classes, max(shape[-1], 2)), is_flat)


def _are_pixels(labels: Array, shape: tuple[int, ...], inputs: Sequence[ModelInput]) -> bool:
    """Whether `labels` are images of the size of an image input, as for an autoencoder."""
    sizes = set()
    for model_input in inputs:
        if model_input.is_images and None not in model_input.placeholder.shape[1:]:
            image_shape = require_static_shape(model_input.placeholder.shape[1:])
            area = math.prod(image_shape[:2])
            sizes |= {math.prod(image_shape), area, 3 * area}  # a network may convert between grayscale and color
    if labels[0].size != math.prod(shape) or labels[0].size not in sizes or labels.dtype.kind not in "fiu":
        return False
    # Only zeros and ones are a mask or one-hot labels.
    if labels.dtype.kind == "f":
        return are_soft_labels(labels[:100]) and 0 <= labels.min() <= labels.max() <= 1
    return bool(labels.min() >= 0 and 1 < labels.max() <= 255)


def _are_class_labels(labels: Array | None, shape: tuple[int, ...]) -> bool:
    if labels is None or shape[-1] == 1:
        return False
    if labels.shape[1:] == shape and labels.dtype.kind in "fiub":
        return bool(np.isin(labels, (0, 1)).all() and np.all(labels.sum(-1) == 1))
    return labels.dtype.kind != "f"


def _infer_classes(labels: Array | None, declared_classes: Any, class_count: int) -> Array:
    if declared_classes is not None:
        classes = np.asarray(declared_classes)
        if classes.shape != (class_count,) or len(np.unique(classes)) < class_count:
            raise ValueError(
                f"The last layer has {class_count} classes, so classes must be {class_count} distinct labels."
            )
        return classes
    if labels is None:
        return np.arange(class_count)
    classes, _ = np.unique(labels, return_counts=True)  # without counts, it imports numpy.ma, which is slow
    if classes.dtype.kind == "f" and np.any(classes % 1):
        raise ValueError(
            f"y contains continuous values, such as {classes[classes % 1 != 0][0]:g}, but this loss expects class "
            "labels. For regression, use loss='squared_error'."
        )
    if len(classes) == class_count:
        return classes
    if classes.dtype.kind in "fiu" and 0 <= classes[0] <= classes[-1] < class_count:
        return np.arange(class_count)
    raise ShapeError(
        f"y has {len(classes)} classes ({format_labels(classes)}), but the last layer has {class_count}. Use one unit "
        "per class, or list all the classes in Model(classes=...)."
    )
