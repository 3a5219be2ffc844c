"""Liveness analysis: images whose lifetimes do not overlap share one allocation, which also stays in the cache."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from glassnet.backends.cpu.kernels.base import SERIAL
from glassnet.backends.cpu.passes.assign_buffers import Buffer
from glassnet.backends.cpu.passes.schedule import ParallelRegion
from glassnet.graph.node import Node

MAX_CANDIDATES = 64  # dead buffers that are compared, since a deep network has thousands


@dataclass(eq=False)
class Allocation:
    nbytes: int  # per thread, if it is thread-local
    is_thread_local: bool


@dataclass(frozen=True)
class _Access:
    kernel_index: int  # in the order of the plan
    region_index: int
    is_serial: bool


def share_buffers(regions: Sequence[ParallelRegion], buffers: Mapping[Node, Buffer]) -> dict[Buffer, Allocation]:
    accesses: dict[Buffer, list[_Access]] = defaultdict(list)  # in the order of the first accesses
    kernels = [
        (kernel, index) for index, region in enumerate(regions) for sequence in region for kernel in sequence.kernels
    ]
    for kernel_index, (kernel, region_index) in enumerate(kernels):
        for node in kernel.accessed_nodes:
            accesses[buffers[node]].append(_Access(kernel_index, region_index, kernel.partition == SERIAL))

    allocations: dict[Buffer, Allocation] = {}
    occupants_by_pool: dict[object, list[Buffer]] = defaultdict(list)  # the latest buffer in each allocation
    for buffer, (write, *_) in accesses.items():
        byte_count = buffer.nbytes
        allocations[buffer] = Allocation(byte_count, bool(buffer.chunk_size))
        if not _is_intermediate_image(buffer):
            continue
        # No kernel writes a halo, so it remains zero only among buffers with equal layouts.
        has_halo = any(map(any, buffer.layout.halo))
        occupants = occupants_by_pool[bool(buffer.chunk_size), (buffer.layout.shape, buffer.layout.halo) * has_halo]
        dead_buffers = (other for other in reversed(occupants) if _is_dead(other, accesses[other], write))
        if candidates := list(itertools.islice(dead_buffers, MAX_CANDIDATES))[::-1]:
            previous = max(candidates, key=lambda x: _rank_for_reuse(allocations[x], byte_count, accesses[x]))
            occupants.remove(previous)
            allocations[buffer] = allocations[previous]
            allocations[buffer].nbytes = max(allocations[buffer].nbytes, byte_count)
        occupants.append(buffer)
    return allocations


def _is_intermediate_image(buffer: Buffer) -> bool:
    """Other dtypes are excluded, because stale indices or masks in the padding could address invalid memory."""
    is_computed = bool(buffer.node.inputs) and buffer.layout.slot is None
    return is_computed and buffer.node.ndim == 4 and buffer.node.dtype == "float32"


def _is_dead(buffer: Buffer, accesses: Sequence[_Access], write: _Access) -> bool:
    """Whether every thread has finished its `accesses` before any starts `write`."""

    if accesses[-1].kernel_index >= write.kernel_index:  # the usual case in a forward pass
        return False

    def precedes_write(access: _Access) -> bool:
        is_same_thread = bool(buffer.chunk_size) or (access.is_serial and write.is_serial)
        return access.kernel_index < write.kernel_index if is_same_thread else access.region_index < write.region_index

    return all(map(precedes_write, reversed(accesses)))


def _rank_for_reuse(allocation: Allocation, byte_count: int, accesses: Sequence[_Access]) -> tuple[int, int]:
    """Prefers the allocation that grows least, and then the one that was used last."""
    return min(allocation.nbytes - byte_count, 0), accesses[-1].kernel_index
