"""The base classes of kernels: the partition of work among threads, and the emission of fused elementwise nodes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from glassnet.backends.cpu.ir import vector_math
from glassnet.backends.cpu.ir.builder import FunctionBuilder, Pointer
from glassnet.backends.cpu.ir.index_expr import (
    IndexExpr,
    Indices,
    ceil_divide,
    is_less,
    max_index,
    min_index,
    ravel_index,
    to_index,
    unravel_index,
)
from glassnet.backends.cpu.ir.values import Value, select
from glassnet.backends.cpu.layout import Halo, TensorRef, select_lanes
from glassnet.backends.cpu.primitives import AliasedInput, AliasedOutput, StoreRows
from glassnet.backends.cpu.target import CpuTarget
from glassnet.compiler import lowered_primitives as lowered
from glassnet.compiler.lowered_primitives import StaticShape, get_shape
from glassnet.compiler.passes.fuse_ops import FusionGroup
from glassnet.compiler.row_primitives import TakeRows
from glassnet.graph.node import Constant, Node, Variable
from glassnet.graph.primitives import Cast, Elementwise
from glassnet.graph.random import RANDOM_BITS, hash_to_random_bits
from glassnet.graph.shapes import BatchSize
from glassnet.utils.locks import cached_property

MIN_PARALLEL_CYCLES = 1500  # a cheaper kernel runs on one thread
MIN_TILE_COUNT = 64  # to balance the load among threads
MAX_SHORT_REDUCTION = 128  # terms, up to which the epilogue's cost is significant


@dataclass(frozen=True)
class Partition:
    """How a kernel's work is distributed: each thread gets a contiguous range of `item_count` items.

    Equal "batch" partitions assign the same samples to each thread, so their kernels need no barrier between them.
    The same holds for "stack" partitions, whose items are the matrices of batched matmuls, and for "serial" kernels,
    which run on the first thread. Each "tiles" kernel defines what its items are.
    """

    kind: Literal["batch", "stack", "tiles", "serial"]
    item_count: int
    is_dynamic: bool = False  # the item count at run time is the current batch size

    @classmethod
    def from_batch_size(cls, batch_size: int) -> Partition:
        return cls("batch", int(batch_size), isinstance(batch_size, BatchSize)) if batch_size > 1 else SERIAL


SERIAL = Partition("serial", 1)


@dataclass(frozen=True)
class KernelContext:
    """The builder and the arguments of a kernel's function."""

    builder: FunctionBuilder
    tensors: Mapping[Node, TensorRef]
    extra_pointers: Mapping[str, Any]
    begin: IndexExpr  # this call's range of items
    end: IndexExpr
    batch_size: IndexExpr
    shard_index: IndexExpr  # of a partial reduction
    is_accumulating: Value  # whether an earlier call has initialized this shard's result
    is_cold: bool  # whether the kernel's run time is negligible, so that short code is better than fast code
    stack_index: Indices = ()  # of the current matrix, in a batched matmul

    @property
    def scratch(self) -> Pointer:
        return self.get_pointer("scratch", "float32")

    def get_pointer(self, name: str, dtype: str) -> Pointer:
        return Pointer(self.builder, self.extra_pointers[name], dtype)

    def get_extent(self, size: int) -> IndexExpr:
        """The run-time size of an axis whose static size is `size`."""
        return self.batch_size if isinstance(size, BatchSize) else size

    def load(self, node: Node, index: Indices, lanes: int = 1) -> Value:
        return self.tensors[node].load(index, lanes)

    def prefetch(self, node: Node, index: Indices) -> None:
        self.tensors[node].prefetch(index)

    def loop_items(self) -> Iterator[IndexExpr]:
        return self.builder.loop_range(self.begin, self.end)

    def loop_item_ranges(self, row_length: int) -> Iterator[Indices]:
        """Views the items as rows of `row_length`, and loops over this call's part of each, as (row, begin, end)."""
        for row in self.builder.loop_range(self.begin // row_length, ceil_divide(self.end, row_length)):
            start = row * row_length
            yield row, max_index(self.begin - start, 0), min_index(self.end - start, row_length)

    def loop_along_axis(self, shape: Sequence[int], axis: int | None, lanes: int = 1) -> Iterator[Indices]:
        """Loops over the vectors of `shape` whose index along `axis` is one of this call's items; if None, over all."""
        extents, steps = list(map(self.get_extent, shape)), get_vector_steps(tuple(shape), lanes)
        if axis is None:
            yield from self.builder.loop_grid(extents, steps)
            return
        del extents[axis], steps[axis]
        for item in self.loop_items():
            for index in self.builder.loop_grid(extents, steps):
                yield *index[:axis], item, *index[axis:]


class CpuKernel:
    """Computes a fusion group without an anchor. Each subclass computes one type of anchor."""

    extra_pointers: tuple[str, ...] = ()
    """The arguments after the buffers: "scratch", "sample_indices", "io_array" or "index_error_flag"."""
    scratch_size = 0
    """The float32 elements of scratch memory that each thread needs."""
    min_chunk_size = 1
    """With a batch partition, the number of samples per call that the kernel needs to be efficient."""
    batch_local_inputs: tuple[int, ...] = (0,)
    """With a batch partition, the indices of the anchor's inputs in which a thread reads only its range of samples."""
    stack_axis = 0
    """With a stack partition, the axis of `shape` that the items index."""

    def __init__(self, group: FusionGroup, target: CpuTarget) -> None:
        self.group, self.target, self.shape = group, target, group.shape
        self.lanes = select_lanes(self.shape, target)
        if len(self.shape) == 1 and any(isinstance(node.primitive, TakeRows | StoreRows) for node in group.epilogue):
            self.lanes = 1  # the rows are not adjacent
        self.halos: list[tuple[Node, Halo]] = []  # a node that is two of the inputs may be listed twice
        self.tail_paddings: dict[Node, StaticShape] = {}
        self.local_axes: dict[Node, int] = {}  # with a stack partition, the nodes that only the item indexes, by axis
        self.configure()
        epilogue_cycles = count_vectors(self.shape, self.lanes) * (2 + estimate_elementwise_cycles(group.epilogue))
        self.cycles = self.estimate_anchor_cycles() + epilogue_cycles
        self.partition = self.select_partition()

    @property
    def anchor(self) -> Node:
        assert self.group.anchor is not None
        return self.group.anchor

    @property
    def reads(self) -> dict[Node, bool]:
        """The nodes that are loaded from buffers, and for each whether a thread reads only its range of items."""
        reads = self._batch_reads
        return {node: node in self.local_axes for node in reads} if self.partition.kind == "stack" else reads

    @cached_property
    def _batch_reads(self) -> dict[Node, bool]:
        group, reads = self.group, dict[Node, bool]()
        computed_nodes = {group.anchor, *group.prologue, *group.epilogue}
        for index, node in enumerate(group.anchor.inputs if group.anchor is not None else ()):
            if node not in group.prologue:
                reads[node] = reads.get(node, True) and index in self.batch_local_inputs
        for node in group.prologue + group.epilogue:
            for operand in node.inputs:
                if operand not in computed_nodes and not lowered.is_inline(operand):
                    is_local = operand.ndim == node.ndim and operand.shape[:1] == node.shape[:1]
                    reads[operand] = reads.get(operand, True) and is_local
        return reads

    @property
    def accessed_nodes(self) -> list[Node]:
        return [*self._batch_reads, *self.group.outputs]

    def configure(self) -> None:
        """Selects tile sizes and requests padding and scratch memory, before buffers are assigned."""

    def request_tail_padding(self, node: Node, padding: StaticShape) -> None:
        """Declares that the kernel reads, and ignores, `padding` elements past the end of each axis of `node`."""
        self.tail_paddings[node] = tuple(map(max, padding, self.tail_paddings.get(node, padding)))

    def estimate_anchor_cycles(self) -> float:
        return 0

    def preserves_batch_axis(self) -> bool:
        """Whether each sample of the output depends only on the same sample of the `batch_local_inputs`."""
        return True

    def select_partition(self) -> Partition:
        if self.shape and isinstance(self.shape[0], BatchSize) and self.preserves_batch_axis():
            return Partition.from_batch_size(self.shape[0])
        return self.partition_tiles(math.prod(self._get_parallel_shape()))

    def partition_tiles(self, tile_count: int) -> Partition:
        return Partition("tiles", tile_count) if self.cycles >= MIN_PARALLEL_CYCLES and tile_count > 1 else SERIAL

    def emit_body(self, context: KernelContext) -> None:
        for index in self.loop_indices(context, self.shape, self.lanes):
            self.emit_epilogue(context, index, self.emit_anchor(context, index))

    def emit_anchor(self, context: KernelContext, index: Indices) -> Value | None:
        """The anchor's vector at `index`."""
        return None

    def loop_indices(self, context: KernelContext, shape: StaticShape, lanes: int) -> Iterator[Indices]:
        """Loops over the index of each vector in this call's range of a tensor with `shape`."""
        steps = get_vector_steps(shape, lanes)
        if self.partition.kind in ("serial", "stack"):
            yield from context.loop_along_axis(shape, None if self.partition == SERIAL else self.stack_axis, lanes)
            return
        outer_shape = self._get_parallel_shape() if self.partition.kind == "tiles" else shape[:1]
        for item in context.loop_items():
            outer_index = [i * step for i, step in zip(unravel_index(item, outer_shape), steps, strict=False)]
            for inner_index in context.builder.loop_grid(shape[len(outer_shape) :], steps[len(outer_shape) :]):
                yield *outer_index, *inner_index

    def emit_epilogue(self, context: KernelContext, index: Indices, anchor_value: Value | None, lanes: int = 0) -> None:
        """Computes the epilogue at `index`, and stores the group's outputs. `lanes` defaults to the kernel's."""
        lanes = lanes or self.lanes
        values = {} if anchor_value is None else {self.anchor: anchor_value}
        emit_elementwise(context, self.group.epilogue, index, lanes, values)
        for node in self.group.outputs:
            tensor = context.tensors[node]
            if isinstance(node.primitive, StoreRows):
                row = to_index(context.load(node.inputs[1], index[:1]))
                for _ in context.builder.branch_if(is_less(row, tensor.layout.shape[0])):
                    tensor.store([row, *index[1:]], values[node], lanes)
            else:
                tensor.store(index, values[node], lanes)

    def is_noop_for_zero_anchor(self, context: KernelContext) -> bool:
        """Whether the epilogue only updates variables, and leaves them unchanged where the anchor is 0, as SGD does.

        Like the sparse kernels, this treats 0·∞ and 0/0 as 0.
        """
        # Where the anchor is 0, each key equals its value: another node, or 0, which None represents.
        equivalents: dict[Node, Node | None] = {self.anchor: None}
        for node in self.group.epilogue:
            match node.primitive.label, [equivalents.get(operand, operand) for operand in node.inputs]:
                case ("multiply" | "divide", [None, _]) | ("multiply", [_, None]):
                    equivalents[node] = None
                case ("add" | "subtract", [operand, None]) | ("add", [None, operand]):
                    equivalents[node] = operand
        return all(
            isinstance(source := equivalents.get(node), Variable) and context.tensors[source] is context.tensors[node]
            for node in self.group.outputs
        )

    def get_epilogue_scratch(self, context: KernelContext, term_count: float) -> Pointer | None:
        """The memory through which a tile's results pass to the epilogue, or None to unroll the epilogue over them.

        Unrolling increases the compile time, and is faster only after a reduction with a small `term_count`.
        """
        max_unrolled_cycles = 0 if context.is_cold else 24 if term_count <= MAX_SHORT_REDUCTION else 1
        return context.scratch if estimate_elementwise_cycles(self.group.epilogue) > max_unrolled_cycles else None

    def _get_parallel_shape(self) -> StaticShape:
        """The sizes of the fewest leading axes that give `MIN_TILE_COUNT` items. The last axis counts vectors."""
        steps = get_vector_steps(self.shape, self.lanes)
        counts = tuple(math.ceil(size / step) for size, step in zip(self.shape, steps, strict=True))
        return next((counts[:n] for n in range(len(counts)) if math.prod(counts[:n]) >= MIN_TILE_COUNT), counts)


class ShardedKernel(CpuKernel):
    """Computes a `PartialReduction`: each call accumulates its range of samples into one shard of the output."""

    def select_partition(self) -> Partition:
        return Partition.from_batch_size(get_shape(self.anchor.inputs[0])[0])

    def add_to_shard(self, context: KernelContext, index: Indices, value: Value) -> None:
        shards, index = context.tensors[self.anchor], [context.shard_index, *index]
        shards.store(index, select(context.is_accumulating, shards.load(index, self.lanes), 0) + value)


def get_vector_steps(shape: StaticShape, lanes: int) -> list[int]:
    """The loop step of each axis, when the last one is vectorized."""
    return [lanes if axis == len(shape) - 1 else 1 for axis in range(len(shape))]


def count_vectors(shape: StaticShape, lanes: int) -> int:
    return math.prod(shape[:-1]) * math.ceil(shape[-1] / lanes) if shape else 1


def estimate_elementwise_cycles(nodes: Sequence[Node]) -> float:
    """Per vector."""
    accessed_nodes = {accessed for node in nodes for accessed in (node, *node.inputs)}
    uncached_count = sum(isinstance(node.primitive, AliasedInput | AliasedOutput) for node in accessed_nodes)
    return sum(8 if lowered.is_expensive(node) else 0.5 for node in nodes) + 3 * uncached_count


def emit_elementwise(
    context: KernelContext, nodes: Sequence[Node], index: Indices, lanes: int, values: dict[Node, Value]
) -> None:
    """Adds the vector at `index` of each of `nodes` to `values`, and loads the operands that `values` lacks."""
    builder = context.builder
    for node in nodes:
        if isinstance(node.primitive, TakeRows):
            table, rows = node.inputs
            row = min_index(to_index(context.load(rows, index[:1])), get_shape(table)[0] - 1)
            values[node] = context.load(table, [row, *index[1:]], lanes)
            continue
        inputs = node.inputs[:1] if isinstance(node.primitive, StoreRows) else node.inputs
        for operand in inputs:
            if operand not in values:
                values[operand] = load_operand(context, operand, index, lanes)
        operands = [values[operand] for operand in inputs]
        match node.primitive:
            case Elementwise(function):
                values[node] = vector_math.FUNCTIONS[function](*operands)
            case Cast(dtype):
                values[node] = operands[0].astype(dtype)
            case lowered.RandomUniform(shape):
                counter = builder.to_value(ravel_index(index, shape), "int32") + builder.build_lane_indices(lanes)
                bits = hash_to_random_bits(operands[0], counter, Value.__rshift__)
                values[node] = bits.astype("float32") * 2.0**-RANDOM_BITS
            case lowered.RuntimeBatchSize():
                values[node] = builder.to_value(context.batch_size, "int32")
            case _:  # `BroadcastTo`, `AliasedOutput` and `StoreRows` are copies
                values[node] = operands[0]


def load_operand(context: KernelContext, node: Node, index: Indices, lanes: int) -> Value:
    """The value of `node` at the output's `index`, with broadcasting."""
    if isinstance(node, Constant) and lowered.is_immediate(node):
        return context.builder.build_constant(node.value.item(), node.dtype, lanes)
    if lowered.is_inline(node):
        values: dict[Node, Value] = {}
        emit_elementwise(context, [node], (), 1, values)
        return values[node]
    shape = get_shape(node)
    operand_index = [0 if size == 1 else i for size, i in zip(shape, index[len(index) - len(shape) :], strict=True)]
    return context.load(node, operand_index, lanes if shape and shape[-1] > 1 else 1)
