"""Assigns fusion groups to levels. The groups of a level need no barrier between programs, so they share a kernel.

A group normally runs one level after the groups that it reads, with two exceptions. Row-wise groups, in which each
sample's results depend only on that sample's values, stay on one level: a program computes the entire chain for a few
samples in registers. The narrow layers of a network, its loss and their gradients thus become one task. And a small
pointwise group is recomputed by a reader that would otherwise wait for it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from glassnet.backends.gpu.primitives import count_elements, get_contraction_shape, is_pointwise, strip_reshapes
from glassnet.backends.gpu.tiling import (
    LARGE_TENSOR_SIZE,
    fits_in_registers,
    get_row_shape,
    has_generated_kernel,
    is_row_matmul,
)
from glassnet.compiler.lowered_primitives import (
    BroadcastTo,
    PartialReduction,
    get_inner_primitive,
    get_shape,
    is_elementwise,
)
from glassnet.compiler.passes.fuse_ops import FusionGroup
from glassnet.graph import primitives as p
from glassnet.graph.node import Node, Variable
from glassnet.graph.window_primitives import WindowPrimitive

MAX_ROW_WIDTH = 4096
MAX_CHAIN_LENGTH = 24  # row-wise groups in sequence, which bounds register use and compile time
MAX_RECOMPUTED_NODES = 32


@dataclass(frozen=True)
class Task:
    """One fusion group or a chain of row-wise ones, with the nodes that it writes to memory."""

    groups: Sequence[FusionGroup]
    stored_nodes: Sequence[Node]
    recomputed_nodes: Sequence[Node]
    """The nodes of other groups on the same level that it needs."""
    is_row_wise: bool

    @cached_property
    def nodes(self) -> list[Node]:
        return list(dict.fromkeys(node for group in self.groups for node in get_group_nodes(group)))

    @property
    def is_library_call(self) -> bool:
        anchor = self.groups[0].anchor
        return not self.is_row_wise and anchor is not None and not has_generated_kernel(anchor)


@dataclass(frozen=True)
class TaskSchedule:
    levels: Sequence[Sequence[Task]]
    in_place_updates: Mapping[Node, Variable]
    """The nodes that are stored directly in a variable's buffer."""


def get_group_nodes(group: FusionGroup) -> list[Node]:
    return [*group.prologue, *([] if group.anchor is None else [group.anchor]), *group.epilogue]


class Scheduler:
    """`invariants` are the scalars that each task recomputes from hyperparameters and constants."""

    def __init__(self, batch_size: int, invariants: set[Node]) -> None:
        self._batch_size, self._invariants = batch_size, invariants
        self._levels: dict[FusionGroup, int] = {}
        self._readers: dict[Node, list[FusionGroup]] = defaultdict(list)
        self._recomputed_nodes: dict[FusionGroup, list[Node]] = defaultdict(list)

    def schedule_groups(
        self, groups: Sequence[FusionGroup], outputs: Sequence[Node], updates: Mapping[Variable, Node]
    ) -> TaskSchedule:
        results = {*outputs, *updates.values()}
        groups = self._select_live_groups(groups, results)
        producers = {node: group for group in groups for node in group.outputs}
        self._assign_levels(groups, producers)
        in_place_updates = dict(
            self._schedule_update(variable, value, producers[value]) for variable, value in updates.items()
        )
        results.update(in_place_updates)

        chains: dict[tuple[int, object], list[FusionGroup]] = defaultdict(list)
        for group, level in self._levels.items():
            chains[level, self._get_row_shape(group) or group].append(group)
        levels: list[list[Task]] = [[] for _ in range(max(self._levels.values()) + 1)]
        for (level, _), chain in chains.items():
            stored_nodes = [
                node
                for group in chain
                for node in group.outputs
                if node in results or any(self._levels[reader] > level for reader in self._readers[node])
            ]
            recomputed_nodes = [node for group in chain for node in self._recomputed_nodes[group]]
            if stored_nodes:
                levels[level].append(Task(chain, stored_nodes, recomputed_nodes, bool(self._get_row_shape(chain[0]))))
        return TaskSchedule(levels, in_place_updates)

    def _select_live_groups(self, groups: Sequence[FusionGroup], results: set[Node]) -> list[FusionGroup]:
        """Drops reshapes and the groups whose invariants are recomputed everywhere, and records each node's readers."""
        live_groups = []
        for group in reversed(groups):
            if any(node in results or self._readers[node] for node in group.outputs):
                live_groups.append(group)
                for _, source in self._iterate_reads(group):
                    self._readers[strip_reshapes(source)].append(group)
        return live_groups[::-1]

    def _assign_levels(self, groups: Sequence[FusionGroup], producers: Mapping[Node, FusionGroup]) -> None:
        chain_lengths: dict[FusionGroup, int] = {}
        expansions: dict[FusionGroup, list[Node]] = {}  # the nodes that recomputing each group would evaluate
        for group in groups:
            candidates, row_shape = [(0, 1)], self._get_row_shape(group)  # (level, chain length)
            reads = [
                (node, source, producers[strip_reshapes(source)])
                for node, source in self._iterate_reads(group)
                if strip_reshapes(source) in producers
            ]
            for node, source, producer in reads:
                is_chained = row_shape and row_shape == self._get_row_shape(producer) and _reads_row(node, source)
                if is_chained and chain_lengths[producer] < MAX_CHAIN_LENGTH:
                    candidates.append((self._levels[producer], chain_lengths[producer] + 1))
                elif _can_recompute(expansions[producer], node):
                    candidates.append((self._levels[producer], 1))
                else:
                    candidates.append((self._levels[producer] + 1, 1))
            self._levels[group], chain_lengths[group] = max(candidates)
            same_level = [
                expansions[producer] for *_, producer in reads if self._levels[producer] == self._levels[group]
            ]
            self._recomputed_nodes[group] = [node for nodes in same_level for node in nodes]
            expansions[group] = [*get_group_nodes(group), *self._recomputed_nodes[group]][: MAX_RECOMPUTED_NODES + 1]
        # Weight updates run last, together, when no other group needs the old weights.
        last_level = max(self._levels.values())
        for group in groups:
            is_terminal = not self._get_row_shape(group) and not any(self._readers[node] for node in group.outputs)
            if is_terminal and self._levels[group] < last_level:
                self._levels[group], self._recomputed_nodes[group] = last_level, []

    def _schedule_update(self, variable: Variable, value: Node, writer: FusionGroup) -> tuple[Node, Variable]:
        """The node to store in `variable`: `value`, or a later copy of it if the old value is still being read."""
        level = self._levels[writer]
        last_read = max((self._levels[group] for group in self._readers[variable] if group is not writer), default=-1)
        reads_same_element = all(
            source is variable and node in writer.epilogue and node not in writer.prologue
            for node, source in self._iterate_reads(writer)
            if strip_reshapes(source) is variable
        )
        is_recomputed = any(self._levels[group] == level for node in writer.outputs for group in self._readers[node])
        if last_read < level and reads_same_element and not is_recomputed:
            return value, variable
        copy = Node(BroadcastTo(get_shape(value)), value)
        group = FusionGroup(get_shape(value))
        group.epilogue.append(copy)
        group.outputs.append(copy)
        self._levels[group] = max(level, last_read) + 1
        self._readers[value].append(group)
        return copy, variable

    def _iterate_reads(self, group: FusionGroup) -> Iterator[tuple[Node, Node]]:
        """Yields (node, its input) for each input that comes from outside the group."""
        nodes = get_group_nodes(group)
        for node in nodes:
            for source in node.inputs:
                if source not in nodes and not (is_elementwise(node) and source in self._invariants):
                    yield node, source

    def _get_row_shape(self, group: FusionGroup) -> tuple[int, ...] | None:
        """None unless the group is row-wise."""
        nodes, anchor = get_group_nodes(group), group.anchor
        row_shape = get_row_shape(nodes[-1])
        if row_shape[:1] != (self._batch_size,) or not all(_has_rows(node, row_shape) for node in nodes):
            return None
        if anchor is None or is_row_matmul(anchor, self._batch_size):
            return row_shape
        match anchor.primitive, anchor.inputs:
            case p.Reduce(_, (0,)), (source,) if isinstance(source.primitive, PartialReduction) and source.ndim == 3:
                return row_shape if fits_in_registers(get_shape(source)[::2]) else None
            case p.Reduce(_, axes), (source,) if axes == (len(row_shape),) and _has_rows(source, row_shape):
                return row_shape
        return None


def _has_rows(node: Node, row_shape: tuple[int, ...]) -> bool:
    width = count_elements(node) // math.prod(row_shape)
    return node.ndim <= 3 and get_row_shape(node) == row_shape and width <= MAX_ROW_WIDTH


def _reads_row(node: Node, source: Node) -> bool:
    """Whether row i of the row-wise `node` reads only row i of `source`."""
    is_aligned = source.ndim == node.ndim if is_elementwise(node) else source not in node.inputs[1:]
    return is_aligned and _has_rows(source, get_row_shape(node))


def _can_recompute(nodes: Sequence[Node], reader: Node) -> bool:
    if len(nodes) > MAX_RECOMPUTED_NODES or not all(map(is_pointwise, nodes)):
        return False
    if not has_generated_kernel(reader) or isinstance(get_inner_primitive(reader), WindowPrimitive):
        return False
    if get_contraction_shape(reader):  # it reads each element many times, and needs zeros where it is masked
        return all(isinstance(node.primitive, p.Transpose | p.Slice) for node in nodes)
    return count_elements(reader) <= LARGE_TENSOR_SIZE
