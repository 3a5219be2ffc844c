"""The register-tiled microkernel, which does the arithmetic of every matmul and convolution.

A tile of accumulators stays in vector registers during the reduction. Each term adds the outer product of a few
scalars from one operand and a few vectors from the other. Each output is summed in the same order for every tile
shape, so the shape affects the speed but not the rounding.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from glassnet.backends.cpu.ir.builder import FunctionBuilder, Pointer
from glassnet.backends.cpu.ir.index_expr import IndexExpr, Indices, is_less, min_index, ravel_index
from glassnet.backends.cpu.ir.values import Value, multiply_add
from glassnet.backends.cpu.layout import select_lanes
from glassnet.backends.cpu.target import CpuTarget
from glassnet.compiler.lowered_primitives import StaticShape

MIN_ACCUMULATORS = 8  # independent multiply-adds that saturate the FMA units
MAX_TILE_ROWS = 16
UNROLL_FACTOR = 4
MIN_UNROLLED_CYCLES = 5e6
LOAD_COST = 1.15  # relative to a multiply-add; it limits the speed of a tile that is one vector wide

Term = TypeVar("Term")
TileOffset = tuple[int, ...]
TileSums = Mapping[tuple[TileOffset, TileOffset], Value]


@dataclass(frozen=True)
class Microkernel:
    """A tile of `row_shape` scalars along some axes of the output, by `column_shape` vectors along the others."""

    row_shape: StaticShape
    column_shape: StaticShape
    lanes: int

    @property
    def accumulator_count(self) -> int:
        return math.prod(self.row_shape) * math.prod(self.column_shape)

    @property
    def width(self) -> int:
        """The tile's extent along the last axis, in elements."""
        return self.column_shape[-1] * self.lanes

    @property
    def column_offsets(self) -> list[TileOffset]:
        return _list_offsets(self.column_shape)

    def fits_registers(self, target: CpuTarget) -> bool:
        # The operands of the shorter side stay in registers, and those of the longer side stream through one more.
        operand_count = min(math.prod(self.row_shape), math.prod(self.column_shape)) + 1
        return self.accumulator_count + operand_count <= target.register_count

    def estimate_cycles(self, rows: Sequence[int], columns: Sequence[int]) -> float:
        """The multiply-adds and loads of one term, for an output of shape `rows` by `columns` vectors."""
        sizes = zip([*rows, *columns], self.row_shape + self.column_shape, strict=True)
        tile_count = math.prod(math.ceil(size / tile_size) for size, tile_size in sizes)
        fma_cycles: float = max(self.accumulator_count, MIN_ACCUMULATORS)
        if math.prod(self.row_shape) > 1:
            fma_cycles = max(fma_cycles, LOAD_COST * (math.prod(self.row_shape) + math.prod(self.column_shape)))
        return tile_count * (fma_cycles + 0.25 * math.prod(self.row_shape) + 0.6 * math.prod(self.column_shape) + 1)

    def emit_accumulation(
        self,
        builder: FunctionBuilder,
        terms: Iterable[Term],
        load_scalar: Callable[[Term, TileOffset], Value],
        load_vector: Callable[[Term, TileOffset], Value],
        load_initial: Callable[[TileOffset, TileOffset], Value] | None = None,
    ) -> TileSums:
        """Σ load_scalar(term, i)·load_vector(term, j) over the loop `terms`, for each row i and column j."""
        rows, columns = _list_offsets(self.row_shape), self.column_offsets
        zero = builder.build_constant(0, lanes=self.lanes)
        sums = {
            (i, j): builder.declare_local(load_initial(i, j) if load_initial else zero) for i in rows for j in columns
        }
        offsets = list(sums) if len(rows) >= len(columns) else [(i, j) for j in columns for i in rows]
        for term in terms:
            scalars: dict[TileOffset, Value] = {}
            vectors: dict[TileOffset, Value] = {}
            for i, j in offsets:
                if i not in scalars:
                    scalars[i] = load_scalar(term, i).broadcast(self.lanes)
                if j not in vectors:
                    vectors[j] = load_vector(term, j)
                sums[i, j].store(multiply_add(scalars[i], vectors[j], sums[i, j].load()))
        return {offset: accumulator.load() for offset, accumulator in sums.items()}

    def spill_sums(self, sums: TileSums, memory: Pointer, start: IndexExpr = 0) -> None:
        for (i, j), value in sums.items():
            memory.store(start + self._get_spill_offset(i, j), value)

    def get_spill_loader(self, memory: Pointer, start: IndexExpr) -> Callable[[Indices, Indices], Value]:
        """A `load_initial` function that resumes from the sums that `spill_sums` stored."""
        return lambda i, j: memory.load(start + self._get_spill_offset(i, j), self.lanes)

    def _get_spill_offset(self, i: Indices, j: Indices) -> IndexExpr:
        return ravel_index([*i, *j], self.row_shape + self.column_shape) * self.lanes

    def loop_valid_sums(
        self, builder: FunctionBuilder, sums: TileSums, remaining: Indices, scratch: Pointer | None = None
    ) -> Iterator[tuple[Indices, Value]]:
        """Yields (offset, sum) for the offsets in the tile that are less than `remaining` on every axis.

        With `scratch`, the sums are spilled and reloaded in a loop, so that the caller's code is emitted only once.
        """
        if scratch is not None:
            self.spill_sums(sums, scratch)
            for offset in builder.loop_grid(list(map(min_index, remaining, self.row_shape + self.column_shape))):
                yield offset, scratch.load(self._get_spill_offset(offset, ()), self.lanes)
            return
        for i in _list_offsets(self.row_shape):
            for _ in _branch_if_in_bounds(builder, i, remaining):
                for j in self.column_offsets:
                    for _ in _branch_if_in_bounds(builder, j, remaining[len(i) :]):
                        yield i + j, sums[i, j]

    def loop_output_sums(
        self, builder: FunctionBuilder, sums: TileSums, origin: Indices, output_shape: Indices
    ) -> Iterator[tuple[Indices, Value]]:
        """Yields (index, sum) for the tile at `origin`, clipped to `output_shape`. The last axis counts vectors."""
        for offset, value in self.loop_valid_sums(builder, sums, list(map(operator.sub, output_shape, origin))):
            yield list(map(operator.add, origin, offset)), value


def loop_unrolled(builder: FunctionBuilder, begin: IndexExpr, end: IndexExpr, cycles: float) -> Iterator[IndexExpr]:
    """Loops over a tile's terms, several per iteration if its kernel takes enough `cycles` to justify the longer code.

    That is faster while another hardware thread shares the core's instruction dispatch.
    """
    factor = UNROLL_FACTOR if cycles >= MIN_UNROLLED_CYCLES else 1
    remainder_begin = begin + (end - begin) // factor * factor
    for first_term in builder.loop_range(begin, remainder_begin, factor):
        yield from (first_term + offset for offset in range(factor))
    yield from builder.loop_range(remainder_begin, end)


def _branch_if_in_bounds(builder: FunctionBuilder, offset: TileOffset, bounds: Indices) -> Iterator[None]:
    return builder.branch_if(*(is_less(i, bound) for i, bound in zip(offset, bounds, strict=False) if i))


def _list_offsets(shape: StaticShape) -> list[TileOffset]:
    return list(itertools.product(*map(range, shape)))


def list_tile_shapes(shape: Sequence[int], max_size: int) -> list[StaticShape]:
    """All shapes that fit within `shape` and have at most `max_size` elements."""
    candidates = itertools.product(*(range(1, min(size, max_size) + 1) for size in shape))
    return [candidate for candidate in candidates if math.prod(candidate) <= max_size]


def select_microkernel(
    rows: Sequence[int], columns: Sequence[int], lanes: int, target: CpuTarget, must_divide_columns: bool = False
) -> Microkernel:
    """The microkernel with the fewest estimated cycles for an output of shape `rows` by `columns` vectors."""
    candidates = (
        Microkernel(row_shape, column_shape, lanes)
        for column_shape in list_tile_shapes(columns, 12)
        if not (must_divide_columns and columns[-1] % column_shape[-1])
        for row_shape in list_tile_shapes(rows, min(MAX_TILE_ROWS, target.register_count // math.prod(column_shape)))
    )
    return min(filter_by_registers(candidates, target), key=lambda tile: tile.estimate_cycles(rows, columns))


def filter_by_registers(candidates: Iterable[Microkernel], target: CpuTarget) -> list[Microkernel]:
    return [tile for tile in candidates if tile.fits_registers(target)]


def list_panel_microkernels(panel_width: int, lanes: int, target: CpuTarget) -> list[Microkernel]:
    """The microkernels of every height that are one panel wide and fit in the registers."""
    candidates = (Microkernel((height,), (panel_width // lanes,), lanes) for height in range(1, MAX_TILE_ROWS + 1))
    return filter_by_registers(candidates, target)


def select_panel_width(column_count: int, target: CpuTarget) -> int:
    """It depends only on `column_count`, so that all kernels that use a weight matrix agree on its layout."""
    lanes = select_lanes((column_count,), target)
    row_count = 720  # large and divisible by most tile heights, so that partial tiles hardly affect the choice
    return select_microkernel([row_count], [math.ceil(column_count / lanes)], lanes, target).width
