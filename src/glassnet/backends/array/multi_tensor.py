"""Multi-tensor updates. For small arrays, and on a GPU, a step's time depends mostly on its number of operations."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from glassnet.compiler.lowered_primitives import get_shape
from glassnet.graph import primitives as p
from glassnet.graph.node import Node, Variable
from glassnet.graph.shapes import Shape, require_static_shape
from glassnet.graph.traversal import sort_topologically

_MAX_MEMBER_SIZE = 2**18  # elements; concatenating a larger gradient costs more than it saves
_ELEMENTWISE_PRIMITIVES = p.Elementwise, p.Cast


class ConcatenateFlat(p.Primitive):
    """(*tensors): the concatenation of the flattened tensors."""

    def infer_shape(self, *shapes: Shape) -> Shape:
        return (sum(math.prod(require_static_shape(shape)) for shape in shapes),)


class FlatVariable(Node):
    """Variables that are adjacent in memory, viewed as one vector."""

    def __init__(self, members: Sequence[Variable]) -> None:
        shape = ConcatenateFlat().infer_shape(*(member.shape for member in members))
        super().__init__(p.Leaf("variable", shape, members[0].dtype))
        self.members = members


def flatten_updates(updates: Mapping[Variable, Node]) -> dict[Node, Node]:
    """Replaces the updates of variables that have the same elementwise expression by one update of a `FlatVariable`.

    Adam then takes a dozen operations per network, instead of a dozen per weight tensor.
    """
    expressions_by_signature: dict[Hashable, dict[Variable, list[Node]]] = defaultdict(dict)
    # Odd sizes go last, so that the other variables stay aligned for a GPU's vector loads.
    for variable, value in sorted(updates.items(), key=lambda update: math.prod(get_shape(update[0])) % 4):
        if math.prod(get_shape(variable)) <= _MAX_MEMBER_SIZE and _is_interior(value, variable, value):
            signature, nodes = _trace_expression(variable, value)
            expressions_by_signature[signature][variable] = nodes
    groups = [group for group in expressions_by_signature.values() if len(group) > 1]
    flat_nodes: dict[tuple[Node, ...], Node] = {tuple(group): FlatVariable(list(group)) for group in groups}
    flat_updates: dict[Node, Node] = dict(updates.items())
    for group in groups:
        variable = next(iter(group))  # its expression represents the group
        value, replacements = updates[variable], dict[Node, Node]()
        correspondences = {nodes[0]: nodes for nodes in zip(*group.values(), strict=True)}
        operands = {node: node.inputs if _is_interior(node, variable, value) else () for node in correspondences}
        for node in sort_topologically([value], operands.__getitem__):
            corresponding_nodes = correspondences[node]
            if _is_shared_scalar(node, variable, value):
                flat_nodes[corresponding_nodes] = node
            elif corresponding_nodes not in flat_nodes and operands[node]:
                flat_nodes[corresponding_nodes] = Node(node.primitive, *map(replacements.__getitem__, node.inputs))
            elif corresponding_nodes not in flat_nodes:
                flat_nodes[corresponding_nodes] = Node(ConcatenateFlat(), *corresponding_nodes)
            replacements[node] = flat_nodes[corresponding_nodes]
        flat_updates = {target: value for target, value in flat_updates.items() if target not in group}
        flat_updates[flat_nodes[tuple(group)]] = replacements[value]
    return flat_updates


def _trace_expression(variable: Variable, value: Node) -> tuple[Hashable, list[Node]]:
    """Returns the signature and the nodes of the elementwise expression that computes `value`.

    The expression's leaves are scalars and arrays with the shape of `variable`.
    """
    nodes, indices = [value], {value: 0}
    signature: list[Hashable] = []
    for node in nodes:  # a breadth-first search
        if not _is_interior(node, variable, value):
            signature.append(node if _is_shared_scalar(node, variable, value) else (node.dtype, node is variable))
            continue
        for operand in node.inputs:
            if operand not in indices:
                indices[operand] = len(nodes)
                nodes.append(operand)
        signature.append((node.primitive.label, node.dtype, *map(indices.__getitem__, node.inputs)))
    return tuple(signature), nodes


def _is_shared_scalar(node: Node, variable: Variable, value: Node) -> bool:
    return not node.shape and node is not variable and node is not value


def _is_interior(node: Node, variable: Variable, value: Node) -> bool:
    if not node.inputs or node.shape != variable.shape or not isinstance(node.primitive, _ELEMENTWISE_PRIMITIVES):
        return False
    if not node.shape:
        return node is value and variable in node.inputs
    return {operand.shape for operand in node.inputs} <= {(), node.shape}
