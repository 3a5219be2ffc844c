"""Partitions batched matmuls, and the kernels around them, along the stack of matrices.

In an ensemble the stack is the members. A thread then runs the forward pass, the backward pass and the update of one
member after another with no barrier, and that member's tensors stay in its cache.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from glassnet.backends.cpu.kernels.base import CpuKernel, Partition
from glassnet.backends.cpu.kernels.embedding import RowSumKernel, SortedEmbeddingBagGrad
from glassnet.backends.cpu.kernels.gather_scatter import GatherKernel
from glassnet.backends.cpu.kernels.io_copy import ReadInputKernel
from glassnet.backends.cpu.kernels.reduction import ReduceKernel
from glassnet.backends.cpu.kernels.strided_matmul import StridedMatmulKernel
from glassnet.backends.cpu.primitives import CopyChain
from glassnet.compiler.lowered_primitives import StridedMatmul, get_shape, is_elementwise
from glassnet.graph.embedding import EmbeddingBag
from glassnet.graph.node import Node, Variable
from glassnet.graph.primitives import Reduce
from glassnet.graph.shapes import BatchSize
from glassnet.graph.traversal import sort_topologically

MIN_LOAD_BALANCE = 0.75  # the mean over the maximum of the threads' matrix counts
# These compute each output element independently, in the order of `loop_indices`.
_INDEXED_KERNEL_CLASSES = CpuKernel, GatherKernel, ReadInputKernel, ReduceKernel


def infer_stack_axes(results: Sequence[Node]) -> dict[Node, int]:
    """For each node that is connected to a batched matmul, the axis that corresponds to its first stack axis."""
    nodes = sort_topologically(results)
    axes: dict[Node, int] = {}
    for node in nodes:
        if isinstance(node.primitive, StridedMatmul):
            axis = node.primitive.output_axes.index(0)
            if get_shape(node)[axis] > 1 and not isinstance(node.shape[axis], BatchSize):
                axes[node] = axis
    for node in [*nodes, *reversed(nodes), *nodes] if axes else ():
        for operand_index, operand in enumerate(node.inputs):
            for axis in range(node.ndim - 1):  # the last axis is vectorized, so it cannot be partitioned
                operand_axis = _map_axis(node, axis, operand_index)
                if operand_axis is None or operand_axis == operand.ndim - 1:
                    continue
                if axes.get(node) == axis:
                    axes.setdefault(operand, operand_axis)
                elif axes.get(operand) == operand_axis:
                    axes.setdefault(node, axis)
    return axes


def partition_stacks(kernels: Sequence[CpuKernel], updates: Mapping[Variable, Node], thread_count: int) -> None:
    """Sets `partition`, `stack_axis` and `local_axes` of the kernels that can run along a stack axis."""
    axes = infer_stack_axes([node for kernel in kernels for node in kernel.group.outputs])
    stack_kernels = []
    for kernel in kernels:
        axis = _select_axis(kernel, axes)
        if axis is not None and _is_balanced(kernel.shape[axis], thread_count):
            kernel.partition, kernel.stack_axis = Partition("stack", kernel.shape[axis]), axis
            stack_kernels.append(kernel)
    # An access is local only along the axis by which the node, or the variable's next value, is written.
    axes |= {node: kernel.stack_axis for kernel in stack_kernels for node in kernel.group.outputs}
    axes |= {variable: axes[value] for variable, value in updates.items() if value in axes}
    for kernel in stack_kernels:
        read_axes = _collect_read_axes(kernel)
        kernel.local_axes = {node: axes[node] for node in kernel.reads if read_axes[node] == {axes.get(node, -1)}}
        kernel.local_axes |= dict.fromkeys(kernel.group.outputs, kernel.stack_axis)


def _select_axis(kernel: CpuKernel, axes: Mapping[Node, int]) -> int | None:
    if isinstance(kernel, StridedMatmulKernel):
        axis = kernel.matmul.output_axes.index(0)
        return axis if axes.get(kernel.anchor) == axis else None
    if isinstance(kernel, RowSumKernel):
        return 1 if axes.get(kernel.anchor) == 1 and _map_axis(kernel.anchor, 1, 0) == 1 else None
    if isinstance(kernel, GatherKernel) and isinstance(kernel.anchor.primitive, CopyChain):
        return None  # each member would read a few elements of every cache line
    if isinstance(kernel, GatherKernel) and kernel.transposes_blocks:
        return None  # a block may span several members
    return axes.get(kernel.group.outputs[0]) if type(kernel) in _INDEXED_KERNEL_CLASSES else None


def _is_balanced(stack_size: int, thread_count: int) -> bool:
    return stack_size / thread_count >= MIN_LOAD_BALANCE * math.ceil(stack_size / thread_count)


def _collect_read_axes(kernel: CpuKernel) -> dict[Node, set[int | None]]:
    """For each operand, the axes that the kernel's item indexes. None stands for a read of other items' elements."""
    group = kernel.group
    consumers: list[tuple[Node, int | None]] = [(node, kernel.stack_axis) for node in group.epilogue]
    if group.anchor is not None:
        consumers.append((group.anchor, kernel.stack_axis))
        consumers += [(node, _map_axis(group.anchor, kernel.stack_axis, 0)) for node in group.prologue]
    read_axes: dict[Node, set[int | None]] = defaultdict(set)
    for node, axis in consumers:
        for operand_index, operand in enumerate(node.inputs):
            read_axes[operand].add(None if axis is None else _map_axis(node, axis, operand_index))
    return read_axes


def _map_axis(node: Node, axis: int, operand_index: int) -> int | None:
    """The operand's axis such that index i along `axis` of the node depends only on its index i, if there is one."""
    operand, primitive = node.inputs[operand_index], node.primitive
    missing_count = node.ndim - operand.ndim
    if is_elementwise(node) and axis >= missing_count:
        operand_axis = axis - missing_count
    elif isinstance(primitive, Reduce):
        output_axes = [i for i in range(operand.ndim) if primitive.keepdims or i not in primitive.axes]
        operand_axis = output_axes[axis]
    elif isinstance(primitive, StridedMatmul) and missing_count <= primitive.output_axes[axis] < node.ndim - 2:
        operand_axes = (primitive.a_axes, primitive.b_axes)[operand_index]
        operand_axis = operand_axes[primitive.output_axes[axis] - missing_count]
    elif isinstance(primitive, EmbeddingBag | SortedEmbeddingBagGrad) and (operand_index, axis) == (0, 1):
        if not node.ndim == operand.ndim == 3:
            return None
        operand_axis = axis  # between a table (rows, members, width) and its bags (batch, members, width)
    else:
        return None
    return operand_axis if operand.shape[operand_axis] == node.shape[axis] else None
