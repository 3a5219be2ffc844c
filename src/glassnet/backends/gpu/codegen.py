"""Generates one Triton kernel for several independent tasks, each of which gets a separate range of program IDs."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from glassnet.backends.gpu import tiling as t
from glassnet.backends.gpu.builder import KernelBuilder
from glassnet.backends.gpu.contractions import emit_contraction
from glassnet.backends.gpu.indexing import Block, unravel_index
from glassnet.backends.gpu.primitives import (
    PATCH_TRANSFORMS,
    ceil_divide,
    get_contraction_shape,
    get_split_count,
    is_pointwise,
)
from glassnet.backends.gpu.reductions import emit_cumulative_sum, emit_reduction
from glassnet.backends.gpu.rows import RowEmitter
from glassnet.backends.gpu.schedule import Task
from glassnet.backends.gpu.values import ValueEmitter
from glassnet.backends.gpu.windows import emit_depthwise_filter_gradient, emit_window_operation
from glassnet.backends.gpu.winograd import emit_patch_transform
from glassnet.compiler.lowered_primitives import get_inner_primitive, get_shape
from glassnet.compiler.passes.fuse_ops import FusionGroup
from glassnet.graph import primitives as p
from glassnet.graph import window_primitives as w
from glassnet.graph.node import Node

_HEADER = """\
import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.jit(do_not_specialize=["step"])
def kernel(step, {parameters}):
"""


@dataclass(frozen=True)
class KernelSource:
    """Module source that defines `kernel(step, *buffers)`, and its launch configuration."""

    source: str
    buffers: Sequence[Node]
    program_count: int
    warp_count: int


def generate_kernel(tasks: Sequence[Task], builder: KernelBuilder, invariants: Collection[Node]) -> KernelSource:
    first_program = 0
    for task in tasks:
        end_program = first_program + _count_programs(task)
        with builder.indent_block(f"if (tl.program_id(0) >= {first_program}) & (tl.program_id(0) < {end_program})"):
            values = ValueEmitter(builder, {*task.nodes, *task.recomputed_nodes, *invariants})
            _emit_task(values, task, builder.assign(f"tl.program_id(0) - {first_program}"))
        first_program = end_program
    source = _HEADER.format(parameters=", ".join(builder.parameters.values())) + "\n".join(builder.lines) + "\n"
    row_nodes = [node for task in tasks if task.is_row_wise for node in task.nodes]
    return KernelSource(source, list(builder.parameters), first_program, t.select_warp_count(row_nodes))


def _count_programs(task: Task) -> int:
    anchor = task.groups[0].anchor
    if task.is_row_wise:
        return ceil_divide(math.prod(t.get_row_shape(task.nodes[0])), t.select_rows_per_program(task.nodes))
    if anchor is not None and get_contraction_shape(anchor):
        return t.tile_contraction(anchor).block_count * get_split_count(anchor)
    if anchor is not None and isinstance(get_inner_primitive(anchor), t.REDUCTIONS):
        return t.tile_reduction(anchor).block_count * get_split_count(anchor)
    if anchor is not None and isinstance(anchor.primitive, PATCH_TRANSFORMS):
        return t.tile_patches(anchor).block_count
    return t.tile_elements(get_shape(task.stored_nodes[0])).block_count


def _emit_task(values: ValueEmitter, task: Task, program: str) -> None:
    if task.is_row_wise:
        rows = RowEmitter(values, task.nodes, program)
        rows.emit_chain()
        stores = [(node, rows.build_block(node)) for node in task.stored_nodes]
    else:
        (group,), stores = task.groups, []
        if group.anchor is not None and isinstance(group.anchor.primitive, PATCH_TRANSFORMS):
            results = emit_patch_transform(values.builder, group.anchor, program)
        else:
            results = [_emit_anchor(values, group, get_shape(task.stored_nodes[0]), program)]
        for block, value in results:
            if group.anchor is not None:
                values.bind(group.anchor, block, value)
            values.bind_all(group.epilogue, block)
            stores += [(node, block) for node in task.stored_nodes]
    # Several warps may hold copies of an element. All must have read it before it is overwritten in place.
    values.builder.emit_statement("tl.debug_barrier()")
    for node, block in stores:
        values.builder.store(node, block, values.read(node, block))


def _emit_anchor(values: ValueEmitter, group: FusionGroup, shape: tuple[int, ...], program: str) -> tuple[Block, str]:
    """Returns the program's elements, and the anchor's value at them if the group has one."""
    builder, anchor = values.builder, group.anchor
    if anchor is None:
        return _build_element_block(builder, shape, program), ""
    if get_contraction_shape(anchor):
        return emit_contraction(values, anchor, program)
    match get_inner_primitive(anchor):
        case p.Reduce():
            return emit_reduction(values, anchor, group.prologue, program)
        case p.CumulativeSum():
            return emit_cumulative_sum(values, anchor, program)
        case w.Conv2DBackwardFilter():
            return emit_depthwise_filter_gradient(builder, anchor, program)
    block = _build_element_block(builder, shape, program)
    return block, values.read(anchor, block) if is_pointwise(anchor) else emit_window_operation(builder, anchor, block)


def _build_element_block(builder: KernelBuilder, shape: tuple[int, ...], program: str) -> Block:
    tiling = t.tile_elements(shape)
    row_block, column_block = unravel_index(program, (tiling.m_block_count, tiling.n_block_count))
    row = builder.emit_range(f"{row_block} * {tiling.block_m}", tiling.block_m, ":" if tiling.n == 1 else ":, None")
    if tiling.n == 1:
        return Block(unravel_index(row, shape), builder.assign(f"{row} < {tiling.m}"))
    column = builder.emit_range(f"{column_block} * {tiling.block_n}", tiling.block_n, "None, :")
    mask = builder.assign(f"({row} < {tiling.m}) & ({column} < {tiling.n})")
    return Block([*unravel_index(row, shape[:-1]), column], mask)
