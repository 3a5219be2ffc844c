"""Depthwise convolutions and their gradients. A vector holds channels, and a tile is a run of pixels in one row.

Adjacent windows overlap, so each vector that a tile loads is used in several multiply-adds.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from glassnet.backends.cpu.ir.index_expr import IndexExpr, Indices, max_index, min_index
from glassnet.backends.cpu.ir.values import multiply_add
from glassnet.backends.cpu.kernels.base import KernelContext, ShardedKernel, count_vectors
from glassnet.backends.cpu.kernels.convolution import WindowKernel, loop_unpadded_offsets
from glassnet.backends.cpu.kernels.microkernel import Microkernel, TileSums
from glassnet.backends.cpu.kernels.tile_epilogue import emit_tile_epilogue
from glassnet.backends.cpu.layout import CACHE_LINE_FLOATS
from glassnet.backends.cpu.primitives import round_up

MAX_TILE_WIDTH = 8  # pixels
BLOCK_BYTES = 160 * 1024  # of the input rows under one row of windows, which stay in the L2 cache
PIXELS_PER_BLOCK = 200  # that the filter gradient sums in registers


class DepthwiseKernel(WindowKernel):
    def select_tile_width(self, width: int, multiple: int = 1) -> int:
        """The multiple of `multiple` that covers `width` pixels at the lowest cost."""
        candidates = range(multiple, max(MAX_TILE_WIDTH, multiple) + 1, multiple)
        return min(candidates, key=lambda tile_width: math.ceil(width / tile_width) * (tile_width + 2))

    def estimate_anchor_cycles(self) -> float:
        output_shape = self.batch_size, *self.pixel_shape, self.shape[-1]
        return count_vectors(output_shape, self.lanes) * (math.prod(self.window_shape) + 2)

    def loop_window_rows(self, context: KernelContext, y: IndexExpr) -> Iterator[Indices]:
        """Loops over the rows of output row `y`'s window that are not padding, as (window row, input row)."""
        for i in loop_unpadded_offsets(context.builder, self.height, y):
            yield i, self.get_input_pixel(y, 0, i)[0]


class DepthwiseConvKernel(DepthwiseKernel):
    extra_pointers = ("scratch",)

    def configure(self) -> None:
        super().configure()
        self.source, self.filters = self.anchor.inputs
        self.tile_width = self.configure_row()
        self.tile = Microkernel((self.tile_width,), (1,), self.lanes)
        self.scratch_size = self.tile_width * self.lanes
        line_count = BLOCK_BYTES // (4 * CACHE_LINE_FLOATS * self.height.window_size * self.width.input_size)
        block_count = math.ceil(self.shape[3] / (max(line_count, 1) * CACHE_LINE_FLOATS))
        self.block_size = round_up(math.ceil(self.shape[3] / block_count), CACHE_LINE_FLOATS)  # channels

    def configure_row(self) -> int:
        """Requests the source's padding, and returns the tile's width."""
        tile_width = self.select_tile_width(self.shape[2])
        self.request_halo(self.source)
        self.request_tail_padding(self.source, (0, 0, tile_width * self.width.stride, 0))
        return tile_width

    def get_source_column(self, x: IndexExpr, offset: int, j: int) -> IndexExpr | None:
        """The source column that column `j` of the filter multiplies for the output column `x + offset`, if any."""
        return self.get_input_pixel(0, x + offset, 0, j)[1]

    def count_tiles(self) -> int:
        return math.ceil(self.shape[3] / self.block_size) * self.shape[1]

    def emit_body(self, context: KernelContext) -> None:
        builder, (_, _, width, channel_count) = context.builder, self.shape
        for image, start, y in self._loop_rows(context):
            for x in builder.loop_range(0, width, self.tile_width):
                for channel in builder.loop_range(start, min_index(start + self.block_size, channel_count), self.lanes):
                    self.prefetch_source(context, [image, y, x, channel])
                    self._emit_tile(context, [image, y, x, channel])

    def prefetch_source(self, context: KernelContext, origin: Indices) -> None:
        """Prefetches the rows that the tile below adds. The tiles that share cache lines divide the pixels."""
        (image, y, x, channel), source = origin, context.tensors[self.source]
        if source.layout.sample_bytes <= self.target.l2_cache_bytes // 2:
            return
        tiles_per_line = CACHE_LINE_FLOATS // self.lanes
        row, column = self.get_input_pixel(y, x, self.height.window_size, channel // self.lanes % tiles_per_line)
        for i in range(self.height.stride):
            for j in range(0, self.tile_width * self.width.stride, tiles_per_line):
                source.prefetch([image, row + i, column + j, channel])

    def _loop_rows(self, context: KernelContext) -> Iterator[Indices]:
        """Loops over this call's work, as (image, first channel of a block, y)."""
        _, height, _, channel_count = self.shape
        for item in context.loop_items():
            if self.partition.kind == "tiles":
                yield 0, item // height * self.block_size, item % height
            else:
                rows = context.builder.loop_grid([channel_count, height], [self.block_size, 1])
                yield from ((item, *row) for row in rows)

    def _emit_tile(self, context: KernelContext, origin: Indices) -> None:
        (image, y, x, channel), lanes = origin, self.lanes
        sums = [context.builder.declare_local(0, lanes=lanes) for _ in range(self.tile_width)]
        for i, row in self.loop_window_rows(context, y):
            weights = [context.load(self.filters, [i, j, 0, channel], lanes) for j in range(self.width.window_size)]
            for offset, total in enumerate(sums):
                for j, weight in enumerate(weights):
                    if (column := self.get_source_column(x, offset, j)) is not None:
                        value = context.load(self.source, [image, row, column, channel], lanes)
                        total.store(multiply_add(value, weight, total.load()))
        results: TileSums = {((offset,), (0,)): total.load() for offset, total in enumerate(sums)}
        remaining = self.shape[2] - x, 1
        emit_tile_epilogue(self, context, self.tile, results, remaining, lambda row, _: (image, y, x + row, channel))


class DepthwiseConvBackwardInputKernel(DepthwiseConvKernel):
    """Each input pixel sums the gradients of the windows that contain it. A tile starts at a multiple of the stride."""

    def configure_row(self) -> int:
        axis = self.width
        tile_width = self.select_tile_width(axis.input_size, axis.stride)
        first_column = (axis.padding_low - axis.window_size + axis.stride) // axis.stride
        last_column = (axis.input_size - 1 + axis.padding_low) // axis.stride
        self.halos.append((self.source, ((0, 0), (0, 0), (-first_column, last_column + 1 - axis.output_size), (0, 0))))
        self.request_tail_padding(self.source, (0, 0, tile_width, 0))
        return tile_width

    def prefetch_source(self, context: KernelContext, origin: Indices) -> None:
        """Emits nothing, since the forward pass's addresses do not apply."""

    def get_source_column(self, x: IndexExpr, offset: int, j: int) -> IndexExpr | None:
        column, remainder = divmod(offset + self.width.padding_low - j, self.width.stride)
        return None if remainder else x // self.width.stride + column

    def loop_window_rows(self, context: KernelContext, y: IndexExpr) -> Iterator[Indices]:
        """Loops over the windows that contain the input row `y`, as (window row, output row)."""
        axis, padded_row = self.height, y + self.height.padding_low
        begin = max_index(padded_row - axis.window_size + axis.stride, 0) // axis.stride
        end = min_index(padded_row // axis.stride + 1, axis.output_size)
        yield from ((padded_row - row * axis.stride, row) for row in context.builder.loop_range(begin, end))


class DepthwiseConvBackwardFilterKernel(ShardedKernel, DepthwiseKernel):
    """The accumulators are one row of the filter, for one vector of channels."""

    batch_local_inputs = (0, 1)

    def configure(self) -> None:
        super().configure()
        self.images, self.gradient = self.anchor.inputs
        self.tile_width = self.select_tile_width(self.width.output_size)
        extra_columns = -self.width.output_size % self.tile_width  # where the gradient is 0
        self.request_halo(self.images, (0, extra_columns * self.width.stride))
        self.halos.append((self.gradient, ((0, 0), (0, 0), (0, extra_columns), (0, 0))))

    def emit_body(self, context: KernelContext) -> None:
        builder, (height, width), lanes = context.builder, self.pixel_shape, self.lanes
        shards, channel_count = context.tensors[self.anchor], self.shape[-1]
        for _ in builder.branch_if(~context.is_accumulating):
            for index in builder.loop_grid(self.shape[1:], [1, 1, 1, lanes]):
                shards.store([context.shard_index, *index], 0, lanes)
        block_height = math.ceil(PIXELS_PER_BLOCK / width)
        for image in context.loop_items():
            for y, channel, i in builder.loop_grid([height, channel_count, self.shape[1]], [block_height, lanes, 1]):
                self._add_block(context, [image, y, min_index(y + block_height, height)], i, channel)

    def _add_block(self, context: KernelContext, block: Indices, i: IndexExpr, channel: IndexExpr) -> None:
        """Adds the terms of `block`, (image, first row, end row), to row `i` of the filter gradient."""
        builder, (image, begin, end), shards = context.builder, block, context.tensors[self.anchor]
        load = functools.partial(context.load, lanes=self.lanes)
        # Alternate pixels have separate sums, which shortens the chains of dependent multiply-adds.
        columns = range(self.width.window_size)
        sums = [[builder.declare_local(0, lanes=self.lanes) for _ in columns] for _ in range(2)]
        for y in builder.loop_range(begin, end):
            for x in builder.loop_range(0, self.width.output_size, self.tile_width):
                for offset in range(self.tile_width):
                    gradient = load(self.gradient, [image, y, x + offset, channel])
                    for j, total in enumerate(sums[offset % 2]):
                        value = load(self.images, [image, *self.get_input_pixel(y, x + offset, i, j), channel])
                        total.store(multiply_add(value, gradient, total.load()))
        for j in columns:
            index = [context.shard_index, i, j, 0, channel]
            shards.store(index, shards.load(index, self.lanes) + (sums[0][j].load() + sums[1][j].load()))
