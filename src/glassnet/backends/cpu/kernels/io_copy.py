"""Kernels that copy between the caller's unpadded arrays and the executable's buffers."""

from __future__ import annotations

import math

from glassnet.backends.cpu.ir.index_expr import Indices, min_index, to_index
from glassnet.backends.cpu.ir.values import Value
from glassnet.backends.cpu.kernels.base import CpuKernel, KernelContext, count_vectors
from glassnet.backends.cpu.layout import TensorLayout, UnpaddedTensorRef
from glassnet.compiler.lowered_primitives import ReadInput, WriteOutput
from glassnet.graph.node import Node

PREFETCH_DISTANCE = 1024  # elements, which is rounded to 2 to 16 samples


def _get_io_array(context: KernelContext, node: Node) -> UnpaddedTensorRef:
    assert isinstance(node.primitive, ReadInput | WriteOutput)
    layout = TensorLayout.from_io_array(node, node.primitive.slot)
    return UnpaddedTensorRef(context.builder, context.extra_pointers["io_array"], layout)


class ReadInputKernel(CpuKernel):
    extra_pointers = ("sample_indices", "io_array")

    def configure(self) -> None:
        assert isinstance(self.anchor.primitive, ReadInput)
        self.is_batched = self.anchor.primitive.is_batched
        if self.is_batched and len(self.shape) == 1:
            self.lanes = 1

    def estimate_anchor_cycles(self) -> float:
        return 6 * count_vectors(self.shape, self.lanes)

    def emit_anchor(self, context: KernelContext, index: Indices) -> Value:
        array = _get_io_array(context, self.anchor)
        if self.is_batched:
            context.builder.invariant_pointers.add(context.extra_pointers["sample_indices"])
            sample_indices = context.get_pointer("sample_indices", "int64")
            if (sample_size := math.prod(self.shape[1:])) > 16:
                # The hardware prefetcher cannot predict the addresses of shuffled samples.
                distance = max(min(PREFETCH_DISTANCE // sample_size, self.shape[0] // 8, 16), 2)
                next_sample = min_index(index[0] + distance, context.get_extent(self.shape[0]) - 1)
                array.prefetch([to_index(sample_indices.load(next_sample)), *index[1:]])
            index = [to_index(sample_indices.load(index[0])), *index[1:]]
        return array.load(index, self.lanes)


class WriteOutputKernel(CpuKernel):
    extra_pointers = ("io_array",)

    def emit_body(self, context: KernelContext) -> None:
        array = _get_io_array(context, self.anchor)
        for index in self.loop_indices(context, self.shape, self.lanes):
            array.store(index, context.load(self.anchor.inputs[0], index, self.lanes))
