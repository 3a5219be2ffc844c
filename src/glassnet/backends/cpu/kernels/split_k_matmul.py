"""The weight gradient of a small dense layer over a large batch."""

from __future__ import annotations

import math

from glassnet.backends.cpu.ir.index_expr import IndexExpr, min_index
from glassnet.backends.cpu.ir.values import transpose_vectors
from glassnet.backends.cpu.kernels.base import KernelContext, ShardedKernel
from glassnet.backends.cpu.kernels.microkernel import Microkernel, TileSums, filter_by_registers, select_microkernel
from glassnet.backends.cpu.kernels.sparse_matmul import MAX_TILE_VECTORS
from glassnet.backends.cpu.layout import CACHE_LINE_FLOATS
from glassnet.backends.cpu.primitives import SEGMENT_BITS, round_up
from glassnet.compiler.lowered_primitives import get_shape


class SplitKMatmulKernel(ShardedKernel):
    """Adds aᵀ·b over this call's chunk of samples to its shard."""

    batch_local_inputs = (0, 1)
    min_chunk_size = 48

    def configure(self) -> None:
        self.a, self.b = self.anchor.inputs
        self.row_count, self.vector_count = self.shape[1], math.ceil(self.shape[2] / self.lanes)
        self.tile = self.select_tile()
        self.request_tail_padding(self.a, (0, *self.tile.row_shape))
        self.request_tail_padding(self.b, (0, self.tile.width))

    def select_tile(self) -> Microkernel:
        return select_microkernel([self.row_count], [self.vector_count], self.lanes, self.target)

    def estimate_anchor_cycles(self) -> float:
        return get_shape(self.a)[0] * self.tile.estimate_cycles([self.row_count], [self.vector_count])

    def emit_body(self, context: KernelContext) -> None:
        builder, tile, output_shape = context.builder, self.tile, [self.row_count, self.vector_count]
        for vector, row in builder.loop_grid(output_shape[::-1], tile.column_shape + tile.row_shape):
            sums = self._emit_tile(context, row, vector)
            for (i, j), value in tile.loop_output_sums(builder, sums, [row, vector], output_shape):
                self.add_to_shard(context, [i, j * self.lanes], value)

    def _emit_tile(self, context: KernelContext, row: IndexExpr, vector: IndexExpr) -> TileSums:
        return self.tile.emit_accumulation(
            context.builder,
            context.loop_items(),
            lambda k, offset: context.load(self.a, [k, row + offset[0]]),
            lambda k, offset: context.load(self.b, [k, (vector + offset[0]) * self.lanes], self.lanes),
        )


class SparseSplitKMatmulKernel(SplitKMatmulKernel):
    """Skips the zeros of `a`, with a tile of one row, for one mask segment of samples at a time.

    The scratch memory holds the segment's mask for each column of `a`, then those columns, then a panel of `b`.
    """

    extra_pointers = ("scratch",)
    min_chunk_size = SEGMENT_BITS

    def select_tile(self) -> Microkernel:
        candidates = (Microkernel((1,), (count,), self.lanes) for count in range(1, MAX_TILE_VECTORS + 1))
        tiles = filter_by_registers(candidates, self.target)
        return min(tiles, key=lambda tile: tile.estimate_cycles([1], [self.vector_count]))

    def configure(self) -> None:
        super().configure()
        self.request_tail_padding(self.a, (self.lanes, self.lanes))
        self.request_tail_padding(self.anchor, (0, 0, self.tile.width))
        padded_row_count = round_up(self.row_count, CACHE_LINE_FLOATS)
        self.columns_start = 2 * padded_row_count
        self.panel_start = self.columns_start + padded_row_count * SEGMENT_BITS
        self.scratch_size = self.panel_start + SEGMENT_BITS * self.tile.width

    def estimate_anchor_cycles(self) -> float:
        return super().estimate_anchor_cycles() / 2

    def emit_body(self, context: KernelContext) -> None:
        builder, lanes, width = context.builder, self.lanes, self.tile.width
        for _ in builder.branch_if(~context.is_accumulating):
            for index in builder.loop_grid(self.shape[1:], [1, lanes]):
                context.tensors[self.anchor].store([context.shard_index, *index], 0, lanes)
        for start in builder.loop_range(context.begin, context.end, SEGMENT_BITS):
            sample_count = min_index(context.end - start, SEGMENT_BITS)
            self._transpose_segment(context, start, sample_count)
            for column in builder.loop_range(0, self.shape[2], width):
                for k in builder.loop_range(0, sample_count):
                    for offset in range(0, width, lanes):
                        vector = context.load(self.b, [start + k, column + offset], lanes)
                        context.scratch.store(self.panel_start + k * width + offset, vector)
                for row in builder.loop_range(0, self.row_count):
                    self._add_row(context, row, column // lanes)

    def _transpose_segment(self, context: KernelContext, start: IndexExpr, sample_count: IndexExpr) -> None:
        builder, lanes, masks = context.builder, self.lanes, context.get_pointer("scratch", "int64")
        valid_bits = builder.build_constant(-1, "int64") >> builder.to_value(SEGMENT_BITS - sample_count)
        for row in builder.loop_range(0, self.row_count, lanes):
            row_masks = [builder.declare_local(0, "int64") for _ in range(lanes)]
            for k in builder.loop_range(0, sample_count, lanes):
                samples = [context.load(self.a, [start + k + lane, row], lanes) for lane in range(lanes)]
                for lane, (vector, mask) in enumerate(zip(transpose_vectors(samples), row_masks, strict=True)):
                    context.scratch.store(self.columns_start + (row + lane) * SEGMENT_BITS + k, vector)
                    mask.store(mask.load() | vector.not_equal(0).to_bitmask().astype("int64") << builder.to_value(k))
            for lane, mask in enumerate(row_masks):
                masks.store(row + lane, mask.load() & valid_bits)

    def _add_row(self, context: KernelContext, row: IndexExpr, vector: IndexExpr) -> None:
        builder, scratch, shards, lanes = context.builder, context.scratch, context.tensors[self.anchor], self.lanes
        sums = self.tile.emit_accumulation(
            builder,
            builder.loop_set_bits(context.get_pointer("scratch", "int64").load(row)),
            lambda k, _: scratch.load(self.columns_start + row * SEGMENT_BITS + k),
            lambda k, offset: scratch.load(self.panel_start + k * self.tile.width + offset[0] * lanes, lanes),
            lambda _, offset: shards.load([context.shard_index, row, (vector + offset[0]) * lanes], lanes),
        )
        for (_, j), value in self.tile.loop_output_sums(builder, sums, [0, vector], [1, self.vector_count]):
            shards.store([context.shard_index, row, j * lanes], value)
