"""Rewrites nodes into the forms for which a generated kernel or a library call is fastest."""

from __future__ import annotations

from dataclasses import replace

from glassnet.backends.gpu import tiling as t
from glassnet.backends.gpu.primitives import TransposedConvolution, count_elements
from glassnet.compiler.lowered_primitives import PartialReduction, StridedMatmul, get_shape
from glassnet.compiler.row_primitives import PutRows, TakeRows, expand_put_rows
from glassnet.graph import operations as op
from glassnet.graph import primitives as p
from glassnet.graph import window_primitives as w
from glassnet.graph.node import Node, Variable
from glassnet.graph.traversal import replace_inputs

MAX_TRANSPOSED_COPY_SIZE = 2**20  # elements


def expand_row_update(node: Node, inputs: list[Node]) -> Node:
    """Generated kernels write whole variables, so a row-sparse update becomes a dense one with the same result."""
    if isinstance(node.primitive, TakeRows):
        return Node(p.Gather(0), inputs[0], op.clip(inputs[1], 0, get_shape(inputs[0])[0] - 1))
    return expand_put_rows(*inputs) if isinstance(node.primitive, PutRows) else replace_inputs(node, inputs)


def select_algorithm(node: Node, inputs: list[Node], batch_size: int) -> Node:
    node = replace_inputs(node, inputs)
    if t.is_row_matmul(node, batch_size):
        return node
    candidate = _transpose_weights(node)
    return _split_reduction(candidate) if t.has_generated_kernel(candidate) else _convert_to_library_call(node)


def _transpose_weights(node: Node) -> Node:
    """Makes the rows of the right operand contiguous. The copy is made while the first layer runs."""
    match node.primitive:
        case w.Conv2DBackwardInput(height, width, groups=1):
            filters = _transpose(node.inputs[1], (0, 1, 3, 2))
            return Node(TransposedConvolution(height, width), node.inputs[0], filters)
        case p.Matmul(_, transpose_b=True) as matmul if _is_small_variable(node.inputs[1]):
            return Node(replace(matmul, transpose_b=False), node.inputs[0], _transpose(node.inputs[1], (1, 0)))
        case StridedMatmul(_, b_axes) as matmul if t.has_transposed_rhs(node) and _is_small_variable(node.inputs[1]):
            identity = tuple(range(node.ndim))
            return Node(replace(matmul, b_axes=identity), node.inputs[0], _transpose(node.inputs[1], b_axes))
    return node


def _split_reduction(node: Node) -> Node:
    """Split-K: a long reduction with few blocks becomes partial results and a second, deterministic reduction."""
    if (split_count := t.select_split_count(node)) == 1:
        return node
    kind = node.primitive.kind if isinstance(node.primitive, p.Reduce) else "sum"
    return Node(p.Reduce(kind, (0,), keepdims=False), Node(PartialReduction(node.primitive, split_count), *node.inputs))


def _convert_to_library_call(node: Node) -> Node:
    if not isinstance(matmul := node.primitive, StridedMatmul):
        return node
    product = Node(p.BatchMatmul(), *map(_transpose, node.inputs, (matmul.a_axes, matmul.b_axes)))
    return _transpose(product, matmul.output_axes)


def _is_small_variable(node: Node) -> bool:
    return isinstance(node, Variable) and count_elements(node) <= MAX_TRANSPOSED_COPY_SIZE


def _transpose(node: Node, axes: tuple[int, ...]) -> Node:
    return node if list(axes) == sorted(axes) else Node(p.Transpose(axes), node)
