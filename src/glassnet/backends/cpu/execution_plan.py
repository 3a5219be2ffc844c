"""The compilation pipeline, and its result: everything that code generation and memory allocation need."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from glassnet.backends.cpu.kernels import create_kernel
from glassnet.backends.cpu.kernels.base import CpuKernel
from glassnet.backends.cpu.kernels.gather_scatter import CheckIndicesKernel, is_narrow_gather
from glassnet.backends.cpu.layout import CACHE_LINE_BYTES
from glassnet.backends.cpu.passes.alias_io import alias_io
from glassnet.backends.cpu.passes.assign_buffers import Buffer, assign_buffers
from glassnet.backends.cpu.passes.fuse_copies import fuse_copies
from glassnet.backends.cpu.passes.lower_row_updates import lower_row_updates
from glassnet.backends.cpu.passes.partition_stacks import partition_stacks
from glassnet.backends.cpu.passes.precompute_weights import precompute_tables, precompute_weights
from glassnet.backends.cpu.passes.schedule import ParallelRegion, schedule_kernels
from glassnet.backends.cpu.passes.select_algorithms import select_algorithms
from glassnet.backends.cpu.passes.share_buffers import Allocation, share_buffers
from glassnet.backends.cpu.primitives import round_up
from glassnet.backends.cpu.target import CpuTarget
from glassnet.compiler.graph_function import GraphFunction
from glassnet.compiler.lowered_primitives import BroadcastTo, get_shape, is_elementwise, is_inline
from glassnet.compiler.passes.fold_batch_norm import fold_batch_norm
from glassnet.compiler.passes.fold_transposes import fold_transposes
from glassnet.compiler.passes.fuse_ops import fuse_ops
from glassnet.compiler.passes.insert_index_checks import insert_index_checks
from glassnet.compiler.passes.simplify import simplify
from glassnet.compiler.passes.specialize_shapes import ArgumentSpec, specialize_shapes
from glassnet.graph.node import Constant, Node, Variable
from glassnet.graph.primitives import Leaf
from glassnet.utils.locks import cached_property


@dataclass(frozen=True)
class ExecutionPlan:
    """`str(plan)` includes everything that the generated code depends on, so it is also the cache key."""

    target: CpuTarget
    regions: Sequence[ParallelRegion]
    buffer_by_node: Mapping[Node, Buffer]
    allocations: Mapping[Buffer, Allocation]
    updated_variables: Sequence[Variable]
    io_array_count: int  # the caller's inputs and outputs

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(self.buffer_by_node.values()))

    @property
    def kernels(self) -> list[CpuKernel]:
        return [kernel for region in self.regions for sequence in region for kernel in sequence.kernels]

    @property
    def checking_region_count(self) -> int:
        """The number of regions up to the last index check. They update no variable."""
        checking_regions = [
            index
            for index, region in enumerate(self.regions)
            if any(isinstance(kernel, CheckIndicesKernel) for sequence in region for kernel in sequence.kernels)
        ]
        return max(checking_regions, default=-1) + 1

    @property
    def scratch_bytes(self) -> int:
        """Per thread."""
        return round_up(4 * max((kernel.scratch_size for kernel in self.kernels), default=0) + 1, 2 * CACHE_LINE_BYTES)

    def get_kernel_buffers(self, kernel: CpuKernel) -> list[Buffer]:
        return list(dict.fromkeys(self.buffer_by_node[node] for node in kernel.accessed_nodes))

    def describe_kernel(self, kernel: CpuKernel) -> str:
        """The part of `str(plan)` that the kernel's code depends on, with its buffers named by argument index."""
        buffers = self.get_kernel_buffers(kernel)
        names = {node: f"b{buffers.index(self.buffer_by_node[node])}" for node in kernel.accessed_nodes}
        layouts = [self._layout_texts[buffer] for buffer in buffers]
        return "\n".join([str(kernel.partition), *layouts, *_format_kernel(kernel, names)])

    @cached_property
    def _layout_texts(self) -> dict[Buffer, str]:
        return {buffer: str(buffer.layout) for buffer in self.buffers}

    def __str__(self) -> str:
        buffer_names = {buffer: f"b{index}" for index, buffer in enumerate(self.buffers)}
        node_names = {node: buffer_names[buffer] for node, buffer in self.buffer_by_node.items()}
        lines = [f"{self.target}, {self.io_array_count} arrays"]
        for buffer, name in buffer_names.items():
            lines.append(f"{name}: {self._layout_texts[buffer]}, chunk_size={buffer.chunk_size}")
        for region in self.regions:
            for sequence in region:
                lines.append(f"{sequence.partition}, chunk_size={sequence.chunk_size}")
                for kernel in sequence.kernels:
                    lines += _format_kernel(kernel, node_names)
            lines.append("barrier")
        return "\n".join(lines)


def _format_kernel(kernel: CpuKernel, buffer_names: Mapping[Node, str]) -> Iterator[str]:
    yield f"  {type(kernel).__name__} {kernel.shape}, about {kernel.cycles:.0f} cycles"
    if kernel.partition.kind == "stack":
        yield f"    along axis {kernel.stack_axis}"
    group, names = kernel.group, {node: buffer_names[node] for node in kernel.reads}
    for node in [*group.prologue, *([] if group.anchor is None else [group.anchor]), *group.epilogue]:
        # An inline scalar is part of the code, so it must be printed even if the anchor also reads it from a buffer.
        may_inline = is_elementwise(node)
        operands = [_format_inline(x) if may_inline and is_inline(x) else names[x] for x in node.inputs]
        names[node] = f"t{len(names)}"
        destination = f" -> {buffer_names[node]}" if node in group.outputs else ""
        yield f"    {names[node]}: {node.dtype} = {node.primitive!r}({', '.join(operands)}){destination}"


def _format_inline(node: Node) -> str:
    if isinstance(node, Constant):
        return repr(node.value.item())
    return f"{node.primitive!r}({', '.join(map(_format_inline, node.inputs))})"


def build_execution_plan(
    function: GraphFunction, arguments: Sequence[ArgumentSpec], target: CpuTarget, thread_count: int = 1
) -> ExecutionPlan:
    """The plan runs on any number of threads with the same results, and is partitioned to suit `thread_count`."""
    function = specialize_shapes(fold_transposes(insert_index_checks(function)), arguments)
    function = select_algorithms(fold_batch_norm(simplify(function)), target)
    function = lower_row_updates(fuse_copies(precompute_weights(function), target))
    if not any(argument.is_batched for argument in arguments):
        function = alias_io(precompute_tables(function))
    updates: dict[Variable, Node] = {}
    assigned_values: set[Node] = set()
    for variable, value in function.updates.items():
        # Each variable needs a distinct node that a kernel stores.
        needs_copy = isinstance(value.primitive, Leaf) or value in assigned_values
        updates[variable] = Node(BroadcastTo(get_shape(value)), value) if needs_copy else value
        assigned_values.add(value)
    groups = fuse_ops([*function.outputs, *updates.values()], lambda anchor: is_narrow_gather(anchor, target))
    kernels = [create_kernel(group, target) for group in groups]
    partition_stacks(kernels, updates, thread_count)
    regions, in_place_updates = schedule_kernels(kernels, updates, target)
    buffers = assign_buffers(regions, in_place_updates, target)
    allocations = share_buffers(regions, buffers)
    return ExecutionPlan(target, regions, buffers, allocations, list(updates), len(arguments) + len(function.outputs))
