"""Sum and maximum reductions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence

from glassnet.backends.cpu.ir import vector_math
from glassnet.backends.cpu.ir.index_expr import IndexExpr, Indices, ceil_divide, min_index
from glassnet.backends.cpu.ir.values import Value, reduce_lanes, select
from glassnet.backends.cpu.kernels import base
from glassnet.backends.cpu.kernels.base import CpuKernel, KernelContext, ShardedKernel
from glassnet.backends.cpu.layout import select_lanes
from glassnet.compiler.lowered_primitives import get_inner_primitive, get_shape, is_expensive
from glassnet.graph.node import Node
from glassnet.graph.primitives import Reduce

VECTORS_PER_BLOCK = 16  # each block of a long axis has a separate accumulator, which shortens the dependency chain
MIN_UNROLLED_LENGTH = 2**14
MAX_CHANNEL_VECTORS = 4  # a power of two, since LLVM splits a loop's accumulator of any other width into scalars
_COMBINERS_AND_IDENTITIES: dict[str, tuple[Callable[[Value, Value], Value], float]] = {
    "sum": (operator.add, 0.0),
    "max": (vector_math.maximum, -math.inf),
}


class ReduceKernel(CpuKernel):
    def configure(self) -> None:
        reduction = get_inner_primitive(self.anchor)
        assert isinstance(reduction, Reduce)
        self.axes, self.keepdims = reduction.axes, reduction.keepdims
        self.combine, self.identity = _COMBINERS_AND_IDENTITIES[reduction.kind]
        (self.x,) = self.anchor.inputs
        self.input_shape = get_shape(self.x)
        self.input_lanes = select_lanes(self.input_shape, self.target)
        self.reduces_last_axis = self.x.ndim - 1 in self.axes
        if self.x.ndim == 4 and not self.reduces_last_axis:
            # One pass over the pixels reads whole cache lines, and adds to several independent accumulators.
            vector_count = math.ceil(self.input_shape[3] / self.input_lanes)
            self.input_lanes *= math.gcd(vector_count, MAX_CHANNEL_VECTORS)
        self.lanes = 1 if self.reduces_last_axis else self.input_lanes

    def estimate_anchor_cycles(self) -> float:
        prologue_cycles = base.estimate_elementwise_cycles(self.group.prologue)
        return base.count_vectors(self.input_shape, select_lanes(self.input_shape, self.target)) * (2 + prologue_cycles)

    def preserves_batch_axis(self) -> bool:
        return 0 not in self.axes

    def emit_anchor(self, context: KernelContext, index: Indices) -> Value:
        coordinates = (i for axis, i in enumerate(index) if not (self.keepdims and axis in self.axes))
        input_index = [0 if axis in self.axes else next(coordinates) for axis in range(self.x.ndim)]
        total = self._reduce_axes(context, self.axes, input_index)
        return reduce_lanes(total, self.combine) if self.reduces_last_axis else total

    def get_axis_range(self, context: KernelContext, axis: int) -> tuple[IndexExpr, IndexExpr]:
        return 0, context.get_extent(self.input_shape[axis])

    def _reduce_axes(self, context: KernelContext, axes: Sequence[int], index: Indices) -> Value:
        """Each axis has a separate accumulator, which keeps the sums short and the rounding error small."""
        if not axes:
            return self._emit_term(context, index)
        axis, (begin, end) = axes[0], self.get_axis_range(context, axes[0])
        step = self.input_lanes if axis == len(index) - 1 else 1
        block_size = VECTORS_PER_BLOCK * step

        def reduce_range(start: IndexExpr, stop: IndexExpr) -> Value:
            indices = ([*index[:axis], i, *index[axis + 1 :]] for i in context.builder.loop_range(start, stop, step))
            return self._accumulate_terms(context, (self._reduce_axes(context, axes[1:], inner) for inner in indices))

        if step == 1 or self.input_shape[axis] < 4 * block_size:
            return reduce_range(begin, end)
        if self.input_shape[axis] >= MIN_UNROLLED_LENGTH and not any(map(is_expensive, self.group.prologue)):
            tail = begin + (end - begin) // block_size * block_size
            starts = context.builder.loop_range(begin, tail, block_size)
            blocks = (self._reduce_full_block(context, index[:axis], start) for start in starts)
            return self.combine(self._accumulate_terms(context, blocks), reduce_range(tail, end))
        starts = context.builder.loop_range(begin, end, block_size)
        return self._accumulate_terms(
            context, (reduce_range(start, min_index(start + block_size, end)) for start in starts)
        )

    def _reduce_full_block(self, context: KernelContext, outer_index: Indices, start: IndexExpr) -> Value:
        """Combines four vectors of the last axis pairwise in each iteration, so that they need not wait in turn."""
        lanes = self.input_lanes

        def reduce_four(column: IndexExpr) -> Value:
            a, b, c, d = (self._emit_term(context, [*outer_index, column + offset * lanes]) for offset in range(4))
            return self.combine(self.combine(a, b), self.combine(c, d))

        columns = context.builder.loop_range(start, start + VECTORS_PER_BLOCK * lanes, 4 * lanes)
        return self._accumulate_terms(context, map(reduce_four, columns))

    def _accumulate_terms(self, context: KernelContext, terms: Iterator[Value]) -> Value:
        total = context.builder.declare_local(self.identity, lanes=self.input_lanes)
        for term in terms:
            total.store(self.combine(total.load(), term))
        return total.load()

    def _emit_term(self, context: KernelContext, index: Indices) -> Value:
        lanes, values = self.input_lanes, dict[Node, Value]()
        base.emit_elementwise(context, self.group.prologue, index, lanes, values)
        term = values[self.x] if self.group.prologue else context.load(self.x, index, lanes)
        if self.reduces_last_axis and self.input_shape[-1] % lanes:
            remaining = context.builder.to_value(self.input_shape[-1] - index[-1], "int32")
            return select(context.builder.build_lane_indices(lanes) < remaining, term, self.identity)
        return term


class ShardedReduceKernel(ShardedKernel, ReduceKernel):
    def get_axis_range(self, context: KernelContext, axis: int) -> tuple[IndexExpr, IndexExpr]:
        if axis:
            return super().get_axis_range(context, axis)
        lanes = self.input_lanes if self.x.ndim == 1 else 1  # a 1-D input is split at vector boundaries
        return ceil_divide(context.begin, lanes) * lanes, ceil_divide(context.end, lanes) * lanes

    def emit_body(self, context: KernelContext) -> None:
        shards, shard = context.tensors[self.anchor], context.shard_index
        for index in context.builder.loop_grid(self.shape[1:], base.get_vector_steps(self.shape[1:], self.lanes)):
            previous = select(context.is_accumulating, shards.load([shard, *index], self.lanes), self.identity)
            shards.store([shard, *index], self.combine(previous, self.emit_anchor(context, index)))
