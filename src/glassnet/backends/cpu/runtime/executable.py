"""A compiled execution plan together with its buffers."""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
import threading
from collections.abc import Sequence

import numpy as np

from glassnet.backends.cpu.codegen.entry_point import COUNTER_STRIDE, TableSlot
from glassnet.backends.cpu.execution_plan import ExecutionPlan
from glassnet.backends.cpu.layout import CACHE_LINE_BYTES, BufferView
from glassnet.backends.cpu.passes.precompute_weights import PrecomputedWeight
from glassnet.backends.cpu.primitives import round_up
from glassnet.backends.cpu.private_apis import get_data_address
from glassnet.backends.cpu.runtime.jit import load_module
from glassnet.backends.cpu.runtime.thread_tuner import ThreadTuner
from glassnet.backends.interface import ArraySpec, BoundCall, count_bytes
from glassnet.compiler.passes.insert_index_checks import INDEX_ERROR_MESSAGE
from glassnet.graph.node import Array, Constant, Variable
from glassnet.utils.cores import count_usable_cores
from glassnet.utils.locks import create_fork_safe_lock
from glassnet.utils.memory_limits import require_memory
from glassnet.utils.thread_pool import run_in_parallel

MIN_BATCH_CYCLES_PER_THREAD = 60_000  # with fewer, barriers and cache misses cost more than a thread saves
MIN_CALL_CYCLES_PER_THREAD = 500_000  # to amortize waking a worker
HUGE_PAGE_BYTES = 2**21
MAX_STAGED_BYTES = 2**15  # of inputs and outputs; copying fewer is faster than looking up their addresses
_NO_SAMPLE_INDICES = np.empty(0, np.int64)


class CpuExecutable:
    """Variables stay in its buffers between calls, and are copied out on demand. `lock` guards buffers and `tuner`."""

    def __init__(self, plan: ExecutionPlan, max_thread_count: int | None) -> None:
        self.plan = plan
        self.cycles = sum(kernel.cycles for kernel in plan.kernels)
        thread_limit = int(self.cycles // MIN_BATCH_CYCLES_PER_THREAD)
        self.thread_count = min(thread_limit, max_thread_count or count_usable_cores()) if thread_limit > 1 else 1
        self.tuner = ThreadTuner(self.thread_count, self.cycles)
        self.lock = create_fork_safe_lock()
        self._barrier_generation = 0

        buffers, allocations = plan.buffers, list(dict.fromkeys(plan.allocations.values()))
        # The attribute keeps the memory alive, since the pointer table holds only addresses.
        self._memory_blocks = counters, error_flag, scratch, *blocks = allocate_blocks(
            [8 * COUNTER_STRIDE * self.thread_count, 8, plan.scratch_bytes * self.thread_count]
            + [shared.nbytes * (self.thread_count if shared.is_thread_local else 1) for shared in allocations]
        )
        block_by_allocation = dict(zip(allocations, blocks, strict=True))
        buffer_blocks = [block_by_allocation[plan.allocations[buffer]] for buffer in buffers]
        self._module = load_module(plan)
        self._index_error_flag = error_flag.view(np.int64)
        addresses = [get_data_address(counters), _get_yield_address(), *map(get_data_address, [error_flag, scratch])]
        addresses += [0] * (1 + plan.io_array_count) + list(map(get_data_address, buffer_blocks))
        self._table = (ctypes.c_size_t * len(addresses))(*addresses)
        self._table_address = ctypes.addressof(self._table)
        self._per_call_slots = slice(int(TableSlot.SAMPLE_INDICES), len(TableSlot) + plan.io_array_count)

        self._views: dict[Variable | PrecomputedWeight, BufferView] = {}
        for buffer, block in zip(buffers, buffer_blocks, strict=True):
            if isinstance(buffer.node, Constant):
                BufferView(buffer.layout, block).write_array(buffer.node.value)
            elif isinstance(buffer.node, Variable | PrecomputedWeight):
                self._views[buffer.node] = BufferView(buffer.layout, block)
        self._versions = dict.fromkeys(self._views, 0)
        self._fetch_callbacks = {
            variable: functools.partial(_fetch_value, self.lock, self._views[variable], self.thread_count)
            for variable in plan.updated_variables
        }
        self._checks_indices = plan.checking_region_count > 0

    def run(self, arrays: Sequence[Array], sample_count: int, batch_size: int, max_thread_count: int) -> None:
        """Executes the plan once per batch. `arrays` are the sample indices, inputs and outputs, all C-contiguous."""
        batch_count = -(-sample_count // batch_size)
        thread_count = self._limit_thread_count(max_thread_count, batch_count)
        with self.lock:
            self._load_variables()
            self._index_error_flag[0] = 0  # an interrupted call may have left it set
            self._table[self._per_call_slots] = list(map(get_data_address, arrays))
            arguments = thread_count, sample_count, batch_size, self._barrier_generation
            self._barrier_generation += batch_count * len(self.plan.regions)
            try:
                if thread_count == 1:
                    self._module.entry_point(self._table_address, 0, *arguments)
                else:
                    run_in_parallel([self._create_task(index, *arguments) for index in range(thread_count)])
            finally:
                self._publish_updates()
            if self._index_error_flag[0]:
                raise IndexError(INDEX_ERROR_MESSAGE)

    def bind_call(self, inputs: Sequence[Array], output_specs: Sequence[ArraySpec], batch_size: int) -> BoundCall:
        """A function that runs one batch, on arrays with the shapes and dtypes of `inputs`, and returns new arrays."""

        def call_directly(arrays: Sequence[Array]) -> list[Array]:
            results = [np.empty(*spec) for spec in output_specs]
            io_arrays = [_NO_SAMPLE_INDICES, *map(np.ascontiguousarray, arrays), *results]
            self.run(io_arrays, batch_size, batch_size, self.thread_count)
            return results

        specs = [*((array.shape, array.dtype) for array in inputs), *output_specs]
        is_parallel = self._limit_thread_count(self.thread_count, 1) > 1
        if self._checks_indices or is_parallel or count_bytes(specs) >= MAX_STAGED_BYTES:
            return call_directly
        staging_arrays = [np.empty(*spec) for spec in specs]
        return self._bind_staged_call(staging_arrays[: len(inputs)], staging_arrays[len(inputs) :], batch_size)

    def _bind_staged_call(self, staged_inputs: list[Array], staged_outputs: list[Array], batch_size: int) -> BoundCall:
        """A single-threaded call that copies through staging arrays, whose addresses are in a fixed pointer table."""
        table = type(self._table)(*self._table)
        table[self._per_call_slots] = list(map(get_data_address, [_NO_SAMPLE_INDICES, *staged_inputs, *staged_outputs]))
        thread_index, thread_count, barrier_generation = 0, 1, 0
        arguments = map(ctypes.c_int64, [thread_index, thread_count, batch_size, batch_size, barrier_generation])
        run_entry_point = functools.partial(self._module.entry_point, table, *arguments)

        def call_staged(arrays: Sequence[Array]) -> list[Array]:
            with self.lock:
                if self._views:
                    self._load_variables()
                for staged_input, array in zip(staged_inputs, arrays):  # noqa: B905
                    staged_input[...] = array
                try:
                    run_entry_point()
                finally:
                    if self._fetch_callbacks:
                        self._publish_updates()
                return list(map(np.ndarray.copy, staged_outputs))

        return call_staged

    def _limit_thread_count(self, max_thread_count: int, batch_count: int) -> int:
        return min(max_thread_count, int(self.cycles * batch_count // MIN_CALL_CYCLES_PER_THREAD)) or 1

    def _load_variables(self) -> None:
        for variable, loaded_version in self._versions.items():
            if variable.version != loaded_version:
                version = variable.version  # read first, since another thread may assign during the copy
                self._views[variable].write_array(variable.value)
                self._versions[variable] = version

    def _publish_updates(self) -> None:
        for variable, fetch_value in self._fetch_callbacks.items():
            variable.set_lazy_value(fetch_value)
            self._versions[variable] = variable.version

    def _create_task(self, *arguments: int) -> functools.partial[None]:
        task = functools.partial(self._module.entry_point, self._table_address, *arguments)
        # A worker may still be in the last barrier when the caller drops its reference to this object.
        task.__dict__["executable"] = self
        return task


@functools.cache
def _get_yield_address() -> int:
    """The address of the system function that yields the calling thread's core."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _fetch_value(lock: threading.RLock, view: BufferView, max_thread_count: int) -> Array:
    with lock:
        return view.read_array(max_thread_count)


def allocate_blocks(byte_counts: Sequence[int]) -> list[Array]:
    """Zeroed uint8 arrays in one arena, for which NumPy requests huge pages if it is large."""
    # The gap prevents false sharing between threads, and cache-set conflicts between buffers of equal size.
    strides = [round_up(byte_count, CACHE_LINE_BYTES) + 3 * CACHE_LINE_BYTES for byte_count in byte_counts]
    alignment = HUGE_PAGE_BYTES if sum(strides) > HUGE_PAGE_BYTES // 8 else CACHE_LINE_BYTES
    require_memory(sum(strides), "The compiled function", "Use a smaller batch size or a smaller network.")
    arena = np.zeros(sum(strides) + 2 * alignment, np.uint8)
    starts = itertools.accumulate(strides, initial=-get_data_address(arena) % alignment)
    return [arena[start : start + byte_count] for start, byte_count in zip(starts, byte_counts, strict=False)]
