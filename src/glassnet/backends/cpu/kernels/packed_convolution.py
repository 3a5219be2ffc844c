"""A convolution as a matmul of pixels by packed filters, for layers with many channels, such as 1×1 convolutions.

The rows of a tile are consecutive output pixels, each of which addresses its window in place, as in the indirect
convolution algorithm (Dukhan, 2019). A tile may thus span rows, and little of it is wasted on a small image.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from glassnet.backends.cpu.ir.index_expr import IndexExpr, Indices, min_index, ravel_index, to_index, unravel_index
from glassnet.backends.cpu.ir.values import Value
from glassnet.backends.cpu.kernels.base import CpuKernel, KernelContext
from glassnet.backends.cpu.kernels.convolution import WindowKernel, loop_unpadded_offsets
from glassnet.backends.cpu.kernels.microkernel import Microkernel, TileOffset, TileSums, list_panel_microkernels
from glassnet.backends.cpu.kernels.tile_epilogue import emit_tile_epilogue
from glassnet.backends.cpu.layout import CACHE_LINE_FLOATS, select_lanes
from glassnet.backends.cpu.primitives import PackFilters, round_up
from glassnet.backends.cpu.target import CpuTarget
from glassnet.compiler.lowered_primitives import get_shape
from glassnet.graph.convolution_ops import count_unpadded_elements
from glassnet.graph.node import Array

BLOCK_BYTES = 128 * 1024  # of input and output pixels, which stay in the L2 cache during the loop over panels
MIN_BLOCK_PIXELS = 96  # to amortize reading the filters
MAX_CACHED_FILTER_BYTES = 32 * 1024  # larger filters are prefetched
MAX_SPANNING_TILE_HEIGHT = 9  # each row of such a tile occupies an address register
ADDRESS_CYCLES = 6  # per row of such a tile
UNROLL_FACTOR = 2


@functools.cache
def select_filter_panel_width(pixel_count: int, output_channels: int, target: CpuTarget) -> int:
    """At least two vectors if there are two, because each row of a tile costs an address and a load."""
    lanes = select_lanes((output_channels,), target)
    vector_count = math.ceil(output_channels / lanes)
    widths = range(min(2, vector_count), min(vector_count, 6) + 1)
    tiles = [tile for width in widths for tile in list_panel_microkernels(width * lanes, lanes, target)]

    def estimate_cycles(tile: Microkernel) -> float:
        address_cycles = 0.1 * pixel_count * math.ceil(vector_count / tile.column_shape[0])
        return tile.estimate_cycles([pixel_count], [vector_count]) + address_cycles

    return min(tiles, key=estimate_cycles).width


def split_panels(matrices: Array, panel_width: int) -> Array:
    """From shape (..., row_count, column_count) to (..., panel_count, row_count, panel_width), padded with zeros."""
    if padding := -matrices.shape[-1] % panel_width:
        matrices = np.pad(matrices, [*[(0, 0)] * (matrices.ndim - 1), (0, padding)])
    return matrices.reshape(*matrices.shape[:-1], -1, panel_width).swapaxes(-2, -3)


def pack_filters(packing: PackFilters, filters: Array) -> Array:
    """The equivalent of `PackFiltersKernel` in NumPy."""
    filters = filters[::-1, ::-1].swapaxes(2, 3) if packing.is_transposed else filters
    return split_panels(filters.reshape(-1, filters.shape[3]), packing.panel_width)


class PackFiltersKernel(CpuKernel):
    def configure(self) -> None:
        assert isinstance(self.anchor.primitive, PackFilters)
        (self.filters,), self.is_transposed = self.anchor.inputs, self.anchor.primitive.is_transposed
        self.lanes = 1 if self.is_transposed else self.lanes
        self.request_tail_padding(self.filters, (0, 0, self.shape[2], self.shape[2]))

    def emit_anchor(self, context: KernelContext, index: Indices) -> Value:
        height, width, input_channels, output_channels = get_shape(self.filters)
        term, column = index[1], index[0] * self.shape[2] + index[2]
        if not self.is_transposed:
            return context.load(
                self.filters, [*unravel_index(term, [height, width, input_channels]), column], self.lanes
            )
        i, j, channel = unravel_index(term, [height, width, output_channels])
        return context.load(self.filters, [height - 1 - i, width - 1 - j, column, channel])


class PackedConvKernel(WindowKernel):
    """Loops over blocks of pixels, then panels of output channels, then tiles.

    Pixels are numbered in row-major order over `grid_shape`. If tiles do not span rows, its width is rounded up.
    """

    extra_pointers = ("scratch",)

    def configure(self) -> None:
        super().configure()
        self.images, self.filters = self.anchor.inputs
        self.panel_count, self.term_count, panel_width = get_shape(self.filters)
        self.input_channels, self.vector_count = get_shape(self.images)[3], self.count_channel_vectors(self.shape[3])
        self.patch_shape = *self.window_shape, self.input_channels
        tiles = list_panel_microkernels(panel_width, self.lanes, self.target)
        candidates = [(tile, False) for tile in tiles]
        candidates += [(tile, True) for tile in tiles if tile.row_shape[0] <= MAX_SPANNING_TILE_HEIGHT]
        self.tile, self.spans_rows = min(candidates, key=lambda candidate: self._estimate_image_cycles(*candidate))
        (self.tile_height,), (height, width) = self.tile.row_shape, self.pixel_shape
        self.grid_shape = height, width if self.spans_rows else round_up(width, self.tile_height)
        self.pixels_per_image = round_up(math.prod(self.grid_shape), self.tile_height)

        pixel_bytes = 4 * (self.input_channels * self.height.stride * self.width.stride + self.shape[3])
        max_block_pixels = max(BLOCK_BYTES // pixel_bytes, MIN_BLOCK_PIXELS)
        self.block_count = max(round(self.pixels_per_image / max_block_pixels), 1)  # per image
        is_multi_image = self.batch_size > 1 and self.pixels_per_image < max_block_pixels
        block_pixels = 2 * max_block_pixels if is_multi_image else self.pixels_per_image / self.block_count
        self.tiles_per_block = math.ceil(block_pixels / self.tile_height)
        self.scratch_size = self.tile.accumulator_count * self.lanes
        self.request_halo(self.images)
        extra_rows = math.ceil(self.tile_height / width)
        self.request_tail_padding(
            self.images, (0, extra_rows * self.height.stride, self.tile_height * self.width.stride, 0)
        )

    def _estimate_image_cycles(self, tile: Microkernel, spans_rows: bool) -> float:
        (height, width), columns = self.pixel_shape, [self.vector_count]
        if not spans_rows:
            unpadded_fraction = count_unpadded_elements(self.height).mean() / self.height.window_size
            return float(self.term_count * unpadded_fraction * height * tile.estimate_cycles([width], columns))
        address_cycles = ADDRESS_CYCLES * height * width * self.panel_count
        return self.term_count * tile.estimate_cycles([height * width], columns) + address_cycles

    def estimate_anchor_cycles(self) -> float:
        return self.batch_size * self._estimate_image_cycles(self.tile, self.spans_rows)

    def count_tiles(self) -> int:
        return self.block_count * self.panel_count * self.tiles_per_block

    def emit_body(self, context: KernelContext) -> None:
        for panel, block_start, begin, end in self._loop_panels(context):
            for start in context.builder.loop_range(begin, end, self.tile_height):
                image, pixel = (
                    unravel_index(start, [self.batch_size, self.pixels_per_image])
                    if self.batch_size > 1
                    else (0, start)
                )
                origin = image, *unravel_index(pixel, self.grid_shape)
                pixels = [self._get_pixel(context, origin, offset) for offset in range(self.tile_height)]
                sums = self._emit_tile(context, panel, pixels, (start - block_start) // self.tile_height)
                self._emit_tile_epilogue(context, sums, panel, origin)

    def _loop_panels(self, context: KernelContext) -> Iterator[Indices]:
        """Loops over this call's work, as (panel, the block's first pixel, first pixel, end pixel)."""
        builder, block_size = context.builder, self.tiles_per_block * self.tile_height
        if self.partition.kind == "tiles":
            for item, first_tile, end_tile in context.loop_item_ranges(self.tiles_per_block):
                block, panel = unravel_index(item, [self.block_count, self.panel_count])
                start = block * block_size
                end = min_index(start + end_tile * self.tile_height, self.pixels_per_image)
                yield panel, start, start + first_tile * self.tile_height, end
            return
        end = context.end * self.pixels_per_image
        for start in builder.loop_range(context.begin * self.pixels_per_image, end, block_size):
            for panel in builder.loop_range(0, self.panel_count):
                yield panel, start, start, min_index(start + block_size, end)

    def _get_pixel(self, context: KernelContext, origin: Indices, offset: IndexExpr) -> Indices:
        """The (image, y, x) of row `offset` of the tile at `origin`. Comparisons are cheaper than a division."""
        (image, y, x), width = origin, self.pixel_shape[1]
        x += offset
        row_starts = range(width, width + self.tile_height - 1, width) if self.spans_rows else ()
        carry = sum(to_index(context.builder.to_value(x) >= start, 0, 1) for start in row_starts)
        return image, y + carry, x - carry * width

    def _emit_tile(self, context: KernelContext, panel: IndexExpr, pixels: list[Indices], index: IndexExpr) -> TileSums:
        """`index` is that of the tile in its block."""

        def load_input(term: Indices, offset: TileOffset) -> Value:
            image, y, x = pixels[offset[0]]
            return context.load(self.images, [image, *self.get_input_pixel(y, x, *term[:2]), term[2]])

        def load_filter(term: Indices, offset: TileOffset) -> Value:
            k = ravel_index(term, self.patch_shape)
            return context.load(self.filters, [panel, k, offset[0] * self.lanes], self.lanes)

        terms = self._loop_terms(context, panel, pixels[0][1], index)
        return self.tile.emit_accumulation(context.builder, terms, load_input, load_filter)

    def _loop_terms(
        self, context: KernelContext, panel: IndexExpr, y: IndexExpr, index: IndexExpr
    ) -> Iterator[Indices]:
        """Loops over (i, j, input channel). Each tile of a block prefetches an equal part of the next panel."""
        builder, filters, (row_count, *row_shape) = context.builder, context.tensors[self.filters], self.patch_shape
        tile_count = min(self.tiles_per_block, math.ceil(self.pixels_per_image / self.tile_height))
        is_prefetched = filters.layout.count_bytes() > MAX_CACHED_FILTER_BYTES
        floats_per_term = math.ceil(self.tile.width / tile_count) if is_prefetched else 0
        step = self.input_channels if self.input_channels <= 3 else math.gcd(self.input_channels, UNROLL_FACTOR)
        for i in (
            builder.loop_range(0, row_count) if self.spans_rows else loop_unpadded_offsets(builder, self.height, y)
        ):
            for j, channel in builder.loop_grid(row_shape, [1, step]):
                offset = (index * self.term_count + ravel_index([i, j, channel], self.patch_shape)) * floats_per_term
                for line in range(0, step * floats_per_term, CACHE_LINE_FLOATS):
                    filters.prefetch([panel + 1, 0, 0], offset + line)
                yield from ((i, j, channel + increment) for increment in range(step))

    def _emit_tile_epilogue(self, context: KernelContext, sums: TileSums, panel: IndexExpr, origin: Indices) -> None:
        (_, y, x), (height, width), first_vector = origin, self.pixel_shape, panel * self.tile.column_shape[0]
        remaining = ((height - y) * width if self.spans_rows else width) - x, self.vector_count - first_vector

        def get_index(row: IndexExpr, vector: IndexExpr) -> Indices:
            return *self._get_pixel(context, origin, row), (first_vector + vector) * self.lanes

        emit_tile_epilogue(self, context, self.tile, sums, remaining, get_index)
