"""Grad-CAM (Selvaraju et al., 2017): the regions of an image that raise the logit of the predicted class."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

from glassnet import graph as g
from glassnet.backends.array import evaluate
from glassnet.graph import Node
from glassnet.graph.node import Array
from glassnet.graph.training_mode import resolve_training_mode
from glassnet.graph.traversal import sort_topologically, substitute_nodes
from glassnet.recording.model_source import DataPair
from glassnet.report.chart import Chart
from glassnet.report.charts.gallery import Thumbnail, apply_colormap, build_gallery, encode_png_url
from glassnet.report.charts.mistakes import describe_images, rank_mistakes
from glassnet.report.source import ReportSource, load_for_tasks
from glassnet.training.backbone_split import BackboneSplit
from glassnet.training.feature_extraction import FeatureExtractor

_IMAGE_COUNT = 8  # in each group
_THUMBNAIL_SIDE, _COLOR_COUNT = 128, 128
_HEAT_COLORMAP = np.array([(0, 10, 70), (110, 20, 160), (255, 50, 30), (255, 235, 0)])
_HEAT_OPACITY = 0.55


def grad_cam(model: Any, data: DataPair | None = None) -> Chart:
    """For an image classifier: where it sees the class that it predicts, in correct samples and the worst mistakes."""
    source = load_for_tasks(model, data, "classification")
    if not (source.has_image_input and len(source.network.inputs) == 1):
        raise ValueError("Grad-CAM needs a model whose only input is images.")
    groups = {"Correct": _select_correct_samples(source), "Worst mistakes": rank_mistakes(source)[:_IMAGE_COUNT]}
    indices = np.concatenate(list(groups.values()))
    images = np.asarray(source.x[0][indices])
    heatmaps = compute_heatmaps(source, images, source.predicted_classes[indices])
    thumbnails = {
        index: Thumbnail(encode_overlay(image, heatmap), lines, tooltip)
        for index, image, heatmap, (lines, tooltip) in zip(
            indices, images, heatmaps, describe_images(source, indices), strict=True
        )
    }
    rows = [(heading, [thumbnails[index] for index in group]) for heading, group in groups.items() if len(group)]
    caption = "Yellow regions raised the predicted class most. If they lie on the background, it may be a shortcut."
    return build_gallery("Grad-CAM", rows, caption, _THUMBNAIL_SIDE - 8, _IMAGE_COUNT)


def compute_heatmaps(source: ReportSource, images: Array, class_indices: Array) -> Array:
    """Returns shape (image_count, height, width) at the resolution of the last feature map, with values from 0 to 1."""
    feature_map, logits, activations = _compute_feature_maps(source, source.network.inputs[0].convert(images))
    placeholder = g.placeholder(activations.shape)
    (logits,) = substitute_nodes([logits], {feature_map: placeholder})
    is_binary = logits.shape[1] == 1
    class_weights = 2.0 * class_indices[:, None] - 1 if is_binary else np.eye(logits.shape[1] or 0)[class_indices]
    (gradients,) = evaluate(g.grad(g.sum(logits * class_weights), [placeholder]), {placeholder: activations})
    heatmaps = np.nan_to_num(np.einsum("nhwc,nc->nhw", activations, gradients.mean(axis=(1, 2)))).clip(min=0)
    return np.asarray(heatmaps / np.maximum(heatmaps.max(axis=(1, 2), keepdims=True), np.finfo(np.float32).tiny))


def _compute_feature_maps(source: ReportSource, images: Array) -> tuple[Node, Node, Array]:
    """Returns the last feature map's node, the logits that are computed from it, and its values for `images`."""
    network = source.network
    logits, model_input = network.outputs[0], network.inputs[0]
    if split := BackboneSplit.from_network(network):
        extractor = FeatureExtractor(split, source.predictor.execution_config)
        return split.feature_map, logits, extractor.run_backbone(images)[1]
    logits = resolve_training_mode([logits], training=False)[logits]
    nodes = sort_topologically([logits])
    if not any(node.primitive.label == "convolution" for node in nodes):
        raise ValueError("Grad-CAM needs a model with a convolution.")
    feature_map = next(node for node in reversed(nodes) if node.ndim == 4 and node.shape[0] is None)
    pixels = images / 255 if images.dtype == np.uint8 else images
    return feature_map, logits, evaluate([feature_map], {model_input.values: pixels})[0]


def _select_correct_samples(source: ReportSource) -> Array:
    """Takes the classes in turn, so that as many as possible are shown."""
    indices = np.flatnonzero(source.y == source.predicted_classes)
    indices = indices[np.argsort(source.y[indices], kind="stable")]
    ranks_in_class = np.arange(len(indices)) - np.searchsorted(source.y[indices], source.y[indices])
    return np.sort(indices[np.argsort(ranks_in_class, kind="stable")[:_IMAGE_COUNT]])


def encode_overlay(image: Array, heatmap: Array) -> str:
    """The image is gray, so that its own colors are not mistaken for the heatmap's."""
    pixels = np.atleast_3d(image).mean(axis=2, keepdims=True, dtype=np.float32)
    pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    heat = Image.fromarray(heatmap.astype(np.float32)).resize(pixels.shape[1::-1], Image.Resampling.BICUBIC)
    colors = apply_colormap(np.asarray(heat), _HEAT_COLORMAP) / 255
    return encode_png_url((1 - _HEAT_OPACITY) * pixels + _HEAT_OPACITY * colors, _THUMBNAIL_SIDE, _COLOR_COUNT)
