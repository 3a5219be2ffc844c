"""The primitive operations, with their shape and dtype inference.

A primitive is immutable and hashable. `autodiff.py` defines its gradient, and each backend its implementation.
A subclass that adds no field omits `@dataclass`, which takes most of a millisecond at import.
"""

from __future__ import annotations

import enum
import functools
import math
import re
from dataclasses import dataclass
from typing import ClassVar, Literal

from glassnet.graph.shapes import (
    BatchSize,
    Shape,
    ShapeError,
    broadcast_shapes,
    count_elements,
    unify_shapes,
    unify_sizes,
)

DType = Literal["float32", "int32", "uint8", "bool"]

# Every elementwise function, by its NumPy name if it has one, with its operand count.
ARITHMETIC = {"add": 2, "subtract": 2, "multiply": 2, "maximum": 2, "minimum": 2, "negative": 1, "abs": 1}
REAL = {"divide": 2, "power": 2} | dict.fromkeys(
    ["sqrt", "exp", "log", "log1p", "tanh", "logistic", "erf", "sin", "cos", "floor"], 1
)
COMPARISONS = {"less": 2, "less_equal": 2, "equal": 2, "not_equal": 2}
LOGICAL = {"logical_and": 2, "logical_or": 2, "logical_not": 1}
FUNCTIONS = ARITHMETIC | REAL | COMPARISONS | LOGICAL | {"where": 3, "stop_gradient": 1}


class Fusibility(enum.Flag):
    """How a primitive can share a kernel with elementwise operations, like TVM's `OpPatternKind`."""

    OPAQUE = 0
    ELEMENTWISE = enum.auto()
    """Each output element depends only on its index and on the same element of each input."""
    PROLOGUE = enum.auto()
    """Each input element is read once, so it can be computed in the kernel."""
    EPILOGUE = enum.auto()
    """Each output element is final when it is produced, so elementwise operations can follow in the kernel."""


@functools.cache
def _convert_to_snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


@dataclass(frozen=True)
class Primitive:
    """The operation that a node applies to its inputs. Each subclass's docstring starts with its inputs."""

    shape_inputs: ClassVar[slice] = slice(0)
    """The inputs of which only the shape is read."""

    @property
    def label(self) -> str:
        """The name in error messages and graph views. Recordings store it as `NodeInfo.operation`."""
        return _convert_to_snake_case(type(self).__name__)

    @property
    def fusibility(self) -> Fusibility:
        return Fusibility.OPAQUE

    def infer_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def infer_dtype(self, *dtypes: DType) -> DType:
        return dtypes[0]


@dataclass(frozen=True)
class Leaf(Primitive):
    """A node without inputs."""

    kind: Literal["placeholder", "variable", "constant"]
    sizes: Shape
    value_dtype: DType

    @property
    def label(self) -> str:
        return self.kind

    def infer_shape(self, *shapes: Shape) -> Shape:
        return self.sizes

    def infer_dtype(self, *dtypes: DType) -> DType:
        return self.value_dtype


@dataclass(frozen=True)
class Elementwise(Primitive):
    """One of `FUNCTIONS`, with broadcasting. The operands have one dtype, except for the condition of `where`."""

    fusibility = Fusibility.ELEMENTWISE
    function: str

    @property
    def label(self) -> str:
        return self.function

    def infer_shape(self, *shapes: Shape) -> Shape:
        return broadcast_shapes(*shapes)

    def infer_dtype(self, *dtypes: DType) -> DType:
        return "bool" if self.function in COMPARISONS else dtypes[-1]


@dataclass(frozen=True)
class Cast(Primitive):
    """(x): casts to another dtype. Floats are truncated toward zero."""

    fusibility = Fusibility.ELEMENTWISE
    target_dtype: DType

    def infer_dtype(self, *dtypes: DType) -> DType:
        return self.target_dtype


@dataclass(frozen=True)
class Broadcast(Primitive):
    """(x, like): inserts `new_axes` into `x`, and broadcasts it to the shape of `like`."""

    shape_inputs = slice(1, 2)
    new_axes: tuple[int, ...] = ()

    def expand_shape(self, shape: Shape) -> Shape:
        sizes = list(shape)
        for axis in self.new_axes:
            sizes.insert(axis, 1)
        return tuple(sizes)

    def infer_shape(self, *shapes: Shape) -> Shape:
        return broadcast_shapes(self.expand_shape(shapes[0]), shapes[1])


@dataclass(frozen=True)
class Size(Primitive):
    """(like): the size of one axis."""

    shape_inputs = slice(0, 1)
    axis: int

    def infer_shape(self, *shapes: Shape) -> Shape:
        return ()

    def infer_dtype(self, *dtypes: DType) -> DType:
        return "int32"


class Uniform(Primitive):
    """(key, like): uniform samples from [0, 1), determined by the key and each element's index."""

    shape_inputs = slice(1, 2)

    def infer_shape(self, *shapes: Shape) -> Shape:
        if shapes[0]:
            raise ShapeError("the key must be a scalar")
        return shapes[1]

    def infer_dtype(self, *dtypes: DType) -> DType:
        return "float32"


@dataclass(frozen=True)
class Reduce(Primitive):
    """(x): the sum or the maximum over `axes`."""

    fusibility = Fusibility.PROLOGUE | Fusibility.EPILOGUE
    kind: Literal["sum", "max"]
    axes: tuple[int, ...]
    keepdims: bool

    @property
    def label(self) -> str:
        return self.kind

    def infer_shape(self, *shapes: Shape) -> Shape:
        if self.keepdims:
            return tuple(1 if axis in self.axes else size for axis, size in enumerate(shapes[0]))
        return tuple(size for axis, size in enumerate(shapes[0]) if axis not in self.axes)


@dataclass(frozen=True)
class Matmul(Primitive):
    """(a, b): the product of two matrices, each optionally transposed."""

    fusibility = Fusibility.EPILOGUE
    transpose_a: bool = False
    transpose_b: bool = False

    def infer_shape(self, *shapes: Shape) -> Shape:
        rows, inner_a = shapes[0][::-1] if self.transpose_a else shapes[0]
        inner_b, columns = shapes[1][::-1] if self.transpose_b else shapes[1]
        unify_sizes(inner_a, inner_b)
        return rows, columns


class BatchMatmul(Primitive):
    """(a, b): the products of the matrices in the last two axes. The other axes are the stack, and are broadcast."""

    def infer_shape(self, *shapes: Shape) -> Shape:
        a, b = shapes
        return *broadcast_shapes(a[:-2], b[:-2]), *Matmul().infer_shape(a[-2:], b[-2:])


@dataclass(frozen=True)
class CumulativeSum(Primitive):
    """(x): the inclusive cumulative sum along `axis`; with `reverse`, from the last element to the first."""

    fusibility = Fusibility.EPILOGUE
    axis: int
    reverse: bool = False


@dataclass(frozen=True)
class Reshape(Primitive):
    """(x): reshapes to `sizes`, one of which may be -1."""

    fusibility = Fusibility.EPILOGUE
    sizes: tuple[int, ...]

    def infer_shape(self, *shapes: Shape) -> Shape:
        total, product = count_elements(shapes[0]), math.prod(size for size in self.sizes if size != -1)
        if self.sizes.count(-1) > 1 or any(size < -1 for size in self.sizes):
            raise ShapeError(f"{self.sizes} is not a valid shape; only one size may be -1")
        if total is not None and (product == 0 or total % product if -1 in self.sizes else total != product):
            raise ShapeError(f"{total} elements cannot be reshaped to {self.sizes}")
        inferred_size = None if total is None else total // max(product, 1)
        if shapes[0] and isinstance(shapes[0][0], BatchSize) and shapes[0][0] == inferred_size:
            inferred_size = shapes[0][0]
        return tuple(inferred_size if size == -1 else size for size in self.sizes)


class ReshapeLike(Primitive):
    """(x, like): reshapes to the shape of `like`."""

    shape_inputs = slice(1, 2)

    def infer_shape(self, *shapes: Shape) -> Shape:
        unify_sizes(count_elements(shapes[0]), count_elements(shapes[1]))
        return shapes[1]


@dataclass(frozen=True)
class Transpose(Primitive):
    """(x): permutes the axes."""

    fusibility = Fusibility.EPILOGUE
    axes: tuple[int, ...]

    def infer_shape(self, *shapes: Shape) -> Shape:
        if sorted(self.axes) != list(range(len(shapes[0]))):
            raise ShapeError(f"{self.axes} must be a permutation of the axes")
        return tuple(shapes[0][axis] for axis in self.axes)


SliceSpec = tuple[int | None, int | None, int | None]  # a slice's start, stop and step; slices cannot be hashed
FULL_SLICE: SliceSpec = (None, None, None)


@dataclass(frozen=True)
class Slice(Primitive):
    """(x): slices each axis by its entry of `slice_specs`."""

    fusibility = Fusibility.EPILOGUE
    slice_specs: tuple[SliceSpec, ...]

    def infer_shape(self, *shapes: Shape) -> Shape:
        return tuple(
            size if size is None or spec == FULL_SLICE else len(range(size)[slice(*spec)])
            for size, spec in zip(shapes[0], self.slice_specs, strict=True)
        )


@dataclass(frozen=True)
class SliceGrad(Primitive):
    """(x, like): the gradient of `Slice`: zeros with the shape of `like`, and `x` at `slice_specs`."""

    shape_inputs = slice(1, 2)
    slice_specs: tuple[SliceSpec, ...]

    def infer_shape(self, *shapes: Shape) -> Shape:
        unify_shapes(shapes[0], Slice(self.slice_specs).infer_shape(shapes[1]))
        return shapes[1]


@dataclass(frozen=True)
class Concatenate(Primitive):
    """(*tensors): concatenates along `axis`."""

    axis: int

    def infer_shape(self, *shapes: Shape) -> Shape:
        if len({len(shape) for shape in shapes}) > 1:
            raise ShapeError("the inputs must have the same number of axes")
        other_sizes = shapes[0][: self.axis] + shapes[0][self.axis + 1 :]
        for shape in shapes[1:]:
            other_sizes = unify_shapes(other_sizes, shape[: self.axis] + shape[self.axis + 1 :])
        lengths = [shape[self.axis] for shape in shapes]
        total = None if None in lengths else sum(length or 0 for length in lengths)
        return (*other_sizes[: self.axis], total, *other_sizes[self.axis :])


@dataclass(frozen=True)
class ConcatGrad(Primitive):
    """(x, *tensors): the gradient of `Concatenate`: the slice of `x` that corresponds to `tensors[index]`."""

    shape_inputs = slice(1, None)
    axis: int
    index: int

    def infer_shape(self, *shapes: Shape) -> Shape:
        unify_shapes(shapes[0], Concatenate(self.axis).infer_shape(*shapes[1:]))
        return shapes[1 + self.index]

    def as_slice(self, *shapes: tuple[int, ...]) -> Slice:
        start = sum(shape[self.axis] for shape in shapes[: self.index])
        spec = (start, start + shapes[self.index][self.axis], None)
        return Slice(tuple(spec if axis == self.axis else FULL_SLICE for axis in range(len(shapes[0]))))


@dataclass(frozen=True)
class Gather(Primitive):
    """(x, indices): gathers along `axis`. With `per_row`, row `i` of `indices` indexes row `i` of `x`."""

    fusibility = Fusibility.EPILOGUE
    axis: int
    per_row: bool = False

    def infer_shape(self, *shapes: Shape) -> Shape:
        x, indices = shapes
        if not self.per_row:
            return x[: self.axis] + indices + x[self.axis + 1 :]
        if self.axis != 1 or not indices:
            raise ShapeError("per_row=True requires axis=1 and indices with at least one axis")
        return (unify_sizes(x[0], indices[0]), *indices[1:], *x[2:])


@dataclass(frozen=True)
class Scatter(Primitive):
    """(x, indices, like): the gradient of `Gather`: adds `x` at `indices` to zeros with the shape of `like`."""

    shape_inputs = slice(2, 3)
    axis: int
    per_row: bool = False

    def infer_shape(self, *shapes: Shape) -> Shape:
        unify_shapes(shapes[0], Gather(self.axis, self.per_row).infer_shape(shapes[2], shapes[1]))
        return shapes[2]


class TrainingModeSelect(Primitive):
    """(training, inference): selects the first in training mode, and the second in inference mode."""

    def infer_shape(self, *shapes: Shape) -> Shape:
        return unify_shapes(*shapes)


class WithAssign(Primitive):
    """(x, variable, value): returns `x`. A function that computes it also assigns `value` to `variable`."""

    def infer_shape(self, *shapes: Shape) -> Shape:
        unify_shapes(shapes[1], shapes[2])
        return shapes[0]
