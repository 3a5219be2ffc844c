"""Loop and array indices as affine expressions of run-time integers.

Adding or scaling an index emits no instruction. The addresses of a register tile therefore become one base pointer
plus constant offsets, and a bounds check that cannot fail is never emitted.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from glassnet.backends.cpu.ir.values import Value, select

IndexExpr: TypeAlias = "AffineExpr | int"
Indices: TypeAlias = Sequence[IndexExpr]
Condition: TypeAlias = "Value | bool"


@dataclass(eq=False)
class IndexVariable:
    """A run-time int64 with inclusive compile-time bounds."""

    value: Value
    low: float
    high: float

    def get_loop_depth(self) -> int:
        return self.value.writer.get_loop_depth(self.value.operand)


class AffineExpr:
    """Σ coefficient·variable + offset."""

    def __init__(self, terms: dict[IndexVariable, int], offset: int = 0) -> None:
        self.terms, self.offset = terms, offset

    def __add__(self, other: IndexExpr) -> IndexExpr:
        if isinstance(other, int):
            return AffineExpr(self.terms, self.offset + other)
        variables = self.terms | other.terms
        terms = {variable: self.terms.get(variable, 0) + other.terms.get(variable, 0) for variable in variables}
        return _build_expr(terms, self.offset + other.offset)

    __radd__ = __add__

    def __mul__(self, scale: int) -> IndexExpr:
        return _build_expr({variable: factor * scale for variable, factor in self.terms.items()}, self.offset * scale)

    __rmul__ = __mul__

    def __sub__(self, other: IndexExpr) -> IndexExpr:
        return self + other * -1

    def __rsub__(self, other: int) -> IndexExpr:
        return self * -1 + other

    def __floordiv__(self, divisor: int) -> IndexExpr:
        """The dividend must not be negative."""
        exact_terms = {variable: factor // divisor for variable, factor in self.terms.items() if factor % divisor == 0}
        quotient = _build_expr(exact_terms, self.offset // divisor)
        remainder = self - quotient * divisor
        low, high = get_bounds(remainder)
        if low >= 0 and high < divisor:
            return quotient
        if low < 0 or isinstance(remainder, int):
            return to_index(self.to_value() / divisor)
        return quotient + to_index(remainder.to_value() / divisor, 0, high // divisor if high < math.inf else high)

    def __mod__(self, divisor: int) -> IndexExpr:
        return self - self // divisor * divisor

    def split_by_loop_depth(self) -> list[AffineExpr]:
        """The sums of the terms that vary in the same loop, outermost first, without `offset`."""
        groups = itertools.groupby(sorted(self.terms, key=IndexVariable.get_loop_depth), IndexVariable.get_loop_depth)
        return [AffineExpr({variable: self.terms[variable] for variable in group}) for _, group in groups]

    def to_value(self) -> Value:
        """Emits the instructions that evaluate the expression."""
        factors = sorted(self.terms.items(), key=lambda term: term[0].get_loop_depth())  # invariant sums come first
        terms = [variable.value if factor == 1 else variable.value * factor for variable, factor in factors]
        total = sum(terms[1:], terms[0])
        return total + self.offset if self.offset else total


def to_index(value: Value, low: float = 0, high: float = math.inf) -> AffineExpr:
    """A run-time integer that is known to lie in [`low`, `high`]."""
    return AffineExpr({IndexVariable(value.astype("int64"), low, high): 1})


def _build_expr(terms: dict[IndexVariable, int], offset: int) -> IndexExpr:
    terms = {variable: factor for variable, factor in terms.items() if factor}
    return AffineExpr(terms, offset) if terms else int(offset)


def get_bounds(index: IndexExpr) -> tuple[float, float]:
    """The inclusive minimum and maximum."""
    if isinstance(index, int):
        return index, index
    bounds = [sorted((variable.low * factor, variable.high * factor)) for variable, factor in index.terms.items()]
    return index.offset + sum(low for low, _ in bounds), index.offset + sum(high for _, high in bounds)


def _to_operand(index: IndexExpr) -> Value | int:
    return int(index) if isinstance(index, int) else index.to_value()


def is_less(a: IndexExpr, b: IndexExpr) -> Condition:
    """a < b, evaluated at compile time if the bounds determine it."""
    low, high = get_bounds(b - a)
    if low > 0 or high <= 0:
        return low > 0
    return _to_operand(a) < _to_operand(b)


def min_index(a: IndexExpr, b: IndexExpr) -> IndexExpr:
    low, high = get_bounds(b - a)
    if low >= 0 or high <= 0:
        return a if low >= 0 else b
    lhs, rhs = _to_operand(a), _to_operand(b)
    condition = lhs < rhs
    assert isinstance(condition, Value)
    return to_index(select(condition, lhs, rhs), *map(min, get_bounds(a), get_bounds(b)))


def max_index(a: IndexExpr, b: IndexExpr) -> IndexExpr:
    return min_index(a * -1, b * -1) * -1


def ceil_divide(index: IndexExpr, divisor: int) -> IndexExpr:
    return (index + divisor - 1) // divisor


def ravel_index(index: Indices, shape: Sequence[int]) -> IndexExpr:
    """The row-major offset of the element at `index`."""
    offset: IndexExpr = 0
    for coordinate, size in zip(index, shape, strict=True):
        offset = offset * size + coordinate
    return offset


def unravel_index(offset: IndexExpr, shape: Sequence[int]) -> list[IndexExpr]:
    """The index of the element at the row-major `offset`."""
    index = []
    for size in reversed(shape[1:]):
        quotient = offset // size
        index.append(offset - quotient * size)
        offset = quotient
    return [offset, *reversed(index)] if shape else []
