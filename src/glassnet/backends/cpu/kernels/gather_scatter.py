"""Kernels that only copy elements: as vectors if the last axis stays contiguous, else as square blocks or scalars."""

from __future__ import annotations

import math
from collections.abc import Iterator

from glassnet.backends.cpu.ir.index_expr import (
    IndexExpr,
    Indices,
    is_less,
    min_index,
    ravel_index,
    to_index,
    unravel_index,
)
from glassnet.backends.cpu.ir.values import Value, promote_values, select, transpose_vectors
from glassnet.backends.cpu.kernels.base import SERIAL, CpuKernel, KernelContext, Partition
from glassnet.backends.cpu.layout import select_lanes
from glassnet.backends.cpu.primitives import CopyChain, CopyStep
from glassnet.backends.cpu.target import CpuTarget
from glassnet.compiler.lowered_primitives import ScatterAdd, StaticShape, get_shape
from glassnet.compiler.passes.insert_index_checks import CheckIndices
from glassnet.graph import primitives as p
from glassnet.graph.node import Node
from glassnet.graph.shapes import BatchSize

GATHER_PRIMITIVES = p.Reshape, p.Transpose, p.Slice, p.Gather, CopyChain


class GatherKernel(CpuKernel):
    """Computes one of `GATHER_PRIMITIVES`: each output element is loaded from the first input."""

    def configure(self) -> None:
        self.lanes = select_copy_lanes(self.anchor, self.target)
        if isinstance(gather := self.anchor.primitive, p.Gather):
            self.batch_local_inputs = (0, 1) if gather.per_row else (1,) if gather.axis == 0 else (0,)
        block_size = min(select_lanes(shape, self.target) for shape in (self.shape, get_shape(self.anchor.inputs[0])))
        self.transposes_blocks = isinstance(self.anchor.primitive, p.Transpose) and self.lanes < block_size
        if self.transposes_blocks:
            self.lanes = block_size

    def emit_body(self, context: KernelContext) -> None:
        if not self.transposes_blocks:
            super().emit_body(context)
            return
        assert isinstance(self.anchor.primitive, p.Transpose)
        row_axis = self.anchor.primitive.axes.index(len(self.shape) - 1)
        for index in self.loop_indices(context, self.shape, self.lanes):
            for _ in context.builder.branch_if(is_less(index[row_axis] % self.lanes, 1)):
                self._emit_block(context, index, row_axis)

    def _emit_block(self, context: KernelContext, origin: Indices, row_axis: int) -> None:
        """Transposes a square block in registers. `row_axis` is the output axis that is the input's last."""
        lanes, row_count = self.lanes, self.shape[row_axis]
        indices = [[*origin[:-1], min_index(origin[-1] + lane, self.shape[-1] - 1)] for lane in range(lanes)]
        for offset, vector in enumerate(transpose_vectors([self.emit_anchor(context, index) for index in indices])):
            row = origin[row_axis] + offset
            for _ in context.builder.branch_if(row_count % lanes == 0 or is_less(row, row_count)):
                self.emit_epilogue(context, [*origin[:row_axis], row, *origin[row_axis + 1 :]], vector)

    def emit_anchor(self, context: KernelContext, index: Indices) -> Value:
        for step in reversed(CopyChain.list_steps(self.anchor)):
            index = _map_index(context, step, self.anchor, index)
        return context.load(self.anchor.inputs[0], index, self.lanes)


class ScatterKernel(CpuKernel):
    """Computes `Concatenate` or `ScatterAdd`: each input element is stored at its index in the output."""

    def configure(self) -> None:
        self.batch_local_inputs = tuple(range(len(self.anchor.inputs)))
        if isinstance(scatter := self.anchor.primitive, ScatterAdd) and isinstance(scatter.indexing, p.Gather):
            self.batch_local_inputs = (0, 1) if scatter.indexing.per_row else (0,)

    def select_partition(self) -> Partition:
        return Partition.from_batch_size(self.shape[0]) if isinstance(self.shape[0], BatchSize) else SERIAL

    def emit_body(self, context: KernelContext) -> None:
        output, primitive, inputs = context.tensors[self.anchor], self.anchor.primitive, self.anchor.inputs
        if isinstance(primitive, p.Concatenate):
            for input_index, x in enumerate(inputs):
                indexing = p.ConcatGrad(primitive.axis, input_index).as_slice(*map(get_shape, inputs))
                for source, destination, lanes in self._loop_copies(context, x, indexing):
                    output.store(destination, context.load(x, source, lanes))
            return
        assert isinstance(primitive, ScatterAdd)
        for index in self.loop_indices(context, self.shape, self.lanes):
            output.store(index, 0, self.lanes)
        for source, destination, lanes in self._loop_copies(context, inputs[0], primitive.indexing):
            output.store(destination, output.load(destination, lanes) + context.load(inputs[0], source, lanes))

    def _loop_copies(
        self, context: KernelContext, x: Node, indexing: p.Primitive
    ) -> Iterator[tuple[Indices, Indices, int]]:
        """Loops over the input `x`, as (index in `x`, index in the output, lanes)."""
        shape = get_shape(x)
        lanes = self.lanes if preserves_last_axis(indexing, self.shape) else 1
        segments = [(0, shape, lanes)]
        if isinstance(indexing, p.Slice) and indexing.slice_specs[-1][2] in (None, 1) and lanes < self.lanes:
            # The tail of each row is copied as scalars, or its padding would overwrite the adjacent elements.
            tail = shape[-1] % self.lanes
            segments = [(0, (*shape[:-1], shape[-1] - tail), self.lanes), (shape[-1] - tail, (*shape[:-1], tail), 1)]
        for start, segment_shape, lanes in segments:
            for segment_index in self.loop_indices(context, segment_shape, lanes):
                index = [*segment_index[:-1], *(column + start for column in segment_index[-1:])]
                yield index, _map_index(context, (indexing, self.shape, shape), self.anchor, index), lanes


class CheckIndicesKernel(CpuKernel):
    """Sets the error flag, after which the entry point runs no kernel that updates a variable."""

    extra_pointers = ("index_error_flag",)

    def emit_anchor(self, context: KernelContext, index: Indices) -> Value:
        assert isinstance(self.anchor.primitive, CheckIndices)
        indices, size = context.load(self.anchor.inputs[0], index, self.lanes), context.load(self.anchor.inputs[1], [])
        is_invalid = (indices < (-size if self.anchor.primitive.allows_negative else 0)) | (indices >= size)
        if self.lanes > 1:
            remaining = context.builder.to_value(self.shape[-1] - index[-1], "int32")
            is_invalid = (is_invalid & (context.builder.build_lane_indices(self.lanes) < remaining)).to_bitmask()
        for _ in context.builder.branch_if(is_invalid.astype("bool")):
            context.get_pointer("index_error_flag", "int64").store(0, 1)
        return indices


def is_narrow_gather(node: Node, target: CpuTarget) -> bool:
    """Whether the node is copied in partial vectors, so that its epilogue would be faster as a separate kernel."""
    is_gather = isinstance(node.primitive, GATHER_PRIMITIVES)
    return is_gather and select_copy_lanes(node, target) < select_lanes(get_shape(node), target)


def select_copy_lanes(node: Node, target: CpuTarget) -> int:
    """The widest vector that is contiguous in both the input and the output of one of `GATHER_PRIMITIVES`."""
    lanes = select_lanes(get_shape(node), target)
    for primitive, input_shape, shape in CopyChain.list_steps(node):
        match primitive:
            case p.Reshape() if shape and input_shape:
                if shape[-1] != input_shape[-1]:
                    lanes = math.gcd(lanes, shape[-1], input_shape[-1])
            case p.Slice(slice_specs):
                lanes = lanes if slice_specs[-1][2] in (None, 1) else 1
            case _:
                lanes = lanes if preserves_last_axis(primitive, input_shape) else 1
    return lanes


def preserves_last_axis(indexing: p.Primitive, indexed_shape: StaticShape) -> bool:
    match indexing:
        case p.Slice(slice_specs):
            return range(indexed_shape[-1])[slice(*slice_specs[-1])] == range(indexed_shape[-1])
        case p.Gather(axis):
            return axis < len(indexed_shape) - 1
        case p.Transpose(axes):
            return axes[-1] == len(indexed_shape) - 1
    return False


def _map_index(context: KernelContext, step: CopyStep, anchor: Node, index: Indices) -> Indices:
    """The index in the step's input of the element that is at `index` in its output."""
    indexing, shape, output_shape = step
    match indexing:
        case p.Reshape():
            return unravel_index(ravel_index(index, output_shape), shape)
        case p.Transpose(axes):
            return [index[axes.index(axis)] for axis in range(len(axes))]
        case p.Slice(slice_specs):
            ranges = [range(size)[slice(*spec)] for size, spec in zip(shape, slice_specs, strict=True)]
            return [i * axis_range.step + axis_range.start for i, axis_range in zip(index, ranges, strict=True)]
    assert isinstance(indexing, p.Gather)
    indices, start = anchor.inputs[1], 0 if indexing.per_row else indexing.axis
    value = context.load(indices, index[start : start + indices.ndim]).astype("int64")
    size = shape[indexing.axis]
    wrapped_index = clamp_index(select(value < 0, value + size, value), size)
    return [*index[: indexing.axis], wrapped_index, *index[start + indices.ndim :]]


def clamp_index(index: Value, size: int) -> IndexExpr:
    """Replaces an index that is out of range by `size` - 1. `CheckIndicesKernel` reports it."""
    index = index.astype("int64")
    return to_index(index.call_intrinsic("umin", promote_values(index, size - 1)[1]), 0, size - 1)
