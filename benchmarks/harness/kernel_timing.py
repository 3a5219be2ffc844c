"""Times the kernels of a compiled training step where they run, and measures the processor's peak rate."""

import ctypes
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np

from glassnet.backends.cpu.codegen.entry_point import ENTRY_POINT_NAME, EntryPointEmitter
from glassnet.backends.cpu.codegen.module import IrModule
from glassnet.backends.cpu.ir.assembly import format_module
from glassnet.backends.cpu.ir.builder import FunctionBuilder, Pointer
from glassnet.backends.cpu.ir.values import multiply_add
from glassnet.backends.cpu.runtime import executable, object_files
from glassnet.backends.cpu.runtime.jit import JitModule
from glassnet.backends.cpu.target import select_target

PEAK_ITERATION_COUNT = 2_000_000  # a few milliseconds
_CALLBACK_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)


class PeakMeter:
    """Runs a loop of independent vector multiply-adds that accesses no memory."""

    def __init__(self, thread_count):
        target, builder = select_target(), FunctionBuilder(1, 5)
        memory, lanes, sum_count = Pointer(builder, builder.pointer_arguments[0], "float32"), target.lanes, 12
        factor = memory.load(0, lanes)
        sums = [builder.declare_local(memory.load(index * lanes, lanes)) for index in range(sum_count)]
        for _ in builder.loop_range(0, PEAK_ITERATION_COUNT):
            for total in sums:
                total.store(multiply_add(total.load(), factor, factor))
        for index, total in enumerate(sums):
            memory.store(index * lanes, total.load())
        module = IrModule(format_module({ENTRY_POINT_NAME: builder.finish_function()}, target.triple), is_cold=False)
        object_file = object_files._compile_module(module, object_files.create_target_machine(target))
        self._module = JitModule([object_file], target)
        self._arrays = list(np.zeros((thread_count, sum_count * lanes), np.float32))

    def measure_flop_rate(self):
        """The sum over concurrent threads, in operations per second."""
        with ThreadPoolExecutor(len(self._arrays)) as pool:
            return sum(pool.map(self._measure_thread, self._arrays))

    def _measure_thread(self, array):
        start = time.perf_counter()
        self._module.entry_point(array.ctypes.data, 0, 0, 0, 0, 0)
        return 2 * array.size * PEAK_ITERATION_COUNT / (time.perf_counter() - start)


class SequenceTimer:
    """Inside the context, code is compiled with a call to Python before and after each kernel sequence."""

    def __init__(self):
        self.sequences, self._timestamps = [], defaultdict(list)
        self._callback = _CALLBACK_TYPE(lambda *key: self._timestamps[key].append(time.perf_counter()))
        emit_sequence, address = EntryPointEmitter._emit_sequence, ctypes.cast(self._callback, ctypes.c_void_p).value

        def emit_timed_sequence(emitter, sequence):
            arguments = f"i64 {len(self.sequences)}, {emitter.thread_index.to_value().typed_operand}"
            call = f"call void inttoptr (i64 {address} to ptr)({arguments})"
            self.sequences.append(sequence)
            emitter.builder.writer.emit_statement(call)
            emit_sequence(emitter, sequence)
            emitter.builder.writer.emit_statement(call)

        def load_uncached_module(plan):
            """The callback's address is valid only in this process."""
            return JitModule(object_files.compile_plan(plan), plan.target)

        self._patches = [
            patch.object(EntryPointEmitter, "_emit_sequence", emit_timed_sequence),
            patch.object(executable, "load_module", load_uncached_module),
            patch.object(executable.ThreadTuner, "record_timing"),  # so that the thread count stays fixed
        ]

    def __enter__(self):
        for active_patch in self._patches:
            active_patch.start()
        return self

    def __exit__(self, *exception_info):
        for active_patch in self._patches:
            active_patch.stop()

    def pop_seconds(self):
        """Maps each sequence to its slowest thread's time in the last step."""
        seconds = defaultdict(float)
        for (index, _), (*_, start, end) in self._timestamps.items():
            seconds[self.sequences[index]] = max(seconds[self.sequences[index]], end - start)
        self._timestamps.clear()
        return seconds
