"""Non-recursive traversal and rewriting of graphs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from glassnet.graph.node import Node, Placeholder, Variable, build_shape_error, layer_scope
from glassnet.graph.shapes import BatchSize, Shape, ShapeError

RewriteRule = Callable[[Node, list[Node]], Node]


def sort_topologically(
    outputs: Iterable[Node], get_inputs: Callable[[Node], Sequence[Node]] = operator.attrgetter("inputs")
) -> list[Node]:
    """Returns the outputs and all their dependencies, each after its inputs."""
    order: list[Node] = []
    visited: set[Node] = set()
    path: list[tuple[Node, Iterator[Node]]] = []  # each node with its remaining siblings
    remaining = iter(outputs)
    while True:
        for node in remaining:
            if node in visited:
                continue
            visited.add(node)
            if inputs := get_inputs(node):
                path.append((node, remaining))
                remaining = iter(inputs)
                break
            order.append(node)
        else:
            if not path:
                return order
            node, remaining = path.pop()
            order.append(node)


def variables(*outputs: Node) -> list[Variable]:
    """Returns the variables that the outputs depend on, in topological order."""
    return [node for node in sort_topologically(outputs) if isinstance(node, Variable)]


def collect_placeholders(*outputs: Node) -> list[Placeholder]:
    return [node for node in sort_topologically(outputs) if isinstance(node, Placeholder)]


def replace_inputs(node: Node, inputs: Sequence[Node]) -> Node:
    """Returns a node with the same primitive, layer and name, and other inputs."""
    inputs = tuple(inputs)
    if inputs == node.inputs:  # nodes compare by identity
        return node
    if not _have_same_types(inputs, node.inputs):
        with layer_scope(node.layer, node.layer_kind):
            return Node(node.primitive, *inputs, name=node.name)
    # Most rewrites preserve shapes and dtypes, whose inference would take most of the time.
    copy = Node.__new__(Node)
    copy.primitive, copy.inputs, copy.name = node.primitive, inputs, node.name
    copy.layer, copy.layer_kind, copy.shape, copy.dtype = node.layer, node.layer_kind, node.shape, node.dtype
    return copy


def _have_same_types(nodes: Sequence[Node], others: Sequence[Node]) -> bool:
    if len(nodes) != len(others):
        return False
    for index, node in enumerate(nodes):
        other = others[index]
        # `==` would not distinguish a `BatchSize` from an int.
        if node is not other and (node.shape is not other.shape or node.dtype != other.dtype):
            return False
    return True


def rewrite_graph(
    outputs: Iterable[Node], rule: RewriteRule = replace_inputs, replacements: Mapping[Node, Node] | None = None
) -> dict[Node, Node]:
    """Maps each node to its value in `replacements` if it has one, and else to `rule(node, rewritten_inputs)`."""
    return rewrite_sorted_nodes(sort_topologically(outputs), rule, replacements)


def rewrite_sorted_nodes(
    nodes: Sequence[Node], rule: RewriteRule, replacements: Mapping[Node, Node] | None = None
) -> dict[Node, Node]:
    """`rewrite_graph` for the result of `sort_topologically`."""
    rewritten = dict(replacements or {})
    get_rewritten = rewritten.__getitem__
    for node in nodes:
        if node not in rewritten:
            rewritten[node] = rule(node, [*map(get_rewritten, node.inputs)])
    return rewritten


def propagate_shapes(nodes: Sequence[Node], input_shapes: Mapping[Node, Shape]) -> dict[Node, Shape]:
    """The shape of each of the sorted `nodes`, given `input_shapes`. Raises `ShapeError` on a mismatch."""
    shapes = dict(input_shapes)
    changed_nodes = {node for node, shape in shapes.items() if shape}
    for node in nodes:
        if changed_nodes.isdisjoint(node.inputs):
            shapes.setdefault(node, node.shape)
            continue
        try:
            shapes[node] = shape = node.primitive.infer_shape(*map(shapes.__getitem__, node.inputs))
        except ShapeError as error:
            with layer_scope(node.layer):
                operands = [Placeholder(shapes[operand]) for operand in node.inputs]
                raise build_shape_error(node.primitive.label, operands, str(error)) from None
        if shape != node.shape or BatchSize in map(type, shape):
            changed_nodes.add(node)
    return shapes


def substitute_nodes(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Returns the outputs of a graph in which each key of `replacements` is replaced by its value."""
    rewritten = rewrite_graph(outputs, replacements=replacements)
    return [rewritten[node] for node in outputs]
