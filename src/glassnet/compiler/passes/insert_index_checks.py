"""Inserts a run-time check of the indices of each lookup, unless interval analysis proves that they are in range."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from glassnet.compiler.graph_function import GraphFunction
from glassnet.compiler.row_primitives import FindRows
from glassnet.graph import primitives as p
from glassnet.graph.embedding import EmbeddingBag, EmbeddingBagGrad
from glassnet.graph.node import Constant, Node, Placeholder
from glassnet.graph.traversal import replace_inputs, sort_topologically

INDEX_ERROR_MESSAGE = (
    "An index passed to gather or embedding_bag is out of range. Its batch, and those after it, changed no variable."
)
Interval = tuple[Any, Any]
"""Inclusive lower and upper bounds, each of which broadcasts to the node's shape."""
_DTYPE_INTERVALS = {"bool": (0, 1), "uint8": (0, 255), "int32": (-(2**31), 2**31 - 1), "float32": (-np.inf, np.inf)}
_COPYING_PRIMITIVES = p.Reshape, p.ReshapeLike, p.Transpose, p.Slice, p.Broadcast, p.Gather
_MONOTONIC_FUNCTIONS = "add", "subtract", "multiply", "maximum", "minimum", "negative", "floor"


@dataclass(frozen=True)
class CheckIndices(p.Primitive):
    """(indices, size): returns `indices`, and reports an error if one is out of range for an axis of length `size`."""

    allows_negative: bool


def insert_index_checks(function: GraphFunction) -> GraphFunction:
    """Kernels still clamp every index, so memory safety does not depend on this pass."""
    if not function.contains_primitive(p.Gather, p.Scatter, EmbeddingBag, EmbeddingBagGrad, FindRows):
        return function

    def check_lookup(node: Node, inputs: list[Node]) -> Node:
        match node.primitive:
            case p.Gather(axis):
                inputs[1] = _check_indices(inputs[1], inputs[0], axis, allows_negative=True)
            case p.Scatter(axis):
                inputs[1] = _check_indices(inputs[1], inputs[-1], axis, allows_negative=True)
            case EmbeddingBag():
                inputs[1] = _check_indices(inputs[1], inputs[0], 0, allows_negative=False)
            case FindRows(row_count):
                inputs[0] = _check_indices(inputs[0], Placeholder(row_count), 0, allows_negative=False)
            case EmbeddingBagGrad() if not isinstance(inputs[1].primitive, FindRows):
                inputs[1] = _check_indices(inputs[1], inputs[-1], 0, allows_negative=False)
        return replace_inputs(node, inputs)

    return function.rewrite_nodes(check_lookup)


def _check_indices(indices: Node, table: Node, axis: int, allows_negative: bool) -> Node:
    size = table.shape[axis]
    if size is None:
        return Node(CheckIndices(allows_negative), indices, Node(p.Size(axis), table))
    low, high = _compute_interval(indices)
    if np.all(low >= (-size if allows_negative else 0)) and np.all(high < size):
        return indices
    return Node(CheckIndices(allows_negative), indices, Constant(size))


def _compute_interval(output: Node) -> Interval:
    """NaN is ignored: cast to an integer, it selects an unspecified row."""
    intervals: dict[Node, Interval] = {}
    with np.errstate(all="ignore"):
        for node in sort_topologically([output]):
            dtype_low, dtype_high = dtype_interval = _DTYPE_INTERVALS[node.dtype]
            low, high = _propagate_intervals(node, [intervals[operand] for operand in node.inputs]) or dtype_interval
            if not (np.all(low >= dtype_low) and np.all(high <= dtype_high)):  # an overflow, or 0·∞
                low, high = dtype_interval
            precision = np.float32 if node.dtype == "float32" else np.float64  # to round as the node does
            intervals[node] = np.asarray(low, precision), np.asarray(high, precision)
    return intervals[output]


def _propagate_intervals(node: Node, operands: list[Interval]) -> Interval | None:
    if isinstance(node, Constant):
        return node.value, node.value
    match node.primitive:
        case p.Elementwise(function) if function in _MONOTONIC_FUNCTIONS:
            if len(operands) == 1:
                return _enclose_values([getattr(np, function)(bound) for bound in operands[0]])
            return _enclose_values([getattr(np, function)(a, b) for a in operands[0] for b in operands[1]])
        case p.Elementwise("where"):
            return _enclose_values([*operands[1], *operands[2]])
        case p.Cast("int32") if node.inputs[0].dtype == "float32":
            return np.trunc(operands[0][0]), np.trunc(operands[0][1])
        case p.Cast("int32" | "float32"):
            return operands[0]
        case p.Concatenate():
            return _merge_intervals(operands)
    return _merge_intervals(operands[:1]) if isinstance(node.primitive, _COPYING_PRIMITIVES) else None


def _enclose_values(values: list[Any]) -> Interval:
    return functools.reduce(np.minimum, values), functools.reduce(np.maximum, values)


def _merge_intervals(intervals: list[Interval]) -> Interval:
    """The scalar bounds of all elements."""
    lows, highs = zip(*intervals, strict=True)
    return min(np.min(low, initial=np.inf) for low in lows), max(np.max(high, initial=-np.inf) for high in highs)
