"""Lets an unbatched call read and write the caller's arrays directly, which saves a copy of each."""

from __future__ import annotations

from glassnet.backends.cpu.primitives import AliasedInput, AliasedOutput, PackRows
from glassnet.compiler.graph_function import GraphFunction
from glassnet.compiler.lowered_primitives import ReadInput, ScatterAdd, WriteOutput, get_inner_primitive, is_elementwise
from glassnet.graph import primitives as p
from glassnet.graph.node import Node
from glassnet.graph.traversal import replace_inputs

# These kernels read nothing past the last vector of a row. The others need a buffer with a halo or tail padding.
_IN_BOUNDS_PRIMITIVES = p.Reduce, p.Slice, p.Transpose, p.Gather, p.Concatenate, ScatterAdd, WriteOutput


def alias_io(function: GraphFunction) -> GraphFunction:
    aliases: dict[Node, Node] = {}

    def rewrite_node(node: Node, inputs: list[Node]) -> Node:
        primitive = get_inner_primitive(node)
        if isinstance(primitive, ReadInput):  # the node remains for the kernels that need a padded copy
            aliases[node] = Node(AliasedInput("placeholder", node.shape, node.dtype, primitive.slot))
        is_row_packing = isinstance(primitive, PackRows) and not primitive.is_transposed
        if is_elementwise(node) or is_row_packing or isinstance(primitive, _IN_BOUNDS_PRIMITIVES):
            inputs = [aliases.get(operand, operand) for operand in inputs]
        if isinstance(primitive, WriteOutput):
            return Node(AliasedOutput(primitive.slot), *inputs)
        return replace_inputs(node, inputs)

    return function.rewrite_nodes(rewrite_node)
