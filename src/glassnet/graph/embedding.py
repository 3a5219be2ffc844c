"""Weighted sums of a table's rows, with their primitives."""

from __future__ import annotations

from glassnet.graph.node import Node, Operand, as_node
from glassnet.graph.primitives import Fusibility, Primitive
from glassnet.graph.shapes import Shape, ShapeError, unify_shapes


class EmbeddingBag(Primitive):
    """(table, indices, weights): Σₖ weights[..., k]·table[indices[..., k]]. `weights` may be a scalar."""

    fusibility = Fusibility.EPILOGUE

    def infer_shape(self, *shapes: Shape) -> Shape:
        table, indices, weights = shapes
        if not table or None in table[1:] or (table[0] == 0 and 0 not in indices):
            raise ShapeError("the table must have at least one row, and its rows a static shape")
        if not indices:
            raise ShapeError("the indices must have at least one axis")
        return unify_shapes(indices, weights or indices)[:-1] + table[1:]


class EmbeddingBagGrad(Primitive):
    """(gradient, indices, weights, like): the gradient of `EmbeddingBag` for a table with as many rows as `like`."""

    shape_inputs = slice(3, 4)

    def infer_shape(self, *shapes: Shape) -> Shape:
        gradient, indices, weights, like = shapes
        table = like[:1] + gradient[len(indices) - 1 :]
        unify_shapes(gradient, EmbeddingBag().infer_shape(table, indices, weights))
        return table


def embedding_bag(table: Operand, indices: Operand, weights: Operand | None = None) -> Node:
    """The weighted sum of the rows of `table` that the last axis of `indices` selects.

    It equals a matmul with a one-hot or piecewise-linear encoding, but its cost does not depend on the row count.

    >>> gn.embedding_bag([[1.0, 2.0], [3.0, 4.0]], [[0, 1], [1, 1]], [[0.5, 0.5], [1.0, 0.0]]).eval().tolist()
    [[2.0, 3.0], [3.0, 4.0]]

    Args:
        table: Shape (row_count, *embedding_shape).
        indices: Integers with shape (..., bag_size). One outside 0 to `row_count` - 1 raises `IndexError`.
        weights: The factor of each selected row, with the shape of `indices`. The default is 1.

    Returns:
        A node with shape (..., *embedding_shape).
    """
    indices = as_node(indices)
    if indices.dtype not in ("int32", "uint8"):
        raise TypeError(f"embedding_bag requires integer indices, got {indices}. Use gn.cast(indices, 'int32').")
    weights = as_node(1.0 if weights is None else weights, "float32")
    return Node(EmbeddingBag(), as_node(table, "float32"), as_node(indices, "int32"), weights)
