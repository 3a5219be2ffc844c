"""The function that every thread runs. It calls a plan's kernels, with a barrier after each parallel region.

    run(pointer_table, thread_index, thread_count, sample_count, batch_size, barrier_generation)

executes the plan once per batch. The table holds the pointers in `TableSlot`, then the caller's arrays, then the
buffers. Barriers are numbered from `barrier_generation` + 1. The code contains no address and no thread count.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator

from glassnet.backends.cpu.codegen.load_balancing import THREAD_STATE_BYTES, LoadBalancer
from glassnet.backends.cpu.execution_plan import ExecutionPlan
from glassnet.backends.cpu.ir import index_expr
from glassnet.backends.cpu.ir.assembly import IrFunction
from glassnet.backends.cpu.ir.builder import FunctionBuilder, Pointer
from glassnet.backends.cpu.ir.index_expr import Condition, IndexExpr, Indices, is_less, to_index
from glassnet.backends.cpu.ir.intrinsics import emit_spin_hint, flush_subnormals
from glassnet.backends.cpu.ir.values import Value
from glassnet.backends.cpu.kernels.base import SERIAL, CpuKernel
from glassnet.backends.cpu.passes.assign_buffers import Buffer
from glassnet.backends.cpu.passes.schedule import KernelSequence
from glassnet.compiler.lowered_primitives import ReadInput, WriteOutput

ENTRY_POINT_NAME, BARRIER_NAME = "run", "barrier"
COUNTER_STRIDE = THREAD_STATE_BYTES // 8  # int64 elements
MAX_SPIN_COUNT = 200  # a few microseconds, after which a waiting thread yields its core


class TableSlot(enum.IntEnum):
    BARRIER_COUNTERS = 0  # per thread, the generation of the last barrier that it reached, and then its speed
    YIELD_FUNCTION = 1  # `sched_yield` or its equivalent
    INDEX_ERROR_FLAG = 2  # set if an index was out of range
    SCRATCH = 3
    SAMPLE_INDICES = 4


def emit_barrier(architecture: str) -> IrFunction:
    """Each thread stores the barrier's generation in its counter, and waits until all counters have reached it."""
    builder = FunctionBuilder(1, 3, may_alias=True)
    writer, (thread_index, thread_count, generation) = builder.writer, builder.int_arguments
    counters = Pointer(builder, _load_table_entry(builder, TableSlot.BARRIER_COUNTERS), "int64")
    local_counter = counters.emit_address(thread_index * COUNTER_STRIDE)
    writer.emit_statement(f"store atomic {generation.to_value().typed_operand}, ptr {local_counter} release, align 8")
    for peer in builder.loop_range(0, thread_count):
        is_waiting, spin_count = builder.declare_local(1, "bool"), builder.declare_local(0, "int64")
        for _ in builder.loop_while(is_waiting):
            address = counters.emit_address(peer * COUNTER_STRIDE)
            counter = writer.emit_result(f"load atomic i64, ptr {address} acquire, align 8")
            is_waiting.store(Value(writer, counter, "int64") < generation.to_value())
            for _ in builder.branch_if(is_waiting.load()):
                emit_spin_hint(builder, architecture)
                spin_count.store(spin_count.load() + 1)
                for _ in builder.branch_if(spin_count.load() > MAX_SPIN_COUNT):
                    writer.emit_statement(f"call void {_load_table_entry(builder, TableSlot.YIELD_FUNCTION)}()")
    return builder.finish_function()


def _load_table_entry(builder: FunctionBuilder, slot: int) -> str:
    address = builder.emit_address(builder.pointer_arguments[0], "ptr", int(slot))
    return builder.writer.emit_result(f"load ptr, ptr {address}")


class EntryPointEmitter:
    """Emits the loop over batches, and in it the parallel regions."""

    def __init__(self, plan: ExecutionPlan, function_names: dict[CpuKernel, str]) -> None:
        self.plan, self.function_names = plan, function_names
        self.builder = FunctionBuilder(1, 5, may_alias=True)
        self.thread_index, self.thread_count = self.builder.int_arguments[:2]
        self.buffer_slots = {
            buffer: len(TableSlot) + (index if buffer.layout.slot is None else buffer.layout.slot)
            for index, buffer in enumerate(plan.buffers, plan.io_array_count)
        }
        self.scratch_bytes, self.checking_region_count = plan.scratch_bytes, plan.checking_region_count

    def emit_function(self) -> IrFunction:
        builder, regions = self.builder, self.plan.regions
        sample_count, max_batch_size, first_generation = builder.int_arguments[2:]
        with flush_subnormals(builder, self.plan.target.architecture):
            batch_count = self._multiply_divide(sample_count + max_batch_size - 1, 1, max_batch_size)
            for batch_index in builder.loop_range(0, batch_count):
                self.batch_index, self.batch_start = batch_index, self._multiply_divide(batch_index, max_batch_size, 1)
                self.batch_size = index_expr.min_index(max_batch_size, sample_count - self.batch_start)
                self._emit_step(first_generation + batch_index * len(regions))
        return builder.finish_function()

    def _emit_step(self, generation: IndexExpr) -> None:
        """`generation` is that of the last barrier before the step."""
        builder, regions = self.builder, self.plan.regions
        states = Pointer(builder, _load_table_entry(builder, TableSlot.BARRIER_COUNTERS), "float32")
        self.balancer = LoadBalancer(builder, regions, states, generation // max(len(regions), 1))
        for region_index, region in enumerate(regions):
            for _ in builder.branch_if(self._should_run_region(region_index)):
                with self.balancer.time_region(region, self.plan.target.architecture):
                    for sequence in region:
                        self._emit_sequence(sequence)
            if region is regions[-1]:
                self.balancer.publish_speed()
            for _ in builder.branch_if(is_less(1, self.thread_count)):
                arguments = [self.thread_index, self.thread_count, generation + region_index + 1]
                builder.call_function(BARRIER_NAME, builder.pointer_arguments, arguments)

    def _should_run_region(self, region_index: int) -> Condition:
        """After an index error, only the regions up to the last check run, so no variable changes."""
        if not 0 < self.checking_region_count <= region_index:
            return True
        flag = Pointer(self.builder, _load_table_entry(self.builder, TableSlot.INDEX_ERROR_FLAG), "int64")
        return flag.load(0).equal(0)

    def _emit_sequence(self, sequence: KernelSequence) -> None:
        for begin, end, shard_index, chunk_index in self._loop_work_ranges(sequence):
            for kernel in sequence.kernels:
                pointers = [self._emit_buffer_pointer(buffer, begin) for buffer in self.plan.get_kernel_buffers(kernel)]
                pointers += [self._emit_extra_pointer(kernel, name) for name in kernel.extra_pointers]
                integers = [begin, end, self.batch_size, shard_index, chunk_index]
                self.builder.call_function(self.function_names[kernel], pointers, integers)

    def _loop_work_ranges(self, sequence: KernelSequence) -> Iterator[Indices]:
        """Loops over this thread's part of a sequence, as (begin, end, shard_index, chunk_index in the shard)."""
        builder, partition, shard_count = self.builder, sequence.partition, sequence.shard_count
        item_count = self.batch_size if partition.is_dynamic else partition.item_count
        if partition == SERIAL:
            yield from ((0, 1, 0, 0) for _ in builder.branch_if(is_less(self.thread_index, 1)))
            return
        thread_range = self.balancer.split_items(sequence, shard_count or item_count)
        if not shard_count:
            yield from ((begin, end, 0, 0) for begin, end, _ in self._loop_chunks(sequence, *thread_range))
            return
        for shard in builder.loop_range(*thread_range):
            for begin, end, chunk in self._loop_chunks(sequence, *self._split_range(item_count, shard, shard_count)):
                yield begin, end, shard, chunk

    def _loop_chunks(self, sequence: KernelSequence, begin: IndexExpr, end: IndexExpr) -> Iterator[Indices]:
        """Loops over equal chunks, as (begin, end, chunk_index). An empty range has one, to reset its partial sums."""
        if not sequence.chunk_size:
            yield begin, end, 0
            return
        chunk_count = index_expr.max_index(index_expr.ceil_divide(end - begin, sequence.chunk_size), 1)
        for chunk_index in self.builder.loop_range(0, chunk_count):
            chunk_begin, chunk_end = self._split_range(end - begin, chunk_index, chunk_count)
            yield begin + chunk_begin, begin + chunk_end, chunk_index

    def _split_range(self, length: IndexExpr, index: IndexExpr, count: IndexExpr) -> tuple[IndexExpr, IndexExpr]:
        """The bounds of subrange `index`, when `range(length)` is split evenly into `count` subranges."""
        return self._multiply_divide(length, index, count), self._multiply_divide(length, index + 1, count)

    def _multiply_divide(self, a: IndexExpr, b: IndexExpr, divisor: IndexExpr) -> IndexExpr:
        """⌊a·b / divisor⌋."""
        return to_index(self.builder.to_value(a) * self.builder.to_value(b) / self.builder.to_value(divisor))

    def _emit_pointer(self, slot: int, offset: IndexExpr, dtype: str = "uint8") -> str:
        return Pointer(self.builder, _load_table_entry(self.builder, slot), dtype).emit_address(offset)

    def _emit_buffer_pointer(self, buffer: Buffer, begin: IndexExpr) -> str:
        """A thread-local buffer is offset by `-begin` items, so that kernels can use the whole tensor's indices."""
        layout = buffer.layout
        offset: IndexExpr = 0
        if buffer.chunk_size:
            thread_stride = self.plan.allocations[buffer].nbytes
            offset = self.thread_index * thread_stride - begin * layout.strides[layout.outer_axis] * layout.itemsize
        return self._emit_pointer(self.buffer_slots[buffer], offset)

    def _emit_extra_pointer(self, kernel: CpuKernel, name: str) -> str:
        if name != "io_array":
            byte_offsets = {"scratch": self.thread_index * self.scratch_bytes, "sample_indices": self.batch_start * 8}
            return self._emit_pointer(TableSlot[name.upper()], byte_offsets.get(name, 0))
        match kernel.anchor.primitive:
            case WriteOutput(slot, is_batched=True):
                offset = self.batch_start * math.prod(kernel.shape[1:])
            case WriteOutput(slot):
                offset = self.batch_index * math.prod(kernel.shape)
            case ReadInput(slot=slot):
                offset = 0
        return self._emit_pointer(len(TableSlot) + slot, offset, kernel.anchor.dtype)
