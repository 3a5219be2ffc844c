"""Stores a network and its objective. A loss is stored as a graph, so loading does not need its Python function."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from glassnet.data.scaler import Scaler
from glassnet.graph import Node, Placeholder
from glassnet.graph.node import Array
from glassnet.graph.traversal import collect_placeholders, sort_topologically
from glassnet.nn.activations import strip_activation
from glassnet.nn.losses import Link
from glassnet.serialization.graphs import GraphWriter
from glassnet.serialization.validation import require, require_unique, validate_array
from glassnet.training.feature_range import FeatureRange
from glassnet.training.input_spec import ModelInput
from glassnet.training.loss_config import TracedLoss
from glassnet.training.network import Network
from glassnet.training.objective import Objective
from glassnet.training.output_spec import OutputSpec


class _StoredScaler(TypedDict):
    center: Array
    scale: Array


class _StoredInput(TypedDict):
    placeholder: Placeholder
    values: Node
    images: bool
    pixel_range: tuple[float, float] | None
    float_pixels: bool
    columns: NotRequired[tuple[str, ...] | None]
    scaler: NotRequired[_StoredScaler | None]
    feature_range: NotRequired[Array | None]


class StoredNetwork(TypedDict):
    inputs: tuple[_StoredInput, ...]
    outputs: tuple[Node, ...]
    layers: dict[str, Node]


class _StoredTarget(TypedDict):
    placeholder: Placeholder
    link: Link
    classes: Array | None
    flat: bool
    scaler: NotRequired[_StoredScaler | None]
    image: NotRequired[bool]
    quantile: NotRequired[float | None]


class _StoredDeclaration(TypedDict):
    link: Link | None
    classes: Array | None


class StoredObjective(TypedDict):
    targets: list[_StoredTarget]
    loss_name: str
    training_loss: Node
    plain_loss: Node
    penalty: Node | None
    unsettled: list[_StoredDeclaration] | None


def serialize_network(network: Network, graph: GraphWriter) -> dict[str, Any]:
    nodes = set(sort_topologically(network.outputs))

    def is_used(node: Node) -> bool:
        # The last layer's softmax or sigmoid is computed from the outputs, so it is not among their ancestors.
        return node in nodes or any(strip_activation(node, link) in nodes for link in ("softmax", "sigmoid"))

    return {
        "inputs": [_serialize_input(spec, graph) for spec in network.inputs],
        "outputs": [graph.add_node(output) for output in network.outputs],
        "layers": {
            name: graph.add_node(node)
            for name, node in network.aliases.items()
            if isinstance(name, str) and is_used(node)
        },
    }


def deserialize_network(stored: StoredNetwork) -> Network:
    inputs, outputs, layers = tuple(map(_deserialize_input, stored["inputs"])), stored["outputs"], stored["layers"]
    require(inputs and outputs, "inputs and outputs must not be empty")
    require_unique("an input", [spec.placeholder for spec in inputs])
    _validate_sources([*outputs, *layers.values()], [spec.values for spec in inputs])
    return Network(inputs, outputs, layers)


def serialize_objective(objective: Objective, traced_loss: TracedLoss | None, graph: GraphWriter) -> dict[str, Any]:
    """`traced_loss` is set for a model that has not been fitted, and whose classes are therefore undetermined."""
    return {
        "targets": [_serialize_target(spec, graph) for spec in objective.targets],
        "loss_name": objective.loss_name,
        "training_loss": graph.add_node(objective.training_loss),
        "plain_loss": graph.add_node(objective.unsmoothed_loss),
        "penalty": None if objective.penalty is None else graph.add_node(objective.penalty),
        "unsettled": traced_loss and [{"link": link, "classes": classes} for link, classes in traced_loss.declared],
    }


def deserialize_objective(stored: StoredObjective, network: Network) -> tuple[Objective, TracedLoss | None]:
    require(len(stored["targets"]) == len(network.outputs), "targets must have one entry per output")
    targets = tuple(map(_deserialize_target, stored["targets"], network.outputs))
    target_placeholders = [spec.placeholder for spec in targets]
    require_unique("a target or an input", target_placeholders + [spec.placeholder for spec in network.inputs])
    training_loss, unsmoothed_loss, penalty = stored["training_loss"], stored["plain_loss"], stored["penalty"]
    for loss in (training_loss, unsmoothed_loss):
        require(loss.dtype == "float32" and loss.shape in ((), (None,)), f"{loss} is not a float32 loss")
    _validate_sources([training_loss, unsmoothed_loss], [spec.values for spec in network.inputs] + target_placeholders)
    if penalty is not None:
        is_valid = penalty.dtype == "float32" and not penalty.shape and not collect_placeholders(penalty)
        require(is_valid, "penalty must be a float32 scalar that does not depend on the data")
    objective = Objective(network, targets, training_loss, unsmoothed_loss, penalty, stored["loss_name"])
    if stored["unsettled"] is None:
        return objective, None
    require(len(stored["unsettled"]) == len(targets), "unsettled must have one entry per output")
    return objective, TracedLoss(objective, tuple((entry["link"], entry["classes"]) for entry in stored["unsettled"]))


def _serialize_input(spec: ModelInput, graph: GraphWriter) -> dict[str, Any]:
    return {
        "placeholder": graph.add_node(spec.placeholder),
        "values": graph.add_node(spec.values),
        "images": bool(spec.is_images),
        "pixel_range": spec.pixel_range,
        "float_pixels": spec.has_float_pixels,
        "columns": spec.columns,
        "scaler": _serialize_scaler(spec.scaler),
        "feature_range": spec.feature_range and np.stack([spec.feature_range.minimum, spec.feature_range.maximum]),
    }


def _deserialize_input(stored: _StoredInput) -> ModelInput:
    placeholder, values, columns = stored["placeholder"], stored["values"], stored.get("columns")
    require(placeholder.shape[:1] == (None,), f"{placeholder} has no batch dimension")
    is_derived = values is placeholder
    if is_images := stored["images"]:
        is_conversion = (placeholder.dtype, values.dtype, values.shape) == ("uint8", "float32", placeholder.shape)
        is_derived = is_conversion and collect_placeholders(values) == [placeholder]
    require(is_derived, f"{values} is not the input derived from {placeholder}")
    if columns is not None:
        require(placeholder.shape[-1] in (None, len(columns)), f"{placeholder} does not have {len(columns)} columns")
    feature_range = None
    if (bounds := stored.get("feature_range")) is not None:
        feature_range = FeatureRange(*validate_array("feature_range", bounds, ["float64"], (2, *placeholder.shape[1:])))
    scaler = _deserialize_scaler(stored.get("scaler"), placeholder)
    pixel_range, has_float_pixels = stored["pixel_range"], stored["float_pixels"]
    return ModelInput(placeholder, values, is_images, pixel_range, has_float_pixels, columns, scaler, feature_range)


def _serialize_target(spec: OutputSpec, graph: GraphWriter) -> dict[str, Any]:
    return {
        "placeholder": graph.add_node(spec.placeholder),
        "link": spec.link,
        "classes": spec.classes,
        "flat": spec.is_flat,
        "scaler": _serialize_scaler(spec.scaler),
        "image": spec.is_image,
        "quantile": spec.quantile,
    }


def _deserialize_target(stored: _StoredTarget, output: Node) -> OutputSpec:
    placeholder, link, classes = stored["placeholder"], stored["link"], stored["classes"]
    for node in (output, placeholder):
        is_batched = node.ndim > 1 and node.shape[0] is None and all(node.shape[1:])
        require(is_batched, f"{node} must have a batch dimension followed by static dimensions")
    require(placeholder.dtype == "float32", f"{placeholder} must be float32")
    require(link == "identity" or placeholder.shape == output.shape, f"{placeholder} must have the shape of {output}")
    if classes is not None:
        validate_array("classes", classes, shape=(max(output.shape[-1] or 0, 2),))
        require(len(set(classes.tolist())) == len(classes), "a class is listed twice")
        require(link != "identity", "the link 'identity' cannot have classes")
    if link == "softmax":
        require(classes is not None and output.shape[-1] != 1, "the link 'softmax' needs classes, and a logit for each")
    scaler = _deserialize_scaler(stored.get("scaler"), placeholder)
    require(scaler is None or link == "identity", "a scaler needs the link 'identity'")
    is_image, quantile = stored.get("image", False), stored.get("quantile")
    require(quantile is None or 0 < quantile < 1, "quantile must be between 0 and 1")
    return OutputSpec(placeholder, link, classes, stored["flat"], scaler, is_image, quantile=quantile)


def _serialize_scaler(scaler: Scaler | None) -> _StoredScaler | None:
    return None if scaler is None else {"center": scaler.center, "scale": scaler.scale}


def _deserialize_scaler(stored: _StoredScaler | None, placeholder: Placeholder) -> Scaler | None:
    if stored is None:
        return None
    center = validate_array("center", stored["center"], ["float64"])
    scale = validate_array("scale", stored["scale"], ["float64"])
    shape = tuple(size or 1 for size in placeholder.shape[1:])
    require(np.broadcast_shapes(shape, center.shape, scale.shape) == shape, f"scaler does not broadcast to {shape}")
    is_invertible = np.isfinite(center).all() and np.isfinite(scale).all() and scale.all()
    require(is_invertible, "scaler must be finite, with a nonzero scale")
    return Scaler(center, scale)


def _validate_sources(outputs: Sequence[Node], sources: Sequence[Node]) -> None:
    """Requires that `outputs` depend on no placeholder except through `sources`."""
    for node in sort_topologically(outputs, lambda node: () if node in sources else node.inputs):
        if isinstance(node, Placeholder) and node not in sources:
            raise ValueError(f"{node} is neither an input nor a target")
