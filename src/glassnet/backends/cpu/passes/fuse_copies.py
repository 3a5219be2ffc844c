"""Merges consecutive reshapes, transposes and slices into one copy, if it can move vectors along the last axis."""

from __future__ import annotations

from collections import defaultdict

from glassnet.backends.cpu.kernels.gather_scatter import preserves_last_axis, select_copy_lanes
from glassnet.backends.cpu.primitives import CopyChain
from glassnet.backends.cpu.target import CpuTarget
from glassnet.compiler.graph_function import GraphFunction
from glassnet.compiler.lowered_primitives import ReadInput, get_shape
from glassnet.graph import primitives as p
from glassnet.graph.node import Node
from glassnet.graph.traversal import replace_inputs

_COPY_PRIMITIVES = p.Reshape, p.Transpose, p.Slice


def fuse_copies(function: GraphFunction, target: CpuTarget) -> GraphFunction:
    if not function.contains_primitive(*_COPY_PRIMITIVES):
        return function
    consumers: dict[Node, list[Node]] = defaultdict(list)
    for node in function.nodes:
        for operand in node.inputs:
            consumers[operand].append(node)

    def is_vector_copy(node: Node) -> bool:
        if not isinstance(node.primitive, _COPY_PRIMITIVES):
            return False
        is_aligned = isinstance(node.primitive, p.Reshape) or preserves_last_axis(
            node.primitive, get_shape(*node.inputs)
        )
        return is_aligned and select_copy_lanes(node, target) > 1

    def merge_copy(node: Node, inputs: list[Node]) -> Node:
        if not (is_vector_copy(node) and is_vector_copy(source := node.inputs[0])):
            return replace_inputs(node, inputs)
        # Several slices, such as the gradient of a concatenation, still read each element about once.
        is_read_once = len(consumers[source]) == 1 or all(isinstance(x.primitive, p.Slice) for x in consumers[source])
        if not is_read_once or isinstance(source.inputs[0].primitive, ReadInput):
            return replace_inputs(node, inputs)
        return Node(CopyChain(CopyChain.list_steps(inputs[0]) + CopyChain.list_steps(node)), *inputs[0].inputs)

    return function.rewrite_nodes(merge_copy)
