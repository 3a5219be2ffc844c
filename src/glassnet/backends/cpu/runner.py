"""Executes a function on the CPU, with one compiled executable for each class of input shapes."""

from __future__ import annotations

import itertools
import math
import operator
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from glassnet.backends.array import ArrayRunner
from glassnet.backends.cpu.execution_plan import build_execution_plan
from glassnet.backends.cpu.passes.select_algorithms import MAX_SINGLE_ROW_DENSITY, MAX_SPARSE_DENSITY
from glassnet.backends.cpu.runtime.executable import CpuExecutable
from glassnet.backends.cpu.target import select_target
from glassnet.backends.interface import BoundCall, count_bytes
from glassnet.compiler.graph_function import GraphFunction, has_batch_axis
from glassnet.compiler.lowered_primitives import StaticShape
from glassnet.compiler.passes.fold_transposes import fold_transposes
from glassnet.compiler.passes.specialize_shapes import ArgumentSpec, supports_dynamic_batch
from glassnet.graph.node import Array
from glassnet.graph.primitives import BatchMatmul
from glassnet.graph.shapes import BatchSize, require_static_shape, round_up_to_power_of_two
from glassnet.utils.cores import count_usable_cores
from glassnet.utils.locks import create_fork_safe_lock
from glassnet.utils.memory_limits import require_memory

MAX_CACHED_EXECUTABLES = 8
MAX_CACHED_SHAPES = 64 * MAX_CACHED_EXECUTABLES
MAX_EXACT_BATCH_SIZE = 256  # code is specialized for smaller batch sizes; larger ones are rounded up to a power of two
_get_array_shape = operator.attrgetter("shape")


class NativeRunner:
    """The `Runner` of `backend="native"`."""

    def __init__(self, function: GraphFunction, max_thread_count: int | None) -> None:
        self._function, self._max_thread_count = function, max_thread_count
        self._is_batched_input = function.is_batched_input
        self._compile_lock = create_fork_safe_lock()
        self.programs: dict[tuple[object, ...], CpuExecutable] = {}
        # Caches by exact shapes, which are read without the lock.
        self._calls: dict[tuple[StaticShape, ...], BoundCall] = {}
        self._batch_executables: dict[tuple[object, ...], CpuExecutable | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeRunner, (self._function, self._max_thread_count)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        return self.bind_call(arrays)(arrays)

    def bind_call(self, arrays: Sequence[Array]) -> BoundCall:
        shapes = tuple(map(_get_array_shape, arrays))
        return self._calls.get(shapes) or self._create_call(arrays, shapes)

    def run_batches(self, arrays: Sequence[Array], batch_size: int, order: Array | None) -> list[Array]:
        length = len(arrays[self._is_batched_input.index(True)])
        sample_count = length if order is None else len(order)
        specs = self._function.get_result_specs(sample_count, batch_size)
        require_memory(count_bytes(specs), f"Storing the outputs for {sample_count:,} samples", "Pass fewer samples.")
        results = [np.empty(*spec) for spec in specs]
        contiguous_arrays = [np.ascontiguousarray(array) for array in arrays]
        capacity = batch_size
        if batch_size > MAX_EXACT_BATCH_SIZE:
            capacity = round_up_to_power_of_two(min(batch_size, max(length, sample_count)))
        start = 0
        while start < sample_count:
            size = min(batch_size, sample_count - start)
            shapes = self._function.replace_batch_size(map(_get_array_shape, arrays), size)
            key = *shapes, capacity
            executable = self._batch_executables.get(key) or self._get_executable(arrays, shapes, capacity, True)
            self._batch_executables[key] = executable
            outputs = zip(self._function.outputs, results, strict=True)
            out_views = [result[start if has_batch_axis(node) else start // batch_size :] for node, result in outputs]
            if executable is None:  # possibly only for a smaller last batch, after the others have updated variables
                indices = np.arange(start, sample_count) if order is None else order[start:]
                array_results = ArrayRunner(self._function).run_batches(arrays, batch_size, indices)
                for view, result in zip(out_views, array_results, strict=True):
                    view[...] = result
                break
            with executable.lock:
                thread_count, max_batch_count = executable.tuner.select_call_size()
                batch_count = min(max_batch_count, (sample_count - start) // size)
                stop = start + batch_count * size
                indices = np.arange(start, stop) if order is None else order[start:stop]
                start_time = time.perf_counter()
                executable.run([indices, *contiguous_arrays, *out_views], stop - start, size, thread_count)
                if size == min(batch_size, length):
                    executable.tuner.record_timing(thread_count, batch_count, time.perf_counter() - start_time)
            start = stop
        return results

    def _create_call(self, arrays: Sequence[Array], shapes: tuple[StaticShape, ...]) -> BoundCall:
        node_shapes, outputs = self._function.infer_shapes(shapes), self._function.outputs
        output_specs = [(require_static_shape(node_shapes[node]), np.dtype(node.dtype)) for node in outputs]
        require_memory(count_bytes(output_specs), "Storing the outputs", "Pass fewer samples.")
        batch_shapes = list(itertools.compress(shapes, self._is_batched_input))
        batch_size = batch_shapes[0][0] if batch_shapes else 1
        # The batch axis is never vectorized, so long 1-D inputs need code for their static length.
        is_static = batch_size > MAX_EXACT_BATCH_SIZE and all(len(shape) == 1 for shape in batch_shapes)
        capacity = 1 if is_static else round_up_to_power_of_two(batch_size)
        executable = self._get_executable(arrays, shapes, capacity, is_batched=False)
        call = executable.bind_call(arrays, output_specs, batch_size) if executable else ArrayRunner(self._function).run
        self._calls[shapes] = call
        return call

    def _get_executable(
        self, arrays: Sequence[Array], shapes: Sequence[StaticShape], capacity: int, is_batched: bool
    ) -> CpuExecutable | None:
        """For batch sizes up to `capacity` if the function supports it, else for `shapes`. None if a node is empty."""
        if len(self._calls) + len(self._batch_executables) >= MAX_CACHED_SHAPES:
            self._clear_shape_caches()
        if any(0 in shape for shape in self._function.infer_shapes(shapes).values()):
            return None
        dynamic_shapes = self._function.replace_batch_size(shapes, BatchSize(capacity))
        batch_sizes = {shape[0] for shape in itertools.compress(shapes, self._is_batched_input)}
        may_be_dynamic = len(batch_sizes) == 1 and capacity > 1
        is_compiled = (repr(list(dynamic_shapes)), is_batched) in self.programs
        if may_be_dynamic and (is_compiled or supports_dynamic_batch(fold_transposes(self._function), dynamic_shapes)):
            shapes = dynamic_shapes
        key = repr(list(shapes)), is_batched
        with self._compile_lock:
            if key not in self.programs:
                if len(self.programs) >= MAX_CACHED_EXECUTABLES:
                    self.programs.clear()
                    self._clear_shape_caches()
                arguments = [
                    ArgumentSpec(shape, is_batched and has_axis, _estimate_density(array))
                    for shape, has_axis, array in zip(shapes, self._is_batched_input, arrays, strict=True)
                ]
                # Only stacks are partitioned to suit the threads, and counting the cores takes a slow import.
                has_stacks = self._function.contains_primitive(BatchMatmul)
                thread_count = (self._max_thread_count or count_usable_cores()) if has_stacks else 1
                plan = build_execution_plan(self._function, arguments, select_target(), thread_count)
                self.programs[key] = CpuExecutable(plan, self._max_thread_count)
            return self.programs[key]

    def _clear_shape_caches(self) -> None:
        self._calls.clear()
        self._batch_executables.clear()


def _estimate_density(array: Array) -> float:
    """The fraction of nonzero elements, rounded up to one of three levels so that similar data reuses the same code."""
    if math.prod(array.shape[1:]) < 16:  # too few features for a sparse kernel
        return 1
    subsample = array[:: max(1, len(array) // 64)]
    density = np.count_nonzero(subsample) / subsample.size
    return next(level for level in (MAX_SPARSE_DENSITY, MAX_SINGLE_ROW_DENSITY, 1) if density <= level)
