"""Shapes, in which `None` is a dynamic size: one that is known only at run time."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import cast

Shape = tuple[int | None, ...]


class ShapeError(ValueError):
    """The shapes of an operation's inputs are incompatible."""


class BatchSize(int):
    """The batch size. Shape inference preserves this type, so that a compiler can identify the batch axes."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({int(self)})"


def unify_sizes(a: int | None, b: int | None) -> int | None:
    """Returns the more specific of two sizes, which must be equal unless one is dynamic."""
    if a is not None and b is not None and a != b:
        raise ShapeError(f"sizes {a} and {b} must be equal")
    return b if a is None or isinstance(b, BatchSize) else a


def unify_shapes(a: Shape, b: Shape) -> Shape:
    """Applies `unify_sizes` to each axis."""
    if len(a) != len(b):
        raise ShapeError("the shapes must have the same number of axes")
    return tuple(map(unify_sizes, a, b))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's broadcasting rule. A dynamic size is never broadcast, so that gradients have static reduction axes."""
    result: Shape = ()
    for shape in shapes:
        if not result:
            result = shape
        elif shape and (shape != result or BatchSize in map(type, shape)):
            padding = len(result) - len(shape)
            result = tuple(map(_broadcast_sizes, (1,) * -padding + result, (1,) * padding + shape))
    return result


def _broadcast_sizes(a: int | None, b: int | None) -> int | None:
    if a is b or (b == 1 and not isinstance(b, BatchSize)):
        return a
    return b if a == 1 and not isinstance(a, BatchSize) else unify_sizes(a, b)


def count_elements(shape: Shape) -> int | None:
    """Returns the number of elements, or None if a size is dynamic."""
    return None if None in shape else math.prod(require_static_shape(shape))


def require_static_shape(shape: Shape) -> tuple[int, ...]:
    """Returns the shape, or raises `ShapeError` if a size is dynamic."""
    if None in shape:
        raise ShapeError(f"every size in {shape} must be static")
    return cast("tuple[int, ...]", shape)


def round_up_to_power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def normalize_axis(shape: Shape, axis: int) -> int:
    """Returns the non-negative index of `axis`."""
    if not -len(shape) <= axis < len(shape):
        raise ShapeError(f"Shape {shape} has no axis {axis}.")
    return operator.index(axis) % len(shape)


def normalize_axes(shape: Shape, axis: int | Sequence[int] | None) -> tuple[int, ...]:
    """Returns the sorted non-negative indices of the axes; `None` selects all axes."""
    if axis is None:
        return tuple(range(len(shape)))
    axes = axis if isinstance(axis, Iterable) else [axis]
    return tuple(sorted({normalize_axis(shape, index) for index in axes}))
