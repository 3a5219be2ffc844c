"""The parameters of a convolution by Winograd's algorithm, and their selection."""

from __future__ import annotations

import math
from dataclasses import dataclass

from glassnet.backends.cpu.ir.index_expr import IndexExpr
from glassnet.compiler.lowered_primitives import StaticShape
from glassnet.graph.window_primitives import ConvolutionPrimitive

MIN_MULTIPLICATIONS = 10**7  # smaller convolutions are computed directly
MIN_SPEEDUP = 1.5  # over a direct convolution, to justify a few bits of precision
MIN_LARGE_PATCH_SPEEDUP = 1.15  # for 8×8 patches and 3×3 parts, which have four times the rounding error of 6×6
MIN_CHANNELS = 9
MIN_STREAMED_CHANNEL_PAIRS = 2**16
_PATCH_SIZES = {3: (6, 4, 8), 4: (6, 8), 5: (6, 8)}  # by the size of a part


@dataclass(frozen=True)
class WinogradScheme:
    """A square window is split into `part_count`² small ones, whose inputs are treated as further channels.

    With a stride, each part holds one phase of the window, and reads that phase of the image. Otherwise the parts
    are adjacent. Offsets past the end of the window have zero weights.
    """

    patch_size: int
    window_size: int
    stride: int
    part_count: int  # per axis

    @property
    def part_size(self) -> int:
        return math.ceil(self.window_size / self.part_count)

    @property
    def block_size(self) -> int:
        """The output pixels per axis of a patch."""
        return self.patch_size + 1 - self.part_size

    def get_window_offset(self, part: IndexExpr, index: IndexExpr) -> IndexExpr:
        """Along one axis, the offset in the window of the element at `index` in `part`."""
        return part + index * self.stride if self.stride > 1 else part * self.part_size + index


def select_winograd_scheme(
    conv: ConvolutionPrimitive, image_shape: StaticShape, output_channels: int
) -> WinogradScheme | None:
    """The scheme with the lowest estimated cost, or None if a direct convolution is preferable."""
    height, width, (batch_size, _, _, input_channels) = conv.height, conv.width, image_shape
    window_size, stride = height.window_size, height.stride
    direct_cost = (
        batch_size * height.output_size * width.output_size * window_size**2 * input_channels * output_channels
    )
    if (width.window_size, width.stride, conv.groups) != (window_size, stride, 1) or direct_cost < MIN_MULTIPLICATIONS:
        return None

    def estimate_cost(scheme: WinogradScheme) -> float:
        block_counts = (math.ceil(axis.output_size / scheme.block_size) for axis in (height, width))
        patch_count, depth = batch_size * math.prod(block_counts), scheme.part_count**2 * input_channels
        # The transforms cost about as much as 5 to 7 more input and output channels, and 10 more patches.
        # Large filters come from memory, which takes as long as 10 patches but overlaps with the arithmetic.
        patch_cost = max(patch_count, 10) if depth * output_channels >= MIN_STREAMED_CHANNEL_PAIRS else patch_count + 10
        transformed_channels = scheme.part_count**2 * max(input_channels, 8) + output_channels + 5
        transform_cost = (7 if scheme.patch_size == 8 else 5) * transformed_channels
        return patch_cost * scheme.patch_size**2 * (depth * output_channels + transform_cost)

    def estimate_penalized_cost(scheme: WinogradScheme) -> float:
        is_imprecise = (scheme.part_size, scheme.patch_size) == (3, 8)
        return estimate_cost(scheme) * (MIN_LARGE_PATCH_SPEEDUP if is_imprecise else 1)

    schemes = [
        WinogradScheme(patch_size, window_size, stride, part_count)
        for part_count in ([stride] if stride > 1 else range(1, window_size))
        if min(part_count**2 * input_channels, output_channels) >= MIN_CHANNELS
        for patch_size in _PATCH_SIZES.get(math.ceil(window_size / part_count), ())
    ]
    scheme = min(schemes, key=estimate_penalized_cost, default=None)
    return scheme if scheme and direct_cost >= MIN_SPEEDUP * estimate_cost(scheme) else None
