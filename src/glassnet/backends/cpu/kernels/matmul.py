"""Dense matrix multiplication."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from glassnet.backends.cpu.ir.index_expr import IndexExpr, Indices, ceil_divide, max_index, min_index
from glassnet.backends.cpu.ir.intrinsics import clobber_vector_registers
from glassnet.backends.cpu.ir.values import Value, transpose_vectors
from glassnet.backends.cpu.kernels import microkernel, tile_epilogue
from glassnet.backends.cpu.kernels.base import CpuKernel, KernelContext, Partition
from glassnet.backends.cpu.kernels.microkernel import Microkernel, TileOffset, TileSums
from glassnet.backends.cpu.layout import CACHE_LINE_FLOATS, TensorRef
from glassnet.backends.cpu.primitives import SEGMENT_BITS, round_up
from glassnet.compiler.lowered_primitives import get_shape
from glassnet.graph.primitives import Matmul
from glassnet.graph.shapes import BatchSize

MAX_REPLICATED_BYTES = 128 * 1024  # of weights that every thread may read, which allows a batch partition
MAX_CACHED_BYTES = 4 * 2**20  # larger tensors exceed every core's private cache, and are prefetched
MAX_BLOCK_BYTES = 192 * 1024  # of a panel, which stay in the L2 cache during the loop over rows
MIN_PACKING_REUSE = 24  # reads of each vector of a block, to amortize packing it
MAX_UNPACKED_BYTES = 32 * 1024  # of `b`, which fit in the L1 cache with any stride
WRITE_PREFETCH_BYTES = range(4096 + 1, 2 * MAX_REPLICATED_BYTES + 1)  # the output sizes that are prefetched
MAX_PREFETCH_BURST = 32  # cache lines before a tile; more would stall it, and are spread over its terms
MIN_LARGE_BATCH_SIZE = 1024
MAX_WEIGHT_BYTES_PER_ROW = 256  # of a large batch, for a batch partition
MIN_ROWS_FOR_LARGE_WEIGHTS = 64  # in a call that reads all of them

OperandLoader = Callable[[IndexExpr, TileOffset], Value]
"""Loads an operand of the microkernel, given k and the offset in the tile."""
TileLoop = Iterator[tuple[IndexExpr, Iterator[IndexExpr]]]
"""A loop over tiles, as (first row, loop over k)."""


@dataclass(frozen=True)
class MatmulBlock:
    """A range of rows and a range of k, in the panel that starts at `column`."""

    column: IndexExpr
    row_begin: IndexExpr
    row_end: IndexExpr
    k_begin: IndexExpr
    k_end: IndexExpr
    packed_offset: IndexExpr = 0  # of its packed copy, from the start of those in the scratch memory


class MatmulKernel(CpuKernel):
    """output[i, j] = Σ a[i, k]·b[k, j], with an outer loop over column panels and an inner loop over row tiles.

    Large weights are partitioned by panels, so that each panel stays in one core's cache across steps. A long k axis
    is split into blocks; the partial sums of a block of rows are then at the start of the scratch memory.
    """

    extra_pointers = ("scratch",)
    batch_local_inputs: tuple[int, ...] = (0, 2)
    tiles_per_block = 64
    panels_per_group = 1
    """The panels that the loop over rows computes together."""
    density = 1.0
    """The estimated fraction of the terms that a tile accumulates."""

    def configure(self) -> None:
        assert isinstance(self.anchor.primitive, Matmul)
        self.transpose_a, self.transpose_b = self.anchor.primitive.transpose_a, self.anchor.primitive.transpose_b
        self.a, self.b = self.anchor.inputs[:2]
        self.row_count, self.column_count = self.shape
        self.depth = get_shape(self.a)[0 if self.transpose_a else 1]
        has_batch_axis = isinstance(self.row_count, BatchSize)
        weight_bytes = 4 * self.depth * self.column_count
        self.is_batch_parallel = has_batch_axis and weight_bytes <= MAX_REPLICATED_BYTES
        # With a large batch, keeping a chunk's activations in the cache matters more than keeping the weights there.
        is_large_batch = has_batch_axis and self.row_count >= MIN_LARGE_BATCH_SIZE
        max_weight_bytes = min(self.target.l2_cache_bytes, MAX_WEIGHT_BYTES_PER_ROW * self.row_count)
        if is_large_batch and MAX_REPLICATED_BYTES < weight_bytes <= max_weight_bytes:
            self.is_batch_parallel, self.min_chunk_size = True, 2 * MIN_ROWS_FOR_LARGE_WEIGHTS
        self.select_tiling()
        if has_batch_axis and self.panel_count == 1 and not self.is_batch_parallel:
            self.is_batch_parallel, self.min_chunk_size = True, MIN_ROWS_FOR_LARGE_WEIGHTS
        for node in (self.a, *self.anchor.inputs[2:]):
            self.request_tail_padding(node, (0, self.tile_height) if self.transpose_a else (self.tile_height, 0))
        self.request_b_padding()

    def request_b_padding(self) -> None:
        self.request_tail_padding(self.b, (self.tile_width, self.lanes) if self.transpose_b else (0, self.tile_width))

    def select_tiling(self) -> None:
        self.vector_count = math.ceil(self.column_count / self.lanes)
        self.tile = min(self.list_microkernels(), key=self.estimate_term_cycles)
        (self.tile_height,), self.tile_width = self.tile.row_shape, self.tile.width
        self.tile_count = math.ceil(self.row_count / self.tile_height)
        self.panel_count = math.ceil(self.column_count / self.tile_width)
        block_count = math.ceil(self.depth / self.get_max_block_depth())
        self.block_depth = round_up(math.ceil(self.depth / block_count), SEGMENT_BITS)
        self.block_tile_count = min(self.tile_count, self.tiles_per_block)
        self.is_k_blocked = block_count > 1
        self.packed_b_start = self.tile_height * self.tile_width * (self.tiles_per_block if self.is_k_blocked else 1)
        self.scratch_size = self.packed_b_start + self.block_depth * self.tile_width

    def list_microkernels(self) -> list[Microkernel]:
        panel_width = microkernel.select_panel_width(self.column_count, self.target)
        tiles = microkernel.list_panel_microkernels(panel_width, self.lanes, self.target)
        if self.row_count * panel_width >= microkernel.MIN_ACCUMULATORS * self.lanes or self.transpose_b:
            return tiles
        # So few rows of one panel would wait for the latency of each multiply-add, so a tile may span several.
        column_counts = range(panel_width // self.lanes, 2 * microkernel.MIN_ACCUMULATORS, panel_width // self.lanes)
        wide_tiles = (Microkernel((int(self.row_count),), (count,), self.lanes) for count in column_counts)
        return tiles + microkernel.filter_by_registers(wide_tiles, self.target)

    @property
    def panel_width(self) -> int:
        """That of the best layout for `b`. A dense tile that spans several panels reads several streams at once."""
        return microkernel.select_panel_width(self.column_count, self.target) if self.density == 1 else self.tile_width

    def get_max_block_depth(self) -> int:
        if self.tile_width > self.panel_width:  # the tile has all rows, so no part of `b` is read twice
            return self.depth
        return MAX_BLOCK_BYTES // (4 * self.tile_width) // SEGMENT_BITS * SEGMENT_BITS

    def estimate_term_cycles(self, tile: Microkernel) -> float:
        row_count = math.ceil(self.row_count / 2) if self.is_batch_parallel else self.row_count
        cycles = tile.estimate_cycles([row_count], [self.vector_count])
        # With an odd panel count, two cores use the same panel, which then moves between their caches on each step.
        panel_count = math.ceil(self.column_count / tile.width)
        weight_bytes = 4 * get_shape(self.a)[1] * self.column_count  # of `b`, or of the output if it is their gradient
        has_shared_panel = weight_bytes > MAX_REPLICATED_BYTES and panel_count > 1 and panel_count % 2 == 1
        return cycles * (1 + 1 / panel_count) if has_shared_panel else cycles

    def estimate_anchor_cycles(self) -> float:
        fma_cycles = self.depth * self.density * self.tile.estimate_cycles([self.row_count], [self.vector_count])
        return fma_cycles + (5 * self.depth * self.vector_count if self.transpose_b else 0)

    def select_partition(self) -> Partition:
        if self.is_batch_parallel:
            return Partition.from_batch_size(self.row_count)
        return self.partition_tiles(self.panel_count * self.tile_count)

    def emit_body(self, context: KernelContext) -> None:
        block_height = self.tiles_per_block * self.tile_height
        for column, begin, end in self._loop_panels(context):
            panel = MatmulBlock(column, begin, end, 0, context.get_extent(self.depth))
            if not self.is_k_blocked:
                self._emit_single_block(context, panel)
                continue
            for row in context.builder.loop_range(begin, end, block_height):
                self._emit_k_blocks(context, replace(panel, row_begin=row, row_end=min_index(row + block_height, end)))

    def _loop_panels(self, context: KernelContext) -> Iterator[Indices]:
        """Loops over this call's panels, as (first column, row_begin, row_end)."""
        builder, row_count, tile_count = context.builder, context.get_extent(self.row_count), self.tile_count
        if self.partition.kind != "tiles":
            begin, end = self.get_row_range(context)
            yield from ((column, begin, end) for column in builder.loop_range(0, self.column_count, self.tile_width))
            return
        for panel in builder.loop_range(context.begin // tile_count, ceil_divide(context.end, tile_count)):
            begin = max_index(context.begin - panel * tile_count, 0) * self.tile_height
            end = min_index((context.end - panel * tile_count) * self.tile_height, row_count)
            yield panel * self.tile_width, begin, end

    def get_row_range(self, context: KernelContext) -> tuple[IndexExpr, IndexExpr]:
        """The rows of this call, unless the partition is by tiles."""
        is_split = self.partition.kind == "batch"
        return (context.begin, context.end) if is_split else (0, context.get_extent(self.row_count))

    def _emit_single_block(self, context: KernelContext, block: MatmulBlock) -> None:
        if self.should_pack_b(context):
            self.pack_b(context, block)
        for row, terms in self.loop_tiles(context, block, may_skip=self.is_noop_for_zero_anchor(context)):
            self.emit_tile(context, block, row, terms)

    def emit_tile(self, context: KernelContext, block: MatmulBlock, row: IndexExpr, terms: Iterator[IndexExpr]) -> None:
        """Computes the tile at `row` of a block that has all of k, and its epilogue."""
        self._prefetch_outputs(context, row + 2 * self.tile_height, block.column)
        # LLVM would otherwise keep the epilogue's constants in registers, and sometimes spill the accumulators.
        clobber_vector_registers(context.builder, self.target.architecture)
        load_a, load_b = self.get_a_loader(context, row), self._get_b_loader(context, block)
        sums = self.tile.emit_accumulation(context.builder, terms, load_a, load_b)
        scratch = self.get_epilogue_scratch(context, self.depth * self.density)
        if scratch is not None and self.density == 1 and self._has_contiguous_rows(context):
            self._emit_row_epilogues(context, sums, replace(block, row_begin=row))
            return

        def get_index(i: IndexExpr, j: IndexExpr) -> Indices:
            return self.map_output_index(context, row + i, block.column + j * self.lanes)

        remaining = [block.row_end - row, self.vector_count - block.column // self.lanes]
        if scratch is not None and self.density == 1 and not context.is_cold and tile_epilogue.can_interleave(self):
            tile_epilogue.emit_interleaved_epilogue(self, context, self.tile, sums, remaining, get_index, 1)
            return
        for offset, value in self.tile.loop_valid_sums(context.builder, sums, remaining, scratch):
            self.emit_epilogue(context, get_index(*offset), value)

    def _has_contiguous_rows(self, context: KernelContext) -> bool:
        """Whether each row of a tile is contiguous and in bounds in every tensor."""
        layouts = [tensor.layout for tensor in context.tensors.values()]
        is_contiguous = all(layout.slot is None and layout.panel_width % self.tile_width == 0 for layout in layouts)
        return is_contiguous and self.vector_count * self.lanes % self.tile_width == 0

    def _emit_row_epilogues(self, context: KernelContext, sums: TileSums, block: MatmulBlock) -> None:
        """Treats each row of the first tile as one wide vector, which LLVM splits into interleaved instructions."""
        row, width = block.row_begin, self.tile_width
        self.tile.spill_sums(sums, context.scratch)
        for i in context.builder.loop_range(0, min_index(block.row_end - row, self.tile_height)):
            index = self.map_output_index(context, row + i, block.column)
            self.emit_epilogue(context, index, context.scratch.load(i * width, width), width)

    def _emit_k_blocks(self, context: KernelContext, rows: MatmulBlock) -> None:
        builder, scratch, lanes, width = context.builder, context.scratch, self.lanes, self.tile_width
        for row in builder.loop_range(rows.row_begin, rows.row_end, self.tile_height):
            self._prefetch_outputs(context, row, rows.column)
            for offset in range(0, self.tile_height * width, lanes):
                scratch.store((row - rows.row_begin) * width + offset, 0, lanes)
        for k in builder.loop_range(0, rows.k_end, self.block_depth):
            block = replace(rows, k_begin=k, k_end=min_index(k + self.block_depth, rows.k_end))
            if self.should_pack_b(context):
                self.pack_b(context, block)
            load_b = self._get_b_loader(context, block)
            for row, terms in self.loop_tiles(context, block, may_skip=True):
                spill_start = (row - rows.row_begin) * width
                load_a, load_sums = self.get_a_loader(context, row), self.tile.get_spill_loader(scratch, spill_start)
                sums = self.tile.emit_accumulation(builder, terms, load_a, load_b, load_sums)
                self.tile.spill_sums(sums, scratch, spill_start)
        extents = [rows.row_end - rows.row_begin, min_index(self.column_count - rows.column, width)]
        for i, j in builder.loop_grid(extents, [1, lanes]):
            index = self.map_output_index(context, rows.row_begin + i, rows.column + j)
            self.emit_epilogue(context, index, scratch.load(i * width + j, lanes))

    def _prefetch_outputs(self, context: KernelContext, row: IndexExpr, column: IndexExpr) -> None:
        """Other cores still cache a small output from the last step, and a write must first invalidate their copies."""
        for node in self.group.outputs if 4 * math.prod(self.shape) in WRITE_PREFETCH_BYTES else ():
            for i, j in itertools.product(range(self.tile_height), range(0, self.tile_width, CACHE_LINE_FLOATS)):
                context.tensors[node].prefetch(self.map_output_index(context, row + i, column + j), for_write=True)

    def loop_tiles(self, context: KernelContext, block: MatmulBlock, may_skip: bool) -> TileLoop:
        """If `may_skip`, a tile whose terms are all zero may be omitted."""
        for row in context.builder.loop_range(block.row_begin, block.row_end, self.tile_height):
            yield row, self.loop_terms(context, block, row)

    def get_a_index(self, row: IndexExpr, k: IndexExpr) -> Indices:
        return [k, row] if self.transpose_a else [row, k]

    def map_a_index(self, context: KernelContext, row: IndexExpr, k: IndexExpr) -> Indices:
        return self.get_a_index(row, k)

    def map_b_index(self, context: KernelContext, k: IndexExpr, column: IndexExpr) -> Indices:
        return [column, k] if self.transpose_b else [k, column]

    def map_output_index(self, context: KernelContext, row: IndexExpr, column: IndexExpr) -> Indices:
        return [row, column]

    def get_a_loader(self, context: KernelContext, row: IndexExpr) -> OperandLoader:
        return lambda k, offset: context.load(self.a, self.map_a_index(context, row + offset[0], k))

    def _get_b_loader(self, context: KernelContext, block: MatmulBlock) -> OperandLoader:
        lanes = self.lanes
        if self.should_pack_b(context):
            return lambda k, offset: context.scratch.load(self._get_packed_offset(block, k, offset[0] * lanes), lanes)
        return lambda k, offset: self._load_b(context, k, block.column + offset[0] * lanes)

    def _load_b(self, context: KernelContext, k: IndexExpr, column: IndexExpr) -> Value:
        return context.load(self.b, self.map_b_index(context, k, column), self.lanes)

    def _get_packed_offset(self, block: MatmulBlock, k: IndexExpr, j: IndexExpr) -> IndexExpr:
        return self.packed_b_start + block.packed_offset + (k - block.k_begin) * self.tile_width + j

    def pack_b(self, context: KernelContext, block: MatmulBlock) -> None:
        """Copies the block of `b` into scratch memory, with k as its outer axis."""
        builder, scratch, b, lanes = context.builder, context.scratch, context.tensors[self.b], self.lanes
        if not self.transpose_b:
            for k in builder.loop_range(block.k_begin, block.k_end):
                for offset in range(0, self.tile_width, lanes):
                    vector = self._load_b(context, k, block.column + offset)
                    scratch.store(self._get_packed_offset(block, k, offset), vector)
            return
        for j in builder.loop_range(0, self.tile_width, lanes):
            for k in builder.loop_range(block.k_begin, block.k_end, lanes):
                for lane in range(lanes) if exceeds_cache([b]) else ():
                    b.prefetch(self.map_b_index(context, k, block.column + j + lane + lanes))
                rows = [self._load_b(context, k, block.column + j + lane) for lane in range(lanes)]
                for lane, vector in enumerate(transpose_vectors(rows)):
                    scratch.store(self._get_packed_offset(block, k + lane, j), vector)

    def should_pack_b(self, context: KernelContext) -> bool:
        """A row-major matrix's panel is strided, and the CPU's prefetches of adjacent lines pollute the cache."""
        layout = context.tensors[self.b].layout
        reuse_count = (self.block_tile_count if self.is_k_blocked else self.tile_count) * self.density
        is_strided = layout.strides[-2] > self.tile_width and layout.count_bytes() > MAX_UNPACKED_BYTES
        return self.transpose_b or (is_strided and not self.is_batch_parallel and reuse_count >= MIN_PACKING_REUSE)

    def is_b_streamed(self, context: KernelContext) -> bool:
        """Whether `b` is read from main memory, and its blocks are contiguous."""
        b = context.tensors[self.b]
        return b.layout.panel_width == self.tile_width and not self.transpose_b and exceeds_cache([b])

    def loop_terms(self, context: KernelContext, block: MatmulBlock, row: IndexExpr) -> Iterator[IndexExpr]:
        """Loops over k. Prefetches the next tile's updates, and an equal part per tile of the next block of `b`."""
        builder, b = context.builder, context.tensors[self.b]
        for tensor in get_uncached_updates(self, context, self.tile_width):
            for line in range(0, self.tile_height * self.tile_width, CACHE_LINE_FLOATS):
                tensor.prefetch(self.map_output_index(context, row + self.tile_height, block.column), line)
        tile_index, block_size = (row - block.row_begin) // self.tile_height, self.block_depth * self.tile_width
        next_block = self.map_b_index(context, block.k_begin + self.block_depth * self.panels_per_group, block.column)
        floats_per_tile = math.ceil(block_size / self.block_tile_count) if self.is_b_streamed(context) else 0
        floats_per_term = math.ceil(floats_per_tile / self.block_depth)
        if 0 < floats_per_tile <= MAX_PREFETCH_BURST * CACHE_LINE_FLOATS:
            start, floats_per_term = tile_index * floats_per_tile, 0
            for offset in builder.loop_range(start, min_index(start + floats_per_tile, block_size), CACHE_LINE_FLOATS):
                b.prefetch(next_block, offset)
        for k in microkernel.loop_unrolled(builder, block.k_begin, block.k_end, self.cycles):
            for line in range(0, floats_per_term, CACHE_LINE_FLOATS):
                b.prefetch(next_block, (tile_index * self.block_depth + k - block.k_begin) * floats_per_term + line)
            yield k


def exceeds_cache(tensors: Iterable[TensorRef]) -> bool:
    return sum(tensor.layout.count_bytes() for tensor in tensors) > MAX_CACHED_BYTES


def get_uncached_updates(kernel: CpuKernel, context: KernelContext, panel_width: int) -> list[TensorRef]:
    """The weights and optimizer slots that the epilogue updates panel by panel, if together they exceed the cache."""
    outputs = [context.tensors[node] for node in kernel.group.outputs]
    updates = [tensor for tensor in outputs if tensor.layout.panel_width == panel_width]
    return updates if exceeds_cache(updates) else []
