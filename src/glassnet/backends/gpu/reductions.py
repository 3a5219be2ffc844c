"""Triton code for sums, maxima and cumulative sums."""

from __future__ import annotations

from collections.abc import Sequence

from glassnet.backends.gpu import tiling as t
from glassnet.backends.gpu.builder import KernelBuilder
from glassnet.backends.gpu.indexing import Block, Coordinate, unravel_index
from glassnet.backends.gpu.primitives import get_result_shape, get_split_count
from glassnet.backends.gpu.values import ValueEmitter
from glassnet.compiler.lowered_primitives import get_inner_primitive, get_shape
from glassnet.graph import primitives as p
from glassnet.graph.node import Node


def emit_reduction(values: ValueEmitter, node: Node, prologue: Sequence[Node], program: str) -> tuple[Block, str]:
    builder, tiling, primitive = values.builder, t.tile_reduction(node), get_inner_primitive(node)
    assert isinstance(primitive, p.Reduce)
    split_count, source, identity = get_split_count(node), node.inputs[0], get_identity(node)
    split, m_block = unravel_index(program, (split_count, tiling.block_count))
    m = builder.emit_range(f"{m_block} * {tiling.block_m}", tiling.block_m, ":, None")
    total = builder.declare_variable(f"tl.full([{tiling.block_m}, {tiling.block_k}], {identity}, tl.float32)")
    length = t.get_split_length(tiling, split_count)
    with builder.indent_block(f"for start in range(0, {length}, {tiling.block_k})"):
        k = builder.emit_range(f"{split} * {length} + start", tiling.block_k, "None, :")
        mask = builder.assign(f"({m} < {tiling.m}) & ({k} < {tiling.k})")
        block = Block(_interleave_coordinates(get_shape(source), primitive.axes, m, k), mask)
        value = values.create_scope(prologue, block).read(source, block)
        operands = [total, builder.assign(f"tl.where({mask}, {value}, {identity})")]
        combine = Node(p.Elementwise("add" if primitive.kind == "sum" else "maximum"), node, node)
        builder.emit_statement(f"{total} = {builder.emit_elementwise(combine, operands, block)}")
    coordinates = [split, *unravel_index(m, get_result_shape(node))]
    block = Block(coordinates[len(coordinates) - node.ndim :], builder.assign(f"{m} < {tiling.m}"))
    return block, emit_block_reduction(builder, node, total, "1, keep_dims=True")


def emit_cumulative_sum(values: ValueEmitter, node: Node, program: str) -> tuple[Block, str]:
    builder, tiling, primitive = values.builder, t.tile_reduction(node), node.primitive
    assert isinstance(primitive, p.CumulativeSum)
    m = builder.emit_range(f"{program} * {tiling.block_m}", tiling.block_m, ":, None")
    k = builder.emit_range("0", tiling.block_k, "None, :")
    coordinates = _interleave_coordinates(
        get_shape(node), [primitive.axis], m, f"({tiling.k - 1} - {k})" if primitive.reverse else k
    )
    block = Block(coordinates, builder.assign(f"({m} < {tiling.m}) & ({k} < {tiling.k})"))
    return block, builder.assign(f"tl.cumsum(tl.where({block.mask}, {values.read(node.inputs[0], block)}, 0.0), 1)")


def emit_block_reduction(builder: KernelBuilder, node: Node, value: str, arguments: str) -> str:
    if get_inner_primitive(node).label == "sum":
        return builder.assign(f"tl.sum({value}, {arguments})")
    nan_or_zero = f"tl.sum(tl.where({value} != {value}, {value}, 0), {arguments})"  # tl.max ignores NaN
    return builder.assign(f"tl.max({value}, {arguments}) + {nan_or_zero}")


def get_identity(node: Node) -> str:
    """The value that leaves the reduction or matmul `node` unchanged."""
    return "float('-inf')" if get_inner_primitive(node).label == "max" else "0.0"


def _interleave_coordinates(shape: Sequence[int], reduced_axes: Sequence[int], m: str, k: str) -> list[Coordinate]:
    """`k` is the row-major index over `reduced_axes`, and `m` that over the other axes."""
    coordinates: dict[int, Coordinate] = {}
    for index, axes in (m, [axis for axis in range(len(shape)) if axis not in reduced_axes]), (k, sorted(reduced_axes)):
        coordinates.update(zip(axes, unravel_index(index, [shape[axis] for axis in axes]), strict=True))
    return [coordinates[axis] for axis in range(len(shape))]
