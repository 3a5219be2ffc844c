"""Convolutions with a sixth to half of the multiplications (Lavin and Gray, 2016).

An image is split into patches of 4×4 to 8×8. After the transforms Bᵀ·d·B of a patch and G·g·Gᵀ of the filter,
the convolution is an independent matmul m for each component of a patch, and Aᵀ·m·A is a block of output pixels.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from glassnet.backends.cpu.ir.index_expr import (
    Condition,
    IndexExpr,
    Indices,
    is_less,
    min_index,
    ravel_index,
    unravel_index,
)
from glassnet.backends.cpu.ir.intrinsics import clobber_vector_registers
from glassnet.backends.cpu.ir.values import Value, multiply_add
from glassnet.backends.cpu.kernels.base import CpuKernel, KernelContext, Partition, get_vector_steps
from glassnet.backends.cpu.kernels.convolution import FilterGradientKernel, WindowKernel
from glassnet.backends.cpu.kernels.microkernel import (
    Microkernel,
    list_panel_microkernels,
    loop_unrolled,
    select_microkernel,
)
from glassnet.backends.cpu.kernels.packed_convolution import split_panels
from glassnet.backends.cpu.layout import CACHE_LINE_FLOATS, select_lanes
from glassnet.backends.cpu.primitives import WinogradConv, WinogradConvBackwardFilter, WinogradFilterTransform, round_up
from glassnet.backends.cpu.winograd_scheme import WinogradScheme
from glassnet.compiler.lowered_primitives import get_shape
from glassnet.compiler.winograd_matrices import compute_transform_matrices
from glassnet.graph.node import Array, Node

PREFETCH_DISTANCE = 4  # input channels
CHUNK_BYTES = 256 * 1024  # of transformed patches in scratch memory
MAX_CACHED_FILTER_BYTES = 4 * CHUNK_BYTES  # larger transformed filters are prefetched
MIN_STREAMED_FILTER_BYTES = 8 * 2**20
MIN_PATCHES_FOR_UNCACHED_FILTERS = 24  # per chunk
MAX_PATCHES_FOR_STREAMED_FILTERS = 64  # per chunk
ElementLoader = Callable[[IndexExpr, IndexExpr], Value]


def transform_filters(transform: WinogradFilterTransform, filters: Array) -> Array:
    """The equivalent of `WinogradFilterTransformKernel` in NumPy."""
    scheme = transform.scheme
    _, g, _ = compute_transform_matrices(scheme.part_size, scheme.patch_size)
    if scheme.part_count > 1:
        parts, padding = range(scheme.part_count), (0, scheme.part_count * scheme.part_size - len(filters))
        offsets = np.array([[scheme.get_window_offset(part, i) for part in parts] for i in range(scheme.part_size)])
        filters = np.pad(filters, [padding, padding, (0, 0), (0, 0)])[offsets[:, None, :, None], offsets[:, None]]
    panels = split_panels(filters.reshape(scheme.part_size**2, -1, filters.shape[-1]), transform.panel_width)
    return np.tensordot(np.kron(g, g).astype(np.float32), panels, 1)


def _emit_matvec(matrix: Array, values: Sequence[Value]) -> Sequence[Value]:
    """The points are pairs ±p, so a butterfly of sums and differences factors out, which halves the multiplications."""
    size = max(matrix.shape)
    butterfly = np.eye(size)
    butterfly[1:-1, 1:-1] = np.kron(np.eye(size // 2 - 1), [[1, 1], [1, -1]])
    inverse = np.linalg.inv(butterfly)
    for factor in (inverse @ matrix, butterfly) if len(matrix) == size else (butterfly, matrix @ inverse):
        values = [_emit_dot(row, values) for row in factor]
    return values


def _emit_dot(row: Array, values: Sequence[Value]) -> Value:
    terms = [(float(weight), value) for weight, value in zip(row, values, strict=True) if abs(weight) > 1e-12]
    (weight, total), *other_terms = sorted(terms, key=lambda term: term[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, value in other_terms:
        total = total + value if weight == 1 else total - value if weight == -1 else multiply_add(value, weight, total)
    return total


def _loop_transform(
    context: KernelContext, matrix: Array, load_element: ElementLoader, max_rows: IndexExpr | None = None
) -> Iterator[tuple[IndexExpr, int, Value]]:
    """Loops over (i, j, element) of matrix·x·matrixᵀ, for i < `max_rows`. matrix·x is at the start of the scratch."""
    builder, scratch, (output_size, input_size), lanes = context.builder, context.scratch, matrix.shape, 1
    for j in builder.loop_range(0, input_size):
        for i, value in enumerate(_emit_matvec(matrix, [load_element(i, j) for i in range(input_size)])):
            lanes = value.lanes
            scratch.store((i * input_size + j) * lanes, value)
    for row in builder.loop_range(0, output_size if max_rows is None else min_index(max_rows, output_size)):
        values = _emit_matvec(matrix, [scratch.load((row * input_size + j) * lanes, lanes) for j in range(input_size)])
        yield from ((row, j, value) for j, value in enumerate(values))


def _map_filter_index(scheme: WinogradScheme, term: IndexExpr, input_channels: int) -> Callable[..., Indices]:
    """Maps (i, j) in a part to (window row, window column, input channel). `term` counts the channels of all parts."""
    if scheme.part_count == 1:
        return lambda i, j: (i, j, term)
    part_row, part_column, channel = unravel_index(term, [scheme.part_count, scheme.part_count, input_channels])
    return lambda i, j: (scheme.get_window_offset(part_row, i), scheme.get_window_offset(part_column, j), channel)


def _list_window_conditions(scheme: WinogradScheme, index: Indices) -> list[Condition]:
    """Whether the window's row and column in `index` exist, unless all do."""
    is_padded = scheme.part_count * scheme.part_size > scheme.window_size
    return [is_less(offset, scheme.window_size) for offset in index[:2] if is_padded]


def _pad_row(width: int) -> int:
    """With a stride of a multiple of 8 cache lines, a column would map to an eighth of the L1 cache's sets or less."""
    return width + CACHE_LINE_FLOATS if width % (8 * CACHE_LINE_FLOATS) == 0 else width


class ComponentBuffer:
    """A range of the scratch memory that holds a (row_count, column_count) matrix per component of a patch."""

    def __init__(self, start: int, component_count: int, row_count: int, column_count: int) -> None:
        self.start, self.column_count = start, column_count
        # An odd number of cache lines maps the components of a patch to different sets of the cache.
        self.stride = (math.ceil(row_count * column_count / CACHE_LINE_FLOATS) | 1) * CACHE_LINE_FLOATS
        self.end = start + component_count * self.stride

    def get_offset(self, component: IndexExpr, row: IndexExpr, column: IndexExpr) -> IndexExpr:
        return self.start + component * self.stride + row * self.column_count + column


class WinogradFilterTransformKernel(CpuKernel):
    extra_pointers = ("scratch",)

    def configure(self) -> None:
        assert isinstance(self.anchor.primitive, WinogradFilterTransform)
        self.scheme, self.panel_width = self.anchor.primitive.scheme, self.anchor.primitive.panel_width
        self.scratch_size = self.shape[0] * self.lanes

    def select_partition(self) -> Partition:
        return Partition("tiles", self.shape[1] * self.shape[2])

    def emit_body(self, context: KernelContext) -> None:
        scheme, width, output_channels = self.scheme, self.panel_width, get_shape(self.anchor.inputs[0])[3]
        _, g, _ = compute_transform_matrices(scheme.part_size, scheme.patch_size)
        for item in context.loop_items():
            panel, term = unravel_index(item, self.shape[1:3])
            for column in context.builder.loop_range(0, min_index(output_channels - panel * width, width), self.lanes):
                load_weight = functools.partial(self._load_weight, context, term, panel * width + column)
                for i, j, value in _loop_transform(context, g, load_weight):
                    context.tensors[self.anchor].store([i * scheme.patch_size + j, panel, term, column], value)

    def _load_weight(
        self, context: KernelContext, term: IndexExpr, output_channel: IndexExpr, i: IndexExpr, j: IndexExpr
    ) -> Value:
        (filters,), weight = self.anchor.inputs, context.builder.declare_local(0, lanes=self.lanes)
        index = _map_filter_index(self.scheme, term, get_shape(filters)[2])(i, j)
        for _ in context.builder.branch_if(*_list_window_conditions(self.scheme, index)):
            weight.store(context.load(filters, [*index, output_channel], self.lanes))
        return weight.load()


class WinogradKernel(WindowKernel):
    """The base class of the forward pass and the filter gradient, which both process the patches in chunks."""

    extra_pointers = ("scratch",)
    min_patch_count = 16
    """Per chunk, to amortize reading the transformed filters."""

    def configure(self) -> None:
        super().configure()
        self.images = self.anchor.inputs[0]
        self.input_channels, self.output_channels = get_shape(self.images)[3], self.shape[-1]
        assert isinstance(self.window, WinogradConv | WinogradConvBackwardFilter)
        self.scheme = scheme = self.window.scheme
        self.patch_size, self.block_size = scheme.patch_size, scheme.block_size
        self.component_count, self.depth = self.patch_size**2, scheme.part_count**2 * self.input_channels
        self.grid_shape = [math.ceil(size / self.block_size) for size in self.pixel_shape]
        self.patches_per_image = math.prod(self.grid_shape)
        self.min_chunk_size = min(math.ceil(self.min_patch_count / self.patches_per_image), int(self.batch_size))
        self.a, self.g, self.b_transposed = compute_transform_matrices(scheme.part_size, self.patch_size)
        # A transform combines all elements of a patch, so those outside the image must be zeros.
        self.extra_padding = [-size % self.block_size for size in self.pixel_shape]
        window_padding = scheme.part_count * scheme.part_size - scheme.window_size
        self.request_halo(self.images, [extra * scheme.stride + window_padding for extra in self.extra_padding])

        self.patches_per_chunk = self.select_chunk_size(self.min_patch_count)
        self.tile = self.select_tile()
        shape = self.component_count, self.patches_per_chunk + self.tile.row_shape[0]
        # The last vector of a part's channels extends into the next part, which then overwrites it.
        input_lanes = select_lanes(get_shape(self.images), self.target)
        input_width = round_up(self.depth + -self.input_channels % input_lanes, input_lanes)
        output_width = round_up(self.output_channels, self.tile.width)
        self.input_buffer = ComponentBuffer(self.component_count * self.target.lanes, *shape, _pad_row(input_width))
        self.output_buffer = ComponentBuffer(self.input_buffer.end, *shape, _pad_row(output_width))
        self.scratch_size = self.output_buffer.end

    def select_chunk_size(self, min_patch_count: int) -> int:
        """In patches."""
        patch_bytes = 4 * self.component_count * (self.depth + self.output_channels)
        patches_per_call = self.patches_per_image * self.min_chunk_size
        chunk_count = max(1, round(patches_per_call / max(min_patch_count, CHUNK_BYTES // patch_bytes)))
        return math.ceil(patches_per_call / chunk_count)

    def select_tile(self) -> Microkernel:
        raise NotImplementedError

    def estimate_anchor_cycles(self) -> float:
        vectors_per_patch = self.component_count * self.count_channel_vectors(self.output_channels)
        return self.batch_size * self.patches_per_image * vectors_per_patch * (self.depth + 10)

    def loop_chunks(self, context: KernelContext) -> Iterator[Indices]:
        """Loops over the chunks of this call's images, as (first patch, patch count)."""
        end = context.end * self.patches_per_image
        for start in context.builder.loop_range(context.begin * self.patches_per_image, end, self.patches_per_chunk):
            yield start, min_index(end - start, self.patches_per_chunk)

    def transform_inputs(self, context: KernelContext, start: IndexExpr, count: IndexExpr) -> None:
        """Transforms a chunk's patches into `input_buffer`."""
        scheme, lanes = self.scheme, select_lanes(get_shape(self.images), self.target)
        shape = [scheme.part_count, scheme.part_count, self.input_channels]
        for patch, image, y, x in self.loop_patches(context, start, count):
            for *part, channel in context.builder.loop_grid(shape, [1, 1, lanes]):
                pixel = self.get_input_pixel(y, x, *(scheme.get_window_offset(index, 0) for index in part))
                load_element = self.get_patch_loader(context, self.images, [image, *pixel, channel], scheme.stride)
                index = patch, ravel_index([*part, channel], shape)
                self.transform_patch(context, self.b_transposed, load_element, self.input_buffer, index)

    def loop_patches(self, context: KernelContext, start: IndexExpr, count: IndexExpr) -> Iterator[Indices]:
        """Loops over a chunk's patches, as (index in the chunk, image, y, x of the first output pixel)."""
        for patch in context.builder.loop_range(0, count):
            image, grid_row, grid_column = unravel_index(start + patch, [self.batch_size, *self.grid_shape])
            yield patch, image, grid_row * self.block_size, grid_column * self.block_size

    def get_patch_loader(self, context: KernelContext, node: Node, origin: Indices, stride: int = 1) -> ElementLoader:
        """Loads element (i, j) of the patch of `node` at `origin`, (image, y, x, channel)."""
        (image, y, x, channel), lanes = origin, select_lanes(get_shape(node), self.target)
        return lambda i, j: context.load(node, [image, y + i * stride, x + j * stride, channel], lanes)

    def transform_patch(
        self, context: KernelContext, matrix: Array, load_element: ElementLoader, out: ComponentBuffer, index: Indices
    ) -> None:
        """Transforms a patch into the vector at `index`, (row, column), of each component in `out`."""
        for i, j, value in _loop_transform(context, matrix, load_element):
            context.scratch.store(out.get_offset(i * self.patch_size + j, *index), value)

    def get_component_loader(self, context: KernelContext, buffer: ComponentBuffer, *index: IndexExpr) -> ElementLoader:
        """Loads component (i, j) of the vector at `index`, (row, column), in `buffer`."""
        return lambda i, j: context.scratch.load(buffer.get_offset(i * self.patch_size + j, *index), self.lanes)


class WinogradConvKernel(WinogradKernel):
    """With one image, or with filters that come from memory, an item is one panel for one chunk of the whole batch."""

    @property
    def filter_bytes(self) -> int:
        return 4 * math.prod(get_shape(self.anchor.inputs[1]))

    @property
    def has_streamed_filters(self) -> bool:
        return self.filter_bytes >= MIN_STREAMED_FILTER_BYTES

    def select_chunk_size(self, min_patch_count: int) -> int:
        if not self.has_streamed_filters:
            are_filters_cached = self.filter_bytes <= self.target.l2_cache_bytes // 2
            return super().select_chunk_size(
                min_patch_count if are_filters_cached else MIN_PATCHES_FOR_UNCACHED_FILTERS
            )
        patch_count = self.batch_size * self.patches_per_image
        return math.ceil(patch_count / math.ceil(patch_count / MAX_PATCHES_FOR_STREAMED_FILTERS))

    def select_tile(self) -> Microkernel:
        candidates = list_panel_microkernels(get_shape(self.anchor.inputs[1])[3], self.lanes, self.target)
        return min(candidates, key=lambda tile: tile.estimate_cycles([self.patches_per_chunk], tile.column_shape))

    def select_partition(self) -> Partition:
        return Partition("tiles", self.count_tiles()) if self.has_streamed_filters else super().select_partition()

    def count_tiles(self) -> int:
        chunk_count = math.ceil(self.batch_size * self.patches_per_image / self.patches_per_chunk)
        return chunk_count * get_shape(self.anchor.inputs[1])[1]

    def emit_body(self, context: KernelContext) -> None:
        builder = context.builder
        for start, count, first_channel, end_channel in self._loop_work(context):
            self.transform_inputs(context, start, count)
            for component in builder.loop_range(0, self.component_count):
                for channel in builder.loop_range(first_channel, end_channel, self.tile.width):
                    for patch in builder.loop_range(0, count, *self.tile.row_shape):
                        self._emit_tile(context, component, channel, patch)
            for patch, image, y, x in self.loop_patches(context, start, count):
                for channel in builder.loop_range(first_channel, end_channel, self.lanes):
                    self._emit_output_block(context, patch, [image, y, x, channel])

    def _loop_work(self, context: KernelContext) -> Iterator[Indices]:
        """Loops over this call's chunks, as (first patch, patch count, first output channel, end output channel)."""
        if self.partition.kind != "tiles":
            yield from ((*chunk, 0, self.output_channels) for chunk in self.loop_chunks(context))
            return
        for chunk, first_panel, end_panel in context.loop_item_ranges(get_shape(self.anchor.inputs[1])[1]):
            start, width = chunk * self.patches_per_chunk, self.tile.width
            count = min_index(
                context.get_extent(self.batch_size) * self.patches_per_image - start, self.patches_per_chunk
            )
            yield start, count, first_panel * width, min_index(end_panel * width, self.output_channels)

    def _emit_tile(self, context: KernelContext, component: IndexExpr, channel: IndexExpr, patch: IndexExpr) -> None:
        scratch, filters, lanes = context.scratch, context.tensors[self.anchor.inputs[1]], self.lanes
        (tile_height,), panel = self.tile.row_shape, channel // self.tile.width

        def loop_terms() -> Iterator[IndexExpr]:
            """Each tile prefetches an equal part of the next panel, which follows this one in memory."""
            floats_per_term = math.ceil(self.tile.width / math.ceil(self.patches_per_chunk / tile_height))
            for index, k in enumerate(loop_unrolled(context.builder, 0, self.depth, self.cycles)):
                starts_line = index % max(CACHE_LINE_FLOATS // floats_per_term, 1) == 0
                if starts_line and filters.layout.count_bytes() > MAX_CACHED_FILTER_BYTES:
                    offset = (patch // tile_height * self.depth + k) * floats_per_term
                    filters.prefetch([component, panel + 1, 0, 0], offset)
                yield k

        clobber_vector_registers(context.builder, self.target.architecture)  # evicts the transforms' constants
        sums = self.tile.emit_accumulation(
            context.builder,
            loop_terms(),
            lambda k, offset: scratch.load(self.input_buffer.get_offset(component, patch + offset[0], k)),
            lambda k, offset: filters.load([component, panel, k, offset[0] * lanes], lanes),
        )
        for ((row,), (vector,)), value in sums.items():
            scratch.store(self.output_buffer.get_offset(component, patch + row, channel + vector * lanes), value)

    def _emit_output_block(self, context: KernelContext, patch: IndexExpr, origin: Indices) -> None:
        image, y, x, channel = origin
        load_component = self.get_component_loader(context, self.output_buffer, patch, channel)
        for i, j, value in _loop_transform(context, self.a.T, load_component, max_rows=self.pixel_shape[0] - y):
            is_in_bounds = j < self.block_size - self.extra_padding[1] or is_less(x + j, self.pixel_shape[1])
            for _ in context.builder.branch_if(is_in_bounds):
                self.emit_epilogue(context, [image, y + i, x + j, channel], value)


class WinogradConvBackwardFilterKernel(FilterGradientKernel, WinogradKernel):
    """The transposed algorithm: adds Gᵀ·Σ (Bᵀ·d·B)·(A·dy·Aᵀ)·G to a shard of the filter gradient."""

    min_patch_count = 48  # the terms of each sum, which amortize the inverse transform of all filters

    def configure(self) -> None:
        super().configure()
        self.gradient = self.anchor.inputs[1]
        self.halos.append((self.gradient, ((0, 0), *((0, extra) for extra in self.extra_padding), (0, 0))))
        row_count = round_up(self.depth, *self.tile.row_shape)
        self.sum_buffer = ComponentBuffer(self.scratch_size, self.component_count, row_count, self.tile.width)
        self.scratch_size = self.sum_buffer.end

    def select_tile(self) -> Microkernel:
        vector_count = self.count_channel_vectors(self.output_channels)
        return select_microkernel([self.depth], [vector_count], self.lanes, self.target)

    def add_images(self, context: KernelContext, first_channel: IndexExpr, end_channel: IndexExpr) -> None:
        builder, tile = context.builder, self.tile
        for _ in builder.branch_if(is_less(context.end - 1, context.begin)):
            for index in builder.loop_grid(self.shape[1:], get_vector_steps(self.shape[1:], self.lanes)):
                context.tensors[self.anchor].store([context.shard_index, *index], 0, self.lanes)
        for start, count in self.loop_chunks(context):
            self.transform_inputs(context, start, count)
            for patch, *pixel in self.loop_patches(context, start, count):
                for channel in builder.loop_range(first_channel, end_channel, self.lanes):
                    load_element = self.get_patch_loader(context, self.gradient, [*pixel, channel])
                    self.transform_patch(context, self.a, load_element, self.output_buffer, [patch, channel])
            is_subsequent_chunk = builder.to_value(start - context.begin * self.patches_per_image) > 0
            chunk_context = replace(context, is_accumulating=context.is_accumulating | is_subsequent_chunk)
            for panel_start in builder.loop_range(first_channel, end_channel, tile.width):
                for origin in builder.loop_grid([self.component_count, self.depth], [1, *tile.row_shape]):
                    self._emit_tile(context, count, [*origin, panel_start])
                panel_width = min_index(self.output_channels - panel_start, tile.width)
                for term, column in builder.loop_grid([self.depth, panel_width], [1, self.lanes]):
                    self._accumulate_filter(chunk_context, term, panel_start, column)

    def _emit_tile(self, context: KernelContext, patch_count: IndexExpr, origin: Indices) -> None:
        scratch, lanes, (component, i, j) = context.scratch, self.lanes, origin
        clobber_vector_registers(context.builder, self.target.architecture)
        sums = self.tile.emit_accumulation(
            context.builder,
            loop_unrolled(context.builder, 0, patch_count, self.cycles),
            lambda k, offset: scratch.load(self.input_buffer.get_offset(component, k, i + offset[0])),
            lambda k, offset: scratch.load(self.output_buffer.get_offset(component, k, j + offset[0] * lanes), lanes),
        )
        self.tile.spill_sums(sums, scratch, self.sum_buffer.get_offset(component, i, 0))

    def _accumulate_filter(self, context: KernelContext, term: IndexExpr, start: IndexExpr, column: IndexExpr) -> None:
        load_component = self.get_component_loader(context, self.sum_buffer, term, column)
        map_index = _map_filter_index(self.scheme, term, self.input_channels)
        for i, j, value in _loop_transform(context, self.g.T, load_component):
            *offsets, channel = map_index(i, j)
            for _ in context.builder.branch_if(*_list_window_conditions(self.scheme, offsets)):
                index = [*offsets, channel + PREFETCH_DISTANCE, start + column]
                context.prefetch(self.anchor, [context.shard_index, *index])
                self.add_to_shard(context, [*offsets, channel, start + column], value)
