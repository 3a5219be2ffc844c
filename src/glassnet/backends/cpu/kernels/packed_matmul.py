"""Large dense matmuls, with the packing and cache blocking of BLIS (Van Zee and van de Geijn, 2015).

A tile reads the scalars of a packed left operand from consecutive addresses. Without packing, a transposed operand
costs it a cache line per term, each in a different page.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from glassnet.backends.cpu.ir.index_expr import IndexExpr, ceil_divide, max_index, min_index
from glassnet.backends.cpu.kernels import microkernel
from glassnet.backends.cpu.kernels.base import CpuKernel, KernelContext, Partition
from glassnet.backends.cpu.kernels.matmul import MAX_REPLICATED_BYTES, MatmulBlock, MatmulKernel, OperandLoader
from glassnet.backends.cpu.kernels.microkernel import Microkernel
from glassnet.backends.cpu.layout import select_lanes
from glassnet.backends.cpu.primitives import PackedMatmul, PackRows
from glassnet.backends.cpu.target import CpuTarget
from glassnet.compiler.lowered_primitives import get_shape
from glassnet.graph.node import Node
from glassnet.graph.primitives import Matmul

MIN_PANEL_COUNT = 24  # each of which reads the packed operand once, to amortize packing it
MIN_TRANSPOSED_PANEL_COUNT = 6  # the same for a transposed operand, which is cheaper to pack and slower unpacked
TERMS_PER_PASS = 16  # the rows of a transposed operand that are read concurrently


def lower_dense_matmul(matmul: Matmul, a: Node, b: Node, target: CpuTarget) -> Node:
    """Packs `a` if it exceeds half of the L2 cache and is read often enough."""
    node = Node(matmul, a, b)
    row_count, column_count = shape = get_shape(node)
    if 4 * math.prod(get_shape(a)) <= target.l2_cache_bytes // 2 or 4 * math.prod(get_shape(b)) <= MAX_REPLICATED_BYTES:
        return node
    panel_width = microkernel.select_panel_width(column_count, target)
    if column_count < panel_width * (MIN_TRANSPOSED_PANEL_COUNT if matmul.transpose_a else MIN_PANEL_COUNT):
        return node
    tiles = microkernel.list_panel_microkernels(panel_width, select_lanes(shape, target), target)
    (tile_height,) = min(tiles, key=lambda tile: tile.estimate_cycles([row_count], tile.column_shape)).row_shape
    packed_a = Node(PackRows(tile_height, matmul.transpose_a), a)
    return Node(PackedMatmul(shape, tile_height, matmul.transpose_b), packed_a, b)


class PackRowsKernel(CpuKernel):
    """An item is the rows of one tile. Unless `a` is transposed, the kernel reads nothing past its end."""

    def configure(self) -> None:
        assert isinstance(self.anchor.primitive, PackRows)
        self.tile_height, self.is_transposed = self.anchor.primitive.tile_height, self.anchor.primitive.is_transposed
        (self.a,) = self.anchor.inputs
        if self.is_transposed:
            self.request_tail_padding(self.a, (0, self.tile_height))

    def estimate_anchor_cycles(self) -> float:
        return math.prod(self.shape)

    def select_partition(self) -> Partition:
        return Partition("tiles", self.shape[0])

    def emit_body(self, context: KernelContext) -> None:
        builder, packed, height = context.builder, context.tensors[self.anchor], self.tile_height
        row_count, column_count = map(context.get_extent, get_shape(self.a))
        if self.is_transposed:
            for k_begin in builder.loop_range(0, row_count, TERMS_PER_PASS):
                for tile in context.loop_items():
                    for k in builder.loop_range(k_begin, min_index(k_begin + TERMS_PER_PASS, row_count)):
                        packed.store([tile, k * height], context.load(self.a, [k, tile * height], height))
            return
        for tile in builder.loop_range(context.begin, min_index(context.end, ceil_divide(row_count, height))):
            rows = [min_index(tile * height + offset, row_count - 1) for offset in range(height)]
            for k in builder.loop_range(0, column_count):
                for offset, row in enumerate(rows):
                    packed.store([tile, k * height + offset], context.load(self.a, [row, k]))


class PackedMatmulKernel(MatmulKernel):
    """Keeps a group of panels of `b` in the L2 cache, so that it reads `a` once per group rather than per panel."""

    def configure(self) -> None:
        assert isinstance(self.anchor.primitive, PackedMatmul)
        self.tile_height, self.transpose_b = self.anchor.primitive.tile_height, self.anchor.primitive.transpose_b
        self.a, self.b = self.anchor.inputs
        self.row_count, self.column_count = self.shape
        self.depth = get_shape(self.b)[1 if self.transpose_b else 0]
        self.is_batch_parallel = False
        self.select_tiling()
        self.request_b_padding()
        self.panel_size = self.block_depth * self.tile_width
        # The cache also holds the next group, which is prefetched, and the streams of `a` and of the output.
        self.panels_per_group = max(self.target.l2_cache_bytes // 4 // (4 * self.panel_size), 1)
        self.scratch_size = self.packed_b_start + self.panels_per_group * self.panel_size

    def list_microkernels(self) -> list[Microkernel]:
        return [tile for tile in super().list_microkernels() if tile.row_shape == (self.tile_height,)]

    def get_a_loader(self, context: KernelContext, row: IndexExpr) -> OperandLoader:
        tile = row // self.tile_height
        return lambda k, offset: context.load(self.a, [tile, k * self.tile_height + offset[0]])

    def emit_body(self, context: KernelContext) -> None:
        if self.panels_per_group == 1 or self.partition.kind != "tiles":
            super().emit_body(context)
            return
        builder, tile_count = context.builder, self.tile_count
        end_panel = ceil_divide(context.end, tile_count)
        for group_begin in builder.loop_range(context.begin // tile_count, end_panel, self.panels_per_group):
            group_end = min_index(group_begin + self.panels_per_group, end_panel)
            if self.should_pack_b(context):
                for block in self._loop_blocks(context, group_begin, group_begin, group_end):
                    self.pack_b(context, block)
            for row in builder.loop_range(0, context.get_extent(self.row_count), self.tile_height):
                # This call's items may include only some of the tiles of its first and last panels.
                begin = max_index(ceil_divide(context.begin - row // self.tile_height, tile_count), group_begin)
                end = min_index(ceil_divide(context.end - row // self.tile_height, tile_count), group_end)
                for block in self._loop_blocks(context, group_begin, begin, end):
                    self.emit_tile(context, block, row, self.loop_terms(context, block, row))

    def _loop_blocks(
        self, context: KernelContext, group_begin: IndexExpr, begin: IndexExpr, end: IndexExpr
    ) -> Iterator[MatmulBlock]:
        """Loops over the panels from `begin` to `end`, in the group whose first panel is `group_begin`."""
        row_count, depth = context.get_extent(self.row_count), context.get_extent(self.depth)
        for panel in context.builder.loop_range(begin, end):
            yield MatmulBlock(panel * self.tile_width, 0, row_count, 0, depth, (panel - group_begin) * self.panel_size)
