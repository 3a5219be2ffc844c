"""Shape specialization: makes every shape static, and removes the operands that only provided a shape."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from glassnet.compiler import lowered_primitives as lowered
from glassnet.compiler.graph_function import GraphFunction, has_batch_axis
from glassnet.compiler.lowered_primitives import StaticShape, get_shape
from glassnet.compiler.row_primitives import FindRows, UniqueRows
from glassnet.graph import primitives as p
from glassnet.graph.embedding import EmbeddingBag, EmbeddingBagGrad
from glassnet.graph.node import Constant, Node
from glassnet.graph.shapes import BatchSize, Shape, ShapeError, require_static_shape
from glassnet.graph.traversal import replace_inputs
from glassnet.graph.window_primitives import Conv2DBackwardFilter

_BATCH_REDUCTIONS = p.Reduce, p.Matmul, lowered.StridedMatmul, p.Size, p.Scatter, EmbeddingBagGrad, Conv2DBackwardFilter


@dataclass(frozen=True)
class ArgumentSpec:
    """The compile-time properties of one input."""

    shape: StaticShape  # for one batch; a first size of type `BatchSize` is the maximum batch size
    is_batched: bool = False  # the caller's array holds many batches
    density: float = 1  # the estimated fraction of nonzero elements


def supports_dynamic_batch(function: GraphFunction, input_shapes: Sequence[StaticShape]) -> bool:
    """Whether code specialized for `input_shapes`, which contain `BatchSize`, is also correct for smaller batches.

    It is if the batch axis always stays first, and is only preserved, counted or reduced.
    """
    try:
        shapes = function.infer_shapes(input_shapes)
    except ShapeError:
        return False
    row_nodes: set[Node] = set()  # their first axis lists a table's rows, and is padded to a static size
    for node in function.nodes:
        if isinstance(node.primitive, UniqueRows) or not row_nodes.isdisjoint(node.inputs):
            if has_batch_axis(node) and not isinstance(node.primitive, FindRows):
                row_nodes.add(node)
            continue
        if shapes[node] is node.shape and None not in node.shape and not any(map(has_batch_axis, node.inputs)):
            continue  # such as the optimizer's nodes
        is_batch_axis = [isinstance(size, BatchSize) for size in shapes[node]]
        if is_batch_axis != [size is None for size in node.shape] or any(is_batch_axis[1:]):
            return False
        if isinstance(node.primitive, p.Gather | p.Scatter) and not node.primitive.per_row:
            indexed_node = node.inputs[0 if isinstance(node.primitive, p.Gather) else 2]
            if has_batch_axis(indexed_node) and node.primitive.axis == 0:
                return False
        if isinstance(node.primitive, EmbeddingBag | EmbeddingBagGrad):
            table = node.inputs[0 if isinstance(node.primitive, EmbeddingBag) else 3]
            if has_batch_axis(table):
                return False
        drops_batch_axis = any(map(has_batch_axis, node.inputs)) and not any(is_batch_axis)
        if drops_batch_axis and not isinstance(node.primitive, _BATCH_REDUCTIONS):
            return False
    return not any(None in value.shape for value in function.updates.values())


def specialize_shapes(function: GraphFunction, arguments: Sequence[ArgumentSpec]) -> GraphFunction:
    """Lowers inputs to `ReadInput` nodes and outputs to `WriteOutput` nodes, whose slots follow those of the inputs."""
    shapes = function.infer_shapes([argument.shape for argument in arguments])
    reads = {
        node: Node(lowered.ReadInput(argument.shape, slot, node.dtype, argument.is_batched, argument.density))
        for slot, (node, argument) in enumerate(zip(function.inputs, arguments, strict=True))
    }
    lowered_function = function.rewrite_nodes(lambda node, inputs: _lower_node(node, inputs, shapes[node]), reads)
    writes = [
        Node(lowered.WriteOutput(len(arguments) + index, has_batch_axis(function.outputs[index])), node)
        for index, node in enumerate(lowered_function.outputs)
    ]
    return GraphFunction((), tuple(writes), lowered_function.updates)


def _lower_node(node: Node, inputs: list[Node], node_shape: Shape) -> Node:
    shape = require_static_shape(node_shape)
    match node.primitive:
        case p.Elementwise() | p.Leaf():  # most nodes
            pass
        case p.Broadcast() as broadcast:
            x = inputs[0]
            if x.ndim and broadcast.new_axes:
                x = Node(p.Reshape(require_static_shape(broadcast.expand_shape(x.shape))), x)
            return Node(lowered.BroadcastTo(shape), x)
        case p.Size(axis):
            size = get_shape(inputs[0])[axis]
            return Node(lowered.RuntimeBatchSize(())) if isinstance(size, BatchSize) else Constant(size)
        case p.Uniform():
            return Node(lowered.RandomUniform(shape), inputs[0])
        case p.Reshape() | p.ReshapeLike():
            return Node(p.Reshape(shape), inputs[0])
        case p.ConcatGrad() as concat_grad:
            return Node(concat_grad.as_slice(*map(get_shape, inputs[1:])), inputs[0])
        case p.SliceGrad(slice_specs):
            return Node(lowered.ScatterAdd(shape, p.Slice(slice_specs)), inputs[0])
        case p.Scatter(axis, per_row):
            return Node(lowered.ScatterAdd(shape, p.Gather(axis, per_row)), *inputs[:2])
        case EmbeddingBagGrad():
            return Node(lowered.ScatterAdd(shape, EmbeddingBag()), *inputs[:3])
    return replace_inputs(node, inputs)
