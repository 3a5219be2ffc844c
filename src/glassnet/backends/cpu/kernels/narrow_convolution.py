"""Convolutions whose output channels fit in one vector, such as a first layer with eight filters.

The microkernel would load one input element per multiply-add. These kernels keep a row of vectors in registers
instead, and multiply each input element by all the vectors whose windows contain it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from glassnet.backends.cpu.ir.builder import LocalVariable
from glassnet.backends.cpu.ir.index_expr import IndexExpr, Indices
from glassnet.backends.cpu.ir.values import Value, multiply_add
from glassnet.backends.cpu.kernels.base import KernelContext
from glassnet.backends.cpu.kernels.convolution import ConvBackwardFilterKernel, ConvKernel, loop_unpadded_offsets
from glassnet.backends.cpu.kernels.microkernel import MIN_ACCUMULATORS, Microkernel, TileSums
from glassnet.backends.cpu.target import CpuTarget
from glassnet.graph.window_primitives import ConvolutionPrimitive

WINDOW_WIDTHS = range(3, 6)  # a wider window's vectors and accumulators would exceed 16 registers
MIN_GRADIENT_WINDOW_WIDTH = MIN_ACCUMULATORS // 2  # the filter gradient has two accumulators per column
MAX_TILE_WIDTH = 10  # pixels
PIXELS_PER_GROUP = 4


def is_narrow_conv(conv: ConvolutionPrimitive, output_channels: int, target: CpuTarget) -> bool:
    is_supported = conv.groups == conv.width.stride == 1 and conv.width.window_size in WINDOW_WIDTHS
    return is_supported and output_channels <= target.lanes and conv.width.output_size >= MIN_ACCUMULATORS


def _correlate_row(
    context: KernelContext,
    kernel: ConvKernel | ConvBackwardFilterKernel,
    origin: Indices,
    vectors: list[Value],
    count: int,
) -> Iterator[tuple[int, int, Value]]:
    """Yields (index of a vector, offset, the input element at their sum) for `count` offsets of each of `vectors`.

    `origin` is the (image, row, column, channel) of the first element.
    """
    image, row, column, channel = origin
    for position in range(len(vectors) + count - 1):
        element = context.load(kernel.images, [image, row, column + position, channel]).broadcast(kernel.lanes)
        for index in range(max(position - count + 1, 0), min(position + 1, len(vectors))):
            yield index, position - index, element


def _accumulate_product(total: LocalVariable, a: Value, b: Value) -> None:
    total.store(multiply_add(a, b, total.load()))


class NarrowConvKernel(ConvKernel):
    """A tile is a run of output pixels. The registers hold one row of the filter."""

    def select_tile(self, rows: Sequence[int]) -> Microkernel:
        max_width = min(self.target.register_count - self.width.window_size - 1, MAX_TILE_WIDTH)
        widths = range(MIN_ACCUMULATORS - 1, max_width + 1)
        tile_width = min(widths, key=lambda width: math.ceil(rows[1] / width) * max(width, MIN_ACCUMULATORS))
        return Microkernel((1, tile_width), (1,), self.lanes)

    def emit_tile(self, context: KernelContext, origin: Indices) -> TileSums:
        builder, (image, y, x, _), columns = context.builder, origin, range(self.width.window_size)
        sums = [builder.declare_local(0, lanes=self.lanes) for _ in range(self.tile.accumulator_count)]
        for i in loop_unpadded_offsets(builder, self.height, y):
            for channel in builder.loop_range(0, self.input_channels):
                weights = [context.load(self.filters, [i, j, channel, 0], self.lanes) for j in columns]
                start = [image, *self.get_input_pixel(y, x, i), channel]
                for j, offset, element in _correlate_row(context, self, start, weights, len(sums)):
                    _accumulate_product(sums[offset], element, weights[j])
        return {((0, offset), (0,)): total.load() for offset, total in enumerate(sums)}


class NarrowConvBackwardFilterKernel(ConvBackwardFilterKernel):
    """A tile is one row of the filter. Even and odd pixels have separate accumulators, to hide their latency."""

    def select_tile(self, rows: Sequence[int]) -> Microkernel:
        return Microkernel((1, self.width.window_size, 1), (1,), self.lanes)

    def emit_tile(self, context: KernelContext, rows: tuple[IndexExpr, IndexExpr], origin: Indices) -> TileSums:
        builder, (i, _, channel, _), columns = context.builder, origin, range(self.width.window_size)
        sums = [[builder.declare_local(0, lanes=self.lanes) for _ in range(2)] for _ in columns]
        for image in context.loop_items():
            for y in builder.loop_range(*rows):
                for x, pixel_count in self._loop_groups(context):
                    gradients = [
                        context.load(self.gradient, [image, y, x + n, 0], self.lanes) for n in range(pixel_count)
                    ]
                    start = [image, *self.get_input_pixel(y, x, i), channel]
                    for pixel, j, element in _correlate_row(context, self, start, gradients, len(columns)):
                        _accumulate_product(sums[j][pixel % 2], element, gradients[pixel])
        return {((0, j, 0), (0,)): even.load() + odd.load() for j, (even, odd) in enumerate(sums)}

    def _loop_groups(self, context: KernelContext) -> Iterator[tuple[IndexExpr, int]]:
        """Loops over the groups of pixels in a row whose gradients are in registers, as (first column, pixel count)."""
        remainder = self.pixel_shape[1] % PIXELS_PER_GROUP
        end = self.pixel_shape[1] - remainder
        yield from ((x, PIXELS_PER_GROUP) for x in context.builder.loop_range(0, end, PIXELS_PER_GROUP))
        if remainder:
            yield end, remainder
