"""Triton code for pooling and depthwise convolution of NHWC images, and for the indices of any sliding window."""

from __future__ import annotations

from collections.abc import Sequence

from glassnet.backends.gpu import tiling as t
from glassnet.backends.gpu.builder import KernelBuilder
from glassnet.backends.gpu.indexing import Block, Coordinate, ravel_index, unravel_index
from glassnet.backends.gpu.primitives import count_covering_windows, get_split_count
from glassnet.compiler.lowered_primitives import get_inner_primitive, get_shape
from glassnet.graph import window_primitives as w
from glassnet.graph.node import Node
from glassnet.graph.shapes import round_up_to_power_of_two

Element = Sequence[Coordinate]
"""The row and the column within a window."""


def emit_window_operation(builder: KernelBuilder, node: Node, block: Block) -> str:
    """Pooling, a depthwise convolution, or the gradient of either with respect to its images."""
    window, (source, *other_inputs) = node.primitive, node.inputs
    assert isinstance(window, w.WindowPrimitive)
    if isinstance(window, w.Pool):
        return _emit_pool(builder, node, window, block)
    if isinstance(window, w.Convolution):
        reads = (
            (element, locate_input(builder, window, block, element))
            for element in list_elements(_get_window_shape(window))
        )
    else:
        # Each pixel sums over the windows that contain it, so no atomic addition is needed.
        distances = list_elements(count_covering_windows(window))
        reads = (locate_output(builder, window, block, distance) for distance in distances)
    total = ""
    for element, source_block in reads:
        term = builder.load(source, source_block)
        if isinstance(window, w.ConvolutionPrimitive):
            channel = block.coordinates[-1]
            mask = f"({channel} < {window.groups}) & ({element[0]} < {window.height.window_size})"
            mask = builder.assign(f"{mask} & ({element[1]} < {window.width.window_size})")
            term = f"{term} * {builder.load(other_inputs[0], Block([*element, '0', channel], mask))}"
        elif other_inputs:
            element_index = ravel_index(element, _get_window_shape(window))
            term = f"tl.where({builder.load(other_inputs[0], source_block)} == {element_index}, {term}, 0.0)"
        total = builder.assign(f"{total} + {term}" if total else term)
    return total


def emit_depthwise_filter_gradient(builder: KernelBuilder, node: Node, program: str) -> tuple[Block, str]:
    """A program accumulates every element of the window for a few channels, so it reads the gradient once."""
    window, (images, gradient), tiling = get_inner_primitive(node), node.inputs, t.tile_reduction(node)
    assert isinstance(window, w.Conv2DBackwardFilter)
    split_count, elements = get_split_count(node), list_elements(_get_window_shape(window))
    split, channel_block = unravel_index(program, (split_count, tiling.block_count))
    channel = builder.emit_range(f"{channel_block} * {tiling.block_m}", tiling.block_m, "None, :")
    totals = [builder.declare_variable(f"tl.zeros([{tiling.block_k}, {tiling.block_m}], tl.float32)") for _ in elements]
    length = t.get_split_length(tiling, split_count)
    with builder.indent_block(f"for start in range(0, {length}, {tiling.block_k})"):
        pixel = builder.emit_range(f"{split} * {length} + start", tiling.block_k, ":, None")
        mask = builder.assign(f"({pixel} < {tiling.k}) & ({channel} < {tiling.m})")
        output_block = Block([*unravel_index(pixel, get_shape(gradient)[:3]), channel], mask)
        factor = builder.load(gradient, output_block)
        for total, element in zip(totals, elements, strict=True):
            value = builder.load(images, locate_input(builder, window, output_block, element))
            builder.emit_statement(f"{total} += {factor} * {value}")
    index, result = builder.emit_range("0", round_up_to_power_of_two(len(elements)), ":, None"), "0.0"
    for position, total in enumerate(totals):
        result = builder.assign(f"tl.where({index} == {position}, tl.sum({total}, 0, keep_dims=True), {result})")
    coordinates = [split, *unravel_index(index, get_shape(node)[-4:-1]), channel][-node.ndim :]
    return Block(coordinates, builder.assign(f"({index} < {len(elements)}) & ({channel} < {tiling.m})")), result


def locate_input(builder: KernelBuilder, window: w.WindowPrimitive, outputs: Block, element: Element) -> Block:
    """The input pixels at `element` of the windows of `outputs`. The padding is masked."""
    (sample, *output_pixel, channel), mask, pixel = outputs.coordinates, outputs.mask, []
    for dimension, index, displacement in zip((window.height, window.width), output_pixel, element, strict=True):
        pixel.append(builder.assign(f"{index} * {dimension.stride} + {displacement} - {dimension.padding_low}"))
        if dimension.padding_low or dimension.padding_high:
            mask = builder.assign(f"{mask} & ({pixel[-1]} >= 0) & ({pixel[-1]} < {dimension.input_size})")
    return Block([sample, *pixel, channel], mask)


def locate_output(
    builder: KernelBuilder, window: w.WindowPrimitive, inputs: Block, distances: Element
) -> tuple[Element, Block]:
    """Of the windows that contain each pixel, the one that is `distances` before the last, and the element in it."""
    (sample, *pixel, channel), mask, output_pixel, element = inputs.coordinates, inputs.mask, [], []
    for dimension, coordinate, distance in zip((window.height, window.width), pixel, distances, strict=True):
        output_pixel.append(
            builder.assign(f"({coordinate} + {dimension.padding_low}) // {dimension.stride} - {distance}")
        )
        element.append(locate_element(dimension, coordinate, distance))
        is_in_bounds = f"({output_pixel[-1]} >= 0) & ({output_pixel[-1]} < {dimension.output_size})"
        mask = builder.assign(f"{mask} & {is_in_bounds} & ({element[-1]} < {dimension.window_size})")
    return element, Block([sample, *output_pixel, channel], mask)


def locate_element(dimension: w.WindowDimension, coordinate: Coordinate, distance: Coordinate) -> Coordinate:
    """The first result of `locate_output` for one axis. It may exceed the window."""
    stride = dimension.stride
    return distance if stride == 1 else f"(({coordinate} + {dimension.padding_low}) % {stride} + {distance} * {stride})"


def _emit_pool(builder: KernelBuilder, node: Node, window: w.Pool, block: Block) -> str:
    fill_value = "float('-inf')" if window.kind in ("max", "argmax") else "0"
    result, *other_values = [
        builder.load(node.inputs[0], locate_input(builder, window, block, element), fill_value)
        for element in list_elements(_get_window_shape(window))
    ]
    if window.kind == "sum":
        return builder.assign(" + ".join([result, *other_values]))
    if window.kind == "pick":
        selected_index = builder.load(node.inputs[1], block)
        for index, value in enumerate(other_values, 1):
            result = builder.assign(f"tl.where({selected_index} == {index}, {value}, {result})")
        return result
    argmax = builder.assign("tl.zeros([1], tl.int32)")
    for index, value in enumerate(other_values, 1):
        # As in NumPy, the first NaN counts as the maximum.
        is_greater = builder.assign(f"({value} > {result}) | (({value} != {value}) & ({result} == {result}))")
        argmax = builder.assign(f"tl.where({is_greater}, {index}, {argmax})")
        result = builder.assign(f"tl.where({is_greater}, {value}, {result})")
    return argmax if window.kind == "argmax" else result


def list_elements(shape: Sequence[int]) -> list[Element]:
    return [(str(row), str(column)) for row in range(shape[0]) for column in range(shape[1])]


def _get_window_shape(window: w.WindowPrimitive) -> tuple[int, int]:
    return window.height.window_size, window.width.window_size
