"""The memory layout of tensors.

The last axis is padded to a multiple of the vector width, so that no kernel needs a remainder loop. The padding's
values are never used: reductions over that axis mask them, and matmuls iterate over the real elements only.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glassnet.backends.cpu.ir.builder import FunctionBuilder, Pointer
from glassnet.backends.cpu.ir.index_expr import IndexExpr, Indices, is_less
from glassnet.backends.cpu.ir.values import Value, ValueLike
from glassnet.backends.cpu.primitives import round_up
from glassnet.backends.cpu.target import CpuTarget
from glassnet.compiler.lowered_primitives import StaticShape, get_shape
from glassnet.graph.node import Array, Node
from glassnet.graph.shapes import BatchSize, round_up_to_power_of_two
from glassnet.utils.parallel import map_in_threads, split_range

CACHE_LINE_BYTES = 64
CACHE_LINE_FLOATS = CACHE_LINE_BYTES // 4
MIN_COPY_BYTES_PER_THREAD = 2**23  # to amortize starting it
Halo = tuple[tuple[int, int], ...]
"""Per axis, the number of zeros before and after the elements, which a convolution reads as its padding."""


def select_lanes(shape: StaticShape, target: CpuTarget) -> int:
    """The vector width along the last axis. The batch axis is never vectorized."""
    if not shape or isinstance(shape[-1], BatchSize):
        return 1
    return min(target.lanes, round_up_to_power_of_two(shape[-1]))


@dataclass(frozen=True)
class TensorLayout:
    shape: StaticShape
    dtype: str
    lanes: int
    halo: Halo
    tail_padding: StaticShape  # per axis, the elements past the end that a microkernel may read
    panel_width: int = 0  # if nonzero, the last two axes are stored as contiguous panels of this many columns
    outer_axis: int = 0  # the axis with the largest stride; the others keep their order
    slot: int | None = None  # the index of the caller's array, which has no padding, if the tensor is one

    @classmethod
    def from_io_array(cls, node: Node, slot: int) -> TensorLayout:
        return cls(get_shape(node), node.dtype, 1, ((0, 0),) * node.ndim, (0,) * node.ndim, slot=slot)

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def sample_bytes(self) -> int:
        return self.strides[0] * self.itemsize

    @functools.cached_property
    def strides(self) -> StaticShape:
        """In elements."""
        if width := self.panel_width:
            sizes = [*self.shape[:-1], round_up(self.shape[-1], width)]
            return *(math.prod(sizes[axis:]) for axis in range(1, len(sizes) - 1)), width, 1
        if not self.shape:
            return ()
        strides = [1]
        for axis in (axis for axis in reversed(range(len(self.shape))) if axis != self.outer_axis):
            stride = round_up(strides[0] * (self.shape[axis] + sum(self.halo[axis])), self.lanes)
            # A long stride is an odd number of cache lines, or a column would map to only some of the cache's sets.
            line_count = math.ceil(stride * self.itemsize / CACHE_LINE_BYTES)
            is_padded = line_count >= 16 and self.slot is None
            strides.insert(0, (line_count | 1) * CACHE_LINE_BYTES // self.itemsize if is_padded else stride)
        strides.insert(self.outer_axis, strides.pop(0))
        return tuple(strides)

    def compute_offset(self, index: Indices) -> IndexExpr:
        """In elements."""
        offset: IndexExpr = 0
        if width := self.panel_width:
            # The column's term includes one row of each preceding panel, which saves a modulo.
            offset = index[-1] // width * (width * (self.shape[-2] - 1))
        for coordinate, stride, (halo_low, _) in zip(index, self.strides, self.halo, strict=True):
            offset += (coordinate + halo_low) * stride
        return offset

    def count_bytes(self, item_count: int = 0) -> int:
        """The size of the tensor, or of the first `item_count` indices of `outer_axis` if that is nonzero."""
        shape = list(self.shape)
        if item_count:
            shape[self.outer_axis] = item_count
        axes = zip(shape, self.halo, self.tail_padding, strict=True)
        last_offset = self.compute_offset([size - 1 + halo_high + tail for size, (_, halo_high), tail in axes])
        assert isinstance(last_offset, int)
        return round_up((last_offset + 1) * self.itemsize + CACHE_LINE_BYTES, CACHE_LINE_BYTES)


class BufferView:
    """Copies between a buffer with some layout and NumPy arrays."""

    def __init__(self, layout: TensorLayout, memory: Array) -> None:
        def get_byte_offset(column: int) -> int:
            offset = layout.compute_offset([*[0] * (len(layout.shape) - 1), column] if layout.shape else [])
            assert isinstance(offset, int)
            return offset * layout.itemsize

        self._layout = layout
        self._views: list[tuple[Array, Any]] = []  # each with the slice of the tensor that it holds
        strides = [stride * layout.itemsize for stride in layout.strides]
        if not (width := layout.panel_width):
            self._views.append((np.ndarray(layout.shape, layout.dtype, memory, get_byte_offset(0), strides), ...))
            return
        *outer_shape, column_count = layout.shape
        full_width = column_count // width * width
        # A row of a panel is one opaque element, since NumPy is slow to start each short run of elements.
        shape, row_dtype = (*outer_shape, full_width // width), f"V{width * layout.itemsize}"
        panel_strides = [*strides[:-1], get_byte_offset(width) - get_byte_offset(0)]
        panels = np.ndarray(shape, row_dtype, memory, get_byte_offset(0), panel_strides)
        self._views.append((panels, np.s_[..., :full_width]))
        if remainder := column_count - full_width:
            last_panel = np.ndarray(
                (*outer_shape, remainder), layout.dtype, memory, get_byte_offset(full_width), strides
            )
            self._views.append((last_panel, np.s_[..., full_width:]))

    def write_array(self, array: Array) -> None:
        array = np.asarray(array, self._layout.dtype, order="C" if self._layout.panel_width else "K")
        for view, index in self._views:
            view[...] = array[index].view(view.dtype)

    def read_array(self, max_thread_count: int = 1) -> Array:
        array = np.empty(self._layout.shape, self._layout.dtype)

        def copy_rows(rows: Any) -> None:
            for view, index in self._views:
                array[index].view(view.dtype)[rows] = view[rows]

        thread_count = min(max_thread_count, array.nbytes // MIN_COPY_BYTES_PER_THREAD)
        if thread_count > 1:
            map_in_threads(copy_rows, split_range(len(array), thread_count))
        else:
            copy_rows(...)
        return array


class TensorRef:
    """A buffer in generated code. A vector starts at `index` and extends along the last axis."""

    def __init__(self, builder: FunctionBuilder, base: Any, layout: TensorLayout) -> None:
        self.layout, self.pointer = layout, Pointer(builder, base, layout.dtype)

    def load(self, index: Indices, lanes: int = 1) -> Value:
        return self.pointer.load(self.layout.compute_offset(index), lanes)

    def prefetch(self, index: Indices, extra_offset: IndexExpr = 0, *, for_write: bool = False) -> None:
        self.pointer.prefetch(self.layout.compute_offset(index) + extra_offset, for_write=for_write)

    def store(self, index: Indices, value: ValueLike, lanes: int = 1) -> None:
        self.pointer.store(self.layout.compute_offset(index), value, lanes)


class UnpaddedTensorRef(TensorRef):
    """A caller's array, in which a vector access is truncated at the end of the last axis."""

    def load(self, index: Indices, lanes: int = 1) -> Value:
        vector = self.pointer.builder.declare_local(0, self.layout.dtype, lanes)
        for width in self._branch_on_width(index, lanes):
            vector.store(super().load(index, width))
        return vector.load()

    def store(self, index: Indices, value: ValueLike, lanes: int = 1) -> None:
        assert isinstance(value, Value)
        vector = value.broadcast(max(lanes, value.lanes))
        for width in self._branch_on_width(index, vector.lanes):
            super().store(index, vector if width == vector.lanes else vector.shuffle(range(width)))

    def _branch_on_width(self, index: Indices, lanes: int) -> Iterator[int]:
        """Emits a branch for each possible number of in-bounds elements in the vector."""
        tail_widths = self._get_tail_widths(index[-1], lanes) if lanes > 1 else []
        if not tail_widths:
            yield lanes
            return
        builder, remaining = self.pointer.builder, self.layout.shape[-1] - index[-1]
        for _ in builder.branch_if(is_less(lanes - 1, remaining)):
            yield lanes
        for width in tail_widths:
            is_tail = is_less(remaining, width + 1)
            for _ in builder.branch_if(is_tail, len(tail_widths) == 1 or is_less(width - 1, remaining)):
                yield width

    def _get_tail_widths(self, column: IndexExpr, lanes: int) -> Sequence[int]:
        """The possible widths of a truncated last vector: at most one if `column % lanes` is static."""
        lane = column % lanes
        if not isinstance(lane, int):
            return range(1, lanes)
        width = (self.layout.shape[-1] - lane) % lanes
        return [width] if width else []
