"""The primitives that passes introduce for any target, and predicates on nodes whose shapes are static."""

from __future__ import annotations

from dataclasses import dataclass

from glassnet.graph.node import Constant, Node
from glassnet.graph.primitives import REAL, BatchMatmul, Cast, DType, Elementwise, Fusibility, Primitive, Transpose
from glassnet.graph.shapes import Shape, require_static_shape

StaticShape = tuple[int, ...]


@dataclass(frozen=True)
class ShapedPrimitive(Primitive):
    """A primitive whose output shape is an attribute, and is not inferred from its inputs."""

    output_shape: StaticShape

    def infer_shape(self, *shapes: Shape) -> Shape:
        return self.output_shape


@dataclass(frozen=True)
class ReadInput(ShapedPrimitive):
    """(): the caller's array with index `slot`; if `is_batched`, the samples of the current batch in it."""

    fusibility = Fusibility.EPILOGUE
    slot: int
    input_dtype: DType
    is_batched: bool
    density: float  # the estimated fraction of nonzero elements

    def infer_dtype(self, *dtypes: DType) -> DType:
        return self.input_dtype


@dataclass(frozen=True)
class WriteOutput(Primitive):
    """(x): copies `x` into the caller's array `slot`: at the batch's samples if `is_batched`, else at its index."""

    slot: int
    is_batched: bool


class BroadcastTo(ShapedPrimitive):
    """(x): `x` broadcast to `output_shape`; a copy if the shapes are equal."""

    fusibility = Fusibility.ELEMENTWISE


class RandomUniform(ShapedPrimitive):
    """(key): `Uniform` with a static shape."""

    fusibility = Fusibility.ELEMENTWISE

    def infer_dtype(self, *dtypes: DType) -> DType:
        return "float32"


class RuntimeBatchSize(ShapedPrimitive):
    """(): the number of samples in the current batch."""

    fusibility = Fusibility.ELEMENTWISE

    def infer_dtype(self, *dtypes: DType) -> DType:
        return "int32"


@dataclass(frozen=True)
class ScatterAdd(ShapedPrimitive):
    """(x, *operands): the gradient of `indexing`, which is a `Slice`, a `Gather` or an `EmbeddingBag`."""

    indexing: Primitive


@dataclass(frozen=True)
class StridedMatmul(Primitive):
    """(a, b): transpose(transpose(a, `a_axes`) @ transpose(b, `b_axes`), `output_axes`), with no copies.

    The last axis of each operand is one of its matrix axes, and that of the output holds the product's columns.
    """

    fusibility = Fusibility.EPILOGUE
    a_axes: tuple[int, ...]
    b_axes: tuple[int, ...]
    output_axes: tuple[int, ...]

    def infer_shape(self, *shapes: Shape) -> Shape:
        a, b = Transpose(self.a_axes).infer_shape(shapes[0]), Transpose(self.b_axes).infer_shape(shapes[1])
        return Transpose(self.output_axes).infer_shape(BatchMatmul().infer_shape(a, b))


@dataclass(frozen=True)
class PartialReduction(Primitive):
    """A reduction over the first axis, computed separately for `shard_count` ranges, which form a new first axis.

    The shards are distributed among the threads. Their count is independent of the thread count, and so is rounding.
    """

    inner_primitive: Primitive
    shard_count: int

    @property
    def label(self) -> str:
        return f"partial_{self.inner_primitive.label}"

    @property
    def fusibility(self) -> Fusibility:
        return self.inner_primitive.fusibility & Fusibility.PROLOGUE

    def infer_shape(self, *shapes: Shape) -> Shape:
        return self.shard_count, *self.inner_primitive.infer_shape(*shapes)


def get_inner_primitive(node: Node) -> Primitive:
    """The node's primitive, unwrapped if it is a `PartialReduction`."""
    return node.primitive.inner_primitive if isinstance(node.primitive, PartialReduction) else node.primitive


def get_shape(node: Node) -> StaticShape:
    """The node's shape. Raises `ShapeError` if a size is unknown."""
    return require_static_shape(node.shape)


def is_elementwise(node: Node) -> bool:
    return node.primitive.fusibility is Fusibility.ELEMENTWISE


def is_expensive(node: Node) -> bool:
    """Whether an elementwise node takes many instructions or cycles, as `exp` and `divide` do."""
    return isinstance(node.primitive, RandomUniform) or node.primitive.label in REAL


def is_immediate(node: Node) -> bool:
    """Whether the node is a constant with one element, which is embedded in the generated code."""
    return isinstance(node, Constant) and node.value.size == 1


def is_inline(node: Node, max_depth: int = 5) -> bool:
    """Whether the node is a scalar expression of immediates and the batch size, at most `max_depth` operations deep.

    Each kernel recomputes such a scalar, so that no thread has to wait for another to store it.
    """
    if not node.inputs:
        return is_immediate(node) or isinstance(node.primitive, RuntimeBatchSize)
    if node.shape or max_depth == 0 or not isinstance(node.primitive, Elementwise | Cast):
        return False
    return all(is_inline(operand, max_depth - 1) for operand in node.inputs)
