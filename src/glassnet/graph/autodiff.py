"""Reverse-mode automatic differentiation. A gradient is a node, so it can be differentiated and compiled too."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from glassnet.graph import operations as op
from glassnet.graph import primitives as p
from glassnet.graph import window_primitives as w
from glassnet.graph.embedding import EmbeddingBag, EmbeddingBagGrad
from glassnet.graph.node import Node, Operand, as_node, layer_scope, reshape
from glassnet.graph.shapes import ShapeError, require_static_shape
from glassnet.graph.training_mode import by_phase
from glassnet.graph.traversal import sort_topologically
from glassnet.utils.memory_limits import require_memory

# Each rule maps the output gradient g, the output y and the operands to one gradient for each operand.
_ELEMENTWISE_GRADIENTS: dict[str, Callable[..., Sequence[Node | None]]] = {
    "add": lambda g, y, a, b: (g, g),
    "subtract": lambda g, y, a, b: (g, -g),
    "multiply": lambda g, y, a, b: (g * b, g * a),
    "divide": lambda g, y, a, b: (g / b, -(g / b) * y),
    "power": lambda g, y, a, b: (
        g * b * a ** op.where(op.equal(b, 0), 1, b - 1),
        g * y * op.log(op.where(op.equal(a, 0), 1, a)),
    ),
    "maximum": lambda g, y, a, b: (op.where(a > b, g, 0), op.where(a > b, 0, g)),
    "minimum": lambda g, y, a, b: (op.where(a < b, g, 0), op.where(a < b, 0, g)),
    "where": lambda g, y, condition, a, b: (None, op.where(condition, g, 0), op.where(condition, 0, g)),
    "negative": lambda g, y, x: (-g,),
    "abs": lambda g, y, x: (g * op.sign(x),),
    "sqrt": lambda g, y, x: (g * 0.5 / y,),
    "exp": lambda g, y, x: (g * y,),
    "log": lambda g, y, x: (g / x,),
    "log1p": lambda g, y, x: (g / (1 + x),),
    "tanh": lambda g, y, x: (g * (1 - y * y),),
    "logistic": lambda g, y, x: (g * (y * (1 - y)),),
    "erf": lambda g, y, x: (g * (2 / math.sqrt(math.pi)) * op.exp(-x * x),),
    "sin": lambda g, y, x: (g * op.cos(x),),
    "cos": lambda g, y, x: (-g * op.sin(x),),
    "floor": lambda g, y, x: (None,),
    "stop_gradient": lambda g, y, x: (None,),
}


def grad(output: Node, inputs: Sequence[Node], weights: Operand | None = None) -> list[Node]:
    """The gradient of `sum(output)`, or of `sum(output * weights)`, for each of the inputs.

    An input may be any node. One that the output does not depend on gets zeros.

    >>> x = gn.variable(3.0)
    >>> (derivative,) = gn.grad(x * x, [x])
    >>> float(derivative.eval())
    6.0
    """
    if isinstance(inputs, Node):
        raise TypeError("inputs must be a sequence of nodes: write (gradient,) = gn.grad(output, [input]).")
    for node in (output, *inputs):
        if node.dtype != "float32":
            raise TypeError(f"Gradients require dtype float32, but {node} has dtype {node.dtype}.")
    order = sort_topologically([output])
    requires_grad = set(inputs)
    for node in order:
        if node.dtype == "float32" and not requires_grad.isdisjoint(node.inputs):
            requires_grad.add(node)

    gradients = {output: op.broadcast_like(as_node(1.0 if weights is None else weights, "float32"), output)}
    for node in reversed(order):
        if node not in gradients or requires_grad.isdisjoint(node.inputs):
            continue
        with layer_scope(node.layer, node.layer_kind):
            input_gradients = _compute_input_gradients(node, gradients[node], requires_grad)
            # A rule may omit the trailing inputs that get no gradient.
            for source, gradient in zip(node.inputs, input_gradients, strict=False):
                if gradient is not None and source in requires_grad:
                    gradients[source] = gradients[source] + gradient if source in gradients else gradient
    return [gradients[node] if node in gradients else op.zeros_like(node) for node in inputs]


def jacobian(output: Node, input: Node) -> Node:
    """The Jacobian of `output` with respect to `input`, with shape `output.shape + input.shape`.

    It takes one backward pass for each element of the output, whose shape must be static.
    """
    if None in output.shape:
        raise ShapeError(f"jacobian requires a static output shape, got {output.shape}. Use a fixed batch size.")
    shape = require_static_shape(output.shape)
    require_memory(4 * math.prod(shape) ** 2, f"The Jacobian of {output}", "Use gn.grad, or a slice of the output.")
    basis = np.eye(math.prod(shape), dtype=np.float32)
    rows = [reshape(grad(output, [input], basis_vector.reshape(shape))[0], (1, -1)) for basis_vector in basis]
    return reshape(op.concatenate(rows), output.shape + input.shape)


def _compute_input_gradients(y: Node, g: Node, requires_grad: set[Node]) -> Sequence[Node | None]:
    """The gradient for each input of `y`, given the gradient `g` of `y`. It may be None outside `requires_grad`."""
    x, *other_inputs = y.inputs
    match y.primitive:
        case p.Elementwise(function):
            pairs = zip(_ELEMENTWISE_GRADIENTS[function](g, y, *y.inputs), y.inputs, strict=True)
            return [
                _unbroadcast(gradient, operand) if gradient is not None and operand in requires_grad else None
                for gradient, operand in pairs
            ]
        case p.Broadcast(new_axes):
            return [_unbroadcast(op.sum(g, new_axes), x)]
        case p.Reduce(kind, axes, keepdims):
            broadcast = p.Broadcast(() if keepdims else axes)
            if kind == "sum":
                return [Node(broadcast, g, x)]
            is_maximum = op.cast(op.equal(x, Node(broadcast, y, x)), "float32")
            return [is_maximum * Node(broadcast, g / op.sum(is_maximum, axes, keepdims), x)]
        case p.Matmul(trans_a, trans_b):
            a, b = y.inputs
            return [
                Node(p.Matmul(trans_b, True), b, g) if trans_a else Node(p.Matmul(False, not trans_b), g, b),
                Node(p.Matmul(True, trans_a), g, a) if trans_b else Node(p.Matmul(not trans_a, False), a, g),
            ]
        case p.BatchMatmul():
            a, b = y.inputs
            return [
                _unbroadcast(Node(p.BatchMatmul(), g, _transpose_matrices(b)), a),
                _unbroadcast(Node(p.BatchMatmul(), _transpose_matrices(a), g), b),
            ]
        case p.CumulativeSum(axis, reverse):
            return [Node(p.CumulativeSum(axis, not reverse), g)]
        case p.Reshape() | p.ReshapeLike():
            return [Node(p.ReshapeLike(), g, x)]
        case p.Transpose(axes):
            return [op.transpose(g, np.argsort(axes).tolist())]
        case p.Slice(slice_specs):
            return [Node(p.SliceGrad(slice_specs), g, x)]
        case p.SliceGrad(slice_specs):
            return [Node(p.Slice(slice_specs), g)]
        case p.Concatenate(axis):
            return [Node(p.ConcatGrad(axis, index), g, *y.inputs) for index in range(len(y.inputs))]
        case p.ConcatGrad(axis, index):
            tensors = [g if i == index else op.zeros_like(tensor) for i, tensor in enumerate(other_inputs)]
            return [op.concatenate(tensors, axis)]
        case p.Gather(axis, per_row):
            return [Node(p.Scatter(axis, per_row), g, other_inputs[0], x)]
        case p.Scatter(axis, per_row):
            return [Node(p.Gather(axis, per_row), g, other_inputs[0])]
        case EmbeddingBag():
            indices, weights = other_inputs
            return [Node(EmbeddingBagGrad(), g, indices, weights, x), None, _compute_bag_weight_gradient(y, x, g)]
        case EmbeddingBagGrad():
            return [Node(EmbeddingBag(), g, *other_inputs[:2]), None, _compute_bag_weight_gradient(y, g, x)]
        case p.TrainingModeSelect():
            return [by_phase(training=g, inference=op.zeros_like(g)), by_phase(training=op.zeros_like(g), inference=g)]
        case p.WithAssign():
            return [g]
        case p.Uniform():
            return []
        case w.WindowPrimitive(height, width):
            return _compute_window_gradients(y, g, height, width)
    raise NotImplementedError(f"{y.primitive.label} has no gradient rule.")


def _compute_bag_weight_gradient(y: Node, table: Node, bag_gradient: Node) -> Node:
    """The dot product of each selected row of `table` with the gradient of its bag."""
    indices, weights = y.inputs[1:3]
    rows = op.gather(table, indices)
    products = rows * Node(p.Broadcast((indices.ndim - 1,)), bag_gradient, rows)
    return op.sum(products, range(weights.ndim, products.ndim))


def _compute_window_gradients(y: Node, g: Node, height: w.WindowDimension, width: w.WindowDimension) -> Sequence[Node]:
    x, *other_inputs = y.inputs
    geometry = height, width, y.primitive.groups if isinstance(y.primitive, w.ConvolutionPrimitive) else 1
    forward = w.Convolution(*geometry)
    backward_input, backward_filter = w.Conv2DBackwardInput(*geometry), w.Conv2DBackwardFilter(*geometry)
    match y.primitive:
        case w.Convolution():
            return [Node(backward_input, g, *other_inputs), Node(backward_filter, x, g)]
        case w.Conv2DBackwardInput():
            return [Node(forward, g, *other_inputs), Node(backward_filter, g, x)]
        case w.Conv2DBackwardFilter():
            return [Node(backward_input, *other_inputs, g), Node(forward, x, g)]
        case w.Pool(kind="max"):
            return [Node(w.PoolGrad(height, width), g, Node(w.Pool(height, width, "argmax"), x))]
        case w.Pool():
            return [Node(w.PoolGrad(height, width), g, *other_inputs)]
    return [Node(w.Pool(height, width, "pick" if other_inputs else "sum"), g, *other_inputs)]


def _transpose_matrices(x: Node) -> Node:
    return op.transpose(x, [*range(x.ndim - 2), -1, -2])


def _unbroadcast(gradient: Node, operand: Node) -> Node:
    """Sums `gradient` over the axes along which `operand` was broadcast."""
    if gradient.shape == operand.shape:
        return gradient
    gradient = op.sum(gradient, range(gradient.ndim - operand.ndim))
    broadcast_axes = [axis for axis, size in enumerate(operand.shape) if size == 1 and gradient.shape[axis] != 1]
    return op.sum(gradient, broadcast_axes, keepdims=True)
