"""The primitives that the CPU passes introduce. Shapes are static; images are NHWC."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from glassnet.backends.cpu.winograd_scheme import WinogradScheme
from glassnet.compiler.lowered_primitives import ShapedPrimitive, StaticShape, get_shape
from glassnet.graph.node import Node
from glassnet.graph.primitives import DType, Fusibility, Leaf, Matmul, Primitive
from glassnet.graph.shapes import Shape, require_static_shape
from glassnet.graph.window_primitives import Conv2DBackwardFilter, Conv2DBackwardInput, Convolution, WindowPrimitive

WORD_BITS = 32  # in each element of a `NonzeroMask`
SEGMENT_BITS = 2 * WORD_BITS  # of a mask, which a kernel loads at once


def round_up(value: int, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


@dataclass(frozen=True)
class AliasedInput(Leaf):
    """(): the caller's array with index `slot`, read without a copy."""

    slot: int


@dataclass(frozen=True)
class AliasedOutput(Primitive):
    """(x): `x`, with the caller's array with index `slot` as its buffer."""

    fusibility = Fusibility.ELEMENTWISE
    slot: int


CopyStep = tuple[Primitive, StaticShape, StaticShape]
"""A reshape, transpose or slice, with its input shape and its output shape."""


@dataclass(frozen=True)
class CopyChain(Primitive):
    """(x): applies each of `steps` in turn, and stores no intermediate result."""

    fusibility = Fusibility.EPILOGUE
    steps: tuple[CopyStep, ...]

    @staticmethod
    def list_steps(node: Node) -> tuple[CopyStep, ...]:
        if isinstance(node.primitive, CopyChain):
            return node.primitive.steps
        return ((node.primitive, get_shape(node.inputs[0]), get_shape(node)),)

    def infer_shape(self, *shapes: Shape) -> Shape:
        return self.steps[-1][2]


class StoreRows(Primitive):
    """(values, rows, *previous): `values`, stored at `rows` of a variable. The `previous` store joins its kernel."""

    fusibility = Fusibility.ELEMENTWISE


@dataclass(frozen=True)
class NonzeroMask(Primitive):
    """(x): one bit per element, set if it is nonzero. Axes `start_axis` to `stop_axis` become one axis of words."""

    start_axis: int
    stop_axis: int

    def infer_shape(self, *shapes: Shape) -> Shape:
        shape = require_static_shape(shapes[0])
        word_count = round_up(math.prod(shape[self.start_axis : self.stop_axis]), SEGMENT_BITS) // WORD_BITS
        return *shape[: self.start_axis], word_count, *shape[self.stop_axis :]

    def infer_dtype(self, *dtypes: DType) -> DType:
        return "int32"


@dataclass(frozen=True)
class PackRows(Primitive):
    """(a): `a` or its transpose, with shape (tile_count, depth·tile_height). Each tile of rows is column-major."""

    tile_height: int
    is_transposed: bool

    def infer_shape(self, *shapes: Shape) -> Shape:
        row_count, depth = require_static_shape(shapes[0])[:: -1 if self.is_transposed else 1]
        return math.ceil(row_count / self.tile_height), depth * self.tile_height


@dataclass(frozen=True)
class PackedMatmul(ShapedPrimitive):
    """(packed_a, b): a·b or a·bᵀ, where `packed_a` is the result of `PackRows`."""

    fusibility = Fusibility.EPILOGUE
    tile_height: int
    transpose_b: bool


@dataclass(frozen=True)
class SparseLhsMatmul(Matmul):
    """(a, b, mask): a·b, where `mask` is the `NonzeroMask` of `a`."""

    density: float = 1  # the estimated fraction of nonzero elements in `a`


class SparseRhsMatmul(Primitive):
    """(a, b, mask): aᵀ·b, where `mask` is the `NonzeroMask` of `b`."""

    fusibility = Fusibility.EPILOGUE

    def infer_shape(self, *shapes: Shape) -> Shape:
        return shapes[0][1], shapes[1][1]


class ConvBackwardInputScatter(WindowPrimitive):
    """(gradient, filters): a convolution's input gradient, including the padding, for OHWI filters."""

    fusibility = Fusibility.OPAQUE

    def infer_shape(self, *shapes: Shape) -> Shape:
        height, width = (axis.padding_low + axis.input_size + axis.padding_high for axis in (self.height, self.width))
        return shapes[0][0], height, width, shapes[1][3]


class SparseConvBackwardInput(ConvBackwardInputScatter):
    """(gradient, filters, mask): the same, where `mask` is the `NonzeroMask` of `gradient`."""


class SparseConvBackwardFilter(WindowPrimitive):
    """(images, gradient, mask): a convolution's filter gradient as OHWI; `mask` is the `NonzeroMask` of `gradient`."""

    def infer_shape(self, *shapes: Shape) -> Shape:
        return shapes[1][3], self.height.window_size, self.width.window_size, shapes[0][3]


@dataclass(frozen=True)
class PackFilters(Primitive):
    """(filters): HWIO filters with shape (panel_count, height·width·input_channels, panel_width)."""

    panel_width: int
    is_transposed: bool  # first rotates the filters by 180° and swaps their channel axes, for the input gradient

    def infer_shape(self, *shapes: Shape) -> Shape:
        shape = require_static_shape(shapes[0])
        column_count = shape[2 if self.is_transposed else 3]
        return math.ceil(column_count / self.panel_width), math.prod(shape) // column_count, self.panel_width


@dataclass(frozen=True)
class PackedConv(WindowPrimitive):
    """(images, packed_filters): a convolution with the result of `PackFilters`."""

    output_channels: int

    def infer_shape(self, *shapes: Shape) -> Shape:
        return self.get_output_shape(shapes[0][0], self.output_channels)


@dataclass(frozen=True)
class WinogradFilterTransform(Primitive):
    """(filters): G·g·Gᵀ, with shape (patch_size², panel_count, part_count²·input_channels, panel_width)."""

    scheme: WinogradScheme
    panel_width: int

    def infer_shape(self, *shapes: Shape) -> Shape:
        input_channels, output_channels = require_static_shape(shapes[0])[2:]
        depth = self.scheme.part_count**2 * input_channels
        return self.scheme.patch_size**2, math.ceil(output_channels / self.panel_width), depth, self.panel_width


@dataclass(frozen=True)
class WinogradConv(WindowPrimitive):
    """(images, transformed_filters): a convolution by Winograd's algorithm."""

    scheme: WinogradScheme
    output_channels: int

    def infer_shape(self, *shapes: Shape) -> Shape:
        return shapes[0][0], self.height.output_size, self.width.output_size, self.output_channels


@dataclass(frozen=True)
class WinogradConvBackwardFilter(Conv2DBackwardFilter):
    """(images, gradient): a convolution's filter gradient by Winograd's algorithm."""

    scheme: WinogradScheme = field(kw_only=True)


class NarrowConv(Convolution):
    """(images, filters): a convolution whose output channels fit in one vector."""


class NarrowConvBackwardFilter(Conv2DBackwardFilter):
    """(images, gradient): the filter gradient of `NarrowConv`."""


class DepthwiseConv(Convolution):
    """(images, filters): a convolution with one input channel and one output channel in each group."""


class DepthwiseConvBackwardInput(Conv2DBackwardInput):
    """(gradient, filters): the input gradient of `DepthwiseConv`."""


class DepthwiseConvBackwardFilter(Conv2DBackwardFilter):
    """(images, gradient): the filter gradient of `DepthwiseConv`."""
