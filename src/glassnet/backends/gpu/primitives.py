"""The GPU backend's own primitives, and the classification of nodes by the kind of code that computes them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from glassnet.compiler.lowered_primitives import (
    PartialReduction,
    ScatterAdd,
    StridedMatmul,
    get_inner_primitive,
    get_shape,
    is_elementwise,
)
from glassnet.graph import primitives as p
from glassnet.graph import window_primitives as w
from glassnet.graph.embedding import EmbeddingBag
from glassnet.graph.node import Node
from glassnet.graph.shapes import Shape, require_static_shape

MAX_UNROLLED_OPERANDS = 8  # of a concatenation or a bag
Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class TransposedConvolution(w.ConvolutionPrimitive):
    """(outputs, kernel): `Conv2DBackwardInput` with an HWOI kernel, whose rows are then contiguous.

    A pixel's phase is its coordinates modulo the strides. The pixels of a phase use the same part of the kernel, so
    each phase is one matmul.
    """

    def infer_shape(self, *shapes: Shape) -> Shape:
        return self.get_image_shape(shapes[0][0], shapes[1][3])


@dataclass(frozen=True)
class PatchTransform(w.WindowPrimitive):
    """(images): matrix @ patch @ matrixᵀ for each window, with shape (components, patches, channels)."""

    fusibility = p.Fusibility.OPAQUE
    matrix: Matrix

    def infer_shape(self, *shapes: Shape) -> Shape:
        sample_count, _, _, channel_count = require_static_shape(shapes[0])
        return len(self.matrix) ** 2, sample_count * self.height.output_size * self.width.output_size, channel_count


@dataclass(frozen=True)
class InversePatchTransform(w.WindowPrimitive):
    """(components): the images whose windows, which do not overlap, are matrix @ components @ matrixᵀ."""

    matrix: Matrix

    def infer_shape(self, *shapes: Shape) -> Shape:
        _, patch_count, channel_count = require_static_shape(shapes[0])
        return self.get_image_shape(patch_count // (self.height.output_size * self.width.output_size), channel_count)


PATCH_TRANSFORMS = PatchTransform, InversePatchTransform


class ContractionShape(NamedTuple):
    """`stack_size` products of an (m, k) and a (k, n) matrix."""

    stack_size: int
    m: int
    n: int
    k: int


def ceil_divide(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def strip_reshapes(node: Node) -> Node:
    """The node that owns the memory of `node`. All buffers are contiguous, so a reshape is a view."""
    while isinstance(node.primitive, p.Reshape):
        node = node.inputs[0]
    return node


def count_elements(node: Node) -> int:
    return math.prod(get_shape(node))


def get_split_count(node: Node) -> int:
    return node.primitive.shard_count if isinstance(node.primitive, PartialReduction) else 1


def get_result_shape(node: Node) -> tuple[int, ...]:
    """The shape of `node`, or of one of its splits."""
    return get_shape(node)[1:] if isinstance(node.primitive, PartialReduction) else get_shape(node)


def count_covering_windows(window: w.WindowPrimitive) -> tuple[int, int]:
    """The maximum number of windows that contain a pixel, along each axis."""
    row_count, column_count = (ceil_divide(axis.window_size, axis.stride) for axis in (window.height, window.width))
    return row_count, column_count


def get_phase_shape(window: w.WindowPrimitive) -> tuple[int, int]:
    """The maximum number of input pixels with one phase, along each axis."""
    row_count, column_count = (ceil_divide(axis.input_size, axis.stride) for axis in (window.height, window.width))
    return row_count, column_count


def is_pixelwise(window: w.WindowPrimitive) -> bool:
    return all(axis.is_tiling and axis.window_size == 1 for axis in (window.height, window.width))


def is_depthwise(node: Node) -> bool:
    """Whether `node` is a convolution with one group per channel, or one of its gradients."""
    primitive = get_inner_primitive(node)
    if not isinstance(primitive, w.ConvolutionPrimitive):
        return False
    return 1 < primitive.groups == node.shape[-1] == node.inputs[0].shape[-1]


def is_pointwise(node: Node) -> bool:
    """Whether each element is a short expression of a few elements of the inputs, so any kernel can compute it."""
    match node.primitive:
        case p.Transpose() | p.Slice() | p.Gather() | ScatterAdd(_, p.Slice()):
            return True
        case p.Concatenate():
            return len(node.inputs) <= MAX_UNROLLED_OPERANDS
        case EmbeddingBag():
            return get_shape(node.inputs[1])[-1] <= MAX_UNROLLED_OPERANDS
    return is_elementwise(node)


def get_contraction_shape(node: Node) -> ContractionShape | None:
    """None unless `node` is a matmul, or equals one whose left operand is implicit."""
    shape, stack_size = get_result_shape(node), 1
    match primitive := get_inner_primitive(node):
        case p.Matmul(transpose_a):
            k = get_shape(node.inputs[0])[0 if transpose_a else 1]
        case StridedMatmul(a_axes, _, output_axes):
            k = get_shape(node.inputs[0])[a_axes[-1]]
            stack_size = math.prod(shape[:-1]) // shape[output_axes.index(len(shape) - 2)]
        case TransposedConvolution(height, width):
            k = math.prod(count_covering_windows(primitive)) * get_shape(node.inputs[0])[-1]
            m = shape[0] * math.prod(get_phase_shape(primitive))
            return ContractionShape(height.stride * width.stride, m, shape[-1], k)
        case w.Convolution(groups=1) | w.Conv2DBackwardFilter(groups=1):
            k = count_elements(node.inputs[1]) // shape[-1]
        case ScatterAdd(_, EmbeddingBag()):
            return ContractionShape(1, shape[0], math.prod(shape[1:]), math.prod(get_shape(node.inputs[1])[:-1]))
        case _:
            return None
    return ContractionShape(stack_size, math.prod(shape[:-1]) // stack_size, shape[-1], k)
