"""The interface that a backend implements, and the validation of its inputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from glassnet.graph.node import Array, Node
from glassnet.graph.shapes import Shape, ShapeError
from glassnet.utils.memory_limits import require_memory

ArraySpec = tuple[Sequence[int], DTypeLike]  # (shape, dtype)
BoundCall = Callable[[Sequence[Array]], list[Array]]


class Runner(Protocol):
    """Executes one `GraphFunction`, from any thread. The arrays are already validated against its inputs."""

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Calls the function once, on the full arrays."""

    def bind_call(self, arrays: Sequence[Array]) -> BoundCall:
        """The equivalent of `run` for arrays with these shapes and dtypes, which may have less overhead."""

    def run_batches(self, arrays: Sequence[Array], batch_size: int, order: Array | None) -> list[Array]:
        """Calls the function on each batch of the samples in `order`, or of all. See `Function.over_batches`."""


def count_bytes(array_specs: Iterable[ArraySpec]) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in array_specs)


def validate_input_array(node: Node, value: ArrayLike, precision: DTypeLike = np.float32) -> Array:
    """`value` as an array of the node's shape and dtype, with floats in `precision`. It copies only to convert."""
    array = np.asarray(value)
    if not matches_shape(array.shape, node.shape):
        raise ShapeError(f"{node} expects shape {node.shape} but got {array.shape}.")
    dtype = precision if node.dtype == "float32" else node.dtype
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{node} expects numbers but got {array.dtype}.")
    require_memory(array.size * np.dtype(dtype).itemsize, "Converting an input's dtype", "Pass fewer samples.")
    with np.errstate(all="ignore") if array.dtype.kind == "f" else nullcontext():  # errstate is slow to enter
        converted = array.astype(dtype)
    if node.dtype != "float32" and np.count_nonzero(converted != array):
        raise ValueError(f"{node} has dtype {node.dtype}, which cannot represent {array[converted != array][0]}.")
    return converted


@functools.lru_cache(maxsize=256)
def matches_shape(actual: Shape, expected: Shape) -> bool:
    return len(actual) == len(expected) and all(size in (None, actual[axis]) for axis, size in enumerate(expected))
