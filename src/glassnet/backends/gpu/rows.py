"""Triton code for a chain of row-wise groups. Each value is a few rows, padded to a power of two, in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from glassnet.backends.gpu import tiling as t
from glassnet.backends.gpu.indexing import Block, broadcast_coordinates, unravel_index
from glassnet.backends.gpu.reductions import emit_block_reduction, get_identity
from glassnet.backends.gpu.values import ValueEmitter
from glassnet.compiler.lowered_primitives import PartialReduction, get_shape, is_elementwise
from glassnet.graph import primitives as p
from glassnet.graph.node import Node, Variable
from glassnet.graph.shapes import round_up_to_power_of_two


class RowEmitter:
    def __init__(self, values: ValueEmitter, nodes: Sequence[Node], program: str) -> None:
        self._values, self._builder, self._nodes = values, values.builder, nodes
        self._row_shape, self._block_size = t.get_row_shape(nodes[0]), t.select_rows_per_program(nodes)
        self._first_row = f"{program} * {self._block_size}"

    def emit_chain(self) -> None:
        # A load cannot move above the barrier of a reduction, so each would otherwise add its latency to the chain.
        for node in self._nodes:
            if is_elementwise(node):
                for source in node.inputs:
                    if isinstance(source, Variable):
                        self._values.read_broadcast(source, node, self.build_block(node))
            elif not isinstance(node.primitive, p.Reduce):
                self._load_weights(node)
        for node in self._nodes:
            block = self.build_block(node)
            value = self._values.read(node, block) if is_elementwise(node) else self._emit_anchor(node)
            self._values.bind(node, block, value)

    def build_block(self, node: Node) -> Block:
        row = self._builder.emit_range(self._first_row, self._block_size, ":, None")
        width = math.prod(get_shape(node)[len(self._row_shape) :])
        column = self._builder.emit_range("0", round_up_to_power_of_two(width), "None, :")
        mask = self._builder.assign(f"({row} < {math.prod(self._row_shape)}) & ({column} < {width})")
        return Block([*unravel_index(row, self._row_shape), column][: node.ndim], mask)

    def _emit_anchor(self, node: Node) -> str:
        builder, source = self._builder, node.inputs[0]
        if isinstance(source.primitive, PartialReduction):
            return emit_block_reduction(builder, node, self._load_splits(node), "1")
        block = self.build_block(source)
        rows = builder.assign(f"tl.where({block.mask}, {self._values.read(source, block)}, {get_identity(node)})")
        if isinstance(node.primitive, p.Reduce):
            return emit_block_reduction(builder, node, rows, "1, keep_dims=True")
        if t.has_transposed_rhs(node):
            return builder.assign(f"tl.sum({rows}[:, None, :] * {self._load_weights(node)}, 2)")
        return builder.assign(f"tl.sum({rows}[:, :, None] * {self._load_weights(node)}, 1)")

    def _load_splits(self, node: Node) -> str:
        """The partial results of a split reduction, with shape (rows, splits, columns)."""
        split_count, row_count, width = get_shape(node.inputs[0])
        row = self._builder.emit_range(self._first_row, self._block_size, ":, None, None")
        (split, column), mask = self._emit_matrix_indices(split_count, width)
        block = Block([split, row, column], self._builder.assign(f"{mask} & ({row} < {row_count})"))
        return self._builder.load(node.inputs[0], block, get_identity(node))

    def _load_weights(self, node: Node) -> str:
        """In their stored order, so that a layer and its input gradient share the registers."""
        shape = get_shape(node.inputs[1])
        indices, mask = self._emit_matrix_indices(*shape[-2:])
        row = self._builder.emit_range(self._first_row, self._block_size, ":, None, None")
        if len(shape) == 3:
            mask = self._builder.assign(f"{mask} & ({row} < {math.prod(self._row_shape)})")
        coordinates = broadcast_coordinates([*unravel_index(row, self._row_shape), *indices], shape)
        return self._values.read(node.inputs[1], Block(coordinates, mask))

    def _emit_matrix_indices(self, row_count: int, column_count: int) -> tuple[list[str], str]:
        row = self._builder.emit_range("0", round_up_to_power_of_two(row_count), "None, :, None")
        column = self._builder.emit_range("0", round_up_to_power_of_two(column_count), "None, None, :")
        return [row, column], self._builder.assign(f"({row} < {row_count}) & ({column} < {column_count})")
