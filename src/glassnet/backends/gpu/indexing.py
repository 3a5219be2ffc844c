"""Index arithmetic, as the source of Triton expressions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Digit:
    """A coordinate that is derived from a row-major `offset`. Raveling adjacent digits needs no division."""

    offset: str
    stride: int
    size: int
    is_leading: bool

    def __str__(self) -> str:
        quotient = self.offset if self.stride == 1 else f"({self.offset} // {self.stride})"
        return quotient if self.is_leading else f"({quotient} % {self.size})"

    def precedes(self, other: Digit, size: int) -> bool:
        """Whether `self * size + other` is a digit of the same offset."""
        is_adjacent = self.offset == other.offset and self.stride == other.stride * size
        return is_adjacent and other.size == size and not other.is_leading


Coordinate = Digit | str
"""A string is a name, a literal or an expression in parentheses."""


@dataclass(frozen=True)
class Block:
    """The elements of a tensor that one program handles. `mask` has the shape of the block."""

    coordinates: Sequence[Coordinate]
    mask: str


def unravel_index(offset: Coordinate, shape: Sequence[int]) -> list[Coordinate]:
    return [
        "0" if size == 1 else Digit(str(offset), math.prod(shape[axis + 1 :]), size, math.prod(shape[:axis]) == 1)
        for axis, size in enumerate(shape)
    ]


def ravel_index(coordinates: Sequence[Coordinate], shape: Sequence[int]) -> str:
    """The row-major offset. Axes of size 1 are skipped, which broadcasts them."""
    terms: list[tuple[Coordinate, int]] = []
    for axis, (coordinate, size) in enumerate(zip(coordinates, shape, strict=True)):
        if size == 1:
            continue
        previous = terms[-1][0] if terms else None
        if isinstance(coordinate, Digit) and isinstance(previous, Digit) and previous.precedes(coordinate, size):
            terms.pop()
            coordinate = replace(coordinate, size=previous.size * size, is_leading=previous.is_leading)
        terms.append((coordinate, math.prod(shape[axis + 1 :])))
    products = [str(coordinate) if stride == 1 else f"({coordinate} * {stride})" for coordinate, stride in terms]
    return f"({' + '.join(products)})" if len(products) > 1 else "".join(products) or "0"


def broadcast_coordinates(coordinates: Sequence[Coordinate], shape: Sequence[int]) -> list[Coordinate]:
    """The coordinates of an operand with `shape` that is broadcast to the element at `coordinates`."""
    trailing = coordinates[len(coordinates) - len(shape) :]
    return ["0" if size == 1 else coordinate for coordinate, size in zip(trailing, shape, strict=True)]


def invert_permutation(coordinates: Sequence[Coordinate], axes: Sequence[int]) -> list[Coordinate]:
    """The coordinates in x of the element of `transpose(x, axes)` at `coordinates`."""
    return [coordinates[axes.index(axis)] for axis in range(len(axes))]
