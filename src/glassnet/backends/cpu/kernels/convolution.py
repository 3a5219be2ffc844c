"""Direct convolutions and their gradients, one image at a time. The padding is a zero halo in the input's buffer."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

from glassnet.backends.cpu.ir.builder import FunctionBuilder
from glassnet.backends.cpu.ir.index_expr import IndexExpr, Indices, is_less, max_index, min_index
from glassnet.backends.cpu.ir.values import Value
from glassnet.backends.cpu.kernels.base import CpuKernel, KernelContext, Partition, ShardedKernel
from glassnet.backends.cpu.kernels.microkernel import Microkernel, TileOffset, TileSums, select_microkernel
from glassnet.backends.cpu.layout import select_lanes
from glassnet.compiler.lowered_primitives import get_inner_primitive, get_shape
from glassnet.graph.node import Node
from glassnet.graph.window_primitives import ConvolutionPrimitive, WindowDimension, WindowPrimitive

MIN_PARALLEL_IMAGE_CYCLES = 20_000
BLOCK_BYTES = 256 * 1024  # of the pixels that every tile of the filter gradient reads
MIN_BLOCK_PIXELS = 196  # to amortize adding a tile to the filter gradient
POINTWISE_BLOCK_PIXELS = 128  # for a small 1×1 filter, so that the cache lines that a tile reads stay in the L1 cache


def loop_unpadded_offsets(
    builder: FunctionBuilder, axis: WindowDimension, index: IndexExpr, unroll: int = 1
) -> Iterator[IndexExpr]:
    """Loops over the offsets in the window of the output `index` that are inside the image."""
    start = index * axis.stride - axis.padding_low
    return builder.loop_range(
        max_index(0 - start, 0), min_index(axis.input_size - start, axis.window_size), unroll=unroll
    )


class WindowKernel(CpuKernel):
    """The base class of convolution and pooling kernels. (y, x) is an output pixel, and (i, j) a window offset."""

    tile: Microkernel

    def configure(self) -> None:
        window = get_inner_primitive(self.anchor)
        assert isinstance(window, WindowPrimitive)
        self.window, self.height, self.width = window, window.height, window.width
        self.window_shape = self.height.window_size, self.width.window_size
        self.pixel_shape = self.height.output_size, self.width.output_size  # of the forward pass's output
        self.batch_size = get_shape(self.anchor.inputs[0])[0]

    def select_partition(self) -> Partition:
        if self.batch_size == 1 and self.cycles >= MIN_PARALLEL_IMAGE_CYCLES:
            return self.partition_tiles(self.count_tiles())
        return Partition.from_batch_size(self.batch_size)

    def count_tiles(self) -> int:
        """The number of items among which threads can divide a batch of one image."""
        return 1

    def request_halo(self, images: Node, extra_padding: Sequence[int] = (0, 0)) -> None:
        """Requests the window's padding around `images`, plus `extra_padding` (rows, columns) at the end."""
        axes = zip((self.height, self.width), extra_padding, strict=True)
        rows, columns = ((axis.padding_low, axis.padding_high + extra) for axis, extra in axes)
        self.halos.append((images, ((0, 0), rows, columns, (0, 0))))

    def get_input_pixel(self, y: IndexExpr, x: IndexExpr, i: IndexExpr = 0, j: IndexExpr = 0) -> Indices:
        return y * self.height.stride + i - self.height.padding_low, x * self.width.stride + j - self.width.padding_low

    def count_channel_vectors(self, channel_count: int) -> int:
        return math.ceil(channel_count / self.lanes)


class DirectConvKernel(WindowKernel):
    """The base class of the forward pass and the filter gradient. A group's output channels are whole vectors."""

    def configure(self) -> None:
        super().configure()
        assert isinstance(self.window, ConvolutionPrimitive)
        self.groups, self.vector_count = self.window.groups, self.count_channel_vectors(self.shape[-1])

    def select_tile(self, rows: Sequence[int]) -> Microkernel:
        """A tile of `rows` by vectors of output channels, all of which belong to one group."""
        columns = [self.vector_count // self.groups]
        return select_microkernel(rows, columns, self.lanes, self.target, must_divide_columns=self.groups > 1)

    def get_first_input_channel(self, output_channel: IndexExpr) -> IndexExpr:
        """That of the group to which `output_channel` belongs."""
        group_size = get_shape(self.anchor.inputs[0])[3] // self.groups
        return output_channel // (self.shape[-1] // self.groups) * group_size if self.groups > 1 else 0


class ConvKernel(DirectConvKernel):
    """A tile is a block of output pixels by vectors of output channels."""

    extra_pointers = ("scratch",)

    def configure(self) -> None:
        super().configure()
        self.images, self.filters = self.anchor.inputs
        self.input_channels, self.output_channels = get_shape(self.filters)[2:]
        self.term_count = math.prod(self.window_shape) * self.input_channels
        self.tile = self.select_tile(self.pixel_shape)
        self.scratch_size = self.tile.accumulator_count * self.lanes
        self.request_halo(self.images)
        tile_height, tile_width = self.tile.row_shape
        self.request_tail_padding(self.images, (0, tile_height * self.height.stride, tile_width * self.width.stride, 0))
        self.request_tail_padding(self.filters, (0, 0, 0, self.tile.width))

    def estimate_anchor_cycles(self) -> float:
        return self.batch_size * self.term_count * self.tile.estimate_cycles(self.pixel_shape, [self.vector_count])

    def emit_body(self, context: KernelContext) -> None:
        builder, tile, lanes = context.builder, self.tile, self.lanes
        scratch = self.get_epilogue_scratch(context, self.term_count)
        for channel in builder.loop_range(0, self.output_channels, tile.width):
            for image in context.loop_items():
                for y, x in builder.loop_grid(self.pixel_shape, tile.row_shape):
                    remaining = [self.pixel_shape[0] - y, self.pixel_shape[1] - x, self.vector_count - channel // lanes]
                    sums = self.emit_tile(context, [image, y, x, channel])
                    for (dy, dx, vector), value in tile.loop_valid_sums(builder, sums, remaining, scratch):
                        self.emit_epilogue(context, [image, y + dy, x + dx, channel + vector * lanes], value)

    def emit_tile(self, context: KernelContext, origin: Indices) -> TileSums:
        image, y, x, channel = origin
        first_input_channel = self.get_first_input_channel(channel)

        def load_input(term: Indices, offset: TileOffset) -> Value:
            pixel = self.get_input_pixel(y + offset[0], x + offset[1], *term[:2])
            return context.load(self.images, [image, *pixel, first_input_channel + term[2]])

        def load_filter(term: Indices, offset: TileOffset) -> Value:
            return context.load(self.filters, [*term, channel + offset[0] * self.lanes], self.lanes)

        return self.tile.emit_accumulation(context.builder, self._loop_terms(context, y), load_input, load_filter)

    def _loop_terms(self, context: KernelContext, y: IndexExpr) -> Iterator[Indices]:
        """Loops over (i, j, input channel), and skips the window rows that are padding for the entire tile."""
        builder, first_row = context.builder, self.get_input_pixel(y, 0)[0]
        last_row = first_row + (self.tile.row_shape[0] - 1) * self.height.stride
        begin, end = max_index(0 - last_row, 0), min_index(self.height.input_size - first_row, self.height.window_size)
        for i in builder.loop_range(begin, end):
            for j in builder.loop_range(0, self.width.window_size):
                for channel in builder.loop_range(0, self.input_channels, unroll=3):
                    yield i, j, channel


class FilterGradientKernel(ShardedKernel, WindowKernel):
    """If there is one shard, threads divide the output channels instead of the batch."""

    batch_local_inputs = (0, 1)

    def select_partition(self) -> Partition:
        if self.shape[0] > 1:
            return super().select_partition()
        return self.partition_tiles(math.ceil(self.shape[-1] / self.tile.width))

    def emit_body(self, context: KernelContext) -> None:
        if self.partition.kind == "batch":
            self.add_images(context, 0, self.shape[-1])
            return
        begin: IndexExpr = 0
        end: IndexExpr = self.shape[-1]
        if self.partition.kind == "tiles":
            begin, end = context.begin * self.tile.width, min_index(context.end * self.tile.width, end)
        for _ in context.builder.branch_if(is_less(begin, end)):
            self.add_images(replace(context, begin=0, end=context.get_extent(self.batch_size)), begin, end)

    def add_images(self, context: KernelContext, first_channel: IndexExpr, end_channel: IndexExpr) -> None:
        """Adds the gradient of the context's range of images to its shard, for a range of output channels."""
        raise NotImplementedError


class ConvBackwardFilterKernel(FilterGradientKernel, DirectConvKernel):
    """The filter gradient. A tile is a block of window offsets and input channels by vectors of output channels."""

    def configure(self) -> None:
        super().configure()
        self.images, self.gradient = self.anchor.inputs
        self.patch_shape = self.shape[1:4]
        self.tile = self.select_tile(self.patch_shape)
        self.request_halo(self.images)
        self.request_tail_padding(self.images, (0, *self.tile.row_shape))
        self.request_tail_padding(self.gradient, (0, 0, 0, self.tile.width))

    def estimate_anchor_cycles(self) -> float:
        term_count = self.batch_size * math.prod(self.pixel_shape)
        return term_count * self.tile.estimate_cycles(self.patch_shape, [self.vector_count])

    def add_images(self, context: KernelContext, first_channel: IndexExpr, end_channel: IndexExpr) -> None:
        builder, tile, output_shape = context.builder, self.tile, [*self.patch_shape, self.vector_count]
        for block_context, rows in self._loop_blocks(context):
            # The loop over output channels is outermost, so that consecutive tiles reuse the same part of the gradient.
            for channel in builder.loop_range(first_channel, end_channel, tile.width):
                for patch_index in builder.loop_grid(self.patch_shape, tile.row_shape):
                    origin = [*patch_index, channel // self.lanes]
                    sums = self.emit_tile(block_context, rows, origin)
                    for (*index, vector), value in tile.loop_output_sums(builder, sums, origin, output_shape):
                        self.add_to_shard(block_context, [*index, vector * self.lanes], value)

    def _loop_blocks(self, context: KernelContext) -> Iterator[tuple[KernelContext, tuple[IndexExpr, IndexExpr]]]:
        """Loops over blocks of pixels that fit in the cache, as (context with a range of images, range of rows).

        An empty range of images has one block, which resets the shard.
        """
        builder, (height, width) = context.builder, self.pixel_shape
        pixel_floats = get_shape(self.images)[3] * self.height.stride * self.width.stride + self.shape[-1]
        pixel_count = max(BLOCK_BYTES // (4 * pixel_floats), MIN_BLOCK_PIXELS)
        if self.window_shape == (1, 1) and 4 * math.prod(self.shape[1:]) <= BLOCK_BYTES:
            pixel_count = POINTWISE_BLOCK_PIXELS
        max_row_count = math.ceil(pixel_count / width)
        row_count, image_count = math.ceil(height / math.ceil(height / max_row_count)), max(max_row_count // height, 1)
        for image in builder.loop_range(context.begin, max_index(context.end, context.begin + 1), image_count):
            for y in builder.loop_range(0, height, row_count):
                is_accumulating = context.is_accumulating | (builder.to_value(image - context.begin + y) > 0)
                end = min_index(image + image_count, context.end)
                block_context = replace(context, begin=image, end=end, is_accumulating=is_accumulating)
                yield block_context, (y, min_index(y + row_count, height))

    def emit_tile(self, context: KernelContext, rows: tuple[IndexExpr, IndexExpr], origin: Indices) -> TileSums:
        builder, (i, j, channel, vector) = context.builder, origin
        channel += self.get_first_input_channel(vector * self.lanes)

        def load_input(term: Indices, offset: TileOffset) -> Value:
            pixel = self.get_input_pixel(term[1], term[2], i + offset[0], j + offset[1])
            return context.load(self.images, [term[0], *pixel, channel + offset[2]])

        def load_gradient(term: Indices, offset: TileOffset) -> Value:
            return context.load(self.gradient, [*term, (vector + offset[0]) * self.lanes], self.lanes)

        terms = (
            (image, y, x)
            for image in context.loop_items()
            for y in builder.loop_range(*rows)
            for x in builder.loop_range(0, self.pixel_shape[1])
        )
        return self.tile.emit_accumulation(builder, terms, load_input, load_gradient)


class ConvBackwardInputKernel(WindowKernel):
    """The input gradient: each output pixel adds a patch to the padded image. A tile is pixels by a patch block."""

    batch_local_inputs = (0, 2)

    def configure(self) -> None:
        super().configure()
        self.gradient, self.filters = self.anchor.inputs[:2]
        self.output_channels = get_shape(self.gradient)[3]
        self.lanes = select_lanes(get_shape(self.filters), self.target)
        self.patch_shape = (*self.window_shape, self.count_channel_vectors(self.shape[3]))  # in vectors
        self.tile = self.select_tile()
        self.request_tail_padding(self.gradient, (0, *self.tile.row_shape, 0))
        self.request_tail_padding(self.filters, (0, *self.tile.column_shape[:2], self.tile.width))

    def select_tile(self) -> Microkernel:
        return select_microkernel(self.pixel_shape, self.patch_shape, self.lanes, self.target)

    def estimate_anchor_cycles(self) -> float:
        return self.batch_size * self.output_channels * self.tile.estimate_cycles(self.pixel_shape, self.patch_shape)

    def emit_body(self, context: KernelContext) -> None:
        for image in context.loop_items():
            for index in context.builder.loop_grid(self.shape[1:], [1, 1, self.lanes]):
                context.tensors[self.anchor].store([image, *index], 0, self.lanes)
            for block in context.builder.loop_grid(self.patch_shape, self.tile.column_shape):
                self.scatter_block(context, image, block)

    def scatter_block(self, context: KernelContext, image: IndexExpr, block: Indices) -> None:
        """Adds the patch block that starts at the index `block`, for every output pixel."""
        builder, tile, output_shape = context.builder, self.tile, self.pixel_shape + self.patch_shape
        for y, x in builder.loop_grid(self.pixel_shape, tile.row_shape):
            sums = self._emit_tile(context, [image, y, x], block)
            for index, value in tile.loop_output_sums(builder, sums, [y, x, *block], output_shape):
                self.add_to_image(context, image, index, value)

    def _emit_tile(self, context: KernelContext, pixel: Indices, block: Indices) -> TileSums:
        image, y, x = pixel
        return self.tile.emit_accumulation(
            context.builder,
            context.builder.loop_range(0, self.output_channels),
            lambda channel, offset: context.load(self.gradient, [image, y + offset[0], x + offset[1], channel]),
            lambda channel, offset: self.load_filter(context, channel, block, offset),
        )

    def load_filter(self, context: KernelContext, channel: IndexExpr, block: Indices, offset: TileOffset) -> Value:
        i, j, vector = map(operator.add, block, offset)
        return context.load(self.filters, [channel, i, j, vector * self.lanes], self.lanes)

    def add_to_image(self, context: KernelContext, image: IndexExpr, index: Indices, value: Value) -> None:
        (y, x, i, j, vector), output = index, context.tensors[self.anchor]
        padded_index = [image, y * self.height.stride + i, x * self.width.stride + j, vector * self.lanes]
        output.store(padded_index, output.load(padded_index, self.lanes) + value)
