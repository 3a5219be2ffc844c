"""Lowers an execution plan to LLVM modules: one function per kernel, and the entry point that calls them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from glassnet.backends.cpu.codegen.entry_point import BARRIER_NAME, ENTRY_POINT_NAME, EntryPointEmitter, emit_barrier
from glassnet.backends.cpu.execution_plan import ExecutionPlan
from glassnet.backends.cpu.ir.assembly import IrFunction, format_module
from glassnet.backends.cpu.ir.builder import FunctionBuilder
from glassnet.backends.cpu.kernels.base import SERIAL, CpuKernel, KernelContext
from glassnet.backends.cpu.layout import TensorRef, UnpaddedTensorRef

MAX_MODULE_CHARACTERS = 15_000  # of IR, which compile in a few hundredths of a second
COLD_CALL_CYCLES = 10  # by which a kernel call is slower if the entry point is cold
MAX_COLD_FRACTION = 0.005  # of a plan's cycles, which its cold kernels may take in total


@dataclass(frozen=True)
class IrModule:
    text: str
    is_cold: bool  # whether the run time is negligible, so that LLVM's fast instruction selector suffices
    is_entry_point: bool = False


def emit_modules(plan: ExecutionPlan) -> Iterator[IrModule]:
    """Emits small modules: each is compiled by one thread, which does not handle Ctrl-C meanwhile."""
    function_names = {kernel: f"{type(kernel).__name__}{index}" for index, kernel in enumerate(plan.kernels)}
    kernels = sorted(function_names, key=lambda kernel: kernel.cycles)
    cumulative_cycles = list(itertools.accumulate((kernel.cycles for kernel in kernels), initial=0))
    max_cold_cycles = MAX_COLD_FRACTION * cumulative_cycles[-1]
    cold_count = sum(cycles < max_cold_cycles for cycles in cumulative_cycles[1:])
    yield from _emit_kernel_modules(kernels[cold_count:][::-1], function_names, plan, is_cold=False)
    yield from _emit_kernel_modules(kernels[:cold_count], function_names, plan, is_cold=True)
    entry_point = {ENTRY_POINT_NAME: EntryPointEmitter(plan, function_names).emit_function()}
    is_cold = COLD_CALL_CYCLES * len(kernels) < max_cold_cycles
    yield IrModule(format_module(entry_point, plan.target.triple), is_cold, is_entry_point=True)
    yield _create_module({BARRIER_NAME: emit_barrier(plan.target.architecture)}, plan, is_cold=False)


def _emit_kernel_modules(
    kernels: Sequence[CpuKernel], function_names: dict[CpuKernel, str], plan: ExecutionPlan, is_cold: bool
) -> Iterator[IrModule]:
    """Equal kernels, such as those of layers with equal shapes, get one name in `function_names`."""
    functions: dict[str, IrFunction] = {}
    names_by_key: dict[str | IrFunction, str] = {}  # by description, which saves emitting the IR, and by that IR
    for kernel in kernels:
        name, description = function_names[kernel], plan.describe_kernel(kernel)
        if description in names_by_key:
            function_names[kernel] = names_by_key[description]
            continue
        function = _emit_kernel(kernel, plan, is_cold)
        function_names[kernel] = names_by_key[description] = names_by_key.setdefault(function, name)
        if function_names[kernel] == name:
            functions[name] = function
        if sum(len(function.body) for function in functions.values()) > MAX_MODULE_CHARACTERS:
            yield _create_module(functions, plan, is_cold)
            functions = {}
    if functions:
        yield _create_module(functions, plan, is_cold)


def _create_module(functions: dict[str, IrFunction], plan: ExecutionPlan, is_cold: bool) -> IrModule:
    return IrModule(format_module(functions, plan.target.triple), is_cold)


def _emit_kernel(kernel: CpuKernel, plan: ExecutionPlan, is_cold: bool) -> IrFunction:
    buffers = plan.get_kernel_buffers(kernel)
    builder = FunctionBuilder(len(buffers) + len(kernel.extra_pointers), 5)
    tensors = {
        buffer: (TensorRef if buffer.layout.slot is None else UnpaddedTensorRef)(builder, pointer, buffer.layout)
        for buffer, pointer in zip(buffers, builder.pointer_arguments, strict=False)
    }
    output_buffers = [plan.buffer_by_node[node] for node in kernel.group.outputs]
    for buffer, pointer in zip(buffers, builder.pointer_arguments, strict=False):
        if not buffer.layout.shape and buffer not in output_buffers:
            builder.invariant_pointers.add(pointer)
    begin, end, batch_size, shard_index, chunk_index = builder.int_arguments
    context = KernelContext(
        builder,
        {node: tensors[plan.buffer_by_node[node]] for node in kernel.accessed_nodes},
        dict(zip(kernel.extra_pointers, builder.pointer_arguments[len(buffers) :], strict=True)),
        0 if kernel.partition == SERIAL else begin,
        1 if kernel.partition == SERIAL else end,
        batch_size,
        shard_index,
        builder.to_value(chunk_index, "bool"),
        is_cold,
    )
    kernel.emit_body(context)
    return builder.finish_function()
