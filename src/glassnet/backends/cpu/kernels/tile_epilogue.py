"""The epilogue of a 2-D register tile.

An activation such as SiLU is a long chain of dependent instructions, of which the processor overlaps only a few.
Several vectors are therefore concatenated, so that LLVM interleaves their chains.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from glassnet.backends.cpu.ir.index_expr import IndexExpr, Indices, min_index
from glassnet.backends.cpu.ir.values import Value
from glassnet.backends.cpu.kernels import base
from glassnet.backends.cpu.kernels.base import CpuKernel, KernelContext
from glassnet.backends.cpu.kernels.microkernel import Microkernel, TileSums
from glassnet.compiler.lowered_primitives import is_inline
from glassnet.graph.primitives import Cast, Elementwise

MAX_UNROLLED_CYCLES = 3  # per vector
INTERLEAVED_VECTORS = 6


def emit_tile_epilogue(
    kernel: CpuKernel,
    context: KernelContext,
    tile: Microkernel,
    sums: TileSums,
    remaining: Indices,
    get_index: Callable[[IndexExpr, IndexExpr], Indices],
) -> None:
    """`get_index` maps (row, vector) in the tile to an output index. Offsets from `remaining` on are skipped."""
    is_cheap = base.estimate_elementwise_cycles(kernel.group.epilogue) <= MAX_UNROLLED_CYCLES
    if is_cheap or not can_interleave(kernel):
        scratch = None if is_cheap else context.scratch
        for offset, value in tile.loop_valid_sums(context.builder, sums, remaining, scratch):
            kernel.emit_epilogue(context, get_index(*offset), value)
        return
    group_height = math.ceil(tile.row_shape[0] / math.ceil(tile.accumulator_count / INTERLEAVED_VECTORS))
    emit_interleaved_epilogue(kernel, context, tile, sums, remaining, get_index, group_height)


def can_interleave(kernel: CpuKernel) -> bool:
    """Whether no node of the epilogue depends on the index, so that its vectors need not be adjacent."""
    return kernel.lanes > 1 and all(isinstance(node.primitive, Elementwise | Cast) for node in kernel.group.epilogue)


def emit_interleaved_epilogue(
    kernel: CpuKernel,
    context: KernelContext,
    tile: Microkernel,
    sums: TileSums,
    remaining: Indices,
    get_index: Callable[[IndexExpr, IndexExpr], Indices],
    group_height: int,
) -> None:
    """As `emit_tile_epilogue`, in a loop that computes `group_height` rows of the tile at a time."""
    builder, (height,), (width,) = context.builder, tile.row_shape, tile.column_shape
    row_count = min_index(remaining[0], height)
    tile.spill_sums(sums, context.scratch)
    load_sum = tile.get_spill_loader(context.scratch, 0)
    # An offset past the end repeats the last valid one. That is in the same group, whose loads precede its stores.
    vectors = [min_index(vector, remaining[1] - 1) for vector in range(width)]
    for first_row in builder.loop_range(0, row_count, group_height):
        rows = [min_index(first_row + offset, row_count - 1) for offset in range(group_height)]
        indices = [get_index(row, vector) for row in rows for vector in vectors]
        _emit_interleaved(kernel, context, indices, [load_sum([row], [vector]) for row in rows for vector in vectors])


def _emit_interleaved(kernel: CpuKernel, context: KernelContext, indices: Sequence[Indices], sums: list[Value]) -> None:
    group, lanes = kernel.group, kernel.lanes
    values = {kernel.anchor: _concatenate_vectors(sums)}
    for operand in (operand for node in group.epilogue for operand in node.inputs):
        if operand not in values and operand not in group.epilogue and not is_inline(operand):
            vectors = [base.load_operand(context, operand, index, lanes).broadcast(lanes) for index in indices]
            values[operand] = _concatenate_vectors(vectors)
    base.emit_elementwise(context, group.epilogue, indices[0], lanes * len(indices), values)
    for node in group.outputs:
        vector = values[node].broadcast(lanes * len(indices))
        for start, index in zip(range(0, vector.lanes, lanes), indices, strict=True):
            context.tensors[node].store(index, vector.shuffle(range(start, start + lanes)))


def _concatenate_vectors(vectors: Sequence[Value]) -> Value:
    if len(vectors) == 1:
        return vectors[0]
    middle = math.ceil(len(vectors) / 2)
    low, high = _concatenate_vectors(vectors[:middle]), _concatenate_vectors(vectors[middle:])
    return low.shuffle(range(low.lanes + high.lanes), high.broadcast(low.lanes))
