"""Operator fusion: partitions a graph into groups, each of which becomes one kernel.

Nodes are visited in reverse topological order. An elementwise node joins the first group that uses it, so it is
computed as late as possible. A node such as a matmul then becomes the anchor of the elementwise nodes that follow it.
This fuses a bias and an activation into a layer's matmul, and the optimizer into the weight gradient's.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from glassnet.compiler import lowered_primitives as lowered
from glassnet.compiler.lowered_primitives import StaticShape, get_shape, is_elementwise
from glassnet.graph.node import Node
from glassnet.graph.primitives import Elementwise, Fusibility, Leaf
from glassnet.graph.traversal import sort_topologically


@dataclass(eq=False)
class FusionGroup:
    """The nodes of one kernel: at most one anchor, which is not elementwise, and elementwise nodes around it."""

    shape: StaticShape
    anchor: Node | None = None
    prologue: list[Node] = field(default_factory=list)  # computes the input of a reduction
    epilogue: list[Node] = field(default_factory=list)  # is applied to each element of the anchor
    outputs: list[Node] = field(default_factory=list)  # the nodes that are stored in memory


Section = Literal["prologue", "epilogue"] | None
Use = tuple[FusionGroup, Section]
"""A group that reads a node, and the section of that group which could compute the node instead, if any."""


def fuse_ops(
    results: Sequence[Node], skips_epilogue: Callable[[Node], bool] = lambda anchor: False
) -> list[FusionGroup]:
    """The groups in topological order. `Primitive.fusibility` determines which fusions are legal.

    `skips_epilogue` marks the anchors for which a legal epilogue is slower on the target than a separate kernel.
    """
    nodes = sort_topologically(results)
    outputs = set(results)
    consumers: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for operand in node.inputs:
            consumers[operand].append(node)
    uses_by_node: dict[Node, dict[Use, None]] = defaultdict(dict)
    ranks: dict[FusionGroup, int] = {}  # a group with a higher rank runs earlier

    for node in reversed(nodes):
        uses, is_output = list(uses_by_node[node]), node in outputs
        if isinstance(node.primitive, Leaf) or not (uses or is_output):
            continue
        is_duplicable = not is_output and len(uses) > 1 and all(section for _, section in uses)
        if is_duplicable and _is_cheap_to_recompute(node, consumers):
            placements = uses
        else:
            first_group = max((group for group, _ in uses), key=ranks.__getitem__, default=None)
            placements = [use for use in uses if use[0] is first_group]
            is_only_use = len(uses) == 1 and not is_output
            if len(placements) != 1 or not _can_fuse(node, placements[0], is_only_use, skips_epilogue):
                placements = [(FusionGroup(get_shape(node)), "epilogue")]
                ranks[placements[0][0]] = len(ranks)
            if (is_output or placements != uses) and not isinstance(node.primitive, lowered.WriteOutput):
                placements[0][0].outputs.append(node)
        for group, section in placements:
            if is_elementwise(node):
                (group.prologue if section == "prologue" else group.epilogue).insert(0, node)
            else:
                group.anchor = node
            for operand in node.inputs:
                if not (is_elementwise(node) and lowered.is_inline(operand)):
                    uses_by_node[operand][group, _get_operand_section(operand, node, section)] = None
    return list(reversed(ranks))


def _get_operand_section(operand: Node, consumer: Node, consumer_section: Section) -> Section:
    if is_elementwise(consumer):
        return consumer_section if operand.shape == consumer.shape else None
    return "prologue" if Fusibility.PROLOGUE in consumer.primitive.fusibility else None


def _can_fuse(node: Node, use: Use, is_only_use: bool, skips_epilogue: Callable[[Node], bool]) -> bool:
    group, section = use
    if is_elementwise(node):
        return section == "epilogue" or (section == "prologue" and is_only_use)  # a prologue stores nothing
    needs_anchor = section == "epilogue" and group.anchor is None
    return needs_anchor and Fusibility.EPILOGUE in node.primitive.fusibility and not skips_epilogue(node)


def _is_cheap_to_recompute(node: Node, consumers: Mapping[Node, list[Node]]) -> bool:
    """Whether the node is one cheap operation on a tensor that is stored in any case, such as `x - mean`."""
    if node.ndim == 4 and node.primitive == Elementwise("logistic"):
        return len(consumers[node.inputs[0]]) > 2  # in SiLU and its gradient; reloading images takes longer
    if not is_elementwise(node) or lowered.is_expensive(node):
        return False
    full_operands = [operand for operand in node.inputs if operand.shape == node.shape]
    return len(full_operands) <= 1 and not any(all(map(is_elementwise, consumers[x])) for x in full_operands)
