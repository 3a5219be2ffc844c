"""Selection between training and inference mode, and variable updates attached to nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

from glassnet.graph.node import Node, Operand, Variable, as_node, promote_types
from glassnet.graph.primitives import TrainingModeSelect, WithAssign
from glassnet.graph.traversal import replace_inputs, rewrite_sorted_nodes, sort_topologically


def by_phase(*, training: Operand, inference: Operand) -> Node:
    """Selects one value in training mode and another in inference mode, as for dropout and batch normalization."""
    return Node(TrainingModeSelect(), *promote_types([training, inference]))


def updating(x: Node, updates: Mapping[Variable, Operand]) -> Node:
    """Returns `x`. Each call of a `function` that computes it also applies the updates; `eval` does not."""
    for variable, value in updates.items():
        x = Node(WithAssign(), x, variable, as_node(value, variable.dtype))
    return x


def resolve_training_mode(outputs: Sequence[Node], *, training: bool) -> dict[Node, Node]:
    """Maps the outputs and their dependencies to their equivalents in training or inference mode."""

    def select_branch(node: Node, inputs: list[Node]) -> Node:
        if isinstance(node.primitive, TrainingModeSelect):
            return inputs[0 if training else 1]
        return replace_inputs(node, inputs)

    nodes = sort_topologically(outputs)
    if not any(isinstance(node.primitive, TrainingModeSelect) for node in nodes):
        return dict(zip(nodes, nodes, strict=True))
    return rewrite_sorted_nodes(nodes, select_branch)


def collect_updates(outputs: Sequence[Node]) -> dict[Variable, Node]:
    """Collects the updates of all `updating` nodes. For each variable, the last in topological order is used."""
    return {
        cast(Variable, node.inputs[1]): node.inputs[2]
        for node in sort_topologically(outputs)
        if isinstance(node.primitive, WithAssign)
    }
