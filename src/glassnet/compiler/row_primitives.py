"""The primitives of a row-sparse update, which reads and writes only the rows of a table that a batch selects."""

from __future__ import annotations

from dataclasses import dataclass

from glassnet import graph as g
from glassnet.graph import Node
from glassnet.graph.primitives import Fusibility, Primitive, Scatter
from glassnet.graph.shapes import Shape, count_elements, require_static_shape, unify_shapes


@dataclass(frozen=True)
class UniqueRows(Primitive):
    """(*indices): the distinct indices in any order, padded with `row_count` to a length that is never exceeded."""

    row_count: int

    def infer_shape(self, *shapes: Shape) -> Shape:
        sizes = list(map(count_elements, shapes))
        return (None if None in sizes else min(sum(size or 0 for size in sizes), self.row_count),)


@dataclass(frozen=True)
class FindRows(Primitive):
    """(indices, rows): the position of each index in `rows`, which is a result of `UniqueRows`."""

    row_count: int


class TakeRows(Primitive):
    """(table, rows): the rows of `table`. Those of the padding are unspecified."""

    fusibility = Fusibility.ELEMENTWISE

    def infer_shape(self, *shapes: Shape) -> Shape:
        return shapes[1] + shapes[0][1:]


class PutRows(Primitive):
    """(variable, rows, values): `variable` with `values` in `rows`. As its update, it is stored in place."""

    shape_inputs = slice(0, 1)

    def infer_shape(self, *shapes: Shape) -> Shape:
        unify_shapes(shapes[2], TakeRows().infer_shape(*shapes[:2]))
        return shapes[0]


def expand_put_rows(variable: Node, rows: Node, values: Node) -> Node:
    """`PutRows` as a dense tensor, for any use other than as the variable's update."""
    row_count = require_static_shape(variable.shape)[0]
    is_valid = g.broadcast_like(g.reshape(rows < row_count, (-1, *[1] * (values.ndim - 1))), values)
    selection_counts, new_values = (
        Node(Scatter(0), g.where(is_valid, x, 0), g.clip(rows, 0, row_count - 1), variable) for x in (1.0, values)
    )
    return g.where(selection_counts > 0, new_values, variable)
