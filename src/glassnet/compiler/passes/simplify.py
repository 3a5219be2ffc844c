"""Algebraic simplification and constant folding of a shape-specialized graph, with value numbering."""

from __future__ import annotations

from dataclasses import replace

from glassnet.compiler.graph_function import GraphFunction
from glassnet.compiler.lowered_primitives import BroadcastTo, ReadInput, StaticShape, get_shape, is_immediate
from glassnet.graph import primitives as p
from glassnet.graph.node import Constant, Node, Variable
from glassnet.graph.window_primitives import Pool, PoolGrad

_IDENTITY_ELEMENTS = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}


def simplify(function: GraphFunction) -> GraphFunction:
    return function.rewrite_nodes(Simplifier().rewrite_node)


class Simplifier:
    """Builds each distinct expression once, so that a rule can look up whether the graph already computes a value."""

    def __init__(self) -> None:
        self._expressions: dict[tuple[object, ...], Node] = {}

    def rewrite_node(self, node: Node, inputs: list[Node]) -> Node:
        if isinstance(node, Variable):
            return node
        if isinstance(node, Constant):
            return self._intern_constant(node)
        return self._build_node(node.primitive, *inputs)

    def _intern_constant(self, node: Constant) -> Node:
        if not is_immediate(node):
            return node
        return self._expressions.setdefault((node.primitive, repr(node.value.item())), node)

    def _build_node(self, primitive: p.Primitive, *inputs: Node) -> Node:
        """The simplest node for `primitive` applied to `inputs`, which are already simplified."""
        key = _build_key(primitive, *inputs)
        if key not in self._expressions:
            node = Node(primitive, *inputs)
            simplified = self._apply_rules(node)
            self._expressions[key] = node if simplified is None else self._broadcast_to(simplified, get_shape(node))
        return self._expressions[key]

    def _broadcast_to(self, node: Node, shape: StaticShape) -> Node:
        return node if _has_shape(node, shape) else self._build_node(BroadcastTo(shape), node)

    def _apply_rules(self, node: Node) -> Node | None:
        """A cheaper node that equals `node` after broadcasting, or None if no rule applies."""
        primitive, inputs = node.primitive, node.inputs
        if isinstance(primitive, p.Elementwise | p.Cast):
            if any(isinstance(operand.primitive, BroadcastTo) for operand in inputs):
                return self._build_node(primitive, *map(_strip_broadcast, inputs))
            if all(map(is_immediate, inputs)):
                return self._intern_constant(Constant(node.eval(), node.dtype))
        match primitive:
            case p.Elementwise("stop_gradient"):
                return inputs[0]
            case p.Elementwise(function) if function in _IDENTITY_ELEMENTS:
                if is_scalar_constant(inputs[1], _IDENTITY_ELEMENTS[function]):
                    return inputs[0]
                if function in ("add", "multiply") and is_scalar_constant(inputs[0], _IDENTITY_ELEMENTS[function]):
                    return inputs[1]
            case p.Elementwise("less") if is_immediate(inputs[0]):
                # c < x equals c < maximum(x, c). The maximum is stored for the next layer, so x need not be stored.
                maximum = self._expressions.get(_build_key(p.Elementwise("maximum"), inputs[1], inputs[0]))
                return None if maximum is None else self._build_node(primitive, inputs[0], maximum)
            case p.Elementwise("where"):
                hoisted = self._hoist_relu_mask(*inputs)
                return self._merge_relu_dropout_masks(*inputs) if hoisted is None else hoisted
            case BroadcastTo(shape):
                operand = _strip_broadcast(inputs[0])
                return operand if operand is not inputs[0] or _has_shape(operand, shape) else None
            case p.Reshape(shape):
                return self._simplify_reshape(inputs[0], shape)
            case p.Transpose(axes) if list(axes) == sorted(axes):
                return inputs[0]
            case p.Matmul(transpose_a, transpose_b):
                is_transposed = [operand.primitive == p.Transpose((1, 0)) for operand in inputs]
                if any(is_transposed):
                    matmul = p.Matmul(transpose_a != is_transposed[0], transpose_b != is_transposed[1])
                    operands = (x.inputs[0] if flag else x for x, flag in zip(inputs, is_transposed, strict=True))
                    return self._build_node(matmul, *operands)
            case p.Reduce("sum", (0, 1, 2)) if _is_max_pool_grad(inputs[0]):
                # The gradient of max pooling only moves elements, so a bias's gradient can be summed before it.
                return self._build_node(primitive, inputs[0].inputs[0])
        return None

    def _simplify_reshape(self, x: Node, shape: StaticShape) -> Node | None:
        if _has_shape(x, shape) or (isinstance(x.primitive, BroadcastTo) and not x.inputs[0].shape):
            return _strip_broadcast(x)
        if isinstance(x, Constant):
            return self._intern_constant(Constant(x.value.reshape(shape), x.dtype))
        if isinstance(x.primitive, p.Reshape):
            return self._build_node(p.Reshape(shape), x.inputs[0])
        # An input array is contiguous, so its reshape is free. Operations with scalars move after the reshape.
        scalar_operations: list[Node] = []
        while isinstance(x.primitive, p.Elementwise | p.Cast) and not any(operand.shape for operand in x.inputs[1:]):
            scalar_operations.append(x)
            x = x.inputs[0]
        read = x.primitive
        if not isinstance(read, ReadInput) or (read.is_batched and shape[:1] != read.output_shape[:1]):
            return None
        x = self._build_node(replace(read, output_shape=shape))
        for operation in reversed(scalar_operations):
            x = self._build_node(operation.primitive, x, *operation.inputs[1:])
        return x

    def _hoist_relu_mask(self, condition: Node, gradient: Node, zero: Node) -> Node | None:
        """Applies ReLU's mask before the gradient of max pooling, which is nonzero only at each window's maximum."""
        if not (_is_max_pool_grad(gradient) and is_scalar_constant(zero, 0) and _is_operation(condition, "less")):
            return None
        (threshold, x), (pooled_gradient, argmax) = condition.inputs, gradient.inputs
        if argmax.inputs[0] is not x or not is_immediate(threshold) or threshold.shape or zero.shape:
            return None
        assert isinstance(argmax.primitive, Pool)
        pooled = self._build_node(replace(argmax.primitive, kind="max"), x)
        pooled_condition = self._build_node(condition.primitive, threshold, pooled)
        masked_gradient = self._build_node(p.Elementwise("where"), pooled_condition, pooled_gradient, zero)
        return self._build_node(gradient.primitive, masked_gradient, argmax)

    def _merge_relu_dropout_masks(self, condition: Node, gradient: Node, zero: Node) -> Node | None:
        """The gradient of ReLU and dropout is nonzero only where their output is, so only that output is stored.

        With relu = maximum(x, 0) and output = where(mask, relu·scale, 0),
        where(0 < relu, where(mask, g, 0)·scale, 0) becomes where(0 < |output|, g·scale, 0).
        """
        if not (is_scalar_constant(zero, 0) and _is_operation(condition, "less")):
            return None
        threshold, relu = condition.inputs
        is_relu = _is_operation(relu, "maximum") and relu.inputs[1] is threshold is zero
        if not (is_relu and _is_operation(gradient, "multiply")):
            return None
        masked_gradient, scale = gradient.inputs
        if not (_is_operation(masked_gradient, "where") and masked_gradient.inputs[2] is zero):
            return None
        (mask, g, _), where, multiply = masked_gradient.inputs, masked_gradient.primitive, gradient.primitive
        scaled_relu = self._expressions.get(_build_key(multiply, relu, scale))
        output = self._expressions.get(_build_key(where, mask, scaled_relu, zero))
        if output is None:
            return None
        is_nonzero = self._build_node(condition.primitive, zero, self._build_node(p.Elementwise("abs"), output))
        return self._build_node(where, is_nonzero, self._build_node(multiply, g, scale), zero)


def is_scalar_constant(node: Node, value: float) -> bool:
    return isinstance(node, Constant) and is_immediate(node) and node.value.item() == value


def _build_key(primitive: p.Primitive, *inputs: Node | None) -> tuple[object, ...]:
    # Unlike ==, repr distinguishes a batch size of 8 from the static size 8.
    return primitive.function if isinstance(primitive, p.Elementwise) else repr(primitive), *inputs


def _has_shape(node: Node, shape: StaticShape) -> bool:
    return repr(node.shape) == repr(shape)  # see `_build_key`


def _is_operation(node: Node, function: str) -> bool:
    return isinstance(node.primitive, p.Elementwise) and node.primitive.function == function


def _strip_broadcast(node: Node) -> Node:
    return node.inputs[0] if isinstance(node.primitive, BroadcastTo) else node


def _is_max_pool_grad(node: Node) -> bool:
    return isinstance(node.primitive, PoolGrad) and node.inputs[-1].primitive.label == "argmax_pool"
