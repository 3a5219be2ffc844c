"""Folds a per-channel scale and shift, such as batch normalization at inference, into a frozen convolution."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from glassnet.compiler.graph_function import GraphFunction
from glassnet.graph.node import Constant, Node, Variable
from glassnet.graph.primitives import Elementwise
from glassnet.graph.traversal import replace_inputs
from glassnet.graph.window_primitives import Convolution


def find_frozen_nodes(function: GraphFunction, is_supported: Callable[[Node], bool]) -> set[Node]:
    """The constants, the variables that `function` does not update, and the supported nodes that depend on no other."""
    frozen: set[Node] = set()
    for node in function.nodes:
        is_frozen_leaf = isinstance(node, Constant | Variable) and node not in function.updates
        if is_frozen_leaf or (node.inputs and frozen.issuperset(node.inputs) and is_supported(node)):
            frozen.add(node)
    return frozen


def fold_batch_norm(function: GraphFunction) -> GraphFunction:
    """(conv(x, w) + a)·s + b becomes conv(x, w·s) + (a·s + b), where w, a, s and b are frozen."""
    if not function.contains_primitive(Convolution):
        return function
    frozen = find_frozen_nodes(function, lambda node: isinstance(node.primitive, Elementwise))
    use_counts = Counter([*function.results, *(operand for node in function.nodes for operand in node.inputs)])
    folded: dict[Node, tuple[Node, Node | None]] = {}  # each node as (convolution, shift)

    def rewrite_node(node: Node, inputs: list[Node]) -> Node:
        match node.primitive, node.inputs:
            case Convolution(), (_, filters) if filters in frozen:
                conv, shift = replace_inputs(node, inputs), None
            case Elementwise("add" | "subtract" | "multiply" as operation), (x, vector) if (
                x in folded and use_counts[x] == 1 and vector in frozen and vector.shape == x.shape[3:]
            ):
                conv, shift = _apply_vector(operation, *folded[x], inputs[1])
            case _:
                return replace_inputs(node, inputs)
        folded[node] = conv, shift
        return conv if shift is None else conv + shift

    return function.rewrite_nodes(rewrite_node)


def _apply_vector(operation: str, conv: Node, shift: Node | None, vector: Node) -> tuple[Node, Node | None]:
    if operation == "multiply":
        images, filters = conv.inputs
        return replace_inputs(conv, [images, filters * vector]), None if shift is None else shift * vector
    vector = -vector if operation == "subtract" else vector
    return conv, vector if shift is None else shift + vector
