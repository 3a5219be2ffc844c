"""Divides each step's work among the threads in proportion to their speed in the last few steps.

Cores differ in speed on a hybrid processor, and whenever another program runs on a core's sibling hyperthread. Unlike
work stealing, this keeps the ranges contiguous and stable, so weights stay in one core's cache.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from glassnet.backends.cpu.ir.builder import FunctionBuilder, Pointer
from glassnet.backends.cpu.ir.index_expr import IndexExpr, is_less, to_index
from glassnet.backends.cpu.ir.intrinsics import read_clock
from glassnet.backends.cpu.ir.values import Value, select
from glassnet.backends.cpu.ir.vector_math import maximum
from glassnet.backends.cpu.kernels.matmul import MatmulKernel
from glassnet.backends.cpu.kernels.sparse_matmul import SparseRhsMatmulKernel
from glassnet.backends.cpu.layout import CACHE_LINE_BYTES
from glassnet.backends.cpu.passes.schedule import KernelSequence, ParallelRegion

THREAD_STATE_BYTES = 2 * CACHE_LINE_BYTES  # two lines, because the adjacent line is prefetched
SPEED_OFFSET = 2  # float32 elements before a thread's speeds for even and odd steps; the barrier's counter is first
FRACTION_BITS = 16
UNITS_PER_THREAD = 8  # the resolution of the split, below which a difference in speed moves no work
MIN_DIVISIBLE_COUNT = 16  # shards, panels or items; a sequence with fewer is split evenly
MIN_ITEMS_PER_THREAD = 4
MIN_TIMED_CYCLES = 100_000  # per region
MIN_DIVISIBLE_FRACTION = 0.9  # of a region's cycles, so that its time reflects the thread's speed
MIN_SPEED_RATIO = 0.75  # of a step to the average, so that one preemption moves no work
SMOOTHING_CYCLES = 30e6  # the time constant of a speed's moving average


def _count_units(sequence: KernelSequence) -> int:
    """Its shards, panels or items. Two threads that divided one panel would move its weights between their caches."""
    kernel = sequence.kernels[0]
    if sequence.partition.kind == "tiles" and isinstance(kernel, MatmulKernel | SparseRhsMatmulKernel):
        return kernel.panel_count
    return sequence.shard_count or sequence.partition.item_count


def _is_timed(region: ParallelRegion) -> bool:
    cycles = sum(sequence.cycles for sequence in region if _count_units(sequence) >= MIN_DIVISIBLE_COUNT)
    return cycles >= max(MIN_TIMED_CYCLES, MIN_DIVISIBLE_FRACTION * sum(sequence.cycles for sequence in region))


class LoadBalancer:
    """Emits the code of one step. Every thread computes the same boundaries from the published speeds."""

    def __init__(
        self, builder: FunctionBuilder, regions: Sequence[ParallelRegion], states: Pointer, step: IndexExpr
    ) -> None:
        """`states` has `THREAD_STATE_BYTES` per thread, as float32. `step` increases by one with each batch."""
        self._builder, self._states, self._parity = builder, states, step % 2
        self._thread_index, self._thread_count = builder.int_arguments[:2]
        self._timed_regions = list(filter(_is_timed, regions))
        self._elapsed = builder.declare_local(0, "int64")
        thread_index, thread_count = map(builder.to_value, builder.int_arguments[:2])
        self._even_bounds = [((thread_index + offset) << FRACTION_BITS) / thread_count for offset in (0, 1)]
        self._bounds = self._compute_bounds() if self._timed_regions else self._even_bounds

    def split_items(self, sequence: KernelSequence, count: IndexExpr) -> tuple[IndexExpr, IndexExpr]:
        """This thread's (begin, end) among the `count` items or shards of `sequence`."""
        bounds = self._bounds if _count_units(sequence) >= MIN_DIVISIBLE_COUNT else self._even_bounds
        one_half = 2 ** (FRACTION_BITS - 1)
        begin, end = ((bound * self._builder.to_value(count) + one_half) >> FRACTION_BITS for bound in bounds)
        return to_index(begin), to_index(end)

    @contextmanager
    def time_region(self, region: ParallelRegion, architecture: str) -> Iterator[None]:
        """Encloses the kernels of `region`."""
        if region not in self._timed_regions:
            yield
            return
        start = read_clock(self._builder, architecture)
        yield
        self._elapsed.store(self._elapsed.load() + (read_clock(self._builder, architecture) - start))

    def publish_speed(self) -> None:
        """Must precede the step's last barrier. A slower thread may still read the speed for this step's parity."""
        builder, elapsed = self._builder, self._elapsed.load()
        for _ in builder.branch_if(bool(self._timed_regions), is_less(1, self._thread_count), elapsed > 0):
            speed = (self._bounds[1] - self._bounds[0]).astype("float32") / elapsed.astype("float32")
            average = self._states.load(self._get_speed_offset(self._thread_index, self._parity))
            speed = maximum(speed, average * MIN_SPEED_RATIO)
            cycles = sum(sequence.cycles for region in self._timed_regions for sequence in region)
            average = select(average > 0, average + (speed - average) * (cycles / (cycles + SMOOTHING_CYCLES)), speed)
            self._states.store(self._get_speed_offset(self._thread_index, 1 - self._parity), average)

    def _get_speed_offset(self, thread_index: IndexExpr, parity: IndexExpr) -> IndexExpr:
        return thread_index * (THREAD_STATE_BYTES // 4) + SPEED_OFFSET + parity

    def _compute_bounds(self) -> list[Value]:
        """This thread's range as fixed-point fractions. It gets at least one unit, so that its speed stays known."""
        builder, thread_count = self._builder, self._builder.to_value(self._thread_count)
        largest_sequences = (max(region, key=lambda sequence: sequence.cycles) for region in self._timed_regions)
        max_thread_count = min(map(_count_units, largest_sequences)) // MIN_ITEMS_PER_THREAD
        is_enabled = builder.declare_local(thread_count <= max_thread_count)
        total, prefix_sums = builder.declare_local(0), [builder.declare_local(0) for _ in range(2)]
        for peer in builder.loop_range(0, self._thread_count):
            speed = self._states.load(self._get_speed_offset(peer, self._parity))
            is_enabled.store(is_enabled.load() & (speed > 0))
            total.store(total.load() + speed)
            for offset, prefix_sum in enumerate(prefix_sums):
                is_included = builder.to_value(peer) < builder.to_value(self._thread_index + offset)
                prefix_sum.store(select(is_included, total.load(), prefix_sum.load()))
        bounds = []
        for offset, (prefix_sum, even_bound) in enumerate(zip(prefix_sums, self._even_bounds, strict=True)):
            spare_units = prefix_sum.load() / total.load() * (thread_count * (UNITS_PER_THREAD - 1)).astype("float32")
            units = (spare_units + 0.5).astype("int64") + builder.to_value(self._thread_index + offset)
            bound = (units << FRACTION_BITS) / (thread_count * UNITS_PER_THREAD)
            bounds.append(select(is_enabled.load(), bound, even_bound))
        return bounds
