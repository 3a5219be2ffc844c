"""Selects the algorithm for a convolution or one of its gradients: direct, depthwise, sparse or Winograd."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from glassnet.backends.cpu import primitives as cpu
from glassnet.backends.cpu.kernels.microkernel import select_panel_width
from glassnet.backends.cpu.kernels.narrow_convolution import MIN_GRADIENT_WINDOW_WIDTH, is_narrow_conv
from glassnet.backends.cpu.kernels.packed_convolution import select_filter_panel_width
from glassnet.backends.cpu.passes.shard_reductions import shard_reduction
from glassnet.backends.cpu.target import CpuTarget
from glassnet.backends.cpu.winograd_scheme import select_winograd_scheme
from glassnet.compiler.lowered_primitives import ScatterAdd, get_shape
from glassnet.graph import operations as op
from glassnet.graph import primitives as p
from glassnet.graph import window_primitives as w
from glassnet.graph.node import Array, Node, reshape

MIN_PACKED_MULTIPLICATIONS = 10**6  # per image


def lower_conv(conv: w.Convolution, images: Node, filters: Node, target: CpuTarget) -> Node:
    input_channels, output_channels = get_shape(images)[3], get_shape(filters)[3]
    if _is_depthwise(conv, input_channels, output_channels):
        return Node(cpu.DepthwiseConv(conv.height, conv.width, conv.groups), images, filters)
    if (merge_count := _count_merged_groups(conv, output_channels, target)) > 1:
        mask = _build_group_mask(conv, merge_count, output_channels)
        blocks = op.where(mask, reshape(filters, (-1, 1, *filters.shape[2:])), 0)
        filters = reshape(blocks, (*filters.shape[:2], -1, output_channels))
        conv = replace(conv, groups=conv.groups // merge_count)
    if scheme := select_winograd_scheme(conv, get_shape(images), output_channels):
        filters = Node(cpu.WinogradFilterTransform(scheme, select_panel_width(output_channels, target)), filters)
        return Node(cpu.WinogradConv(conv.height, conv.width, scheme, output_channels), images, filters)
    is_narrow = is_narrow_conv(conv, output_channels, target)
    # Only the packed kernel divides a single image among threads.
    if _should_pack(conv, filters) and (not is_narrow or get_shape(images)[0] == 1):
        return _lower_packed_conv(conv, images, filters, False, target)
    return Node(cpu.NarrowConv(conv.height, conv.width) if is_narrow else conv, images, filters)


def _should_pack(conv: w.Convolution, filters: Node) -> bool:
    multiplication_count = conv.height.output_size * conv.width.output_size * math.prod(get_shape(filters))
    return conv.groups == 1 and multiplication_count >= MIN_PACKED_MULTIPLICATIONS


def _lower_packed_conv(
    conv: w.Convolution, images: Node, filters: Node, is_transposed: bool, target: CpuTarget
) -> Node:
    output_channels = get_shape(filters)[2 if is_transposed else 3]
    panel_width = select_filter_panel_width(conv.height.output_size * conv.width.output_size, output_channels, target)
    packed = Node(cpu.PackFilters(panel_width, is_transposed), filters)
    return Node(cpu.PackedConv(conv.height, conv.width, output_channels), images, packed)


def lower_backward_filter(
    conv: w.Conv2DBackwardFilter,
    images: Node,
    gradient: Node,
    shard_count: int,
    sparse_nodes: Collection[Node],
    target: CpuTarget,
) -> Node:
    """`sparse_nodes` are those of `images` and `gradient` that are mostly zero."""
    input_channels, output_channels = get_shape(images)[3], get_shape(gradient)[3]
    if _is_depthwise(conv, input_channels, output_channels):
        depthwise = cpu.DepthwiseConvBackwardFilter(conv.height, conv.width, conv.groups)
        return shard_reduction(depthwise, [images, gradient], shard_count)
    if (merge_count := _count_merged_groups(conv, output_channels, target)) > 1:
        merged_conv = replace(conv, groups=conv.groups // merge_count)
        merged = lower_backward_filter(merged_conv, images, gradient, shard_count, (), target)
        blocks = reshape(merged, (-1, merge_count, input_channels // conv.groups, output_channels))
        diagonal = op.sum(op.where(_build_group_mask(conv, merge_count, output_channels), blocks, 0), 1)
        return reshape(diagonal, conv.get_kernel_shape(input_channels, output_channels))
    if gradient in sparse_nodes and _supports_sparse_kernels(conv, input_channels, target):
        inputs = [images, gradient, Node(cpu.NonzeroMask(1, 3), gradient)]
        ohwi_gradient = shard_reduction(cpu.SparseConvBackwardFilter(conv.height, conv.width), inputs, shard_count)
        return Node(p.Transpose((1, 2, 3, 0)), ohwi_gradient)
    is_symmetric = all(axis.stride == 1 and axis.padding_low < axis.window_size for axis in (conv.height, conv.width))
    if images in sparse_nodes and is_symmetric and _supports_sparse_kernels(conv, output_channels, target):
        return _lower_sparse_images(conv, images, gradient, shard_count)
    if scheme := select_winograd_scheme(conv, get_shape(images), output_channels):
        conv = cpu.WinogradConvBackwardFilter(conv.height, conv.width, scheme=scheme)
    elif is_narrow_conv(conv, output_channels, target) and conv.width.window_size >= MIN_GRADIENT_WINDOW_WIDTH:
        conv = cpu.NarrowConvBackwardFilter(conv.height, conv.width)
    return shard_reduction(conv, [images, gradient], shard_count)


def _lower_sparse_images(conv: w.Conv2DBackwardFilter, images: Node, gradient: Node, shard_count: int) -> Node:
    """Skips the zeros of `images`. At stride 1, exchanging them with `gradient` only rotates the result by 180°."""
    height, width = (
        w.WindowDimension(
            axis.output_size, axis.window_size, 1, axis.window_size - 1 - axis.padding_low, axis.input_size
        )
        for axis in (conv.height, conv.width)
    )
    inputs = [gradient, images, Node(cpu.NonzeroMask(1, 3), images)]
    ihwo_gradient = shard_reduction(cpu.SparseConvBackwardFilter(height, width), inputs, shard_count)
    return Node(p.Transpose((1, 2, 0, 3)), ihwo_gradient[:, ::-1, ::-1])


def lower_backward_input(
    conv: w.Conv2DBackwardInput, gradient: Node, filters: Node, is_sparse: bool, target: CpuTarget
) -> Node:
    """`is_sparse` is whether `gradient` is mostly zero."""
    height, width, input_channels = conv.height, conv.width, get_shape(filters)[2] * conv.groups
    if _is_depthwise(conv, input_channels, get_shape(filters)[3]):
        return Node(cpu.DepthwiseConvBackwardInput(height, width, conv.groups), gradient, filters)
    is_sparse = is_sparse and _supports_sparse_kernels(conv, input_channels, target)
    if conv.groups > 1 or (not is_sparse and height.stride == width.stride == 1):
        return _lower_as_forward_conv(conv, gradient, filters, target)
    inputs = [gradient, Node(p.Transpose((3, 0, 1, 2)), filters)]
    if is_sparse:
        padded = Node(cpu.SparseConvBackwardInput(height, width), *inputs, Node(cpu.NonzeroMask(3, 4), gradient))
    else:
        padded = Node(cpu.ConvBackwardInputScatter(height, width), *inputs)
    rows, columns = (slice(axis.padding_low, axis.padding_low + axis.input_size) for axis in (height, width))
    return padded[:, rows, columns]


def _lower_as_forward_conv(conv: w.Conv2DBackwardInput, gradient: Node, filters: Node, target: CpuTarget) -> Node:
    """The input gradient is a convolution of the dilated output gradient with the filters rotated by 180°."""
    height, width = (
        w.WindowDimension(
            (axis.output_size - 1) * axis.stride + 1,
            axis.window_size,
            1,
            axis.window_size - 1 - axis.padding_low,
            axis.input_size,
        )
        for axis in (conv.height, conv.width)
    )
    batch_size, _, _, output_channels = get_shape(gradient)
    dilated_shape = batch_size, height.input_size, width.input_size, output_channels
    if dilated_shape != gradient.shape:
        steps = 1, conv.height.stride, conv.width.stride, 1
        gradient = Node(ScatterAdd(dilated_shape, p.Slice(tuple((None, None, step) for step in steps))), gradient)
    forward = w.Convolution(height, width, conv.groups)
    if _should_pack(forward, filters) and not select_winograd_scheme(forward, dilated_shape, get_shape(filters)[2]):
        return _lower_packed_conv(forward, gradient, filters, True, target)
    if height.window_size * width.window_size > 1:
        filters = filters[::-1, ::-1]
    if conv.groups == 1:
        filters = op.transpose(filters, (0, 1, 3, 2))
    else:
        transposed = op.transpose(reshape(filters, (*filters.shape[:3], conv.groups, -1)), (0, 1, 4, 3, 2))
        filters = reshape(transposed, (*transposed.shape[:3], -1))
    return lower_conv(forward, gradient, filters, target)


def _is_depthwise(conv: w.ConvolutionPrimitive, input_channels: int, output_channels: int) -> bool:
    return 1 < conv.groups == input_channels == output_channels


def _count_merged_groups(conv: w.ConvolutionPrimitive, output_channels: int, target: CpuTarget) -> int:
    """A vector of output channels must lie in one group, so narrow groups are merged, with block-diagonal filters."""
    count = target.lanes // math.gcd(target.lanes, output_channels // conv.groups)
    return count if conv.groups % count == 0 else conv.groups


def _build_group_mask(conv: w.ConvolutionPrimitive, merge_count: int, output_channels: int) -> Array:
    """Shape (merge_count, 1, output_channels): whether each of the merged groups computes the output channel."""
    group_indices = np.arange(output_channels) // (output_channels // conv.groups)
    return np.asarray(np.arange(merge_count)[:, None, None] == group_indices % merge_count)


def _supports_sparse_kernels(conv: w.ConvolutionPrimitive, channel_count: int, target: CpuTarget) -> bool:
    """They vectorize over the dense operand's channels, which must fill more than a quarter of a vector."""
    return conv.groups == 1 and 4 * channel_count > target.lanes
