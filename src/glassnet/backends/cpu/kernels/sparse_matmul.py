"""Matrix multiplications that skip the zeros of one operand."""

from __future__ import annotations

import functools
import math
import operator

from glassnet.backends.cpu.ir.index_expr import IndexExpr, ceil_divide, is_less, min_index
from glassnet.backends.cpu.ir.values import Value, transpose_vectors
from glassnet.backends.cpu.kernels import microkernel
from glassnet.backends.cpu.kernels.base import CpuKernel, KernelContext, Partition
from glassnet.backends.cpu.kernels.matmul import MatmulBlock, MatmulKernel, TileLoop, get_uncached_updates
from glassnet.backends.cpu.kernels.microkernel import Microkernel, TileSums, select_panel_width
from glassnet.backends.cpu.kernels.nonzero_mask import L1_BUDGET_BYTES, load_mask_segment, loop_nonzero_terms
from glassnet.backends.cpu.kernels.tile_epilogue import emit_tile_epilogue
from glassnet.backends.cpu.layout import CACHE_LINE_FLOATS
from glassnet.backends.cpu.primitives import SEGMENT_BITS, SparseLhsMatmul, round_up
from glassnet.backends.cpu.target import CpuTarget
from glassnet.compiler.lowered_primitives import get_shape

PREFETCH_DISTANCE = 3  # rows
MAX_UNBLOCKED_TERMS = 32
MAX_UNBLOCKED_BYTES = 36 * 1024  # of a panel of `b`, which then mostly stays in the L1 cache
MAX_TILE_VECTORS = 13  # per term of a single-row tile, of which the L1 cache holds one segment
PANELS_PER_GROUP = 4  # that reuse a segment of `a` while it is in the L1 cache


def supports_single_row_tiles(target: CpuTarget) -> bool:
    """Whether one mask segment of terms, by enough vectors to saturate the FMA units, fits in the L1 cache."""
    return 4 * SEGMENT_BITS * microkernel.MIN_ACCUMULATORS * target.lanes <= L1_BUDGET_BYTES


class SparseLhsMatmulKernel(MatmulKernel):
    """Skips the terms for which `a` is zero in every row of a tile, so tiles have few rows and many columns."""

    tiles_per_block = 128

    def configure(self) -> None:
        assert isinstance(self.anchor.primitive, SparseLhsMatmul)
        self.density = self.anchor.primitive.density
        super().configure()

    def list_microkernels(self) -> list[Microkernel]:
        is_single_row = supports_single_row_tiles(self.target)
        height, max_vectors = (1, MAX_TILE_VECTORS) if is_single_row else (min(2, self.row_count), 8)
        candidates = (Microkernel((height,), (count,), self.lanes) for count in range(1, max_vectors + 1))
        return microkernel.filter_by_registers(candidates, self.target)

    def get_max_block_depth(self) -> int:
        if self.tile_height > 1:
            return super().get_max_block_depth()
        # For few terms, reading from the L2 cache is cheaper than spilling and reloading the sums.
        is_small = self.depth <= 2 * SEGMENT_BITS and 4 * self.depth * self.tile_width <= MAX_UNBLOCKED_BYTES
        if is_small and self.depth * self.density <= MAX_UNBLOCKED_TERMS:
            return 2 * SEGMENT_BITS
        return max(L1_BUDGET_BYTES // (4 * self.tile_width) // SEGMENT_BITS, 1) * SEGMENT_BITS

    def loop_tiles(self, context: KernelContext, block: MatmulBlock, may_skip: bool) -> TileLoop:
        builder, k_begin = context.builder, block.k_begin
        is_likely_empty = self.block_depth <= (SEGMENT_BITS if self.is_k_blocked else 2 * SEGMENT_BITS)
        # A static length removes the loop over segments. The mask's bits after the last term are zero.
        k_end = k_begin + SEGMENT_BITS if self.block_depth == SEGMENT_BITS else block.k_end
        for row in builder.loop_range(block.row_begin, block.row_end, self.tile_height):
            load_word = functools.partial(self._load_mask_word, context, row)
            self._prefetch_a(context, block, row)
            self._prefetch_weights(context, block, row)
            has_terms: Value | bool = True
            if may_skip and is_likely_empty:
                segments = (load_mask_segment(load_word, k_begin + k) for k in range(0, self.block_depth, SEGMENT_BITS))
                has_terms = functools.reduce(operator.or_, segments).not_equal(0)
            for _ in builder.branch_if(has_terms):
                yield row, loop_nonzero_terms(builder, load_word, k_begin, k_end)

    def _load_mask_word(self, context: KernelContext, row: IndexExpr, word_index: IndexExpr) -> Value:
        """The bitwise OR of the mask over the tile's rows."""
        indices = [self.get_a_index(row + i, word_index) for i in range(self.tile_height)]
        return functools.reduce(operator.or_, (context.load(self.anchor.inputs[2], index) for index in indices))

    def _prefetch_a(self, context: KernelContext, block: MatmulBlock, row: IndexExpr) -> None:
        """The hardware prefetcher cannot predict sparse accesses, and `a` may be in another core's cache."""
        if self.is_batch_parallel or self.block_depth > SEGMENT_BITS:
            return
        a = context.tensors[self.a]
        for k in range(0, min(SEGMENT_BITS, self.depth), CACHE_LINE_FLOATS):
            if self.transpose_a:  # each of the rows in the current cache lines prefetches one of the next lines
                a.prefetch([block.k_begin + k + row % CACHE_LINE_FLOATS, row + CACHE_LINE_FLOATS])
            else:
                a.prefetch([row + PREFETCH_DISTANCE, block.k_begin + k])

    def _prefetch_weights(self, context: KernelContext, block: MatmulBlock, row: IndexExpr) -> None:
        """Each tile prefetches part of the next block of `b`, and each block part of what the epilogue updates."""
        b, line_size, depth, width = context.tensors[self.b], CACHE_LINE_FLOATS, self.block_depth, self.tile_width
        tile_index = (row - block.row_begin) // self.tile_height
        if self.is_b_streamed(context):
            floats_per_tile = round_up(math.ceil(depth * width / self.block_tile_count), line_size)
            for offset in context.builder.loop_range(0, floats_per_tile, line_size, unroll=8):
                b.prefetch([block.k_begin + depth, block.column], tile_index * floats_per_tile + offset)
        floats_per_block = round_up(math.ceil(self.tile_height * width / math.ceil(self.depth / depth)), line_size)
        for tensor in get_uncached_updates(self, context, width):
            for line in range(0, floats_per_block, line_size):
                offset = block.k_begin // depth * floats_per_block + line
                tensor.prefetch([row + PREFETCH_DISTANCE, block.column], offset)


class SparseRhsMatmulKernel(CpuKernel):
    """aᵀ·b, skipping the zeros of `b`. They lie along the output's vectors, so it computes columns and transposes them.

    A work item is a block of rows in one panel. The scratch memory holds the columns of a group of panels, then
    their transpose, then the packed block of `a`.
    """

    extra_pointers = ("scratch",)

    def configure(self) -> None:
        self.a, self.b, self.mask = self.anchor.inputs
        self.row_count, self.column_count = self.shape
        self.depth, self.vector_count = get_shape(self.a)[0], math.ceil(self.row_count / self.lanes)
        candidates = (Microkernel((1,), (count,), self.lanes) for count in range(1, MAX_TILE_VECTORS + 1))
        self.tile = min(candidates, key=lambda tile: tile.estimate_cycles([1], [self.vector_count]))
        self.block_height, self.panel_width = self.tile.width, select_panel_width(self.column_count, self.target)
        self.block_count = math.ceil(self.row_count / self.block_height)
        self.panel_count = math.ceil(self.column_count / self.panel_width)
        self.item_count = self.block_count * self.panel_count
        self.is_k_blocked = self.depth > SEGMENT_BITS  # a column's sums are spilled after each segment
        self.group_width = self.panel_width * (PANELS_PER_GROUP if self.is_k_blocked else 1)
        self.transposed_start = self.block_height * self.group_width
        self.packed_a_start = 2 * self.transposed_start
        self.scratch_size = self.packed_a_start + self.depth * self.block_height
        self.request_tail_padding(self.a, (0, self.block_height))

    def estimate_anchor_cycles(self) -> float:
        return self.column_count * self.vector_count * (0.5 * self.depth + 8)

    def select_partition(self) -> Partition:
        return self.partition_tiles(self.item_count)

    def emit_body(self, context: KernelContext) -> None:
        builder, block_count, height = context.builder, self.block_count, self.block_height
        item_range = (context.begin, context.end) if self.partition.kind == "tiles" else (0, self.item_count)
        # The loop over blocks is outermost, so that the packed block of `a` stays in the cache.
        for block in builder.loop_range(0, block_count):
            begin, end = ((item + block_count - 1 - block) // block_count * self.panel_width for item in item_range)
            for _ in builder.branch_if(is_less(begin, end)):
                for k in builder.loop_range(0, context.get_extent(self.depth)):
                    for i in range(0, height, self.lanes):
                        vector = context.load(self.a, [k, block * height + i], self.lanes)
                        context.scratch.store(self.packed_a_start + k * height + i, vector)
            end = min_index(end, self.column_count)
            for column in builder.loop_range(begin, end, self.group_width):
                self._emit_group(context, block * height, column, min_index(end - column, self.group_width))

    def _emit_group(self, context: KernelContext, row: IndexExpr, column: IndexExpr, column_count: IndexExpr) -> None:
        builder, scratch, lanes = context.builder, context.scratch, self.lanes
        height, width, panel_width = self.block_height, self.group_width, self.panel_width
        row_count = min_index(self.row_count - row, height)
        for offset in builder.loop_range(0, column_count * height, lanes) if self.is_k_blocked else ():
            scratch.store(offset, 0, lanes)
        for k in builder.loop_range(0, context.get_extent(self.depth), SEGMENT_BITS):
            for j in builder.loop_range(0, column_count):
                for offset in range(0, min(self.depth, SEGMENT_BITS), panel_width):  # of the next panel
                    context.prefetch(self.b, [k + offset + j % panel_width, column + j + panel_width])
                self._accumulate_column(context, k, column + j, j * height)
        for i, j in builder.loop_grid([row_count, column_count], [lanes, lanes]):
            rows = transpose_vectors([scratch.load((j + lane) * height + i, lanes) for lane in range(lanes)])
            for lane, vector in enumerate(rows):
                scratch.store(self.transposed_start + (i + lane) * width + j, vector)
        for j, i in builder.loop_grid([column_count, row_count], [panel_width, 1]):
            for tensor in get_uncached_updates(self, context, panel_width):
                for offset in range(0, panel_width, CACHE_LINE_FLOATS):
                    tensor.prefetch([row + i, column + j + panel_width], offset)
            self._emit_row_epilogue(context, row + i, column + j, self.transposed_start + i * width + j)

    def _emit_row_epilogue(self, context: KernelContext, row: IndexExpr, column: IndexExpr, start: IndexExpr) -> None:
        """The epilogue of one row of a panel, whose sums are at `start` in the scratch memory."""
        lanes, tile = self.lanes, Microkernel((1,), (self.panel_width // self.lanes,), self.lanes)
        load_sum = tile.get_spill_loader(context.scratch, start)
        sums: TileSums = {((0,), offset): load_sum([0], offset) for offset in tile.column_offsets}
        has_partial_panel = round_up(self.column_count, lanes) % self.panel_width
        vector_count = ceil_divide(self.column_count - column, lanes) if has_partial_panel else tile.accumulator_count
        emit_tile_epilogue(self, context, tile, sums, [1, vector_count], lambda _, j: [row, column + j * lanes])

    def _accumulate_column(
        self, context: KernelContext, k_begin: IndexExpr, column: IndexExpr, spill_start: IndexExpr
    ) -> None:
        builder, mask, scratch, lanes = context.builder, context.tensors[self.mask], context.scratch, self.lanes
        sums = self.tile.emit_accumulation(
            builder,
            loop_nonzero_terms(builder, lambda word: mask.load([word, column]), k_begin, k_begin + SEGMENT_BITS),
            lambda k, _: context.load(self.b, [k, column]),
            lambda k, offset: scratch.load(self.packed_a_start + k * self.block_height + offset[0] * lanes, lanes),
            self.tile.get_spill_loader(scratch, spill_start) if self.is_k_blocked else None,
        )
        self.tile.spill_sums(sums, scratch, spill_start)
