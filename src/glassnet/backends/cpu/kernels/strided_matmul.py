"""Batched matrix multiplication, on operands whose axes are in any order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from glassnet.backends.cpu.ir.builder import Pointer
from glassnet.backends.cpu.ir.index_expr import IndexExpr, Indices, ceil_divide, max_index, min_index, unravel_index
from glassnet.backends.cpu.kernels.base import KernelContext, Partition, estimate_elementwise_cycles
from glassnet.backends.cpu.kernels.matmul import MatmulKernel
from glassnet.compiler.lowered_primitives import StridedMatmul, get_shape
from glassnet.graph.node import Node
from glassnet.graph.shapes import BatchSize

MAX_UNROLLED_CYCLES = 2  # of an epilogue, per vector


class StridedMatmulKernel(MatmulKernel):
    """Runs `MatmulKernel`'s loops once for each matrix of the stack, which `KernelContext.stack_index` selects."""

    def configure(self) -> None:
        assert isinstance(self.anchor.primitive, StridedMatmul)
        self.matmul, (self.a, self.b) = self.anchor.primitive, self.anchor.inputs
        a_axes, b_axes, output_axes = self.matmul.a_axes, self.matmul.b_axes, self.matmul.output_axes
        self.transpose_a, self.transpose_b = a_axes[-1] != self.a.ndim - 1, b_axes[-1] != self.b.ndim - 1
        product_shape = [self.shape[output_axes.index(axis)] for axis in range(len(self.shape))]
        *self.stack_shape, self.row_count, self.column_count = product_shape
        self.depth = get_shape(self.a)[a_axes[-1]]
        self.is_batch_parallel = False
        self.select_tiling()
        self.request_tail_padding(self.a, self._get_matrix_padding(a_axes, self.tile_height, 0))
        b_padding = self._get_matrix_padding(b_axes, self.lanes if self.transpose_b else 0, self.tile_width)
        self.request_tail_padding(self.b, b_padding)

    @staticmethod
    def _get_matrix_padding(axes: Sequence[int], row_count: int, column_count: int) -> tuple[int, ...]:
        return tuple({axes[-2]: row_count, axes[-1]: column_count}.get(axis, 0) for axis in range(len(axes)))

    def estimate_anchor_cycles(self) -> float:
        return math.prod(self.stack_shape) * super().estimate_anchor_cycles()

    def select_partition(self) -> Partition:
        if isinstance(self.shape[0], BatchSize) and self.matmul.output_axes[0] < len(self.stack_shape):
            self.batch_local_inputs = tuple(
                index for index, operand in enumerate(self.anchor.inputs) if isinstance(operand.shape[0], BatchSize)
            )
            return Partition.from_batch_size(self.shape[0])
        return self.partition_tiles(math.prod(self.stack_shape) * self.panel_count * self.tile_count)

    def emit_body(self, context: KernelContext) -> None:
        builder = context.builder
        if self.partition.kind == "tiles":
            item_count = self.panel_count * self.tile_count  # per matrix
            for matrix in builder.loop_range(context.begin // item_count, ceil_divide(context.end, item_count)):
                begin = max_index(context.begin - matrix * item_count, 0)
                end = min_index(context.end - matrix * item_count, item_count)
                matrix_context = replace(context, stack_index=unravel_index(matrix, self.stack_shape))
                super().emit_body(replace(matrix_context, begin=begin, end=end))
            return
        axis = {"batch": self.matmul.output_axes[0], "stack": 0}.get(self.partition.kind)
        for stack_index in context.loop_along_axis(self.stack_shape, axis):
            super().emit_body(replace(context, stack_index=stack_index))

    def get_epilogue_scratch(self, context: KernelContext, term_count: float) -> Pointer | None:
        """Unrolling a longer epilogue would save a few percent of the run time, but double the compile time."""
        return context.scratch if estimate_elementwise_cycles(self.group.epilogue) > MAX_UNROLLED_CYCLES else None

    def get_row_range(self, context: KernelContext) -> tuple[IndexExpr, IndexExpr]:
        return 0, context.get_extent(self.row_count)

    def map_a_index(self, context: KernelContext, row: IndexExpr, k: IndexExpr) -> Indices:
        return _map_operand_index(self.a, self.matmul.a_axes, [*context.stack_index, row, k])

    def map_b_index(self, context: KernelContext, k: IndexExpr, column: IndexExpr) -> Indices:
        return _map_operand_index(self.b, self.matmul.b_axes, [*context.stack_index, k, column])

    def map_output_index(self, context: KernelContext, row: IndexExpr, column: IndexExpr) -> Indices:
        index = [*context.stack_index, row, column]
        return [index[axis] for axis in self.matmul.output_axes]


def _map_operand_index(operand: Node, axes: Sequence[int], index: Indices) -> Indices:
    """The index in `operand` of the element at `index` in `transpose(operand, axes)`, whose stack is broadcast."""
    index_by_axis = dict(zip(axes, index[-operand.ndim :], strict=True))
    return [
        0 if size == 1 and axis in axes[:-2] else index_by_axis[axis] for axis, size in enumerate(get_shape(operand))
    ]
