"""Convolution and pooling primitives. Images are NHWC, kernels HWIO."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from glassnet.graph.primitives import DType, Fusibility, Primitive
from glassnet.graph.shapes import Shape, ShapeError, unify_shapes, unify_sizes

Pair = tuple[int, int]
MAX_WINDOW_EXCESS = 256  # the number of elements by which a window, stride or padding may exceed the image size


@dataclass(frozen=True)
class WindowDimension:
    """The geometry of a sliding window along one image axis, in elements."""

    input_size: int
    window_size: int
    stride: int
    padding_low: int  # leading padding
    output_size: int

    @classmethod
    def from_padding(cls, input_size: int, window_size: int, stride: int, padding: str | int) -> WindowDimension:
        """An integer pads both ends. "same" splits the padding evenly, with the remainder last, as TensorFlow does."""
        if padding != "same":
            padding = 0 if padding == "valid" else int(padding)
            return cls(input_size, window_size, stride, padding, (input_size + 2 * padding - window_size) // stride + 1)
        output_size = -(-input_size // stride)
        total_padding = max((output_size - 1) * stride + window_size - input_size, 0)
        return cls(input_size, window_size, stride, total_padding // 2, output_size)

    @property
    def is_tiling(self) -> bool:
        """Whether the windows cover each element exactly once, with no padding."""
        covered_size = self.window_size * self.output_size
        return self.window_size == self.stride and covered_size == self.input_size and not self.padding_low

    @property
    def padding_high(self) -> int:
        """The trailing padding."""
        return max((self.output_size - 1) * self.stride + self.window_size - self.input_size - self.padding_low, 0)


@dataclass(frozen=True)
class WindowPrimitive(Primitive):
    """Base class of the primitives with a window along the height and width axes."""

    fusibility = Fusibility.EPILOGUE
    height: WindowDimension
    width: WindowDimension

    def get_image_shape(self, batch_size: int | None, channels: int | None) -> Shape:
        return batch_size, self.height.input_size, self.width.input_size, channels

    def get_output_shape(self, batch_size: int | None, channels: int | None) -> Shape:
        if min(self.height.output_size, self.width.output_size) < 1:
            window = f"{self.height.window_size}×{self.width.window_size}"
            image = f"{self.height.input_size}×{self.width.input_size}"
            raise ShapeError(f"the {window} window is larger than the image, which is {image} with channels last")
        return batch_size, self.height.output_size, self.width.output_size, channels


@dataclass(frozen=True)
class ConvolutionPrimitive(WindowPrimitive):
    """Base class of a convolution and its gradients. Each of the `groups` maps its range of input channels to its
    range of output channels, so the kernel has shape (height, width, in_channels / groups, out_channels).
    """

    groups: int = 1

    def get_kernel_shape(self, in_channels: int | None, out_channels: int | None) -> Shape:
        if any(channels and channels % self.groups for channels in (in_channels, out_channels)):
            raise ShapeError(f"groups={self.groups} must divide the numbers of input and output channels")
        return self.height.window_size, self.width.window_size, in_channels and in_channels // self.groups, out_channels


class Convolution(ConvolutionPrimitive):
    """(images, kernel): pads with zeros, and does not flip the kernel."""

    def infer_shape(self, *shapes: Shape) -> Shape:
        images, kernel = shapes
        unify_shapes(images, self.get_image_shape(None, None))
        unify_shapes(kernel, self.get_kernel_shape(images[3], kernel[-1]))
        return self.get_output_shape(images[0], kernel[3])


class Conv2DBackwardInput(ConvolutionPrimitive):
    """(outputs, kernel): the gradient of a convolution with respect to its input."""

    @property
    def label(self) -> str:
        return "transposed_convolution"

    def infer_shape(self, *shapes: Shape) -> Shape:
        outputs, kernel = shapes
        unify_shapes(outputs, self.get_output_shape(None, None))
        unify_shapes(kernel, self.get_kernel_shape(None, outputs[3]))
        return self.get_image_shape(outputs[0], kernel[2] and kernel[2] * self.groups)


class Conv2DBackwardFilter(ConvolutionPrimitive):
    """(images, outputs): the gradient of a convolution with respect to its kernel."""

    def infer_shape(self, *shapes: Shape) -> Shape:
        images, outputs = shapes
        unify_shapes(images, self.get_image_shape(None, None))
        unify_shapes(outputs, self.get_output_shape(None, None))
        unify_sizes(images[0], outputs[0])
        return self.get_kernel_shape(images[3], outputs[3])


@dataclass(frozen=True)
class Pool(WindowPrimitive):
    """(images): each window's sum, its maximum, or the row-major index of its first maximum.

    With "pick", (images, indices): the element of each window at the index. Padding is excluded.
    """

    kind: Literal["sum", "max", "argmax", "pick"]

    @property
    def label(self) -> str:
        return f"{self.kind}_pool"

    def infer_shape(self, *shapes: Shape) -> Shape:
        batch_size, _, _, channels = unify_shapes(shapes[0], self.get_image_shape(None, None))
        shape = self.get_output_shape(batch_size, channels)
        return unify_shapes(shape, shapes[1]) if self.kind == "pick" else shape

    def infer_dtype(self, *dtypes: DType) -> DType:
        return "int32" if self.kind == "argmax" else dtypes[0]


class PoolGrad(WindowPrimitive):
    """(outputs): adds each value to all elements of its window; (outputs, indices): only to the indexed element."""

    def infer_shape(self, *shapes: Shape) -> Shape:
        output_shape = unify_shapes(shapes[0], shapes[-1])
        batch_size, _, _, channels = unify_shapes(output_shape, self.get_output_shape(None, None))
        return self.get_image_shape(batch_size, channels)
