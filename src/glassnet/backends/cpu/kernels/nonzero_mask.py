"""Bit masks of nonzero elements. A sparse kernel sums only the terms whose bit is set: exact for finite operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from glassnet.backends.cpu.ir.builder import FunctionBuilder
from glassnet.backends.cpu.ir.index_expr import IndexExpr, Indices, max_index, min_index, unravel_index
from glassnet.backends.cpu.ir.values import Value, select
from glassnet.backends.cpu.kernels.base import CpuKernel, KernelContext, count_vectors
from glassnet.backends.cpu.layout import select_lanes
from glassnet.backends.cpu.primitives import SEGMENT_BITS, WORD_BITS, NonzeroMask
from glassnet.compiler.lowered_primitives import get_shape

L1_BUDGET_BYTES = 26 * 1024  # that stay in the L1 cache, where the operand of a single-row tile has to be
UNROLLED_BITS = 8
WordLoader = Callable[[IndexExpr], Value]
"""Loads a word of a mask by its index. The bit of term k is in word k // 32."""


class NonzeroMaskKernel(CpuKernel):
    def configure(self) -> None:
        assert isinstance(self.anchor.primitive, NonzeroMask)
        self.start_axis, self.stop_axis = self.anchor.primitive.start_axis, self.anchor.primitive.stop_axis
        (self.x,) = self.anchor.inputs
        self.input_shape = get_shape(self.x)
        self.input_lanes = select_lanes(self.input_shape, self.target)
        self.packs_last_axis = self.stop_axis == self.x.ndim
        self.packs_one_axis = self.stop_axis == self.start_axis + 1
        if self.packs_last_axis:
            self.lanes = 1
            self.request_tail_padding(self.x, (*[0] * self.start_axis, SEGMENT_BITS))
        elif self.packs_one_axis:
            self.request_tail_padding(self.x, (*[0] * self.start_axis, UNROLLED_BITS))

    def estimate_anchor_cycles(self) -> float:
        return 2 * count_vectors(self.input_shape, self.input_lanes)

    def emit_anchor(self, context: KernelContext, index: Indices) -> Value:
        builder, lanes, axis = context.builder, self.input_lanes, self.start_axis
        outer_index, start, inner_index = index[:axis], index[axis] * WORD_BITS, index[axis + 1 :]
        packed_shape = self.input_shape[axis : self.stop_axis]
        remaining = context.get_extent(packed_shape[0]) * math.prod(packed_shape[1:]) - start
        bit_count = max_index(min_index(remaining, WORD_BITS), 0)
        if self.packs_last_axis:
            word = builder.build_constant(0, "int32")
            for lane in range(0, WORD_BITS, lanes):
                word |= context.load(self.x, [*outer_index, start + lane], lanes).not_equal(0).to_bitmask() << lane
        else:
            words = builder.declare_local(0, "int32", lanes)
            step = min(UNROLLED_BITS, math.prod(packed_shape)) if self.packs_one_axis else 1
            for first_bit in builder.loop_range(0, bit_count, step):
                bits = builder.build_constant(0, "int32", lanes)
                for bit in range(step):
                    input_index = [*outer_index, *unravel_index(start + first_bit + bit, packed_shape), *inner_index]
                    is_nonzero = context.load(self.x, input_index, lanes).not_equal(0)
                    bits |= select(is_nonzero, builder.build_constant(1 << bit, "int32"), 0)
                words.store(words.load() | bits << builder.to_value(first_bit, "int32"))
            word = words.load()
        return word & ((1 << builder.to_value(bit_count)) - 1).astype("int32")


def load_mask_segment(load_word: WordLoader, start: IndexExpr) -> Value:
    """The bits of 64 terms as an int64. `start` must be a multiple of 64."""
    low, high = (load_word(start // WORD_BITS + offset).astype("int64") for offset in (0, 1))
    return low & 0xFFFFFFFF | high << WORD_BITS


def loop_nonzero_terms(
    builder: FunctionBuilder, load_word: WordLoader, begin: IndexExpr, end: IndexExpr
) -> Iterator[IndexExpr]:
    """Loops over the indices in [`begin`, `end`) whose bit is set."""
    for start in builder.loop_range(begin, end, SEGMENT_BITS):
        for bit in builder.loop_set_bits(load_mask_segment(load_word, start)):
            yield start + bit
