"""Selects the algorithm for each matmul, convolution and large reduction: dense, sparse, Winograd or sharded."""

from __future__ import annotations

import math

import numpy as np

from glassnet.backends.cpu import primitives as cpu
from glassnet.backends.cpu.kernels.embedding import lower_table_gradient
from glassnet.backends.cpu.kernels.packed_matmul import lower_dense_matmul
from glassnet.backends.cpu.kernels.sparse_matmul import supports_single_row_tiles
from glassnet.backends.cpu.passes.lower_convolutions import lower_backward_filter, lower_backward_input, lower_conv
from glassnet.backends.cpu.passes.partition_stacks import infer_stack_axes
from glassnet.backends.cpu.passes.shard_reductions import shard_reduction
from glassnet.backends.cpu.target import CpuTarget
from glassnet.compiler.graph_function import GraphFunction
from glassnet.compiler.lowered_primitives import ReadInput, ScatterAdd, get_shape
from glassnet.compiler.passes.simplify import is_scalar_constant
from glassnet.graph import primitives as p
from glassnet.graph import window_primitives as w
from glassnet.graph.embedding import EmbeddingBag
from glassnet.graph.node import Constant, Node
from glassnet.graph.shapes import BatchSize
from glassnet.graph.traversal import replace_inputs, sort_topologically

MAX_SPARSE_DENSITY = 0.3  # the fraction of nonzero elements up to which a sparse kernel is faster
MAX_SINGLE_ROW_DENSITY = 0.55  # the same, for a matmul whose tiles have one row
MAX_SHARD_COUNT = 16
MIN_UNCACHED_WEIGHT_COUNT = 2**19
MIN_TERMS_PER_SHARD = 1024
MIN_SHARDED_BATCH_SIZE = 1024  # for a reduction over the batch axis
MIN_SHARDED_ELEMENTS = 2**17  # for any reduction over the first axis


def select_algorithms(function: GraphFunction, target: CpuTarget) -> GraphFunction:
    nodes = sort_topologically(function.results)
    density_by_node = _estimate_densities(nodes)
    stack_axes = infer_stack_axes(function.results)  # such a reduction is partitioned along the stack, not sharded
    unsharded_gradients = _find_unsharded_gradients(nodes)
    shard_count = _select_shard_count([node for node in nodes if node not in unsharded_gradients])

    def lower_node(node: Node, inputs: list[Node]) -> Node:
        densities = [density_by_node[operand] for operand in node.inputs]
        match node.primitive:
            case p.Matmul(True, False) if _is_split_k_matmul(node):
                return _lower_split_k_matmul(inputs, densities, shard_count, target)
            case p.Matmul() as matmul:
                return _lower_matmul(matmul, inputs, densities, target)
            case ScatterAdd(shape, EmbeddingBag()):
                return lower_table_gradient(inputs[0], inputs[1], inputs[2], shape)
            case p.Reduce(axes=(0, *_)) if _is_large_reduction(inputs[0]) and node not in stack_axes:
                return shard_reduction(node.primitive, inputs, shard_count)
            case w.Convolution() as conv:
                return lower_conv(conv, inputs[0], inputs[1], target)
            case w.Conv2DBackwardFilter() as conv:
                if node in unsharded_gradients:
                    return lower_backward_filter(conv, inputs[0], inputs[1], 1, (), target)
                sparse_nodes = [
                    x for x, density in zip(inputs, densities, strict=True) if density <= MAX_SPARSE_DENSITY
                ]
                return lower_backward_filter(conv, inputs[0], inputs[1], shard_count, sparse_nodes, target)
            case w.Conv2DBackwardInput() as conv:
                return lower_backward_input(conv, inputs[0], inputs[1], densities[0] <= MAX_SPARSE_DENSITY, target)
        return replace_inputs(node, inputs)

    return function.rewrite_nodes(lower_node)


def _estimate_densities(nodes: list[Node]) -> dict[Node, float]:
    """Each node's fraction of nonzero elements. A wrong estimate affects only the speed."""
    densities: dict[Node, float] = {}
    for node in nodes:
        inputs = [densities[operand] for operand in node.inputs]
        match node.primitive:
            case ReadInput() as read:
                density = read.density
            case p.Elementwise("multiply"):
                density = min(inputs)
            case p.Elementwise("where"):
                true_fraction = inputs[0] if inputs[0] < 1 else 0.5
                density = true_fraction * inputs[1] + (1 - true_fraction) * inputs[2]
            case p.Elementwise("less") if inputs[0] == 0:
                density = inputs[1]
            case p.Elementwise("maximum") if inputs[1] == 0:
                density = inputs[0] / 2
            case p.Elementwise("maximum" | "minimum" as function) if _preserves_zeros(function, node.inputs[1]):
                density = inputs[0]
            case p.Cast() | p.Reshape() | p.Slice() | p.Transpose() | p.Elementwise("divide" | "abs"):
                density = inputs[0]
            case w.Pool(kind="max"):
                density = min(1.5 * inputs[0], 1)
            case w.PoolGrad(height, width) if len(inputs) == 2:
                density = inputs[0] / (height.stride * width.stride)
            case _:
                density = 0 if is_scalar_constant(node, 0) else 1
        densities[node] = density
    return densities


def _preserves_zeros(function: str, bound: Node) -> bool:
    return isinstance(bound, Constant) and bool(np.all(bound.value < 0 if function == "maximum" else bound.value >= 0))


def _find_unsharded_gradients(nodes: list[Node]) -> set[Node]:
    """The filter gradients with few terms per weight, in a network whose shards would not fit in the cache."""
    gradients = [node for node in nodes if isinstance(node.primitive, w.Conv2DBackwardFilter)]
    if sum(math.prod(get_shape(node)) for node in gradients) < MIN_UNCACHED_WEIGHT_COUNT:
        return set()
    return {
        node
        for node in gradients
        if get_shape(node)[2] > 1 and math.prod(get_shape(node.inputs[1])[:3]) < MAX_SHARD_COUNT * MIN_TERMS_PER_SHARD
    }


def _select_shard_count(nodes: list[Node]) -> int:
    """The largest count at which each shard sums at least 256 terms per filter weight that it has to store."""
    gradients = [node for node in nodes if isinstance(node.primitive, w.Conv2DBackwardFilter)]
    weight_count = sum(math.prod(get_shape(node)) for node in gradients)
    term_count = sum(math.prod(get_shape(node)) * math.prod(get_shape(node.inputs[1])[:3]) for node in gradients)
    return next((count for count in (MAX_SHARD_COUNT, 8, 4) if term_count >= 256 * count * weight_count), 2)


def _lower_matmul(matmul: p.Matmul, operands: list[Node], densities: list[float], target: CpuTarget) -> Node:
    (a, b), (density_a, density_b) = operands, densities
    shape, (a_rows, a_columns) = get_shape(Node(matmul, a, b)), get_shape(a)
    max_density = MAX_SINGLE_ROW_DENSITY if supports_single_row_tiles(target) else MAX_SPARSE_DENSITY
    min_width = 8 * target.lanes  # only a wide tile amortizes the search for the next nonzero term
    min_width_a = min_width // 2 if density_a <= MAX_SPARSE_DENSITY else min_width
    is_a_sparse = density_a <= max_density and min(shape[1], a_columns) >= min_width_a
    is_b_sparse = density_b <= max_density and matmul == p.Matmul(True, False) and min(*shape, 2 * a_rows) >= min_width
    if is_b_sparse and (not is_a_sparse or 2 * density_b < density_a):
        return Node(cpu.SparseRhsMatmul(), a, b, Node(cpu.NonzeroMask(0, 1), b))
    if is_a_sparse:
        k_axis = 0 if matmul.transpose_a else 1
        sparse_matmul = cpu.SparseLhsMatmul(matmul.transpose_a, matmul.transpose_b, density_a)
        return Node(sparse_matmul, a, b, Node(cpu.NonzeroMask(k_axis, k_axis + 1), a))
    return lower_dense_matmul(matmul, a, b, target)


def _lower_split_k_matmul(operands: list[Node], densities: list[float], shard_count: int, target: CpuTarget) -> Node:
    """aᵀ·b. To skip the zeros of `b`, it computes bᵀ·a and transposes that."""
    widths = [get_shape(operand)[1] for operand in operands]
    candidates = [
        index
        for index in (0, 1)
        if densities[index] <= MAX_SINGLE_ROW_DENSITY and widths[1 - index] >= 8 * target.lanes
    ]
    if not candidates or not supports_single_row_tiles(target):
        return shard_reduction(p.Matmul(True, False), operands, shard_count)
    index = min(candidates, key=densities.__getitem__)
    matmul = cpu.SparseLhsMatmul(True, False, densities[index])
    product = shard_reduction(matmul, [operands[index], operands[1 - index]], shard_count)
    return Node(p.Transpose((1, 0)), product) if index else product


def _is_split_k_matmul(node: Node) -> bool:
    """Whether a weight gradient is small relative to the batch, so that each chunk of samples can stay in the cache."""
    batch_size = get_shape(node.inputs[0])[0]
    is_large_batch = isinstance(batch_size, BatchSize) and batch_size >= MIN_SHARDED_BATCH_SIZE
    return is_large_batch and math.prod(get_shape(node)) <= 64 * min(batch_size, 4096)


def _is_large_reduction(x: Node) -> bool:
    shape = get_shape(x)
    if x.ndim == 4:  # a short static axis is a filter's height rather than a batch of images
        return isinstance(shape[0], BatchSize) or shape[0] >= 8
    is_large_batch = shape[0] >= MIN_SHARDED_BATCH_SIZE and (x.ndim > 1 or isinstance(shape[0], BatchSize))
    return is_large_batch or math.prod(shape) >= MIN_SHARDED_ELEMENTS
