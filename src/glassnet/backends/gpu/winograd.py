"""Large 3×3 convolutions and their gradients with a quarter of the multiplications (Lavin and Gray, 2016).

Each 6×6 patch of the images and each filter is transformed, and the convolution is then a stack of 36 matmuls.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from glassnet.backends.gpu import tiling as t
from glassnet.backends.gpu.builder import KernelBuilder
from glassnet.backends.gpu.indexing import Block, unravel_index
from glassnet.backends.gpu.primitives import (
    PATCH_TRANSFORMS,
    InversePatchTransform,
    Matrix,
    PatchTransform,
    ceil_divide,
)
from glassnet.backends.gpu.windows import list_elements, locate_input
from glassnet.compiler.lowered_primitives import StridedMatmul, get_shape
from glassnet.compiler.winograd_matrices import compute_transform_matrices
from glassnet.graph import primitives as p
from glassnet.graph import window_primitives as w
from glassnet.graph.node import Array, Node
from glassnet.graph.traversal import replace_inputs

FILTER_SIZE, OUTPUT_SIZE, PATCH_SIZE = 3, 4, 6
MIN_MULTIPLICATIONS = 2**30  # below it, the further launches cost more than they save
MIN_CHANNEL_COUNT = 64  # with fewer, the transforms take longer than the multiplications
_A, _G, _B_TRANSPOSED = compute_transform_matrices(FILTER_SIZE, PATCH_SIZE)
_FILTER_WINDOW = (w.WindowDimension(FILTER_SIZE, FILTER_SIZE, FILTER_SIZE, 0, 1),) * 2


def apply_winograd(node: Node, inputs: list[Node]) -> Node:
    node = replace_inputs(node, inputs)
    if not isinstance(window := node.primitive, w.ConvolutionPrimitive) or not _should_apply(node, window):
        return node
    axes = window.height, window.width
    output_tiles = [_tile_axis(axis.output_size, OUTPUT_SIZE, 0, axis.output_size) for axis in axes]
    if isinstance(window, w.Conv2DBackwardInput):  # a convolution with the rotated and transposed filters
        patches = [
            _tile_axis(axis.output_size, PATCH_SIZE, FILTER_SIZE - 1 - axis.padding_low, axis.input_size)
            for axis in axes
        ]
        filters = _transform_filters(Node(p.Transpose((0, 1, 3, 2)), inputs[1]), _G[:, ::-1])
        product = _multiply(_transform(inputs[0], patches, _B_TRANSPOSED), filters)
        return _invert(product, [_tile_axis(axis.input_size, OUTPUT_SIZE, 0, axis.input_size) for axis in axes], _A.T)
    patches = [_tile_axis(axis.input_size, PATCH_SIZE, axis.padding_low, axis.output_size) for axis in axes]
    images = _transform(inputs[0], patches, _B_TRANSPOSED)
    if isinstance(window, w.Convolution):
        return _invert(_multiply(images, _transform_filters(inputs[1], _G)), output_tiles, _A.T)
    product = _multiply(images, _transform(inputs[1], output_tiles, _A), lhs_axes=(0, 2, 1))
    filters = _invert(Node(p.Reshape((PATCH_SIZE**2, 1, -1)), product), _FILTER_WINDOW, _G.T)
    return Node(p.Reshape(get_shape(node)), filters)


def _should_apply(node: Node, window: w.ConvolutionPrimitive) -> bool:
    axes, source_shape = (window.height, window.width), get_shape(node.inputs[0])
    is_supported = window.groups == 1 and all(
        (axis.window_size, axis.stride) == (FILTER_SIZE, 1) and axis.padding_low < FILTER_SIZE for axis in axes
    )
    channel_counts = source_shape[-1], get_shape(node)[-1]
    pixel_count = source_shape[0] * math.prod(axis.output_size for axis in axes)
    is_large = pixel_count * FILTER_SIZE**2 * math.prod(channel_counts) >= MIN_MULTIPLICATIONS
    fills_patches = min(axis.output_size for axis in axes) >= OUTPUT_SIZE
    return is_supported and is_large and fills_patches and min(channel_counts) >= MIN_CHANNEL_COUNT


def _tile_axis(input_size: int, window_size: int, padding: int, output_size: int) -> w.WindowDimension:
    return w.WindowDimension(input_size, window_size, OUTPUT_SIZE, padding, ceil_divide(output_size, OUTPUT_SIZE))


def _transform(images: Node, axes: Sequence[w.WindowDimension], matrix: Array) -> Node:
    return Node(PatchTransform(axes[0], axes[1], tuple(map(tuple, matrix.tolist()))), images)


def _invert(components: Node, axes: Sequence[w.WindowDimension], matrix: Array) -> Node:
    return Node(InversePatchTransform(axes[0], axes[1], tuple(map(tuple, matrix.tolist()))), components)


def _transform_filters(filters: Node, matrix: Array) -> Node:
    """The filters are transformed as one image with a channel for each pair of channels."""
    components = _transform(Node(p.Reshape((1, FILTER_SIZE, FILTER_SIZE, -1)), filters), _FILTER_WINDOW, matrix)
    return Node(p.Reshape((PATCH_SIZE**2, *get_shape(filters)[2:])), components)


def _multiply(lhs: Node, rhs: Node, lhs_axes: tuple[int, ...] = (0, 1, 2)) -> Node:
    return Node(StridedMatmul(lhs_axes, (0, 1, 2), (0, 1, 2)), lhs, rhs)


def emit_patch_transform(builder: KernelBuilder, node: Node, program: str) -> list[tuple[Block, str]]:
    """A thread transforms a whole patch of one channel, so there is a block for each element of the result."""
    window, (source,), tiling = node.primitive, node.inputs, t.tile_patches(node)
    assert isinstance(window, PATCH_TRANSFORMS)
    height, width, is_inverse = window.height, window.width, isinstance(window, InversePatchTransform)
    component_count, patch_count, channel_count = get_shape(source if is_inverse else node)
    offset = builder.emit_range(f"{program} * {tiling.block_m}", tiling.block_m)
    mask = builder.assign(f"{offset} < {tiling.m}")
    patch_grid = patch_count // (height.output_size * width.output_size), height.output_size, width.output_size
    patches = Block(unravel_index(offset, (*patch_grid, channel_count)), mask)
    elements = list_elements((height.window_size, width.window_size))
    pixels = [locate_input(builder, window, patches, element) for element in elements]
    components = [
        Block([str(index), *unravel_index(offset, (patch_count, channel_count))], mask)
        for index in range(component_count)
    ]
    sources, results = (components, pixels) if is_inverse else (pixels, components)
    values = [builder.load(source, block) for block in sources]
    for _ in range(2):
        values = _multiply_and_transpose(builder, window.matrix, values)
    return list(zip(results, values, strict=True))


def _multiply_and_transpose(builder: KernelBuilder, matrix: Matrix, values: Sequence[str]) -> list[str]:
    """(matrix @ values)ᵀ, with `values` and the result in row-major order."""
    column_count = len(values) // len(matrix[0])
    results = []
    for column, weights in itertools.product(range(column_count), matrix):
        terms = zip(weights, values[column::column_count], strict=True)
        results.append(builder.assign(" + ".join(f"{weight} * {value}" for weight, value in terms if weight)))
    return results
