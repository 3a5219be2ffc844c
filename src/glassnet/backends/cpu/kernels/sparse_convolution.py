"""The gradients of a convolution that is followed by max pooling, where at least 75% of the output gradient is zero."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace

from glassnet.backends.cpu.ir.builder import LocalVariable
from glassnet.backends.cpu.ir.index_expr import (
    IndexExpr,
    Indices,
    ceil_divide,
    max_index,
    min_index,
    to_index,
    unravel_index,
)
from glassnet.backends.cpu.ir.values import Value
from glassnet.backends.cpu.kernels import microkernel
from glassnet.backends.cpu.kernels.base import KernelContext, ShardedKernel
from glassnet.backends.cpu.kernels.convolution import ConvBackwardInputKernel, WindowKernel
from glassnet.backends.cpu.kernels.microkernel import Microkernel, TileOffset, TileSums
from glassnet.backends.cpu.kernels.nonzero_mask import L1_BUDGET_BYTES, loop_nonzero_terms
from glassnet.backends.cpu.layout import CACHE_LINE_FLOATS
from glassnet.backends.cpu.primitives import SEGMENT_BITS
from glassnet.backends.cpu.target import CpuTarget
from glassnet.compiler.lowered_primitives import StaticShape

GRADIENT_DENSITY = 1 / 6  # the estimated fraction of nonzero elements
PREFETCH_DISTANCE = 3  # output channels
SparseTerm = tuple[Value, IndexExpr]  # an element of the gradient, and the offset of its patch in the images


def _list_patch_microkernels(patch_shape: StaticShape, lanes: int, target: CpuTarget) -> list[Microkernel]:
    """The single-row microkernels whose shape divides `patch_shape` evenly."""
    shapes = microkernel.list_tile_shapes(patch_shape, 28)
    shapes = [shape for shape in shapes if not any(map(operator.mod, patch_shape, shape))]
    return microkernel.filter_by_registers((Microkernel((1,), shape, lanes) for shape in shapes), target)


def _estimate_vector_cycles(tile: Microkernel, term_count: float, footprint_bytes: int, store_count: int) -> float:
    """Each loaded vector is used once, so the speed is that of the cache level that holds `footprint_bytes`."""
    load_cycles = tile.accumulator_count * (1 if footprint_bytes <= 48 * 1024 else 2)
    term_cycles = max(load_cycles, microkernel.MIN_ACCUMULATORS) + 2
    return (term_count * term_cycles + 3 * store_count + 30) / tile.accumulator_count


class SparseConvBackwardInputKernel(ConvBackwardInputKernel):
    """A tile slides along a row of output pixels. A sum is stored only when the window has passed its input pixel."""

    def select_tile(self) -> Microkernel:
        def estimate_cycles(tile: Microkernel) -> float:
            vector_count, window_width = tile.accumulator_count, tile.column_shape[1]
            store_count = vector_count // window_width * min(self.width.stride, window_width)
            footprint_bytes = 4 * vector_count * self.lanes * self.output_channels
            return _estimate_vector_cycles(tile, GRADIENT_DENSITY * self.output_channels, footprint_bytes, store_count)

        candidates = _list_patch_microkernels(self.patch_shape, self.lanes, self.target)
        return replace(min(candidates, key=estimate_cycles), row_shape=(1, 1))

    def estimate_anchor_cycles(self) -> float:
        return GRADIENT_DENSITY * super().estimate_anchor_cycles()

    def scatter_block(self, context: KernelContext, image: IndexExpr, block: Indices) -> None:
        builder, stride, (row_count, column_count) = context.builder, self.width.stride, self.pixel_shape
        zero = builder.build_constant(0, lanes=self.lanes)
        # The other rows of output pixels add this block only to the padding.
        first_offset, last_offset = block[0], block[0] + self.tile.column_shape[0] - 1
        begin = ceil_divide(max_index(self.height.padding_low - last_offset, 0), self.height.stride)
        padded_end = self.height.padding_low + self.height.input_size
        end = min_index(ceil_divide(max_index(padded_end - first_offset, 0), self.height.stride), row_count)
        for y in builder.loop_range(begin, end):
            carries = {offset: builder.declare_local(zero) for offset in self.tile.column_offsets}
            for x in builder.loop_range(0, column_count):
                sums = self._emit_pixel(context, [image, y, x], block, carries)
                for (i, j, vector), carry in carries.items():
                    carry.store(sums.get((i, j + stride, vector), zero))
                    if j < stride:
                        index = [y, x, *map(operator.add, block, (i, j, vector))]
                        self.add_to_image(context, image, index, sums[i, j, vector])
            for offset, carry in carries.items():
                if offset[1] + stride < self.tile.column_shape[1]:
                    index = [y, column_count, *map(operator.add, block, offset)]
                    self.add_to_image(context, image, index, carry.load())

    def _emit_pixel(
        self, context: KernelContext, pixel: Indices, block: Indices, carries: Mapping[TileOffset, LocalVariable]
    ) -> dict[TileOffset, Value]:
        mask = context.tensors[self.anchor.inputs[2]]
        sums = self.tile.emit_accumulation(
            context.builder,
            loop_nonzero_terms(context.builder, lambda word: mask.load([*pixel, word]), 0, self.output_channels),
            lambda channel, _: context.load(self.gradient, [*pixel, channel]),
            lambda channel, offset: self.load_filter(context, channel, block, offset),
            lambda _, offset: carries[offset].load(),
        )
        return {offset: value for (_, offset), value in sums.items()}


class SparseConvBackwardFilterKernel(ShardedKernel, WindowKernel):
    """The filter gradient: each output channel sums the input patches at its nonzero gradients.

    The gradient is compressed in chunks of mask segments, whose patches fit in the L1 cache. The scratch memory holds
    a chunk in CSR format: the end of each channel's entries, and then a (gradient, patch offset) pair per entry.
    """

    extra_pointers = ("scratch",)
    batch_local_inputs = (0, 1, 2)

    def configure(self) -> None:
        super().configure()
        self.images, self.gradient, self.mask = self.anchor.inputs
        self.request_halo(self.images)
        self.output_channels = self.shape[1]
        self.patch_shape = (*self.window_shape, self.count_channel_vectors(self.shape[4]))  # in vectors
        self.segments_per_image = math.ceil(math.prod(self.pixel_shape) / SEGMENT_BITS)

        def count_chunk_segments(tile: Microkernel) -> int:
            """Allows 6 bytes per element: 4 for the float32, and 50% more for the margins that the patches cover."""
            return max(2, L1_BUDGET_BYTES // (6 * SEGMENT_BITS * tile.width * self.height.stride * self.width.stride))

        def estimate_cycles(tile: Microkernel) -> float:
            term_count = GRADIENT_DENSITY * SEGMENT_BITS * min(self.segments_per_image, count_chunk_segments(tile))
            return _estimate_vector_cycles(tile, term_count, 0, tile.accumulator_count)

        self.tile = min(_list_patch_microkernels(self.patch_shape, self.lanes, self.target), key=estimate_cycles)
        self.segments_per_chunk = count_chunk_segments(self.tile)
        max_entry_count = self.output_channels * self.segments_per_chunk * SEGMENT_BITS
        self.scratch_size = self.output_channels + 1 + 2 * (max_entry_count + 1)

    def estimate_anchor_cycles(self) -> float:
        term_count = GRADIENT_DENSITY * self.batch_size * math.prod(self.pixel_shape)
        return term_count * self.tile.estimate_cycles([self.output_channels], self.patch_shape)

    def emit_body(self, context: KernelContext) -> None:
        builder, tile, lanes = context.builder, self.tile, self.lanes
        segment_count = (context.end - context.begin) * self.segments_per_image
        steps, offsets = tile.column_shape[2:] + tile.column_shape[:2], tile.column_offsets
        # An empty range of images still has one chunk, which resets the shard to zero.
        for start in builder.loop_range(0, max_index(segment_count, 1), self.segments_per_chunk):
            self._compress_gradient(context, start, min_index(start + self.segments_per_chunk, segment_count))
            chunk_context = replace(context, is_accumulating=context.is_accumulating | (builder.to_value(start) > 0))
            for vector, i, j in builder.loop_grid(self.patch_shape[2:] + self.window_shape, steps):
                indices = {offset: [i + offset[0], j + offset[1], (vector + offset[2]) * lanes] for offset in offsets}
                for channel, terms in self._loop_channels(context):
                    for offset, index in indices.items():
                        if offset[2] * lanes % CACHE_LINE_FLOATS == 0:
                            context.prefetch(self.anchor, [context.shard_index, channel + PREFETCH_DISTANCE, *index])
                    for (_, offset), value in self._emit_tile(context, terms, indices).items():
                        self.add_to_shard(chunk_context, [channel, *indices[offset]], value)

    def _compress_gradient(self, context: KernelContext, segment_begin: IndexExpr, segment_end: IndexExpr) -> None:
        builder, integers = context.builder, context.get_pointer("scratch", "int32")
        layout = context.tensors[self.images].layout
        cursor = builder.declare_local(self.output_channels + 1, "int32")
        integers.store(0, cursor.load())
        for channel in builder.loop_range(0, self.output_channels):
            for segment in builder.loop_range(segment_begin, segment_end):
                image = context.begin + segment // self.segments_per_image
                start = segment % self.segments_per_image * SEGMENT_BITS
                for pixel in self._loop_nonzero_pixels(context, [image, start, channel]):
                    y, x = unravel_index(pixel, self.pixel_shape)
                    patch_offset = layout.compute_offset([image - context.begin, *self.get_input_pixel(y, x), 0])
                    context.scratch.store(to_index(cursor.load()), context.load(self.gradient, [image, y, x, channel]))
                    integers.store(to_index(cursor.load()) + 1, builder.to_value(patch_offset, "int32"))
                    cursor.store(cursor.load() + 2)
            integers.store(channel + 1, cursor.load())

    def _loop_nonzero_pixels(self, context: KernelContext, origin: Indices) -> Iterator[IndexExpr]:
        image, start, channel = origin
        mask, stop = context.tensors[self.mask], start + SEGMENT_BITS
        return loop_nonzero_terms(context.builder, lambda word: mask.load([image, word, channel]), start, stop)

    def _loop_channels(self, context: KernelContext) -> Iterator[tuple[IndexExpr, Iterator[SparseTerm]]]:
        """Loops over the output channels, as (channel, loop over its entries)."""
        builder, integers = context.builder, context.get_pointer("scratch", "int32")
        # Each offset is loaded one iteration early. Otherwise its dependent loads would fill the CPU's queues.
        next_offset = builder.declare_local(integers.load(self.output_channels + 2).astype("int64"))

        def loop_entries(channel: IndexExpr) -> Iterator[SparseTerm]:
            for entry in builder.loop_range(to_index(integers.load(channel)), to_index(integers.load(channel + 1)), 2):
                patch_offset = to_index(next_offset.load())
                next_offset.store(integers.load(entry + 3).astype("int64"))
                yield context.scratch.load(entry), patch_offset

        for channel in builder.loop_range(0, self.output_channels):
            yield channel, loop_entries(channel)

    def _emit_tile(
        self, context: KernelContext, terms: Iterator[SparseTerm], indices: Mapping[TileOffset, Indices]
    ) -> TileSums:
        images = context.tensors[self.images]

        def load_input(term: SparseTerm, offset: TileOffset) -> Value:
            element_offset = sum(map(operator.mul, [context.begin, *indices[offset]], images.layout.strides))
            return images.pointer.load(term[1] + element_offset, self.lanes)

        return self.tile.emit_accumulation(context.builder, terms, lambda term, _: term[0], load_input)
