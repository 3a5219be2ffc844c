"""Moves the preparation of frozen convolution weights and embedding tables out of the generated code.

Scaling, packing and Winograd's transform then run in NumPy, once and again only when a variable is assigned.
"""

from __future__ import annotations

import numpy as np

from glassnet.backends.array.lowering import lower_primitive
from glassnet.backends.array.numpy_namespace import NumpyNamespace
from glassnet.backends.cpu import primitives as cpu
from glassnet.backends.cpu.kernels.packed_convolution import pack_filters
from glassnet.backends.cpu.kernels.winograd import transform_filters
from glassnet.compiler.graph_function import GraphFunction
from glassnet.compiler.lowered_primitives import get_shape
from glassnet.compiler.passes.fold_batch_norm import find_frozen_nodes
from glassnet.graph import primitives as p
from glassnet.graph.embedding import EmbeddingBag
from glassnet.graph.node import Array, Constant, Node, Variable
from glassnet.graph.traversal import replace_inputs, sort_topologically, variables
from glassnet.graph.window_primitives import WindowPrimitive

_SUPPORTED_PRIMITIVES = p.Elementwise, p.Reshape, p.Transpose, p.Slice, cpu.PackFilters, cpu.WinogradFilterTransform
_TABLE_PRIMITIVES = p.Elementwise, p.Reshape, p.Reduce, p.CumulativeSum


class PrecomputedWeight(Node):
    """A leaf that holds the value of an expression of variables. Like one, it has a `version` and a `value`."""

    def __init__(self, expression: Node) -> None:
        super().__init__(p.Leaf("variable", expression.shape, expression.dtype))
        self._nodes, self._variables = sort_topologically([expression]), variables(expression)

    @property
    def version(self) -> int:
        return sum([variable.version for variable in self._variables], 1)

    @property
    def value(self) -> Array:
        values: dict[Node, Array] = {}
        with np.errstate(all="ignore"):
            for node in self._nodes:
                values[node] = _evaluate_node(node, [values[operand] for operand in node.inputs])
        return values[self._nodes[-1]]


def precompute_weights(function: GraphFunction) -> GraphFunction:
    if not function.contains_primitive(WindowPrimitive):
        return function
    frozen = find_frozen_nodes(function, lambda node: isinstance(node.primitive, _SUPPORTED_PRIMITIVES))
    weights: dict[Node, Node] = {}

    def rewrite_node(node: Node, inputs: list[Node]) -> Node:
        for index, operand in enumerate(node.inputs):
            is_filter = isinstance(node.primitive, WindowPrimitive) and index == 1
            is_channel_vector = node.ndim == 4 and operand.ndim == 1
            if (is_filter or is_channel_vector) and operand.inputs and operand in frozen and node not in frozen:
                inputs[index] = weights.setdefault(operand, PrecomputedWeight(operand))
        return replace_inputs(node, inputs)

    return function.rewrite_nodes(rewrite_node)


def precompute_tables(function: GraphFunction) -> GraphFunction:
    """For a call on few samples, computing a table would take longer than the lookups and the layers after them."""
    if not function.contains_primitive(EmbeddingBag):
        return function
    frozen = find_frozen_nodes(function, lambda node: isinstance(node.primitive, _TABLE_PRIMITIVES))

    def rewrite_node(node: Node, inputs: list[Node]) -> Node:
        if isinstance(node.primitive, EmbeddingBag) and (table := node.inputs[0]).inputs and table in frozen:
            inputs[0] = PrecomputedWeight(table)
        return replace_inputs(node, inputs)

    return function.rewrite_nodes(rewrite_node)


def _evaluate_node(node: Node, operands: list[Array]) -> Array:
    if isinstance(node, Constant | Variable):
        return np.asarray(node.value, node.dtype)
    match node.primitive:
        case cpu.PackFilters() as packing:
            return pack_filters(packing, *operands)
        case cpu.WinogradFilterTransform() as transform:
            return transform_filters(transform, *operands)
    input_shapes = list(map(get_shape, node.inputs))
    return np.asarray(
        lower_primitive(NumpyNamespace(), node.primitive, input_shapes, get_shape(node), node.dtype)(*operands)
    )
