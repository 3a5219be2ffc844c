"""Selects which nodes get generated code, their block sizes, and the number of splits of a reduction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from glassnet.backends.gpu.primitives import (
    MAX_UNROLLED_OPERANDS,
    PatchTransform,
    ceil_divide,
    count_elements,
    get_contraction_shape,
    get_split_count,
    is_depthwise,
    is_pointwise,
)
from glassnet.compiler.lowered_primitives import (
    PartialReduction,
    ScatterAdd,
    StridedMatmul,
    get_inner_primitive,
    get_shape,
)
from glassnet.graph import primitives as p
from glassnet.graph import window_primitives as w
from glassnet.graph.node import Node
from glassnet.graph.shapes import round_up_to_power_of_two

REDUCTIONS = p.Reduce, p.CumulativeSum, w.Conv2DBackwardFilter
# Constants rather than properties of the device, so that the summation order is the same on every GPU.
TARGET_PROGRAM_COUNT = 256
LARGE_PROGRAM_COUNT = 640  # for a task that is bound by throughput rather than by latency
MAX_MATMUL_SIZE = 2**28  # multiplications; larger ones use cuBLAS
MIN_LARGE_CONTRACTION_SIZE = 2**26  # multiplications
LARGE_TENSOR_SIZE = 2**20  # elements; a task that reads more takes longer than a launch
MAX_TRANSPOSED_MATMUL_SIZE = 2**24  # with a transposed right operand, Triton's float32 dot is several times slower
MAX_ONE_HOT_SIZE = 2**27  # rows times bags
MAX_WINDOW_SIZE = 25  # elements; pooling and depthwise convolutions are unrolled over the window
MAX_ROW_MATRIX_SIZE = 2**15  # padded elements that a row-wise program holds in registers
MAX_ROW_MATMUL_SIZE = 2**22  # padded multiplications; each row-wise program reads the entire weight matrix
MIN_SPLIT_LENGTH = 96
BLOCK_K, LARGE_BLOCK_K = 32, 16
MIN_BLOCK_SIZE, MAX_BLOCK_SIZE = 16, 64
LARGE_BLOCK_SHAPES = (64, 64), (128, 32), (32, 128)  # with fewer results per thread, shared memory is the limit
ONE_HOT_BLOCK_N, ONE_HOT_BLOCK_K = 32, 64
INDEX_SCAN_SIZE = 2048
MIN_BLOCK_AREA = 1024
REDUCTION_BLOCK_SIZE = 2048  # elements that a program reads per iteration
ELEMENTWISE_BLOCK_SIZE = 512
PATCH_BLOCK_SIZE = 128
MIN_CHANNEL_BLOCK_SIZE, MAX_CHANNEL_BLOCK_SIZE = 8, 64
ROW_WARP_COUNT, BLOCK_WARP_COUNT = 8, 4


@dataclass(frozen=True)
class Tiling:
    """`stack_size` results of shape (m, n), each over k terms. A program computes a (block_m, block_n) block."""

    m: int
    block_m: int
    n: int = 1
    block_n: int = 1
    k: int = 1
    block_k: int = 1
    stack_size: int = 1

    @property
    def m_block_count(self) -> int:
        return ceil_divide(self.m, self.block_m)

    @property
    def n_block_count(self) -> int:
        return ceil_divide(self.n, self.block_n)

    @property
    def block_count(self) -> int:
        return self.stack_size * self.m_block_count * self.n_block_count


def tile_elements(shape: Sequence[int]) -> Tiling:
    """A block has a separate axis for the channels if they divide evenly, so that they share the index arithmetic."""
    size, channel_count = math.prod(shape), shape[-1] if len(shape) > 1 else 1
    block_n = math.gcd(channel_count, MAX_CHANNEL_BLOCK_SIZE)
    n, block_n = (channel_count, block_n) if block_n >= MIN_CHANNEL_BLOCK_SIZE else (1, 1)
    return Tiling(size // n, min(round_up_to_power_of_two(size // n), ELEMENTWISE_BLOCK_SIZE // block_n), n, block_n)


def tile_patches(node: Node) -> Tiling:
    """For a `PatchTransform` or its inverse. m counts the channels of all patches."""
    components = node if isinstance(node.primitive, PatchTransform) else node.inputs[0]
    return Tiling(math.prod(get_shape(components)[1:]), PATCH_BLOCK_SIZE)


def tile_contraction(node: Node) -> Tiling:
    shape = get_contraction_shape(node)
    assert shape is not None
    stack_size, m, n, k = shape
    max_block_m, max_block_n = (max(round_up_to_power_of_two(size), MIN_BLOCK_SIZE) for size in (m, n))
    if isinstance(node.primitive, ScatterAdd):
        return Tiling(m, MIN_BLOCK_SIZE, n, min(max_block_n, ONE_HOT_BLOCK_N), k, ONE_HOT_BLOCK_K)
    if math.prod(shape) >= MIN_LARGE_CONTRACTION_SIZE:
        tilings = [
            Tiling(m, min(block_m, max_block_m), n, min(block_n, max_block_n), k, LARGE_BLOCK_K, stack_size)
            for block_m, block_n in LARGE_BLOCK_SHAPES
        ]
        return min(tilings, key=lambda tiling: tiling.block_count)
    block_m, block_n = min(max_block_m, MAX_BLOCK_SIZE), min(max_block_n, MAX_BLOCK_SIZE)
    while block_m * block_n > MIN_BLOCK_AREA and stack_size * m * n < TARGET_PROGRAM_COUNT * block_m * block_n:
        if block_m >= block_n:
            block_m //= 2
        else:
            block_n //= 2
    return Tiling(m, block_m, n, block_n, k, 16 if k <= 16 else BLOCK_K, stack_size)


def tile_reduction(node: Node) -> Tiling:
    """For one of `REDUCTIONS`, as m results over k elements each. In a convolution, m counts the channels."""
    primitive, shape = get_inner_primitive(node), get_shape(node.inputs[0])
    if isinstance(primitive, w.Conv2DBackwardFilter):
        block_m = max(math.gcd(primitive.groups, 32), MIN_CHANNEL_BLOCK_SIZE)
        pixel_count = count_elements(node.inputs[1]) // primitive.groups
        return Tiling(primitive.groups, block_m, k=pixel_count, block_k=ELEMENTWISE_BLOCK_SIZE // block_m)
    assert isinstance(primitive, p.Reduce | p.CumulativeSum)
    axes = primitive.axes if isinstance(primitive, p.Reduce) else (primitive.axis,)
    k = math.prod(shape[axis] for axis in axes)
    m = math.prod(shape) // k
    if isinstance(primitive, p.CumulativeSum):
        block_k = round_up_to_power_of_two(k)
        return Tiling(m, max(ELEMENTWISE_BLOCK_SIZE // block_k, 4), k=k, block_k=block_k)
    # Neighboring outputs are adjacent in memory unless the last axis is reduced, so a block needs several of them.
    min_block_m = 1 if len(shape) - 1 in axes else min(round_up_to_power_of_two(m), 16)
    block_k = min(round_up_to_power_of_two(ceil_divide(k, get_split_count(node))), REDUCTION_BLOCK_SIZE // min_block_m)
    return Tiling(m, min(round_up_to_power_of_two(m), REDUCTION_BLOCK_SIZE // block_k, 256), k=k, block_k=block_k)


def select_split_count(node: Node) -> int:
    """The number of ranges of k, for a contraction or a reduction that has too few blocks to fill a GPU."""
    if isinstance(node.primitive, ScatterAdd | p.CumulativeSum):
        return 1
    if shape := get_contraction_shape(node):
        tiling, min_length = tile_contraction(node), MIN_SPLIT_LENGTH
        is_large = math.prod(shape) >= MIN_LARGE_CONTRACTION_SIZE
    elif isinstance(node.primitive, REDUCTIONS):
        tiling = tile_reduction(node)
        min_length, is_large = 4 * tiling.block_k, tiling.m * tiling.k >= LARGE_TENSOR_SIZE
    else:
        return 1
    program_count = LARGE_PROGRAM_COUNT if is_large else TARGET_PROGRAM_COUNT
    split_count = max(min(program_count // tiling.block_count, tiling.k // min_length), 1)
    return ceil_divide(tiling.k, get_split_length(tiling, split_count))  # rounding may leave splits empty


def get_split_length(tiling: Tiling, split_count: int) -> int:
    """The elements along k in each split, as a multiple of `block_k`."""
    return ceil_divide(tiling.k, split_count * tiling.block_k) * tiling.block_k


def has_generated_kernel(node: Node) -> bool:
    """Whether a node gets generated code. Otherwise PyTorch computes it."""
    primitive = get_inner_primitive(node)
    if shape := get_contraction_shape(node):
        if isinstance(primitive, ScatterAdd):
            return shape.m * shape.k <= MAX_ONE_HOT_SIZE and get_shape(node.inputs[1])[-1] <= MAX_UNROLLED_OPERANDS
        if isinstance(primitive, w.ConvolutionPrimitive):
            return True  # faster than cuDNN's deterministic float32 algorithms
        if isinstance(primitive, StridedMatmul) and not has_transposed_rhs(node):
            return shape.m * shape.n * shape.k <= MAX_MATMUL_SIZE
        return math.prod(shape) <= (MAX_TRANSPOSED_MATMUL_SIZE if has_transposed_rhs(node) else MAX_MATMUL_SIZE)
    if isinstance(primitive, w.WindowPrimitive) and not isinstance(primitive, PatchTransform):
        is_supported = is_depthwise(node) or not isinstance(primitive, w.ConvolutionPrimitive)
        return is_supported and primitive.height.window_size * primitive.width.window_size <= MAX_WINDOW_SIZE
    if isinstance(primitive, p.CumulativeSum):
        return node.dtype == "float32" and get_shape(node)[primitive.axis] <= ELEMENTWISE_BLOCK_SIZE
    return isinstance(primitive, p.Reduce | PatchTransform) or is_pointwise(node)


def has_transposed_rhs(node: Node) -> bool:
    match get_inner_primitive(node):
        case p.Matmul(_, transpose_b):
            return transpose_b
        case StridedMatmul(_, b_axes):
            return b_axes[-1] != len(b_axes) - 1
    return False


def get_row_shape(node: Node) -> tuple[int, ...]:
    """(batch,), or (batch, members) for the activations of an ensemble."""
    return get_shape(node)[: max(node.ndim - 1, 1)]


def fits_in_registers(shape: Sequence[int]) -> bool:
    return _count_padded_elements(shape) <= MAX_ROW_MATRIX_SIZE


def is_row_matmul(node: Node, batch_size: int) -> bool:
    """Whether `node` multiplies a batch by weights that are small enough to be read for each row."""
    match node.primitive:
        case p.Matmul(transpose_a=False) | StridedMatmul((1, 0, 2), (0, _, _), (1, 0, 2)):
            weight_shape, row_shape = get_shape(node.inputs[1])[-2:], get_row_shape(node)
            is_small = math.prod(row_shape) * _count_padded_elements(weight_shape) <= MAX_ROW_MATMUL_SIZE
            has_rows = row_shape[0] == batch_size and get_row_shape(node.inputs[0]) == row_shape
            return has_rows and is_small and fits_in_registers(weight_shape)
    return False


def select_rows_per_program(nodes: Sequence[Node]) -> int:
    row_count = math.prod(get_row_shape(nodes[0]))
    max_rows = round_up_to_power_of_two(ceil_divide(2 * row_count, TARGET_PROGRAM_COUNT))
    return max(min(REDUCTION_BLOCK_SIZE // max(map(_count_row_registers, nodes)), max_rows), 1)


def select_warp_count(row_nodes: Sequence[Node]) -> int:
    is_large = any(_count_row_registers(node) > REDUCTION_BLOCK_SIZE for node in row_nodes)
    return ROW_WARP_COUNT if is_large else BLOCK_WARP_COUNT


def _count_row_registers(node: Node) -> int:
    """The padded elements that the row-wise `node` needs for one row."""
    if isinstance(node.primitive, p.Matmul | StridedMatmul):
        return _count_padded_elements(get_shape(node.inputs[1])[-2:])
    if not isinstance(node.primitive, p.Reduce):
        return _count_padded_elements(get_shape(node)[len(get_row_shape(node)) :])
    shape = get_shape(node.inputs[0])
    return _count_padded_elements(shape[::2] if isinstance(node.inputs[0].primitive, PartialReduction) else shape[-1:])


def _count_padded_elements(shape: Sequence[int]) -> int:
    return math.prod(map(round_up_to_power_of_two, shape))
