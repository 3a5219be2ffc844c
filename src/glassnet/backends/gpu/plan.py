"""Compiles a step, for one shape of its inputs, into a sequence of Triton kernels and PyTorch calls."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from glassnet.backends.gpu.builder import KernelBuilder
from glassnet.backends.gpu.codegen import KernelSource, generate_kernel
from glassnet.backends.gpu.lowering import expand_row_update, select_algorithm
from glassnet.backends.gpu.primitives import PATCH_TRANSFORMS, count_elements, get_contraction_shape
from glassnet.backends.gpu.schedule import Scheduler, Task
from glassnet.backends.gpu.tiling import LARGE_TENSOR_SIZE, has_generated_kernel
from glassnet.backends.gpu.winograd import apply_winograd
from glassnet.compiler.graph_function import GraphFunction, has_batch_axis
from glassnet.compiler.lowered_primitives import BroadcastTo, ReadInput, get_shape, is_elementwise
from glassnet.compiler.passes.fold_transposes import fold_transposes
from glassnet.compiler.passes.fuse_ops import fuse_ops
from glassnet.compiler.passes.insert_index_checks import insert_index_checks
from glassnet.compiler.passes.simplify import simplify
from glassnet.compiler.passes.specialize_shapes import ArgumentSpec, specialize_shapes
from glassnet.compiler.row_primitives import PutRows
from glassnet.graph.node import Constant, Node, Placeholder, Variable
from glassnet.graph.traversal import replace_inputs, sort_topologically

MAX_TASKS_PER_KERNEL = 16  # bounds the number of kernel parameters and the compile time
MAX_DENSE_UPDATE_SIZE = 2**23  # elements of an embedding table


@dataclass(frozen=True)
class GpuPlan:
    launches: Sequence[KernelSource | Node]
    """A node represents the PyTorch call that computes it."""
    inputs: Mapping[Node, int]
    """The index of the input that each placeholder reads. Several may view one input in different shapes."""
    outputs: Sequence[Node]
    in_place_updates: Mapping[Node, Variable]
    step_strides: Mapping[Node, int]
    """The elements per step of the batched inputs and of the outputs, whose buffers hold several steps."""


def build_plan(
    function: GraphFunction, shapes: Sequence[tuple[int, ...]], batch_size: int, precision: str
) -> GpuPlan | None:
    """`precision` is "ieee" or "tf32".

    Returns None if a tensor is empty or too large for 32-bit offsets, or if a large table has a row-sparse update.
    """
    sparse_tables = [variable for variable, value in function.updates.items() if isinstance(value.primitive, PutRows)]
    if any(count_elements(table) > MAX_DENSE_UPDATE_SIZE for table in sparse_tables):
        return None
    is_batched = [has_batch_axis(node) for node in function.inputs]
    arguments = [ArgumentSpec(shape, batched) for shape, batched in zip(shapes, is_batched, strict=True)]
    function = fold_transposes(insert_index_checks(function.rewrite_nodes(expand_row_update)))
    function = simplify(specialize_shapes(function, arguments))
    if precision == "ieee":  # the transforms would amplify TF32's error
        function = simplify(function.rewrite_nodes(apply_winograd))
    if not all(0 < count_elements(node) < 2**30 for node in sort_topologically(function.results)):
        return None
    function, inputs = _replace_reads(function.rewrite_nodes(partial(select_algorithm, batch_size=batch_size)))
    invariants = _find_invariants(function)
    function = _copy_shared_results(function, invariants)
    groups = fuse_ops(function.results, skips_epilogue=lambda anchor: not has_generated_kernel(anchor))
    schedule = Scheduler(batch_size, invariants).schedule_groups(groups, function.outputs, function.updates)

    batched_inputs = [node for node, index in inputs.items() if is_batched[index]]
    step_strides = {node: count_elements(node) for node in [*batched_inputs, *function.outputs]}
    computed_invariants = [node for node in invariants if node.inputs]
    launches: list[KernelSource | Node] = []
    for level in schedule.levels:
        launches += [task.stored_nodes[0] for task in level if task.is_library_call]
        for tasks in _partition_tasks([task for task in level if not task.is_library_call]):
            launches.append(generate_kernel(tasks, KernelBuilder(step_strides, precision), computed_invariants))
    return GpuPlan(launches, inputs, function.outputs, schedule.in_place_updates, step_strides)


def _partition_tasks(tasks: Sequence[Task]) -> Iterator[Sequence[Task]]:
    """Tasks share a kernel to save launches, but a contraction's registers would slow a large memory-bound task."""

    def is_contraction(task: Task) -> bool:
        return not task.is_row_wise and any(map(get_contraction_shape, task.nodes))

    def is_large(task: Task) -> bool:
        return any(count_elements(source) > LARGE_TENSOR_SIZE for node in task.nodes for source in node.inputs)

    # Compile time grows quadratically with a kernel's loads, so each patch transform is compiled alone.
    transforms = [task for task in tasks if isinstance(task.nodes[0].primitive, PATCH_TRANSFORMS)]
    yield from ([task] for task in transforms)
    tasks = [task for task in tasks if task not in transforms]
    tasks.sort(key=lambda task: (not task.is_row_wise, not is_contraction(task)))  # the longest start first
    memory_bound = [task for task in tasks if is_large(task) and not is_contraction(task)]
    parts = [tasks]
    if memory_bound and any(map(is_contraction, tasks)):
        parts = [[task for task in tasks if task not in memory_bound], memory_bound]
    for part in parts:
        yield from (part[start : start + MAX_TASKS_PER_KERNEL] for start in range(0, len(part), MAX_TASKS_PER_KERNEL))


def _replace_reads(function: GraphFunction) -> tuple[GraphFunction, dict[Node, int]]:
    """Kernels access the input and output buffers directly, so the nodes that copy them are removed."""
    inputs: dict[Node, int] = {}

    def replace_read(node: Node, sources: list[Node]) -> Node:
        if not isinstance(node.primitive, ReadInput):
            return replace_inputs(node, sources)
        placeholder = Placeholder(node.shape, node.dtype)
        inputs[placeholder] = node.primitive.slot
        return placeholder

    outputs = tuple(write.inputs[0] for write in function.outputs)
    return GraphFunction((), outputs, function.updates).rewrite_nodes(replace_read), inputs


def _find_invariants(function: GraphFunction) -> set[Node]:
    """The scalars that no step changes. Recomputing them is cheaper than waiting for a kernel that stores them."""
    invariants: set[Node] = set()
    for node in sort_topologically(function.results):
        is_invariant_leaf = isinstance(node, Constant | Variable) and node not in function.updates
        if not node.shape and (is_invariant_leaf or (is_elementwise(node) and invariants.issuperset(node.inputs))):
            invariants.add(node)
    return invariants


def _copy_shared_results(function: GraphFunction, invariants: set[Node]) -> GraphFunction:
    """Gives each output and update a separate elementwise node, which a kernel stores in the destination buffer."""
    results: list[Node] = []
    for node in function.results:
        needs_copy = not is_elementwise(node) or node in invariants or node in results
        results.append(Node(BroadcastTo(get_shape(node)), node) if needs_copy else node)
    output_count = len(function.outputs)
    return GraphFunction(
        (), tuple(results[:output_count]), dict(zip(function.updates, results[output_count:], strict=True))
    )
