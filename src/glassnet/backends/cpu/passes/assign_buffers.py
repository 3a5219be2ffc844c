"""Assigns a buffer to each node that a kernel reads or stores, with the layout that its kernels require."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from glassnet.backends.cpu.kernels.base import CpuKernel
from glassnet.backends.cpu.kernels.matmul import MatmulKernel
from glassnet.backends.cpu.kernels.reduction import ReduceKernel
from glassnet.backends.cpu.layout import TensorLayout, select_lanes
from glassnet.backends.cpu.passes.schedule import KernelSequence, ParallelRegion
from glassnet.backends.cpu.primitives import AliasedInput, AliasedOutput
from glassnet.backends.cpu.target import CpuTarget
from glassnet.compiler.lowered_primitives import PartialReduction, StaticShape, get_shape
from glassnet.graph.node import Node, Variable

CHUNK_BYTES = 256 * 1024  # that a sequence may write per chunk of samples, so that they stay in the L2 cache
Access = tuple[Node, CpuKernel]


@dataclass(eq=False)
class Buffer:
    node: Node  # the variable, constant or intermediate result that it holds
    layout: TensorLayout
    chunk_size: int = 0  # if nonzero, the buffer is thread-local and holds this many items

    @property
    def nbytes(self) -> int:
        return self.layout.count_bytes(self.chunk_size) if self.layout.slot is None else 0


def assign_buffers(
    regions: Sequence[ParallelRegion], in_place_updates: Mapping[Node, Variable], target: CpuTarget
) -> dict[Node, Buffer]:
    """Returns the buffer of each node, and sets the `chunk_size` of each sequence."""
    sequences = [sequence for region in regions for sequence in region]
    accesses: dict[Node, list[Access]] = defaultdict(list)
    panel_widths: dict[StaticShape, int] = {}
    for kernel in (kernel for sequence in sequences for kernel in sequence.kernels):
        for node in kernel.accessed_nodes:
            accesses[in_place_updates.get(node, node)].append((node, kernel))
        if isinstance(kernel, MatmulKernel) and not kernel.transpose_b and kernel.panel_width < kernel.column_count:
            panel_widths[get_shape(kernel.b)] = kernel.panel_width
    buffers: dict[Node, Buffer] = {}
    for owner, owner_accesses in accesses.items():
        buffer = Buffer(owner, _select_layout(owner, owner_accesses, panel_widths, target))
        buffers.update({node: buffer for node, _ in owner_accesses})
    for sequence in sequences:
        if sequence.partition.kind == "batch":
            sequence.chunk_size = _select_chunk_size(sequence, buffers)
        elif sequence.partition.kind == "stack":
            sequence.chunk_size = 1
        _assign_thread_local_buffers(sequence, buffers, accesses)
    return buffers


def _select_chunk_size(sequence: KernelSequence, buffers: Mapping[Node, Buffer]) -> int:
    """The samples per call of a batch sequence, or 0 for all of a thread's samples."""
    kernels = sequence.kernels
    outputs = [node for kernel in kernels for node in kernel.group.outputs]
    batched_buffers = [buffers[node] for node in outputs if not isinstance(node.primitive, PartialReduction)]
    if not batched_buffers:
        return 0
    sample_bytes = sum(buffer.layout.sample_bytes for buffer in batched_buffers)
    # Each chunk reads all the weights, so a smaller chunk would increase memory traffic.
    weight_bytes = sum(buffers[kernel.b].nbytes for kernel in kernels if isinstance(kernel, MatmulKernel))
    chunk_size = max(max(CHUNK_BYTES, 2 * weight_bytes) // sample_bytes, *(kernel.min_chunk_size for kernel in kernels))
    return chunk_size if chunk_size < sequence.partition.item_count else 0


def _assign_thread_local_buffers(
    sequence: KernelSequence, buffers: Mapping[Node, Buffer], accesses: Mapping[Node, list[Access]]
) -> None:
    """A result that no other sequence accesses needs memory for only one chunk per thread."""
    kernels = set(sequence.kernels)
    for kernel in sequence.kernels:
        for node in kernel.group.outputs:
            buffer = buffers[node]
            is_persistent = isinstance(buffer.node, Variable) or buffer.layout.slot is not None
            is_sharded = isinstance(node.primitive, PartialReduction)
            is_chunked = buffer.layout.outer_axis == kernel.stack_axis and not is_sharded
            if is_chunked and not is_persistent and all(user in kernels for _, user in accesses[buffer.node]):
                buffer.chunk_size = sequence.chunk_size


def _select_layout(
    owner: Node, accesses: Sequence[Access], panel_widths: Mapping[StaticShape, int], target: CpuTarget
) -> TensorLayout:
    if isinstance(owner.primitive, AliasedInput | AliasedOutput):
        return TensorLayout.from_io_array(owner, owner.primitive.slot)
    shape = get_shape(owner)
    halo, tail_padding = [(0, 0)] * len(shape), [0] * len(shape)
    for node, kernel in accesses:
        for requested_halo in (requested for halo_node, requested in kernel.halos if halo_node is node):
            for axis, (low, high) in enumerate(requested_halo):
                halo[axis] = max(halo[axis][0], low), max(halo[axis][1], high)
        for axis, padding in enumerate(kernel.tail_paddings.get(node, ())):
            tail_padding[axis] = max(tail_padding[axis], padding)
    # The lookup by shape gives an optimizer's slots the same panels as their weights.
    uses_panels = isinstance(owner, Variable) and all(_supports_panels(kernel, node) for node, kernel in accesses)
    panel_width = panel_widths.get(shape, 0) if uses_panels else 0
    # Each matrix of a stack is contiguous, so that no two threads write to one cache line.
    stack_axes = [kernel.local_axes[node] for node, kernel in accesses if node in kernel.local_axes]
    outer_axis = stack_axes[0] if stack_axes and len(shape) == 3 and not panel_width else 0
    lanes = select_lanes(shape, target)
    return TensorLayout(shape, owner.dtype, lanes, tuple(halo), tuple(tail_padding), panel_width, outer_axis)


def _supports_panels(kernel: CpuKernel, node: Node) -> bool:
    """Whether the kernel accesses the node only in full, aligned vectors."""
    if isinstance(kernel, MatmulKernel):
        return node is not kernel.a
    anchor = kernel.group.anchor
    return anchor is None or isinstance(kernel, ReduceKernel) or (node is not anchor and node not in anchor.inputs)
