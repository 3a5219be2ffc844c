"""Common-subexpression elimination for graphs whose shapes need not be static."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import cast

from glassnet.compiler.graph_function import GraphFunction
from glassnet.graph import primitives as p
from glassnet.graph.node import Constant, Node, Variable
from glassnet.graph.shapes import Shape
from glassnet.graph.traversal import replace_inputs


def eliminate_common_subexpressions(
    function: GraphFunction, leaves: Mapping[Node, Node] | None = None
) -> GraphFunction:
    """Merges equal scalar constants, and nodes with the same primitive and inputs.

    It also removes `stop_gradient` and redundant broadcasts of scalars, which would hide equal expressions.
    `leaves` maps variables and constants to their replacements, which saves the caller another rewrite.
    """
    expressions: dict[Hashable, Node] = {}
    scalar_broadcasts: set[Node] = set()

    def merge_node(node: Node, inputs: list[Node]) -> Node:
        if not inputs:
            if isinstance(node, Constant) and not node.shape:
                return expressions.setdefault((node.dtype, repr(node.value.item())), node)
            return node
        operation: Hashable = node.primitive
        if isinstance(operation, p.Elementwise):
            operation = operation.function  # which is faster to hash
            if operation == "stop_gradient":
                return inputs[0]
            if not scalar_broadcasts.isdisjoint(inputs) and None not in node.shape:
                inputs = _strip_scalar_broadcasts(inputs, node.shape, scalar_broadcasts)
        key = operation, *inputs
        if key not in expressions:
            expressions[key] = replace_inputs(node, inputs)
            if isinstance(operation, p.Broadcast) and not inputs[0].shape:
                scalar_broadcasts.add(expressions[key])
        return expressions[key]

    merged = function.rewrite_nodes(merge_node, leaves)
    if not leaves:
        return merged
    return replace(
        merged, updates={cast(Variable, leaves.get(key, key)): value for key, value in merged.updates.items()}
    )


def _strip_scalar_broadcasts(operands: list[Node], output_shape: Shape, scalar_broadcasts: set[Node]) -> list[Node]:
    """Replaces each broadcast of a scalar by the scalar, provided that another operand has `output_shape`."""
    stripped = [node.inputs[0] if node in scalar_broadcasts else node for node in operands]
    return stripped if any(node.shape == output_shape for node in stripped) else operands
