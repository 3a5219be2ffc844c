"""Triton code for matmuls, and for the operations that equal a matmul whose left operand is never stored.

For a convolution that operand is the matrix of its windows. For an embedding table's gradient it is one-hot.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from glassnet.backends.gpu import tiling as t
from glassnet.backends.gpu.indexing import Block, Coordinate, invert_permutation, ravel_index, unravel_index
from glassnet.backends.gpu.primitives import (
    TransposedConvolution,
    count_covering_windows,
    get_phase_shape,
    get_result_shape,
    get_split_count,
    is_pixelwise,
)
from glassnet.backends.gpu.values import ValueEmitter
from glassnet.backends.gpu.windows import locate_element, locate_input, locate_output
from glassnet.compiler.lowered_primitives import ScatterAdd, StridedMatmul, get_inner_primitive, get_shape
from glassnet.graph import primitives as p
from glassnet.graph import window_primitives as w
from glassnet.graph.node import Node
from glassnet.graph.shapes import round_up_to_power_of_two


def emit_contraction(values: ValueEmitter, node: Node, program: str) -> tuple[Block, str]:
    return _ContractionEmitter(values, node, program).emit_product()


class _ContractionEmitter:
    def __init__(self, values: ValueEmitter, node: Node, program: str) -> None:
        self._values, self._builder, self._node = values, values.builder, node
        self._primitive, self._tiling = get_inner_primitive(node), t.tile_contraction(node)
        tiling, shape = self._tiling, get_result_shape(node)
        grid = get_split_count(node), tiling.stack_size, tiling.m_block_count, tiling.n_block_count
        self._split, stack, m_block, n_block = unravel_index(program, grid)
        self._first_row = self._builder.assign(f"{m_block} * {tiling.block_m}")
        self._m = self._builder.emit_range(self._first_row, tiling.block_m, ":, None")
        self._n = self._builder.emit_range(f"{n_block} * {tiling.block_n}", tiling.block_n, "None, :")
        self._stack: list[Coordinate] = []
        if isinstance(self._primitive, StridedMatmul):
            output_axes = self._primitive.output_axes
            self._stack = unravel_index(stack, [shape[output_axes.index(axis)] for axis in range(len(shape) - 2)])
        elif isinstance(self._primitive, TransposedConvolution):
            self._stack = unravel_index(stack, (self._primitive.height.stride, self._primitive.width.stride))

    def emit_product(self) -> tuple[Block, str]:
        builder, tiling, m, n = self._builder, self._tiling, self._m, self._n
        total = builder.declare_variable(f"tl.zeros([{tiling.block_m}, {tiling.block_n}], tl.float32)")
        with self._loop_over_k() as first_k:
            lhs_k, rhs_k = (builder.emit_range(first_k, tiling.block_k, index) for index in ("None, :", ":, None"))
            lhs = self._load_lhs(lhs_k, builder.assign(f"({m} < {tiling.m}) & ({lhs_k} < {tiling.k})"))
            rhs = self._load_rhs(rhs_k, builder.assign(f"({rhs_k} < {tiling.k}) & ({n} < {tiling.n})"))
            builder.emit_statement(f"{total} = tl.dot({lhs}, {rhs}, {total}, input_precision='{builder.precision}')")
        coordinates, mask = self._locate_result(), f"({m} < {tiling.m}) & ({n} < {tiling.n})"
        if isinstance(self._primitive, TransposedConvolution):  # some phases have fewer pixels
            _, height, width, _ = get_result_shape(self._node)
            mask = f"{mask} & ({coordinates[1]} < {height}) & ({coordinates[2]} < {width})"
        return Block([self._split, *coordinates][-self._node.ndim :], builder.assign(mask)), total

    @contextmanager
    def _loop_over_k(self) -> Iterator[str]:
        """Yields the first k of each iteration."""
        builder, block_k = self._builder, self._tiling.block_k
        if isinstance(self._primitive, ScatterAdd):
            start, stop = self._scan_indices()
            with builder.indent_block(f"while {start} < {stop}"):
                yield start
                builder.emit_statement(f"{start} += {block_k}")
        else:
            length = t.get_split_length(self._tiling, get_split_count(self._node))
            with builder.indent_block(f"for start in range(0, {length}, {block_k})"):
                yield f"{self._split} * {length} + start"

    def _locate_result(self) -> list[Coordinate]:
        shape = get_result_shape(self._node)
        match self._primitive:
            case StridedMatmul(_, _, output_axes):
                return [[*self._stack, self._m, self._n][axis] for axis in output_axes]
            case ScatterAdd():
                return [self._m, *unravel_index(self._n, shape[1:])]
            case TransposedConvolution(height, width) if height.stride * width.stride > 1:
                sample, row, column = unravel_index(self._m, (shape[0], *get_phase_shape(self._primitive)))
                pixel = (
                    f"({row} * {height.stride} + {self._stack[0]})",
                    f"({column} * {width.stride} + {self._stack[1]})",
                )
                return [sample, *pixel, self._n]
        return [*unravel_index(self._m, shape[:-1]), self._n]

    def _load_lhs(self, k: str, mask: str) -> str:
        source, m, primitive = self._node.inputs[0], self._m, self._primitive
        match primitive:
            case p.Matmul(transpose_a):
                return self._values.read(source, Block([k, m] if transpose_a else [m, k], mask))
            case StridedMatmul(a_axes):
                return self._values.read(source, Block(invert_permutation([*self._stack, m, k], a_axes), mask))
            case ScatterAdd():
                return self._emit_one_hot(k)
            case TransposedConvolution():
                *distances, channel = unravel_index(k, (*count_covering_windows(primitive), get_shape(source)[-1]))
                pixels = Block([*self._locate_result()[:-1], channel], mask)
                if not is_pixelwise(primitive):
                    _, pixels = locate_output(self._builder, primitive, pixels, distances)
                return self._values.read(source, pixels)
        assert isinstance(primitive, w.ConvolutionPrimitive)
        pixel_index, window_index = (k, m) if isinstance(primitive, w.Conv2DBackwardFilter) else (m, k)
        height, width, (sample_count, *_, channel_count) = primitive.height, primitive.width, get_shape(source)
        *element, channel = unravel_index(window_index, (height.window_size, width.window_size, channel_count))
        pixels = Block(
            [*unravel_index(pixel_index, (sample_count, height.output_size, width.output_size)), channel], mask
        )
        if not is_pixelwise(primitive):
            pixels = locate_input(self._builder, primitive, pixels, element)
        return self._values.read(source, pixels)

    def _load_rhs(self, k: str, mask: str) -> str:
        source, n = self._node.inputs[1], self._n
        coordinates: list[Coordinate]
        match self._primitive:
            case p.Matmul(_, transpose_b):
                coordinates = [n, k] if transpose_b else [k, n]
            case StridedMatmul(_, b_axes):
                coordinates = invert_permutation([*self._stack, k, n], b_axes)
            case ScatterAdd(table_shape):
                source, coordinates = self._node.inputs[0], [*self._locate_bag(k), *unravel_index(n, table_shape[1:])]
            case TransposedConvolution(height, width):
                *distances, channel = unravel_index(k, (*count_covering_windows(self._primitive), get_shape(source)[2]))
                row, column = map(locate_element, (height, width), self._stack, distances)
                mask = self._builder.assign(
                    f"{mask} & ({row} < {height.window_size}) & ({column} < {width.window_size})"
                )
                coordinates = [row, column, channel, n]
            case _:
                coordinates = [*unravel_index(k, get_shape(source)[:-1]), n]
        return self._values.read(source, Block(coordinates, mask))

    def _locate_bag(self, k: str) -> list[Coordinate]:
        """Column-major, so that the bags of one table column, which select nearby rows, are consecutive."""
        return unravel_index(k, get_shape(self._node.inputs[1])[-2::-1])[::-1]

    def _emit_one_hot(self, k: str) -> str:
        (_, indices, weights), terms = self._node.inputs, []
        for position in range(get_shape(indices)[-1]):
            entry = Block([*self._locate_bag(k), str(position)], self._builder.assign(f"{k} < {self._tiling.k}"))
            is_selected = f"{entry.mask} & ({self._values.read(indices, entry)} == {self._m})"
            terms.append(f"tl.where({is_selected}, {self._values.read_broadcast(weights, indices, entry)}, 0.0)")
        return self._builder.assign(" + ".join(terms))

    def _scan_indices(self) -> tuple[str, str]:
        """Returns the bounds of the bags that select any of this program's rows."""
        builder, tiling, indices = self._builder, self._tiling, self._node.inputs[1]
        shape = get_shape(indices)
        size = min(round_up_to_power_of_two(math.prod(shape)), t.INDEX_SCAN_SIZE)
        first = builder.declare_variable(f"tl.full([{size}], {tiling.k}, tl.int32)")
        last = builder.declare_variable(f"tl.full([{size}], -1, tl.int32)")
        with builder.indent_block(f"for start in range(0, {math.prod(shape)}, {size})"):
            offset = builder.emit_range("start", size)
            entries = Block(unravel_index(offset, shape), builder.assign(f"{offset} < {math.prod(shape)}"))
            row = builder.assign(f"{self._values.read(indices, entries)} - {self._first_row}")
            is_selected = builder.assign(f"{entries.mask} & ({row} >= 0) & ({row} < {tiling.block_m})")
            k = ravel_index(entries.coordinates[-2::-1], shape[-2::-1])
            builder.emit_statement(f"{first} = tl.where({is_selected}, tl.minimum({first}, {k}), {first})")
            builder.emit_statement(f"{last} = tl.where({is_selected}, tl.maximum({last}, {k}), {last})")
        return builder.declare_variable(f"tl.min({first}, 0)"), builder.assign(f"tl.max({last}, 0) + 1")
