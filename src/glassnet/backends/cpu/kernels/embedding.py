"""Kernels for `embedding_bag`. Each sums rows in registers, one tile of the embedding at a time.

The table's gradient is computed the same way, after a sort has listed the bags that use each row. It therefore needs
no zero fill and no atomic addition, and the optimizer can be its epilogue.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from glassnet.backends.cpu.ir.index_expr import (
    Condition,
    IndexExpr,
    Indices,
    is_less,
    min_index,
    to_index,
    unravel_index,
)
from glassnet.backends.cpu.ir.values import Value, multiply_add
from glassnet.backends.cpu.kernels.base import SERIAL, CpuKernel, KernelContext, Partition, get_vector_steps
from glassnet.backends.cpu.kernels.gather_scatter import clamp_index
from glassnet.backends.cpu.layout import CACHE_LINE_FLOATS
from glassnet.backends.cpu.primitives import StoreRows
from glassnet.compiler.lowered_primitives import ShapedPrimitive, StaticShape, get_shape
from glassnet.graph.node import Node
from glassnet.graph.primitives import DType, Fusibility, Primitive
from glassnet.graph.shapes import Shape, require_static_shape

MAX_TILE_VECTORS = 8
MIN_TILED_BAG_SIZE = 8  # with smaller bags, writing the output costs more than reading the table
MIN_TILED_TABLE_SIZE = 2**15  # elements; a smaller table stays in every thread's cache
PREFETCH_DISTANCE = 16  # rows
Term = tuple[Indices, Value]
"""The leading indices of a row to add, and its weight."""


@dataclass(frozen=True)
class SortByRow(Primitive):
    """(indices, weights): the terms of `EmbeddingBag`, grouped by row as in a CSR matrix.

    Elements r and r + 1 are the bounds of row r's terms. The terms follow `row_count` + 2 such elements, and each is
    the index of its bag and then the bits of its weight.
    """

    row_count: int

    def infer_shape(self, *shapes: Shape) -> Shape:
        indices = require_static_shape(shapes[0])
        return (self.row_count + 2 + math.prod(indices) * len(indices),)

    def infer_dtype(self, *dtypes: DType) -> DType:
        return "int32"


class SortedEmbeddingBagGrad(ShapedPrimitive):
    """(gradient, terms): `EmbeddingBagGrad`, where `terms` is the result of `SortByRow`."""

    fusibility = Fusibility.EPILOGUE


def lower_table_gradient(gradient: Node, indices: Node, weights: Node, shape: StaticShape) -> Node:
    return Node(SortedEmbeddingBagGrad(shape), gradient, Node(SortByRow(shape[0]), indices, weights))


class RowTiling:
    """Divides the vectors of a row into tiles that fit in registers."""

    def __init__(self, row_shape: StaticShape, lanes: int) -> None:
        self._steps = get_vector_steps(row_shape, lanes)
        self._counts = [math.ceil(size / step) for size, step in zip(row_shape, self._steps, strict=True)]
        self.vector_count = math.prod(self._counts)
        self.tile_size = _select_tile_size(self._counts or [1])
        self.tile_count = math.ceil(self.vector_count / self.tile_size)

    def get_column(self, vector: IndexExpr) -> Indices:
        """The index within the row at which a vector starts. A partial last tile repeats the last vector."""
        index = unravel_index(min_index(vector, self.vector_count - 1), self._counts)
        return [coordinate * step for coordinate, step in zip(index, self._steps, strict=True)]


class RowSumKernel(CpuKernel):
    """Each row of the output is a weighted sum of rows of the first input. A subclass lists the terms."""

    extra_pointers = ("scratch",)

    def configure_rows(self, leading_ndim: int, term_count: int) -> None:
        """The output's first `leading_ndim` axes index its rows, which have `term_count` terms in total."""
        self.leading_shape, self.row_shape = self.shape[:leading_ndim], self.shape[leading_ndim:]
        self.term_count = term_count
        self.lanes = self.lanes if self.row_shape else 1
        self.tiling = RowTiling(self.row_shape, self.lanes)
        self.scratch_size = MAX_TILE_VECTORS * self.lanes

    def estimate_anchor_cycles(self) -> float:
        return self.term_count * (self.tiling.vector_count + 3 * self.tiling.tile_count)

    def select_partition(self) -> Partition:
        return self.partition_tiles(self.tiling.tile_count * self.leading_shape[0] if self.leading_shape else 1)

    def loop_terms(self, context: KernelContext, row: Indices) -> Iterator[Term]:
        raise NotImplementedError

    def emit_body(self, context: KernelContext) -> None:
        builder, extents, tiling = context.builder, list(map(context.get_extent, self.leading_shape)), self.tiling
        if self.partition.kind == "stack":
            tiling = RowTiling(self.row_shape[1:], self.lanes)
            for member in context.loop_items():
                for *row, tile in builder.loop_grid([*extents, tiling.tile_count]):
                    self.emit_tile(context, row, [member], tiling, tile)
        elif self.partition.kind == "tiles":
            # Items are ordered by tile, so each thread reads only its own columns of the input.
            for item in context.loop_items():
                bounded_item = to_index(builder.to_value(item), 0, self.partition.item_count - 1)
                tile, first_index = unravel_index(bounded_item, (tiling.tile_count, self.leading_shape[0]))
                for _ in builder.branch_if(is_less(first_index, extents[0])):
                    for other_indices in builder.loop_grid(extents[1:]):
                        self.emit_tile(context, [first_index, *other_indices], [], tiling, tile)
        else:
            axis = None if self.partition == SERIAL else 0
            for *row, tile in context.loop_along_axis([*self.leading_shape, tiling.tile_count], axis):
                self.emit_tile(context, row, [], tiling, tile)

    def emit_tile(
        self, context: KernelContext, row: Indices, member: Indices, tiling: RowTiling, tile: IndexExpr
    ) -> None:
        """With a stack partition, `member` holds the row's first coordinate, and `tiling` covers the other axes."""
        first_vector = tile * tiling.tile_size
        totals = [context.builder.declare_local(0.0, lanes=self.lanes) for _ in range(tiling.tile_size)]
        columns = [tiling.get_column(first_vector + offset) for offset in range(tiling.tile_size)]
        for source_row, weight in self.loop_terms(context, row):
            for total, column in zip(totals, columns, strict=True):
                vector = context.load(self.anchor.inputs[0], [*source_row, *member, *column], self.lanes)
                total.store(multiply_add(weight, vector, total.load()))
        for offset, value in self._loop_totals(context, [total.load() for total in totals]):
            for _ in context.builder.branch_if(is_less(first_vector + offset, tiling.vector_count)):
                self.emit_epilogue(context, [*row, *member, *tiling.get_column(first_vector + offset)], value)

    def _loop_totals(self, context: KernelContext, totals: list[Value]) -> Iterator[tuple[IndexExpr, Value]]:
        scratch = self.get_epilogue_scratch(context, self.term_count / math.prod(self.leading_shape))
        if scratch is None:
            yield from enumerate(totals)
            return
        for index, total in enumerate(totals):
            scratch.store(index * self.lanes, total)
        for offset in context.builder.loop_range(0, len(totals)):
            yield offset, scratch.load(offset * self.lanes, self.lanes)


class EmbeddingBagKernel(RowSumKernel):
    batch_local_inputs = (1, 2)

    def configure(self) -> None:
        self.table, self.indices, self.weights = self.anchor.inputs
        self.bag_size = get_shape(self.indices)[-1]
        self.configure_rows(self.indices.ndim - 1, math.prod(get_shape(self.indices)))

    def select_partition(self) -> Partition:
        is_large = self.bag_size >= MIN_TILED_BAG_SIZE and math.prod(get_shape(self.table)) >= MIN_TILED_TABLE_SIZE
        if not self.leading_shape or (is_large and self.tiling.tile_count > 1):
            return super().select_partition()
        return Partition.from_batch_size(self.leading_shape[0])

    def loop_terms(self, context: KernelContext, row: Indices) -> Iterator[Term]:
        for term in context.builder.loop_range(0, context.get_extent(self.bag_size), unroll=2):
            table_row = clamp_index(context.load(self.indices, [*row, term]), get_shape(self.table)[0])
            yield [table_row], _load_weight(context, self.weights, [*row, term])


class EmbeddingBagGradKernel(RowSumKernel):
    def configure(self) -> None:
        self.terms = self.anchor.inputs[1]
        self.indices_shape = get_shape(self.terms.inputs[0])
        self.configure_rows(1, math.prod(self.indices_shape))

    def emit_tile(
        self, context: KernelContext, row: Indices, member: Indices, tiling: RowTiling, tile: IndexExpr
    ) -> None:
        is_needed: Condition = True
        if all(isinstance(node.primitive, StoreRows) for node in self.group.outputs):
            store = self.group.outputs[0]
            rows, row_count = store.inputs[1], context.tensors[store].layout.shape[0]
            is_needed = is_less(to_index(context.load(rows, row)), row_count)  # false for the padding
            self._prefetch_rows(context, rows, row[0], [*member, *tiling.get_column(tile * tiling.tile_size)], tiling)
        for _ in context.builder.branch_if(is_needed):
            super().emit_tile(context, row, member, tiling, tile)

    def _prefetch_rows(
        self, context: KernelContext, rows: Node, position: IndexExpr, column: Indices, tiling: RowTiling
    ) -> None:
        """The rows of a large table and its slots are scattered in memory, where the hardware cannot predict them."""
        next_row = to_index(context.load(rows, [min_index(position + PREFETCH_DISTANCE, self.shape[0] - 1)]))
        for node in self.group.outputs:
            for offset in range(0, tiling.tile_size * self.lanes, CACHE_LINE_FLOATS):
                context.tensors[node].prefetch([next_row, *column], offset, for_write=True)

    def loop_terms(self, context: KernelContext, row: Indices) -> Iterator[Term]:
        begin, end = (to_index(context.load(self.terms, [row[0] + offset])) for offset in (0, 1))
        field_count = len(self.indices_shape)
        for term in context.builder.loop_range(begin, end):
            start = self.shape[0] + 2 + term * field_count
            *bag, weight = (context.load(self.terms, [start + field]) for field in range(field_count))
            yield list(map(to_index, bag)), weight.bitcast("float32")


class SortByRowKernel(CpuKernel):
    """A stable counting sort, so each row's terms are summed in the order of the batch."""

    def estimate_anchor_cycles(self) -> float:
        return 8 * math.prod(get_shape(self.anchor.inputs[0]))

    def select_partition(self) -> Partition:
        return SERIAL

    def emit_body(self, context: KernelContext) -> None:
        assert isinstance(self.anchor.primitive, SortByRow)
        builder, output, row_count = context.builder, context.tensors[self.anchor], self.anchor.primitive.row_count
        indices, weights = self.anchor.inputs
        extents = list(map(context.get_extent, get_shape(indices)))

        def increment_counter(index: Indices, offset: int) -> Value:
            counter = [clamp_index(context.load(indices, index), row_count) + offset]
            count = output.load(counter)
            output.store(counter, count + 1)
            return count

        for row in builder.loop_range(0, row_count + 2):
            output.store([row], 0)
        for index in builder.loop_grid(extents):
            increment_counter(index, 2)
        # Element r + 1 becomes the start of row r, and advances to its end as the terms are stored.
        for row in builder.loop_range(2, row_count + 1):
            output.store([row], output.load([row]) + output.load([row - 1]))
        for index in builder.loop_grid(extents):
            start = row_count + 2 + to_index(increment_counter(index, 1)) * indices.ndim
            bag = [builder.to_value(coordinate, "int32") for coordinate in index[:-1]]
            for field, value in enumerate([*bag, _load_weight(context, weights, index).bitcast("int32")]):
                output.store([start + field], value)


def _load_weight(context: KernelContext, weights: Node, index: Indices) -> Value:
    return context.load(weights, index if weights.ndim else [])


def _select_tile_size(vector_counts: list[int]) -> int:
    """Prefers a size at which a tile's vectors are at constant offsets from its first."""
    total, last = math.prod(vector_counts), vector_counts[-1]
    for size in range(MAX_TILE_VECTORS, MAX_TILE_VECTORS // 2 - 1, -1):
        if total % size == 0 and (last % size == 0 or size % last == 0):
            return size
    return math.ceil(total / math.ceil(total / MAX_TILE_VECTORS))
