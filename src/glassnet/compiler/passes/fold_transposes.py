"""Lowers each `BatchMatmul` to a `StridedMatmul` that includes the transposes of its operands and of its result.

This runs before shape specialization: it removes the nodes whose batch axis is not first, with which the code would be
valid for only one batch size.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from glassnet.compiler.graph_function import GraphFunction
from glassnet.compiler.lowered_primitives import StridedMatmul
from glassnet.graph import primitives as p
from glassnet.graph.node import Node
from glassnet.graph.traversal import replace_inputs

Permutation = tuple[int, ...]


def fold_transposes(function: GraphFunction) -> GraphFunction:
    if not function.contains_primitive(p.BatchMatmul):
        return function
    use_counts = Counter([*function.results, *(operand for node in function.nodes for operand in node.inputs)])

    def rewrite_node(node: Node, inputs: list[Node]) -> Node:
        match node.primitive:
            case p.BatchMatmul():
                (a, a_axes), (b, b_axes) = map(_strip_transposes, inputs)
                return Node(StridedMatmul(a_axes, b_axes, tuple(range(node.ndim))), a, b)
            case p.Transpose(axes) if use_counts[node.inputs[0]] == 1:
                return _build_transpose(inputs[0], axes)
            case p.Reduce(kind, (0,), keepdims) if use_counts[node.inputs[0]] == 1 and _has_batch_rows(inputs[0]):
                # The gradient of an operand that is broadcast along the stack.
                total = Node(p.Reduce(kind, (1,), keepdims), _build_transpose(inputs[0], (1, 0, 2)))
                return _build_transpose(total, (1, 0, 2)) if keepdims else total
        return replace_inputs(node, inputs)

    return function.rewrite_nodes(rewrite_node)


def _has_batch_rows(node: Node) -> bool:
    return isinstance(node.primitive, StridedMatmul) and node.ndim == 3 and node.shape[1] is None


def _strip_transposes(operand: Node) -> tuple[Node, Permutation]:
    """Returns (x, axes) such that `operand` is `transpose(x, axes)`, and the last axis of x is a matrix axis."""
    x, axes = result = operand, tuple(range(operand.ndim))
    while isinstance(transpose := x.primitive, p.Transpose):
        x, axes = x.inputs[0], _compose_permutations(transpose.axes, axes)
        if x.ndim - 1 in axes[-2:]:
            result = x, axes
    return result


def _build_transpose(x: Node, axes: Permutation) -> Node:
    """`transpose(x, axes)`, merged into the primitive of `x` where that is possible."""
    if axes == tuple(range(x.ndim)):
        return x
    if isinstance(x.primitive, p.Transpose):
        return _build_transpose(x.inputs[0], _compose_permutations(x.primitive.axes, axes))
    if isinstance(matmul := x.primitive, StridedMatmul):
        output_axes, (a, b) = _compose_permutations(matmul.output_axes, axes), x.inputs
        if output_axes[-1] == x.ndim - 1:
            return Node(StridedMatmul(matmul.a_axes, matmul.b_axes, output_axes), a, b)
        if output_axes[-1] == x.ndim - 2:  # (a·b)ᵀ = bᵀ·aᵀ
            output_axes = _compose_permutations(_swap_last_two(range(x.ndim)), output_axes)
            return Node(StridedMatmul(_swap_last_two(matmul.b_axes), _swap_last_two(matmul.a_axes), output_axes), b, a)
    return Node(p.Transpose(axes), x)


def _compose_permutations(first: Permutation, second: Permutation) -> Permutation:
    """The axes of one transpose that equals `transpose(transpose(x, first), second)`."""
    return tuple(first[axis] for axis in second)


def _swap_last_two(axes: Sequence[int]) -> Permutation:
    return *axes[:-2], axes[-1], axes[-2]
